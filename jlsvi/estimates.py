"""Statistics over seeds, which lie along the last axis. NaN marks a run that does not count."""

import functools
from typing import NamedTuple

import numpy as np

from jlsvi import checks

RESAMPLES = 2000
# More seeds than this are resampled in this many groups, which keeps the cost linear in the seeds.
# Seeds are independent, so the groups are too, and the mean varies just as it does over seeds.
MAX_GROUPS = 2000
_CHUNK_ENTRIES = 2**21


class Estimate(NamedTuple):
    """A mean, and the ends of its confidence interval."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def bootstrap(values: np.ndarray, confidence: float = 0.95) -> Estimate:
    """The mean with its percentile bootstrap interval, which is NaN for fewer than two runs."""
    level = checks.numbers("confidence", confidence)
    checks.require("confidence", level, (level > 0) & (level < 1), "between 0 and 1, such as 0.95")
    rows = values.reshape(-1, values.shape[-1])
    step = max(1, _CHUNK_ENTRIES // max(rows.shape[1], RESAMPLES))
    parts = [_bootstrap(rows[i : i + step], confidence) for i in range(0, len(rows), step)]
    return Estimate(*np.concatenate(parts, axis=1).reshape(3, *values.shape[:-1]))


def _bootstrap(rows: np.ndarray, confidence: float) -> np.ndarray:
    seeds = rows.shape[1]
    groups = min(seeds, MAX_GROUPS)
    starts = np.arange(groups) * seeds // groups
    counted = ~np.isnan(rows)
    sums = np.add.reduceat(np.where(counted, rows, 0), starts, axis=1, dtype=float)
    counts = np.add.reduceat(counted, starts, axis=1, dtype=float)
    draws = _draws(groups)
    means = np.sort(_ratio(sums @ draws, counts @ draws), axis=1)
    # A resample of failed runs alone has no mean, and sorts last.
    last = np.sum(~np.isnan(means), axis=1, keepdims=True) - 1
    ranks = np.rint(last * np.array([1 - confidence, 1 + confidence]) / 2).astype(int)
    runs = counts.sum(axis=1)
    ends = np.where(runs > 1, np.take_along_axis(means, ranks, axis=1).T, np.nan)
    return np.vstack([_ratio(sums.sum(axis=1), runs), ends])


@functools.lru_cache(maxsize=1)
def _draws(groups: int) -> np.ndarray:
    """How often each resample draws each group. They are fixed, so that tables and bands agree."""
    chances = np.full(groups, 1 / groups)
    return np.random.default_rng(0).multinomial(groups, chances, RESAMPLES).T.astype(float)


def mean(values: np.ndarray) -> np.ndarray:
    """The mean of the runs that count; NaN if there are none."""
    counted = ~np.isnan(values)
    return _ratio(np.sum(values, axis=-1, where=counted, dtype=float), counted.sum(axis=-1))


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean of n runs without the ⌊n/4⌋ lowest and the ⌊n/4⌋ highest."""
    runs = np.sum(~np.isnan(values), axis=-1, keepdims=True)
    rank = np.arange(values.shape[-1])
    is_central = (rank >= runs // 4) & (rank < runs - runs // 4)
    return mean(np.where(is_central, np.sort(values, axis=-1), np.nan))


def _ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)
