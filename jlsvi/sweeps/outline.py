"""The labels of a sweep, which are all that it takes to number, name and lay out its runs.

A *cell* is one agent, environment and grid point, and cells are numbered in the order of the
dataset's dimensions. Run `cell * len(seeds) + i` is that cell with the i-th seed. These numbers
hold for one call only: a folder knows a run by its cell's name and its seed.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

# The dimensions whose entries have arguments. A grid key sets those of one or the other.
OWNERS = ("agent", "env")


@dataclasses.dataclass
class Outline:
    """A sweep without its agents and environments."""

    labels: dict[str, np.ndarray | None]  # of `OWNERS`, None for a lone one, and of each grid key
    arguments: dict[str, list[list[str]]]  # for each of `OWNERS`, those of each entry
    seeds: np.ndarray
    episodes: int
    log_every: int
    coords: dict[str, tuple[str, Any]]  # further labels, each along one dimension

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the cells."""
        return tuple(1 if labels is None else len(labels) for labels in self.labels.values())

    @property
    def cells(self) -> int:
        """How many there are, repeats included."""
        return math.prod(self.shape)

    @property
    def runs(self) -> int:
        """How many there are, repeats included."""
        return self.cells * len(self.seeds)

    @property
    def windows(self) -> int:
        """The points that a run logs."""
        return -(-self.episodes // self.log_every)

    @property
    def dimensions(self) -> dict[str, np.ndarray]:
        """Those of the dataset, with their labels."""
        ends = np.minimum(np.arange(1, self.windows + 1) * self.log_every, self.episodes)
        named = {name: labels for name, labels in self.labels.items() if labels is not None}
        return named | {"seed": self.seeds, "episode": ends}

    def name_of(self, cell: int) -> str:
        """Its labels as JSON, less those that it ignores. No other cell bears on it."""
        point = dict(zip(self.labels, np.unravel_index(cell, self.shape), strict=True))
        heeded = self._heeded(point)
        return name_from(
            (name, labels[point[name]].item())
            for name, labels in self.labels.items()
            if labels is not None and name in heeded
        )

    def cell_named(self, name: str) -> int:
        """The inverse of `name_of`, or -1 if there is no such cell."""
        labels, point = json.loads(name), dict.fromkeys(self.labels, 0)

        def locate(names: Iterable[str]) -> bool:
            for axis in names:
                places = self._places.get(axis, {})
                if places or axis in labels:
                    if axis not in labels or labels[axis] not in places:
                        return False
                    point[axis] = places[labels[axis]]
            return True

        is_found = locate(OWNERS) and locate(self._heeded(point))
        return int(np.ravel_multi_index(list(point.values()), self.shape)) if is_found else -1

    def cells_and_seeds(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What these runs are, whichever seeds are asked for later."""
        cells, places = np.divmod(runs, len(self.seeds))
        return cells, self.seeds[places]

    def find(self, cells: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """The inverse of `cells_and_seeds`, with -1 for a cell or seed that is not asked for."""
        order = np.argsort(self.seeds, kind="stable")
        places = order[np.searchsorted(self.seeds, seeds, sorter=order) % len(order)]
        is_found = (self.seeds[places] == seeds) & (cells >= 0)
        return np.where(is_found, cells * len(order) + places, -1)

    def stand_ins(self) -> np.ndarray:
        """For each cell, the one that is run for it, as it ignores the arguments that it lacks."""
        cells, keys = np.arange(self.cells).reshape(self.shape), list(self.labels)[len(OWNERS) :]
        for axis, owner in enumerate(OWNERS):
            for entry, unused in zip(np.moveaxis(cells, axis, 0), self._unused(owner), strict=True):
                entry[:] = entry[:, *(slice(1 if key in unused else None) for key in keys)]
        return cells.reshape(-1)

    def unused_by_label(self, owner: str) -> dict[str, list[str]]:
        """For each agent, or each environment, the grid keys that only others of them have."""
        labels = self.labels[owner]
        names = [] if labels is None else labels.tolist()  # a lone one has every key
        return dict(zip(map(str, names), self._unused(owner), strict=False))

    @property
    def env_keys(self) -> list[str]:
        """The grid keys that only environments have."""
        of_agents, of_envs = (set().union(*self.arguments[owner]) for owner in OWNERS)
        return [key for key in self.labels if key in of_envs - of_agents]

    def _unused(self, owner: str) -> list[list[str]]:
        entries = self.arguments[owner]
        keys = [key for key in self.labels if any(key in names for names in entries)]
        return [[key for key in keys if key not in names] for names in entries]

    def _heeded(self, point: dict[str, Any]) -> set[str]:
        """The dimensions, present or not, that would bear on this point's agent and environment."""
        return set(OWNERS).union(*(self.arguments[owner][point[owner]] for owner in OWNERS))

    @functools.cached_property
    def _places(self) -> dict[str, dict[Any, int]]:
        """Where each label stands on its axis."""
        return {
            name: {_label(x): i for i, x in enumerate(labels.tolist())}
            for name, labels in self.labels.items()
            if labels is not None
        }


def name_from(labels: Iterable[tuple[str, Any]]) -> str:
    """The name of the cell that has these labels along these dimensions."""
    return json.dumps({name: _label(x) for name, x in labels}, sort_keys=True, ensure_ascii=False)


def _label(value: Any) -> Any:
    """NaN stands for `None` among numbers, and equals nothing."""
    return None if value != value else value
