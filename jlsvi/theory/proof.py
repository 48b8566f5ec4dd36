"""Both sides of each statement of the proof, in one episode.

A side is a scalar, or has an entry for each step. D is the number of regressions: H, or 1.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.agents import LSVI, State
from jlsvi.core.samples import Samples, zero_unless
from jlsvi.envs import FiniteMDP
from jlsvi.kernels.batching import read
from jlsvi.kernels.precision import indices
from jlsvi.kernels.reductions import weighted_sum
from jlsvi.regression.gram import Factored, Gram
from jlsvi.theory import bounds, tables
from jlsvi.theory.linearity import Everything, Span, length, span_of
from jlsvi.theory.statements import Sides


class Truth(NamedTuple):
    """What stays the same for a whole run."""

    span: Span | Everything
    optimal: tables.Values
    spread: Array  # [H], half the range of V*(x'), which is the σ of its noise

    @classmethod
    def of(cls, model: FiniteMDP) -> "Truth":
        """By dynamic programming."""
        optimal = tables.optimal(model)
        later = optimal.v[1:]
        goes_on = jnp.min(tables.expected(model, jnp.ones_like(later)), axis=(1, 2))
        can_end = goes_on < 1 - 1e3 * jnp.finfo(later.dtype).eps
        low, high = jnp.min(later, axis=1), jnp.max(later, axis=1)
        reach = jnp.where(can_end, jnp.maximum(high, 0) - jnp.minimum(low, 0), high - low)
        return cls(span_of(model), optimal, reach / 2)


class Moment(NamedTuple):
    """The plan for one episode, beside the truth. Tables are `[H, A, S]`."""

    state: State
    truth: Truth
    sizes: tuple[int, int, Array, Array]  # d, H, k and p
    widths: Array  # [D, A, S]
    plan: tables.Planned
    played: tables.Values  # the true values of its policy
    rewards: Array
    means: Array  # PV, for the plan's V
    error: Array  # |⟨φ, w⟩ − r − PV|, which is |Δ| for every policy

    @classmethod
    def of(
        cls, agent: LSVI, model: FiniteMDP, truth: Truth, state: State, after: State, p: Array
    ) -> "Moment":
        """From the agent's state before and after the episode."""
        sizes = state.data.rewards[0].size, state.spec.horizon, after.episodes.astype(p.dtype), p
        widths = tables.current_widths(agent, state)
        plan = tables.lay_out(agent, state, widths)
        rewards, means = tables.rewards(model), tables.expected(model, plan.values.v[1:])
        played = tables.of_policy(model, plan.odds)
        error = tables.where_allowed(state.spec, jnp.abs(plan.fit - rewards - means))
        return cls(state, truth, sizes, widths, plan, played, rewards, means, error)


class Path(NamedTuple):
    """Reads tables along one episode, with zeros after its end."""

    states: Array  # [H]
    steps: Samples

    def taken(self, table: Array) -> Array:
        """A table `[H, A, S]` at each step's state and action."""
        where = (indices(len(self.states)), self.steps.action, self.states)
        return zero_unless(self.steps.live, read(table, where))

    def here(self, values: Array) -> Array:
        """Values `[H + 1, S]` at each step's state."""
        return zero_unless(self.steps.live, read(values, (indices(len(self.states)), self.states)))

    def next(self, values: Array) -> Array:
        """Values `[H + 1, S]` at each step's next state."""
        where = (indices(len(self.states)) + 1, self.steps.next.obs)
        return zero_unless(self.steps.continues, read(values, where))


class Totals(NamedTuple):
    """The terms of the regret's split, summed over steps and episodes."""

    regret: Array
    gap: Array  # Σδ₁
    martingale: Array  # Σζ
    bonus: Array
    width: Array


class Seen(NamedTuple):
    """Sums over each regression's data, kept apart from the agent's own."""

    visits: Array  # [D, A, S]
    potential: Array  # [D], Σu, with u = φᵀΛ⁻¹φ before φ joined Λ
    log_potential: Array  # [D], Σlog(1 + u)
    noise: Array  # [D, *weights], Σφε, with ε = V*(x') − PV*

    @classmethod
    def nothing(cls, state: State) -> "Seen":
        """Before any data."""
        spec, zeros = state.spec, jnp.zeros_like(state.data.gram.log_det)
        visits = jnp.zeros((len(zeros), spec.num_actions, spec.num_states or 0), spec.dtype)
        return cls(visits, zeros, zeros, jnp.zeros_like(state.data.rewards))


def of_plan(now: Moment, visits: Array) -> dict[str, Any]:
    """The statements about a plan, at all states and actions."""
    (d, H, k, _), state, plan = now.sizes, now.state, now.plan
    scale = state.spec.reward_scale
    noise = tables.sampling_error(state, visits, plan.values.v[1:], now.means)
    policy_weights = jax.vmap(now.truth.span.fit)(indices(H), now.played.q)[0]
    longest = jnp.max(jax.vmap(jax.vmap(length))(state.plan.weights), axis=1)
    return {
        "concentration": (noise, d * H * jnp.sqrt(bounds.iota(*now.sizes) - float(np.log(2)))),
        "error": Sides(now.error, plan.bonus).tightest(scale),
        "optimism": Sides(
            tables.where_allowed(state.spec, now.truth.optimal.q), plan.values.q
        ).tightest(scale),
        "trace": (jnp.sum(jax.vmap(weighted_sum)(visits, now.widths**2), axis=1), d),
        "policy_weights": (jax.vmap(length)(policy_weights), 2 * H * d**0.5),
        "weights": (longest, 2 * H * jnp.sqrt(d * k / state.data.gram.ridge_range()[0])),
    }


def of_path(now: Moment, path: Path, before: Totals) -> tuple[Totals, dict[str, Any]]:
    """The totals after an episode, and the statements that split its regret."""
    (d, H, k, _), plan, iota = now.sizes, now.plan, bounds.iota(*now.sizes)
    gaps, true_value = plan.values.v - now.played.v, path.here(now.played.v)
    gap, next_gap, bonus = path.here(gaps), path.next(gaps), path.taken(plan.bonus)
    # E[δ'|x, a] − δ', plus Q^π(x, a) − V^π(x): the luck of the draw, if the policy is random.
    surprise = path.taken(now.rewards) + path.taken(now.means) - true_value - next_gap
    regret = path.here(now.truth.optimal.v)[0] - true_value[0]
    terms = (regret, gap[0], surprise, bonus, path.taken(plan.width))
    total = Totals(*(old + jnp.sum(new) for old, new in zip(before, terms, strict=True)))
    return total, {
        "recursion": (jnp.where(path.steps.live, gap, -jnp.inf), next_gap + surprise + 2 * bonus),
        "regret": (total.regret, total.gap),
        "decomposition": (total.gap, total.martingale + 2 * total.bonus),
        "increments": (jnp.abs(surprise), 2 * H),
        "martingale": (total.martingale, H * jnp.sqrt(k * H * iota)),
        "widths": (total.width, H * jnp.sqrt(2 * k * d * iota)),
        "theorem": (total.regret, bounds.regret_rate(*now.sizes)),
    }


def of_designs(now: Moment, path: Path, before: Seen, after: Gram) -> tuple[Seen, dict[str, Any]]:
    """The sums after an episode, and the statements about Λ as the episode leaves it."""
    (_, H, _, p), gram, steps, optimal = (
        now.sizes,
        now.state.data.gram,
        path.steps,
        now.truth.optimal,
    )
    if isinstance(gram, Factored):
        leverage = gram.leverage(steps)
    else:
        leverage = zero_unless(steps.live, read(gram.root, gram.address(steps)) ** 2)
    noise = path.next(optimal.v) - path.taken(optimal.q) + path.taken(now.rewards)
    weighted_noise = jax.vmap(jnp.multiply)(gram.rows(steps), noise)
    seen = Seen(
        visits=before.visits.at[steps.design, steps.action, path.states].add(steps.live),
        potential=before.potential.at[steps.designs].add(leverage),
        log_potential=before.log_potential.at[steps.designs].add(jnp.log1p(leverage)),
        noise=before.noise.at[gram.address(steps)].add(weighted_noise),
    )
    log_det, logs = after.log_det, seen.log_potential
    whitened = jax.vmap(lambda gram, total: length(gram.whiten(total)))(after, seen.noise)
    return seen, {
        "potential_lower": (log_det, seen.potential),
        "potential_upper": (seen.potential, 2 * log_det),
        "potential_exact": (jnp.maximum(log_det, logs), jnp.minimum(log_det, logs)),
        # Each of the H steps may fail with probability p/H.
        "self_normalised": (whitened**2, now.truth.spread**2 * (log_det + 2 * jnp.log(H / p))),
    }
