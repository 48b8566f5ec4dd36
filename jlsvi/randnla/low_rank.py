"""The randomised singular value decomposition."""

import functools
from typing import NamedTuple

import jax
from jax import Array, lax
from jax.typing import ArrayLike

from jlsvi.core import checks
from jlsvi.kernels.precision import dot, float64_scope, normal
from jlsvi.randnla.operands import operands, require_matrix


class SVD(NamedTuple):
    """A ≈ u·diag(s)·vt, of rank k.

    Example:
        >>> import jax, jlsvi, numpy as np
        >>> u, s, vt = jlsvi.randnla.svd(np.ones((100, 25)), 2, key=jax.random.key(0))
        >>> u.shape, s.shape, vt.shape
        ((100, 2), (2,), (2, 25))
    """

    u: Array  # [n, k], with orthonormal columns
    s: Array  # [k], falling
    vt: Array  # [k, d], with orthonormal rows


def svd(
    a: ArrayLike, rank: int, *, key: Array, oversample: int = 10, power_iterations: int = 2
) -> SVD:
    """The leading singular triples, after Halko, Martinsson and Tropp (2011).

    It finds Q = orth((AAᵀ)^q·A·G) for k + p Gaussian columns G, and takes the SVD of QᵀA. That is
    2q + 2 passes over A, each of cost n·d·(k + p). It is exact if A has rank at most k + p.

    Args:
        a: `[n, d]`.
        rank: k, at most min(n, d).
        key: Draws G.
        oversample: p.
        power_iterations: q. Raise it if the singular values fall slowly.

    Example:
        >>> import jax, numpy as np
        >>> from jlsvi import randnla
        >>> a = np.outer(np.ones(100), np.ones(25))
        >>> np.asarray(randnla.svd(a, 2, key=jax.random.key(0)).s).round(9)
        array([50.,  0.])
    """
    rank, key = checks.count("rank", rank), checks.key("key", key)
    width = rank + checks.count("oversample", oversample, minimum=0)
    passes = checks.count("power_iterations", power_iterations, minimum=0)
    (a,) = operands(a=a)
    require_matrix("a", a)
    if rank > min(a.shape):
        raise ValueError(f"rank is {rank}, but can be at most {min(a.shape)} for shape {a.shape}")
    return _svd(a, key, rank, min(width, *a.shape), passes)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
@float64_scope()
def _svd(a: Array, key: Array, rank: int, width: int, power_iterations: int) -> SVD:
    def orthonormal(columns: Array) -> Array:
        return lax.linalg.qr(columns, full_matrices=False)[0]

    def project(basis: Array) -> Array:
        # The barrier keeps XLA from folding the transpose into a slower kind of product.
        return dot(lax.optimization_barrier(basis.T), a)

    def refine(basis: Array, _: None) -> tuple[Array, None]:
        return orthonormal(dot(a, orthonormal(project(basis).T))), None

    basis = orthonormal(dot(a, normal(key, (a.shape[1], width), a.dtype)))
    basis = lax.scan(refine, basis, length=power_iterations)[0]
    v, s, ut = lax.linalg.svd(project(basis).T, full_matrices=False)
    return SVD(dot(basis, ut[:rank].T), s[:rank], v[:, :rank].T)
