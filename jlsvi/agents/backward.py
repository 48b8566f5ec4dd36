"""The backward pass that every LSVI agent shares, and the value function that it leaves."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.agents.exploration import Step
from jlsvi.agents.greedy import best_actions, clip_bounds, tie_scale
from jlsvi.agents.state import Drift, Plan, State
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status
from jlsvi.kernels import devices
from jlsvi.kernels.batching import at, batch_max, read, repeat, select
from jlsvi.kernels.precision import NAN, astype
from jlsvi.kernels.reductions import largest
from jlsvi.regression.gram import Factored, lowered
from jlsvi.regression.memory import Valuation

if TYPE_CHECKING:
    from jlsvi.agents.lsvi import LSVI

# Called for h = H − 1 … 0 with a carry, h and the actions' odds [A, S], and returns the next carry.
Fold = Callable[[Any, Array, Array], Any]

FOREIGN_STATE = (
    "the state was made by another kind of agent; start from this agent's init, or give it the "
    "other's episodes with jlsvi.fit"
)


class StepValues(NamedTuple):
    """Turns one step's fits and widths into Q, V and the policy, for planning and acting alike."""

    agent: "LSVI"
    step: Step
    low: Array
    high: Array

    @classmethod
    def of(cls, agent: "LSVI", spec: Spec, plan: Plan, h: Array) -> "StepValues":
        """Step `h` of `plan`."""
        key = jax.random.fold_in(jax.random.wrap_key_data(plan.key_data, impl="threefry2x32"), h)
        size = jnp.where(plan.reward_size > 0, plan.reward_size, spec.reward_scale)
        rewards = spec.reward_scale, size, plan.headroom
        step = Step(h, spec.horizon, plan.episodes, key, *rewards, at(plan.notes, h))
        return cls(agent, step, *at((plan.low, plan.high), h))

    def unclipped(self, fits: Array, widths: Array | None) -> tuple[Array, Array]:
        """The values to back up and to act on, from the M predictions `[M, A, N]`."""
        fit = largest(fits)
        width = jnp.zeros_like(fit) if widths is None else widths
        backup, scores = self.agent.exploration.values(fit, width, self.step)
        if {jnp.shape(backup), jnp.shape(scores)} != {fit.shape}:
            raise ValueError("an exploration rule's values must both have the shape of its fit")
        return backup.astype(fit.dtype), scores.astype(fit.dtype)

    def clip(self, values: Array) -> Array:
        """Keeps values within the step's bounds. An overflow becomes NaN, and so is reported."""
        return jnp.where(jnp.isfinite(values), jnp.clip(values, self.low, self.high), NAN)

    def odds(self, scores: Array) -> Array:
        """The policy along axis 0, up to a factor."""
        ties = self.agent.ties
        # Clipping keeps the order, so the best unclipped score is among the best Q.
        ranked = scores if ties == "score" else self.clip(scores)
        scale = tie_scale(self.step.reward_scale, self.step.reward_size)
        best = best_actions(ranked, scale, first=ties == "first")
        return self.agent.exploration.odds(best, scores, self.step).astype(scores.dtype)


def first_notes(agent: "LSVI", weights: Array) -> Any:
    """The rule's notes before any plan, as arrays."""
    notes = agent.exploration.initial_notes(jnp.zeros_like(weights))
    return astype(jax.tree.map(jnp.asarray, notes), weights.dtype)


def backward_pass(
    agent: "LSVI", state: State, key: Array, fold: Fold | None = None, folded: Any = None
) -> tuple[State, Any]:
    """Fits the weights of every step, from the last to the first.

    With finite states, `fold` sees each step's policy while its values are at hand.
    """
    spec, memory = state.spec, state.memory
    widths, drops, drift = _catch_up(state)
    low, high = clip_bounds(agent.clip, spec, agent.discount)
    plan = state.plan._replace(
        widths=widths,
        gram=None if state.plan.gram is None else state.gram,
        low=low,
        high=high,
        key_data=jax.random.key_data(key)[-2:],
        episodes=state.episodes,
        log_det=state.gram.log_det,
        serial=state.plan.serial + 1,
        reward_size=state.paid.size(spec),
        headroom=state.paid.headroom(spec),
    )

    @jax.named_scope("backward_step")
    def one_step(carry: tuple, h: Array) -> tuple[tuple, tuple]:
        ahead, later_notes, widths, folded = carry
        regression = state.regression(jnp.zeros_like(h) if agent.shared else h, ahead, later_notes)
        gram, rule = regression.gram, StepValues.of(agent, spec, plan, h)
        weights, notes = astype(agent.exploration.weights(regression, rule.step), spec.dtype)
        if jax.tree.map(jnp.shape, (weights, notes)) != jax.tree.map(
            lambda stack: stack.shape[1:], (plan.weights, plan.notes)
        ):
            raise ValueError(f"{FOREIGN_STATE}; a rule's notes must keep their initial shapes")
        rule = rule._replace(step=rule.step._replace(notes=notes))

        def value(codes: Any, widths: Array | None) -> Valuation:
            if drops is None or widths is None:
                fits = gram.predict(weights, codes)
            else:  # One pass over the features serves the fit and the fall of the widths.
                both = gram.predict(jnp.concatenate([weights, read(drops, h)[None]]), codes)
                fits, widths = both[:-1], lowered(widths, both[-1])
            backup, scores = rule.unclipped(fits, widths)
            return Valuation(widths, scores, agent.discount * rule.clip(largest(backup)))

        ahead, widths, scores = memory.back_up(spec, gram, h, value, widths, drops is not None)
        if fold is not None and scores is not None:
            folded = fold(folded, h, rule.odds(scores))
        return (ahead, notes, widths, folded), (weights, notes)

    last = memory.nothing_ahead(state.rewards[0]), first_notes(agent, state.rewards[0])
    steps: Any = np.arange(spec.horizon, dtype=np.int32)  # constants, which unrolling removes
    (ahead, _, widths, folded), (weights, notes) = lax.scan(
        one_step, (*last, widths, folded), steps, reverse=True, unroll=devices.unroll()
    )
    status = Status.NON_FINITE.when(
        ~jnp.isfinite(sum(map(jnp.sum, jax.tree.leaves((weights, ahead)))))
    )
    plan = plan._replace(weights=weights, notes=notes, widths=widths)
    return state._replace(plan=plan, drift=drift, status=state.status | status), folded


@jax.named_scope("refresh")
def _catch_up(state: State) -> tuple[Array | None, Array | None, Drift | None]:
    """The cached widths, the drops that the pass must still apply to them, and the drift after."""
    widths, drift, memory, gram = state.plan.widths, state.drift, state.memory, state.gram
    if widths is None:
        return None, None, None
    if drift is None:
        return memory.refresh(widths, state.spec, gram), None, None
    # The seeds of a batch refresh together: it costs no more than refreshing one of them.
    refresh = batch_max(drift.needs_refresh)
    assert isinstance(gram, Factored)
    widths, anchor = repeat(  # At most one turn: unlike a branch, it copies nothing when not taken.
        refresh,
        lambda _, stale: (memory.refresh(stale[0], state.spec, gram), gram),
        (memory.admit(widths, gram, drift.drop), drift.anchor),
    )
    settled = Drift(
        drop=jnp.zeros_like(drift.drop),
        updates=jnp.zeros_like(drift.updates),
        anchor=anchor,
        shrinkage=jnp.where(refresh, 0, drift.shrinkage),
    )
    drops = jnp.where(refresh, 0, drift.drop)
    return *memory.lower_early(widths, state.spec, gram, drops), settled


def plan_if_due(agent: "LSVI", state: State, key: Array, switch: Array) -> State:
    """Plans only if some determinant has grown by the factor `switch` since the last plan."""

    def is_due(plan: Plan) -> Array:
        return jnp.any(state.gram.log_det - plan.log_det > jnp.log(switch)) & (
            plan.serial == state.plan.serial
        )

    def replan(carry: tuple[Plan, Array]) -> tuple[Plan, Array]:
        new, _ = backward_pass(agent, state._replace(plan=carry[0]), key)
        return select(is_due(carry[0]), (new.plan, new.status), carry)

    # A loop of at most one turn: unlike a branch, it copies nothing when it is not taken.
    plan, status = lax.while_loop(
        lambda carry: batch_max(is_due(carry[0])), replan, (state.plan, state.status)
    )
    return state._replace(plan=plan, status=status)
