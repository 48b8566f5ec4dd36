"""The state of an LSVI agent before any data: which forms it takes, and its default ridge."""

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi import gram as grams
from jlsvi import memory as memories
from jlsvi.agents.backward import StepValues
from jlsvi.agents.exploration import Regression
from jlsvi.agents.state import Drift, Plan, State
from jlsvi.batching import at
from jlsvi.features import Table
from jlsvi.precision import float64_scope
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
    if agent.shared and isinstance(spec.features, Table) and not spec.features.stationary:
        raise ValueError("shared=True needs the same features at every step; give them as [S,A,d]")
    zero = jnp.zeros((), np.int32)
    code = spec.encode(zero, spec.obs)
    with float64_scope():
        form, rule = spec.features.form, agent.exploration
        designs = 1 if agent.shared else spec.horizon
        size = spec.num_states if spec.num_states and form == "one_hot" else len(code)
        shape = (size,) if form == "dense" else (spec.num_actions, size)
        ridge = default_ridge(spec, code) if agent.ridge is None else agent.ridge
        gram = grams.empty(form, designs, shape, ridge.astype(spec.dtype))
        memory = memories.empty(spec, designs, shape, code, capacity)
        rewards = jnp.zeros((designs, *shape), spec.dtype)

        def for_each_step(leaf: Array) -> Array:
            return jnp.broadcast_to(leaf, (spec.horizon, *jnp.shape(leaf)))

        plan = Plan(
            weights=rewards,
            notes=jax.tree.map(for_each_step, rule.initial_notes(rewards[0])),
            widths=memory.blank_widths(spec) if rule.needs_widths else None,
            gram=gram if rule.needs_widths and isinstance(memory, memories.Replay) else None,
            low=jnp.full(spec.horizon, -jnp.inf, spec.dtype),
            high=jnp.full(spec.horizon, jnp.inf, spec.dtype),
            key_data=jnp.zeros(2, np.uint32),
            episodes=zero,
            log_det=jnp.full(designs, -jnp.inf, spec.dtype),
            serial=zero,
        )
        step = StepValues.of(agent, spec, plan, zero).step
        draws = len(rule.weights(Regression(at(gram, 0), rewards[0]), step)[0])
        plan = plan._replace(weights=jnp.zeros((spec.horizon, draws, *shape), spec.dtype))

        # Lowering cached widths pays only if there is one update between plans.
        drift = None
        one_update = not agent.shared and agent.switch is None
        if rule.needs_widths and one_update and isinstance(gram, grams.Factored):
            never_filled = jnp.full(designs, jnp.inf, spec.dtype)
            drift = Drift(rewards, jnp.zeros(designs, np.int32), gram, never_filled)
        return State(spec, gram, rewards, memory, drift, plan, episodes=zero, status=zero)
