"""Features for a finite MDP, from the randomised SVD of its dynamics and rewards."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jlsvi.core import checks
from jlsvi.core.spec import Spec
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.kernels.batching import at_step
from jlsvi.kernels.precision import float64_scope, indices
from jlsvi.randnla.low_rank import svd
from jlsvi.randnla.operands import ratio

# For the dense table of one step.
MAX_TABLE_BYTES = 2**32


def low_rank_features(env: FiniteMDP, rank: int, *, key: Array, **options: Any) -> Array:
    """The d features in which a finite MDP is closest to linear, up to the error of `svd`.

    They are the leading left singular vectors of the matrix with a row [P(·|x, a), r(x, a)] for
    each state and action, scaled so that the longest φ(x, a) has length 1. Rewards are in units
    of their span. Features beyond the true rank are zero.

    Args:
        env: Its model is read, so this is a tool for study and not a way to learn features.
        rank: d, at most S + 1 and at most S·A.
        key: For `svd`.
        **options: `oversample` and `power_iterations`, for `svd`.

    Returns:
        `[S,A,d]`, or `[H,S,A,d]` if the dynamics or the rewards depend on the step.

    Example:
        >>> import jax, jlsvi
        >>> env = jlsvi.envs.river_swim()
        >>> jlsvi.randnla.low_rank_features(env, 4, key=jax.random.key(0)).shape
        (6, 2, 4)
    """
    if not isinstance(env, FiniteMDP):
        raise ValueError(f"env must be a finite MDP, not a {type(env).__name__}")
    states, actions = len(env.start), env.spec.num_actions
    most = min(states + 1, states * actions)
    if checks.count("rank", rank) > most:
        raise ValueError(f"rank is {rank}, but this MDP has rank at most {most}")
    if 8 * states * actions * (states + 1) > MAX_TABLE_BYTES:
        raise ValueError(
            f"the transitions of {states} states and {actions} actions would take more than "
            f"{MAX_TABLE_BYTES >> 30} GiB as a dense table; give the environment features instead"
        )
    return _features(env, checks.key("key", key), int(rank), tuple(options.items()))


@functools.partial(jax.jit, static_argnums=(2, 3))
@float64_scope()
def _features(env: Any, key: Array, rank: int, options: tuple) -> Array:
    states, dtype = len(env.start), env.start.dtype

    def one_step(h: Array) -> Array:
        to_each = jax.vmap(lambda unit: env.dynamics.expect(h, unit))(jnp.eye(states, dtype=dtype))
        rewards = at_step(env.mean_rewards, h) / env.spec.reward_scale
        columns = jnp.concatenate([to_each, rewards[None]]).reshape(states + 1, -1)
        _, values, vectors = svd(columns, rank, key=key, **dict(options))
        is_real = values > 4 * jnp.finfo(dtype).eps * columns.shape[1] ** 0.5 * values[0]
        vectors = jnp.where(is_real[:, None], vectors, 0)
        longest = jnp.sqrt(jnp.max(jnp.sum(vectors**2, axis=0)))
        return ratio(vectors, longest).reshape(rank, -1, states).T

    if env.spec.known.stationary and len(env.mean_rewards) == 1:
        return one_step(indices(1)[0])
    return lax.map(one_step, indices(env.spec.horizon))


def with_low_rank_features(env: FiniteMDP, rank: int, *, key: Array, **options: Any) -> FiniteMDP:
    """The same MDP with `low_rank_features` in place of its own. The arguments are the same.

    Example:
        >>> import jax, jlsvi
        >>> key = jax.random.key(0)
        >>> env = jlsvi.randnla.with_low_rank_features(jlsvi.envs.river_swim(), 7, key=key)
        >>> env.spec.encode(0, 0).shape
        (7, 2)
    """
    table, spec = low_rank_features(env, rank, key=key, **options), env.spec
    featured = Spec(spec.horizon, spec.num_actions, table, spec.reward_range).astype(spec.dtype)
    return eqx.tree_at(lambda env: env.spec.features, env, featured.features)
