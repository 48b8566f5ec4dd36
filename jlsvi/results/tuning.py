"""Tune on some seeds, then evaluate on others."""

import dataclasses
import functools
import hashlib
import json
import os
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jlsvi import sweeps
from jlsvi.core import checks
from jlsvi.results import choices, selections, tables
from jlsvi.sweeps import grid as grids
from jlsvi.sweeps import hosts, outcome
from jlsvi.sweeps.dataset import MANIFEST
from jlsvi.sweeps.design import MAX_RUNS
from jlsvi.sweeps.folder import CLUTTER

# No count of seeds in a sweep reaches this far, so a later sweep is on other seeds by default.
FIRST_SEED = 1_000_000_000
TUNING, EVALUATION = "tuning", "evaluation"

Seeds = int | Sequence[int] | np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class Tuning:
    """What `tune` tried, and what it chose.

    Example:
        >>> import jlsvi
        >>> agents, env = {"ucb": jlsvi.lsvi_ucb()}, jlsvi.envs.river_swim()
        >>> tuning = jlsvi.tune(agents, env, grid={"beta": [0.0, 0.1, 10.0]}, episodes=200, seeds=4)
        >>> tuning.evaluate(seeds=4).seed.values.tolist()
        [0, 1, 2, 3]
    """

    dataset: xr.Dataset  # the runs behind the choice, with one `agent` for each setting
    _candidates: list[choices.Candidate]
    _chosen: xr.DataArray  # places in `_candidates`, by agent and environment
    _metric: str | None
    _per_env: bool
    _env: Any
    _options: dict[str, Any]  # of `sweep`
    _out: Path | None

    @property
    def agents(self) -> Any:
        """The agents at their best settings, for `sweep`; with `per_env`, by environment."""
        if not self._per_env:
            return self._named(self._for_all)
        return {where: self._named(chosen) for where, chosen in self._by_problem().items()}

    @property
    def labels(self) -> dict[str, list[str]]:
        """The chosen settings as `dataset` names them, by environment or under "all"."""
        chosen = self._by_problem() if self._per_env else {"all": self._for_all}
        return {where: [self._candidates[i].label for i in own] for where, own in chosen.items()}

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """A row for each environment, agent and setting, with `chosen` and any `edge`."""
        ds, dims = self.dataset, selections.row_dims(self.dataset)
        names = tables.metrics(ds, self._metric)
        score = tables.scores_by_metric(ds, names).transpose(*dims, "seed")
        owners = pd.factorize(np.array([str(x.owner) for x in self._candidates]))[0]
        place = xr.Variable("agent", np.arange(len(owners)))
        is_chosen = self._chosen.variable.isel(agent=owners) == place
        columns = {"metric": names, **tables.statistics(ds, score, 0.95), "chosen": is_chosen}
        table = tables.frame(ds, dims, columns | {"edge": place})
        rows = [self._candidates[i] for i in table.edge]
        table["edge"] = np.where(table.chosen, ["; ".join(row.edges) for row in rows], "")
        settings = pd.DataFrame([row.setting for row in rows])
        for key in settings:
            name = f"grid {key}" if key in table else key
            table.insert(list(table).index("metric"), name, settings[key])
        table["agent"] = [row.owner for row in rows]
        return table.drop(columns="agent") if rows[0].owner is None else table

    @property
    def notes(self) -> list[str]:
        """A line for each best value that lies at the edge of its grid."""
        found = defaultdict(list)
        by_label = {candidate.label: candidate for candidate in self._candidates}
        for where, labels in self.labels.items():
            for best in map(by_label.__getitem__, labels):
                for edge in best.edges:
                    found[best.owner, edge].append(where)
        return [
            f"the best setting{'' if owner is None else f' of {owner}'}"
            f"{' on ' + '; '.join(problems) if self._per_env else ''} lies at the edge of its "
            f"grid: {edge}, so widen the grid"
            for (owner, edge), problems in found.items()
        ]

    def evaluate(self, seeds: Seeds, **options: Any) -> xr.Dataset:
        """Sweeps the chosen agents on seeds that took no part in the choice.

        `options` replace those given to `tune`, such as `episodes`. If `tune` had an `out`, the
        result is saved there for `jlsvi.load`. Its attribute `tuned` names the chosen settings.
        """
        require_apart(self.dataset.seed.values, seeds)
        if fixed := options.keys() & {"out", "grid", "coords"}:
            raise ValueError(f"evaluate has the {min(fixed)} that tune was given; leave it out")
        options = self._options | options | {"seeds": seeds}
        if self._per_env:
            ds = self._played_apart(options)
        else:
            ds = self._played(self._for_all, self._env, options, "")
        ds.attrs["tuned"] = json.dumps(self.labels)
        if self._out:
            with hosts.together():
                if hosts.is_leader():
                    outcome.save(self._out, ds)
        return ds

    def __repr__(self) -> str:
        return f"Tuning, which chose:\n{self.table[self.table.chosen].to_string(index=False)}"

    @property
    def _problems(self) -> xr.Dataset:
        """The choices, labelled by environment and by any of its arguments."""
        coords = self.dataset.drop_dims(["agent", "seed", "episode"]).coords
        attrs = {key: x for key, x in self.dataset.attrs.items() if key == selections.UNUSED["env"]}
        return xr.Dataset({"chosen": self._chosen}, coords, attrs)

    @property
    def _for_all(self) -> np.ndarray:
        return self._chosen.values.reshape(len(self._chosen), -1)[:, 0]

    def _by_problem(self) -> dict[str, np.ndarray]:
        dims = list(map(str, self._chosen.dims[1:]))
        return {
            tables.describe(selections.labels(part, dims)): part.chosen.values
            for part in selections.split(self._problems, dims)
        }

    def _named(self, chosen: np.ndarray) -> Any:
        agents = {self._candidates[i].owner: self._candidates[i].agent for i in chosen}
        return agents.get(None, agents)

    def _played(self, chosen: np.ndarray, env: Any, options: dict, where: str) -> xr.Dataset:
        """The folder knows an agent by its setting, so a new choice is no change of meaning."""
        best = [self._candidates[i] for i in chosen]
        digest = hashlib.sha256(ascii(where).encode()).hexdigest()[:16]
        out = self._out and self._out / EVALUATION / digest
        ds = sweeps.sweep({x.label: x.agent for x in best}, env, out=out, **options)
        if best[0].owner is None:
            return ds.isel(agent=0, drop=True).assign_attrs(unused="{}")
        labels = grids.named_axis("agents", self._named(chosen)).labels
        unused = json.dumps({str(label): [] for label in np.asarray(labels)})
        return ds.assign_coords(agent=labels).assign_attrs(unused=unused)

    def _played_apart(self, options: dict[str, Any]) -> xr.Dataset:
        """One sweep for each environment, joined as if they had been one."""
        dims, played = list(map(str, self._chosen.dims[1:])), {}
        envs = grids.named_axis("env", self._env)
        axes = {"env": envs} | grids.grid_axes(options["grid"], [], envs.values)[0]

        def joined(at: dict[str, int]) -> xr.Dataset:
            if len(at) < len(dims):
                dim = dims[len(at)]
                parts = [joined(at | {dim: i}) for i in range(self._chosen.sizes[dim])]
                return xr.concat(parts, dim, "all", "minimal", "override", join="exact")
            part = self._problems.isel(at)
            labels = selections.labels(part, dims)
            if (where := tables.describe(labels)) not in played:
                grid = {key: {"": axes[key].values[at[key]]} for key in labels if key != "env"}
                own = options | {"grid": grid, "coords": None}
                ds = self._played(part.chosen.values, envs.values[at.get("env", 0)], own, where)
                played[where] = ds.isel(dict.fromkeys(grid, 0), drop=True)
            return played[where]

        ds = joined({}).assign_coords(self._problems.coords).assign_attrs(self._problems.attrs)
        return ds.transpose("agent", *dims, ..., missing_dims="ignore")


def tune(
    agents: Any,
    env: Any,
    *,
    grid: Mapping[str, Any],
    episodes: int,
    seeds: Seeds,
    per_env: bool = False,
    metric: str | None = None,
    out: str | os.PathLike | None = None,
    **options: Any,
) -> Tuning:
    """Picks each agent's best setting, and warns if it lies at the edge of its grid.

    Args:
        agents: An agent, or a dict of them by label.
        env: As for `jlsvi.sweep`.
        grid: The values to try for each argument, in all agents that have it. A key that is an
            agent's label holds that agent's own grid. An argument of an `env` function is not
            tuned: each of its values is another environment.
        episodes: K.
        seeds: A list, or a count of seeds from 1,000,000,000 on, which no count in `sweep` reaches.
        per_env: Whether each environment gets its own choice. Otherwise one setting serves all,
            by its mean score once each environment's runs are scaled from worst to best.
        metric: The score, as for `jlsvi.summary`.
        out: A folder for the runs of both tuning and evaluation. The same call continues there.
        **options: Passed to `jlsvi.sweep`, such as `log_every`.

    Example:
        >>> import jlsvi
        >>> agents, env = {"ucb": jlsvi.lsvi_ucb()}, jlsvi.envs.river_swim()
        >>> grid = {"ucb": {"beta": [0.0, 0.1, 10.0]}}
        >>> tuning = jlsvi.tune(agents, env, grid=grid, episodes=200, seeds=4)
        >>> tuning.table.query("chosen").beta.tolist()
        [0.1]
    """
    tried, env_grid = choices.candidates(agents, grid, grids.named_axis("env", env).values)
    if metric is not None:
        checks.choice("metric", metric, tables.METRICS)
    if metric == "regret" and not options.get("regret", True):
        raise ValueError("metric is regret, but regret is off; choose another, or turn it on")
    folder = None if out is None else _own_folder(out)
    options |= {"episodes": episodes, "grid": env_grid}
    ds = sweeps.sweep(
        {candidate.label: candidate.agent for candidate in tried},
        env,
        seeds=seed_list(seeds, FIRST_SEED),
        out=folder and folder / TUNING,
        **options,
    )
    per_env = bool(per_env) and len(selections.settings(ds)) > 1
    chosen = choices.choose(ds, [candidate.owner for candidate in tried], metric, per_env)
    tuning = Tuning(ds, tried, chosen, metric, per_env, env, options, folder)
    for note in tuning.notes:
        warnings.warn(note, stacklevel=2)
    return tuning


def seed_list(seeds: Any, first: int) -> np.ndarray:
    """The seeds of a list, or those of a count that starts at `first`."""
    if np.ndim(seeds):
        return grids.seed_list(seeds)
    grids.at_most("seeds", count := checks.count("seeds", seeds), MAX_RUNS)
    return first + np.arange(count)


def require_apart(tuning_seeds: Any, evaluation_seeds: Any) -> None:
    """Refuses to score a choice on a seed that helped to make it."""
    both = np.intersect1d(seed_list(tuning_seeds, FIRST_SEED), seed_list(evaluation_seeds, 0))
    if both.size:
        raise ValueError(
            f"seed {both[0]} would serve for both tuning and evaluation; keep them apart"
        )


def is_tuned(folder: Path) -> bool:
    """Whether this is the `out` of `tune`."""
    return (folder / TUNING).is_dir() and not (folder / MANIFEST).exists()


def _own_folder(out: Any) -> Path:
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise ValueError(f"out must be the path of a folder, not {out!r}")
    folder = Path(out).expanduser()
    others = [x for x in folder.glob("*") if not any(map(x.match, CLUTTER))]
    if folder.is_file() or (others and not is_tuned(folder)):
        raise ValueError(f"out is {folder}, which holds something else; give a new or empty folder")
    return folder
