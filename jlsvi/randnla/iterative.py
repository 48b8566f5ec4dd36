"""Iterative solvers of min ‖Ax − b‖² + λ‖x‖², for one vector b."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.kernels.precision import dot, normal
from jlsvi.randnla.operands import by_blocks, norm, ratio

# A block of A this large is still in a CPU's cache when it is read for the second time.
CACHED_BYTES = 2**18
# Enough to come within the factor of 2 of the largest curvature that keeps a step stable.
POWER_STEPS = 20


class Iterated(NamedTuple):
    """Where a solver stopped."""

    x: Array
    steps: Array
    converged: Array


def there_and_back(a: Array, x: Array, offset: Array) -> tuple[Array, Array]:
    """Aᵀr and r = Ax − offset. On a CPU, A comes from memory only once."""

    def visit(index: Array, block: Array, offset: Array) -> tuple[Array, Array]:
        residual = dot(block, x) - offset
        return dot(residual, block), residual

    rows = max(CACHED_BYTES // (a.shape[1] * a.dtype.itemsize), 8)
    return by_blocks(visit, rows if jax.default_backend() == "cpu" else len(a), a, offset)


class _Bidiagonal(NamedTuple):
    """One step of the Golub–Kahan process on B = [A; √λ·I]·N. Its u has a part for each block."""

    u_data: Array
    u_ridge: Array
    beta: Array
    v: Array
    alpha: Array


def lsqr(
    a: Array, b: Array, ridge: Array, basis: Array, start: Array, tolerance: Array, max_steps: Array
) -> Iterated:
    """LSQR (Paige and Saunders 1982) for x = start + N·y, where `basis` is Nᵀ.

    N makes B = [A; √λ·I]·N nearly orthonormal, so ‖Bᵀr‖ is about the error of the fitted values.
    It stops when that is `tolerance`·‖r‖, or is lost in the rounding of b.
    """
    damping, floor = jnp.sqrt(ridge), jnp.finfo(b.dtype).eps * norm(b)

    def extend(x: Array, less_data: Array, less_ridge: Array, v: Array) -> _Bidiagonal:
        back, u_data = there_and_back(a, x, less_data)
        u_ridge = damping * x - less_ridge
        beta = jnp.hypot(norm(u_data), norm(u_ridge))
        v = ratio(dot(basis, back + damping * u_ridge), beta) - beta * v
        return _Bidiagonal(
            ratio(u_data, beta), ratio(u_ridge, beta), beta, ratio(v, norm(v)), norm(v)
        )

    def is_unsolved(carry: tuple) -> Array:
        _, _, _, _, rho_bar, phi_bar = carry  # ‖r‖ is phi_bar, and ‖Bᵀr‖ is |rho_bar| times that.
        return jnp.abs(rho_bar) * phi_bar > tolerance * phi_bar + floor

    def step(carry: tuple) -> tuple:
        steps, old, y, direction, rho_bar, phi_bar = carry
        new = extend(dot(old.v, basis), old.alpha * old.u_data, old.alpha * old.u_ridge, old.v)
        rho = jnp.hypot(rho_bar, new.beta)
        cosine, sine = rho_bar / rho, new.beta / rho
        y += cosine * phi_bar / rho * direction
        direction = new.v - sine * new.alpha / rho * direction
        return steps + 1, new, y, direction, -cosine * new.alpha, sine * phi_bar

    zero = jnp.zeros(len(basis), b.dtype)
    first = extend(-start, -b, jnp.zeros_like(start), zero)
    carry = (jnp.zeros((), np.int32), first, zero, first.v, first.alpha, first.beta)
    carry = lax.while_loop(lambda c: is_unsolved(c) & (c[0] < max_steps), step, carry)
    return Iterated(start + dot(carry[2], basis), carry[0], ~is_unsolved(carry))


def largest_curvature(a: Array, ridge: Array) -> Array:
    """An estimate from below of ‖A‖² + λ, by the power method."""

    def step(vector: Array, _: None) -> tuple[Array, None]:
        return there_and_back(a, ratio(vector, norm(vector)), jnp.zeros(len(a), a.dtype))[0], None

    start = normal(jax.random.key(np.uint32(0)), a.shape[1:], a.dtype)
    return norm(lax.scan(step, start, length=POWER_STEPS)[0]) + ridge


def descend(
    a: Array, b: Array, ridge: Array, optimizer: Any, tolerance: Array, max_steps: Array
) -> Iterated:
    """An optax optimizer from x = 0, until the gradient has fallen to `tolerance` of its first."""
    import optax

    optimizer, curvature = optimizer or optax.sgd(1.0), largest_curvature(a, ridge)

    def gradient(x: Array) -> Array:
        return ratio(there_and_back(a, x, b)[0] + ridge * x, curvature)

    def step(carry: tuple) -> tuple:
        steps, x, slope, memory = carry
        change, memory = optimizer.update(slope, memory, x)
        x += change.astype(x.dtype)
        return steps + 1, x, gradient(x), memory

    zero = jnp.zeros(a.shape[1], a.dtype)
    first = gradient(zero)
    goal = tolerance * norm(first)
    carry = (jnp.zeros((), np.int32), zero, first, optimizer.init(zero))
    steps, x, slope, _ = lax.while_loop(
        lambda c: (norm(c[2]) > goal) & (c[0] < max_steps), step, carry
    )
    return Iterated(x, steps, norm(slope) <= goal)
