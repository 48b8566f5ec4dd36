"""Checks on the columns of a log, which lead with `[N]` rows or with `[K, H]` steps.

Only the entries where `counts` is true must be sound. The others may hold anything.
"""

from typing import Any

import numpy as np

from jlsvi.core import checks
from jlsvi.core.spec import Spec


def as_array(values: Any) -> np.ndarray:
    """One array, also from a pandas Series of arrays. It is a `ValueError` if they are ragged."""
    array = np.asarray(values)
    return np.asarray(array.tolist()) if array.dtype == object else array


def real(name: str, array: np.ndarray) -> np.ndarray:
    """Refuses text and missing values."""
    if array.dtype.kind not in "iubf":
        raise ValueError(
            f"{name} must hold real numbers, with none missing, not {array.dtype.name} values"
        )
    return array


def padded(rows: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """`rows` in the places `[K, H]` that are `filled`, in order, and zeros elsewhere."""
    shape = (*filled.shape, *rows.shape[1:])
    if len(rows) == filled.size:
        return rows.reshape(shape)
    array = np.zeros(shape, rows.dtype)
    array[filled] = rows
    return array


def require(name: str, values: np.ndarray, good: Any, counts: np.ndarray, wanted: str) -> None:
    """Names the first entry that counts and is not `good`."""
    if good.all():
        return
    bad = ~good.reshape(*counts.shape, -1).all(axis=-1) & counts
    if bad.any():
        at = tuple(np.argwhere(bad)[0])
        place = ("row {}" if len(at) == 1 else "episode {}, step {}").format(*at)
        raise ValueError(f"{place}: {name} is {values[at]}, but must be {wanted}")


def flags(name: str, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Booleans, from booleans or from 0 and 1."""
    require(name, values, checks.is_index(values, 2), counts, "true or false")
    return values.astype(bool)


def indices(name: str, values: np.ndarray, size: int, counts: np.ndarray) -> np.ndarray:
    """Whole numbers below `size`, in int32."""
    good = checks.is_index(values, size)
    require(name, values, good, counts, f"an integer from 0 to {size - 1}")
    return np.where(good, values, 0).astype(np.int32)


def rewards(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Finite numbers in float64."""
    require("rewards", values, np.isfinite(values), counts, "finite")
    return np.where(counts, values.astype(np.float64, copy=False), 0)


def observations(spec: Spec, name: str, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """State indices, or one finite array of an observation."""
    if spec.num_states:
        return indices(name, values, spec.num_states, counts)
    require(name, values, np.isfinite(values), counts, "finite")
    return values
