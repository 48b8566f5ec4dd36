"""A family's compiled programs, and the batches of runs that are fed to them."""

import dataclasses
import functools
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jlsvi.precision import float64_scope
from jlsvi.saving import flatten_arrays, unflatten_arrays
from jlsvi.sweeps.dataset import Rows
from jlsvi.sweeps.design import Design, Family
from jlsvi.sweeps.kernel import LOG_ROWS, Kernel, Leaves, Paused

# How long one compiled call should take. A stop waits for it; no result depends on it.
STRETCH_SECONDS = 0.5


@dataclasses.dataclass
class Program:
    """A family's kernel, compiled."""

    design: Design
    family: Family
    kernel: Kernel
    start: jax.stages.Compiled
    advance: jax.stages.Compiled
    pace: int = 1  # episodes that one call can play in time, as last measured
    _placed: tuple[Any, Leaves] | None = None

    @property
    def variables(self) -> list[str]:
        """The names of what it logs."""
        return list(self.advance.out_info[1])

    @property
    def mixes_envs(self) -> bool:
        """Whether one batch may hold several environments."""
        return len(self.family.agent_leaves) in self.kernel.own

    @functools.cached_property
    def device_bytes(self) -> int:
        """What a running batch takes on each device."""
        use: Any = self.advance.memory_analysis()
        held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
        return held + use.temp_size_in_bytes

    def cut(self, wanted: np.ndarray) -> Iterator[np.ndarray]:
        """Batches of the family's runs that are true in `wanted`, always in the same order."""
        by_env = self.design.runs_of(self.family)
        by_env = by_env.reshape(1, -1) if self.mixes_envs else by_env
        for runs in by_env[wanted[by_env].any(axis=1)]:
            runs = runs[wanted[runs]]
            for first in range(0, len(runs), self.kernel.size):
                yield runs[first : first + self.kernel.size]

    @float64_scope()
    def inputs(self, runs: np.ndarray) -> tuple[Leaves, Leaves, jax.Array]:
        """The shared leaves, each run's own, and the seeds, on the devices."""
        design, kernel = self.design, self.kernel
        cells, seeds = design.cells_and_seeds(runs)
        settings, agent = design.setting_of[cells], self.family.agent_leaves
        own = {i: leaf[settings % len(leaf)] for i, leaf in enumerate(agent) if i in kernel.own}
        envs = list(
            zip(design.env_of[cells].tolist(), (seeds * self.family.is_drawn).tolist(), strict=True)
        )
        if self.mixes_envs:
            arrays = {env: design.sources[env[0]].arrays(env[1]) for env in dict.fromkeys(envs)}
            stacks = map(np.stack, zip(*(arrays[env] for env in envs), strict=True))
            own |= dict(enumerate(stacks, len(agent)))
        own, seeds = jax.device_put((own, seeds.astype(np.int32)), kernel.by_run)
        return self._shared(*envs[0]), own, seeds

    def _shared(self, env: int, seed: int) -> Leaves:
        """Batches come in order of environment, so the last one placed is mostly the one needed."""
        placed = self._placed
        if placed is None or (placed[0] != (env, seed) and not self.mixes_envs):
            agent = [leaf[0] for leaf in self.family.agent_leaves]
            leaves = agent + self.design.sources[env].arrays(seed) + self.design.diagnostics_arrays
            shared = {i: leaf for i, leaf in enumerate(leaves) if i not in self.kernel.own}
            placed = self._placed = (env, seed), jax.device_put(shared, self.kernel.everywhere)
        return placed[1]


class Batch:
    """Runs that are played in step. Copies of the last fill any empty places."""

    def __init__(self, program: Program, runs: np.ndarray, played: int = 0, saved: Any = None):
        """Starts `runs`, or takes them up after `played` episodes from a `snapshot`'s rows."""
        self.program, self.runs, self.played = program, runs, played
        places = np.minimum(np.arange(program.kernel.size), len(runs) - 1)
        self._inputs = program.inputs(runs[places])
        self._logs = {n: np.zeros((len(runs), program.design.windows)) for n in program.variables}
        if saved is None:
            self._paused: Paused = program.start(*self._inputs)
            return
        logs, state = saved
        for name, log in logs.items():
            self._logs[name][:, : log.shape[1]] = log
        state = {name: array[places] for name, array in state.items()}
        with float64_scope():
            paused = unflatten_arrays(state, program.start.out_info)
            self._paused = jax.device_put(paused, program.kernel.by_run)

    @property
    def is_finished(self) -> bool:
        """Whether all episodes have been played."""
        return self.played == self.program.design.episodes

    def play(self) -> int:
        """Plays on for a moment, and returns how many episodes that was, over all runs."""
        program, design = self.program, self.program.design
        window = self.played // design.log_every
        room = (window + LOG_ROWS) * design.log_every
        count = min(self.played + program.pace, room, design.episodes) - self.played
        stretch = np.array([self.played, count, design.log_every], np.int32)
        began = time.perf_counter()
        self._paused, logs = program.advance(*self._inputs, self._paused, stretch)
        self.played += count
        touched = self._windows_begun - window
        for name, log in logs.items():
            fresh = np.asarray(log)[: len(self.runs), :touched]
            self._logs[name][:, window : window + touched] = fresh
        in_time = int(count * STRETCH_SECONDS / (time.perf_counter() - began))
        if count == program.pace or in_time < count:  # a short remainder says little of the pace
            program.pace = max(min(in_time, 16 * count), 1)
        return count * len(self.runs)

    def results(self) -> Rows:
        """The rows of finished runs."""
        return self._logs | {
            "status": np.asarray(self._paused.carry.status)[: len(self.runs)].copy()
        }

    def snapshot(self) -> tuple[Rows, Rows]:
        """The logs so far, and the runs' states."""
        logs = {name: log[:, : self._windows_begun] for name, log in self._logs.items()}
        state = flatten_arrays(self._paused)
        return logs, {name: array[: len(self.runs)] for name, array in state.items()}

    @property
    def _windows_begun(self) -> int:
        return -(-self.played // self.program.design.log_every)
