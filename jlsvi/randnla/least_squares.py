"""Least squares by four methods: normal equations, gradients, sketching and preconditioning."""

import functools
import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jlsvi.core import checks
from jlsvi.kernels.precision import dot, float64_scope
from jlsvi.randnla.iterative import Iterated, descend, lsqr
from jlsvi.randnla.operands import operands, ratio, require_matrix
from jlsvi.randnla.sketches import SKETCHES

METHODS = ("normal", "gradient", "sketch", "precondition")
MAX_STEPS = 10_000
# Sketch rows for each column of A. LSQR gains a factor of about the root of this at each step.
# A Gaussian sketch's cost grows with its rows, so it gets fewer.
ROWS_PER_COLUMN = {"gaussian": 4, "sparse": 20, "hadamard": 20}
# A smaller sketch could lose a direction of A by chance.
MIN_SKETCH_SIZE = 256


class Solution(NamedTuple):
    """The result of `lstsq`. With k right-hand sides, all but `rank` gain a last axis of k.

    Example:
        >>> import jlsvi, numpy as np
        >>> a = np.random.default_rng(0).normal(size=(2000, 3))
        >>> solution = jlsvi.randnla.lstsq(a, a @ [1, 2, 3])
        >>> bool(solution.converged), int(solution.rank)
        (True, 3)
    """

    x: Array  # [d]
    residual_norm: Array  # ‖Ax − b‖, without the ridge term
    rank: Array | None  # how many directions of A stood above rounding; None for "gradient"
    steps: Array  # iterations; 0 for the direct methods
    converged: Array  # false if x is not finite, or `max_steps` came first


@float64_scope()
def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    *,
    method: str = "precondition",
    key: Array | None = None,
    sketch: str = "sparse",
    sketch_size: int | None = None,
    ridge: ArrayLike = 0.0,
    tolerance: ArrayLike | None = None,
    max_steps: int | None = None,
    optimizer: Any = None,
) -> Solution:
    """Minimises ‖Ax − b‖² + λ‖x‖². Of several minimisers it gives the shortest.

    Args:
        a: `[n, d]`.
        b: `[n]`, or `[n, k]` for k problems.
        method: `"precondition"` factors a sketch SA and runs LSQR from the sketched solution. It
            is as accurate as a QR solve, in a number of steps that does not grow with κ(A).
            `"sketch"` stops at the minimiser of ‖S(Ax − b)‖² + λ‖x‖². `"normal"` solves
            (AᵀA + λI)x = Aᵀb, which squares κ(A). `"gradient"` takes about κ(A)² steps a digit.
        key: Draws the sketch. `"sketch"` needs one. It changes only the last digits of
            `"precondition"`, which uses key 0 by default.
        sketch: `"sparse"`, `"gaussian"` or `"hadamard"`.
        sketch_size: m, at least d. The default is 20·d, or 4·d if Gaussian, and at least 256.
            From m = n on, A itself is factored.
        ridge: λ. It is never sketched.
        tolerance: For `"precondition"`, the error of Ax as a share of the residual; by default
            what rounding allows. For `"gradient"`, the share of the first gradient that may be
            left; by default ε^(2/3), for the machine precision ε.
        max_steps: The most iterations. If the default of 10,000 is not enough, a call outside
            `jit` warns.
        optimizer: For `"gradient"`, an optax optimizer. It is given the gradient divided by the
            largest curvature, so that the default, `optax.sgd(1.0)`, is stable at any scale.

    Example:
        >>> import numpy as np
        >>> from jlsvi import randnla
        >>> a = np.random.default_rng(0).normal(size=(2000, 3))
        >>> np.asarray(randnla.lstsq(a, a @ [1, 2, 3]).x).round(9)
        array([1., 2., 3.])
    """
    method = checks.choice("method", method, METHODS)
    sketch = checks.choice("sketch", sketch, SKETCHES)
    if optimizer is not None and (method != "gradient" or not hasattr(optimizer, "update")):
        raise ValueError('optimizer must be one from optax, and goes only with method="gradient"')
    if key is None and method != "sketch":
        key = jax.random.key(np.uint32(0))
    key = checks.key("key", key)
    limit = MAX_STEPS if max_steps is None else checks.count("max_steps", max_steps, minimum=0)
    ridge = checks.non_negative("ridge", ridge)
    tolerance = None if tolerance is None else checks.non_negative("tolerance", tolerance)
    a, b = operands(a=a, b=b)
    require_matrix("a", a)
    rows, columns = a.shape
    checks.shape("b", b, {"[n]": (rows,), "[n,k]": (rows, b.shape[-1] if b.ndim > 1 else 1)})
    if sketch_size is None:
        sketch_size = max(ROWS_PER_COLUMN[sketch] * columns, MIN_SKETCH_SIZE)
    size = min(checks.count("sketch_size", sketch_size, minimum=min(rows, columns)), rows)

    solution = _solve(method, sketch, size, optimizer, a, b, key, ridge, tolerance, limit)
    if max_steps is None and not checks.is_traced(solution) and not np.all(solution.converged):
        warnings.warn(
            f'lstsq did not converge with method="{method}"; use "precondition" with the default '
            "sketch_size, and scale a and b so that their squares are finite",
            RuntimeWarning,
            stacklevel=3,
        )
    return solution


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
@float64_scope()
def _solve(
    method: str,
    sketch: str,
    size: int,
    optimizer: Any,
    a: Array,
    b: Array,
    key: Array,
    ridge: Array,
    tolerance: Any,
    limit: Array,
) -> Solution:
    ridge, epsilon = ridge.astype(a.dtype), float(jnp.finfo(a.dtype).eps)
    # The share of the largest singular value, or eigenvalue, that rounding alone can produce.
    noise = 4 * epsilon * max(math.sqrt(max(a.shape)), min(a.shape))

    def for_each_problem(solve: Any, *arguments: Array) -> Any:
        return (solve if b.ndim == 1 else jax.vmap(solve, -1, -1))(*arguments)

    def direct(x: Array) -> Iterated:
        return Iterated(x, jnp.zeros(b.shape[1:], np.int32), jnp.ones(b.shape[1:], bool))

    rank = None
    if method == "gradient":
        tolerance = epsilon ** (2 / 3) if tolerance is None else tolerance
        result = for_each_problem(lambda b: descend(a, b, ridge, optimizer, tolerance, limit), b)
    elif method == "normal":
        # Squaring κ(A) would leave float32 nothing, so these equations are always in float64.
        wide, right = a.astype(np.float64), b.astype(np.float64)
        squares, vectors = jnp.linalg.eigh(dot(wide, wide, (0, 0)))
        least = max(noise / epsilon * np.finfo(np.float64).eps, noise**2) * squares[-1]
        basis, rank = _whitening(vectors.T, squares, squares > least, ridge)
        x = dot(basis, dot(basis, dot(right, wide, (0, 0)).T), (0, 0))
        result = direct(x.astype(a.dtype))
    else:
        values, directions, moments = _factor_sketch(a, b, key, sketch, size)
        kept = values > noise * values[0]
        basis, rank = _whitening(directions, values**2, kept, ridge)
        gains = jnp.where(kept, ratio(values, jnp.sqrt(values**2 + ridge)), 0)
        result = direct(dot(gains[:, None] * basis, moments, (0, 0)))
        if method == "precondition":
            if tolerance is None:
                # Rounding A moves the fitted values by about ε·κ·‖r‖, so more steps gain nothing.
                smallest = jnp.min(jnp.where(kept, values, values[0]))
                condition = jnp.sqrt(ratio(values[0] ** 2 + ridge, smallest**2 + ridge))
                tolerance = jnp.minimum(epsilon * condition, math.sqrt(epsilon))
            result = for_each_problem(
                lambda b, x: lsqr(a, b, ridge, basis, x, tolerance, limit), b, result.x
            )
    residual_norm = jnp.sqrt(jnp.sum((dot(a, result.x) - b) ** 2, axis=0))
    is_finite = jnp.isfinite(residual_norm)
    x = jnp.where(is_finite[None], result.x, jnp.nan)
    return Solution(x, residual_norm, rank, result.steps, result.converged & is_finite)


def _factor_sketch(a: Array, b: Array, key: Array, sketch: str, size: int) -> tuple[Array, ...]:
    """Σ, Vᵀ and UᵀSb, where SA = UΣVᵀ."""
    columns, pair = a.shape[1], (a, b.reshape(len(b), -1))
    sketched = SKETCHES[sketch](key, size, pair) if size < len(a) else pair
    # With Sb as further columns, the triangle holds QᵀSb, and Q is never formed.
    triangle = jnp.linalg.qr(jnp.concatenate(sketched, axis=1), mode="r")[:columns]
    left, values, directions = lax.linalg.svd(triangle[:, :columns], full_matrices=False)
    return values, directions, dot(left, triangle[:, columns:], (0, 0)).reshape(-1, *b.shape[1:])


def _whitening(directions: Array, squares: Array, kept: Array, ridge: Array) -> tuple[Array, Array]:
    """Nᵀ, with NNᵀ = (VΣ²Vᵀ + λI)⁻¹ on the kept directions and 0 on the rest; and their count."""
    scales = jnp.where(kept, lax.rsqrt(squares + ridge), 0)
    # A product that overflowed keeps no direction, and must not pass for a zero matrix.
    scales = jnp.where(jnp.all(jnp.isfinite(squares)), scales, jnp.nan)
    return scales[:, None] * directions, jnp.sum(kept, dtype=np.int32)
