"""The Gram matrix Λ = λI + Σφφᵀ, held as a factor C of its inverse: Λ⁻¹ = CCᵀ.

An agent stacks one matrix for each step along a leading axis. `added` works on the stack, and
the other methods on one matrix of it. `core.feature_maps` gives the shapes of codes and weights.
"""

import dataclasses
import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jlsvi.core.samples import Samples
from jlsvi.kernels.batching import at, read, repeat, write
from jlsvi.kernels.precision import dot, indices
from jlsvi.kernels.reductions import contract, total
from jlsvi.regression.factors import grouped_update, lengths, rank_one_update

# A rank-one update of a table of counts costs about as much as reading this many of its entries.
ENTRIES_PER_UPDATE = 64


class Gram(eqx.Module):
    """What every form can do. N stands for any trailing axes of the codes, or none."""

    root: Array  # Cᵀ
    log_det: Array  # log(det Λ / det λI)
    directions: Array  # d − trace(λΛ⁻¹): how many weights the data fix, rather than the ridge
    ridge: Array
    units: Array | None  # [p]: column j has λ = ridge·units_j². None if the ridge was given.

    def added(self, samples: Samples, in_blocks: bool = True) -> tuple[Self, Array | None]:
        """The stack with the samples in it; and for distinct ones each g, as Λ⁻¹ falls by ggᵀ.

        Without `in_blocks` they enter one by one, and C does not depend on how they were batched.
        """
        if samples.are_distinct:
            new, drops = self._rank_one(samples)
            one = at(self, 0)  # all have the same ridge
            fixed = jax.vmap(lambda drop: total(one.ridge_times(drop[None] ** 2).ravel()))(drops)
            directions = self.directions.at[samples.designs].add(fixed)
            return dataclasses.replace(new, directions=directions), drops
        if in_blocks and len(samples.live) >= self.least_block():
            return self._in_blocks(samples).recounted(), None
        one_by_one = jax.tree.map(lambda x: x[:, None], samples)
        return lax.scan(lambda gram, one: (gram.added(one)[0], None), self, one_by_one)[0], None

    def recounted(self) -> Self:
        """The stack with its `directions` computed afresh."""
        trace = jax.vmap(lambda one: jnp.sum(one.root * one.ridge_times(one.root)))(self)
        return dataclasses.replace(self, directions=jnp.maximum(self._dim() - trace, 0))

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

    @staticmethod
    def rows(samples: Samples) -> Array:
        """For each sample, the part of φ(x, a) that can be non-zero."""
        raise NotImplementedError

    @staticmethod
    def address(samples: Samples) -> tuple:
        """Where each row belongs in a stack of weights, or of factors."""
        raise NotImplementedError

    def _dim(self) -> int:
        raise NotImplementedError

    def least_block(self) -> int:
        """From how many samples on blocks are faster."""
        raise NotImplementedError

    def _rank_one(self, samples: Samples) -> tuple[Self, Array]:
        raise NotImplementedError

    def _in_blocks(self, samples: Samples) -> Self:
        raise NotImplementedError

    def with_outer_products(self, matrix: Array, samples: Samples) -> Array:
        """A stack of Λ themselves, laid out like `root`, with the samples in it."""

        def add(matrix: Array, some: Samples) -> Array:
            rows = some.weighted(self.rows(some), root=True)
            outer = jax.vmap(lambda row: dot(row[None], row[None], (0, 0)))(rows)
            return matrix.at[self.address(some)].add(outer)

        if samples.are_distinct:
            return add(matrix, samples)
        one_by_one = jax.tree.map(lambda x: x[:, None], samples)
        return lax.scan(lambda matrix, one: (add(matrix, one), None), matrix, one_by_one)[0]

    def ridge_matrix(self) -> Array:
        """The ridge's part of each Λ of a stack, laid out like `root`."""
        return jax.vmap(lambda one: one.ridge_times(jnp.ones_like(one.root)))(self)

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

    def features(self, shape: tuple[int, ...], codes: Any) -> Array:
        """φ written out, `[d, A, N]`, for weights of this shape."""
        return self.predict(
            jnp.eye(math.prod(shape), dtype=self.root.dtype).reshape(-1, *shape), codes
        )


class Factored(Gram):
    """The forms that hold real matrices. Their rows are vectors."""

    def project(self, rows: Array, actions: Array, targets: Array) -> Array:
        """Σφy over `[n]` rows, in the shape of the weights."""
        raise NotImplementedError

    def leverage(self, samples: Samples) -> Array:
        """φᵀΛ⁻¹φ of each sample, `[n]`, under its own matrix of the stack."""
        roots = read(self.root, self.address(samples))
        return samples.weighted(jax.vmap(total)(jax.vmap(dot)(roots, self.rows(samples)) ** 2))

    def ridge_matrix(self) -> Array:
        return jnp.tril(jnp.triu(super().ridge_matrix()))

    def _dim(self) -> int:
        return math.prod(self.root.shape[1:-1])

    def least_block(self) -> int:
        return math.prod(self.root.shape[:-2]) * max(self.root.shape[-1] // 2, 8)

    def _rank_one(self, samples: Samples) -> tuple[Self, Array]:
        address, rows = self.address(samples), samples.weighted(self.rows(samples), root=True)
        roots, drops, leverage = jax.vmap(rank_one_update)(read(self.root, address), rows)
        log_det = self.log_det.at[samples.designs].add(jnp.log1p(leverage))
        root = self.root.at[address].set(roots)
        return dataclasses.replace(self, root=root, log_det=log_det), drops

    def _in_blocks(self, samples: Samples) -> Self:
        stack, rows = self.root.shape[:-2], samples.weighted(self.rows(samples), root=True)
        groups = read(indices(math.prod(stack)).reshape(stack), self.address(samples))
        roots = self.root.reshape(-1, *self.root.shape[-2:])
        return self._grown(*grouped_update(roots, groups, rows, samples.live))

    def _grown(self, roots: Array, growth: Array) -> Self:
        """From the flat stack of factors, and how much each one's log det has grown."""
        log_det = self.log_det + jnp.sum(growth.reshape(len(self.log_det), -1), axis=1)
        return dataclasses.replace(self, root=roots.reshape(self.root.shape), log_det=log_det)

    def with_units(self, units: Array) -> Self:
        """The stack with larger `units`. Each λ that grows is one more rank-one update."""
        assert self.units is not None
        old, size = self.units[0], len(units)
        extra = jnp.sqrt(self.ridge[0] * (units - old) * (units + old))
        changed_first = lax.sort_key_val(extra == 0, indices(size))[1]

        def one_column(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            row = jnp.where(indices(size) == read(changed_first, i), extra, 0)
            roots, _, leverage = jax.vmap(rank_one_update, (0, None))(carry[0], row)
            return roots, carry[1] + jnp.log1p(leverage)

        roots = self.root.reshape(-1, size, size)
        start = roots, jnp.zeros(len(roots), roots.dtype)
        roots, growth = repeat(jnp.sum(extra > 0), one_column, start)
        new = self._grown(roots, growth - 2 * jnp.sum(jnp.log(units / old)))  # less that of det λ
        return dataclasses.replace(new, units=jnp.broadcast_to(units, self.units.shape)).recounted()


class DenseGram(Factored):
    """One d × d factor."""

    @staticmethod
    def rows(samples: Samples) -> Array:
        return jax.vmap(lambda code, action: read(code, (slice(None), action)))(
            samples.here.code, samples.action
        )

    @staticmethod
    def address(samples: Samples) -> tuple:
        return (samples.designs,)

    def project(self, rows: Array, actions: Array, targets: Array) -> Array:
        return dot(targets, rows)

    @staticmethod
    def times(matrix: Array, vector: Array) -> Array:
        return dot(matrix, vector)

    def colour(self, vector: Array) -> Array:
        return dot(vector, self.root)

    def widths(self, codes: Array) -> Array:
        if codes.ndim == 2:
            return lengths(self.root, codes)

        # One action at a time, or the products would take more memory than the whole state.
        def one(action: Array, widths: Array) -> Array:
            return write(widths, action, lengths(self.root, read(codes, (slice(None), action))))

        return repeat(codes.shape[1], one, jnp.zeros_like(codes[0]))


class BlockGram(Factored):
    """One p × p factor for each action, for φ = e(a) ⊗ ψ(x)."""

    @staticmethod
    def rows(samples: Samples) -> Array:
        return samples.here.code

    @staticmethod
    def address(samples: Samples) -> tuple:
        return samples.design, samples.action

    def project(self, rows: Array, actions: Array, targets: Array) -> Array:
        taken = indices(self.root.shape[0])[:, None] == actions[None, :]
        return dot(taken * targets[None, :], rows)  # with `where`, XLA would not vectorise it

    @staticmethod
    def times(matrix: Array, vector: Array) -> Array:
        return jax.vmap(dot)(matrix, vector)

    def colour(self, vector: Array) -> Array:
        return jax.vmap(dot)(vector, self.root)

    def widths(self, codes: Array) -> Array:
        return lengths(self.root, codes)


class DiagonalGram(Gram):
    """Visit counts, for one-hot features. The factor `[A, S]` is also the table of widths."""

    visits: Array

    @staticmethod
    def rows(samples: Samples) -> Array:
        return samples.live.astype(samples.reward.dtype)

    @staticmethod
    def address(samples: Samples) -> tuple:
        return samples.design, samples.action, samples.here.code

    def _dim(self) -> int:
        return self.root[0].size

    def least_block(self) -> int:
        return self.root.size // ENTRIES_PER_UPDATE

    def _counted(self, samples: Samples) -> tuple[Array, Array]:
        """What each sample adds to its visits, and the visits after."""
        added = samples.weighted(samples.live.astype(self.visits.dtype))
        return added.astype(self.root.dtype), self.visits.at[self.address(samples)].add(added)

    def _rank_one(self, samples: Samples) -> tuple[Self, Array]:
        address, (added, visits) = self.address(samples), self._counted(samples)
        ridge, count = read(self.ridge, samples.design), read(visits, address).astype(added.dtype)
        before = jnp.maximum(count - added, 0) + ridge
        new = dataclasses.replace(
            self,
            root=self.root.at[address].set(1 / jnp.sqrt(count + ridge)),
            log_det=self.log_det.at[samples.designs].add(jnp.log1p(added / before)),
            visits=visits,
        )
        return new, jnp.sqrt(added / (before * (count + ridge)))

    def _in_blocks(self, samples: Samples) -> Self:
        visits, ridge = self._counted(samples)[1], self.ridge[:, None, None]
        counts = visits.astype(ridge.dtype)
        log_det = jnp.sum(jnp.log1p(counts / ridge), axis=(1, 2))
        root = 1 / jnp.sqrt(counts + ridge)
        return dataclasses.replace(self, root=root, log_det=log_det, visits=visits)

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
    form: str,
    designs: int,
    shape: tuple[int, ...],
    ridge: Array,
    units: Array | None = None,
    counts: DTypeLike = np.int32,
) -> Gram:
    """A stack of `designs` matrices that hold only the ridge, for weights of the given shape.

    `counts` is the type of a count of samples: a float if they have weights.
    """
    scale, log_det = 1 / jnp.sqrt(ridge), jnp.zeros(designs, ridge.dtype)
    rest = (
        log_det,
        log_det,
        log_det + ridge,
        None if units is None else jnp.tile(units, (designs, 1)),
    )
    if form == "one_hot":
        root = jnp.full((designs, *shape), scale)
        return DiagonalGram(root, *rest, jnp.zeros(root.shape, counts))
    root = jnp.diag(jnp.full(shape[-1], scale if units is None else scale / units))
    stack = jnp.broadcast_to(root, (designs, *shape, shape[-1]))
    return (DenseGram if form == "dense" else BlockGram)(stack, *rest)
