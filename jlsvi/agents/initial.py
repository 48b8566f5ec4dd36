"""The state of an LSVI agent before any data, and which forms it takes."""

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.agents.backward import StepValues, first_notes
from jlsvi.agents.exploration import Residuals
from jlsvi.agents.rewards import RewardTally
from jlsvi.agents.state import Drift, Plan, State, ridge_matrix
from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import float64_scope, floats, rounding_carrier
from jlsvi.regression import gram as grams
from jlsvi.regression import memory as memories
from jlsvi.regression.ridge import RELATIVE_RIDGE, first_units

if TYPE_CHECKING:
    from jlsvi.agents.lsvi import LSVI


@functools.partial(jax.jit, static_argnums=2)
def initial_state(agent: "LSVI", spec: Spec, capacity: int | None) -> State:
    """See `LSVI.init`."""
    if agent.shared:
        spec.check_sharing()
    zero = jnp.zeros((), np.int32)
    code = spec.encode(zero, spec.obs)
    with float64_scope():
        form, rule = spec.features.form, agent.exploration
        designs = 1 if agent.shared else spec.horizon
        size = spec.num_states if spec.num_states and form == "one_hot" else len(code)
        shape = (size,) if form == "dense" else (spec.num_actions, size)
        ridge = floats(
            RELATIVE_RIDGE[agent.dtype] if agent.ridge is None else agent.ridge, spec.dtype
        )
        units = first_units(spec, code) if agent.ridge is None else None
        gram = grams.empty(form, designs, shape, ridge, units)
        memory = memories.empty(spec, designs, shape, code, capacity, rule.needs_residuals)
        rewards = jnp.zeros((designs, *shape), spec.dtype)
        notes = first_notes(agent, rewards[0])

        def for_each_step(leaf: Array) -> Array:
            return jnp.broadcast_to(leaf, (spec.horizon, *jnp.shape(leaf)))

        plan = Plan(
            weights=rewards,
            notes=jax.tree.map(for_each_step, notes),
            widths=memory.blank_widths(spec) if rule.needs_widths else None,
            gram=gram if rule.needs_widths and isinstance(memory, memories.Replay) else None,
            low=jnp.full(spec.horizon, -jnp.inf, spec.dtype),
            high=jnp.full(spec.horizon, jnp.inf, spec.dtype),
            key_data=jnp.zeros(2, np.uint32),
            episodes=zero,
            log_det=jnp.full(designs, -jnp.inf, spec.dtype),
            serial=zero,
            reward_size=jnp.zeros((), spec.dtype),
            headroom=jnp.zeros((), spec.dtype),
        )

        drift, lowers_widths = None, rule.needs_widths and agent.plans_after_each_update
        if lowers_widths and isinstance(gram, grams.Factored):
            never_filled = jnp.full(designs, jnp.inf, spec.dtype)
            drift = Drift(rewards, jnp.zeros(designs, np.int32), gram, never_filled)
        residuals = Residuals(gram.log_det, gram.log_det) if rule.needs_residuals else None
        state = State(
            spec=spec,
            gram=gram,
            directions=gram.log_det,
            rewards=rewards,
            rewards_lost=rounding_carrier(rewards),
            paid=RewardTally.empty(spec.dtype),
            residuals=residuals,
            matrix=ridge_matrix(gram) if rule.needs_matrix else None,
            memory=memory,
            drift=drift,
            plan=plan,
            episodes=zero,
            status=zero,
        )

        # Only the rule knows how many weight vectors it keeps.
        regression = state.regression(zero, memory.nothing_ahead(rewards[0]), notes)
        weights, _ = rule.weights(regression, StepValues.of(agent, spec, plan, zero).step)
        weights = for_each_step(jnp.zeros(weights.shape, spec.dtype))
        return state._replace(plan=plan._replace(weights=weights))
