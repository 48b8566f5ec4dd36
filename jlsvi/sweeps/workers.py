"""Plays what is left of a sweep: a thread for each core, while the caller's thread watches."""

import contextlib
import itertools
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent import futures
from typing import Any, NamedTuple

import jax
import numpy as np

from jlsvi.sweeps import hosts
from jlsvi.sweeps.archive import Archive, Checkpoint
from jlsvi.sweeps.batches import Batch, Program
from jlsvi.sweeps.dataset import Table
from jlsvi.sweeps.progress import Meter

CHECKPOINT_SECONDS = 30.0
WATCH_SECONDS = 0.2


class Job(NamedTuple):
    """A batch that has yet to be finished."""

    program: Program
    runs: np.ndarray
    checkpoint: Checkpoint | None = None

    def begin(self) -> Batch:
        """The batch, as far on as it was saved."""
        if self.checkpoint is not None:
            try:
                saved = self.checkpoint.rows_of(self.runs)
                return Batch(self.program, self.runs, self.checkpoint.played, saved)
            except (ValueError, KeyError) as error:
                message = f"{self.checkpoint.path} cannot be used ({error}), so its runs start anew"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
        return Batch(self.program, self.runs)


def jobs_left(
    programs: list[Program], left: np.ndarray, checkpoints: list[Checkpoint]
) -> tuple[Iterator[Job], int]:
    """This host's share of the runs that are true in `left`, and the episodes that all have saved.

    Only whole batches are ever saved, so the rest fall into the same batches as before. That is
    what makes a resumed sweep bit-identical.
    """
    fresh, resumed, saved = left.copy(), [], 0
    for checkpoint in checkpoints:
        held = np.zeros_like(fresh)
        held[checkpoint.runs[checkpoint.runs >= 0]] = True
        held &= fresh
        fresh &= ~held
        saved += checkpoint.played * int(held.sum())
        resumed += [Job(p, runs, checkpoint) for p in programs for runs in p.cut(held)]
    jobs = itertools.chain(resumed, (Job(p, runs) for p in programs for runs in p.cut(fresh)))
    return itertools.islice(jobs, jax.process_index(), None, jax.process_count()), saved


class Crew:
    """The threads of one host."""

    def __init__(self, jobs: Iterator[Job], table: Table, archive: Archive | None):
        self._jobs, self._table, self._archive = jobs, table, archive
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._played = 0

    def finish(self, threads: int, meter: Meter) -> None:
        """Returns once every host is done. A signal or a fault on any host saves and stops all."""
        with _deferred_signals() as caught, futures.ThreadPoolExecutor(threads) as pool:
            workers = [pool.submit(self._work) for _ in range(threads)]
            try:
                stopped_by = self._watch(workers, caught, meter)
            finally:
                self._stop.set()
        with hosts.together():
            for worker in workers:
                worker.result()
        if stopped_by:
            raise self._interruption(stopped_by)

    def _watch(self, workers: list[futures.Future], caught: list[int], meter: Meter) -> int:
        while True:
            busy = futures.wait(workers, WATCH_SECONDS).not_done
            report = [self._played, len(busy), self._stop.is_set(), max(caught, default=0)]
            played, working, failed, signals = hosts.gather(np.array(report)).T
            meter.show(int(played.sum()))
            if failed.any() or signals.any():
                self._stop.set()
            if not working.any():
                return int(signals.max())
            if not busy:
                time.sleep(WATCH_SECONDS / 10)

    def _work(self) -> None:
        try:
            try:
                while not self._stop.is_set() and (job := self._next_job()) is not None:
                    self._play(job.begin())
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
                archive.checkpoint(batch.runs, batch.played, *batch.snapshot())
                last_saved = time.monotonic()
            if stopping:
                return
        rows = batch.results()
        self._table.add(batch.runs, rows)
        if archive:
            archive.add(batch.runs, rows)

    def _interruption(self, number: int) -> BaseException:
        message = f"the sweep was stopped by {signal.Signals(number).name}; " + (
            "its work is saved, so run it again to continue"
            if self._archive
            else "with out, it could have been continued"
        )
        if number == signal.SIGINT:
            return KeyboardInterrupt(message)
        print(message, file=sys.stderr, flush=True)
        if callable(theirs := signal.getsignal(number)):
            theirs(number, None)
        return SystemExit(128 + number)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM in a list, so that neither lands in the middle of a save."""
    caught: list[int] = []
    before: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                before[number] = signal.signal(number, lambda number, _: caught.append(number))
    try:
        yield caught
    finally:
        for kept, handler in before.items():
            signal.signal(kept, handler)
