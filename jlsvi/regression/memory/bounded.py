"""At most N next states for each regression, so that nothing grows with the data.

When all N places are full, half of the states are kept, and each other one's transitions move to
the nearest of those. A moved transition's target is then V(z) + ⟨u, δ⟩: z is the kept state, δ is
how far its own next state lies from z in the features, and u is the least-squares slope of V over
the kept states. So the part of V that is linear in the features stays exact.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.core.feature_maps import Sites
from jlsvi.core.samples import Samples
from jlsvi.kernels.batching import at, read, repeat, select, until_done
from jlsvi.kernels.grouping import Groups
from jlsvi.kernels.precision import dot, first_true, indices
from jlsvi.kernels.reductions import plus_product
from jlsvi.regression.gram import Gram
from jlsvi.regression.memory.base import Sums, arrivals_of
from jlsvi.regression.memory.stored import Stored, blank_sites

# The ridge of the slope's fit, as a share of the mean squared feature.
SLOPE_RIDGE = {"float64": 1e-8, "float32": 1e-3}
# With fewer than two states for each feature, a fit needs at least this much, or it swings.
FEW_STATES_RIDGE = 1e-4


class Scatter(NamedTuple):
    """The sums over δ `[q]` that keep the residuals true to the moved targets."""

    by_state: Array  # [q, N/2], Σδ over each kept state's transitions
    paid: Array  # [q], Σrδ
    outer: Array  # [q, q], Σδδᵀ


class Bounded(Stored):
    """Each regression has one page. Every leaf leads with D."""

    arrivals: Array  # [2, N]
    flows: Array  # [*weights, N], Σφ over each state's transitions
    offsets: Array  # [*weights, q], Σφδᵀ
    slope: Array  # [q, N/2], which gives u from the values of the kept states
    scatter: Scatter | None
    merges: Array

    @classmethod
    def empty(
        cls, designs: int, size: int, shape: tuple[int, ...], example: Sites, residuals: bool
    ) -> Self:
        """Room for `size` states like `example` in each regression, whose weights have `shape`."""

        def zeros(*shape: int) -> Array:
            return jnp.zeros((designs, *shape), example.code.dtype)

        q, kept, counts = example.code.size, size // 2, jnp.zeros(designs, np.int32)
        return cls(
            arrivals=zeros(2, size),
            sites=blank_sites(example, designs, size),
            sizes=counts,
            flows=zeros(*shape, size),
            offsets=zeros(*shape, q),
            slope=zeros(q, kept),
            scatter=Scatter(zeros(q, kept), zeros(q), zeros(q, q)) if residuals else None,
            merges=counts,
        )

    def gathered(self, ahead: Sums, gram: Gram, page: Array, values: Array) -> Sums:
        own, kept = at(self, page), values[: self.slope.shape[-1]]
        u = dot(own.slope, kept)
        moment = plus_product(dot(own.offsets, u), self.flows, page, values)
        if own.scatter is None:
            return Sums(moment, None)
        by_state, paid, outer = own.scatter
        moved = dot(u, 2 * (dot(by_state, kept) + paid) + dot(outer, u))
        return Sums(moment, moved + Sums.of(moment, own.arrivals, values).squares)

    def rearranged_since(self, earlier: Self) -> Array:
        return jnp.any(self.merges != earlier.merges)

    def _keeps_residuals(self) -> bool:
        return self.scatter is not None

    def added(self, gram: Gram, samples: Samples) -> tuple[Self, Array, Array]:
        designs, size = self.pages()
        # No step values the next states of the last one.
        needed = samples.continues & ((samples.design < designs - 1) | (designs == 1))
        if samples.are_distinct:
            wanted = jnp.zeros(designs, bool).at[samples.designs].set(needed)
            memory = self._with_room(gram, wanted)
            memory = memory._placed(gram, samples, needed, read(memory.sizes, samples.design))
            return memory, samples.live, jnp.zeros((), np.int32)

        groups, most = Groups.of(samples.design, needed, designs), min(len(needed), size // 2)

        def place_some(carry: tuple[Self, Array]) -> tuple[Self, Array]:
            memory, done = carry
            is_left = done < groups.counts
            design = first_true(is_left)
            memory = memory._with_room(gram, is_left & (indices(designs) == design))
            where, exists = groups.window(design, read(done, design), most)
            places = read(memory.sizes, design) + indices(most)
            taken = exists & (places < size)
            done = done.at[design].add(jnp.sum(taken, dtype=np.int32))
            return memory._placed(gram, at(samples, where), taken, places), done

        start = self, jnp.zeros(designs, np.int32)
        memory, _ = until_done(lambda carry: jnp.any(carry[1] < groups.counts), place_some, start)
        return memory, samples.live, jnp.zeros((), np.int32)

    def _placed(self, gram: Gram, samples: Samples, taken: Array, places: Array) -> Self:
        page = jnp.where(taken, samples.design, len(self.sizes))
        where, rows = (page, *gram.address(samples)[1:], ..., places), gram.rows(samples)
        return dataclasses.replace(
            self,
            arrivals=self.arrivals.at[page, :, places].set(arrivals_of(samples), mode="drop"),
            sites=self._sites_with(samples.next, page, places),
            sizes=self.sizes.at[page].add(1, mode="drop"),
            flows=self.flows.at[where].set(samples.weighted(rows), mode="drop"),
        )

    def _with_room(self, gram: Gram, wanted: Array) -> Self:
        """With a free place in each of the regressions `[D]` that are `wanted`."""

        def is_full(memory: Self) -> Array:
            return wanted & (memory.sizes == self.pages()[1])

        def merge_one(memory: Self) -> Self:
            design = first_true(is_full(memory))
            old = at(memory, design)
            new = select(is_full(memory).any(), old._halved(at(gram, 0)), old)
            return jax.tree.map(lambda stack, one: stack.at[design].set(one), memory, new)

        return until_done(lambda memory: is_full(memory).any(), merge_one, self)

    def _halved(self, gram: Gram) -> Self:
        """One regression's memory, with half of its places free."""
        code, counts, size = self.sites.code, self.arrivals[0], self.arrivals.shape[-1]
        units = gram.units_like(code[..., 0].T).T.reshape(-1, 1)
        points = code.reshape(-1, size) / units
        masks = [] if self.sites.allowed is None else [self.sites.allowed.astype(points.dtype)]
        kept, nearest = _spread_out(jnp.concatenate([points, *masks]), counts, size // 2)
        anchors = read(points, (slice(None), kept))
        shifts = (points - read(anchors, (slice(None), nearest))) * units

        def pooled(array: Array) -> Array:
            """Sums the last axis into the first half of it."""
            return jnp.zeros_like(array.T).at[nearest].add(array.T).T

        scatter, arrivals = self.scatter, pooled(self.arrivals)
        if scatter is not None:
            before = jnp.pad(scatter.by_state, [(0, 0), (0, size - len(kept))])
            after = before + counts[None, :] * shifts
            scatter = Scatter(
                pooled(after)[:, : len(kept)],
                scatter.paid + dot(shifts, self.arrivals[1]),
                scatter.outer + dot(after, shifts, (1, 1)) + dot(shifts, before, (1, 1)),
            )
        return type(self)(
            arrivals=arrivals,
            sites=jax.tree.map(
                lambda x: jnp.concatenate([read(x, (..., kept)), x[..., len(kept) :]], -1),
                self.sites,
            ),
            sizes=jnp.full_like(self.sizes, len(kept)),
            flows=pooled(self.flows),
            offsets=self.offsets + dot(self.flows, shifts, (-1, 1)),
            slope=_least_squares(anchors) / units,
            scatter=scatter,
            merges=self.merges + 1,
        )


def _spread_out(points: Array, counts: Array, keep: int) -> tuple[Array, Array]:
    """`keep` of the points `[q, N]`, each the one that those before it serve worst by its count.

    Also, for every point, the position among them of the nearest.
    """
    products = dot(points, points, (0, 0))
    norms = jnp.diagonal(products)

    def choose(i: Array, carry: Any) -> Any:
        kept, nearest, gaps = carry
        need = counts * gaps
        chosen = first_true(need >= jnp.max(need))
        to_chosen = jnp.maximum(norms + read(norms, chosen) - 2 * read(products, chosen), 0)
        is_nearer = to_chosen < gaps
        gaps = jnp.where(is_nearer, to_chosen, gaps)
        return kept.at[i].set(chosen), jnp.where(is_nearer, i, nearest), gaps

    far = jnp.full_like(norms, 4 * jnp.max(norms) + 1)
    start = jnp.zeros(keep, np.int32), jnp.zeros(len(norms), np.int32), far
    return repeat(keep, choose, start)[:2]


def _least_squares(points: Array) -> Array:
    """The matrix `[q, N]` that fits a linear function to values at the points.

    All count alike. Weighed by their transitions, a few would set the slope for all the others.
    """
    normal = dot(points, points, (1, 1))
    are_few = points.shape[1] < 2 * len(points)
    share = max(SLOPE_RIDGE[points.dtype.name], are_few * FEW_STATES_RIDGE)
    ridge = share * jnp.mean(jnp.diagonal(normal))
    ridge = jnp.where(ridge > 0, ridge, 1)
    lower = lax.linalg.cholesky(normal + ridge * jnp.eye(len(normal), dtype=normal.dtype))
    half = lax.linalg.triangular_solve(lower, points, left_side=True, lower=True)
    return lax.linalg.triangular_solve(lower, half, left_side=True, lower=True, transpose_a=True)
