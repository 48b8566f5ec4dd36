"""Experience as users give it, and the one set of checks that it passes on its way to an agent."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.core.checks import Placed
from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import float64_scope, floats

IN_EPISODES = "episode {}, step {}"


class Episode(NamedTuple):
    """One episode, padded to the horizon. Steps after its end add nothing.

    Attributes:
        obs: `[H+1, ...]`. After a truncated step, the true last observation.
        actions: `[H]`.
        rewards: `[H]`.
        terminated: `[H]`, true where a step reached a terminal state, which is worth 0.
        truncated: `[H]`, true where the episode was cut short; the next state keeps its value.

    Example:
        >>> import jlsvi
        >>> agent, spec = jlsvi.lsvi_ucb(), jlsvi.Spec(2, 2, None, (0, 1), num_states=3)
        >>> int(agent.observe(agent.init(spec), jlsvi.Episode([0, 1, 2], [1, 1], [0, 1])).episodes)
        1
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


def before_the_end(ended: Any) -> Any:
    """Which steps `[..., H]` belong to their episode: all up to the first that ends it."""
    xp, horizon = checks.library(ended), np.int32(ended.shape[-1])
    steps = np.arange(horizon, dtype=np.int32).reshape(*[1] * (ended.ndim - 1), -1)
    return steps <= xp.min(xp.where(ended, steps, horizon), axis=-1, keepdims=True)


def _flags(name: str, flags: Any, shape: tuple[int, ...], default: bool) -> Any:
    if flags is None:
        return np.full(shape, default)
    checks.shape(name, flags, {"the actions' shape": shape})
    if checks.is_traced(flags):
        return flags
    checks.flags(name, flags, where=False)  # its values are checked once it is known which count
    return np.asarray(flags)


@float64_scope()
def _refusing_unclear(actions: Any, counted: Any, place: str | None, **named_flags: Any) -> Any:
    """Refuses a flag that is neither 0 nor 1. If traced, its step gets an action out of range."""
    for name, flags in named_flags.items():
        if not checks.is_traced(flags, counted):
            checks.flags(Placed.at(name, place), flags, counted)
        elif flags.dtype != bool:
            actions = jnp.where((flags == 0) | (flags == 1) | ~counted, actions, np.int32(-1))
    return actions


def from_episodes(spec: Spec, episodes: Episode, *count: int) -> Transitions:
    """The transitions of one episode in order, or those of `count` episodes."""
    given, shape = Episode(*map(checks.joined, episodes)), (*count, spec.horizon)
    place = IN_EPISODES if count else None
    checks.shape("actions", given.actions, {"[K,H]" if count else "[H]": shape})
    terminated = _flags("terminated", given.terminated, shape, False)
    truncated = _flags("truncated", given.truncated, shape, False)
    mask = before_the_end(terminated.astype(bool) | truncated.astype(bool))
    counted: Any = False
    if not checks.is_traced(mask):
        counted = np.insert(mask & ~terminated.astype(bool), 0, True, axis=-1)
    obs = spec.check_obs(Placed.at("obs", place), given.obs, (*count, spec.horizon + 1), counted)
    with float64_scope():
        before, after = (
            jax.tree.map(lambda x, part=part: x[:, part] if count else x[part], obs)
            for part in np.s_[:-1, 1:]
        )
    actions = checks.index(Placed.at("actions", place), given.actions, spec.num_actions, mask)
    actions = _refusing_unclear(actions, mask, place, truncated=truncated)
    steps = np.arange(spec.horizon, dtype=np.int32)
    return from_loose(spec, steps, before, actions, given.rewards, after, terminated, mask, place)


def from_loose(
    spec: Spec,
    h: Any,
    obs: Any,
    action: Any,
    reward: Any,
    next_obs: Any,
    terminated: Any,
    mask: Any,
    place: str | None = None,
) -> Transitions:
    """Transitions with any leading axes, flattened. `h` may broadcast, and a lone `terminated`."""
    shape = np.shape(action)
    if terminated is not None and not np.shape(terminated):
        terminated = checks.library(terminated).broadcast_to(terminated, shape)
    flags = {
        "mask": _flags("mask", mask, shape, True),
        "terminated": _flags("terminated", terminated, shape, False),
    }
    mask, terminated = (x.astype(bool) for x in flags.values())
    action = checks.index("actions", action, spec.num_actions, mask)
    action = _refusing_unclear(action, mask, place, **flags)
    try:
        h = checks.library(h).broadcast_to(h, shape)
    except (ValueError, TypeError):
        raise ValueError(f"h has shape {np.shape(h)}, but the actions have {shape}") from None
    checks.shape("rewards", reward, {"the actions' shape": shape})
    if not checks.is_traced(reward, mask):
        reward = checks.numbers(Placed.at("rewards", place), np.where(mask, reward, 0))
    transitions = Transitions(
        h=checks.index("h", h, spec.horizon, mask),
        obs=spec.check_obs("obs", obs, shape, mask),
        action=action,
        reward=floats(reward, spec.dtype),
        next_obs=spec.check_obs("next_obs", next_obs, shape, mask & ~terminated),
        terminated=terminated,
        mask=mask,
    )
    if len(shape) == 1:
        return transitions
    size = math.prod(shape)
    with float64_scope():
        return jax.tree.map(lambda x: x.reshape(size, *x.shape[len(shape) :]), transitions)
