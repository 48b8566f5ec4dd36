"""Reads the arguments of `finite` from a NumPy archive."""

import contextlib
import inspect
import io
import math
import os
import zipfile
from collections.abc import Iterator
from typing import Any

from numpy.lib import format as npy

from jlsvi.core import checks
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.envs.tables import finite

# NumPy refuses a header past 10,000 bytes, but only after it has read all of it.
HEADER_BYTES = 2**14


def from_npz(path: str | os.PathLike, horizon: int | None = None) -> FiniteMDP:
    """A finite MDP from a `.npz` file that holds the arguments of `finite` under their names.

    Args:
        path: The file. Pickled arrays are refused, since loading one can run code.
        horizon: Replaces the file's own.

    Example:
        >>> import jlsvi, numpy as np, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/arms.npz", transitions=np.ones((1, 2, 1)), rewards=[[0.0, 1.0]])
        ...     env = jlsvi.envs.from_npz(f"{folder}/arms.npz", horizon=3)
        >>> float(jlsvi.optimal_value(env))
        3.0
    """
    arguments = _read(path)
    if horizon is not None:
        arguments["horizon"] = horizon
    for name in ("transitions", "rewards", "horizon"):
        if name not in arguments:
            raise ValueError(f"{path} has no {name}; add it with numpy.savez(..., {name}=...)")
    for name in {"horizon", "max_successors"} & arguments.keys():
        size = checks.numbers(name, arguments[name])
        if size.size == 1:
            arguments[name] = int(size.item()) if size.item().is_integer() else size.item()
    if "layout" in arguments:
        arguments["layout"] = str(arguments["layout"])
    return finite(**arguments)


def _read(path: str | os.PathLike) -> dict[str, Any]:
    """The arrays by argument. Their names and sizes are checked before any is unpacked."""
    with open(path, "rb") as file:
        with _blaming(f"{path} is damaged, or is not a .npz file"):
            archive = zipfile.ZipFile(file)
        members, entries, arrays = _members(path, archive), 0, {}
        for name, member in members.items():
            with _blaming(f"{name} in {path} is damaged"), archive.open(member) as stream:
                entries += _entries(io.BytesIO(stream.read(HEADER_BYTES)))
        checks.room(entries, f"the sizes in {path}, or give sparse matrices to jlsvi.envs.finite")
        for name, member in members.items():
            with _blaming(f"{name} in {path} is pickled or damaged"), archive.open(member) as data:
                arrays[name] = npy.read_array(data, allow_pickle=False)
        return arrays


def _members(path: str | os.PathLike, archive: zipfile.ZipFile) -> dict[str, str]:
    """The member that holds each argument. To skip an unknown one could hide a misspelling."""
    members: dict[str, str] = {}
    for member in archive.namelist():
        name = member.removesuffix(".npy").lower()
        try:
            checks.choice("array", name, list(inspect.signature(finite).parameters))
        except ValueError as error:
            raise ValueError(f"{path}: {error}, or save the file without it") from None
        if members.setdefault(name, member) != member:
            raise ValueError(f"{path} holds {name} twice; keep one")
    return members


def _entries(start: io.BytesIO) -> int:
    """How many numbers an array's header announces. Wider items count as several."""
    is_first_version = npy.read_magic(start) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(start)
    return abs(math.prod(shape)) * max(dtype.itemsize // 8, 1)


@contextlib.contextmanager
def _blaming(cause: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Damage surfaces as any of a dozen types.
        raise ValueError(f"{cause} ({error}); save plain arrays with numpy.savez") from None
