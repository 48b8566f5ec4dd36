"""Finds out whether stored runs with other stamps are still what this sweep gives.

An edit may show only late, or only in one seed, so they are all played again, to the end. A sample
will do only if nothing but the libraries or the kind of device can have changed.
"""

from collections import defaultdict

import numpy as np

from jlsvi.sweeps.archive import Archive, Stored
from jlsvi.sweeps.batches import Snapshot
from jlsvi.sweeps.dataset import Ledger, Rows
from jlsvi.sweeps.description import is_all_ours
from jlsvi.sweeps.stamps import matching

# A sample holds this many seeds of each cell, and a run of each file.
SAMPLED_SEEDS = 4

# Relative to a run's largest values. Batches of other widths round differently.
TOLERANCE, FLOAT32_TOLERANCE = 1e-9, 1e-6


class Replay:
    """The doubts about an archive. While runs are replayed, it takes the archive's place."""

    def __init__(self, archive: Archive):
        self._archive = archive
        files = archive.survey()
        if not files:
            archive.folder.require_no_other_result(archive.stamps.programs)
        self._doubted = [
            (stored, rows)
            for stored in files
            if not matching(stored.stamps, archive.stamps.of(stored.cells, stored.seeds)).all()
            and (rows := archive.results(stored))
        ]
        seeds = np.concatenate([np.zeros(0, int), *(stored.seeds for stored, _ in self._doubted)])
        self.design = archive.design.with_seeds(np.unique(seeds))
        self._earlier = np.array(archive.folder.programs_of_other_versions(), bytes)
        self.wanted = self._runs_to_play()
        self._copies: dict[int, list[tuple[Stored, Rows, int]]] = defaultdict(list)
        for stored, rows in self._doubted:
            runs = self.design.find(stored.cells, stored.seeds)
            for row in np.flatnonzero(self.wanted[runs]).tolist():
                self._copies[runs[row]].append((stored, rows, row))

    def add(self, cells: np.ndarray, seeds: np.ndarray, rows: Rows) -> None:
        """Refuses finished runs that differ from the stored ones."""
        self._compare(cells, seeds, rows, self.design.episodes)

    def checkpoint(self, cells: np.ndarray, seeds: np.ndarray, snapshot: Snapshot) -> None:
        """The same for unfinished runs, so that a refusal need not wait for their end."""
        self._compare(cells, seeds, snapshot.logs, snapshot.played)

    def flush(self, only_if_due: bool = False) -> None:
        """Nothing is written until all runs have agreed."""

    def accept(self, played: Ledger) -> None:
        """Keeps the runs that were unfinished and now are not, and then stamps the files afresh."""
        archive, spent = self._archive, set()
        for stored, rows in self._doubted:
            runs = self.design.find(stored.cells, stored.seeds)
            done = played.done[runs]
            if stored.is_checkpoint:
                finished = {name: played.columns[name][runs[done]] for name in [*rows, "status"]}
                archive.add(stored.cells[done], stored.seeds[done], finished)
                if done.all():
                    spent.add(stored.path)
        archive.flush()
        for stored, _ in self._doubted:
            if stored.path in spent:
                stored.path.unlink(missing_ok=True)
            else:
                archive.restamp(stored)
        archive.set_damaged_aside()

    def _runs_to_play(self) -> np.ndarray:
        """For each run of `design`, whether to play it."""
        design = self.design
        wanted, unproven = np.zeros((2, len(design.env_of), len(design.seeds)), bool)
        is_ours = np.array([is_all_ours(family) for family in design.families])
        for stored, _ in self._doubted:
            runs = design.find(stored.cells, stored.seeds)
            now = self._archive.stamps.of(stored.cells, stored.seeds)
            may_sample = is_ours[design.family_of[stored.cells]] & self._is_upgrade(stored, now)
            is_doubted = ~matching(stored.stamps, now)
            unproven.flat[runs[is_doubted]] = True
            wanted.flat[runs[is_doubted & ~may_sample]] = wanted.flat[runs[is_doubted][0]] = True
        return (wanted | (unproven & (unproven.cumsum(axis=1) <= SAMPLED_SEEDS))).reshape(-1)

    def _is_upgrade(self, stored: Stored, now: np.ndarray) -> np.ndarray:
        """For each run, whether it had these settings and arrays, under other versions."""
        inputs = stored.stamps["inputs"]  # format 1 has none, but its configuration covers them
        has_inputs = (inputs == now["inputs"]) | (inputs == b"")
        can_tell = stored.played >= self.design.log_every
        return np.isin(stored.stamps["program"], self._earlier) & has_inputs & can_tell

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
