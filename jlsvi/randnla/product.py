"""The sampled matrix product."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlsvi.core import checks
from jlsvi.kernels.precision import dot, float64_scope, floats
from jlsvi.kernels.reductions import MAX_UNROLLED, weighted_sum
from jlsvi.kernels.sampling import running_totals
from jlsvi.randnla.operands import by_blocks, operands, ratio, require_matrix


def matmul(a: ArrayLike, b: ArrayLike, samples: int, *, key: Array) -> Array:
    """An unbiased estimate of AB, from m of the n products of a column a_i and a row b_i.

    They are drawn with replacement, with p_i ∝ ‖a_i‖‖b_i‖, which gives the least variance:

        E‖error‖²_F = ((Σ‖a_i‖‖b_i‖)² − ‖AB‖²_F) / m

    Args:
        a: `[r, n]`.
        b: `[n, c]`.
        samples: m.
        key: Draws the samples.

    Example:
        >>> import jax, numpy as np
        >>> from jlsvi import randnla
        >>> ones = np.ones((1000, 1))
        >>> round(randnla.matmul(ones.T, ones, 10, key=jax.random.key(0)).item())
        1000
    """
    samples, key = checks.count("samples", samples), checks.key("key", key)
    a, b = operands(a=a, b=b)
    require_matrix("a", a)
    require_matrix("b", b)
    checks.shape("b", b, {"[n,c]": (a.shape[1], b.shape[1])})
    return _matmul(a, b, key, samples)


@functools.partial(jax.jit, static_argnums=3)
@float64_scope()
def _matmul(a: Array, b: Array, key: Array, samples: int) -> Array:
    def squares(index: Array, rows: Array) -> tuple[Array, None]:
        return weighted_sum(floats(rows), floats(rows)), None

    # On a CPU this is several times faster than one reduction down the columns. The weights are
    # float64 whatever the operands, since a float32 running total would drop the small ones.
    column_norms = jnp.sqrt(by_blocks(squares, MAX_UNROLLED, a)[0])
    weights = column_norms * jnp.sqrt(jnp.sum(floats(b) ** 2, axis=1))
    totals = running_totals(weights)
    positions = floats(jax.random.bits(key, (samples,), np.uint32)) * 2.0**-32 * totals[-1]
    drawn = jnp.minimum(jnp.searchsorted(totals, positions, side="right"), len(totals) - 1)
    scales = ratio(jnp.sum(weights) / samples, weights[drawn]).astype(a.dtype)
    return dot(a[:, drawn], scales[:, None] * b[drawn])
