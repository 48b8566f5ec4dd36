"""The standard finite problems of the exploration literature."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.core.spec import Spec
from jlsvi.envs.dynamics import LowRank
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.envs.tables import from_outcomes, start_distribution
from jlsvi.kernels.precision import dot, float64_scope, floats

_NEVER_ENDS = np.zeros((1, 1, 1, 1), bool)


def river_swim(num_states: int = 6, horizon: int = 20, *, features: Any = None) -> FiniteMDP:
    """RiverSwim, in Osband's form: a small reward near the start, and a large one upstream.

    Action 0 swims left, always works, and pays 0.005 at the left end. Action 1 swims against the
    current, and pays 1 at the right end.

    Example:
        >>> import jlsvi
        >>> round(float(jlsvi.optimal_value(jlsvi.envs.river_swim())), 6)
        3.397264
    """
    states = checks.count("num_states", num_states, minimum=2)
    checks.room(6 * checks.horizon(horizon) * states, "num_states or horizon")
    down_stay_up = np.tile([[1.0, 0.0, 0.0], [0.05, 0.6, 0.35]], (1, states, 1, 1))
    down_stay_up[0, 0, 1], down_stay_up[0, -1, 1] = (0.0, 0.4, 0.6), (0.4, 0.6, 0.0)
    neighbours = np.clip(np.arange(states)[:, None, None] + [-1, 0, 1], 0, states - 1)
    rewards = np.zeros((1, states, 2, 1))
    rewards[0, 0, 0], rewards[0, -1, 1] = 0.005, 1.0
    next_states = np.broadcast_to(neighbours, down_stay_up.shape)
    start = start_distribution(0, states)
    return from_outcomes(
        down_stay_up, next_states, rewards, _NEVER_ENDS, horizon, start, features=features
    )


def deep_sea(size: int, key: Array, *, features: Any = None) -> FiniteMDP:
    """DeepSea, as in bsuite: `size` steps down a square grid, with treasure at the far corner.

    The state is the column. `key` decides, for each cell, which action moves right. Moving right
    costs 0.01 / size, and in the last column also pays 1, so V* is 0.99.

    Example:
        >>> import jax, jlsvi
        >>> round(float(jlsvi.optimal_value(jlsvi.envs.deep_sea(10, jax.random.key(0)))), 2)
        0.99
    """
    size = checks.count("size", size)
    checks.room(2 * size**2, "size")
    right_action = jax.random.bits(checks.key("key", key), (size, size, 1, 1), np.uint32) % 2
    column = np.arange(size).reshape(1, size, 1, 1)
    with float64_scope():
        goes_right = right_action == np.arange(2).reshape(1, 1, 2, 1)
        next_states = jnp.clip(jnp.where(goes_right, column + 1, column - 1), 0, size - 1)
        rewards = jnp.where(goes_right, (column == size - 1) - 0.01 / size, 0)
    certain, start = np.ones(rewards.shape), start_distribution(0, size)
    outcomes = (certain, next_states, rewards, _NEVER_ENDS)
    return from_outcomes(*outcomes, size, start, features=features, steps_differ=size > 1)


def combination_lock(
    key: Array | None = None, horizon: int = 10, num_actions: int = 10, *, features: Any = None
) -> FiniteMDP:
    """A lock that opens only after `horizon` right actions in a row, and then pays 1.

    States 0 and 1 are live and state 2 is dead. Each step and live state has one right action,
    drawn from `key` (by default, key 0), which leads to either live state. A wrong one leads to
    the dead state, and pays a misleading 0.1 half the time. V* is 1.

    Example:
        >>> import jax, jlsvi
        >>> float(jlsvi.optimal_value(jlsvi.envs.combination_lock(jax.random.key(0))))
        1.0
    """
    horizon, actions = checks.horizon(horizon), checks.count("num_actions", num_actions)
    checks.room(6 * horizon * actions, "horizon or num_actions")
    key = jax.random.key(0) if key is None else checks.key("key", key)
    combination = jax.random.bits(key, (horizon, 3, 1, 1), np.uint32) % actions
    is_live = np.array([True, True, False]).reshape(1, 3, 1, 1)
    is_last = (np.arange(horizon) == horizon - 1).reshape(-1, 1, 1, 1)
    coin = np.arange(2).reshape(1, 1, 1, 2)
    with float64_scope():
        is_right = is_live & (combination == np.arange(actions).reshape(1, 1, -1, 1))
        next_states = jnp.where(is_right, coin, 2)
        rewards = jnp.where(is_right, 1.0 * is_last, 0.1 * coin * is_live)
    halves, start = np.full(rewards.shape, 0.5), start_distribution(0, 3)
    outcomes = (halves, next_states, rewards, _NEVER_ENDS)
    return from_outcomes(*outcomes, horizon, start, features=features, steps_differ=horizon > 1)


def random_linear(
    key: Array,
    num_states: int = 100,
    num_actions: int = 10,
    dim: int = 16,
    horizon: int = 10,
    *,
    feature_concentration: float = 0.3,
    transition_concentration: float = 0.1,
) -> FiniteMDP:
    """A random linear MDP: P(·|x, a) = Σ φ_i(x, a)·μ_i and r = ⟨φ, θ⟩, starting in state 0.

    Each φ(x, a) and each μ_i is a Dirichlet draw with the given concentration, and θ is uniform in
    [0, 1]^d. It tests linearity and speed, not deep exploration. Memory is O(SAd).

    Example:
        >>> import jax, jlsvi
        >>> jlsvi.theory.dimension(jlsvi.envs.random_linear(jax.random.key(0), dim=8))
        8
    """
    named = {"num_states": num_states, "num_actions": num_actions, "dim": dim}
    sizes = [checks.count(name, size) for name, size in named.items()]
    checks.room(math.prod(sizes), "num_states, num_actions or dim")
    return _random_linear(
        checks.key("key", key),
        checks.positive("feature_concentration", feature_concentration),
        checks.positive("transition_concentration", transition_concentration),
        *sizes,
        checks.horizon(horizon),
    )


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _random_linear(
    key: Array,
    on_features: Array,
    on_states: Array,
    states: int,
    actions: int,
    dim: int,
    horizon: int,
) -> FiniteMDP:
    gamma_key, reward_key = jax.random.split(key)
    with float64_scope():
        # One draw for both, since the sampler is slow to compile.
        shapes = jnp.append(jnp.full(actions, on_features), on_states).astype(np.float32)
    logs = jax.random.loggamma(
        gamma_key, shapes[None, :, None], (states, actions + 1, dim), "float32"
    )
    theta = jax.random.uniform(reward_key, (dim,), np.float32)
    with float64_scope():
        features = jax.nn.softmax(floats(logs[:, :-1]), axis=-1)
        components = jax.nn.softmax(floats(logs[:, -1]).T, axis=-1)
        spec = Spec(horizon, actions, features, (0.0, 1.0), num_states=states)
        rewards = dot(features, floats(theta)).T[None]
        start = floats(start_distribution(0, states))
        return FiniteMDP(spec, LowRank(features.T, components), rewards, start)
