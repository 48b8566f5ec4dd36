"""Figures of normalised scores over all environments. Arguments are as for `results.aggregate`."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jlsvi.plot import looks, parts
from jlsvi.plot.scores import draw_bars
from jlsvi.results import across, estimates, selections, tables
from jlsvi.results.problems import along_env


def aggregate(
    ds: xr.Dataset,
    ax: Axes | None = None,
    *,
    metric: str | None = None,
    bounds: across.Bounds | None = None,
    confidence: float = 0.95,
) -> Axes:
    """A bar for each agent's interquartile mean, with its interval."""
    ds, ax, shown, scores = _scored(ds, ax, metric, bounds)
    estimate = across.bootstrap(across.interquartile_mean, scores, confidence)
    draw_bars(ax, shown, estimate, "IQM of normalised scores")
    parts.add_title(ax, ds, parts.is_crowded(ds, "env"))
    return ax


def profiles(
    ds: xr.Dataset,
    ax: Axes | None = None,
    *,
    metric: str | None = None,
    bounds: across.Bounds | None = None,
    confidence: float = 0.95,
) -> Axes:
    """Performance profiles: the share of each agent's runs that score above τ."""
    ds, ax, shown, scores = _scored(ds, ax, metric, bounds)
    levels = np.interp(across.THRESHOLDS, [0, 1], [min(np.min(scores), 0), max(np.max(scores), 1)])
    shares = across.bootstrap(partial(across.shares_above, thresholds=levels), scores, confidence)
    for curve, *band in zip(shown, *shares, strict=True):
        parts.draw_band(ax, levels, estimates.Estimate(*band), curve)
    is_selection = parts.is_crowded(ds, "env")
    return parts.finish(ax, ds, "normalised score τ", "share of runs above τ", is_selection)


def improvement(
    ds: xr.Dataset,
    ax: Axes | None = None,
    *,
    metric: str | None = None,
    baseline: str | None = None,
    confidence: float = 0.95,
) -> Axes:
    """A bar for each agent's probability of improvement on the baseline. A line marks one half."""
    ds, ax, shown, scores = _scored(ds, ax, metric, None)
    if (reference := tables.baseline_of(ds, baseline)) is None:
        raise ValueError("improvement needs a sweep of several agents")
    pool = across.Pool.of(ds, metric, None)
    best = pool.best_of(reference)
    chance = partial(across.improvement, baseline=pool.scores[best])
    name = tables.row_labels(pool.table(), pool.dims)[best]
    quantity = looks.literal(f"chance to beat {name}", looks.letters_across(ax))
    draw_bars(ax, shown, across.bootstrap(chance, scores, confidence), quantity)
    ax.axvline(0.5, color="0.85", linewidth=0.8, zorder=0)
    parts.add_title(ax, ds, parts.is_crowded(ds, "env"))
    return ax


def _scored(
    ds: xr.Dataset, ax: Axes | None, metric: str | None, bounds: across.Bounds | None
) -> tuple[xr.Dataset, Axes, list[parts.Curve], list[np.ndarray]]:
    """The curves, and the normalised scores `[env, seed]` of each."""
    ds, ax = along_env(selections.checked(ds)), parts.axes_or_new(ax)
    scores = across.normalised(ds, metric, bounds=bounds)
    shown = list(parts.curves(ds.assign(normalised=scores), ax, -scores, within="env"))
    return ds, ax, shown, [x.runs.normalised.values.reshape(-1, ds.sizes["seed"]) for x in shown]
