"""Plays what is left of a sweep: a thread for each core, while the caller's thread watches."""

import itertools
import signal
import threading
import time
from collections.abc import Iterator
from concurrent import futures

import numpy as np

from jlsvi.sweeps import hosts
from jlsvi.sweeps.archive import Archive
from jlsvi.sweeps.batches import Batch
from jlsvi.sweeps.dataset import Ledger
from jlsvi.sweeps.progress import Meter
from jlsvi.sweeps.replay import Replay
from jlsvi.sweeps.schedule import Job, Lane
from jlsvi.sweeps.signals import Signals

CHECKPOINT_SECONDS = 30.0
WATCH_SECONDS = 0.2


class Workers:
    """The threads of one host."""

    def __init__(self, table: Ledger, archive: Archive | Replay | None):
        self._table, self._archive = table, archive
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._played = 0

    def finish(self, lanes: list[Lane], meter: Meter, signals: Signals) -> None:
        """Returns once every host is done. A signal or a fault on any host saves and stops all."""
        with signals.deferring(signal.SIGINT):
            with futures.ThreadPoolExecutor(len(lanes)) as pool:
                workers = [pool.submit(self._work, itertools.chain(*lane)) for lane in lanes]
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

    def _work(self, jobs: Iterator[Job]) -> None:
        try:
            try:
                while not self._stop.is_set() and (job := self._next_job(jobs)) is not None:
                    self._play(job.begin(self._archive))
            finally:
                if self._archive:
                    self._archive.flush()
        except BaseException:
            self._stop.set()
            raise

    def _next_job(self, jobs: Iterator[Job]) -> Job | None:
        with self._lock:
            return next(jobs, None)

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
