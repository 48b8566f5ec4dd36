"""The library's Λ with a public face, for other people's agents."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jlsvi.core import checks
from jlsvi.core.feature_maps import Sites
from jlsvi.core.samples import Samples
from jlsvi.kernels.batching import select
from jlsvi.kernels.precision import (
    answer_for_caller,
    dot,
    float64_scope,
    floats,
    for_caller,
    normal,
)
from jlsvi.kernels.pytree import Module
from jlsvi.regression import gram as grams
from jlsvi.regression.factors import lengths


class Ellipsoid(Module):
    """Λ = λI + Σφφᵀ, for an elliptical bonus in an agent of your own.

    It is an immutable pytree that works under `jit` and `scan`. For one in each of many
    environments, `jlsvi.stack` them and call the methods under `vmap`. It computes in `dtype`
    whatever your x64 setting, and answers in your float type.

    Args:
        dim: d.
        ridge: λ.
        dtype: `float64` or `float32`.

    Example:
        >>> import jlsvi
        >>> seen = jlsvi.Ellipsoid(2).add([[1.0, 0.0]] * 3)
        >>> seen.width([[1.0, 0.0], [0.0, 1.0]]).tolist()
        [0.5, 1.0]
    """

    gram: grams.Gram  # a stack of one

    def __init__(self, dim: int, ridge: ArrayLike = 1.0, dtype: DTypeLike = np.float64):
        dim, name = checks.count("dim", dim), np.dtype(dtype).name
        checks.room(dim**2, "dim")
        ridge = floats(
            checks.positive("ridge", ridge), checks.choice("dtype", name, ("float64", "float32"))
        )
        with float64_scope():
            self.gram = grams.empty("dense", 1, (dim,), ridge)

    def add(self, phi: ArrayLike, mask: ArrayLike | None = None) -> "Ellipsoid":
        """With the features `[..., d]` added, except where `mask` `[...]` is false."""
        phi = self._vectors("phi", phi)
        mask = np.ones(phi.shape[:-1], bool) if mask is None else mask
        checks.shape("mask", mask, {"phi's leading axes": phi.shape[:-1]})
        live = mask if checks.is_traced(mask) else checks.flags("mask", mask)
        if not checks.is_traced(phi, live):
            checks.numbers("phi", np.where(np.expand_dims(live, -1), phi, 0))
        return self._added(phi, live) if phi.size else self

    def width(self, phi: ArrayLike) -> Array:
        """√(φᵀΛ⁻¹φ), `[...]`, of the features `[..., d]`."""
        return answer_for_caller(Ellipsoid._width, self, self._vectors("phi", phi))

    def solve(self, b: ArrayLike) -> Array:
        """Λ⁻¹b, for vectors `[..., d]`."""
        return answer_for_caller(Ellipsoid._solve, self, self._vectors("b", b))

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Draws `[*shape, d]` from N(0, Λ⁻¹)."""
        with float64_scope():
            root = self._root()
            noise = normal(
                checks.key("key", key), (*np.broadcast_shapes(shape), len(root)), root.dtype
            )
            draws = dot(noise, root)
        return for_caller(draws)

    @property
    def log_det(self) -> Array:
        """log det Λ."""
        with float64_scope():
            gram = self.gram
            total = gram.log_det[..., 0] + gram.root.shape[-1] * jnp.log(gram.ridge[..., 0])
        return for_caller(total)

    @jax.jit
    @float64_scope()
    def reset(self, where: ArrayLike = True) -> "Ellipsoid":
        """λI again if `where` is true, as when an episode has ended."""
        checks.shape("where", where, {"one flag (use vmap for a batch)": ()})
        blank = grams.empty("dense", 1, self._root().shape[:1], self.gram.ridge[0])
        return self._with(select(jnp.asarray(where, bool), blank, self.gram))

    def _root(self) -> Array:
        if self.gram.root.ndim > 3:
            raise ValueError("this is a batch of ellipsoids; call its methods under jax.vmap")
        return self.gram.root[0]

    @float64_scope()
    def _vectors(self, name: str, given: Any) -> Array:
        vectors, dim = jnp.asarray(checks.joined(given)), len(self._root())
        checks.shape(name, vectors, {"[..., d]": (*vectors.shape[:-1], dim)})
        return vectors

    def _with(self, gram: grams.Gram) -> "Ellipsoid":
        return jax.tree.unflatten(jax.tree.structure(self), jax.tree.leaves(gram))

    @jax.jit
    @float64_scope()
    def _added(self, phi: Array, live: Array) -> "Ellipsoid":
        phi, live = phi.astype(self.gram.root.dtype), live.reshape(-1).astype(bool)
        zeros, sites = (
            jnp.zeros(live.shape, np.int32),
            Sites(phi.reshape(len(live), -1, 1), None, None),
        )
        samples = Samples(zeros, zeros, sites, zeros, zeros, sites, live, live)
        return self._with(self.gram.added(samples.only(live))[0])

    @jax.jit
    @float64_scope()
    def _width(self, phi: Array) -> Array:
        columns = jnp.moveaxis(phi, -1, 0).astype(self.gram.root.dtype)
        is_zero = jnp.all(columns == 0, axis=0)  # where the root's gradient would be NaN
        return jnp.where(is_zero, 0, lengths(self._root(), jnp.where(is_zero[None], 1, columns)))

    @jax.jit
    @float64_scope()
    def _solve(self, b: Array) -> Array:
        return dot(dot(b.astype(self.gram.root.dtype), self._root(), (-1, 1)), self._root())
