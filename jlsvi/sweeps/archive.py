"""The work that a folder keeps: parts hold finished runs, and checkpoints unfinished ones.

Both are `.npz` files with one row for each run, which they name by `cells` and `seeds`.
"""

import hashlib
import threading
import time
import uuid
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jlsvi.sweeps.dataset import Rows, Table
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.folder import writing

# Finished runs wait this long at most, so that many small batches make one file.
PART_SECONDS = 10.0
PART_BYTES = 2**26


class Checkpoint(NamedTuple):
    """A saved batch."""

    path: Path
    runs: np.ndarray  # for each row; -1 if this sweep does not ask for its seed
    played: int

    def rows_of(self, runs: np.ndarray) -> tuple[Rows, Rows]:
        """The logs and the states of some of its runs."""
        order = np.argsort(self.runs)
        rows = order[np.searchsorted(self.runs, runs, sorter=order)]
        arrays = _read(self.path)
        return _section(arrays, "result/", rows), _section(arrays, "state/", rows)

    def remove_if_spent(self) -> None:
        """For a finished sweep: the file goes, unless it holds a seed that was not asked for."""
        if (self.runs >= 0).all():
            self.path.unlink(missing_ok=True)


class Archive:
    """Reads and writes a folder's parts and checkpoints. Any thread may write."""

    def __init__(self, path: Path, design: Design):
        self._parts, self._checkpoints, self._design = path / "parts", path / "checkpoints", design
        self._damaged: list[Path] = []
        self._waiting: list[tuple[np.ndarray, Rows]] = []
        self._waiting_bytes, self._flushed = 0, time.monotonic()
        self._lock = threading.Lock()

    def restore(self, table: Table) -> list[Checkpoint]:
        """Enters the finished runs in `table`, and returns the checkpoints, furthest first."""
        checkpoints = []
        for path in sorted([*self._parts.glob("*.npz"), *self._checkpoints.glob("*.npz")]):
            try:
                arrays = _read(path)
                runs = self._design.find(arrays["cells"], arrays["seeds"])
                if path.parent == self._checkpoints:
                    checkpoints.append(Checkpoint(path, runs, int(arrays["played"])))
                else:
                    table.add(runs[runs >= 0], _section(arrays, "result/", runs >= 0))
            except (ValueError, KeyError, IndexError):
                self._damaged.append(path)
                warnings.warn(
                    f"{path} is damaged; it is set aside, and its runs are played again",
                    RuntimeWarning,
                    stacklevel=2,
                )
        return sorted(checkpoints, key=lambda checkpoint: -checkpoint.played)

    def set_damaged_aside(self) -> None:
        """Renames the files that `restore` could not read."""
        for path in self._damaged:
            path.replace(path.with_suffix(".damaged"))

    def add(self, runs: np.ndarray, rows: Rows) -> None:
        """Keeps finished runs for the next part."""
        with self._lock:
            self._waiting.append((runs, rows))
            self._waiting_bytes += sum(values.nbytes for values in rows.values())

    def flush(self, only_if_due: bool = False) -> None:
        """Writes the runs that are waiting, and only then removes their checkpoints."""
        with self._lock:
            is_old = time.monotonic() - self._flushed >= PART_SECONDS
            if only_if_due and not is_old and self._waiting_bytes < PART_BYTES:
                return
            for names in {tuple(rows) for _, rows in self._waiting}:
                batches = [batch for batch in self._waiting if tuple(batch[1]) == names]
                joined = {f"result/{n}": np.concatenate([b[1][n] for b in batches]) for n in names}
                runs = np.concatenate([runs for runs, _ in batches])
                self._write(self._parts / f"{uuid.uuid4().hex}.npz", runs, joined)
            if self._waiting and self._checkpoints.exists():
                for runs, _ in self._waiting:
                    self._checkpoint_path(runs).unlink(missing_ok=True)
            self._waiting, self._waiting_bytes, self._flushed = [], 0, time.monotonic()

    def checkpoint(self, runs: np.ndarray, played: int, logs: Rows, state: Rows) -> None:
        """Saves a batch in place of its previous checkpoint."""
        arrays = {f"result/{name}": log for name, log in logs.items()}
        arrays |= {f"state/{name}": leaf for name, leaf in state.items()}
        self._write(self._checkpoint_path(runs), runs, arrays | {"played": np.array(played)})

    def _checkpoint_path(self, runs: np.ndarray) -> Path:
        names = np.stack(self._design.cells_and_seeds(runs))
        return self._checkpoints / f"{hashlib.sha256(names.tobytes()).hexdigest()[:32]}.npz"

    def _write(self, path: Path, runs: np.ndarray, arrays: dict[str, Any]) -> None:
        cells, seeds = self._design.cells_and_seeds(runs)
        with writing(path) as file:
            np.savez(file, cells=cells, seeds=seeds, **arrays)


def _read(path: Path) -> Rows:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                is_whole = archive.testzip() is None  # NumPy may stop short of a checksum
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except MemoryError:
            raise
        except Exception:  # Damage surfaces as any of a dozen types.
            is_whole = False
    if not is_whole:
        raise ValueError(f"{path} is damaged")
    return arrays


def _section(arrays: Rows, prefix: str, rows: np.ndarray) -> Rows:
    return {n.removeprefix(prefix): x[rows] for n, x in arrays.items() if n.startswith(prefix)}
