"""The Gram matrix Λ = λI + Σφφᵀ, held as a factor C of its inverse: Λ⁻¹ = CCᵀ.

An agent stacks one matrix for each step along a leading axis. `updated` works on the stack, and
the other methods on one matrix of it. `core.feature_maps` gives the shapes of codes and weights.
"""

import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.core.data import Steps
from jlsvi.kernels.batching import read, repeat, write
from jlsvi.kernels.precision import dot, first_true, indices
from jlsvi.kernels.reductions import contract, products

# Any large entry is a stable pivot. The largest would let rounding choose between equal ones, and
# so change C, and with it the weights drawn from a key.
PIVOT_SHARE = 0.5377


def rank_one_update(root: Array, phi: Array) -> tuple[Array, Array, Array]:
    """Adds φφᵀ to Λ, given `root` = Cᵀ with Λ⁻¹ = CCᵀ.

    A Householder reflection turns C so that φ meets a single column, and that column is then
    scaled down. Unlike the usual C − γ·(CCᵀφ)(Cᵀφ)ᵀ, this never forms a small column by
    cancellation, and it keeps the huge columns of unseen directions apart from the others.

    Returns:
        The new Cᵀ; the vector g with Λ⁻¹ falling by ggᵀ; and φᵀΛ⁻¹φ before the update.
    """
    seen = dot(root, phi)
    leverage = jnp.sum(seen**2)
    chosen = first_true(seen**2 >= PIVOT_SHARE * jnp.max(seen**2))
    pivot, is_pivot = read(seen, chosen), indices(seen.size) == chosen
    length = jnp.where(pivot < 0, -1, 1) * jnp.sqrt(leverage)
    # Indexing would give the same column, but XLA would then copy the factor before changing it.
    solved, column = products([seen, is_pivot.astype(root.dtype)], root)
    mirrored = (solved + length * column) / (leverage + length * pivot)
    drop = solved / jnp.sqrt(1 + leverage)
    turned = root - seen[:, None] * mirrored[None, :]
    new_root = jnp.where(is_pivot[:, None], (drop / length)[None, :], turned)
    return jnp.where(leverage == 0, root, new_root), drop, leverage


def lowered(widths: Array, falls: Array) -> Array:
    """The widths after Λ⁻¹ has fallen by ggᵀ, given ⟨g, φ⟩ for each."""
    return jnp.sqrt(widths**2 - falls**2)


def _lengths(root: Array, features: Array) -> Array:
    """‖Cᵀφ‖, for factors with any leading axes and features with any trailing ones."""
    return jnp.sqrt(jnp.sum(dot(root, features) ** 2, axis=root.ndim - 2))


class Gram(eqx.Module):
    """What every form can do. N stands for any trailing axes of the codes, or none."""

    root: Array  # Cᵀ
    log_det: Array  # log(det Λ / det λI)
    ridge: Array
    units: Array | None  # [p]: column j has λ = ridge·units_j². None if the ridge was given.

    def units_like(self, vector: Array) -> Array:
        """The units of the column that each entry of `vector` belongs to."""
        if self.units is None:
            return jnp.ones_like(vector)
        return jnp.broadcast_to(self.units, vector.shape)

    def ridge_times(self, vector: Array) -> Array:
        """λv."""
        return self.ridge * self.units_like(vector) ** 2 * vector

    def ridge_range(self) -> tuple[Array, Array]:
        """The least and the largest λ of each matrix of a stack."""
        if self.units is None:
            return self.ridge, self.ridge
        return self.ridge * self.units.min(-1) ** 2, self.ridge * self.units.max(-1) ** 2

    def directions(self, dim: int) -> Array:
        """d − trace(λΛ⁻¹): how many of the d weights the data fix, rather than the ridge."""
        return jnp.maximum(dim - jnp.sum(self.root * self.ridge_times(self.root)), 0)

    @staticmethod
    def rows(steps: Steps) -> Array:
        """For each step, the part of φ(x, a) that can be non-zero."""
        raise NotImplementedError

    @staticmethod
    def address(steps: Steps) -> tuple:
        """Where each row belongs in a stack of weights, or of factors."""
        raise NotImplementedError

    def updated(self, steps: Steps) -> tuple[Self, Array]:
        """Adds steps that belong to different matrices.

        Returns:
            The new stack, and for each step the row g for which Λ⁻¹ fell by ggᵀ.
        """
        raise NotImplementedError

    @staticmethod
    def times(matrix: Array, vector: Array) -> Array:
        """The product with a matrix that is laid out like `root`."""
        raise NotImplementedError

    def whiten(self, vector: Array) -> Array:
        """Cᵀv, whose length is ‖v‖ in the norm of Λ⁻¹."""
        return self.times(self.root, vector)

    def colour(self, vector: Array) -> Array:
        """Cz, which has covariance Λ⁻¹ for a standard normal z."""
        raise NotImplementedError

    def solve(self, vector: Array) -> Array:
        """Λ⁻¹v."""
        return self.colour(self.whiten(vector))

    def widths(self, codes: Any) -> Array:
        """‖φ(x, a)‖ in the norm of Λ⁻¹, `[A, N]`, computed afresh."""
        raise NotImplementedError

    @staticmethod
    def predict(weights: Array, codes: Any) -> Array:
        """⟨w, φ(x, a)⟩, `[..., A, N]`, for weights with any leading axes."""
        return contract(weights, codes)


class Factored(Gram):
    """The forms that hold real matrices. Their rows are vectors."""

    def project(self, rows: Array, actions: Array, targets: Array) -> Array:
        """Σφy over `[n]` rows, in the shape of the weights."""
        raise NotImplementedError

    def leverage(self, steps: Steps) -> Array:
        """φᵀΛ⁻¹φ of each step, `[n]`, under its own matrix of the stack."""
        roots = read(self.root, self.address(steps))
        return jnp.sum(jax.vmap(dot)(roots, self.rows(steps)) ** 2, axis=-1)

    def updated(self, steps: Steps) -> tuple[Self, Array]:
        address = self.address(steps)
        roots, drops, leverage = jax.vmap(rank_one_update)(
            read(self.root, address), self.rows(steps)
        )
        log_det = self.log_det.at[steps.designs].add(jnp.log1p(leverage))
        root = self.root.at[address].set(roots)
        return dataclasses.replace(self, root=root, log_det=log_det), drops

    def with_units(self, units: Array) -> Self:
        """The stack with larger `units`. Each λ that grows is one more rank-one update."""
        assert self.units is not None
        designs, size = self.units.shape
        old = self.units[0]
        extra = jnp.sqrt(self.ridge[0] * (units - old) * (units + old))
        changed_first = lax.sort_key_val(extra == 0, indices(size))[1]

        def one_column(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            row = jnp.where(indices(size) == read(changed_first, i), extra, 0)
            roots, _, leverage = jax.vmap(rank_one_update, (0, None))(carry[0], row)
            return roots, carry[1] + jnp.log1p(leverage)

        roots = self.root.reshape(-1, size, size)
        start = roots, jnp.zeros(len(roots), roots.dtype)
        roots, growth = repeat(jnp.sum(extra > 0), one_column, start)
        growth -= 2 * jnp.sum(jnp.log(units / old))  # that of det λ
        return dataclasses.replace(
            self,
            root=roots.reshape(self.root.shape),
            log_det=self.log_det + jnp.sum(growth.reshape(designs, -1), axis=1),
            units=jnp.broadcast_to(units, self.units.shape),
        )


class DenseGram(Factored):
    """One d × d factor."""

    @staticmethod
    def rows(steps: Steps) -> Array:
        return jax.vmap(lambda code, action: read(code, (slice(None), action)))(
            steps.code, steps.action
        )

    @staticmethod
    def address(steps: Steps) -> tuple:
        return (steps.designs,)

    def project(self, rows: Array, actions: Array, targets: Array) -> Array:
        return dot(targets, rows)

    @staticmethod
    def times(matrix: Array, vector: Array) -> Array:
        return dot(matrix, vector)

    def colour(self, vector: Array) -> Array:
        return dot(vector, self.root)

    def widths(self, codes: Array) -> Array:
        if codes.ndim == 2:
            return _lengths(self.root, codes)

        # One action at a time, or the products would take more memory than the whole state.
        def one(action: Array, widths: Array) -> Array:
            return write(widths, action, _lengths(self.root, read(codes, (slice(None), action))))

        return repeat(codes.shape[1], one, jnp.zeros_like(codes[0]))


class BlockGram(Factored):
    """One p × p factor for each action, for φ = e(a) ⊗ ψ(x)."""

    @staticmethod
    def rows(steps: Steps) -> Array:
        return steps.code

    @staticmethod
    def address(steps: Steps) -> tuple:
        return steps.design, steps.action

    def project(self, rows: Array, actions: Array, targets: Array) -> Array:
        taken = indices(self.root.shape[0])[:, None] == actions[None, :]
        return dot(taken * targets[None, :], rows)  # with `where`, XLA would not vectorise it

    @staticmethod
    def times(matrix: Array, vector: Array) -> Array:
        return jax.vmap(dot)(matrix, vector)

    def colour(self, vector: Array) -> Array:
        return jax.vmap(dot)(vector, self.root)

    def widths(self, codes: Array) -> Array:
        return _lengths(self.root, codes)


class DiagonalGram(Gram):
    """Visit counts, for one-hot features. The factor `[A, S]` is also the table of widths."""

    visits: Array

    @staticmethod
    def rows(steps: Steps) -> Array:
        return steps.live.astype(steps.reward.dtype)

    @staticmethod
    def address(steps: Steps) -> tuple:
        return steps.design, steps.action, steps.code

    def updated(self, steps: Steps) -> tuple[Self, Array]:
        address = self.address(steps)
        visits = self.visits.at[address].add(steps.live.astype(np.int32))
        ridge, count = read(self.ridge, steps.design), read(visits, address).astype(self.root.dtype)
        leverage = jnp.where(steps.live, 1 / (count - 1 + ridge), 0)
        new = dataclasses.replace(
            self,
            root=self.root.at[address].set(1 / jnp.sqrt(count + ridge)),
            log_det=self.log_det.at[steps.designs].add(jnp.log1p(leverage)),
            visits=visits,
        )
        return new, leverage / jnp.sqrt(1 + leverage)

    @staticmethod
    def times(matrix: Array, vector: Array) -> Array:
        return matrix * vector

    def colour(self, vector: Array) -> Array:
        return self.root * vector

    def widths(self, codes: Any) -> Array:
        return self.predict(self.root, codes)

    @staticmethod
    def predict(weights: Array, codes: Any) -> Array:
        return read(weights, (..., codes))


def empty(
    form: str, designs: int, shape: tuple[int, ...], ridge: Array, units: Array | None = None
) -> Gram:
    """A stack of `designs` matrices that hold only the ridge, for weights of the given shape."""
    scale, log_det = 1 / jnp.sqrt(ridge), jnp.zeros(designs, ridge.dtype)
    rest = log_det, log_det + ridge, None if units is None else jnp.tile(units, (designs, 1))
    if form == "one_hot":
        root = jnp.full((designs, *shape), scale)
        return DiagonalGram(root, *rest, jnp.zeros(root.shape, np.int32))
    root = jnp.diag(jnp.full(shape[-1], scale if units is None else scale / units))
    stack = jnp.broadcast_to(root, (designs, *shape, shape[-1]))
    return (DenseGram if form == "dense" else BlockGram)(stack, *rest)
