"""The widths √(φᵀΛ⁻¹φ) that a plan uses, cached at the states where the memory needs values.

Computing a width costs d². When Λ⁻¹ has only fallen by some ggᵀ since the last plan, lowering the
cached one costs d, and shares a matrix product with the fit. No other file touches the cache.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core.feature_maps import Sites
from jlsvi.core.samples import Samples
from jlsvi.core.spec import Spec
from jlsvi.kernels.batching import at, read, repeat, write
from jlsvi.kernels.precision import indices
from jlsvi.kernels.reductions import fuses, largest
from jlsvi.regression.gram import DiagonalGram, Factored, Gram
from jlsvi.regression.memory import Memory, Needs
from jlsvi.regression.memory.replay import repaged

# A cached squared width keeps the rounding error of the size it had when it was last computed
# afresh. It is refreshed before it can have shrunk by more than this factor.
MAX_SHRINKAGE = {"float64": 1e7, "float32": 1e3}


class Drift(NamedTuple):
    """What has happened to Λ since the cache was last lowered, or refreshed."""

    drop: Array  # [D, *weights], the g by which Λ⁻¹ has fallen since the last plan
    updates: Array  # [D], since the last plan; `drop` can stand for only one
    anchor: Array  # the factors at the last refresh
    shrinkage: Array  # [D], Σφᵀ·anchor⁻¹·φ: no squared width has shrunk by more than 1 + this

    @property
    def needs_refresh(self) -> Array:
        """Whether lowering the cache by `drop` would be wrong, or lose too many digits."""
        limit = MAX_SHRINKAGE[self.drop.dtype.name]
        return largest((self.updates > 1) | (self.shrinkage > limit))


class Lowering(NamedTuple):
    """The cache during a backward pass."""

    table: Array | None
    drops: Array | None  # [H, *weights], by which the pass has still to lower it

    def evaluate(
        self, gram: Gram, h: Array, weights: Array, page: Array, codes: Any
    ) -> tuple[Array, Array | None, "Lowering"]:
        """The fits `[M, A, C]` and the widths `[A, C]` of a page, and the cache after that."""
        if self.table is None or self.drops is None:
            return gram.predict(weights, codes), at(self.table, page), self
        both = gram.predict(jnp.concatenate([weights, read(self.drops, h)[None]]), codes)
        widths = _lowered(read(self.table, page), both[-1])
        return both[:-1], widths, self._replace(table=write(self.table, page, widths))


class Widths(NamedTuple):
    """As of the last plan. All is None if the rule needs no widths."""

    table: Array | None = None  # [pages, A, C]
    planned_root: Array | None = None  # the factors, for states that the table does not list
    drift: Drift | None = None  # None if the table is computed afresh for every plan

    @classmethod
    def empty(cls, spec: Spec, needs: Needs, gram: Gram, memory: Memory) -> "Widths":
        """Before any plan."""
        if not needs.widths:
            return cls()
        drift = None
        if needs.lowers_widths and isinstance(gram, Factored):
            drop = jnp.zeros(gram.root.shape[:-1], spec.dtype)
            never_filled = jnp.full(needs.designs, jnp.inf, spec.dtype)
            drift = Drift(drop, jnp.zeros(needs.designs, np.int32), gram.root, never_filled)
        return cls(_blank(spec, memory), None if memory.lists_every_state else gram.root, drift)

    def at_site(self, gram: Gram, design: Array, site: Sites) -> Array | None:
        """The widths `[A]` of any one state."""
        if self.planned_root is None:
            return at(self.table, (design, slice(None), site.obs))
        return at(dataclasses.replace(gram, root=self.planned_root), design).widths(site.code)

    def after(self, gram: Any, samples: Samples, drops: Array | None) -> "Widths":
        """Takes note of samples that have entered Λ, with the `drops` that this gave."""
        if self.drift is None or drops is None:
            return self.outdated(samples.live.any())
        drop, updates, anchor, shrinkage = self.drift
        leverage = dataclasses.replace(gram, root=anchor).leverage(samples)
        drift = Drift(
            drop.at[gram.address(samples)].add(drops),
            updates.at[samples.designs].add(samples.live.astype(np.int32)),
            anchor,
            shrinkage.at[samples.designs].add(leverage),
        )
        return self._replace(drift=drift)

    def outdated(self, condition: Array | bool) -> "Widths":
        """To be computed afresh at the next plan, if `condition` holds."""
        if self.drift is None or condition is False:
            return self
        shrinkage = jnp.where(condition, jnp.inf, self.drift.shrinkage)
        return self._replace(drift=self.drift._replace(shrinkage=shrinkage))

    def grown_like(self, memory: Memory, designs: int) -> "Widths":
        """With the pages of a memory that may have grown."""
        if self.table is None or self.table.shape[::2] == memory.pages():
            return self
        return self._replace(table=repaged(self.table, designs, memory.pages()))

    @jax.named_scope("refresh")
    def for_plan(self, spec: Spec, gram: Gram, memory: Memory) -> tuple["Widths", Lowering]:
        """What a new plan keeps, once it has the table that its pass makes of the `Lowering`."""
        table, drift = self.table, self.drift
        planned_root = None if self.planned_root is None else gram.root
        if table is None or drift is None:
            table = None if table is None else computed(spec, gram, memory, table)
            return Widths(None, planned_root), Lowering(table, None)

        def refreshed(_: Array, stale: tuple) -> tuple:
            fresh = computed(spec, gram, memory, stale[0])
            return fresh, nothing.drop, gram.root, nothing.shrinkage

        nothing = jax.tree.map(jnp.zeros_like, drift)
        # The seeds of a batch refresh together: it costs no more than refreshing one of them.
        table, drop, anchor, shrinkage = repeat(  # At most one turn; a branch would copy.
            drift.needs_refresh,
            refreshed,
            (_with_newest(table, gram, memory, drift.drop), drift.drop, *drift[2:]),
        )
        settled = nothing._replace(anchor=anchor, shrinkage=shrinkage)
        lowering = Lowering(table, drop)
        return Widths(None, planned_root, settled), _early(lowering, spec, gram, memory)

    def finished(self, lowering: Lowering) -> "Widths":
        """With the table that the pass has left."""
        return self._replace(table=lowering.table)


def computed(spec: Spec, gram: Gram, memory: Memory, table: Array | None = None) -> Array:
    """The widths `[pages, A, C]` under today's Λ, written over `table` if there is one."""
    if isinstance(gram, DiagonalGram):
        return gram.root

    def one_step(h: Array, table: Array) -> Array:
        def one_page(page: Array, sites: Sites, table: Array) -> Array:
            return write(table, page, own.widths(sites.code))

        own = at(gram, h)
        return memory.each_page(spec, h, (h > 0) | (len(gram.root) == 1), one_page, table)

    return repeat(len(gram.root), one_step, _blank(spec, memory) if table is None else table)


def _blank(spec: Spec, memory: Memory) -> Array:
    pages, size = memory.pages()
    return jnp.zeros((pages, spec.num_actions, size), spec.dtype)


def _lowered(widths: Array, along_drop: Array) -> Array:
    """The widths after Λ⁻¹ has fallen by ggᵀ, given ⟨g, φ⟩ for each."""
    return jnp.sqrt(widths**2 - along_drop**2)


def _with_newest(table: Array, gram: Gram, memory: Any, drops: Array) -> Array:
    """Caches the latest stored states' widths as the rest are cached: from before `drops`."""
    if memory.lists_every_state:
        return table

    def before_drop(gram: Gram, drop: Array, code: Array) -> Array:
        return jnp.sqrt(gram.widths(code) ** 2 + gram.predict(drop, code) ** 2)

    page, place, codes = memory.newest()
    return table.at[page, :, place].set(jax.vmap(before_drop)(gram, drops, codes))


def _early(lowering: Lowering, spec: Spec, gram: Gram, memory: Memory) -> Lowering:
    """With no matrix product to share, one kernel can lower the widths of all steps in place."""
    steps, (table, drops) = indices(spec.horizon), lowering
    if table is None or not (memory.lists_every_state and fuses(spec.all_codes(steps[0]))):
        return lowering
    along = jax.vmap(lambda h, drop: gram.predict(drop, spec.all_codes(h)))(steps, drops)
    return Lowering(_lowered(table, along), None)
