"""Reductions and small products, each in the form that XLA compiles best for the device.

Written out term by term, a reduction over a short axis, such as the actions, joins the elementwise
code around it. A CPU gains by that over a table of states, which it can then vectorise. A GPU gains
by it on the few numbers of one state, which then need no kernel of their own.
"""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.kernels import devices
from jlsvi.kernels.batching import read
from jlsvi.kernels.precision import dot, indices

# Past this length, writing a reduction out costs too much compile time.
MAX_UNROLLED = 16
# Half of the L1 cache of an H100's multiprocessor.
GPU_CACHE_BYTES = 2**17
# The float64 numbers in 256 bits, which is XLA's register by default, even with AVX-512.
SIMD_LANES = 4
# Up to this many rows, XLA's own loop beats the cost of calling its matrix library.
SMALL_MATRIX = 16


def _unrolls(values: Array) -> bool:
    return len(values) <= MAX_UNROLLED and (values.ndim == 1) == devices.is_gpu()


def largest(values: Array) -> Array:
    """The maximum over axis 0."""
    if not _unrolls(values):
        return jnp.max(values, axis=0)
    return functools.reduce(jnp.maximum, jnp.unstack(values))


def at_least(values: Array, threshold: Array) -> Array:
    """1 where `values` reach a threshold that lacks their axis 0, and else 0."""
    if not _unrolls(values):
        return (values >= threshold[None]).astype(values.dtype)
    return jnp.stack([(row >= threshold).astype(values.dtype) for row in jnp.unstack(values)])


def count_at_most(values: Array, threshold: Array) -> Array:
    """How many entries of a vector do not pass `threshold`, as an int32."""
    if not _unrolls(values):
        return jnp.sum(values <= threshold, dtype=np.int32)
    counts = ((value <= threshold).astype(np.int32) for value in jnp.unstack(values))
    return sum(counts, jnp.zeros((), np.int32))


def running_sums(values: Array) -> Array:
    """The cumulative sums of a vector, as cheaply as may be. For tables see `running_totals`."""
    if not _unrolls(values):
        places = indices(len(values))
        return jnp.sum(jnp.where(places[:, None] <= places[None, :], values[:, None], 0), axis=0)
    return jnp.stack(list(itertools.accumulate(jnp.unstack(values))))


def total(values: Array) -> Array:
    """The sum over axis 0."""
    if not _unrolls(values):
        return jnp.sum(values, axis=0)
    return functools.reduce(jnp.add, jnp.unstack(values))


def weighted_sum(weights: Array, values: Array) -> Array:
    """Σ weights·values over axis 0."""
    if not _unrolls(values):
        return jnp.sum(weights * values, axis=0)
    return functools.reduce(jnp.add, map(jnp.multiply, jnp.unstack(weights), jnp.unstack(values)))


def weighted_mean(weights: Array, values: Array) -> Array:
    """Σ weights·values / Σ weights over axis 0."""
    return weighted_sum(weights, values) / total(weights)


def fuses(table: Array) -> bool:
    """Whether `contract` joins the code that reads its result, and so never writes it out."""
    size = table.size * table.dtype.itemsize
    return devices.is_gpu() and len(table) <= MAX_UNROLLED and size <= GPU_CACHE_BYTES


def contract(weights: Array, table: Array) -> Array:
    """The product over the last axis of `weights` and the first of `table`."""
    if not fuses(table):
        return dot(weights, table)
    axis = weights.ndim - 1
    spread = weights.reshape(*weights.shape, *[1] * (table.ndim - 1))
    return jnp.sum(spread * jnp.expand_dims(table, range(axis)), axis)


def products(vectors: list[Array], matrix: Array) -> list[Array]:
    """Each `vector @ matrix`. On a CPU they share one pass over a large matrix."""
    if devices.is_gpu() or len(matrix) <= SMALL_MATRIX:
        return [dot(vector, matrix) for vector in vectors]
    return list(dot(jnp.stack(vectors), matrix))


def plus_product(offset: Array, stack: Array, index: Array, vector: Array) -> Array:
    """`offset + stack[index] @ vector`."""
    if not devices.is_gpu():
        return offset + _product_in_strips(stack, index, vector)
    # A GPU would give the addition a kernel of its own.
    matrix = read(stack, index)
    first, vector = (jnp.broadcast_to(x, matrix.shape) for x in (indices(len(vector)) == 0, vector))
    return jnp.sum(matrix * vector + jnp.where(first, offset[..., None], 0), axis=-1)


def _product_in_strips(stack: Array, index: Array, vector: Array) -> Array:
    """`stack[index] @ vector`, read in strips of columns; `dot` would first copy the matrix out."""
    size = len(vector)
    if size <= MAX_UNROLLED:
        return dot(read(stack, index), vector)
    # The narrowest strips of whole registers, of which there are few enough to write out.
    width = -(-size // (MAX_UNROLLED * SIMD_LANES)) * SIMD_LANES

    def strip(start: int) -> Array:
        overlap = max(start + width - size, 0)  # the last strip is moved back to fit
        part = slice(start - overlap, start - overlap + width)
        columns = read(stack, (index, ..., part))
        weights = jnp.where(indices(width) >= overlap, vector[part], 0)
        return columns * jnp.broadcast_to(weights, columns.shape)

    strips = functools.reduce(jnp.add, map(strip, range(0, size, width)))
    return dot(strips, jnp.ones(width, strips.dtype))  # `sum` is slow over many short rows
