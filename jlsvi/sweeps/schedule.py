"""Cuts what is left of a sweep into batches, and deals them to hosts and to their threads."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jlsvi.sweeps.batches import Batch, Program
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.hardware import Hardware
from jlsvi.sweeps.stored import Stored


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


# The queues that one thread empties, in order. Other threads may draw on them too.
Lane = list[Iterator[Job]]


class Schedule:
    """The runs that are true in `left`, some of which have `begun` in files, furthest first."""

    def __init__(self, design: Design, left: np.ndarray, begun: list[Stored]):
        self._left, self._begun = left, begun
        self._source = np.full(len(left), -1)  # each run's place in `begun`
        # Runs that are equally far on may share a batch, whichever files hold them.
        self._stages: dict[tuple[int, str], list[int]] = defaultdict(list)
        for i, stored in enumerate(begun):
            runs = design.find(stored.cells, stored.seeds)
            self._source[runs[(runs >= 0) & (self._source[runs] < 0)]] = i
            self._stages[stored.played, stored.state_program].append(i)

    @property
    def saved(self) -> int:
        """The episodes that those runs have played already."""
        played = np.array([*(stored.played for stored in self._begun), 0])
        return int(played[self._source[self._left]].sum())

    def lanes(self, programs: list[Program], hardware: Hardware) -> list[Lane]:
        """This host's share, by thread. Each group of devices has threads of its own."""
        alone, apart, spread = (list[Program]() for _ in range(3))
        for program in programs:
            kind = spread if program.kernel.mesh == hardware.mesh else apart
            (alone if program.kernel.blueprint.calls_host else kind).append(program)
        hosts, by_mesh = len(hardware.devices), defaultdict(list)
        for job in self._jobs(apart, (apart[0].kernel.mesh.size,) * hosts) if apart else ():
            by_mesh[job.program.kernel.mesh].append(job)
        threads = hardware.threads_for(max(program.code.device_bytes for program in programs))
        lanes: list[Lane] = [[x] for x in map(iter, by_mesh.values()) for _ in range(threads)]
        lanes = lanes or [[] for _ in range(threads)]
        common = self._jobs(spread, hardware.devices)
        for lane in lanes[:threads]:
            lane.append(common)
        lanes[0].insert(0, self._jobs(alone, (1,) * hosts))
        return lanes

    def _jobs(self, programs: list[Program], devices: tuple[int, ...]) -> Iterator[Job]:
        """Hosts take batches in turn, each as large as its `devices` allow.

        Only whole batches are ever saved, so the rest fall into the same batches as before, and
        round as they would have.
        """
        turns = itertools.cycle(enumerate(devices))
        for places in [*self._stages.values(), [-1]] if programs else ():
            wanted = self._left & np.isin(self._source, places)
            for program in programs:
                for runs in program.groups(wanted):
                    while len(runs):
                        host, count = next(turns)
                        batch, runs = np.split(runs, [count * program.kernel.width])
                        if host == jax.process_index():
                            files = set(self._source[batch].tolist()) - {-1}
                            yield Job(program, batch, [self._begun[i] for i in sorted(files)])
