"""Plans, and finds the exact values of the planned policy by the cheapest way for each agent."""

import functools
from typing import Any

from jax import Array, lax

from jlsvi.agents import LSVI, Agent
from jlsvi.agents.backward import backward_pass
from jlsvi.envs import Environment, FiniteMDP
from jlsvi.kernels.batching import batch_max
from jlsvi.kernels.precision import astype, float64_scope
from jlsvi.regression.memory import Statistics
from jlsvi.running.regret import no_values, policy_step, policy_values


def capacity(agent: Agent, env: Environment, episodes: int) -> int | None:
    """What to pass to `init`. Regret needs the values of all states, so replay saves nothing."""
    return None if type(agent) is LSVI and env.spec.num_states else episodes


def values_to_keep(agent: Agent, state: Any, env: Environment) -> Array | None:
    """The policy's values, if the agent may keep a plan for many episodes."""
    switches = type(agent) is LSVI and agent.switch is not None
    return policy_values(agent, state, env) if switches else None


def plan_and_evaluate(
    agent: Agent, state: Any, env: Environment, key: Array, kept: Array | None
) -> tuple[Any, Array]:
    """The planned state and its `policy_values`, given those that were `kept` of the last plan."""
    if kept is not None:
        planned = agent.plan(state, key)
        is_new = batch_max(planned.plans != state.plans)
        return planned, lax.cond(is_new, lambda: policy_values(agent, planned, env), lambda: kept)
    if type(agent) is LSVI and isinstance(state.memory, Statistics) and isinstance(env, FiniteMDP):
        # Policy evaluation also runs backwards, so it can ride along with the plan.
        with float64_scope():
            evaluate = functools.partial(policy_step, env)
            return backward_pass(astype(agent, agent.dtype), state, key, evaluate, no_values(env))
    planned = agent.plan(state, key)
    return planned, policy_values(agent, planned, env)
