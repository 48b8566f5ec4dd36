"""Exact values, by dynamic programming on an environment's model."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jlsvi.agents import Agent
from jlsvi.agents.greedy import masked
from jlsvi.agents.protocol import abilities_of
from jlsvi.core import checks
from jlsvi.core.spec import or_any
from jlsvi.envs import Environment, FiniteMDP, Model
from jlsvi.kernels.batching import batch_max, until_done
from jlsvi.kernels.precision import NAN, dot, float64_scope, for_caller, indices
from jlsvi.kernels.reductions import weighted_mean
from jlsvi.running import handover

# Up to this many states, an endless policy's values come from a linear solve, not by iteration.
MAX_SOLVED = 256

BackUp = Callable[[Array, Array], Array]  # from V at the next step, and h


def model_of(env: Environment) -> Model | None:
    """The environment's model, if it has one."""
    return getattr(env, "model", None)


def _required_model(env: Environment) -> Model:
    model = model_of(env)
    if model is None:
        raise ValueError("this environment has no model, so its exact values are unknown")
    return model


@float64_scope()
def no_values(model: Model) -> Array:
    """V after the last step."""
    return jnp.zeros_like(model.start)


def allowed_in(env: Environment, h: Array) -> Array | None:
    """The masks `[A, N]` of the model's states, if it has any."""
    states = _required_model(env).states
    return or_any(jax.vmap(env.spec.allowed_at, (None, 0), 1)(h, states))


def _first_values(env: Environment, back_up: BackUp) -> Array:
    start, steps = no_values(_required_model(env)), indices(env.spec.horizon)
    return lax.scan(lambda values, h: (back_up(values, h), None), start, steps, reverse=True)[0]


@float64_scope()
def _endless_values(env: Environment, back_up: BackUp, discount: Array, is_linear: bool) -> Array:
    """The fixed point of V = back_up(γV)."""
    env.spec.check_sharing()
    zeros = no_values(_required_model(env))
    discount = discount.astype(zeros.dtype)

    def once(values: Array) -> Array:
        return back_up(discount * values, np.int32(0))  # type: ignore[arg-type]

    if is_linear and len(zeros) <= MAX_SOLVED:
        rewards, identity = once(zeros), jnp.eye(len(zeros), dtype=zeros.dtype)
        onward = jax.vmap(lambda unit: once(unit) - rewards, out_axes=1)(identity)
        q, r = lax.linalg.qr(identity - onward, full_matrices=False)
        return lax.linalg.triangular_solve(r, dot(rewards, q)[:, None], left_side=True)[:, 0]
    enough = jnp.log(jnp.finfo(zeros.dtype).eps) / jnp.log(discount)
    start = zeros, jnp.zeros((), np.int32)
    return until_done(lambda c: c[1] <= enough, lambda c: (once(c[0]), c[1] + 1), start)[0]


@float64_scope()
def policy_step(model: Model, values: Array, h: Array, odds: Array) -> Array:
    """A policy's V at step `h`, from its V at the next step and its actions' odds `[A, N]`."""
    return weighted_mean(odds.astype(values.dtype), model.action_values(h, values))


def optimal_values(env: Environment, discount: Array | None = None) -> Array:
    """V* at the first step, at each of the model's states; with `discount`, of an endless run."""
    model = _required_model(env)

    def back_up(values: Array, h: Array) -> Array:
        allowed = allowed_in(env, h)
        with float64_scope():
            return jnp.max(masked(model.action_values(h, values), allowed), axis=0)

    if discount is None:
        return _first_values(env, back_up)
    return _endless_values(env, back_up, discount, is_linear=False)


def policy_values(agent: Agent, state: Any, env: Environment) -> Array:
    """V at the first step of the policy that the agent has planned, at the model's states."""
    model, can = _required_model(env), abilities_of(agent)

    def odds_at(h: Any) -> Array:
        def ask(obs: Any) -> Array:
            policy = jnp.asarray((can.policy or agent.policy)(state, h, obs))
            checks.shape("the agent's policy", policy, {"[A]": (env.spec.num_actions,)})
            return policy

        odds, allowed = jax.vmap(ask, out_axes=1)(model.states), allowed_in(env, h)
        with float64_scope():
            is_sound = odds >= 0 if allowed is None else jnp.where(allowed, odds >= 0, odds == 0)
            return jnp.where(is_sound, odds, NAN)

    if can.endless_discount is None:
        return _first_values(env, lambda values, h: policy_step(model, values, h, odds_at(h)))
    back_up = functools.partial(policy_step, model, odds=odds_at(np.int32(0)))
    return _endless_values(env, back_up, can.endless_discount, is_linear=True)


def plan_and_evaluate(
    agent: Agent, state: Any, env: Environment, key: Array, kept: Array | None
) -> tuple[Any, Array]:
    """The planned state and its `policy_values`, given any that were `kept` of the last plan."""
    fused = abilities_of(agent).plan_and_fold
    # Policy evaluation also runs backwards, so it can ride along with the plan.
    if fused and isinstance(env, FiniteMDP):
        both = fused(state, key, functools.partial(policy_step, env), no_values(env))
        if both is not None:
            return both
    planned = agent.plan(state, key)
    if kept is None:
        return planned, policy_values(agent, planned, env)
    is_new = batch_max(planned.plans != state.plans)
    return planned, lax.cond(is_new, lambda: policy_values(agent, planned, env), lambda: kept)


@float64_scope()
def _at_start(env: Environment, values: Array) -> Array:
    return dot(_required_model(env).start, values)


_optimal_value = jax.jit(lambda env, discount: _at_start(env, optimal_values(env, discount)))


@jax.jit
def _policy_value(agent: Agent, state: Any, env: Environment, fits: Array) -> Array:
    value = _at_start(env, policy_values(agent, state, env))
    with float64_scope():
        return jnp.where(fits, value, NAN)


def optimal_value(env: Environment, discount: ArrayLike | None = None) -> Array:
    """V* at the start, averaged over the start distribution.

    Args:
        env: An environment with a model.
        discount: γ, below 1, for the discounted value of a run with no horizon.

    Example:
        >>> import jlsvi
        >>> round(float(jlsvi.optimal_value(jlsvi.envs.river_swim())), 3)
        3.397
    """
    if discount is not None:
        discount = checks.number("discount", discount, lambda x: (x >= 0) & (x < 1), "in [0, 1)")
    return for_caller(_optimal_value(env, discount))


def policy_value(agent: Agent, state: Any, env: Environment) -> Array:
    """The exact expected return of the policy that the agent has planned.

    That of a stationary agent is discounted, and has no horizon. It is NaN if the policy can take
    an action that is not allowed.

    Example:
        >>> import jax, jlsvi
        >>> agent, env, key = jlsvi.lsvi_ucb(), jlsvi.envs.river_swim(), jax.random.key(0)
        >>> planned = agent.plan(jlsvi.run(agent, env, key, 1000).state, key)
        >>> float(jlsvi.policy_value(agent, planned, env)) > 3.3
        True
    """
    fits = handover.is_ready(agent, state, env.spec)
    return for_caller(_policy_value(agent, state, env, fits))
