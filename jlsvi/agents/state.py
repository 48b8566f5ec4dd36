"""What an LSVI agent has learned, and how new transitions enter it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.agents.exploration import Regression, Residuals
from jlsvi.batching import at, read
from jlsvi.checks import is_traced
from jlsvi.data import Steps
from jlsvi.gram import Factored, Gram
from jlsvi.memory import Memory, Replay
from jlsvi.precision import add_at, dot, float64_scope
from jlsvi.spec import Spec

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
    rewards: Array  # [D, *weights], Σφr
    rewards_lost: Array | None  # see `add_at`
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
        gram, rewards, residuals, matrix = at(
            (self.gram, self.rewards, self.residuals, self.matrix), design
        )
        moment, squares = self.memory.sums(rewards, ahead, design)
        if residuals is not None and squares is not None:
            residuals = residuals._replace(squares=residuals.squares + squares)
        return Regression(gram, moment, later_notes, residuals, matrix)


def learn(state: State, steps: Steps) -> State:
    """Adds steps that belong to different regressions. One with no room is left out whole."""
    fits, status = state.memory.has_room(steps)
    steps = steps.only(fits)
    gram, drops = state.gram.updated(steps)
    rows, address = gram.rows(steps), gram.address(steps)
    residuals, matrix = state.residuals, state.matrix
    if residuals is not None:
        # The effective number of weights is d − λ·trace(Λ⁻¹).
        fitted = read(gram.ridge, steps.designs) * jax.vmap(jnp.sum)(drops**2)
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
        rewards=rewards,
        rewards_lost=rewards_lost,
        residuals=residuals,
        matrix=matrix,
        memory=state.memory.added(gram, steps),
        drift=None if state.drift is None else state.drift.after(steps, drops),
        episodes=state.episodes + jnp.sum(steps.live & steps.is_first, dtype=np.int32),
        status=state.status | status,
    )
