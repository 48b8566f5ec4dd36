"""Scores across environments, after Agarwal, Schwarzer, Castro, Courville and Bellemare (2021).

Each statistic is a function of `counts[run, sample]`, how often each sample holds each run. The
data are the sample that holds every run once, and one sort serves all the bootstrap's samples.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jlsvi.core import checks
from jlsvi.results import estimates, selections, tables
from jlsvi.results.problems import along_env

SAMPLES = 1000
THRESHOLDS = np.linspace(0, 1, 101)
_BATCH_ENTRIES = 2**16  # so that a batch stays in the cache

Bounds = Mapping[Any, tuple[float, float]]
Statistic = Callable[[np.ndarray], np.ndarray]


class Pool(NamedTuple):
    """The normalised scores `[env, seed]` of each distinct setting."""

    ds: xr.Dataset
    dims: list[str]
    scores: list[np.ndarray]

    @classmethod
    def of(cls, ds: xr.Dataset, metric: str | None, bounds: Bounds | None) -> "Pool":
        """From a sweep."""
        ds = along_env(selections.checked(ds))
        dims = selections.row_dims(ds, "env")
        scores = normalised(ds, metric, bounds=bounds).transpose(*dims, ..., "seed").values
        own = scores[selections.distinct(ds, dims)]
        return cls(ds, dims, list(own.reshape(len(own), -1, ds.sizes["seed"])))

    def table(self) -> pd.DataFrame:
        """A row for each setting, with its labels and its counts of runs."""
        within = [dim for dim in self.ds.status.dims if dim not in self.dims]
        failed = self.ds.status != 0
        counts = {"runs": (~failed).sum(within), "failed": failed.sum(within)}
        return tables.frame(self.ds, self.dims, counts)

    def best_of(self, agent: int) -> int:
        """The row of an agent's setting with the highest interquartile mean."""
        cells = np.argwhere(selections.distinct(self.ds, self.dims))
        rows = np.flatnonzero(cells[:, self.dims.index("agent")] == agent).tolist()
        return max(rows, key=lambda i: estimates.interquartile_mean(self.scores[i].ravel()).item())


def bootstrap(
    statistic: Callable[[np.ndarray], Statistic], scores: Sequence[np.ndarray], confidence: float
) -> estimates.Estimate:
    """A statistic of each setting's `scores[env, seed]`, with its percentile interval.

    Seeds are drawn within each environment, and are the same for every setting. But a seed's luck
    can carry over between environments, so the interval also spans that from drawing whole seeds.
    """
    upper, (envs, seeds) = estimates.upper_quantile(confidence), scores[0].shape
    statistics = list(map(statistic, scores))
    value = np.stack([of(np.ones((envs * seeds, 1), np.int32))[..., 0] for of in statistics])
    if seeds == 1:
        return estimates.Estimate(value, value * np.nan, value * np.nan)
    ends = []
    for strata in {envs, 1}:
        batches = _samples(envs, seeds, strata)
        found = np.concatenate([[of(counts) for of in statistics] for counts in batches], axis=-1)
        ends.append(np.quantile(found, [1 - upper, upper], axis=-1))
    return estimates.Estimate(value, np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1)))


def _samples(envs: int, seeds: int, strata: int) -> Iterator[np.ndarray]:
    """Batches of counts. One seed fewer than the data undoes a bias towards narrow intervals."""
    rng, step = np.random.default_rng(0), max(_BATCH_ENTRIES // (envs * seeds), 1)
    for size in np.diff([*range(0, SAMPLES, step), SAMPLES]):
        cells = rng.integers(seeds, size=(strata, seeds - 1, size))
        cells += seeds * np.arange(strata)[:, None, None]
        cells *= size
        cells += np.arange(size)
        counts = np.bincount(cells.ravel(), minlength=strata * seeds * size).astype(np.int32)
        yield np.tile(counts.reshape(-1, size), (envs // strata, 1))


def suits(ds: xr.Dataset, metric: str | None) -> bool:
    """Whether there are several agents and several environments, and every run has its score."""
    has_several = min(ds.sizes.get("agent", 1), along_env(ds).sizes.get("env", 1)) > 1
    return has_several and tables.is_scored(ds, metric)


def normalised(
    ds: xr.Dataset, metric: str | None = None, *, bounds: Bounds | None = None
) -> xr.DataArray:
    """Each run's score, from 0 for the worst run on its environment to 1 for the best.

    A failed run scores 0, so that no agent gains by failing where it would do badly.

    Args:
        ds: A sweep, or any selection of it.
        metric: As for `jlsvi.summary`.
        bounds: For any environments by label, the scores `(worst, best)` to map to 0 and 1.

    Example:
        >>> import jlsvi
        >>> agents = {"none": jlsvi.lsvi_ucb(0.0), "some": jlsvi.lsvi_ucb(0.1)}
        >>> ds = jlsvi.sweep(agents, jlsvi.envs.river_swim(), episodes=200, seeds=4)
        >>> float(jlsvi.results.normalised(ds).max())
        1.0
    """
    ds = along_env(selections.checked(ds))
    if "env" not in ds.dims:
        return normalised(ds.expand_dims("env"), metric, bounds=bounds).squeeze("env")
    tables.require_scored(ds, metric)
    names, labels = tables.metrics(ds, metric), ds.env.values.tolist()
    loss = tables.losses_of(ds, metric).transpose("env", ..., "seed")
    is_healthy = (ds.status == 0).transpose(*loss.dims)
    by_env = loss.values.reshape(len(labels), -1)
    ends = np.stack([np.fmax.reduce(by_env, axis=1), np.fmin.reduce(by_env, axis=1)], axis=1)
    signs = np.broadcast_to(tables.losses(1, names), len(labels))
    for label, pair in (bounds or {}).items():
        texts = list(map(str, labels))
        i = texts.index(checks.choice("environment in bounds", str(label), texts))
        given = signs[i] * checks.numbers(f"bounds[{label!r}]", pair)
        if given.shape != (2,) or given[0] <= given[1]:
            raise ValueError(f"bounds[{label!r}] must be (worst, best), not {pair!r}")
        ends[i] = given
    worst, span = xr.Variable("env", ends[:, 0]), xr.Variable("env", ends[:, 0] - ends[:, 1])
    score = ((worst - loss.variable) / span.where(span > 0)).fillna(1.0)  # all runs tie as best
    return loss.copy(data=score.values).where(is_healthy, 0.0).rename("normalised")


def aggregate(
    ds: xr.Dataset,
    metric: str | None = None,
    *,
    baseline: str | None = None,
    bounds: Bounds | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """A row for each agent and setting, over all environments at once.

    Args:
        ds: A sweep, or any selection of it.
        metric: As for `jlsvi.summary`.
        baseline: The agent that the others are compared with, at its best setting. By default,
            the first.
        bounds: As for `normalised`.
        confidence: The level of the intervals, which come from a stratified bootstrap.

    Returns:
        The labels, `runs` and `failed`, and `iqm`, the interquartile mean of the normalised scores,
        with `low` and `high`. With several agents, also `baseline` and `improvement`, the chance
        that a run beats one of the baseline's on a random environment, with `improvement_low`
        and `improvement_high`.

    Example:
        >>> import jlsvi
        >>> agents = {"none": jlsvi.lsvi_ucb(0.0), "some": jlsvi.lsvi_ucb(0.1)}
        >>> ds = jlsvi.sweep(agents, jlsvi.envs.river_swim(), episodes=200, seeds=4)
        >>> table = jlsvi.results.aggregate(ds)
        >>> table.agent[table.iqm.idxmax()]
        'some'
    """
    pool = Pool.of(ds, metric, bounds)
    table, reference = pool.table(), tables.baseline_of(pool.ds, baseline)
    table[["iqm", "low", "high"]] = np.transpose(
        bootstrap(interquartile_mean, pool.scores, confidence)
    )
    if reference is not None:
        best = pool.best_of(reference)
        table["baseline"] = tables.row_labels(table, pool.dims)[best]
        table[["improvement", "improvement_low", "improvement_high"]] = np.transpose(
            bootstrap(partial(improvement, baseline=pool.scores[best]), pool.scores, confidence)
        )
    return table


def profiles(
    ds: xr.Dataset,
    metric: str | None = None,
    *,
    thresholds: Any = None,
    bounds: Bounds | None = None,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Performance profiles: the share of each setting's runs that score above each threshold.

    `thresholds` are normalised scores, by default 101 from 0 to 1. The rest is as for `aggregate`.

    Returns:
        The labels, `runs` and `failed`, and `threshold`, `share`, `low` and `high`.

    Example:
        >>> import jlsvi
        >>> agents = {"none": jlsvi.lsvi_ucb(0.0), "some": jlsvi.lsvi_ucb(0.1)}
        >>> ds = jlsvi.sweep(agents, jlsvi.envs.river_swim(), episodes=200, seeds=4)
        >>> len(jlsvi.results.profiles(ds, thresholds=[0.25, 0.5, 0.75]))
        6
    """
    levels = THRESHOLDS if thresholds is None else thresholds
    levels = checks.numbers("thresholds", levels).ravel()
    pool = Pool.of(ds, metric, bounds)
    shares = bootstrap(partial(shares_above, thresholds=levels), pool.scores, confidence)
    table = pool.table().merge(pd.Series(levels, name="threshold"), how="cross")
    table[["share", "low", "high"]] = np.reshape(shares, (3, -1)).T
    return table


def _running_counts(counts: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Row i counts the draws among the first i runs of `order`."""
    running = np.zeros((len(order) + 1, counts.shape[1]), np.int32)
    np.cumsum(counts.take(order, axis=0), axis=0, dtype=np.int32, out=running[1:])
    return running


def interquartile_mean(scores: np.ndarray) -> Statistic:
    """Of the runs of all environments together."""
    order = np.argsort(scores, axis=None)
    rising = scores.ravel()[order]

    def statistic(counts: np.ndarray) -> np.ndarray:
        running = _running_counts(counts, order)
        size = running[-1, 0]
        central = np.diff(running.clip(size // 4, size - size // 4), axis=0)
        return np.einsum("r,rs->s", rising, central) / (size - 2 * (size // 4))

    return statistic


def shares_above(scores: np.ndarray, thresholds: np.ndarray) -> Statistic:
    """For each threshold, the share of all runs that score more."""
    order = np.argsort(scores, axis=None)
    at_most = np.searchsorted(scores.ravel()[order], thresholds, "right")

    def statistic(counts: np.ndarray) -> np.ndarray:
        running = _running_counts(counts, order)
        return 1 - running[at_most] / running[-1]

    return statistic


def improvement(scores: np.ndarray, baseline: np.ndarray) -> Statistic:
    """Mann and Whitney's share of won pairs, with a tie as half, averaged over environments."""
    envs, seeds = scores.shape
    starts = seeds * np.arange(envs)[:, None]
    order = np.argsort(baseline, axis=1) + starts
    pairs = list(zip(baseline.ravel()[order], scores, strict=True))
    below, at_most = (
        (starts + [np.searchsorted(rising, own, side) for rising, own in pairs]).ravel()
        for side in ("left", "right")
    )

    def statistic(counts: np.ndarray) -> np.ndarray:
        running = _running_counts(counts, order.ravel())
        size = running[seeds, 0].item()
        beaten = running.take(below, axis=0) + running.take(at_most, axis=0)  # each twice
        won = np.einsum("rs,rs->s", counts, beaten, dtype=np.int64)
        # The running counts take in all earlier environments, (envs − 1)/2 of them on average.
        return won / (2 * envs * size**2) - (envs - 1) / 2

    return statistic
