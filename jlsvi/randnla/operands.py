"""Large matrices: checking them, handing them to JAX, and reading them, all in few passes."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.core import checks
from jlsvi.kernels.precision import float64_scope, indices

# XLA's CPU back end adopts a NumPy buffer that starts on such a boundary, and copies any other.
ALIGNMENT = 64


@float64_scope()
def operands(**named: Any) -> list[Array]:
    """Finite JAX arrays of one type: float32 if none is wider than that, and else float64."""
    arrays = {
        name: value if _holds_floats(value) else checks.numbers(name, value)
        for name, value in named.items()
    }
    dtype = np.float32 if all(x.dtype.itemsize <= 4 for x in arrays.values()) else np.float64
    for name, array in arrays.items():
        if not array.size:
            raise ValueError(f"{name} is empty, with shape {array.shape}; give at least one entry")
        if not checks.is_traced(array):
            # A sum finds NaN and infinity without allocating a mask as large as the matrix.
            with np.errstate(all="ignore"), jax.ensure_compile_time_eval():
                if not np.isfinite(array.sum()):
                    checks.numbers(name, array)
    return [_on_device(array, dtype) for array in arrays.values()]


def _holds_floats(value: Any) -> bool:
    is_array = type(value) is np.ndarray or isinstance(value, Array)
    return is_array and jnp.issubdtype(value.dtype, jnp.floating)


def _on_device(array: Any, dtype: Any) -> Array:
    if isinstance(array, Array):
        return array.astype(dtype)
    # NumPy asks for huge pages, so this copy is several times faster than the one XLA would make.
    size = array.size * np.dtype(dtype).itemsize
    spare = np.empty(size + ALIGNMENT, np.uint8)
    aligned = spare[-spare.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(array.shape)
    aligned[...] = array
    return jax.device_put(aligned)


def require_matrix(name: str, array: Array) -> None:
    """Refuses anything but one matrix."""
    if array.ndim != 2:
        raise ValueError(f"{name} has shape {array.shape}; give a matrix, or use vmap for many")


def norm(array: Array) -> Array:
    """The Euclidean or Frobenius norm."""
    return jnp.sqrt(jnp.sum(array**2))


def ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom`, or `top` where `bottom` is 0: so a zero vector normalises to itself."""
    return top / jnp.where(bottom == 0, 1, bottom)


def by_blocks(visit: Callable, rows: int, *arrays: Array) -> tuple[Any, Any]:
    """Calls `visit(index, *blocks)` on the arrays, `rows` rows at a time.

    `visit` returns a term and some new rows, or `None`. The result is the sum of the terms and
    the concatenation of the rows. Slices are taken in the loop, since splitting off the last
    partial block beforehand would copy the matrix.
    """
    whole, extra = divmod(len(arrays[0]), rows)
    total, last = visit(np.int32(whole), *(x[len(x) - (extra or rows) :] for x in arrays))
    count = whole if extra else whole - 1
    if not count:
        return total, last

    def add(total: Any, index: Array) -> tuple[Any, Any]:
        term, new = visit(index, *(lax.dynamic_slice_in_dim(x, index * rows, rows) for x in arrays))
        return jax.tree.map(operator.add, total, term), new

    total, stacked = lax.scan(add, total, indices(count))
    if last is None:
        return total, None
    return total, jnp.concatenate([stacked.reshape(-1, *last.shape[1:]), last])
