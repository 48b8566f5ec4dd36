"""Experience: episodes as users give them, and the checked, encoded steps that agents learn."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status
from jlsvi.kernels.devices import computed_once
from jlsvi.kernels.precision import float64_scope, floats

# Noisy rewards may leave their range by this many standard deviations.
NOISE_MARGIN = 8.0
# The share of the reward scale that float32 rewards may be rounded by.
ROUNDING_MARGIN = 1e-6


class Episode(NamedTuple):
    """One episode, padded to the horizon. Steps after its end add nothing.

    Attributes:
        obs: `[H+1, ...]`. After a truncated step, the true last observation.
        actions: `[H]`.
        rewards: `[H]`.
        terminated: `[H]`, true where a step reached a terminal state, which is worth 0.
        truncated: `[H]`, true where the episode was cut short; the next state keeps its value.
    """

    obs: Any
    actions: Any
    rewards: Any
    terminated: Any = None
    truncated: Any = None


class Transitions(NamedTuple):
    """n transitions whose shapes and dtypes have been checked."""

    h: Array  # [n]
    obs: Any  # [n, ...]
    action: Array  # [n]
    reward: Array  # [n]
    next_obs: Any  # [n, ...]
    terminated: Array  # [n]
    mask: Array  # [n], false for padding


class Steps(NamedTuple):
    """n encoded transitions. Those that must not count have `live` false; `only` zeroes them."""

    design: Array  # [n], which regression takes it: h, or 0 if all steps share one
    code: Array  # [n, *code]
    is_first: Array  # [n], whether h is 0
    action: Array  # [n]
    reward: Array  # [n]
    next_state: Array  # [n], its index if states are finite
    next_code: Array  # [n, *code]
    continues: Array  # [n], whether the next state has a value
    live: Array  # [n]
    in_order: bool | None = None  # whether `design` is 0, 1, … D − 1

    @property
    def designs(self) -> Array | slice:
        """`design` as an index, which needs no gather if the steps are a whole episode."""
        return slice(None) if self.in_order else self.design

    def only(self, keep: Array) -> "Steps":
        """The same steps, with all but those in `keep` made to count for nothing."""
        live, continues = self.live & keep, self.continues & keep
        return self._replace(
            code=zero_unless(live, self.code),
            action=zero_unless(live, self.action),
            reward=zero_unless(live, self.reward),
            next_code=zero_unless(continues, self.next_code),
            continues=continues,
            live=live,
        )


def zero_unless(keep: Array, values: Array) -> Array:
    """Zeroes the entries `[n, ...]` where `keep` is false, even if they are NaN."""
    keep = keep.reshape(-1, *[1] * (values.ndim - 1))
    return jnp.where(keep, values, jnp.zeros((), values.dtype))


def before_the_end(ended: Any) -> Any:
    """Which steps `[H]` belong to the episode: all up to the first that ends it."""
    xp, steps = checks.library(ended), np.arange(ended.size, dtype=np.int32)
    return steps <= xp.min(xp.where(ended, steps, np.int32(ended.size)))


def _flags(name: str, flags: Any, shape: tuple[int, ...], default: bool) -> Any:
    if flags is None:
        return np.full(shape, default)
    checks.shape(name, flags, {"the actions' shape": shape})
    flags = flags if checks.is_traced(flags) else np.asarray(flags)
    if flags.dtype.kind in "OUS":
        raise ValueError(f"{name} must hold booleans, or 0 and 1, not {flags.dtype.name} values")
    return flags


@float64_scope()
def _refusing_unclear(actions: Any, counted: Any, **named_flags: Any) -> Any:
    """Refuses a flag that is neither 0 nor 1. If traced, its step gets an action out of range."""
    for name, flags in named_flags.items():
        if flags.dtype == bool:
            continue
        is_clear = (flags == 0) | (flags == 1) | ~counted
        if checks.is_traced(is_clear):
            actions = jnp.where(is_clear, actions, np.int32(-1))
        else:
            checks.require(name, flags, is_clear, "true or false")
    return actions


def from_episode(spec: Spec, episode: Episode) -> Transitions:
    """The H transitions of an episode, in order."""
    episode, shape = Episode(*map(checks.joined, episode)), (spec.horizon,)
    checks.shape("actions", episode.actions, {"[H]": shape})
    terminated = _flags("terminated", episode.terminated, shape, False)
    truncated = _flags("truncated", episode.truncated, shape, False)
    mask = before_the_end(terminated.astype(bool) | truncated.astype(bool))
    # Values are checked below, once it is known which of them count.
    counted = False if checks.is_traced(mask) else np.append(True, mask & ~terminated.astype(bool))
    obs = spec.check_obs("obs", episode.obs, (spec.horizon + 1,), counted)
    before, after = (jax.tree.map(lambda x, part=part: x[part], obs) for part in np.s_[:-1, 1:])
    steps = np.arange(spec.horizon, dtype=np.int32)
    loose = from_loose(
        spec, steps, before, episode.actions, episode.rewards, after, terminated, mask
    )
    return loose._replace(action=_refusing_unclear(loose.action, mask, truncated=truncated))


def from_loose(
    spec: Spec, h: Any, obs: Any, action: Any, reward: Any, next_obs: Any, ends: Any, mask: Any
) -> Transitions:
    """Transitions with any leading axes, flattened. `h` may broadcast against the rest."""
    shape = np.shape(action)
    flags = {
        "mask": _flags("mask", mask, shape, True),
        "terminated": _flags("terminated", ends, shape, False),
    }
    mask, ends = (x.astype(bool) for x in flags.values())
    action = checks.index("actions", action, spec.num_actions, mask)
    action = _refusing_unclear(action, mask, **flags)
    try:
        h = checks.library(h).broadcast_to(h, shape)
    except (ValueError, TypeError):
        raise ValueError(f"h has shape {np.shape(h)}, but the actions have {shape}") from None
    checks.shape("rewards", reward, {"the actions' shape": shape})
    if not checks.is_traced(reward, mask):
        reward = checks.numbers("rewards", np.where(mask, reward, 0))
    transitions = Transitions(
        h=checks.index("h", h, spec.horizon, mask),
        obs=spec.check_obs("obs", obs, shape, mask),
        action=action,
        reward=floats(reward, spec.dtype),
        next_obs=spec.check_obs("next_obs", next_obs, shape, mask & ~ends),
        terminated=ends,
        mask=mask,
    )
    if len(shape) == 1:
        return transitions
    size = int(np.prod(shape))
    with float64_scope():
        return jax.tree.map(lambda x: x.reshape(size, *x.shape[len(shape) :]), transitions)


def is_stray(spec: Spec, rewards: Array) -> Array:
    """Which rewards lie outside the declared range, by more than noise and rounding explain."""
    low, high = spec.reward_range
    margin = NOISE_MARGIN * spec.reward_noise + ROUNDING_MARGIN * spec.reward_scale
    return (rewards < low - margin) | (rewards > high + margin)


def _codes(spec: Spec, h: Array, obs: Any, next_obs: Any, chained: bool) -> tuple[Array, Array]:
    encode_each = jax.vmap(spec.encode)
    before, after = (h, obs), (h + 1, next_obs)
    if spec.num_states or not chained:
        return encode_each(*before), encode_each(*after)
    # Features that are computed, and not looked up, can cost more than all the rest of learning.
    with float64_scope():
        path = jax.tree.map(lambda xs, ys: jnp.concatenate([xs, ys[-1:]]), before, after)
    codes = computed_once(encode_each(*path))
    with float64_scope():
        return codes[:-1], codes[1:]


def encode(
    spec: Spec, data: Transitions, shared: bool, chained: bool = False
) -> tuple[Steps, Array]:
    """The steps to learn from, and the status bits for faults that tracing hid from the checks.

    `chained` says that each transition starts where the one before it ended.
    """

    def is_finite(values: Array) -> Array:
        return jnp.isfinite(values).all(axis=tuple(range(1, values.ndim)))

    obs, next_obs, continues = data.obs, data.next_obs, ~data.terminated
    in_range = spec.contains(data.h, obs) & (spec.contains(data.h, next_obs) | ~continues)
    in_range &= (data.action >= 0) & (data.action < spec.num_actions)
    if spec.num_states:
        obs, next_obs = zero_unless(in_range, obs), zero_unless(in_range & continues, next_obs)
    # A refused step keeps its h, so that the steps of an episode never meet in one regression.
    h = jnp.clip(data.h, 0, spec.horizon - 1)
    code, next_code = _codes(spec, h, obs, next_obs, chained)

    with float64_scope():
        finite = is_finite(data.reward)
        if not spec.num_states:
            finite &= is_finite(code) & (is_finite(next_code) | ~continues)
        live = data.mask & in_range & finite
        status = (
            Status.OUT_OF_RANGE.when(data.mask & ~in_range)
            | Status.NON_FINITE.when(data.mask & in_range & ~finite)
            | Status.REWARD_RANGE.when(live & is_stray(spec, data.reward))
        )
        steps = Steps(
            design=jnp.zeros_like(h) if shared else h,
            code=code,
            is_first=h == 0,
            action=zero_unless(live, data.action),
            reward=data.reward,
            next_state=next_obs if spec.num_states else jnp.zeros_like(h),
            next_code=next_code,
            continues=live & continues,
            live=live,
        )
    return steps, status
