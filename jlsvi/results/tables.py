"""From the dataset of a sweep to a table. Failed runs are counted, and never averaged in."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jlsvi.core import checks
from jlsvi.core.text import printable
from jlsvi.results import estimates, selections

METRICS = {
    "regret": "cumulative regret",
    "return": "mean return",
    "final-return": "mean return in the last fifth",
}
SYMBOLS = {
    "beta": r"$\beta$",
    "epsilon": r"$\epsilon$",
    "sigma": r"$\sigma$",
    "ridge": r"$\lambda$",
    "discount": r"$\gamma$",
    "dim": "$d$",
    "horizon": "$H$",
}
_KEY = rf"(?<!\S)(?:{'|'.join(SYMBOLS)})(?==|$)"
_MATHEMATICS = r"\$[^$]+\$"
# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def summary(
    ds: xr.Dataset,
    metric: str | None = None,
    *,
    baseline: str | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """A table with a row for each environment, agent and setting of that agent in a sweep.

    Args:
        ds: From `jlsvi.sweep` or `jlsvi.load`, or any selection of it.
        metric: The score of a run: `"regret"`, cumulative at the last episode in `ds`;
            `"return"`, the mean over the episodes in `ds`; or `"final-return"`, the mean over the
            last fifth of the run up to there. By default, the first of regret, final return and
            return that each environment has.
        baseline: The agent that the others are compared with. By default, the first.
        confidence: The level of the intervals.

    Returns:
        A column for each dimension of the sweep, empty where the agent lacks that key, and then
        `metric`, `runs` (the healthy ones), `failed`, `mean`, the ends `low` and `high` of its t
        interval, and the interquartile mean `iqm`. With several agents, also `baseline` and the
        `difference` from it, seed by seed, with `difference_low` and `difference_high`. Along keys
        that an agent lacks, it meets the baseline's best setting, which `baseline_at` names.

    Example:
        >>> import jlsvi
        >>> agent, env = jlsvi.lsvi_ucb(), jlsvi.envs.river_swim()
        >>> ds = jlsvi.sweep(agent, env, episodes=50, seeds=4, grid={"beta": [0.1, 1.0]})
        >>> jlsvi.summary(ds)[["beta", "runs", "failed"]].values.tolist()
        [[0.1, 4.0, 0.0], [1.0, 4.0, 0.0]]
    """
    ds = selections.checked(ds)
    reference = baseline_of(ds, baseline)
    dims, names = selections.row_dims(ds), metrics(ds, metric)
    score = scores_by_metric(ds, names).transpose(*dims, "seed")
    columns = {"metric": names, **statistics(ds, score, confidence)}
    if reference is not None:
        columns |= _differences(ds, score, names, reference, confidence)
    table = frame(ds, dims, columns)
    if "baseline_at" in table and not table.baseline_at.any():
        del table["baseline_at"]
    table.attrs["env_keys"] = selections.env_keys(ds)
    return table


def baseline_of(ds: xr.Dataset, baseline: str | None) -> int | None:
    """The position of the agent that the others are compared with, if there are others."""
    agents = [str(label) for label in ds.agent.values] if "agent" in ds.dims else []
    if baseline is None:
        return 0 if len(agents) > 1 else None
    if len(agents) < 2:
        raise ValueError("baseline needs a sweep of several agents; leave it out")
    return agents.index(checks.choice("baseline", baseline, agents))


def statistics(ds: xr.Dataset, score: xr.DataArray, confidence: float) -> dict[str, Any]:
    """The columns that describe the scores of each setting. Seeds are the last dimension."""
    return {
        "runs": score.count("seed"),
        "failed": (ds.status != 0).sum("seed"),
        **estimates.interval(score.values, confidence)._asdict(),
        "iqm": estimates.interquartile_mean(score.values),
    }


def _differences(
    ds: xr.Dataset, score: xr.DataArray, names: xr.DataArray, reference: int, confidence: float
) -> dict[str, Any]:
    """From the baseline at the same grid point, and at its best along keys that an agent lacks."""
    baseline, unused = score.isel(agent=reference), selections.unused_by(ds, "agent")
    means = baseline.isel(seed=0, drop=True).copy(data=estimates.mean(baseline.values))
    loss = losses(means, names).fillna(np.inf)
    has = [key for key in means.dims if key not in unused.get(str(baseline.agent.item()), ())]
    groups = defaultdict(list)  # of the agents that lack the same keys
    for i, agent in enumerate(ds.agent.values):
        groups[tuple(key for key in has if key in unused.get(str(agent), ()))].append(i)
    other = score.variable.copy()
    words = xr.Variable(score.dims[:-1], np.full(score.shape[:-1], "", object))
    for keys, agents in groups.items():
        best: Any = loss.argmin(keys) if keys else {}
        met = baseline.isel(best)
        other[{"agent": agents}] = met.variable
        if keys:
            words[{"agent": agents}] = _in_words({key: met[key].variable for key in keys})
    gaps = estimates.interval(score.values - other.values, confidence)
    return {
        "baseline": baseline.agent.item(),
        "baseline_at": words,
        **dict(zip(("difference", "difference_low", "difference_high"), gaps, strict=True)),
    }


def _in_words(where: Mapping[Any, xr.Variable]) -> xr.Variable:
    each = np.vectorize(lambda *at: describe(dict(zip(where, at, strict=True))), [object])
    return xr.apply_ufunc(each, *where.values())


def frame(ds: xr.Dataset, dims: Sequence[str], columns: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each distinct setting along `dims`: its labels, and then the `columns`.

    A column is laid out as `dims` are, or names its dimensions. A key that an agent lacks is empty.
    """
    sizes, kept = {dim: ds.sizes[dim] for dim in dims}, selections.distinct(ds, dims)

    def flat(values: Any) -> pd.Series:
        if isinstance(values, xr.DataArray | xr.Variable):
            values = xr.as_variable(values).set_dims(sizes).values
        values = np.broadcast_to(values, kept.shape)[kept]
        if values.dtype.kind in "OU":
            values = [printable(x) if isinstance(x, str) else x for x in values.tolist()]
        return pd.Series(values)

    labels = {}
    for dim in dims:
        own, is_lacked = flat(ds[dim]), flat(selections.lacks(ds, dim, dims))
        if is_lacked.any() and own.dtype.kind in "bi":  # NaN would make these labels floats
            own = own.convert_dtypes()
        labels[f"grid {dim}" if dim in columns else dim] = own.mask(is_lacked)
    return pd.DataFrame(labels | {name: flat(values) for name, values in columns.items()})


def write_csv(table: pd.DataFrame, path: str | os.PathLike) -> None:
    """Saves a table in UTF-8. Text that a spreadsheet would run gets an apostrophe in front.

    Example:
        >>> import jlsvi, pandas, pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "table.csv")
        ...     jlsvi.results.write_csv(pandas.DataFrame({"agent": ["=1"]}), path)
        ...     path.read_text("utf-8-sig").split()
        ['agent', "'=1"]
    """

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        return f"'{cell}" if is_formula else cell

    table.map(as_text).rename(columns=as_text).to_csv(path, index=False)


def scores(ds: xr.Dataset, metric: str) -> xr.DataArray:
    """One number for each run, NaN for a failed one. `metric` is as for `summary`."""
    if checks.choice("metric", metric, METRICS) == "regret":
        score = regret_of(ds).isel(episode=-1, drop=True)
    else:
        if metric == "final-return" and not _holds_last_fifth(ds):
            raise ValueError(
                "final-return needs all of the last fifth of the episodes, and ds lacks some; "
                "select them too, or average those that it holds with metric='return'"
            )
        first = 0 if metric == "return" else _start_of_last_fifth(ds)
        lengths = xr.DataArray(selections.window_lengths(ds)[first:], dims="episode")
        score = ds.returns.isel(episode=slice(first, None)).dot(lengths) / lengths.sum()
    return score.where(ds.status == 0)


def metrics(ds: xr.Dataset, metric: str | None) -> xr.DataArray:
    """The name of each environment's score: `metric`, or else that environment's default."""
    if metric:
        return xr.DataArray(checks.choice("metric", metric, METRICS))
    return xr.where(regret_by_env(ds), "regret", _metric_of_returns(ds))


def scores_by_metric(ds: xr.Dataset, names: xr.DataArray) -> xr.DataArray:
    """`scores`, with each environment's own metric."""
    first, *others = np.unique(names).tolist()
    score = scores(ds, first)
    for name in others:
        score = score.where(names != name, scores(ds, name))
    return score


def losses(scores: Any, metric: Any) -> Any:
    """Scores with the sign that makes less better."""
    return scores * (2 * (metric == "regret") - 1)


def losses_of(ds: xr.Dataset, metric: str | None) -> xr.DataArray:
    """The loss of each run, by `metric` or its environment's default."""
    names = metrics(ds, metric)
    return losses(scores_by_metric(ds, names), names)


def _start_of_last_fifth(ds: xr.Dataset) -> int:
    ends = ds.episode.values
    return int(np.searchsorted(5 * ends, 4 * ends[-1], "right"))


def _holds_last_fifth(ds: xr.Dataset) -> bool:
    held = selections.window_lengths(ds)[_start_of_last_fifth(ds) :].sum()
    return bool(5 * held >= ds.episode[-1])


def default_metric(ds: xr.Dataset) -> str:
    """The first of regret, final return and return that these runs have."""
    return "regret" if regret_by_env(ds, pooled=True) else _metric_of_returns(ds)


def _metric_of_returns(ds: xr.Dataset) -> str:
    return "final-return" if _holds_last_fifth(ds) else "return"


def regret_by_env(ds: xr.Dataset, pooled: bool = False) -> xr.DataArray:
    """For each environment, or for all of them `pooled`, whether regret was computed."""
    dims = [dim for dim in ds.status.dims if pooled or dim != "env"]
    all_failed = (ds.status != 0).all(dims)
    if "cumulative_regret" not in ds:
        return all_failed & False
    return ds.cumulative_regret.isel(episode=-1, drop=True).notnull().any(dims) | all_failed


def is_scored(ds: xr.Dataset, metric: str | None) -> bool:
    """Whether every healthy run has a score."""
    return not (losses_of(ds, metric).isnull() & (ds.status == 0)).any()


def require_scored(ds: xr.Dataset, metric: str | None) -> None:
    """Refuses runs without a score, where leaving them out would favour some agent."""
    if not is_scored(ds, metric):
        raise ValueError(
            "some runs have no score: the sweep is unfinished, or an environment lacks regret; "
            "finish it, or choose another metric"
        )


def regret_of(ds: xr.Dataset) -> xr.DataArray:
    """The cumulative regret, which not every sweep has."""
    if "cumulative_regret" not in ds:
        raise ValueError("this sweep has no regret (it was off, or there is no model); use returns")
    return ds.cumulative_regret


def describe(where: Mapping[str, Any]) -> str:
    """Labels in words, such as "lsvi-ucb, beta=0.3"."""
    return ", ".join(
        str(value) if dim in ("agent", "env") else f"{dim}={shown(value)}"
        for dim, value in where.items()
    )


def row_labels(table: pd.DataFrame, dims: Sequence[str]) -> list[str]:
    """The labels of each row of a table in words, without the keys that it lacks.

    Those are empty for all of an agent's rows. Any other empty label stands for `None`.
    """
    labels = table[[f"grid {dim}" if f"grid {dim}" in table else dim for dim in dims]]
    owners = [table[x] for x in selections.UNUSED if x in table] or np.zeros(len(table))
    has = labels.notna().groupby(owners).transform("any").to_numpy()
    cells = labels.astype(object).to_numpy()
    return [
        describe({dim: x for dim, x, is_own in zip(dims, *row, strict=True) if is_own})
        or "all runs"
        for row in zip(cells, has, strict=True)
    ]


def split_mathematics(label: str) -> list[str]:
    """Text and `$mathematics$` in turn. A setting such as beta=1 gets its symbol."""
    parts = re.split(rf"({_MATHEMATICS}|{_KEY})", label)
    parts[1::2] = [SYMBOLS.get(part, part) for part in parts[1::2]]
    return parts


def shown(value: Any, digits: int = 12) -> str:
    """A setting as people write it. Among numbers, NaN stands for `None`."""
    if not isinstance(value, float):
        return str(value)
    return "default" if np.isnan(value) else f"{value:.{digits}g}"


def rounded(value: float, digits: int = 4) -> str:
    """A figure to about `digits` significant digits, or "-" if there is none."""
    if not np.isfinite(value):
        return "-"
    if value == 0 or 10 ** (digits - 1) - 0.05 <= abs(value) < 1e9:
        return f"{value:z,.0f}"
    return f"{value:#.{digits}g}"
