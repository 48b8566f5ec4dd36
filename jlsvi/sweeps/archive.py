"""The work that a folder keeps: parts hold finished runs, and checkpoints unfinished ones.

Both are `.npz` files with one row for each run. `docs/sweeps.md` lists their entries.
"""

import contextlib
import io
import threading
import time
import uuid
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jlsvi.sweeps import digests, format_1
from jlsvi.sweeps.batches import Snapshot
from jlsvi.sweeps.dataset import FORMAT, Ledger, Rows, require_format
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.folder import Folder, writing
from jlsvi.sweeps.stamps import Stamps

# Finished runs wait this long at most, so that many small batches make one file.
PART_SECONDS = 10.0
PART_BYTES = 2**26


class Stored(NamedTuple):
    """Which runs a part or checkpoint holds, a row each."""

    path: Path
    cells: np.ndarray
    seeds: np.ndarray
    stamps: np.ndarray
    played: int

    @property
    def is_checkpoint(self) -> bool:
        """Whether the runs are unfinished."""
        return self.path.parent.name == "checkpoints"


class Archive:
    """Reads and writes a folder's parts and checkpoints. Any thread may write."""

    def __init__(self, folder: Folder, design: Design, stamps: Stamps):
        self.folder, self.design, self.stamps = folder, design, stamps
        self._parts, self._checkpoints = folder.path / "parts", folder.path / "checkpoints"
        self._is_format_1 = folder.is_format_1
        self._damaged: dict[Path, None] = {}
        self._waiting: list[tuple[np.ndarray, np.ndarray, Rows]] = []
        self._waiting_bytes, self._flushed = 0, time.monotonic()
        self._lock = threading.Lock()

    def survey(self) -> list[Stored]:
        """Every sound file, without its results and states. Refuses one of another sweep."""
        paths = [*self._parts.glob("[!.]*.npz"), *self._checkpoints.glob("[!.]*.npz")]
        found = []
        for path in sorted(paths):
            if arrays := self._read(path):
                names = arrays["cells"].tolist()
                cells = np.array([self.design.cell_named(name) for name in names])[arrays["cell"]]
                stored = Stored(path, cells, arrays["seed"], arrays["stamp"], int(arrays["played"]))
                fits = stored.is_checkpoint == (stored.played < self.design.episodes)
                fits &= stored.played <= self.design.episodes and bool((cells >= 0).all())
                if not fits or arrays["log_every"] != self.design.log_every:
                    raise _foreign(path)
                found.append(stored)
        return found

    def results(self, stored: Stored) -> Rows | None:
        """The logs that a file holds, or `None` if it is damaged."""
        arrays = self._read(stored.path, "result/")
        return arrays and _section(arrays, "result/")

    def restore(self, table: Ledger) -> list[Stored]:
        """Enters the finished runs in `table`, and returns the checkpoints, furthest first."""
        files = self.survey()
        for stored in files:
            if not stored.is_checkpoint and (rows := self.results(stored)):
                runs = self.design.find(stored.cells, stored.seeds)
                table.add(runs[runs >= 0], {name: x[runs >= 0] for name, x in rows.items()})
        return sorted((x for x in files if x.is_checkpoint), key=lambda stored: -stored.played)

    def snapshot(self, stored: Stored, runs: np.ndarray) -> Snapshot | None:
        """Some of a checkpoint's runs, or `None` if it is damaged."""
        arrays = self._read(stored.path, "result/", "state/")
        if arrays is None:
            self.set_damaged_aside()
            return None
        held = self.design.find(stored.cells, stored.seeds)
        order = np.argsort(held)
        rows = order[np.searchsorted(held, runs, sorter=order)]
        logs, state = _section(arrays, "result/", rows), _section(arrays, "state/", rows)
        # One program keeps its arrays in one order, whatever they have been renamed to.
        is_in_order = arrays["state_program"] == self._program_of(stored.cells)
        return Snapshot(stored.played, logs, list(state.values()) if is_in_order else state)

    def set_damaged_aside(self) -> None:
        """Renames the files that could not be read."""
        for path in list(self._damaged):
            with contextlib.suppress(FileNotFoundError):  # another reader has done it
                path.replace(path.with_suffix(".damaged"))
            self._damaged.pop(path, None)

    def restamp(self, stored: Stored) -> None:
        """Marks a file's runs as those of today's programs."""
        if arrays := self._read(stored.path, "result/", "state/"):
            self._write(stored.path, stored.cells, stored.seeds, arrays)

    def remove_spent(self, checkpoints: list[Stored]) -> None:
        """For a finished sweep: each goes, unless it holds a seed that was not asked for."""
        for stored in checkpoints:
            if (self.design.find(stored.cells, stored.seeds) >= 0).all():
                stored.path.unlink(missing_ok=True)

    def add(self, cells: np.ndarray, seeds: np.ndarray, rows: Rows) -> None:
        """Keeps finished runs for the next part."""
        self.stamps.of(cells, seeds)  # while any drawn environments are still at hand
        with self._lock:
            self._waiting.append((cells, seeds, rows))
            self._waiting_bytes += sum(values.nbytes for values in rows.values())

    def flush(self, only_if_due: bool = False) -> None:
        """Writes the runs that are waiting, and only then removes their checkpoints."""
        with self._lock:
            is_old = time.monotonic() - self._flushed >= PART_SECONDS
            if only_if_due and not is_old and self._waiting_bytes < PART_BYTES:
                return
            for names in {tuple(rows) for *_, rows in self._waiting}:
                cells, seeds, rows = zip(
                    *(batch for batch in self._waiting if tuple(batch[2]) == names), strict=True
                )
                arrays = {f"result/{n}": np.concatenate([each[n] for each in rows]) for n in names}
                path = self._parts / f"{uuid.uuid4().hex}.npz"
                played = {"played": self.design.episodes}
                self._write(path, np.concatenate(cells), np.concatenate(seeds), arrays | played)
            if self._waiting and self._checkpoints.exists():
                for *runs, _ in self._waiting:
                    self._checkpoint_path(*runs).unlink(missing_ok=True)
            self._waiting, self._waiting_bytes, self._flushed = [], 0, time.monotonic()

    def checkpoint(self, cells: np.ndarray, seeds: np.ndarray, snapshot: Snapshot) -> None:
        """Saves a batch in place of its previous checkpoint."""
        arrays = {"played": snapshot.played, "state_program": self._program_of(cells)}
        arrays |= {f"result/{name}": log for name, log in snapshot.logs.items()}
        arrays |= {f"state/{name}": leaf for name, leaf in snapshot.state.items()}
        self._write(self._checkpoint_path(cells, seeds), cells, seeds, arrays)

    def _program_of(self, cells: np.ndarray) -> str:
        return self.stamps.programs[self.design.family_of[cells[0]]]

    def _names(self, cells: np.ndarray) -> tuple[list[str], np.ndarray]:
        distinct, places = np.unique(cells, return_inverse=True)
        return [self.design.name_of(cell) for cell in distinct], places

    def _checkpoint_path(self, cells: np.ndarray, seeds: np.ndarray) -> Path:
        names, places = self._names(cells)
        return self._checkpoints / f"{digests.of_text(names, places.tolist(), seeds.tolist())}.npz"

    def _write(self, path: Path, cells: np.ndarray, seeds: np.ndarray, arrays: Any) -> None:
        names, places = self._names(cells)
        runs = {
            "cells": names,
            "cell": places,
            "seed": seeds,
            "stamp": self.stamps.of(cells, seeds),
        }
        about = {"jlsvi_format": FORMAT, "log_every": self.design.log_every}
        with writing(path) as file:
            np.savez(file, **arrays | runs | about)

    def _read(self, path: Path, *sections: str) -> Rows | None:
        """The entries that say what a file holds, and those of some sections."""
        if path in self._damaged:
            return None
        arrays = _entries(path, sections)
        if arrays is None:
            self._damaged[path] = None
            message = f"{path} is damaged; it is set aside, and its runs are played again"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None
        if "jlsvi_format" in arrays:
            require_format(arrays["jlsvi_format"].tolist(), path)
            return arrays
        if self._is_format_1 and {"cells", "seeds"} <= arrays.keys():
            return format_1.arrays(arrays, self.design)
        raise _foreign(path)


def _entries(path: Path, sections: tuple[str, ...]) -> Rows | None:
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


def _section(arrays: Rows, prefix: str, rows: Any = ...) -> Rows:
    return {n.removeprefix(prefix): x[rows] for n, x in arrays.items() if n.startswith(prefix)}


def _foreign(path: Path) -> ValueError:
    return ValueError(f"{path} belongs to another sweep; take it out of the folder")
