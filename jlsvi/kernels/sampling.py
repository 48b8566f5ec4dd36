"""Single draws, cheap enough to make at every step of every seed."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jlsvi.kernels.reductions import count_at_most

# A search reads this many entries whole, and splits more than that this many ways.
MAX_SCANNED, SEARCH_WAYS = 256, 32


def _scramble(word: Array) -> Array:
    """The 32-bit finaliser of MurmurHash3: a bijection in which every bit affects every other."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def uniform(key: Array, dtype: DTypeLike, stream: int = 0) -> Array:
    """One number in [0, 1), with 32 random bits in float64. Streams of a key are independent.

    A key that came from `split` or `fold_in` is random already, and hashing it once more with
    Threefry would cost as much as the rest of a small step. The scramble is for keys such as
    `jax.random.key(0)`, which are not.
    """
    word: Any = np.uint32(0x9E3779B9 * (stream + 1) % 2**32)
    for part in jax.random.key_data(key):
        word = _scramble(part ^ word)
    bits = min(32, jnp.finfo(dtype).nmant + 1)
    return jnp.asarray(word >> (32 - bits)).astype(dtype) * 2.0**-bits


def pick(cumulative: Array, position: Array) -> Array:
    """The int32 outcome on which `position` in [0, 1) falls, given running totals of weights."""
    return _search(cumulative[:-1], position * cumulative[-1])


def _search(rising: Array, target: Array) -> Array:
    """How many entries do not pass `target`. A long vector is narrowed to one stretch first."""
    if len(rising) <= MAX_SCANNED:
        return count_at_most(rising, target)
    stride = -(-len(rising) // SEARCH_WAYS)
    start = stride * count_at_most(rising[stride - 1 :: stride], target)
    start = jnp.minimum(start, len(rising) - stride)
    stretch = lax.dynamic_slice_in_dim(rising, start, stride, allow_negative_indices=False)
    return start + _search(stretch, target)


def running_totals(weights: Array) -> Array:
    """Cumulative sums over the last axis, which never step at an outcome of weight zero.

    A parallel prefix sum rounds each total differently, so that an impossible outcome could get a
    sliver of probability.
    """
    totals = jnp.where(weights > 0, lax.cumsum(weights, weights.ndim - 1), 0)
    return lax.cummax(totals, weights.ndim - 1)
