"""The state of an LSVI agent before any data."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.agents.backward import first_notes
from jlsvi.agents.rewards import RewardTally
from jlsvi.agents.settings import Settings
from jlsvi.agents.state import Plan, State
from jlsvi.agents.values import Values, step_of
from jlsvi.core.feature_maps import Sites
from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import astype, float64_scope
from jlsvi.regression.data import Data
from jlsvi.regression.memory import Needs


def needs_of(agent: Settings, spec: Spec, capacity: int | None = None) -> Needs:
    """What the agent asks of its regressions, as far as its rule's properties say."""
    rule = agent.exploration
    if rule.needs_residuals and not rule.targets[0]:
        raise ValueError("a rule that needs_residuals must have the reward in its first target")
    return Needs(
        designs=1 if agent.shared else spec.horizon,
        capacity=capacity,
        bound=agent.memory,
        widths=rule.needs_widths,
        lowers_widths=not agent.shared and agent.switch is None,
        residuals=rule.needs_residuals,
        matrix=rule.needs_matrix,
        observations=rule.needs_observations,
        every_state=False,
        weighs=False,
    )


@functools.partial(jax.jit, static_argnums=2)
def initial_state(agent: Settings, spec: Spec, capacity: int | None) -> State:
    """See `LSVI.init`."""
    if agent.shared:
        spec.check_sharing()
    zero = jnp.zeros((), np.int32)
    example = spec.site(zero, spec.obs)
    with float64_scope():
        agent = astype(agent, agent.dtype)
        zeros = jnp.zeros((spec.num_actions, spec.num_states or 1), spec.dtype)
        table = astype(agent.exploration.initial_table(zeros), spec.dtype)
        needs = needs_of(agent, spec, capacity)._replace(every_state=table is not None)
        state = _blank(agent, spec, example, table, needs)
        # Only by asking the rule is it known whether it weighs transitions.
        values = Values.planned(agent, state, zero, example, None)
        if agent.exploration.transition_weights(values.fit, values.width, values.step) is None:
            return state
        return _blank(agent, spec, example, table, needs._replace(weighs=True))


def _blank(agent: Settings, spec: Spec, example: Sites, table: Any, needs: Needs) -> State:
    data, zero = Data.empty(spec, example, agent.ridge, needs), jnp.zeros((), np.int32)
    notes, rule = first_notes(agent, data.rewards[0]), agent.exploration

    def each_step(leaf: Any) -> Array:
        return jnp.broadcast_to(leaf, (1 if agent.stationary else spec.horizon, *jnp.shape(leaf)))

    plan = Plan(
        weights=data.rewards,
        notes=jax.tree.map(each_step, notes),
        tables=jax.tree.map(each_step, table),
        low=each_step(jnp.full((), -jnp.inf, spec.dtype)),
        high=each_step(jnp.full((), jnp.inf, spec.dtype)),
        key_data=jnp.zeros(2, np.uint32),
        episodes=zero,
        log_det=jnp.full(needs.designs, -jnp.inf, spec.dtype),
        serial=zero,
        reward_size=jnp.zeros((), spec.dtype),
        headroom=jnp.zeros((), spec.dtype),
    )
    state = State(spec, data, RewardTally.empty(spec.dtype), plan, zero, zero)
    # Only the rule knows how many weight vectors it keeps.
    regression = data.regress(zero, data.nothing_ahead(len(rule.targets)), rule.targets, notes)
    weights, _ = rule.weights(regression, step_of(agent, state, zero))
    return state._replace(
        plan=plan._replace(weights=each_step(jnp.zeros(weights.shape, spec.dtype)))
    )
