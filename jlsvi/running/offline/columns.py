"""The columns of a log, as arrays."""

from typing import Any

import numpy as np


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
