"""Sorts the entries of a batch by the group that each belongs to."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.kernels.batching import read
from jlsvi.kernels.precision import indices


class Groups(NamedTuple):
    """The live entries by group, and within a group in their own order. The rest come last."""

    order: Array  # [n], positions in the batch
    starts: Array  # [G], in `order`
    counts: Array  # [G]

    @classmethod
    def of(cls, groups: Array, live: Array, count: int) -> "Groups":
        """From each entry's group `[n]`, out of `count`."""
        n, keys = len(groups), jnp.where(live, groups, np.int32(count))
        if (count + 1) * n < 2**31:  # XLA sorts one array several times as fast as two
            order = lax.rem(lax.sort(keys * np.int32(n) + indices(n), is_stable=False), np.int32(n))
        else:
            order = lax.sort_key_val(keys, indices(n))[1]
        counts = jnp.zeros(count, np.int32).at[keys].add(1, mode="drop")
        return cls(order, lax.cumsum(counts) - counts, counts)

    def ranks(self, groups: Array) -> Array:
        """How many of its own group come before each live entry."""
        places = jnp.zeros_like(self.order).at[self.order].set(indices(len(groups)))
        return places - read(self.starts, groups)

    def window(self, group: Array, first: Array, size: int) -> tuple[Array, Array]:
        """The positions of `size` entries of a group from its `first` on, and which exist."""
        ranks = first + indices(size)
        places = jnp.minimum(read(self.starts, group) + ranks, len(self.order) - 1)
        return read(self.order, places), ranks < read(self.counts, group)
