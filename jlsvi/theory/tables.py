"""An agent's plan beside the truth, at every step, action and state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jlsvi.agents import LSVI, State
from jlsvi.agents.greedy import masked
from jlsvi.agents.values import Values as StepValues
from jlsvi.core.spec import Spec
from jlsvi.envs import FiniteMDP
from jlsvi.kernels.batching import at_step, read
from jlsvi.kernels.precision import indices
from jlsvi.kernels.reductions import largest, weighted_mean
from jlsvi.regression import widths as widths_of
from jlsvi.regression.gram import Gram
from jlsvi.running.regret import no_values
from jlsvi.theory.linearity import length


class Values(NamedTuple):
    """A value function."""

    q: Array  # [H, A, S]
    v: Array  # [H + 1, S], ending in zeros


class Planned(NamedTuple):
    """What a plan believes. Tables are `[H, A, S]`."""

    values: Values
    width: Array
    fit: Array  # ⟨φ, w⟩
    scores: Array  # what the agent acts on
    odds: Array

    @property
    def bonus(self) -> Array:
        """What the agent adds to the fit when it acts."""
        return self.scores - self.fit


def _with_end(values: Array) -> Array:
    return jnp.concatenate([values, jnp.zeros_like(values[:1])])


def _by_step[Tree](designs: Tree, horizon: int) -> Tree:
    """From one entry for each regression to one for each step."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (horizon, *x.shape[1:])), designs)


def current_widths(agent: LSVI, state: State) -> Array:
    """‖φ‖ under today's Λ⁻¹, `[D, A, S]`: from the plan's cache, if it has one that is current."""
    data = state.data
    if data.widths.table is not None and agent.switch is None:
        return data.widths.table
    return widths_of.computed(state.spec, data.gram, data.memory)


def lay_out(agent: LSVI, state: State, widths: Array) -> Planned:
    """Evaluates the plan as the agent does. `widths` stand in if the plan has none of its own."""
    spec = state.spec

    def one_step(h: Array, used: Array | None) -> tuple[Array, ...]:
        values = StepValues.planned(agent, state, h, spec.all_sites(h), used)
        q, scores = values.unclipped()
        return values.step.clip(q), values.of_states()[0], values.fit, scores, values.odds()

    used, widths = _by_step((state.data.widths.table, widths), spec.horizon)
    q, v, *rest = jax.vmap(one_step)(indices(spec.horizon), used)
    return Planned(Values(q, _with_end(v)), widths if used is None else used, *rest)


def where_allowed(spec: Spec, table: Array) -> Array:
    """A table `[H, A, S]`, made hugely negative at the actions that are not allowed."""
    if spec.allowed is None:
        return table
    allowed = jax.vmap(lambda h: spec.allowed.all_codes(h))(indices(spec.horizon))  # type: ignore[union-attr]
    return jnp.where(allowed, table, jnp.finfo(table.dtype).min / 4)


def _true_values(model: FiniteMDP, choose: Callable[[Array, Array], Array]) -> Values:
    def back_up(later: Array, h: Array) -> tuple[Array, tuple[Array, Array]]:
        q = model.action_values(h, later)
        v = choose(h, q)
        return v, (q, v)

    q, v = lax.scan(back_up, no_values(model), indices(model.spec.horizon), reverse=True)[1]
    return Values(q, _with_end(v))


def optimal(model: FiniteMDP) -> Values:
    """Q* and V*."""
    return _true_values(model, lambda h, q: largest(masked(q, model.spec.all_sites(h).allowed)))


def of_policy(model: FiniteMDP, odds: Array) -> Values:
    """The true values of the policy that has these odds `[H, A, S]`."""
    return _true_values(model, lambda h, q: weighted_mean(read(odds, h), q))


def rewards(model: FiniteMDP) -> Array:
    """The mean rewards of every step, `[H, A, S]`."""
    return jax.vmap(lambda h: at_step(model.mean_rewards, h))(indices(model.spec.horizon))


def expected(model: FiniteMDP, values: Array) -> Array:
    """PV at every step, `[H, A, S]`, from the next steps' values `[H, S]`."""
    return jax.vmap(model.dynamics.expect)(indices(len(values)), values)


def sampling_error(state: State, visits: Array, later: Array, means: Array) -> Array:
    """‖Σφ·(V(x') − PV)‖ under Λ⁻¹ over all that each step has seen, `[H]`.

    Args:
        state: The agent's state, whose memory gives Σφ·V(x').
        visits: How often each regression has seen each action and state, `[D, A, S]`.
        later: The next steps' values, `[H, S]`.
        means: PV, `[H, A, S]`.
    """

    def one_step(h: Array, gram: Gram, memory: Any, values: Array, mean_sums: Array) -> Array:
        no_rewards = jnp.zeros_like(state.data.rewards[0])
        sampled = jax.tree.map(lambda x: x[None], memory).moment(no_rewards, 0, values)
        # Summing φ against a table is the transpose of predicting one, in every form of φ.
        against = jax.linear_transpose(lambda w: gram.predict(w, state.spec.all_codes(h)), sampled)
        return length(gram.whiten(sampled - against(mean_sums)[0]))

    designs = _by_step((state.data.gram, state.data.memory), len(later))
    return jax.vmap(one_step)(indices(len(later)), *designs, later, visits * means)
