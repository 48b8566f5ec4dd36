"""Single draws, cheap enough to make at every step of every seed."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jlsvi.kernels.batching import read
from jlsvi.kernels.precision import indices
from jlsvi.kernels.reductions import count_at_most

# A search reads this many entries whole, and splits more than that this many ways.
MAX_SCANNED, SEARCH_WAYS = 256, 64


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


def pick(cumulative: Array, position: Array, *row: Array) -> Array:
    """The int32 outcome on which `position` in [0, 1) falls, given running totals of weights.

    They are a vector, or the `row` of a table. A long one is searched where it lies.
    """
    last = cumulative.shape[-1] - 1
    if last <= MAX_SCANNED:
        totals = read(cumulative, row)
        return count_at_most(totals[:-1], position * totals[-1])
    target, start, span = (
        position * read(cumulative, (*row, last)),
        jnp.zeros((), np.int32),
        last + 1,
    )
    while span > 1:
        ways = span if span <= MAX_SCANNED else SEARCH_WAYS
        span = -(-span // ways)
        ends = jnp.minimum(start + span * (1 + indices(ways)) - 1, last)
        start += span * count_at_most(read(cumulative, (*row, ends)), target)
    return jnp.minimum(start, last)


def running_totals(weights: Array) -> Array:
    """Cumulative sums over the last axis, which never step at an outcome of weight zero.

    A parallel prefix sum rounds each total differently, so that an impossible outcome could get a
    sliver of probability.
    """
    totals = jnp.where(weights > 0, lax.cumsum(weights, weights.ndim - 1), 0)
    return lax.cummax(totals, weights.ndim - 1)
