"""The settings that tuning tries, and the choice among them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jlsvi.core import checks
from jlsvi.results import estimates, selections, tables
from jlsvi.sweeps import grid as grids
from jlsvi.sweeps.sources import parameters_of


class Candidate(NamedTuple):
    """An agent at one point of its grid."""

    owner: Any  # the label of the agent that it is a setting of; None for a lone one
    agent: Any
    setting: dict[str, Any]
    edges: list[str]  # such as "beta=1 is the highest tried"

    @property
    def label(self) -> str:
        """It names the setting, so it keeps its meaning however the grid grows."""
        owner = {} if self.owner is None else {"agent": self.owner}
        return tables.describe(owner | dict(sorted(self.setting.items())))


def candidates(agents: Any, grid: Any, envs: list[Any]) -> tuple[list[Candidate], dict[str, Any]]:
    """Each agent at each point of its grid, checked; and the keys that belong to `envs`."""
    if not isinstance(grid, Mapping):
        raise ValueError(f"grid must be a dict, such as {{'beta': [0.1, 0.3]}}, not {grid!r}")
    axis = grids.named_axis("agents", agents)
    given = dict(agents) if axis.labels is not None else {None: agents}
    own = {key: x for key, x in grid.items() if key in given and isinstance(x, Mapping)}
    common = {key: x for key, x in grid.items() if key not in own}
    of_agents = dict.fromkeys(key for x in given.values() for key in grids.arguments_of(x))
    of_envs = [key for env in envs for key in parameters_of(env) if key not in of_agents]
    for key in common:
        if key in given and key not in of_agents:
            raise ValueError(f"grid[{key!r}] must be that agent's own grid, a dict of lists")
        labels = [str(label) for label in given if label is not None]
        checks.choice("grid key", key, [*labels, *of_agents, *of_envs])
    found: list[Candidate] = []
    for owner, agent in given.items():
        keys = {key: x for key, x in common.items() if key in grids.arguments_of(agent)}
        try:
            found += _settings(owner, agent, keys | dict(own.get(owner, {})), len(found))
        except ValueError as error:
            raise ValueError(str(error) if owner is None else f"{owner}: {error}") from None
    if not any(candidate.setting for candidate in found):
        raise ValueError("grid holds no argument of an agent, so there is nothing to tune")
    if len({candidate.label for candidate in found}) < len(found):
        raise ValueError("two settings have one label; rename an agent, or space the values out")
    return found, {key: x for key, x in common.items() if key in of_envs}


def _settings(owner: Any, agent: Any, grid: dict[str, Any], earlier: int) -> list[Candidate]:
    axes, arguments = grids.grid_axes(grid, [agent], [])
    count = earlier + grids.count_points(axes, arguments["agent"])
    grids.at_most("agents × grid points", count, grids.MAX_SETTINGS)
    labels = {key: axis.labels.tolist() for key, axis in axes.items() if axis.labels is not None}
    labels = {key: [x if x == x else None for x in own] for key, own in labels.items()}
    edges = {key: _edges(key, own) for key, own in labels.items()}
    found = []
    for point, made in grids.settings(agent, axes):
        setting = {key: labels[key][i] for key, i in zip(axes, point, strict=True)}
        at_edges = [edges[key][x] for key, x in setting.items() if x in edges[key]]
        found.append(Candidate(owner, made, setting, at_edges))
    return found


def _edges(key: str, values: list[Any]) -> dict[Any, str]:
    """The outermost of several numbers, in words. No rate or scale goes below zero."""
    numbers = [x for x in values if type(x) in (int, float)]
    if len(numbers) < 2:
        return {}
    ends = {min(numbers): "lowest", max(numbers): "highest"}
    return {x: f"{key}={tables.shown(x)} is the {end} tried" for x, end in ends.items() if x}


def choose(ds: xr.Dataset, owners: list[Any], metric: str | None, per_env: bool) -> xr.DataArray:
    """For each owner and environment, the place along `agent` of its best setting.

    A setting with fewer failed runs always wins, since the mean of the others flatters it.
    """
    problems = [dim for dim in selections.settings(ds) if dim != "agent"]
    ds = ds.transpose("agent", *problems, ...)
    tables.require_scored(ds, metric)
    loss = tables.losses_of(ds, metric).transpose(*ds.status.dims)
    failed, is_distinct = ds.status.values != 0, selections.distinct(ds, problems)
    chosen = []
    for owner in dict.fromkeys(owners):
        own = np.flatnonzero([other == owner for other in owners])
        if failed[own].all():
            raise ValueError(f"every run of {owner or 'the agent'} failed; see the warning")
        counts, means = failed[own].sum(-1), _scaled_means(loss.values[own])
        if not per_env:
            counts, means = (x[:, is_distinct].sum(-1) for x in (counts, means))
        best = own[np.lexsort((means, counts), axis=0)[0]]
        chosen.append(np.broadcast_to(best, is_distinct.shape))
    return xr.DataArray(np.array(chosen), dims=["agent", *problems])


def _scaled_means(loss: np.ndarray) -> np.ndarray:
    """From `[setting, ..., seed]`, with 0 for each environment's best run and 1 for its worst."""
    best, worst = np.fmin.reduce(loss, axis=(0, -1)), np.fmax.reduce(loss, axis=(0, -1))
    return np.nan_to_num(
        (estimates.mean(loss) - best) / np.where(worst > best, worst - best, 1), nan=1
    )
