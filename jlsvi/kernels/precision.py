"""float64 inside a host program that may have x64 off.

`jax.enable_x64` survives the caller's `jit`, `vmap` and `scan`, except for a few operations that
look at the setting again after our scope has closed. Their safe forms live here: inside
`float64_scope`, use `dot` for `@` and `einsum`, `first_true` for `argmax`, and 32-bit draws.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

# A Python NaN would put a float64 constant in a float32 program.
NAN = np.float32(np.nan)


@contextlib.contextmanager
def float64_scope() -> Iterator[None]:
    """Allows float64 for the length of a `with` block or a decorated call, on this thread."""
    with jax.enable_x64(True):
        yield


@float64_scope()
def floats(value: Any, dtype: DTypeLike = np.float64) -> Array:
    """Converts to a JAX array without passing through float32."""
    return jnp.asarray(value, dtype)


def astype[Tree](tree: Tree, dtype: DTypeLike) -> Tree:
    """Casts every floating-point array in a pytree, such as an environment or an agent.

    Example:
        >>> import jlsvi
        >>> jlsvi.astype(jlsvi.envs.river_swim(), "float32").spec.dtype.name
        'float32'
    """

    def cast(leaf: Any) -> Any:
        is_float = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)
        return floats(leaf, dtype) if is_float else leaf

    return jax.tree.map(cast, tree)


def dtype_in_jit(array: Any) -> np.dtype:
    """With x64 off, `jit` rounds NumPy's arrays, and not JAX's."""
    is_numpy = isinstance(array, np.ndarray)
    return np.dtype(jax.dtypes.canonicalize_dtype(array.dtype) if is_numpy else array.dtype)


def for_caller[Tree](result: Tree) -> Tree:
    """A result in the caller's float type: float32 if x64 is off."""
    return result if caller_has_x64() else astype(result, np.float32)


def answer_for_caller(function: Callable[..., Array], *arguments: Any) -> Array:
    """`for_caller(function(*arguments))`, which `jax.grad` can also pass through with x64 off.

    JAX would make the gradient's program after our scope has closed.
    """
    is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments))
    if caller_has_x64() or not is_traced:
        return for_caller(function(*arguments))

    def rounded(*arguments: Any) -> Array:
        return astype(function(*arguments), np.float32)

    @float64_scope()
    def backward(arguments: tuple, cotangent: Array) -> tuple:
        return jax.vjp(rounded, *arguments)[1](cotangent)

    wrapped = jax.custom_vjp(rounded)
    wrapped.defvjp(lambda *arguments: (rounded(*arguments), arguments), backward)
    return wrapped(*arguments)


def caller_has_x64() -> bool:
    """The setting under which the present call was made."""
    return bool(jax.enable_x64.value)


def dot(a: Array, b: Array, axes: tuple[int, int] = (-1, 0)) -> Array:
    """Contracts one axis of `a` with one of `b`: by default the last with the first.

    Example:
        >>> import jlsvi, numpy as np
        >>> jlsvi.precision.dot(np.ones((2, 3)), np.ones((4, 3)), axes=(1, 1)).shape
        (2, 4)
    """
    contracted = ((axes[0] % a.ndim,), (axes[1] % b.ndim,))
    # float64 needs no "highest", which on jax 0.12 makes a CPU multiply vectors 6 times slower.
    precision = "default" if a.dtype == b.dtype == np.float64 else "highest"
    return lax.dot_general(a, b, (contracted, ((), ())), precision=precision)


def add_at(
    total: Array, lost: Array | None, where: Any, addend: Array, distinct: bool
) -> tuple[Array, Any]:
    """`total.at[where].add(addend)`, with Kahan's compensation if `lost` carries the rounding."""
    if lost is None:
        return total.at[where].add(addend), None
    if not distinct:
        where, addend = ..., jnp.zeros_like(total).at[where].add(addend)
    old, addend = total[where], addend + lost[where]
    new = old + addend
    return total.at[where].set(new), lost.at[where].set(addend - (new - old))


def rounding_carrier(total: Array) -> Array | None:
    """The first `lost` for `add_at`. Only float32 sums need one to survive 100,000 terms."""
    return jnp.zeros_like(total) if total.dtype == np.float32 else None


def first_true(mask: Array) -> Array:
    """The int32 index of the first true entry along axis 0, or 0 if there is none.

    Example:
        >>> import jlsvi, numpy as np
        >>> int(jlsvi.precision.first_true(np.array([False, True, True])))
        1
    """
    return lax.argmax(mask, 0, np.int32)


def indices(size: int) -> Array:
    """`arange` in int32, whatever the x64 setting."""
    return lax.iota(np.int32, size)


def normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Standard normal draws that do not depend on the x64 setting.

    Example:
        >>> import jax, jlsvi
        >>> jlsvi.precision.normal(jax.random.key(0), (3,), "float32").shape
        (3,)
    """
    return jax.random.normal(key, shape, jnp.float32).astype(dtype)
