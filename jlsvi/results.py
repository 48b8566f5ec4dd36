"""From the dataset of a sweep to a table. Failed runs are counted, and never averaged in."""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jlsvi import checks, estimates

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
    """A table with a row for each environment, agent and grid point of a sweep.

    Args:
        ds: From `jlsvi.sweep` or `jlsvi.load`, or any selection of it.
        metric: The score of a run: `"regret"`, cumulative at the end; `"return"`, the mean over
            all episodes; or `"final-return"`, the mean over their last fifth. By default, regret
            in each environment that has it, and else the final return.
        baseline: The agent that the others are compared with. By default, the first.
        confidence: The level of the intervals.

    Returns:
        A column for each dimension of the sweep, and then `metric`, `runs` (the healthy ones),
        `failed`, `mean`, the ends `low` and `high` of its bootstrap interval, and the interquartile
        mean `iqm`. With several agents, also `baseline` and the `difference` from it, seed by seed,
        with `difference_low` and `difference_high`.

    Example:
        >>> import jlsvi
        >>> agent, env = jlsvi.lsvi_ucb(), jlsvi.envs.river_swim()
        >>> ds = jlsvi.sweep(agent, env, episodes=50, seeds=4, grid={"beta": [0.1, 1.0]})
        >>> jlsvi.summary(ds)[["beta", "runs", "failed"]].values.tolist()
        [[0.1, 4.0, 0.0], [1.0, 4.0, 0.0]]
    """
    ds = checked(ds)
    agents = [str(label) for label in ds.agent.values] if "agent" in ds.dims else []
    if baseline is not None and len(agents) < 2:
        raise ValueError("baseline needs a sweep of several agents; leave it out")
    reference = 0 if baseline is None else agents.index(checks.choice("baseline", baseline, agents))
    tables = []
    for where, part in split(ds, ["env"]):
        name = metric or default_metric(part)
        score = scores(part, name).transpose(..., "seed")
        failed = (part.status != 0).transpose(*score.dims).sum("seed").values
        columns = {
            "metric": name,
            "runs": score.count("seed").values,
            "failed": failed,
            **estimates.bootstrap(score.values, confidence)._asdict(),
            "iqm": estimates.interquartile_mean(score.values),
        }
        if len(agents) > 1:
            gaps = (score - score.isel(agent=reference, drop=True)).transpose(*score.dims)
            names = ("difference", "difference_low", "difference_high")
            paired = zip(names, estimates.bootstrap(gaps.values, confidence), strict=True)
            columns |= {"baseline": agents[reference], **dict(paired)}
        dims = score.dims[:-1]
        points = pd.MultiIndex.from_product([score[dim].values for dim in dims] or [np.zeros(1)])
        titles = [f"grid {dim}" if dim in columns else dim for dim in dims]
        labels = {title: points.get_level_values(i) for i, title in enumerate(titles)}
        cells = {
            name: np.broadcast_to(x, failed.shape).ravel() for name, x in (where | columns).items()
        }
        tables.append(pd.DataFrame(labels | cells)[[*where, *labels, *columns]])
    return pd.concat(tables, ignore_index=True)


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
        ends = ds.episode.values
        first = 0 if metric == "return" else np.searchsorted(5 * ends, 4 * ends[-1], "right")
        lengths = xr.DataArray(window_lengths(ds)[first:], dims="episode")
        score = ds.returns.isel(episode=slice(first, None)).dot(lengths) / lengths.sum()
    return score.where(ds.status == 0)


def window_lengths(ds: xr.Dataset) -> np.ndarray:
    """How many episodes each logged point covers, also in a slice that starts late."""
    ends = ds.episode.values
    lengths = np.diff(ends, prepend=0)
    if "configuration" in ds.attrs:
        lengths[0] = (ends[0] - 1) % json.loads(ds.attrs["configuration"])["log_every"] + 1
    elif len(ends) > 2:  # only the last window may be shorter than the others
        lengths[0] = min(lengths[:2])
    return lengths


def default_metric(ds: xr.Dataset) -> str:
    """Regret if the runs have it, and else the final return."""
    return "regret" if has_regret(ds) else "final-return"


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


def checked(ds: xr.Dataset) -> xr.Dataset:
    """The dataset of a sweep, with a seed dimension even if one seed was selected."""
    if not isinstance(ds, xr.Dataset) or "status" not in ds or "returns" not in ds:
        raise ValueError(f"ds must be a dataset from jlsvi.sweep or jlsvi.load, not {type(ds)}")
    if not ds.status.size or not ds.returns.size:
        raise ValueError("ds holds no runs; select something that the sweep has")
    if "episode" not in ds.dims:
        raise ValueError("ds has no episode dimension; select a slice of episodes, not one")
    return ds if "seed" in ds.dims else ds.expand_dims("seed")


def settings(ds: xr.Dataset) -> list[str]:
    """The dimensions that tell runs apart, other than the seed: agent, env and grid keys."""
    return [str(dim) for dim in ds.status.dims if dim != "seed"]


def split(ds: xr.Dataset, dims: list[str]) -> list[tuple[dict[str, Any], xr.Dataset]]:
    """Each combination of labels along those of `dims` that exist, with its part of `ds`."""
    dims = [dim for dim in dims if dim in ds.dims]
    indices = np.ndindex(*(ds.sizes[dim] for dim in dims))
    parts = [ds.isel(dict(zip(dims, index, strict=True))) for index in indices]
    return [({dim: part[dim].item() for dim in dims}, part) for part in parts]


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
