"""Finds out whether stored runs with other stamps are still what this sweep gives.

An edit may show only late, or only in one seed, so they are all played again, to the end. A sample
will do only if nothing but the libraries or the kind of device can have changed.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from jlsvi.sweeps.archive import Archive
from jlsvi.sweeps.batches import Snapshot
from jlsvi.sweeps.dataset import Ledger, Rows
from jlsvi.sweeps.description import is_all_ours
from jlsvi.sweeps.stored import Stored

# A sample holds this many seeds of each cell, and a run of each file.
SAMPLED_SEEDS = 4

# Relative to a run's largest values. Batches of other widths round differently.
TOLERANCE, FLOAT32_TOLERANCE = 1e-9, 1e-6


class Replay:
    """The doubts about an archive. While runs are replayed, it takes the archive's place."""

    def __init__(self, archive: Archive, files: list[Stored]):
        """`files` are of sweeps as long as the archive's."""
        self._archive = archive
        self._doubted = [
            (stored, rows)
            for stored in files
            if archive.is_doubted(stored).any() and (rows := archive.results(stored))
        ]
        seeds = np.concatenate([np.zeros(0, int), *(stored.seeds for stored, _ in self._doubted)])
        self.design = archive.design.with_seeds(np.unique(seeds))
        self._earlier = np.array(archive.folder.programs_of_other_versions(), bytes)
        self.wanted = self._runs_to_play()
        self._copies: dict[int, list[tuple[Stored, Rows, int]]] = defaultdict(list)
        for stored, rows in self._doubted:
            runs = self.design.find(stored.cells, stored.seeds)
            for row in np.flatnonzero(self.wanted[runs] & (runs >= 0)).tolist():
                self._copies[runs[row]].append((stored, rows, row))

    def add(self, cells: np.ndarray, seeds: np.ndarray, rows: Rows, states: Callable) -> None:
        """Refuses finished runs that differ from the stored ones."""
        self._compare(cells, seeds, rows, self.design.episodes)

    def checkpoint(self, cells: np.ndarray, seeds: np.ndarray, snapshot: Snapshot) -> None:
        """The same for unfinished runs, so that a refusal need not wait for their end."""
        self._compare(cells, seeds, snapshot.logs, snapshot.played)

    def flush(self, only_if_due: bool = False) -> None:
        """Nothing is written until all runs have agreed."""

    def accept(self, played: Ledger) -> None:
        """Keeps the runs that were unfinished and now are not, and then stamps the files afresh."""
        archive, spent = self._archive, []
        for stored, rows in self._doubted:
            runs = self.design.find(stored.cells, stored.seeds)
            spent.append(done := played.done[runs] & (runs >= 0) & stored.is_checkpoint)
            if done.any():
                finished = {name: played.columns[name][runs[done]] for name in [*rows, "status"]}
                archive.add(stored.cells[done], stored.seeds[done], finished)
        archive.flush()
        for (stored, _), done in zip(self._doubted, spent, strict=True):
            archive.restamp(stored, done)
        archive.set_damaged_aside()

    def _runs_to_play(self) -> np.ndarray:
        """For each run of `design`, whether to play it."""
        design = self.design
        wanted, unproven = np.zeros((2, design.cells, len(design.seeds)), bool)
        is_ours = np.array([is_all_ours(family) for family in design.families])
        for stored, _ in self._doubted:
            is_doubted = self._archive.is_doubted(stored)
            cells, seeds = stored.cells[is_doubted], stored.seeds[is_doubted]
            runs, now = design.find(cells, seeds), self._archive.stamps.of(cells, seeds)
            is_upgrade = self._is_upgrade(stored.stamps[is_doubted], now)
            can_tell = stored.played >= design.log_every
            may_sample = is_ours[design.family_of[cells]] & is_upgrade & can_tell
            unproven.flat[runs] = True
            wanted.flat[runs[~may_sample]] = wanted.flat[runs[0]] = True
        return (wanted | (unproven & (unproven.cumsum(axis=1) <= SAMPLED_SEEDS))).reshape(-1)

    def _is_upgrade(self, then: np.ndarray, now: np.ndarray) -> np.ndarray:
        """For each run, whether it had these settings and arrays, under other versions."""
        inputs = then["inputs"]  # format 1 has none, but its configuration covers them
        has_inputs = (inputs == now["inputs"]) | (inputs == b"")
        return np.isin(then["program"], self._earlier) & has_inputs

    def _compare(self, cells: np.ndarray, seeds: np.ndarray, rows: Rows, played: int) -> None:
        design = self.design
        for i, run in enumerate(design.find(cells, seeds)):
            now = {name: values[i] for name, values in rows.items()}
            for stored, stored_rows, row in self._copies[run]:
                then = {name: values[row] for name, values in stored_rows.items()}
                if difference := self._difference(cells[i], then, now, min(stored.played, played)):
                    cell = design.name_of(cells[i])
                    which = f"seed {seeds[i]}" + f" of {cell}" * (cell != "{}")
                    file = stored.path.relative_to(stored.path.parents[1])
                    raise self._archive.folder.refusal(f"{which} in {file} {difference}")

    def _difference(self, cell: int, then: Rows, now: Rows, played: int) -> str:
        """In words, over the windows that both have completed; empty if they agree."""
        design = self.design
        names, stored_names = (sorted(rows.keys() - {"status"}) for rows in (now, then))
        if names != stored_names:
            return f"logs {stored_names}, not {names}"
        windows = design.windows if played == design.episodes else played // design.log_every
        is_float32 = design.families[design.family_of[cell]].is_float32
        tolerance = FLOAT32_TOLERANCE if is_float32 else TOLERANCE
        for name in names:
            old, new = then[name][:windows], now[name][:windows]
            if old.shape != new.shape:
                return "has another length"
            sizes = np.abs([old, now["returns"][:windows]])
            room = tolerance * sizes.max(initial=0, where=np.isfinite(sizes))
            differs = ~np.isclose(old, new, rtol=0, atol=room, equal_nan=True)
            if differs.any():
                episode = min((differs.argmax() + 1) * design.log_every, design.episodes)
                return f"has other {name} by episode {episode} when it is played again"
        if "status" in then and "status" in now and then["status"] != now["status"]:
            return "has another status when it is played again"
        return ""
