"""What an LSVI agent has learned, and how new transitions enter it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.agents.exploration import Regression, Residuals
from jlsvi.agents.rewards import RewardTally
from jlsvi.core.checks import is_traced
from jlsvi.core.data import Steps
from jlsvi.core.spec import Spec
from jlsvi.kernels.batching import at, repeat
from jlsvi.kernels.precision import add_at, dot, float64_scope
from jlsvi.regression.gram import DiagonalGram, Factored, Gram
from jlsvi.regression.memory import Memory, Replay
from jlsvi.regression.ridge import units_in

# A cached squared width keeps the rounding error of the size it had when it was last computed
# afresh. It is refreshed before it can have shrunk by more than this factor.
MAX_SHRINKAGE = {"float64": 1e7, "float32": 1e3}


class Plan(NamedTuple):
    """The result of a backward pass. Later observations leave it as it is."""

    weights: Array  # [H, M, *weights]
    notes: Any  # [H, ...], the exploration rule's
    widths: Array | None  # at the states where the memory needs values
    gram: Gram | None  # for the widths of any other state
    low: Array  # [H], the bounds of the clip
    high: Array
    key_data: Array
    episodes: Array
    log_det: Array  # [D]
    serial: Array  # how many plans there have been
    reward_size: Array  # see `RewardTally`
    headroom: Array


class Drift(NamedTuple):
    """What has happened to Λ since the cached widths were last lowered, or refreshed."""

    drop: Array  # [D, *weights], with Λ⁻¹ lower by its outer product than at the last plan
    updates: Array  # [D], since the last plan; `drop` can stand for only one
    anchor: Factored  # Λ at the last refresh
    shrinkage: Array  # [D], Σφᵀ·anchor⁻¹·φ: no squared width has shrunk by more than 1 + this

    @property
    def needs_refresh(self) -> Array:
        """Whether lowering the cache by `drop` would be wrong, or lose too many digits."""
        limit = MAX_SHRINKAGE[self.drop.dtype.name]
        return jnp.any((self.updates > 1) | (self.shrinkage > limit))

    def after(self, steps: Steps, drops: Array) -> "Drift":
        """The drift once `steps` have been added to Λ."""
        return Drift(
            drop=self.drop.at[self.anchor.address(steps)].add(drops),
            updates=self.updates.at[steps.designs].add(steps.live.astype(np.int32)),
            anchor=self.anchor,
            shrinkage=self.shrinkage.at[steps.designs].add(self.anchor.leverage(steps)),
        )


class State(NamedTuple):
    """The state of an LSVI agent. D is the number of regressions: H, or 1 if they are shared.

    `episodes`, `status` and `plans` are public. The rest is the agent's own.
    """

    spec: Spec
    gram: Gram  # [D, ...]
    directions: Array  # [D], see `Gram.directions`
    rewards: Array  # [D, *weights], Σφr
    rewards_lost: Array | None  # see `add_at`
    paid: RewardTally
    residuals: Residuals | None  # [D], with the squares of the rewards alone
    matrix: Array | None  # Λ, laid out like `gram.root`
    memory: Memory
    drift: Drift | None  # None if widths are computed afresh for every plan
    plan: Plan
    episodes: Array  # first steps observed
    status: Array  # bits of `jlsvi.Status`

    @property
    def plans(self) -> Array:
        """How many backward passes have been made."""
        return self.plan.serial

    @float64_scope()
    def with_room_for(self, episodes: int) -> "State":
        """With a replay memory grown, if it is known to be too small for that many more."""
        memory = self.memory
        if not isinstance(memory, Replay) or is_traced(memory.sizes):
            return self
        needed = int(np.max(memory.sizes)) + episodes * self.spec.horizon // len(self.rewards)
        if needed <= memory.capacity:
            return self
        memory, widths = memory.grown(needed, self.plan.widths)
        return self._replace(memory=memory, plan=self.plan._replace(widths=widths))

    def regression(self, design: Array, ahead: Any, later_notes: Any) -> Regression:
        """One of the D regressions, given what the memory made of the next step's values."""
        gram, directions, rewards, residuals, matrix = at(
            (self.gram, self.directions, self.rewards, self.residuals, self.matrix), design
        )
        moment, squares = self.memory.sums(rewards, ahead, design)
        if residuals is not None and squares is not None:
            residuals = residuals._replace(squares=residuals.squares + squares)
        pooled = self.spec.horizon // len(self.rewards)
        return Regression(gram, moment, directions, pooled, later_notes, residuals, matrix)


def ridge_matrix(gram: Gram) -> Array:
    """The ridge's part of each Λ of a stack, laid out like its `root`."""
    diagonal = jax.vmap(lambda one: one.ridge_times(jnp.ones_like(one.root)))(gram)
    return diagonal if isinstance(gram, DiagonalGram) else jnp.tril(jnp.triu(diagonal))


def with_ridge_for(state: State, steps: Steps) -> State:
    """Raises the default ridge of the columns that are larger in `steps` than they had been."""
    gram, spec = state.gram, state.spec
    if gram.units is None or spec.features.units(spec.dtype) is not None:
        return state
    old, measured = gram.units[0], units_in(steps, gram.ridge[0])
    grows = measured > 2 * old

    def raised(_: Array, learned: tuple) -> tuple:
        gram, directions, matrix = learned
        new = gram.with_units(jnp.where(grows, measured, old))
        fixed = jax.vmap(lambda one: one.directions(state.rewards[0].size))(new)
        if matrix is not None:
            matrix += ridge_matrix(new) - ridge_matrix(gram)
        return new, jnp.where(grows.any(), fixed, directions), matrix

    learned = gram, state.directions, state.matrix
    gram, directions, matrix = repeat(grows.any(), raised, learned)
    residuals, drift = state.residuals, state.drift
    if residuals is not None:
        residuals = residuals._replace(freedom=residuals.freedom + state.directions - directions)
    if drift is not None:
        drift = drift._replace(shrinkage=jnp.where(grows.any(), jnp.inf, drift.shrinkage))
    return state._replace(
        gram=gram, directions=directions, residuals=residuals, matrix=matrix, drift=drift
    )


def learn(state: State, steps: Steps) -> State:
    """Adds steps that belong to different regressions. One with no room is left out whole."""
    fits, status = state.memory.has_room(steps)
    steps = steps.only(fits)
    gram, drops = state.gram.updated(steps)
    rows, address = gram.rows(steps), gram.address(steps)
    residuals, matrix = state.residuals, state.matrix
    any_design = at(gram, 0)  # all have the same ridge
    fitted = jax.vmap(lambda drop: jnp.sum(any_design.ridge_times(drop[None] ** 2)))(drops)
    if residuals is not None:
        residuals = Residuals(
            residuals.squares.at[steps.designs].add(steps.reward**2),
            residuals.freedom.at[steps.designs].add(steps.live - fitted),
        )
    if matrix is not None:
        matrix = matrix.at[address].add(
            jax.vmap(lambda row: dot(row[None], row[None], (0, 0)))(rows)
        )
    paid = jax.vmap(jnp.multiply)(rows, steps.reward)
    rewards, rewards_lost = add_at(state.rewards, state.rewards_lost, address, paid)
    return state._replace(
        gram=gram,
        directions=state.directions.at[steps.designs].add(fitted),
        rewards=rewards,
        rewards_lost=rewards_lost,
        paid=state.paid.added(steps.reward, steps.live, steps.continues),
        residuals=residuals,
        matrix=matrix,
        memory=state.memory.added(gram, steps),
        drift=None if state.drift is None else state.drift.after(steps, drops),
        episodes=state.episodes + jnp.sum(steps.live & steps.is_first, dtype=np.int32),
        status=state.status | status,
    )
