"""Tables that come as SciPy sparse matrices `[S,S]`, one for each action."""

from typing import Any

import numpy as np

from jlsvi.core import checks


def is_sparse(value: Any) -> bool:
    """Whether it is a SciPy sparse matrix or array, without the cost of importing SciPy."""
    return hasattr(value, "tocsr")


def has_sparse(table: Any) -> bool:
    """Whether it is a sparse matrix, or a list that holds one."""
    is_list = isinstance(table, list | tuple) or getattr(table, "dtype", None) == np.dtype(object)
    return is_sparse(table) or (is_list and np.iterable(table) and any(map(is_sparse, table)))


def stacked(name: str, matrices: Any) -> Any:
    """One checked CSR array `[A·S, S]`, with each entry stored once and no zero stored."""
    from scipy import sparse

    if is_sparse(matrices):
        raise ValueError(f"{name} is one sparse matrix; give a list with an [S,S] for each action")
    states = next(filter(is_sparse, matrices)).shape[-1]
    for action, matrix in enumerate(matrices):
        checks.shape(f"{name}[{action}]", matrix, {"[S,S]": (states, states)})
    rows = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    rows.data = checks.numbers(f"the stored entries of {name}", rows.data)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def listed(rows: Any, slots: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The entries `[A,S,m]` of `stacked` matrices, and their columns unless all S are listed."""
    states = rows.shape[1]
    checks.room(rows.shape[0] * slots, "the most next states of any state and action")
    if slots == states:
        return rows.toarray().reshape(-1, states, states), None
    is_used = np.arange(slots) < np.diff(rows.indptr).reshape(-1, states, 1)
    entries, columns = np.zeros(is_used.shape), np.zeros(is_used.shape, np.int32)
    entries[is_used], columns[is_used] = rows.data, rows.indices
    return entries, columns


def entries_at(rows: Any, columns: np.ndarray) -> np.ndarray:
    """The entries of `stacked` matrices at the next states `[T,S,A,m]`."""
    _, states, actions, _ = columns.shape
    row = np.arange(actions * states).reshape(actions, states).T[..., None]
    return rows[np.broadcast_to(row, columns.shape).ravel(), columns.ravel()].reshape(columns.shape)
