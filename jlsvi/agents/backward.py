"""The backward pass that every LSVI agent shares: Algorithm 1 of Jin, Yang, Wang and Jordan."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.agents.exploration import Step
from jlsvi.agents.greedy import clip_bounds
from jlsvi.agents.settings import Settings
from jlsvi.agents.state import FOREIGN_STATE, State
from jlsvi.agents.values import Values, step_of
from jlsvi.core.feature_maps import Sites
from jlsvi.core.status import Status
from jlsvi.kernels import devices
from jlsvi.kernels.precision import astype
from jlsvi.regression.widths import Lowering

# Called for h = H − 1 … 0 with a carry, h and the actions' odds [A, S], and returns the next carry.
Fold = Callable[[Any, Array, Array], Any]


class Later(NamedTuple):
    """What a step leaves for the one before it."""

    values: tuple  # γV(x') of each target, as the memory has gathered it
    notes: Any
    cache: Lowering
    folded: Any = None


def backward_pass(
    agent: Settings, state: State, key: Array, fold: Fold | None = None, folded: Any = None
) -> tuple[State, Any]:
    """Plans. If the memory lists every state, `fold` sees each step's policy as it is made."""
    state, last = _begun(agent, state, key)

    @jax.named_scope("backward_step")
    def one_step(later: Later, h: Array) -> tuple[Later, tuple]:
        step, rule = step_of(agent, state, h), agent.exploration
        regression = state.data.regress(h, later.values, rule.targets, later.notes)  # Λ, Σφ(r + V)
        weights, notes = _checked(state, rule.weights(regression, step))  # w = Λ⁻¹Σφ(r + V)
        return back_up(later, step._replace(notes=notes), weights)

    def back_up(later: Later, step: Step, weights: Array) -> tuple[Later, tuple]:
        def value(sites: Sites, fits: Array, widths: Array | None) -> tuple:  # ⟨w, φ⟩, √(φᵀΛ⁻¹φ)
            q = Values.of(agent, state, step, sites, fits, widths).with_new_table()
            v = tuple(agent.discount * v for v in q.of_states())  # V = max clip(fit + bonus)
            return v, (q.step.table, fold and fold(later.folded, step.h, q.odds()))

        values, cache, rest = state.data.back_up(
            state.spec,
            step.h,
            weights,
            value,
            later.cache,
            last.values,
            agent.stationary | (step.h > 0),
        )
        table, folded = rest or (None, None)
        return Later(values, step.notes, cache, folded), (weights, step.notes, table)

    if agent.stationary:
        first, planned = _iterated(agent, state, last, one_step, back_up)
    else:
        steps: Any = np.arange(state.spec.horizon, dtype=np.int32)  # constants, if unrolled
        start = last._replace(folded=folded)
        first, planned = lax.scan(one_step, start, steps, reverse=True, unroll=devices.unroll())
    return _finished(state, first, *planned), first.folded


def _iterated(
    agent: Settings, state: State, last: Later, one_step: Callable, back_up: Callable
) -> tuple[Later, tuple]:
    """A stationary agent repeats its one step, from the values of its last plan."""
    h = jnp.zeros((), np.int32)
    later, planned = back_up(last, step_of(agent, state, h), state.plan.weights[0])
    later, planned = lax.scan(
        lambda carry, _: (one_step(carry[0], h), None),
        (later._replace(notes=last.notes), planned),
        length=agent.iterations or state.spec.horizon,
    )[0]
    return later, jax.tree.map(lambda x: x[None], planned)


def first_notes(agent: Settings, weights: Array) -> Any:
    """The rule's notes before any plan, as arrays."""
    notes = agent.exploration.initial_notes(jnp.zeros_like(weights))
    return astype(jax.tree.map(jnp.asarray, notes), weights.dtype)


def _begun(agent: Settings, state: State, key: Array) -> tuple[State, Later]:
    """The state with all of the new plan that comes before its weights, and V = 0 after the end."""
    spec, data = state.spec, state.data
    low, high = clip_bounds(agent.clip, spec, agent.discount, agent.stationary)
    episodes = state.episodes
    if agent.stationary:  # Its rule counts in stretches of 1/(1 − γ) steps.
        episodes = jnp.ceil(data.counts[0] * (1 - agent.discount)).astype(np.int32)
    plan = state.plan._replace(
        low=low,
        high=high,
        key_data=jax.random.key_data(key)[-2:],
        episodes=episodes,
        log_det=data.gram.log_det,
        serial=state.plan.serial + 1,
        reward_size=state.paid.size(spec),
        headroom=state.paid.headroom(spec),
    )
    widths, cache = data.widths.for_plan(spec, data.gram, data.memory)
    nothing = data.nothing_ahead(len(agent.exploration.targets))
    state = state._replace(plan=plan, data=data._replace(widths=widths))
    return state, Later(nothing, first_notes(agent, data.rewards[0]), cache)


def _checked(state: State, found: tuple[Array, Any]) -> tuple[Array, Any]:
    shapes = jax.tree.map(lambda stack: stack.shape[1:], (state.plan.weights, state.plan.notes))
    if jax.tree.map(jnp.shape, tuple(found)) != shapes:
        raise ValueError(f"{FOREIGN_STATE}; a rule's notes must keep their initial shapes")
    return astype(found, state.spec.dtype)


def _finished(state: State, first: Later, weights: Array, notes: Any, tables: Any) -> State:
    if jax.tree.map(jnp.shape, tables) != jax.tree.map(jnp.shape, state.plan.tables):
        raise ValueError("a rule's table must keep the shapes of its initial_table")
    total = sum(map(jnp.sum, jax.tree.leaves((weights, first.values))))
    return state._replace(
        data=state.data._replace(widths=state.data.widths.finished(first.cache)),
        plan=state.plan._replace(weights=weights, notes=notes, tables=tables),
        status=state.status | Status.NON_FINITE.when(~jnp.isfinite(total)),
    )
