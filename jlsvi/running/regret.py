"""Exact values, by dynamic programming on an environment's model."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jlsvi.agents import Agent
from jlsvi.envs import Environment, Model
from jlsvi.kernels.precision import dot, float64_scope, indices
from jlsvi.kernels.reductions import weighted_mean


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


def _first_values(env: Environment, back_up: Callable[[Array, Array], Array]) -> Array:
    start, steps = no_values(_required_model(env)), indices(env.spec.horizon)
    return lax.scan(lambda values, h: (back_up(values, h), None), start, steps, reverse=True)[0]


@float64_scope()
def policy_step(model: Model, values: Array, h: Array, odds: Array) -> Array:
    """A policy's V at step `h`, from its V at the next step and its actions' odds `[A, N]`."""
    return weighted_mean(odds.astype(values.dtype), model.action_values(h, values))


@float64_scope()
def optimal_values(env: Environment) -> Array:
    """V* at the first step, at each of the model's states."""
    model = _required_model(env)
    return _first_values(env, lambda values, h: jnp.max(model.action_values(h, values), axis=0))


def policy_values(agent: Agent, state: Any, env: Environment) -> Array:
    """V at the first step of the policy that the agent has planned, at the model's states."""
    model = _required_model(env)

    def back_up(values: Array, h: Array) -> Array:
        policy = jax.vmap(lambda obs: agent.policy(state, h, obs), out_axes=1)(model.states)
        return policy_step(model, values, h, policy)

    return _first_values(env, back_up)


@jax.jit
def optimal_value(env: Environment) -> Array:
    """V* at the start, averaged over the start distribution."""
    values = optimal_values(env)
    with float64_scope():
        return dot(_required_model(env).start, values)


@jax.jit
def policy_value(agent: Agent, state: Any, env: Environment) -> Array:
    """The exact expected return of the policy that the agent has planned."""
    values = policy_values(agent, state, env)
    with float64_scope():
        return dot(_required_model(env).start, values)
