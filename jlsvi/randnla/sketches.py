"""Random maps S from n rows to m, with E[SᵀS] = I. Each applies one draw to several matrices."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.kernels.precision import dot, indices, normal
from jlsvi.randnla.operands import by_blocks

# Entries in each column of the sparse sketch.
NONZEROS = 8
# Columns of the Gaussian sketch that exist at one time.
GAUSSIAN_BLOCK = 1024
# The Hadamard transform is a Kronecker product of dense ones with at most 2^this rows.
HADAMARD_BITS = 5


def gaussian(key: Array, size: int, matrices: tuple[Array, ...]) -> list[Array]:
    """Independent normal entries, at a cost of m·n·d."""

    def visit(index: Array, *blocks: Array) -> tuple[list[Array], None]:
        draws = normal(jax.random.fold_in(key, index), (size, len(blocks[0])), blocks[0].dtype)
        return [dot(draws, block) / math.sqrt(size) for block in blocks], None

    return by_blocks(visit, GAUSSIAN_BLOCK, *matrices)[0]


def sparse(key: Array, size: int, matrices: tuple[Array, ...]) -> list[Array]:
    """Bands of rows, each with one random sign in every column, at a cost of 8·n·d."""
    bands = [len(band) for band in np.array_split(range(size), min(NONZEROS, size))]
    words = jax.random.bits(key, (len(bands), len(matrices[0])), np.uint32)

    def band(matrix: Array, rows: int, word: Array) -> Array:
        # Summing the rows of each sign apart saves writing out a signed copy of the matrix.
        sums = jnp.zeros((2 * rows, matrix.shape[1]), matrix.dtype)
        sums = sums.at[(word % (2 * rows)).astype(np.int32)].add(matrix, mode="promise_in_bounds")
        # After a plain subtraction, XLA would lay the sums out by columns to suit the QR that
        # follows, and the scatter would be four times slower.
        signs = jnp.array([1, -1], matrix.dtype) / math.sqrt(len(bands))
        return dot(signs, sums.reshape(2, rows, -1))

    return [
        jnp.concatenate([band(matrix, *pair) for pair in zip(bands, words, strict=True)])
        for matrix in matrices
    ]


def hadamard(key: Array, size: int, matrices: tuple[Array, ...]) -> list[Array]:
    """Random signs, the Walsh–Hadamard transform and a sample of rows, at a cost of n·d·log n."""
    rows = len(matrices[0])
    padded = 1 << (rows - 1).bit_length()
    words = jax.random.bits(key, (2, padded), np.uint32)
    chosen = lax.sort_key_val(words[0], indices(padded))[1][:size]

    def apply(matrix: Array) -> Array:
        signed = jnp.where(words[1, :rows, None] % 2 == 0, matrix, -matrix)
        mixed = _walsh_hadamard(jnp.pad(signed, ((0, padded - rows), (0, 0))))
        return mixed[chosen] / math.sqrt(size)

    return [apply(matrix) for matrix in matrices]


def _walsh_hadamard(matrix: Array) -> Array:
    """H·matrix, for the H of ±1 whose order is the number of rows, a power of 2."""
    rows, columns = matrix.shape
    bits = rows.bit_length() - 1
    for done in range(0, bits, HADAMARD_BITS):
        order = np.arange(1 << min(HADAMARD_BITS, bits - done))
        signs = jnp.asarray((-1.0) ** np.bitwise_count(order[:, None] & order), matrix.dtype)
        # Contracts the leading axis and appends the result, so the axes turn once round.
        matrix = dot(matrix.reshape(len(order), -1), signs, (0, 0))
    return matrix.reshape(columns, rows).T


SKETCHES = {"gaussian": gaussian, "sparse": sparse, "hadamard": hadamard}
