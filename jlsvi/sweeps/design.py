"""Every run of a sweep, sorted into families that one compiled program can serve."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

import jax
import numpy as np

from jlsvi.core import checks
from jlsvi.running.runner import Runner
from jlsvi.sweeps import grid as grids
from jlsvi.sweeps.kernel import Blueprint
from jlsvi.sweeps.layout import Layout, split
from jlsvi.sweeps.outline import Outline
from jlsvi.sweeps.sources import Source

MAX_RUNS = 10_000_000
MAX_EPISODES = 2**31 - 1
MAX_MADE_ENVS = 10_000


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


class Design(Outline):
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
        coords: Any = None,
    ):
        episodes = checks.count("episodes", episodes)
        grids.at_most("episodes", episodes, MAX_EPISODES)
        log_every = min(checks.count("log_every", log_every), episodes)
        self.regret, self.diagnostics = bool(regret), diagnostics
        self.agents, self.envs = grids.named_axis("agent", agent), grids.named_axis("env", env)
        self.grid, arguments = grids.grid_axes(grid, self.agents.values, self.envs.values)
        self.axes = {"agent": self.agents, "env": self.envs, **self.grid}
        labels = {name: axis.labels for name, axis in self.axes.items()}
        coords = grids.further_labels(coords, labels)
        super().__init__(labels, arguments, np.zeros(0, int), episodes, log_every, coords)
        made = grids.count_points(self.grid, arguments["env"])
        if made > 1:
            grids.at_most("environments × their grid points", self.shape[1] * made, MAX_MADE_ENVS)
        settings = self.cells // self.shape[1] // made
        grids.at_most("agents × grid points", settings, grids.MAX_SETTINGS)
        is_list = isinstance(seeds, Sized) and getattr(seeds, "shape", None) != ()
        count = len(seeds) if is_list else checks.count("seeds", seeds)
        grids.at_most("agents × environments × grid points × seeds", self.cells * count, MAX_RUNS)
        self.seeds = grids.seed_list(seeds) if is_list else np.arange(count)
        self._first_cells, self.sources = zip(*self._sources(), strict=True)
        # For each cell that is run: its source, its family, and its row in `agent_leaves` there.
        self.env_of, self.family_of, self.setting_of = np.zeros((3, self.cells), np.int64)
        self.diagnostics_layout, self.diagnostics_arrays = split("diagnostics", diagnostics)
        self.families = self._families()

    def with_seeds(self, seeds: np.ndarray) -> "Design":
        """The same cells with other seeds."""
        other = copy.copy(self)
        other.seeds = seeds
        return other

    def with_episodes(self, episodes: int, log_every: int) -> "Design":
        """The same cells with runs of another length."""
        other = copy.copy(self)
        other.episodes, other.log_every = episodes, log_every
        other.families = [
            family._replace(blueprint=family.blueprint._replace(episodes=episodes))
            for family in self.families
        ]
        return other

    def runs_of(self, family: Family) -> np.ndarray:
        """A family's runs, with one row for each distinct environment."""
        runs = family.cells[..., None] * len(self.seeds) + np.arange(len(self.seeds))
        if family.is_drawn:
            return runs.swapaxes(1, 2).reshape(-1, family.cells.shape[1])
        return runs.reshape(len(runs), -1)

    def _sources(self) -> Iterator[tuple[Any, Source]]:
        """Each environment at each of its grid points, after its cell with the first agent."""
        for i, (name, env) in enumerate(entries("env", self.envs)):
            for point, values in grids.points(self.grid, self.arguments["env"][i]):
                title = f"{name}({grids.point_in_words(self.grid, point, values)})"
                cell = np.ravel_multi_index((0, i, *point), self.shape)
                yield cell, Source(title if values else name, env, values)

    def _families(self) -> list[Family]:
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
                cells = np.add.outer([self._first_cells[i] for i in envs], first_cells)
                self.env_of[cells] = np.array(envs)[:, None]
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


def _stacked(arrays: tuple[np.ndarray, ...]) -> np.ndarray:
    is_common = all(np.array_equal(array, arrays[0]) for array in arrays[1:])
    return arrays[0][None] if is_common else np.stack(arrays)
