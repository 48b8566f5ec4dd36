"""Reward-free exploration, and planning afterwards for any reward."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlsvi.agents.exploration import Exploration, Step
from jlsvi.agents.lsvi import LSVI
from jlsvi.agents.queries import with_ridge
from jlsvi.agents.state import State
from jlsvi.core import checks
from jlsvi.core.feature_functions import state_action
from jlsvi.core.feature_maps import FeatureMap, Table
from jlsvi.core.spec import Spec, feature_map
from jlsvi.core.status import warn_of_new
from jlsvi.kernels.precision import astype, float64_scope, floats

# The bonuses of an episode's once-tried actions then stay far below the clip at H.
DEFAULT_BETA = 0.1


class Rewardless(Exploration):
    """Regresses V(x') alone, and has the paper's bonus u = min(β·width, H)."""

    beta: Any

    @property
    def targets(self) -> tuple[bool, ...]:
        return (False,)

    @property
    def needs_observations(self) -> bool:
        return True  # for a reward that is given later


class Curious(Rewardless):
    """Is paid its own bonus."""

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        bonus = jnp.minimum(
            (DEFAULT_BETA if self.beta is None else self.beta) * width, step.horizon
        )
        return (fit + bonus / step.horizon + bonus,) * 2


class Paid(Rewardless):
    """Is paid known rewards."""

    rewards: FeatureMap  # its code is [1, A]

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        def rewards(obs: Any) -> Array:
            return self.rewards.encode(step.h, obs, len(fit))[0].astype(fit.dtype)

        q = fit + (rewards if fit.ndim == 1 else jax.vmap(rewards, -1, -1))(step.obs)
        if self.beta is not None:
            q += jnp.minimum(self.beta * width, step.horizon * step.reward_scale)
        return q, q


class RewardFree(LSVI):
    """See `jlsvi.reward_free`."""

    __init__ = LSVI.__init__

    def for_rewards(
        self, state: State, rewards: Any, reward_range: Any = None
    ) -> tuple[LSVI, State]:
        """An agent and its planned state, for `rollout` and `policy_value`. `state` is not changed.

        Args:
            state: What exploration has gathered.
            rewards: A table `[S]`, `[S,A]` or `[H,S,A]`, or a function of `(obs, action)`.
            reward_range: For the clip. With finitely many states it is by default that of the
                rewards, and otherwise there is by default no clip.
        """
        self.check_state(state)
        spec, paid = state.spec, _reward_map(state.spec, rewards)
        if not paid.stationary and self.stationary:
            raise ValueError("a stationary agent needs the same rewards at every step; give [S,A]")
        with float64_scope():
            if reward_range is None and isinstance(paid, Table):
                reward_range = jnp.min(paid.by_state), jnp.max(paid.by_state)
            if reward_range is not None:
                bounds = Spec(1, 1, None, reward_range, num_states=1).reward_range
                spec = eqx.tree_at(lambda spec: spec.reward_range, spec, astype(bounds, self.dtype))
        options = {x.name: getattr(self, x.name) for x in dataclasses.fields(LSVI)}
        rule = Paid(self.exploration.beta, paid)  # type: ignore[attr-defined]
        clip = "none" if reward_range is None else "range"
        planner = LSVI(**options | {"exploration": rule, "clip": clip})
        own = with_ridge(state._replace(spec=spec), state.data.gram, self.ridge)
        planned = planner._replan(own, jax.random.key(0))
        warn_of_new(planned.status, state.status)
        return planner, planned


def _reward_map(spec: Spec, rewards: Any) -> FeatureMap:
    sizes = horizon, states, actions = spec.horizon, spec.num_states, spec.num_actions
    if callable(rewards):

        def as_feature(obs: Any, action: Array) -> Array:
            reward = jnp.asarray(rewards(obs, action))
            checks.shape("the result of rewards", reward, {"one number": ()})
            return reward[None]

        return feature_map(state_action(as_feature), *sizes)
    if states is None:
        raise ValueError("rewards must be a function of (obs, action) when states are not finite")
    table = checks.numbers("rewards", rewards)
    shapes = {"[S]": (states,), "[S,A]": (states, actions), "[H,S,A]": (horizon, states, actions)}
    checks.shape("rewards", table, shapes)
    with float64_scope():
        table = floats(table[:, None] * np.ones((1, actions)) if table.ndim == 1 else table)
        return Table(table.reshape(-1, states, 1, actions), "dense")


def reward_free(
    beta: ArrayLike | None = None, ridge: ArrayLike | None = None, **options: Any
) -> RewardFree:
    """Reward-free exploration (Wang, Du, Yang and Salakhutdinov, 2020).

    It ignores the environment's rewards. With u = min(β·width, H), and w the fit of V(x') alone,
    it explores with Q = min(⟨w, φ⟩ + u/H + u, H). Afterwards `for_rewards` plans on the same data
    for any reward r, with Q = clip(⟨w, φ⟩ + r + u).

    A number for `beta`, with `ridge=1`, is the paper's algorithm, except that the last clip is
    what the remaining steps can pay.

    Args:
        beta: β. `None` explores with 0.1, and plans for a reward with no bonus: that gives the best
            guess, and not an upper bound.
        ridge: λ.
        **options: Those of `jlsvi.lsvi`.

    Example:
        >>> import jax, jlsvi
        >>> agent, env = jlsvi.reward_free(), jlsvi.envs.river_swim(3, 6)
        >>> explored = jlsvi.run(agent, env, jax.random.key(0), 300).state
        >>> planner, planned = agent.for_rewards(explored, env.tables()[1])
        >>> bool(jlsvi.policy_value(planner, planned, env) > 0.95 * jlsvi.optimal_value(env))
        True
    """
    beta = None if beta is None else checks.non_negative("beta", beta)
    return RewardFree(Curious(beta), ridge, **{"clip": "horizon", **options})
