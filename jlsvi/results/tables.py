"""From the dataset of a sweep to a table. Failed runs are counted, and never averaged in."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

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
# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class PowerLaw(NamedTuple):
    """regret ≈ scale · episode^exponent."""

    exponent: float
    scale: float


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
    agents = [str(label) for label in ds.agent.values] if "agent" in ds.dims else []
    if baseline is not None and len(agents) < 2:
        raise ValueError("baseline needs a sweep of several agents; leave it out")
    reference = 0 if baseline is None else agents.index(checks.choice("baseline", baseline, agents))
    dims = sorted(selections.settings(ds), key=lambda dim: dim != "env")
    tables = []
    for env in selections.split(ds, ["env"]):
        name = metric or default_metric(env)
        runs = env[["status"]].assign(score=scores(env, name)).transpose(..., "seed")
        for agent in selections.split(runs, ["agent"]):
            own = agent.drop_vars(lacked := selections.unused(agent), errors="ignore")
            own = own.isel(dict.fromkeys(lacked, 0), missing_dims="ignore")
            columns = {"metric": name, **_statistics(own, confidence)}
            if len(agents) > 1:
                columns |= _differences(own, runs.isel(agent=reference), name, confidence)
            tables.append(_rows(own, dims, columns))
    table = pd.concat(tables, ignore_index=True)
    for dim, title in zip(dims, table.columns, strict=False):
        if ds[dim].dtype.kind in "bi" and table[title].hasnans:  # NaN has made these labels floats
            table[title] = table[title].astype("boolean" if ds[dim].dtype == bool else "Int64")
    if "baseline_at" in table and not table.baseline_at.any():
        del table["baseline_at"]
    return table


def _statistics(runs: xr.Dataset, confidence: float) -> dict[str, Any]:
    return {
        "runs": runs.score.count("seed").values,
        "failed": (runs.status != 0).sum("seed").values,
        **estimates.interval(runs.score.values, confidence)._asdict(),
        "iqm": estimates.interquartile_mean(runs.score.values),
    }


def _differences(
    runs: xr.Dataset, baseline: xr.Dataset, metric: str, confidence: float
) -> dict[str, Any]:
    """From the baseline at the same grid point, and at its best along keys that `runs` lacks."""
    other, words = baseline.score, np.array("")
    if keys := [dim for dim in selections.settings(baseline) if dim not in runs.dims]:
        means = other.isel(seed=0, drop=True).copy(data=estimates.mean(other.values))
        best: Any = losses(means, metric).fillna(np.inf).argmin(keys)
        other = other.isel(best)
        named = [key for key in keys if key not in selections.unused(baseline)]
        in_words = np.vectorize(lambda *at: describe(dict(zip(named, at, strict=True))), [object])
        words = in_words(*(other[key].values for key in named)) if named else words
    gaps = estimates.interval(
        runs.score.values - other.transpose(*runs.score.dims).values, confidence
    )
    return {
        "baseline": baseline.agent.item(),
        "baseline_at": words,
        **dict(zip(("difference", "difference_low", "difference_high"), gaps, strict=True)),
    }


def _rows(runs: xr.Dataset, dims: list[str], columns: dict[str, Any]) -> pd.DataFrame:
    """A row for each setting: its label along each of `dims`, or NaN, and then the `columns`."""
    cells = runs.status.isel(seed=0)
    own = {*cells.dims, *cells.coords}
    labels = {
        f"grid {dim}" if dim in columns else dim: (
            cells[dim].variable.set_dims(cells.sizes).values if dim in own else np.nan
        )
        for dim in dims
    }
    flat: dict[str, Any] = {
        name: np.broadcast_to(x, cells.shape).ravel() for name, x in (labels | columns).items()
    }
    for name, values in flat.items():
        if values.dtype.kind in "OU":
            flat[name] = [printable(x) if isinstance(x, str) else x for x in values.tolist()]
    return pd.DataFrame(flat)


def write_csv(table: pd.DataFrame, path: str | os.PathLike) -> None:
    """Saves a table in UTF-8. Text that a spreadsheet would run gets an apostrophe in front."""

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


def losses(scores: Any, metric: str) -> Any:
    """Scores with the sign that makes less better."""
    return scores if metric == "regret" else -scores


def _start_of_last_fifth(ds: xr.Dataset) -> int:
    ends = ds.episode.values
    return int(np.searchsorted(5 * ends, 4 * ends[-1], "right"))


def _holds_last_fifth(ds: xr.Dataset) -> bool:
    held = selections.window_lengths(ds)[_start_of_last_fifth(ds) :].sum()
    return bool(5 * held >= ds.episode[-1])


def default_metric(ds: xr.Dataset) -> str:
    """The first of regret, final return and return that these runs have."""
    if has_regret(ds):
        return "regret"
    return "final-return" if _holds_last_fifth(ds) else "return"


def has_regret(ds: xr.Dataset) -> bool:
    """Whether regret was computed for any of these runs."""
    if "cumulative_regret" not in ds:
        return False
    return bool((ds.cumulative_regret.isel(episode=-1).notnull().any()) | (ds.status != 0).all())


def regret_of(ds: xr.Dataset) -> xr.DataArray:
    """The cumulative regret, which not every sweep has."""
    if "cumulative_regret" not in ds:
        raise ValueError("this sweep has no regret (it was off, or there is no model); use returns")
    return ds.cumulative_regret


def power_law(episodes: np.ndarray, regret: np.ndarray) -> PowerLaw:
    """The least-squares line through log regret against log episode, from K/10 to K.

    Equal stretches of log episode weigh equally. It is NaN without two points of positive regret.

    Example:
        >>> import numpy as np
        >>> episodes = np.arange(1, 1001)
        >>> [round(x, 6) for x in power_law(episodes, 3 * np.sqrt(episodes))]
        [0.5, 3.0]
    """
    fitted = (10 * episodes >= episodes[-1]) & (regret > 0)
    if fitted.sum() < 2:
        return PowerLaw(np.nan, np.nan)
    x, y = np.log(episodes[fitted]), np.log(regret[fitted])
    slope, intercept = np.polyfit(x, y, 1, w=np.sqrt(np.gradient(x)))
    return PowerLaw(float(slope), float(np.exp(intercept)))


def describe(where: Mapping[str, Any]) -> str:
    """Labels in words, such as "lsvi-ucb, beta=0.3"."""
    return ", ".join(
        str(value) if dim in ("agent", "env") else f"{dim}={shown(value)}"
        for dim, value in where.items()
    )


def shown(value: Any, digits: int = 12) -> str:
    """A setting as people write it."""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def rounded(value: float, digits: int = 4) -> str:
    """A figure to about `digits` significant digits, or "-" if there is none."""
    if not np.isfinite(value):
        return "-"
    if value == 0 or 10 ** (digits - 1) - 0.05 <= abs(value) < 1e9:
        return f"{value:z,.0f}"
    return f"{value:#.{digits}g}"
