"""Parts, which hold finished runs, and checkpoints, which hold unfinished ones.

Both are `.npz` files with one row for each run. `docs/sweeps.md` lists their entries.
"""

import io
import zipfile
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from jlsvi.sweeps.dataset import Ledger, Rows
from jlsvi.sweeps.outline import Outline

PARTS, CHECKPOINTS = "parts", "checkpoints"


class Stored(NamedTuple):
    """Which runs a file holds, a row each."""

    path: Path
    names: np.ndarray  # of its cells
    places: np.ndarray  # each row's in `names`
    cells: np.ndarray  # each row's in the sweep at hand, or -1
    seeds: np.ndarray
    stamps: np.ndarray
    played: int
    episodes: int  # of the call that wrote it
    log_every: int
    request: str  # a digest of that call's arguments
    state_program: str  # empty if it holds no states

    @classmethod
    def of(cls, path: Path, arrays: Rows, outline: Outline) -> Self:
        """From the file's `entries`."""
        names, places = arrays["cells"], arrays["cell"]
        cells = np.array([outline.cell_named(name) for name in names.tolist()])[places]
        about = [arrays[name].item() for name in cls._fields[-5:]]
        return cls(path, names, places, cells, arrays["seed"], arrays["stamp"], *about)

    @property
    def is_checkpoint(self) -> bool:
        """Whether the runs are unfinished."""
        return self.path.parent.name == CHECKPOINTS

    def reaches_the_end_of(self, outline: Outline) -> bool:
        """Whether it is a part with a window that ends where this sweep's runs do."""
        is_longer = self.played > outline.episodes and not outline.episodes % self.log_every
        return not self.is_checkpoint and (is_longer or self.played == outline.episodes)

    def enter(self, table: Ledger, runs: np.ndarray, rows: Rows) -> None:
        """Enters the rows that `table` lacks, as these `runs`. Those that are -1 are left out."""
        outline = table.design
        is_new = (runs >= 0) & ~table.done[runs]
        if self.played > outline.episodes:  # nothing says in which episode a run failed
            is_new &= rows["status"] == 0
        if is_new.any():
            logs = {n: x[is_new, : outline.windows] for n, x in rows.items() if n != "status"}
            table.add(runs[is_new], logs | {"status": rows["status"][is_new]})


def files_in(folder: Path, *kinds: str) -> list[Path]:
    """Those of a sweep's folder, without drafts."""
    return sorted(path for kind in kinds for path in (folder / kind).glob("[!.]*.npz"))


def entries(path: Path, *sections: str) -> Rows | None:
    """The entries that say what a file holds, and those of some sections; `None` if damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            # NumPy's own reader may stop short of a checksum.
            return {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
                if "/" not in name or name.startswith(sections)
            }
    except (MemoryError, PermissionError):
        raise
    except Exception:  # Damage surfaces as any of a dozen types.
        return None


def section(arrays: Rows, prefix: str, rows: Any = ...) -> Rows:
    """The entries whose names start with `prefix`, without it."""
    return {n.removeprefix(prefix): x[rows] for n, x in arrays.items() if n.startswith(prefix)}


def under(prefix: str, arrays: Rows) -> Rows:
    """Undoes `section`."""
    return {prefix + name: array for name, array in arrays.items()}
