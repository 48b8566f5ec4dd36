"""Every transition, for states too many to list."""

import dataclasses
import functools
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.core.feature_maps import Sites
from jlsvi.core.samples import Samples
from jlsvi.core.status import Status
from jlsvi.kernels.batching import at, read
from jlsvi.kernels.grouping import Groups
from jlsvi.regression.gram import Factored, Gram
from jlsvi.regression.memory.base import Sums, arrivals_of
from jlsvi.regression.memory.stored import Stored, blank_sites


def _layout(designs: int, capacity: int) -> tuple[int, int]:
    """How many pages hold `capacity` transitions for each regression, and C."""
    # A long page wastes work on its empty end, and a short one on the loop around it.
    longest = int(np.clip(4 * np.sqrt(capacity), 32, 256))
    each = -(-capacity // longest)
    return designs * each, -(-capacity // each // 8) * 8


def repaged(array: Array, designs: int, layout: tuple[int, int], mode: str = "constant") -> Array:
    """An array `[pages, ..., C]` in another layout, with each regression's states in order."""
    (pages, size), inner = layout, array.shape[1:-1]
    places = pages // designs * size
    by_design = jnp.moveaxis(array, -1, 1).reshape(designs, -1, *inner)[:, :places]
    extra = [(0, 0), (0, places - by_design.shape[1]), *[(0, 0)] * len(inner)]
    return jnp.moveaxis(jnp.pad(by_design, extra, mode).reshape(pages, size, *inner), 1, -1)


class Replay(Stored):
    """A loop over its pages can stop at the last one in use."""

    rows: Array  # [pages, C, p], zero where there is no next state to back up
    actions: Array  # [pages, C]
    capacity: int = eqx.field(static=True)  # transitions in each regression

    @classmethod
    def empty(cls, designs: int, capacity: int, example: Sites, residuals: bool) -> Self:
        """Room for `capacity` transitions in each regression, with next states like `example`."""
        (pages, size), dtype = _layout(designs, capacity), example.code.dtype
        return cls(
            arrivals=jnp.zeros((pages, 2, size), dtype) if residuals else None,
            sites=blank_sites(example, pages, size),
            sizes=jnp.zeros(designs, np.int32),
            rows=jnp.zeros((pages, size, len(example.code)), dtype),
            actions=jnp.zeros((pages, size), np.int32),
            capacity=capacity,
        )

    def with_room_for(self, more: int, capacity: int) -> Self:
        if checks.is_traced(self.sizes):
            return self
        needed, designs = int(np.max(self.sizes)) + more, len(self.sizes)
        if needed <= self.capacity:
            return self
        capacity = max(capacity, needed)
        grown = functools.partial(repaged, designs=designs, layout=_layout(designs, capacity))
        arrivals, actions = jax.tree.map(grown, (self.arrivals, self.actions))
        sites = jax.tree.map(functools.partial(grown, mode="edge"), self.sites)  # as `blank_sites`
        sites = sites._replace(code=grown(self.sites.code))
        return type(self)(arrivals, sites, self.sizes, grown(self.rows.mT).mT, actions, capacity)

    def added(self, gram: Gram, samples: Samples) -> tuple[Self, Array, Array]:
        design, positions = samples.design, read(self.sizes, samples.design)
        if not samples.are_distinct:
            positions += Groups.of(design, samples.live, len(self.sizes)).ranks(design)
        fits = positions < self.capacity
        page, place = self.locate(design, positions)
        page = jnp.where(samples.continues & fits, page, len(self.rows))
        arrivals = self.arrivals
        if arrivals is not None:
            arrivals = arrivals.at[page, :, place].set(arrivals_of(samples), mode="drop")
        memory = dataclasses.replace(
            self,
            arrivals=arrivals,
            sites=self._sites_with(samples.next, page, place),
            sizes=self.sizes.at[design].add((samples.live & fits).astype(np.int32)),
            rows=self.rows.at[page, place].set(samples.weighted(gram.rows(samples)), mode="drop"),
            actions=self.actions.at[page, place].set(samples.action, mode="drop"),
        )
        return memory, fits, Status.REPLAY_FULL.when(samples.live & ~fits)

    def gathered(self, ahead: Sums, gram: Gram, page: Array, values: Array) -> Sums:
        assert isinstance(gram, Factored)
        moment = gram.project(read(self.rows, page), read(self.actions, page), values)
        return jax.tree.map(jnp.add, ahead, Sums.of(moment, at(self.arrivals, page), values))
