"""Statistics over seeds, which lie along the last axis. NaN marks a run that does not count."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from jlsvi.core import checks


class Estimate(NamedTuple):
    """A mean, and the ends of its confidence interval."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def where_positive(self) -> "Estimate":
        """For log axes: NaN where the mean is not positive. A lower end below zero stays."""
        return Estimate(*(np.where(self.mean > 0, x, np.nan) for x in self))


def upper_quantile(confidence: float) -> float:
    """The probability below the upper end of a two-sided interval."""
    level = checks.numbers("confidence", confidence)
    checks.require("confidence", level, (level > 0) & (level < 1), "between 0 and 1, such as 0.95")
    return (1 + level) / 2


def interval(values: np.ndarray, confidence: float = 0.95) -> Estimate:
    """The mean with Student's t interval, which is NaN for fewer than two runs."""
    centre, freedom = mean(values), np.sum(~np.isnan(values), axis=-1) - 1
    standard_error = np.sqrt(_ratio(mean((values - centre[..., None]) ** 2), freedom))
    margin = stdtrit(np.maximum(freedom, 1), upper_quantile(confidence)) * standard_error
    return Estimate(centre, centre - margin, centre + margin)


def jackknife(whole: np.ndarray, partial: np.ndarray, confidence: float) -> Estimate:
    """A t interval around a statistic of all seeds, from its values with each one left out."""
    seeds = np.sum(~np.isnan(partial), axis=-1, keepdims=True)
    pseudovalues = interval((seeds - 1) * partial, confidence)
    margin = pseudovalues.high - pseudovalues.mean
    return Estimate(whole, whole - margin, whole + margin)


def means_without_each(values: np.ndarray) -> np.ndarray:
    """For each seed, the mean of the other runs that count."""
    counted = ~np.isnan(values)
    own = np.where(counted, values, 0)
    return _ratio(own.sum(-1, keepdims=True) - own, counted.sum(-1, keepdims=True) - counted)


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
