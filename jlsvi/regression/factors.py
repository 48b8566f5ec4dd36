"""Adds rows to Λ = λI + Σφφᵀ, which is held as `root` = Cᵀ with Λ⁻¹ = CCᵀ."""

import jax.numpy as jnp
from jax import Array, lax

from jlsvi.kernels.batching import batch_max, read, repeat, select
from jlsvi.kernels.grouping import Groups
from jlsvi.kernels.precision import dot, first_true, indices
from jlsvi.kernels.reductions import count_at_most, largest, products

# Any large entry is a stable pivot. The largest would let rounding choose between equal ones, and
# so change C, and with it the weights drawn from a key.
PIVOT_SHARE = 0.5377
# A block goes through its Gram product unless that would magnify rounding by more than this.
MAX_MAGNIFICATION = {"float64": 1e7, "float32": 1e3}
MAX_BLOCK = 2048


def rank_one_update(root: Array, phi: Array) -> tuple[Array, Array, Array]:
    """Adds φφᵀ.

    A Householder reflection turns C so that φ meets a single column, and that column is then
    scaled down. Unlike the usual C − γ·(CCᵀφ)(Cᵀφ)ᵀ, this never forms a small column by
    cancellation, and it keeps the huge columns of unseen directions apart from the others.

    Returns:
        The new Cᵀ; the vector g with Λ⁻¹ falling by ggᵀ; and φᵀΛ⁻¹φ before the update.
    """
    seen = dot(root, phi)
    leverage = jnp.sum(seen**2)
    chosen = first_true(seen**2 >= PIVOT_SHARE * largest(seen**2))
    pivot, is_pivot = read(seen, chosen), indices(seen.size) == chosen
    length = jnp.where(pivot < 0, -1, 1) * jnp.sqrt(leverage)
    # Indexing would give the same column, but XLA would then copy the factor before changing it.
    solved, column = products([seen, is_pivot.astype(root.dtype)], root)
    mirrored = (solved + length * column) / (leverage + length * pivot)
    drop = solved / jnp.sqrt(1 + leverage)
    turned = root - seen[:, None] * mirrored[None, :]
    new_root = jnp.where(is_pivot[:, None], (drop / length)[None, :], turned)
    return jnp.where(leverage == 0, root, new_root), drop, leverage


def block_update(root: Array, rows: Array) -> tuple[Array, Array]:
    """Adds the rows `[n, p]`, and also gives how much log det Λ has grown.

    With F = rows·C and LLᵀ = I + FᵀF, the new Cᵀ is L⁻¹Cᵀ. L comes from the rows' Gram product,
    which is fast but squares their condition, or where that would lose digits from a QR of F.
    """
    columns = lax.optimization_barrier(rows.T)  # XLA's fast product wants them this way round
    identity, product = jnp.eye(len(root), dtype=root.dtype), dot(columns, rows)

    def inverted(lower: Array) -> Array:
        return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)

    inverse = inverted(lax.linalg.cholesky(identity + dot(dot(root, product), root, (1, 1))))
    sizes = dot(jnp.abs(root), jnp.sqrt(jnp.diagonal(product)))
    magnification = jnp.sum(dot(inverse**2, sizes**2))
    is_unsafe = ~(magnification <= MAX_MAGNIFICATION[root.dtype.name])

    def by_qr() -> Array:
        stacked = jnp.concatenate([dot(rows, root, (1, 1)), identity])
        upper = lax.linalg.qr(stacked, full_matrices=False)[1]
        return select(is_unsafe, inverted(upper.T), inverse)

    # A real branch: XLA would lift the factorisation out of a loop, and so always make it.
    inverse = lax.cond(batch_max(is_unsafe), by_qr, lambda: inverse)
    return dot(inverse, root), -2 * jnp.sum(jnp.log(jnp.abs(jnp.diagonal(inverse))))


def grouped_update(roots: Array, groups: Array, rows: Array, live: Array) -> tuple[Array, Array]:
    """`block_update` of a stack `[G, p, p]`, where each row goes to the factor of its group."""
    count = len(roots)
    size = min(9 * len(rows) // (8 * count) + 8, len(rows), MAX_BLOCK)  # mostly one block a group
    sorted_rows = Groups.of(groups, live, count)
    blocks = (sorted_rows.counts + size - 1) // size
    ends = lax.cumsum(blocks)

    def one_block(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        group = jnp.minimum(count_at_most(ends, i), count - 1)
        where, exists = sorted_rows.window(group, (i - read(ends - blocks, group)) * size, size)
        block = jnp.where(exists[:, None], read(rows, where), 0)
        root, growth = block_update(read(carry[0], group), block)
        return carry[0].at[group].set(root), carry[1].at[group].add(growth)

    return repeat(ends[-1], one_block, (roots, jnp.zeros(count, roots.dtype)))


def lengths(root: Array, features: Array) -> Array:
    """‖Cᵀφ‖, for factors with any leading axes and features with any trailing ones."""
    whitened = dot(root, features)
    # Fused with the sum, a matrix product would get fresh pages of memory at each call.
    if features.ndim > 1:
        whitened = lax.optimization_barrier(whitened)
    return jnp.sqrt(jnp.sum(whitened**2, axis=root.ndim - 2))
