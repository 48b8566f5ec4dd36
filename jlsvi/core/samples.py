"""Transitions as agents learn them: encoded, and with the faults that tracing hid left out."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core.episodes import Transitions
from jlsvi.core.feature_maps import Sites
from jlsvi.core.spec import Spec, or_any
from jlsvi.core.status import Status
from jlsvi.kernels.batching import read
from jlsvi.kernels.devices import computed_once
from jlsvi.kernels.precision import float64_scope

# Noisy rewards may leave their range by this many standard deviations.
NOISE_MARGIN = 8.0
# The share of the reward scale that float32 rewards may be rounded by.
ROUNDING_MARGIN = 1e-6


class Samples(NamedTuple):
    """n encoded transitions. Those that must not count have `live` false; `only` zeroes them."""

    design: Array  # [n], which regression takes it: h, or 0 if all steps share one
    h: Array  # [n]
    here: Sites  # [n, ...]
    action: Array  # [n]
    reward: Array  # [n]
    next: Sites  # [n, ...]
    continues: Array  # [n], whether the next state has a value
    live: Array  # [n]
    weight: Array | None = None  # [n], in the regression; None if all count once
    in_order: bool | None = None  # whether `design` is 0, 1, … D − 1

    @property
    def designs(self) -> Array | slice:
        """`design` as an index, which needs no gather if the samples are a whole episode."""
        return slice(None) if self.in_order else self.design

    @property
    def are_distinct(self) -> bool:
        """Whether no two can belong to the same regression."""
        return bool(self.in_order) or len(self.live) == 1

    def weighted(self, values: Array, root: bool = False) -> Array:
        """`values` `[n, ...]` times each one's weight, or its square root."""
        if self.weight is None:
            return values
        return jax.vmap(jnp.multiply)(values, jnp.sqrt(self.weight) if root else self.weight)

    def only(self, keep: Array) -> "Samples":
        """The same samples, with all but those in `keep` made to count for nothing."""
        live, continues = self.live & keep, self.continues & keep
        return self._replace(
            here=self.here._replace(code=zero_unless(live, self.here.code)),
            action=zero_unless(live, self.action),
            reward=zero_unless(live, self.reward),
            next=self.next._replace(code=zero_unless(continues, self.next.code)),
            continues=continues,
            live=live,
            weight=None if self.weight is None else zero_unless(live, self.weight),
        )


def zero_unless(keep: Array, values: Array) -> Array:
    """Zeroes the entries `[n, ...]` where `keep` is false, even if they are NaN."""
    keep = keep.reshape(-1, *[1] * (values.ndim - 1))
    return jnp.where(keep, values, jnp.zeros((), values.dtype))


def pooled(spec: Spec, samples: Samples, designs: int) -> Samples:
    """One weighted sample for each design, state and action, if that at least halves them.

    They give the same Σφφᵀ and Σφr, and say nothing of next states.
    """
    shape = designs, spec.num_states or 0, spec.num_actions
    if not 0 < 2 * math.prod(shape) <= len(samples.live):
        return samples
    tally = jnp.zeros(shape, spec.dtype).at[samples.design, samples.here.obs, samples.action]
    weight, paid = (
        tally.add(samples.weighted(x.astype(spec.dtype))).ravel()
        for x in (samples.live, samples.reward)
    )
    design, obs, action = (x.ravel() for x in jnp.indices(shape, np.int32))
    here, live = Sites(jax.vmap(spec.encode)(design, obs), None, obs), weight > 0
    reward = paid / jnp.where(live, weight, 1)
    return Samples(design, design, here, action, reward, here, jnp.zeros_like(live), live, weight)


def _is_stray(spec: Spec, rewards: Array) -> Array:
    """Which rewards lie outside the declared range, by more than noise and rounding explain."""
    low, high = spec.reward_range
    margin = NOISE_MARGIN * spec.reward_noise + ROUNDING_MARGIN * spec.reward_scale
    return (rewards < low - margin) | (rewards > high + margin)


def _codes(spec: Spec, h: Array, obs: Any, next_obs: Any, chained: bool) -> tuple[Array, Array]:
    encode_each = jax.vmap(spec.encode)
    before, after = (h, obs), (h + 1, next_obs)
    if spec.num_states:
        return encode_each(*before), encode_each(*after)
    # Features that are computed, and not looked up, can cost more than all the rest of learning.
    if not chained:
        return computed_once(encode_each(*before)), computed_once(encode_each(*after))
    with float64_scope():
        path = jax.tree.map(lambda xs, ys: jnp.concatenate([xs, ys[-1:]]), before, after)
    codes = computed_once(encode_each(*path))
    with float64_scope():
        return codes[:-1], codes[1:]


def encode(
    spec: Spec, given: Transitions, shared: bool, chained: bool = False
) -> tuple[Samples, Array]:
    """The samples to learn from, and the status bits for faults that tracing hid from the checks.

    `chained` says that each transition starts where the one before it ended.
    """

    def is_finite(values: Array) -> Array:
        return jnp.isfinite(values).all(axis=tuple(range(1, values.ndim)))

    obs, next_obs, continues = given.obs, given.next_obs, ~given.terminated
    in_range = spec.contains(given.h, obs) & (spec.contains(given.h, next_obs) | ~continues)
    in_range &= (given.action >= 0) & (given.action < spec.num_actions)
    if spec.num_states:
        obs, next_obs = zero_unless(in_range, obs), zero_unless(in_range & continues, next_obs)
    # A refused step keeps its h, so that the steps of an episode never meet in one regression.
    h, action = jnp.clip(given.h, 0, spec.horizon - 1), zero_unless(in_range, given.action)
    code, next_code = _codes(spec, h, obs, next_obs, chained)
    allowed, next_allowed = map(jax.vmap(spec.allowed_at), (h, h + 1), (obs, next_obs))

    with float64_scope():
        finite = is_finite(given.reward)
        if not spec.num_states:
            finite &= is_finite(code) & (is_finite(next_code) | ~continues)
        live = given.mask & in_range & finite
        status = Status.OUT_OF_RANGE.when(given.mask & ~in_range)
        status |= Status.NON_FINITE.when(given.mask & in_range & ~finite)
        if allowed is not None and next_allowed is not None:
            is_valued = continues & ((h < spec.horizon - 1) | shared)
            legal = jax.vmap(read)(allowed, action) & (next_allowed.any(axis=1) | ~is_valued)
            status, live = status | Status.NOT_ALLOWED.when(live & ~legal), live & legal
        samples = Samples(
            design=jnp.zeros_like(h) if shared else h,
            h=h,
            here=Sites(code, allowed, obs),
            action=zero_unless(live, action),
            reward=given.reward,
            next=Sites(next_code, jax.vmap(or_any, axis_size=len(h))(next_allowed), next_obs),
            continues=live & continues,
            live=live,
        )
        return samples, status | Status.REWARD_RANGE.when(live & _is_stray(spec, given.reward))
