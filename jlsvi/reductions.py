"""Reductions over a short leading axis, such as the actions."""

import functools

import jax.numpy as jnp
from jax import Array

# XLA's CPU back end vectorises elementwise code, and fuses it with its neighbours, far better
# than a reduction. Past this length, writing it out costs too much compile time.
MAX_UNROLLED = 16


def _unrolls(values: Array) -> bool:
    return values.ndim > 1 and len(values) <= MAX_UNROLLED


def largest(values: Array) -> Array:
    """The maximum over axis 0."""
    if not _unrolls(values):
        return jnp.max(values, axis=0)
    return functools.reduce(jnp.maximum, jnp.unstack(values))


def at_least(values: Array, threshold: Array) -> Array:
    """1 where `values` reach a threshold that lacks their axis 0, and else 0."""
    if not _unrolls(values):
        return (values >= threshold[None]).astype(values.dtype)
    return jnp.stack([(row >= threshold).astype(values.dtype) for row in jnp.unstack(values)])


def weighted_sum(weights: Array, values: Array) -> Array:
    """Σ weights·values over axis 0."""
    if not _unrolls(values):
        return jnp.sum(weights * values, axis=0)
    return functools.reduce(jnp.add, map(jnp.multiply, jnp.unstack(weights), jnp.unstack(values)))
