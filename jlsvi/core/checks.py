"""Checks on arguments. Shapes are always checked, and values whenever they are not traced."""

import difflib
import importlib
import operator
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from jlsvi.kernels.precision import float64_scope, floats

# Rows that were normalised in float32, or typed to six digits, pass.
PROBABILITY_TOLERANCE = 1e-5
# Building a problem and learning it take up to about 100 bytes for each entry of its tables.
MAX_ENTRIES = 10**8
MAX_HORIZON = 10**6


class Placed(str):
    """The name of a log's column, with words for a place in it, such as "row {}"."""

    place: str

    @classmethod
    def at(cls, name: str, place: str | None) -> str:
        """`name` itself if there are no such words."""
        if place is None:
            return name
        placed = cls(name)
        placed.place = place
        return placed


def is_traced(*values: Any) -> bool:
    """Whether any leaf is a tracer, whose value is unknown until run time."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def library(*values: Any) -> Any:
    """NumPy for known values, since it needs no compiling, and `jax.numpy` for traced ones."""
    return jax.numpy if is_traced(values) else np


def joined(value: Any) -> Any:
    """A list that `jit` has turned into tracers as one array, and anything else as it is."""
    if not isinstance(value, list) or not is_traced(value):
        return value
    with float64_scope():
        return jax.numpy.stack([joined(entry) for entry in value])


def key(name: str, value: Any) -> Array:
    """One JAX random key, typed or raw."""
    dtype, shape = getattr(value, "dtype", None), getattr(value, "shape", None)
    if dtype == np.uint32 and shape == (2,):
        return jax.random.wrap_key_data(value)
    if dtype is None or shape != () or not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        raise ValueError(f"{name} must be one key, such as jax.random.key(0); for many, use vmap")
    return value


def count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number that fixes a shape."""
    try:
        whole = operator.index(value)
    except TypeError:
        whole = None
    if whole is None or isinstance(value, bool) or whole < minimum:
        shown = "a traced value (make it static)" if is_traced(value) else repr(value)
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {shown}")
    return whole


def horizon(value: Any) -> int:
    """The number of steps in an episode."""
    if (steps := count("horizon", value)) > MAX_HORIZON:
        raise ValueError(f"horizon is {steps:,}, over the limit of {MAX_HORIZON:,}; lower it")
    return steps


def room(entries: int, sizes: str) -> None:
    """Refuses tables that are too large, before they are made. `sizes` says what to lower."""
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"the tables need {entries:,} entries, over the limit of {MAX_ENTRIES:,}; lower {sizes}"
        )


def flag(name: str, value: Any) -> bool:
    """An option that is on or off."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def flags(name: str, values: Any, where: Any = True) -> np.ndarray:
    """Booleans, from booleans or from 0 and 1. Those outside `where` may be anything."""
    array = np.asarray(values)
    if array.dtype.kind not in "iubf":
        raise ValueError(f"{name} must hold booleans, or 0 and 1, not {array.dtype.name} values")
    if array.dtype != bool:
        require(name, array, is_index(array, 2) | ~np.asarray(where), "true or false")
    return array.astype(bool)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of a few names."""
    if not isinstance(value, str) or value not in options:
        close = difflib.get_close_matches(str(value), options, n=1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        raise ValueError(f"unknown {name} {value!r}{hint}; choose from {', '.join(options)}")
    return value


def numbers(name: str, value: Any) -> Any:
    """Finite real numbers in float64: a NumPy array, or a JAX array if they are traced."""
    if not isinstance(value, np.ndarray) and is_traced(value):
        return floats(value)
    array = reals(name, value)
    require(name, array, np.isfinite(array), "finite")
    return array


def reals(name: str, value: Any) -> np.ndarray:
    """A NumPy array in float64, whose entries need not be finite."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} is ragged; give every row the same length") from None
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype.name} values")
    return array.astype(np.float64, copy=False)


def finite(name: str, values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """An array that is finite wherever `where`, which has its leading axes, is true."""
    if not (good := np.isfinite(values)).all():
        require(
            name,
            values,
            good | ~where.reshape(*where.shape, *[1] * (good.ndim - where.ndim)),
            "finite",
        )
    return values


def number(
    name: str, value: Any, allowed: Callable[[Any], Any] | None = None, wanted: str = ""
) -> Array:
    """A hyper-parameter, as a float64 scalar. `wanted` says in words what `allowed` tests."""
    array = numbers(name, value)
    if array.ndim:
        raise ValueError(
            f"{name} must be one number, not an array of shape {array.shape}; "
            "for several values use the grid of sweep, or vmap the call"
        )
    if allowed is not None and not is_traced(array):
        require(name, array, allowed(array), wanted)
    return floats(array)


def positive(name: str, value: Any) -> Array:
    """A number above zero."""
    return number(name, value, lambda x: x > 0, "positive")


def non_negative(name: str, value: Any) -> Array:
    """A number that is zero or more."""
    return number(name, value, lambda x: x >= 0, "zero or more")


def fraction(name: str, value: Any) -> Array:
    """A number from 0 to 1."""
    return number(name, value, lambda x: (x >= 0) & (x <= 1), "from 0 to 1")


def require(name: str, values: Any, good: Any, wanted: str) -> None:
    """Names the first entry of `values` at which `good` is false. `name` may be a `Placed`."""
    if not np.all(good):
        where = tuple(int(i) for i in np.argwhere(~np.asarray(good))[0])
        entry = f"{name}{list(where)}" if where else name
        if isinstance(name, Placed):
            entry = f"{name.place.format(*where)}: {name}"
        raise ValueError(f"{entry} is {np.asarray(values)[where]:g}, but must be {wanted}")


def shape(name: str, array: Any, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Requires one of `shapes`, which are keyed by how the docs write them, such as "[S,A]"."""
    if np.shape(array) not in shapes.values():
        wanted = " or ".join(f"{letters} = {sizes}" for letters, sizes in shapes.items())
        raise ValueError(f"{name} has shape {np.shape(array)}, but must be {wanted}")


def is_index(array: np.ndarray, size: int) -> np.ndarray:
    """Which entries are whole numbers from 0 to `size - 1`."""
    inside = (array >= 0) & (array < size)
    return inside & (array == np.floor(array)) if array.dtype.kind == "f" else inside


def index(name: str, value: Any, size: int, where: Any = True) -> Any:
    """Whole numbers from 0 to `size - 1`, as int32. Those outside `where` may be −1."""
    if is_traced(value, where):
        value = jax.numpy.asarray(value)
        if value.dtype.kind not in "iub":
            raise ValueError(f"{name} must hold integers, not {value.dtype}; cast it to int32")
        return value.astype(np.int32)
    array = np.asarray(value)
    if array.dtype.kind not in "iubf":
        raise ValueError(f"{name} must hold integers, not {array.dtype.name} values")
    good = is_index(array, size)
    require(name, array, good | ~np.asarray(where), f"an integer from 0 to {size - 1}")
    return np.where(good, array, -1).astype(np.int32)


def distribution(name: str, weights: Any) -> Any:
    """Probabilities along the last axis, renormalised to remove their rounding."""
    totals = weights.sum(-1, keepdims=True)
    if not is_traced(weights):
        require(name, weights, weights >= 0, "a probability, which is never negative")
        sums = totals[..., 0]
        close = np.abs(sums - 1) <= PROBABILITY_TOLERANCE
        require(f"the sum of {name}", sums, close, "1; normalise the last axis")
    return weights / totals


def extra(name: str) -> ModuleType:
    """Imports an optional dependency that has an extra of the same name."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed; run: pip install 'jlsvi[{name}]'"
        ) from None


def all_arrays(name: str, tree: Any) -> None:
    """Refuses a pytree that `jit` could not take as an argument."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, str | bytes) or not eqx.is_array_like(leaf):  # NumPy's text would pass
            raise ValueError(
                f"{name} must be a pytree of arrays, but is or holds a {type(leaf).__name__}; "
                "make it an equinox.Module, with static fields for all else"
            )
