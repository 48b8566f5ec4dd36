"""Sufficient statistics for finitely many states: planning costs the same after any K."""

from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core.samples import Samples, zero_unless
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status
from jlsvi.kernels.batching import at, look_up, read, until_done
from jlsvi.kernels.precision import add_at, first_true
from jlsvi.kernels.reductions import plus_product, weighted_sum
from jlsvi.regression.gram import Gram
from jlsvi.regression.memory.base import Flag, Memory, Sums, Visit, arrivals_of


class Statistics(Memory):
    """Values every state at every step."""

    lists_every_state: ClassVar[bool] = True

    flows: Array

    def moment(self, rewards: Array, design: Array, values: Array) -> Array:
        """Σφ·(r + V(x')) over one regression's transitions, given Σφr and V `[S]`."""
        raise NotImplementedError

    def pages(self) -> tuple[int, int]:
        return len(self.flows), self.flows.shape[-1]

    def each_page[T](self, spec: Spec, h: Array, needed: Flag, body: Visit[T], carry: T) -> T:
        return body(jnp.minimum(h, len(self.flows) - 1), spec.all_sites(h), carry)

    def nothing_ahead(self, weights: Array) -> Array:
        return jnp.zeros(self.flows.shape[-1], weights.dtype)

    def gathered(self, ahead: Array, gram: Gram, page: Array, values: Array) -> Array:
        # The values pass through the loop's carry, or XLA computes them anew for each successor.
        return values

    def sums(self, rewards: Array, ahead: Array, design: Array) -> Sums:
        return Sums.of(self.moment(rewards, design, ahead), at(self.arrivals, design), ahead)

    def _arrived(self, samples: Samples) -> Array | None:
        if self.arrivals is None:
            return None
        return self.arrivals.at[samples.design, :, samples.next.obs].add(arrivals_of(samples))


class Flows(Statistics):
    """M = Σφ·e(x')ᵀ, `[D, *weights, S]`, so that Σφ·V(x') = MV."""

    rounding: Array | None  # see `add_at`

    def added(self, gram: Gram, samples: Samples) -> tuple[Self, Array, Array]:
        rows = zero_unless(samples.continues, samples.weighted(gram.rows(samples)))
        where = (samples.design, *gram.address(samples)[1:], ..., samples.next.obs)
        flows = add_at(self.flows, self.rounding, where, rows, samples.are_distinct)
        return type(self)(self._arrived(samples), *flows), samples.live, jnp.zeros((), np.int32)

    def moment(self, rewards: Array, design: Array, values: Array) -> Array:
        return plus_product(rewards, self.flows, design, values)


class Successors(Statistics):
    """For one-hot features: counts `[D, m, A, S]` of just the next states that have occurred."""

    states: Array  # [D, m, A, S], the next state that each slot counts

    def added(self, gram: Gram, samples: Samples) -> tuple[Self, Array, Array]:
        design, action, state = samples.design, samples.action, samples.here.code
        target, counts = samples.next.obs, samples.weighted(samples.live.astype(self.flows.dtype))
        every_slot, no_slot = (design, slice(None), action, state), self.flows.shape[1]

        def place(carry: tuple) -> tuple:
            flows, states, left, refused = carry
            # Slots fill in order, so one that matches comes before any that is free.
            usable = (read(flows, every_slot) == 0) | (read(states, every_slot) == target[:, None])
            fits, slot = usable.any(axis=1), first_true(usable.T)
            where = (design, jnp.where(left & fits, slot, no_slot), action, state)
            states, placed = states.at[where].set(target, mode="drop"), left & fits
            if not samples.are_distinct:  # several may have claimed one free slot
                placed &= read(states, (design, slot, action, state)) == target
            flows = flows.at[where].add(zero_unless(placed, counts), mode="drop")
            return flows, states, left & fits & ~placed, refused | (left & ~fits)

        start = self.flows, self.states, samples.continues, jnp.zeros_like(samples.live)
        flows, states, _, refused = (
            place(start) if samples.are_distinct else until_done(lambda c: c[2].any(), place, start)
        )
        memory = type(self)(self._arrived(samples.only(~refused)), flows, states)
        return memory, ~refused, Status.SUCCESSORS_FULL.when(refused)

    def moment(self, rewards: Array, design: Array, values: Array) -> Array:
        counts = read(self.flows, design).astype(values.dtype)
        return rewards + weighted_sum(counts, look_up(values, read(self.states, design)))
