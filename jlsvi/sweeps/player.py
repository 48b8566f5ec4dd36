"""Takes a sweep's kernels through tracing and compilation, and has any set of runs played."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from jlsvi.sweeps import hosts
from jlsvi.sweeps.archive import Archive, Stored
from jlsvi.sweeps.batches import Program
from jlsvi.sweeps.dataset import Ledger
from jlsvi.sweeps.design import Design, Family
from jlsvi.sweeps.hardware import Hardware
from jlsvi.sweeps.kernel import Kernel
from jlsvi.sweeps.progress import Meter
from jlsvi.sweeps.replay import Replay
from jlsvi.sweeps.signals import Signals
from jlsvi.sweeps.workers import Workers, jobs_left


class Player(NamedTuple):
    """Every host makes the same calls. After a signal, no further trace or compilation begins."""

    kernels: list[Kernel]  # for each family
    hardware: Hardware
    signals: Signals
    progress: bool | None

    def digests(self) -> list[str]:
        """Of each family's program."""
        with hosts.together():
            found = [kernel.digest() for kernel in self.kernels if not self.signals.caught]
        self.signals.obey()
        return found

    def compiled(self, design: Design, table: Ledger, wanted: np.ndarray) -> list[Program]:
        """The programs of the runs that are true in `wanted`. `table` gets their variables."""
        with hosts.together():
            programs = self._compile(design, table, wanted)
        self.signals.obey()
        hosts.require_same([program.kernel.width for program in programs])
        return programs

    def play(
        self,
        programs: list[Program],
        table: Ledger,
        wanted: np.ndarray,
        archive: Archive | Replay | None,
        checkpoints: list[Stored],
    ) -> None:
        """Enters the runs that are true in `wanted` in every host's `table`."""
        design, before = programs[0].design, int(table.done.sum())
        jobs, saved = jobs_left(programs, wanted, checkpoints, self.hardware.devices)
        runs = before + sum(int(wanted[design.runs_of(x.family)].sum()) for x in programs)
        threads = self.hardware.threads_for(max(program.device_bytes for program in programs))
        unit = "stored episodes to check" if isinstance(archive, Replay) else "episodes"
        total, played = runs * design.episodes, before * design.episodes + saved
        with Meter(self.progress, total, played, unit) as meter:
            Workers(jobs, table, archive).finish(threads, meter, self.signals)
        table.share(np.flatnonzero(table.done & wanted))

    def _compile(self, design: Design, table: Ledger, wanted: np.ndarray) -> list[Program]:
        """Traces on this thread, under the caller's JAX settings, and compiles on all cores."""
        hardware = self.hardware
        needed = [
            (family, kernel, kernel.lower())
            for family, kernel in zip(design.families, self.kernels, strict=True)
            if wanted[design.runs_of(family)].any() and not self.signals.caught
        ]
        for *_, (_, advance) in needed:
            hardware.require_room_for_results(design, len(advance.out_info[1]))
            table.include(advance.out_info[1])

        def compiled(family: Family, kernel: Kernel, lowered: tuple[Any, Any]) -> Program:
            return Program(design, family, kernel, lowered[0].compile(), lowered[1].compile())

        def fitted(program: Program) -> Program:
            """Only the compiler knows how large a program's temporaries are."""
            while program.device_bytes > hardware.device_bytes and program.kernel.width > 1:
                narrower = program.kernel._replace(width=program.kernel.width // 2)
                program = compiled(program.family, narrower, narrower.lower())
            hardware.require_room(program.device_bytes, program.kernel.width)
            return program

        with ThreadPoolExecutor(hardware.cores) as pool:
            made = pool.map(lambda parts: None if self.signals.caught else compiled(*parts), needed)
            return [fitted(program) for program in made if program]
