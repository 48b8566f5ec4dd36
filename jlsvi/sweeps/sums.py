"""Sums over a whole run, as accurate as float64's in a program that has only float32."""

import jax.numpy as jnp
import numpy as np
from jax import Array

# Numbers that add up to one value: a float64, or a float32 and what its rounding left out.
Sum = tuple[Array, ...]


def zero(dtype: np.dtype) -> Sum:
    """The empty sum."""
    return (jnp.zeros((), dtype),) * (2 if dtype == np.float32 else 1)


def plus(terms: Sum, addend: Array) -> Sum:
    """With one more number in it."""
    addend = addend.astype(terms[0].dtype)
    if len(terms) == 1:
        return (terms[0] + addend,)
    total, error = _two_sum(terms[0], addend)
    return _two_sum(total, error + terms[1])


def value(terms: Sum) -> np.ndarray:
    """In float64, on the host."""
    with np.errstate(invalid="ignore"):
        return np.array(terms, np.float64).sum(axis=0)


def of_value(values: np.ndarray, like: Sum) -> tuple[np.ndarray, ...]:
    """Undoes `value`."""
    total = values.astype(like[0].dtype)
    with np.errstate(invalid="ignore"):
        return (total, (values - total).astype(total.dtype))[: len(like)]


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Knuth's: the rounded sum, and its exact error."""
    total = a + b
    b_kept = total - a
    return total, (a - (total - b_kept)) + (b - b_kept)
