"""Keeps score of the proof inside a compiled run."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlsvi.agents import LSVI, State
from jlsvi.core.episodes import Episode, from_episodes
from jlsvi.core.samples import encode
from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import astype, float64_scope
from jlsvi.theory import assumptions, bounds, proof
from jlsvi.theory.linearity import finite_model, measure_fit
from jlsvi.theory.statements import STATEMENTS, Sides, tightest_of_each


class Tally(NamedTuple):
    """The memory of `Diagnostics`. The n statements are in the order of `STATEMENTS`."""

    truth: proof.Truth
    totals: proof.Totals
    seen: proof.Seen
    sides: Sides  # [n]
    failures: Array  # [n]
    smallest_beta: Array
    unmet: Array


class Diagnostics(eqx.Module):
    """The proof of LSVI-UCB's regret bound, for the `diagnostics` of `run` and `sweep`.

    It needs an LSVI agent and a finite MDP. After episode k it takes K = k in the bounds, and gives
    for each name in `jlsvi.theory.STATEMENTS`:

    - `NAME_left` and `NAME_right`: the two sides. Sums over episodes are given as they stand, and
      the rest where they have come closest to failing, or have failed worst, so far.
    - `NAME_failures`: in how many episodes so far the statement has failed.

    It also gives `unmet`, the bits of each `Assumption` broken so far; `smallest_beta` and
    `smallest_c`, with which the bonus would have covered every error so far; `bonus_sum`; and
    `clipped`, the share of the present Q that is at its ceiling.

    Args:
        p: The probability with which the probabilistic statements may fail.

    Example:
        >>> import jax, jlsvi
        >>> env, proof = jlsvi.envs.river_swim(4, 5), jlsvi.theory.Diagnostics()
        >>> agent = jlsvi.theory.agent(env, episodes=50, c=0.001)
        >>> out = jlsvi.run(agent, env, jax.random.key(0), episodes=50, diagnostics=proof)
        >>> [int(out.diagnostics[name][-1]) for name in ("optimism_failures", "trace_failures")]
        [50, 0]
    """

    p: Array

    def __init__(self, p: ArrayLike = bounds.DEFAULT_P):
        self.p = bounds.failure_probability(p)

    @float64_scope()
    def start(self, agent: Any, env: Any, state: Any) -> Tally:
        """The tally before the first episode."""
        model = finite_model(env)
        if not isinstance(agent, LSVI):
            raise ValueError(
                f"the proof's diagnostics need an LSVI agent, not {type(agent).__name__}; "
                "use one such as jlsvi.lsvi_ucb()"
            )
        if agent.stationary:
            raise ValueError("the proof is about episodes with a horizon; use stationary=False")
        if not state.data.memory.lists_every_state:
            raise ValueError(
                "the proof's diagnostics need the agent to value every state; "
                "pass regret=True, and make any state of your own with no capacity or memory"
            )
        truth = proof.Truth.of(model)
        fit = measure_fit(model, truth.span)
        zero, blank = jnp.zeros((), agent.dtype), jnp.zeros(len(STATEMENTS), agent.dtype)
        return Tally(
            truth=astype(truth, agent.dtype),
            totals=proof.Totals(zero, zero, zero, zero, zero),
            seen=proof.Seen.nothing(state),
            sides=Sides(blank - jnp.inf, blank),
            failures=blank.astype(np.int32),
            smallest_beta=zero,
            unmet=assumptions.unmet_at_start(agent, model, state, fit),
        )

    def measure(
        self,
        memory: Tally,
        agent: LSVI,
        env: Any,
        planned: State,
        episode: Episode,
        observed: State,
    ) -> tuple[Tally, dict[str, Array]]:
        """The next tally, and the named scalars."""
        steps, _ = encode(planned.spec, from_episodes(planned.spec, episode), agent.shared)
        with float64_scope():
            agent, model, p = astype((agent, finite_model(env), self.p), agent.dtype)
            steps = steps.only(steps.live)._replace(in_order=not agent.shared)
            path = proof.Path(episode.obs[:-1], steps)
            now = proof.Moment.of(agent, model, memory.truth, planned, observed, p)
            totals, along_path = proof.of_path(now, path, memory.totals)
            seen, of_designs = proof.of_designs(now, path, memory.seen, observed.data.gram)
            sides = {**proof.of_plan(now, memory.seen.visits), **along_path, **of_designs}

            plan, beta_rate = now.plan, bounds.beta_rate(*now.sizes)
            bonuses = path.taken(plan.bonus), beta_rate * path.taken(plan.width)
            # Where φ = 0 no β helps, but none is needed if there is no error either.
            needed = jnp.max(jnp.where(now.error > 0, now.error / plan.width, 0))
            tally = _judged(memory, sides, planned.spec)._replace(
                totals=totals,
                seen=seen,
                smallest_beta=jnp.maximum(memory.smallest_beta, needed),
                unmet=memory.unmet | assumptions.unmet_in_episode(plan.values.v, *bonuses),
            )
            at_ceiling = plan.values.q >= planned.plan.high[:, None, None]
            columns = {**tally.sides._asdict(), "failures": tally.failures}
            return tally, {
                **{f"{n}_{c}": columns[c][i] for i, n in enumerate(STATEMENTS) for c in columns},
                "unmet": tally.unmet,
                "smallest_beta": tally.smallest_beta,
                "smallest_c": tally.smallest_beta / beta_rate,
                "bonus_sum": totals.bonus,
                "clipped": jnp.mean(at_ceiling, dtype=agent.dtype),
            }


def _judged(tally: Tally, sides: dict[str, Any], spec: Spec) -> Tally:
    """The tally after statements whose sides are scalars, or have one entry for each step."""
    horizon, scale = spec.horizon, spec.reward_scale

    def stacked(side: int) -> Array:
        return jnp.stack([jnp.full(horizon, sides[name][side], scale.dtype) for name in STATEMENTS])

    units = jnp.where(np.array([s.in_rewards for s in STATEMENTS.values()]), scale, 1)
    now = tightest_of_each(Sides(stacked(0), stacked(1)), units)
    strain = now.strain(units)
    is_sum = np.array([s.is_sum for s in STATEMENTS.values()])
    shown = is_sum | (strain > tally.sides.strain(units))
    return tally._replace(
        sides=jax.tree.map(lambda new, old: jnp.where(shown, new, old), now, tally.sides),
        failures=tally.failures + ~(strain <= 0),
    )
