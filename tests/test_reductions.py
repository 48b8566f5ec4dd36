"""The rearranged products, against NumPy's."""

import jax
import numpy as np
import pytest

from jlsvi.kernels.reductions import plus_product, products


@pytest.mark.parametrize("rows", [(3,), (2, 3)], ids=["dense", "by-action"])
@pytest.mark.parametrize("columns", [1, 16, 17, 64, 65, 127, 1001])
def test_every_column_counts_once(rows, columns, arranged):
    rng = np.random.default_rng(columns)
    # Small whole numbers, so that the order of a sum cannot change it.
    offsets, stacks, vectors = (
        rng.integers(1, 9, (2, *shape)).astype(np.float32)
        for shape in (rows, (4, *rows, columns), (columns,))
    )
    product = jax.jit(jax.vmap(plus_product, (0, 0, None, 0)))
    for index in range(4):
        expected = offsets + np.einsum("b...s,bs->b...", stacks[:, index], vectors)
        np.testing.assert_array_equal(product(offsets, stacks, index, vectors), expected)


@pytest.mark.parametrize("rows", [1, 16, 17])
def test_products_keep_their_order(rows, arranged):
    rng = np.random.default_rng(rows)
    vectors, matrix = (rng.integers(9, size=n).astype(np.float32) for n in [(2, rows), (rows, 5)])
    np.testing.assert_array_equal(jax.jit(products)(list(vectors), matrix), vectors @ matrix)
