"""When backward passes are made: only once Λ has grown, or until the values settle."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.agents.backward import backward_pass
from jlsvi.agents.settings import Settings
from jlsvi.agents.state import State
from jlsvi.core.status import Status
from jlsvi.kernels.batching import select, until_done

# Stationary weights have settled once they are this near their limit, relative to their size.
SETTLED = {"float64": 1e-10, "float32": 1e-3}
# They get this many times the iterations that a contraction by γ would need.
PATIENCE = 4


def _repeated(agent: Settings, state: State, key: Array, is_due: Any) -> State:
    """Plans while `is_due(plan, the weights before it)`. Unlike a branch, a loop copies nothing."""

    def with_parts(parts: tuple) -> State:
        plan, widths, status, _ = parts
        return state._replace(plan=plan, data=state.data._replace(widths=widths), status=status)

    def replan(parts: tuple) -> tuple:
        new, _ = backward_pass(agent, with_parts(parts), key)
        renewed = new.plan, new.data.widths, new.status, parts[0].weights
        return select(is_due(parts[0], parts[3]), renewed, parts)

    start = state.plan, state.data.widths, state.status, state.plan.weights
    return with_parts(until_done(lambda parts: is_due(parts[0], parts[3]), replan, start))


def plan_if_due(agent: Settings, state: State, key: Array, switch: Array) -> State:
    """Plans only if some determinant has grown by the factor `switch` since the last plan."""

    def is_due(plan: Any, _: Array) -> Array:
        has_grown = jnp.any(state.data.gram.log_det - plan.log_det > jnp.log(switch))
        return has_grown & (plan.serial == state.plans)

    return _repeated(agent, state, key, is_due)


def plan_until_settled(agent: Settings, state: State, key: Array) -> State:
    """Repeats a stationary agent's plan on the same data, and reports a failure to settle."""
    tolerance = SETTLED[agent.dtype]
    shrink = agent.discount ** (agent.iterations or state.spec.horizon)  # of the error, in a plan
    most = 2 + PATIENCE * float(np.log(tolerance)) / jnp.log(shrink)
    least_change = jnp.maximum(tolerance * (1 - shrink), 100 * jnp.finfo(shrink.dtype).eps)

    def is_due(plan: Any, before: Array) -> Array:
        made = plan.serial - state.plans
        change, size = (jnp.max(jnp.abs(x)) for x in (plan.weights - before, plan.weights))
        return (made < 2) | ((change > least_change * size) & (made <= most))

    planned = _repeated(agent, state, key, is_due)
    gave_up = planned.plans - state.plans > most
    return planned._replace(status=planned.status | Status.UNSETTLED.when(gave_up))
