"""What the memories share that store next states, and value them again at every plan."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.core.feature_maps import Sites
from jlsvi.core.spec import Spec
from jlsvi.kernels import devices
from jlsvi.kernels.batching import at, read, repeat
from jlsvi.kernels.precision import indices
from jlsvi.regression.memory.base import Flag, Memory, Sums, Visit

# A GPU waits for the host at each turn of a loop whose length it must compute. So up to this many
# pages for each regression, it values the empty ones too.
GPU_FIXED_PAGES = 8


def blank_sites(example: Sites, pages: int, size: int) -> Sites:
    """Pages of states that have finite values, and no features."""

    def everywhere(leaf: Array) -> Array:
        return jnp.broadcast_to(leaf[None, ..., None], (pages, *leaf.shape, size))

    return jax.tree.map(everywhere, example._replace(code=jnp.zeros_like(example.code)))


class Stored(Memory):
    """Step h values the next states of step h − 1. The pages of a regression lie side by side."""

    sites: Sites  # [pages, ..., C]
    sizes: Array  # [D], the places in use

    def pages(self) -> tuple[int, int]:
        return len(self.sites.code), self.sites.code.shape[-1]

    def locate(self, design: Array, position: Array | int) -> tuple[Array, Array]:
        """The page, and the place within it, of a regression's state."""
        pages, size = self.pages()
        page, place = jnp.divmod(jnp.asarray(position, np.int32), size)
        return design * (pages // len(self.sizes)) + page, place

    def newest(self) -> tuple[Array, Array, Array]:
        """The page, place and code of the latest state that each of the D steps values."""
        designs = jnp.roll(indices(len(self.sizes)), 1)  # step 0 gets the last, which none needs
        page, place = self.locate(designs, jnp.maximum(read(self.sizes, designs) - 1, 0))
        return page, place, read(self.sites.code, (page, ..., place))

    def each_page[T](self, spec: Spec, h: Array, needed: Flag, body: Visit[T], carry: T) -> T:
        (pages, size), designs = self.pages(), len(self.sizes)
        design = jnp.where(h > 0, jnp.minimum(h, designs), designs) - 1
        first, each = self.locate(design, 0)[0], pages // designs
        if devices.is_gpu() and each <= GPU_FIXED_PAGES:

            def any_page(carry: T, page: Array) -> tuple[T, None]:
                sites = at(self.sites, page)  # without features, it changes no cached width
                return body(page, sites._replace(code=sites.code * needed), carry), None

            return lax.scan(any_page, carry, first + indices(each))[0]
        return repeat(
            jnp.where(needed, (read(self.sizes, design) + size - 1) // size, 0),
            lambda i, carry: body(first + i, at(self.sites, first + i), carry),
            carry,
        )

    def nothing_ahead(self, weights: Array) -> Sums:
        squares = jnp.zeros((), weights.dtype) if self._keeps_residuals() else None
        return Sums(jnp.zeros_like(weights), squares)

    def sums(self, rewards: Array, ahead: Sums, design: Array) -> Sums:
        return ahead._replace(moment=rewards + ahead.moment)

    def _keeps_residuals(self) -> bool:
        return self.arrivals is not None

    def _sites_with(self, new: Sites, page: Any, place: Array) -> Sites:
        """With the states `[n, ...]` written in. Those out of range are left out."""
        new = new._replace(obs=None) if self.sites.obs is None else new

        def written(stored: Array, some: Array) -> Array:
            return stored.at[page, ..., place].set(some.astype(stored.dtype), mode="drop")

        return jax.tree.map(written, self.sites, new)
