"""Takes a sweep's kernels through tracing and compilation, and has any set of runs played."""

from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from jlsvi.sweeps import hosts
from jlsvi.sweeps.archive import Archive
from jlsvi.sweeps.batches import Program, executable_of
from jlsvi.sweeps.dataset import Ledger
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.hardware import Hardware, kernel_for, shares_of
from jlsvi.sweeps.kernel import Kernel
from jlsvi.sweeps.progress import Meter
from jlsvi.sweeps.replay import Replay
from jlsvi.sweeps.schedule import Schedule
from jlsvi.sweeps.signals import Signals
from jlsvi.sweeps.stored import Stored
from jlsvi.sweeps.workers import Workers


class Player(NamedTuple):
    """Every host makes the same calls. After a signal, no further trace or compilation begins."""

    design: Design
    hardware: Hardware
    signals: Signals
    progress: bool | None
    batch_size: int | None
    saves: bool

    def kernels(self, asked: np.ndarray | None = None) -> list[Kernel]:
        """For each family, to play all of its runs or those that are true in `asked`."""
        design = self.design
        return [
            kernel_for(design, family, share, self.batch_size, self.saves, asked)
            for family, share in zip(design.families, shares_of(design, self.hardware), strict=True)
        ]

    def digests(self, kernels: list[Kernel], only: Container[int] | None = None) -> list[str]:
        """Of each family's program. They are empty for any that is not in `only`."""
        with hosts.together():
            found = [
                kernel.digest() if (only is None or i in only) and not self.signals.caught else ""
                for i, kernel in enumerate(kernels)
            ]
        self.signals.obey()
        return found

    def compiled(self, kernels: list[Kernel], table: Ledger, wanted: np.ndarray) -> list[Program]:
        """The programs of the runs that are true in `wanted`. `table` gets their variables."""
        with hosts.together():
            programs = self._compile(kernels, table, wanted)
        self.signals.obey()
        hosts.require_same([program.kernel.width for program in programs])
        return programs

    def play(
        self,
        programs: list[Program],
        table: Ledger,
        wanted: np.ndarray,
        archive: Archive | Replay | None,
        begun: list[Stored],
    ) -> None:
        """Enters the runs that are true in `wanted` in every host's `table`."""
        design, before = self.design, int(table.done.sum())
        schedule = Schedule(design, wanted, begun)
        runs = before + sum(int(wanted[design.runs_of(x.family)].sum()) for x in programs)
        unit = "stored episodes to check" if isinstance(archive, Replay) else "episodes"
        total, played = runs * design.episodes, before * design.episodes + schedule.saved
        with Meter(self.progress, total, played, unit) as meter:
            Workers(table, archive).finish(
                schedule.lanes(programs, self.hardware), meter, self.signals
            )
        table.share(np.flatnonzero(table.done & wanted))

    def _compile(self, kernels: list[Kernel], table: Ledger, wanted: np.ndarray) -> list[Program]:
        """Traces on this thread, under the caller's JAX settings, and compiles on all cores."""
        design, hardware = self.design, self.hardware
        programs = [
            Program(design, family, kernel, executable_of(kernel))
            for family, kernel in zip(design.families, kernels, strict=True)
            if wanted[design.runs_of(family)].any() and not self.signals.caught
        ]
        for program in programs:
            hardware.require_room_for_results(design, len(program.code.variables))
            table.include(program.code.variables)
        fresh = {program.code for program in programs if not program.code.device_bytes}
        with ThreadPoolExecutor(hardware.cores) as pool:
            list(pool.map(lambda code: self.signals.caught or code.compile(), fresh))
        return [self._fitted(program) for program in programs if program.code.device_bytes]

    def _fitted(self, program: Program) -> Program:
        """Only the compiler knows how large a program's temporaries are."""
        while program.code.device_bytes > self.hardware.device_bytes and program.kernel.width > 1:
            narrower = program.kernel._replace(width=program.kernel.width // 2)
            program = Program(self.design, program.family, narrower, executable_of(narrower))
            program.code.compile()
        self.hardware.require_room(program.code.device_bytes, program.kernel.width)
        return program
