"""Sufficient statistics for finitely many states: planning costs the same after any K."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jlsvi.core.data import Steps, zero_unless
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status
from jlsvi.kernels.batching import at, look_up, read, repeat, write
from jlsvi.kernels.precision import add_at, first_true, indices
from jlsvi.kernels.reductions import fuses, plus_product, weighted_sum
from jlsvi.regression.gram import DiagonalGram, Gram, lowered
from jlsvi.regression.memory.base import Memory, Sums, Valuer, arrivals_of


class Statistics(Memory):
    """Values every state at every step, and caches widths as `[D, A, S]`."""

    flows: Array

    def moment(self, rewards: Array, design: Array, values: Array) -> Array:
        """Σφ·(r + V(x')) over one regression's transitions, given Σφr and V `[S]`."""
        raise NotImplementedError

    def blank_widths(self, spec: Spec) -> Array:
        return jnp.zeros((len(self.flows), spec.num_actions, spec.num_states or 0), spec.dtype)

    def refresh(self, widths: Array, spec: Spec, gram: Gram) -> Array:
        if isinstance(gram, DiagonalGram):
            return gram.root

        def one(design: Array, widths: Array) -> Array:
            return write(widths, design, at(gram, design).widths(spec.all_codes(design)))

        return repeat(len(widths), one, widths)

    def lower_early(
        self, widths: Array, spec: Spec, gram: Gram, drops: Array
    ) -> tuple[Array, Array | None]:
        designs = indices(len(widths))
        if not fuses(spec.all_codes(designs[0])):
            return widths, drops
        # With no matrix product to share, one kernel can lower the widths of all steps in place.
        falls = jax.vmap(lambda h, drop: gram.predict(drop, spec.all_codes(h)))(designs, drops)
        return lowered(widths, falls), None

    def nothing_ahead(self, weights: Array) -> Array:
        return jnp.zeros(self.flows.shape[-1], weights.dtype)

    def sums(self, rewards: Array, ahead: Array, design: Array) -> Sums:
        return Sums.of(self.moment(rewards, design, ahead), at(self.arrivals, design), ahead)

    def back_up(
        self, spec: Spec, gram: Gram, h: Array, value: Valuer, widths: Array | None, store: bool
    ) -> tuple[Array, Array | None, Array | None]:
        here = jnp.minimum(h, len(self.flows) - 1)
        found = value(spec.all_codes(h), at(widths, here))
        if store and widths is not None and found.widths is not None:
            widths = write(widths, here, found.widths)
        # The values pass through the loop's carry, or XLA computes them anew for each successor.
        return found.values, widths, found.scores

    def _arrived(self, steps: Steps) -> Array | None:
        if self.arrivals is None:
            return None
        return self.arrivals.at[steps.design, :, steps.next_state].add(arrivals_of(steps))


class Flows(Statistics):
    """M = Σφ·e(x')ᵀ, `[D, *weights, S]`, so that Σφ·V(x') = MV."""

    lost: Array | None  # see `add_at`

    def added(self, gram: Gram, steps: Steps) -> Self:
        rows = zero_unless(steps.continues, gram.rows(steps))
        where = (steps.design, *gram.address(steps)[1:], ..., steps.next_state)
        return type(self)(self._arrived(steps), *add_at(self.flows, self.lost, where, rows))

    def moment(self, rewards: Array, design: Array, values: Array) -> Array:
        return plus_product(rewards, self.flows, design, values)


class Successors(Statistics):
    """For one-hot features: counts `[D, m, A, S]` of just the next states that have occurred."""

    states: Array  # [D, m, A, S], the next state that each slot counts

    def _slot(self, steps: Steps) -> tuple[Array, Array]:
        """The slot that has each step's next state or else is free, and whether there is one."""
        where = (steps.design, slice(None), steps.action, steps.code)
        is_free = read(self.flows, where) == 0
        # Slots fill in order, so one that matches comes before any that is free.
        usable = is_free | (read(self.states, where) == steps.next_state[:, None])
        return first_true(usable.T), usable.any(axis=1)

    def has_room(self, steps: Steps) -> tuple[Array, Array]:
        refused = steps.continues & ~self._slot(steps)[1]
        return steps.live & ~refused, Status.SUCCESSORS_FULL.when(refused)

    def added(self, gram: Gram, steps: Steps) -> Self:
        slot = jnp.where(steps.continues, self._slot(steps)[0], self.flows.shape[1])
        where = (steps.design, slot, steps.action, steps.code)
        return type(self)(
            self._arrived(steps),
            self.flows.at[where].add(1, mode="drop"),
            self.states.at[where].set(steps.next_state, mode="drop"),
        )

    def moment(self, rewards: Array, design: Array, values: Array) -> Array:
        counts = read(self.flows, design).astype(values.dtype)
        return rewards + weighted_sum(counts, look_up(values, read(self.states, design)))
