"""Reads and writes the work that a folder keeps."""

import contextlib
import functools
import threading
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jlsvi.sweeps import digests, format_1
from jlsvi.sweeps.batches import Snapshot
from jlsvi.sweeps.dataset import FORMAT, Rows, require_format
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.folder import Folder, writing
from jlsvi.sweeps.stamps import Stamps, matching
from jlsvi.sweeps.stored import CHECKPOINTS, PARTS, Stored, entries, files_in, section, under

# Finished runs wait this long at most, so that many small batches make one file.
PART_SECONDS = 10.0
PART_BYTES = 2**26

# A part lends states to many batches in a row, so this many stay in memory.
CACHED_PARTS = 4


class Archive:
    """A folder's parts and checkpoints, as one design sees them. Any thread may write."""

    def __init__(self, folder: Folder, design: Design, stamps: Stamps, kept: Collection[int] = ()):
        """The families in `kept` have their last states saved with their results."""
        self.folder, self.design, self.stamps, self.kept = folder, design, stamps, kept
        self.request = digests.of_text(folder.configuration, digests.of_array(design.seeds))
        self._format_1 = folder.format_1()
        self._damaged: dict[Path, None] = {}
        self._whole_part = functools.lru_cache(CACHED_PARTS)(self._whole)
        self._waiting: dict[Any, list[tuple[np.ndarray, np.ndarray, Rows]]] = defaultdict(list)
        self._waiting_bytes, self._flushed = 0, time.monotonic()
        self._lock, self._reading = threading.Lock(), threading.Lock()

    def seen_by(self, design: Design, programs: Sequence[str]) -> "Archive":
        """The same files, for the same cells with runs of another length."""
        other = Archive(self.folder, design, Stamps(design, programs))
        other._damaged = self._damaged
        return other

    def survey(self) -> list[Stored]:
        """Every sound file, without its results and states. Refuses one with other windows."""
        found, design = [], self.design
        for path in files_in(self.folder.path, PARTS, CHECKPOINTS):
            if arrays := self._read(path):
                stored = Stored.of(path, arrays, design)
                shared = min(stored.played, design.episodes)
                is_in_step = min(stored.log_every, shared) == min(design.log_every, shared)
                if not is_in_step or stored.is_checkpoint != (stored.played < stored.episodes):
                    raise _foreign(path)
                found.append(stored)
        return found

    def is_current(self, stored: Stored) -> np.ndarray:
        """For each row, whether it is of one of the design's cells, and bears today's stamp."""
        is_asked = stored.cells >= 0
        now = self.stamps.of(stored.cells[is_asked], stored.seeds[is_asked])
        found = np.zeros_like(is_asked)
        found[is_asked] = matching(stored.stamps[is_asked], now)
        return found

    def is_doubted(self, stored: Stored) -> np.ndarray:
        """For each row, whether it is of one of the design's cells, and bears another stamp."""
        return (stored.cells >= 0) & ~self.is_current(stored)

    def results(self, stored: Stored) -> Rows | None:
        """The logs that a file holds, or `None` if it is damaged."""
        arrays = self._read(stored.path, "result/")
        return arrays and section(arrays, "result/")

    def snapshot(self, files: Sequence[Stored], runs: np.ndarray) -> Snapshot | None:
        """Runs that one program left equally far on in these files; `None` if any is damaged."""
        held, logs, states = [], [], []
        for stored in files:
            with self._reading:
                arrays = (self._whole if stored.is_checkpoint else self._whole_part)(stored.path)
            if arrays is None:
                self.set_damaged_aside()
                return None
            its_runs = self.design.find(stored.cells, stored.seeds)
            rows = np.flatnonzero(np.isin(its_runs, runs))
            held.append(its_runs[rows])
            logs.append(section(arrays, "result/", rows))
            logs[-1].pop("status", None)
            states.append(section(arrays, "state/", rows))
        distinct, first = np.unique(np.concatenate(held), return_index=True)
        rows = first[np.searchsorted(distinct, runs)]
        log, state = _joined(logs, rows), _joined(states, rows)
        # One program keeps its arrays in one order, whatever they have been renamed to.
        is_in_order = files[0].state_program == self._program_of(runs // len(self.design.seeds))
        return Snapshot(files[0].played, log, list(state.values()) if is_in_order else state)

    def sign(self, programs: Sequence[str]) -> None:
        """Has the folder record these programs, and forget those that no run bears any more."""
        borne = {x.decode() for stored in self.survey() for x in set(stored.stamps["program"])}
        self.folder.sign(programs, borne)

    def set_damaged_aside(self) -> None:
        """Renames the files that could not be read."""
        for path in list(self._damaged):
            with contextlib.suppress(FileNotFoundError):  # another reader has done it
                path.replace(path.with_suffix(".damaged"))
            self._damaged.pop(path, None)

    def restamp(self, stored: Stored, spent: np.ndarray) -> None:
        """Marks a file's runs as those of today's programs, and drops the rows that are `spent`."""
        if spent.all():
            stored.path.unlink(missing_ok=True)
        # That a finished run's results still hold says nothing of its last state.
        elif arrays := self._read(stored.path, "result/", *["state/"] * stored.is_checkpoint):
            is_asked, stamps = stored.cells >= 0, stored.stamps.copy()
            stamps[is_asked] = self.stamps.of(stored.cells[is_asked], stored.seeds[is_asked])
            arrays |= {"stamp": stamps, "jlsvi_format": np.array(FORMAT)}
            if not stored.is_checkpoint:
                arrays["state_program"] = np.array("")
            by_row = [name for name in arrays if "/" in name or name in ("cell", "seed", "stamp")]
            _save(stored.path, arrays | {name: arrays[name][~spent] for name in by_row})

    def remove_spent(self, files: list[Stored]) -> None:
        """For a finished sweep: a checkpoint goes, unless it is on the way to more than that."""
        for stored in files:
            is_asked = self.design.find(stored.cells, stored.seeds) >= 0
            if stored.is_checkpoint and stored.episodes <= self.design.episodes and is_asked.all():
                stored.path.unlink(missing_ok=True)

    def add(
        self, cells: np.ndarray, seeds: np.ndarray, rows: Rows, states: Callable[[], Rows] = dict
    ) -> None:
        """Keeps finished runs of one family for the next part."""
        self.stamps.of(cells, seeds)  # while any drawn environments are still at hand
        state = states() if self.design.family_of[cells[0]] in self.kept else {}
        arrays = under("result/", rows) | under("state/", state)
        kind = tuple(arrays), self._program_of(cells) if state else ""
        with self._lock:
            self._waiting[kind].append((cells, seeds, arrays))
            self._waiting_bytes += sum(values.nbytes for values in arrays.values())

    def flush(self, only_if_due: bool = False) -> None:
        """Writes the runs that are waiting, and only then removes their checkpoints."""
        with self._lock:
            is_old = time.monotonic() - self._flushed >= PART_SECONDS
            if only_if_due and not is_old and self._waiting_bytes < PART_BYTES:
                return
            for kind, batches in list(self._waiting.items()):
                cells, seeds, arrays = zip(*batches, strict=True)
                about = {"played": self.design.episodes, "state_program": kind[1]}
                path = self.folder.path / PARTS / f"{uuid.uuid4().hex}.npz"
                runs = np.concatenate(cells), np.concatenate(seeds)
                self._write(path, *runs, _joined(arrays) | about)
                del self._waiting[kind]
                for batch in batches if (self.folder.path / CHECKPOINTS).exists() else ():
                    self._checkpoint_path(*batch[:2]).unlink(missing_ok=True)
            self._waiting_bytes, self._flushed = 0, time.monotonic()

    def checkpoint(self, cells: np.ndarray, seeds: np.ndarray, snapshot: Snapshot) -> None:
        """Saves a batch in place of its previous checkpoint."""
        about = {"played": snapshot.played, "state_program": self._program_of(cells)}
        arrays = under("result/", snapshot.logs) | under("state/", snapshot.state)
        self._write(self._checkpoint_path(cells, seeds), cells, seeds, arrays | about)

    def _program_of(self, cells: np.ndarray) -> str:
        return self.stamps.programs[self.design.family_of[cells[0]]]

    def _names(self, cells: np.ndarray) -> tuple[list[str], np.ndarray]:
        distinct, places = np.unique(cells, return_inverse=True)
        return [self.design.name_of(cell) for cell in distinct], places

    def _checkpoint_path(self, cells: np.ndarray, seeds: np.ndarray) -> Path:
        names, places = self._names(cells)
        name = digests.of_text(names, places.tolist(), seeds.tolist(), self.design.episodes)
        return self.folder.path / CHECKPOINTS / f"{name}.npz"

    def _write(self, path: Path, cells: np.ndarray, seeds: np.ndarray, arrays: Any) -> None:
        names, places = self._names(cells)
        about = {
            "jlsvi_format": FORMAT,
            "episodes": self.design.episodes,
            "log_every": self.design.log_every,
            "request": self.request,
            "cells": names,
            "cell": places,
            "seed": seeds,
            "stamp": self.stamps.of(cells, seeds),
        }
        _save(path, arrays | about)

    def _whole(self, path: Path) -> Rows | None:
        return self._read(path, "result/", "state/")

    def _read(self, path: Path, *sections: str) -> Rows | None:
        """A file's `entries` in today's format. One that is damaged is noted."""
        if path in self._damaged:
            return None
        arrays = entries(path, *sections)
        if arrays is None:
            self._damaged[path] = None
            message = f"{path} is damaged; it is set aside, and its runs are played again"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None
        if "jlsvi_format" in arrays:
            require_format(arrays["jlsvi_format"].tolist(), path)
            if "request" in arrays:
                return arrays
        elif self._format_1 and (migrated := format_1.arrays(arrays, self._format_1)):
            return migrated
        raise _foreign(path)


def _joined(pieces: Sequence[Rows], rows: Any = ...) -> Rows:
    """Some rows of all pieces, whose arrays are in one order."""
    columns = zip(*(piece.values() for piece in pieces), strict=True)
    return {name: np.concatenate(x)[rows] for name, x in zip(pieces[0], columns, strict=True)}


def _save(path: Path, arrays: Any) -> None:
    with writing(path) as file:
        np.savez(file, **arrays)


def _foreign(path: Path) -> ValueError:
    return ValueError(f"{path} belongs to another sweep; take it out of the folder")
