"""The state of an LSVI agent before any data: which forms it takes, and its default ridge."""

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi import gram as grams
from jlsvi import memory as memories
from jlsvi.agents.backward import StepValues, first_notes
from jlsvi.agents.exploration import Residuals
from jlsvi.agents.state import Drift, Plan, State
from jlsvi.precision import float64_scope, rounding_carrier
from jlsvi.spec import Spec

if TYPE_CHECKING:
    from jlsvi.agents.lsvi import LSVI

# The default ridge, in units of the squared feature norm. An untried action's value is
# β·‖φ‖/√λ, so the textbook λ = 1 is not optimistic at any β small enough to learn with.
RELATIVE_RIDGE = {"float64": 1e-6, "float32": 1e-4}


def default_ridge(spec: Spec, code: Array) -> Array:
    """The ridge that `ridge=None` stands for, given the code of the example observation."""
    norm = spec.features.norm(code).astype(spec.dtype)
    return RELATIVE_RIDGE[spec.dtype.name] * jnp.where(norm > 0, norm, 1) ** 2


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
        ridge = default_ridge(spec, code) if agent.ridge is None else agent.ridge
        gram = grams.empty(form, designs, shape, ridge.astype(spec.dtype))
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
        )

        drift, lowers_widths = None, rule.needs_widths and agent.plans_after_each_update
        if lowers_widths and isinstance(gram, grams.Factored):
            never_filled = jnp.full(designs, jnp.inf, spec.dtype)
            drift = Drift(rewards, jnp.zeros(designs, np.int32), gram, never_filled)
        residuals = Residuals(gram.log_det, gram.log_det) if rule.needs_residuals else None
        matrix = jnp.where(gram.root == 0, 0, gram.ridge[0]) if rule.needs_matrix else None
        lost = rounding_carrier(rewards)
        state = State(spec, gram, rewards, lost, residuals, matrix, memory, drift, plan, zero, zero)

        # Only the rule knows how many weight vectors it keeps.
        regression = state.regression(zero, memory.nothing_ahead(rewards[0]), notes)
        weights, _ = rule.weights(regression, StepValues.of(agent, spec, plan, zero).step)
        weights = for_each_step(jnp.zeros(weights.shape, spec.dtype))
        return state._replace(plan=plan._replace(weights=weights))
