"""An agent's plan beside the truth, at every step, action and state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jlsvi.agents import LSVI, State
from jlsvi.agents.backward import StepValues
from jlsvi.envs import FiniteMDP
from jlsvi.kernels.batching import at_step, read
from jlsvi.kernels.precision import Tree, indices
from jlsvi.kernels.reductions import largest, weighted_mean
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

    @property
    def bonus(self) -> Array:
        """What the agent adds to the fit when it acts."""
        return self.scores - self.fit


def _with_end(values: Array) -> Array:
    return jnp.concatenate([values, jnp.zeros_like(values[:1])])


def _by_step(designs: Tree, horizon: int) -> Tree:
    """From one entry for each regression to one for each step."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (horizon, *x.shape[1:])), designs)


def current_widths(agent: LSVI, state: State) -> Array:
    """‖φ‖ under today's Λ⁻¹, `[D, A, S]`: from the plan's cache, if it has one that is current."""
    if state.plan.widths is not None and agent.switch is None:
        return state.plan.widths
    blank = state.memory.blank_widths(state.spec)
    return state.memory.refresh(blank, state.spec, state.gram)


def lay_out(agent: LSVI, state: State, widths: Array) -> Planned:
    """Evaluates the plan as the agent does. `widths` stand in if the plan has none of its own."""
    plan, horizon = state.plan, state.spec.horizon

    def one_step(h: Array, weights: Array, used: Array | None) -> tuple[Array, ...]:
        rule = StepValues.of(agent, state.spec, plan, h)
        fits = state.gram.predict(weights, state.spec.all_codes(h))
        backup, scores = rule.unclipped(fits, used)
        q = rule.clip(backup)
        return q, largest(q), largest(fits), scores

    used, widths = _by_step((plan.widths, widths), horizon)
    q, v, *rest = jax.vmap(one_step)(indices(horizon), plan.weights, used)
    return Planned(Values(q, _with_end(v)), widths if used is None else used, *rest)


def _true_values(model: FiniteMDP, choose: Callable[[Array, Array], Array]) -> Values:
    def back_up(later: Array, h: Array) -> tuple[Array, tuple[Array, Array]]:
        q = model.action_values(h, later)
        v = choose(h, q)
        return v, (q, v)

    q, v = lax.scan(back_up, no_values(model), indices(model.spec.horizon), reverse=True)[1]
    return Values(q, _with_end(v))


def optimal(model: FiniteMDP) -> Values:
    """Q* and V*."""
    return _true_values(model, lambda h, q: largest(q))


def of_policy(model: FiniteMDP, agent: LSVI, state: State, scores: Array) -> Values:
    """The true values of the policy that the agent makes of its scores `[H, A, S]`."""

    def average(h: Array, q: Array) -> Array:
        odds = StepValues.of(agent, state.spec, state.plan, h).odds(read(scores, h))
        return weighted_mean(odds, q)

    return _true_values(model, average)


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
        no_rewards = jnp.zeros_like(state.rewards[0])
        sampled = jax.tree.map(lambda x: x[None], memory).moment(no_rewards, 0, values)
        # Summing φ against a table is the transpose of predicting one, in every form of φ.
        against = jax.linear_transpose(lambda w: gram.predict(w, state.spec.all_codes(h)), sampled)
        return length(gram.whiten(sampled - against(mean_sums)[0]))

    designs = _by_step((state.gram, state.memory), len(later))
    return jax.vmap(one_step)(indices(len(later)), *designs, later, visits * means)
