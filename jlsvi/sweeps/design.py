"""Every run of a sweep, sorted into families that one compiled program can serve.

A *cell* is one agent, environment and grid point, and cells are numbered in the order of the
dataset's dimensions. Run `cell * len(seeds) + i` is that cell with the i-th seed. These numbers
hold for one call only: a folder knows a run by its cell's name and its seed.
"""

import contextlib
import copy
import functools
import inspect
import json
import math
import threading
from collections import defaultdict
from collections.abc import Sized
from typing import Any, NamedTuple

import jax
import numpy as np

from jlsvi.core import checks
from jlsvi.running.runner import Runner
from jlsvi.sweeps import grid as grids
from jlsvi.sweeps.kernel import Blueprint
from jlsvi.sweeps.layout import Layout, size_of, split

MAX_RUNS = 10_000_000
MAX_EPISODES = 2**31 - 1

# Drawn environments are kept up to this size. Beyond it they are drawn again when needed.
DRAWN_BYTES = 2**27

# The settings of JAX that bear on a draw. A worker's thread does not inherit the caller's.
DRAW_SETTINGS = (
    jax.enable_x64,
    jax.default_prng_impl,
    jax.threefry_partitionable,
    jax.default_matmul_precision,
    jax.default_device,
)


class Source:
    """One entry of `env`: an environment, or a function that draws one from each seed's key."""

    def __init__(self, name: str, env: Any):
        self.name, self.given = name, env
        self.is_drawn = callable(env) and not hasattr(env, "spec")
        self._settings = [(setting, setting.value) for setting in DRAW_SETTINGS]
        if self.is_drawn and not _takes_a_key(env):
            raise ValueError(
                f"{name} is a function, but not of one key; call it, or write lambda key: ..."
            )
        self.example = env(jax.random.key(0)) if self.is_drawn else env
        if not hasattr(self.example, "spec"):
            raise ValueError(
                f"{name} must be an environment, such as jlsvi.envs.river_swim(), or a function "
                f"from a key to one, but gives a {type(self.example).__name__}"
            )
        self.layout, self._arrays = split(name, self.example)
        room = DRAWN_BYTES // (size_of(self._arrays) + 4096)
        self._drawn_arrays = functools.lru_cache(max(room, 1))(self._drawn)
        self._lock = threading.Lock()

    def arrays(self, seed: int) -> list[np.ndarray]:
        """The leaves of a seed's environment."""
        if not (self.is_drawn and seed):
            return self._arrays
        with self._lock:  # a user's function need not be safe on several threads
            return self._drawn_arrays(seed)

    def _drawn(self, seed: int) -> list[np.ndarray]:
        with contextlib.ExitStack() as stack:
            for setting, value in self._settings:
                stack.enter_context(setting(value))
            layout, arrays = split(self.name, self.given(jax.random.key(seed)))
        if layout != self.layout:
            raise ValueError(
                f"{self.name} gave seed {seed} other shapes or static parts than seed 0; fix its "
                "sizes and max_successors, and define any feature function outside it"
            )
        return arrays


class Family(NamedTuple):
    """The cells whose agents have one layout, and whose environments have one too."""

    blueprint: Blueprint
    cells: np.ndarray  # [environments, settings]
    agent_leaves: list[np.ndarray]  # [settings, ...] each, or [1, ...] if all settings agree
    is_drawn: bool

    @property
    def is_float32(self) -> bool:
        """Whether its agents, or its environments, hold float32 numbers and no finer ones."""
        parts = (self.blueprint.agent, self.blueprint.env)
        kinds = [{leaf.dtype.name for leaf in part.leaves} for part in parts]
        return any("float32" in names and "float64" not in names for names in kinds)


class Design:
    """What `sweep` was asked for, checked."""

    def __init__(
        self,
        agent: Any,
        env: Any,
        episodes: Any,
        seeds: Any,
        grid: Any,
        regret: bool,
        log_every: Any,
        diagnostics: Any,
    ):
        self.episodes = checks.count("episodes", episodes)
        grids.at_most("episodes", self.episodes, MAX_EPISODES)
        self.log_every = min(checks.count("log_every", log_every), self.episodes)
        self.windows = -(-self.episodes // self.log_every)
        self.regret, self.diagnostics = bool(regret), diagnostics
        self.agents, self.envs = grids.named_axis("agent", agent), grids.named_axis("env", env)
        self.grid = grids.grid_axes(grid, self.agents.values)
        self.axes = {"agent": self.agents, "env": self.envs, **self.grid}
        self.shape = tuple(len(axis.values) for axis in self.axes.values())
        cells = math.prod(self.shape)
        grids.at_most("agents × grid points", cells // self.shape[1], grids.MAX_SETTINGS)
        is_list = isinstance(seeds, Sized) and getattr(seeds, "shape", None) != ()
        count = len(seeds) if is_list else checks.count("seeds", seeds)
        grids.at_most("agents × environments × grid points × seeds", cells * count, MAX_RUNS)
        self.seeds = grids.seed_list(seeds) if is_list else np.arange(count)
        self._seed_order = np.argsort(self.seeds)
        self.runs = cells * count
        self.sources = [Source(*entry) for entry in entries("env", self.envs)]
        self.env_of = np.unravel_index(np.arange(cells), self.shape)[1]
        self.family_of = np.zeros(cells, np.int64)
        self.setting_of = np.zeros(cells, np.int64)  # a cell's row in its family's `agent_leaves`
        self.diagnostics_layout, self.diagnostics_arrays = split("diagnostics", diagnostics)

    def with_seeds(self, seeds: np.ndarray) -> "Design":
        """The same cells with other seeds."""
        other = copy.copy(self)
        other.seeds, other.runs = seeds, len(self.env_of) * len(seeds)
        other._seed_order = np.argsort(seeds)
        return other

    def name_of(self, cell: int) -> str:
        """Its labels as JSON, less those that its agent ignores. No other cell bears on it."""
        point = dict(zip(self.axes, np.unravel_index(cell, self.shape), strict=True))
        labels = {
            name: _label(axis.labels[point[name]].item())
            for name, axis in self.axes.items()
            if axis.labels is not None and name not in self.unused[point["agent"]]
        }
        return json.dumps(labels, sort_keys=True, ensure_ascii=False)

    def cell_named(self, name: str) -> int:
        """The inverse of `name_of`, or -1 if this design has no such cell."""
        labels = json.loads(name)
        point = [
            places.get(labels[axis], 0) if axis in labels else 0
            for axis, places in self._places.items()
        ]
        cell = int(np.ravel_multi_index(point, self.shape))
        return cell if self.name_of(cell) == name else -1

    def runs_of(self, family: Family) -> np.ndarray:
        """A family's runs, with one row for each distinct environment."""
        runs = family.cells[..., None] * len(self.seeds) + np.arange(len(self.seeds))
        if family.is_drawn:
            return runs.swapaxes(1, 2).reshape(-1, family.cells.shape[1])
        return runs.reshape(len(runs), -1)

    def cells_and_seeds(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What these runs are, whichever seeds are asked for later."""
        cells, places = np.divmod(runs, len(self.seeds))
        return cells, self.seeds[places]

    def find(self, cells: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """The inverse of `cells_and_seeds`, with -1 for a seed that is not asked for."""
        order = self._seed_order
        places = order[np.searchsorted(self.seeds, seeds, sorter=order) % len(order)]
        return np.where(self.seeds[places] == seeds, cells * len(order) + places, -1)

    def stand_ins(self) -> np.ndarray:
        """For each cell, the one that is run for it: an agent ignores arguments that it lacks."""
        cells = np.arange(math.prod(self.shape)).reshape(self.shape)
        for i, unused in enumerate(self.unused):
            cells[i] = cells[i, :, *(slice(1 if name in unused else None) for name in self.grid)]
        return cells.reshape(-1)

    def unused_by_label(self) -> dict[str, list[str]]:
        """`unused`, for agents that have labels. A lone agent has every key."""
        labels = [] if self.agents.labels is None else self.agents.labels.tolist()
        return dict(zip(map(str, labels), self.unused, strict=False))

    @functools.cached_property
    def unused(self) -> list[list[str]]:
        """For each agent, the keys of the grid that it lacks."""
        known = map(grids.arguments_of, self.agents.values)
        return [[name for name in self.grid if name not in arguments] for arguments in known]

    @functools.cached_property
    def _places(self) -> dict[str, dict[Any, int]]:
        """Where each label stands on its axis."""
        return {
            name: {_label(x): i for i, x in enumerate(() if labels is None else labels.tolist())}
            for name, (_, labels) in self.axes.items()
        }

    @functools.cached_property
    def families(self) -> list[Family]:
        """Builds, and so checks, the agent of every grid point."""
        kinds_of_env: dict[tuple[Layout, bool], list[int]] = defaultdict(list)
        for i, source in enumerate(self.sources):
            kinds_of_env[source.layout, source.is_drawn].append(i)
        kinds_of_agent: dict[Layout, list[tuple[Any, list[np.ndarray]]]] = defaultdict(list)
        for i, (name, agent) in enumerate(entries("agent", self.agents)):
            for first, *_ in kinds_of_env.values():
                Runner(agent, self.sources[first].example, regret=self.regret)  # checks them
            for point, setting in grids.settings(agent, self.grid):
                layout, arrays = split(name, setting)
                cell = np.ravel_multi_index((i, 0, *point), self.shape)
                kinds_of_agent[layout].append((cell, arrays))
        families: list[Family] = []
        for agent_layout, members in kinds_of_agent.items():
            first_cells, arrays_of_each = zip(*members, strict=True)
            leaves = [_stacked(leaf) for leaf in zip(*arrays_of_each, strict=True)]
            for (env_layout, is_drawn), envs in kinds_of_env.items():
                cells = np.add.outer(np.array(envs) * math.prod(self.shape[2:]), first_cells)
                self.family_of[cells] = len(families)
                self.setting_of[cells] = np.arange(len(members))
                layouts = (agent_layout, env_layout, self.diagnostics_layout)
                blueprint = Blueprint(*layouts, self.regret, self.episodes, jax.enable_x64.value)
                families.append(Family(blueprint, cells, leaves, is_drawn))
        return families


def entries(name: str, axis: grids.Axis) -> list[tuple[str, Any]]:
    """Each value, and what a message calls it."""
    if axis.labels is None:
        return [(name, axis.values[0])]
    return [(f"{name}[{a!r}]", b) for a, b in zip(axis.labels.tolist(), axis.values, strict=True)]


def _label(value: Any) -> Any:
    """NaN stands for `None` among numbers, and equals nothing."""
    return None if value != value else value


def _takes_a_key(function: Any) -> bool:
    """Whether one argument will do, and would not land on one that has a number as its default."""
    signature = inspect.signature(function)
    try:
        (name,) = signature.bind(None).arguments
    except TypeError:
        return False
    return not isinstance(signature.parameters[name].default, int | float)


def _stacked(arrays: tuple[np.ndarray, ...]) -> np.ndarray:
    is_common = all(np.array_equal(array, arrays[0]) for array in arrays[1:])
    return arrays[0][None] if is_common else np.stack(arrays)
