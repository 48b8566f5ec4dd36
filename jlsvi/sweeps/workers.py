"""Plays what is left of a sweep: a thread for each core, while the caller's thread watches."""

import itertools
import signal
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from concurrent import futures
from typing import Any, NamedTuple

import jax
import numpy as np

from jlsvi.sweeps import hosts
from jlsvi.sweeps.archive import Archive
from jlsvi.sweeps.batches import Batch, Program
from jlsvi.sweeps.dataset import Ledger
from jlsvi.sweeps.progress import Meter
from jlsvi.sweeps.replay import Replay
from jlsvi.sweeps.signals import Signals
from jlsvi.sweeps.stored import Stored

CHECKPOINT_SECONDS = 30.0
WATCH_SECONDS = 0.2


class Job(NamedTuple):
    """A batch that has yet to be finished."""

    program: Program
    runs: np.ndarray
    files: list[Stored]  # that hold their states, if they have begun

    def begin(self, archive: Any) -> Batch:
        """The batch, as far on as it was saved. No other host reads the states of its runs."""
        if self.files:
            try:
                return Batch(self.program, self.runs, archive.snapshot(self.files, self.runs))
            except ValueError as error:
                message = f"{self.files[0].path} cannot be used ({error}), so its runs start anew"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
        return Batch(self.program, self.runs)


def jobs_left(
    programs: list[Program], left: np.ndarray, begun: list[Stored], devices: tuple[int, ...]
) -> tuple[Iterator[Job], int]:
    """This host's share of the runs that are true in `left`, and the episodes that all have saved.

    Hosts take batches in turn, each as large as its `devices` allow. Only whole batches are ever
    saved, so the rest fall into the same batches as before, and round as they would have.
    """
    turns = itertools.cycle(enumerate(devices))

    source = np.full(len(left), -1)  # each run's place in `begun`
    for i, stored in reversed(list(enumerate(begun))):
        runs = programs[0].design.find(stored.cells, stored.seeds)
        source[runs[runs >= 0]] = i

    def dealt(wanted: np.ndarray) -> Iterator[Job]:
        for program in programs:
            for runs in program.groups(wanted):
                while len(runs):
                    host, count = next(turns)
                    batch, runs = np.split(runs, [count * program.kernel.width])
                    if host == jax.process_index():
                        yield Job(program, batch, [begun[i] for i in set(source[batch]) if i >= 0])

    # Runs that are equally far on may share a batch, whichever files hold them.
    stages: dict[tuple[int, str], list[int]] = defaultdict(list)
    for i, stored in enumerate(begun):
        stages[stored.played, stored.state_program].append(i)
    saved = int(np.array([*(stored.played for stored in begun), 0])[source[left]].sum())
    sets = (left & np.isin(source, places) for places in [*stages.values(), [-1]])
    return itertools.chain.from_iterable(map(dealt, sets)), saved


class Workers:
    """The threads of one host."""

    def __init__(self, jobs: Iterator[Job], table: Ledger, archive: Archive | Replay | None):
        self._jobs, self._table, self._archive = jobs, table, archive
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._played = 0

    def finish(self, threads: int, meter: Meter, signals: Signals) -> None:
        """Returns once every host is done. A signal or a fault on any host saves and stops all."""
        with signals.deferring(signal.SIGINT):
            with futures.ThreadPoolExecutor(threads) as pool:
                workers = [pool.submit(self._work) for _ in range(threads)]
                try:
                    self._watch(workers, signals, meter)
                finally:
                    self._stop.set()
            with hosts.together():
                for worker in workers:
                    worker.result()

    def _watch(self, workers: list[futures.Future], signals: Signals, meter: Meter) -> None:
        while True:
            busy = futures.wait(workers, WATCH_SECONDS).not_done
            report = [self._played, len(busy), self._stop.is_set() or signals.caught]
            played, working, stopping = hosts.gather(np.array(report, np.int64)).T
            meter.show(int(played.sum()))
            if stopping.any():
                self._stop.set()
            if not working.any():
                return
            if not busy:
                time.sleep(WATCH_SECONDS / 10)

    def _work(self) -> None:
        try:
            try:
                while not self._stop.is_set() and (job := self._next_job()) is not None:
                    self._play(job.begin(self._archive))
            finally:
                if self._archive:
                    self._archive.flush()
        except BaseException:
            self._stop.set()
            raise

    def _next_job(self) -> Job | None:
        with self._lock:
            return next(self._jobs, None)

    def _play(self, batch: Batch) -> None:
        archive, last_saved = self._archive, time.monotonic()
        names = batch.program.design.cells_and_seeds(batch.runs)
        while True:
            played = batch.play()
            with self._lock:
                self._played += played
            if archive:
                archive.flush(only_if_due=True)
            if batch.is_finished:
                break
            stopping = self._stop.is_set()
            if archive and (stopping or time.monotonic() - last_saved >= CHECKPOINT_SECONDS):
                archive.checkpoint(*names, batch.snapshot())
                last_saved = time.monotonic()
            if stopping:
                return
        rows = batch.results()
        self._table.add(batch.runs, rows)
        if archive:
            archive.add(*names, rows, batch.states)
