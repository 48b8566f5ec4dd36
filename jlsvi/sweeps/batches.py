"""A family's compiled programs, and the batches of runs that are fed to them."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jlsvi.kernels import devices
from jlsvi.kernels.precision import float64_scope
from jlsvi.running.saving import flatten_arrays, unflatten_arrays
from jlsvi.sweeps import sums
from jlsvi.sweeps.dataset import Rows
from jlsvi.sweeps.design import Design, Family
from jlsvi.sweeps.kernel import LOG_ROWS, Kernel, Leaves, Paused
from jlsvi.sweeps.memo import remembered

# How long one compiled call should take. A stop waits for it; no result depends on it.
STRETCH_SECONDS = 0.5


class Snapshot(NamedTuple):
    """Unfinished runs, a row each."""

    played: int
    logs: Rows  # of the windows begun
    state: Any  # arrays by their paths, or as a list if they are known to be in the right order


class Executable:
    """A kernel's two programs: lowered at once, and compiled later, on any thread."""

    start: jax.stages.Compiled
    advance: jax.stages.Compiled
    device_bytes = 0  # what a running batch takes on each device, once compiled
    pace = 1  # episodes that one call can play in time, as last measured

    def __init__(self, kernel: Kernel):
        self._lowered = kernel.lower()
        self._options = devices.COMPILER_OPTIONS.get(kernel.mesh.devices.flat[0].platform)
        # A compiled program with ordered effects cannot give these.
        self.shapes, logs, _ = self._lowered[1].out_info
        self.variables = list(logs)

    def compile(self) -> None:
        """Does nothing the second time."""
        if not self.device_bytes:
            self.start, self.advance = (lowered.compile(self._options) for lowered in self._lowered)
            use: Any = self.advance.memory_analysis()
            held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
            self.device_bytes = held + use.temp_size_in_bytes


executable_of = remembered(Executable)


@dataclasses.dataclass
class Program:
    """A family's kernel, compiled."""

    design: Design
    family: Family
    kernel: Kernel
    code: Executable
    _placed: tuple[Any, Leaves] | None = None

    @property
    def mixes_envs(self) -> bool:
        """Whether one batch may hold several environments."""
        return len(self.family.agent_leaves) in self.kernel.own

    def groups(self, wanted: np.ndarray) -> Iterator[np.ndarray]:
        """The family's runs that are true in `wanted`, in sets whose runs may share a batch."""
        by_env = self.design.runs_of(self.family)
        by_env = by_env.reshape(1, -1) if self.mixes_envs else by_env
        for runs in by_env[wanted[by_env].any(axis=1)]:
            yield runs[wanted[runs]]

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

    def __init__(self, program: Program, runs: np.ndarray, saved: Snapshot | None = None):
        """Starts `runs`, or takes them up from where they were saved."""
        self.program, self.runs, self.played = program, runs, saved.played if saved else 0
        places = np.minimum(np.arange(program.kernel.size), len(runs) - 1)
        self._inputs = program.inputs(runs[places])
        self._logs = {
            n: np.zeros((len(runs), program.design.windows)) for n in program.code.variables
        }
        self._paused = self._restored(saved, places) if saved else program.code.start(*self._inputs)

    @property
    def is_finished(self) -> bool:
        """Whether all episodes have been played."""
        return self.played == self.program.design.episodes

    def play(self) -> int:
        """Plays on for a moment, and returns how many episodes that was, over all runs."""
        code, design = self.program.code, self.program.design
        window = self.played // design.log_every
        room = (window + LOG_ROWS) * design.log_every
        count = min(self.played + code.pace, room, design.episodes) - self.played
        stretch = np.array([self.played, count, design.log_every], np.int32)
        began = time.perf_counter()
        self._paused, logs, _ = code.advance(*self._inputs, self._paused, stretch)
        self.played += count
        touched = self._windows_begun - window
        for name, log in logs.items():
            fresh = sums.value(log)[: len(self.runs), :touched]
            self._logs[name][:, window : window + touched] = fresh
        in_time = int(count * STRETCH_SECONDS / (time.perf_counter() - began))
        if count == code.pace or in_time < count:  # a short remainder says little of the pace
            code.pace = max(min(in_time, 16 * count), 1)
        return count * len(self.runs)

    def results(self) -> Rows:
        """The rows of finished runs."""
        return self._logs | {
            "status": np.asarray(self._paused.carry.status)[: len(self.runs)].copy()
        }

    def snapshot(self) -> Snapshot:
        """All that it takes to go on later."""
        logs = {name: log[:, : self._windows_begun] for name, log in self._logs.items()}
        return Snapshot(self.played, logs, self.states())

    def states(self) -> Rows:
        """The arrays of each run's state."""
        state = flatten_arrays(self._paused.carry)
        return {name: array[: len(self.runs)] for name, array in state.items()}

    @float64_scope()
    def _restored(self, saved: Snapshot, places: np.ndarray) -> Paused:
        """Each device is sent its own runs, as none may have room for them all."""
        kernel, like = self.program.kernel, self.program.code.shapes
        for name, log in saved.logs.items():
            self._logs[name][:, : log.shape[1]] = log
        shapes, structure = jax.tree.flatten(like.carry)
        narrow = [jax.ShapeDtypeStruct((kernel.width, *x.shape[1:]), x.dtype) for x in shapes]
        is_list = isinstance(saved.state, list)
        state = flatten_arrays(saved.state) if is_list else saved.state
        wanted = narrow if is_list else jax.tree.unflatten(structure, narrow)

        def piece(device: Any, rows: np.ndarray) -> list[jax.Array]:
            with jax.default_device(device):
                arrays = {name: array[rows] for name, array in state.items()}
                return jax.tree.leaves(unflatten_arrays(arrays, wanted))

        def so_far(name: str) -> Any:
            last = saved.logs[name][places, -1] if name in saved.logs else np.zeros(len(places))
            return jax.device_put(sums.of_value(last, like.returns), kernel.by_run)

        pieces = map(piece, kernel.mesh.devices.flat, places.reshape(-1, kernel.width))
        leaves = [
            jax.make_array_from_single_device_arrays(whole.shape, kernel.by_run, parts)
            for whole, *parts in zip(shapes, *pieces, strict=True)
        ]
        carry = jax.tree.unflatten(structure, leaves)
        return Paused(carry, so_far("cumulative_regret"), so_far("returns"))

    @property
    def _windows_begun(self) -> int:
        return -(-self.played // self.program.design.log_every)
