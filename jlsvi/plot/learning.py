"""Learning curves, with confidence bands."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jlsvi.plot.parts import add_title, axes_or_new, curves, is_crowded, literal
from jlsvi.results import estimates, selections, tables

_REGRET_POINTS, _RETURN_POINTS = 300, 50


def regret(ds: xr.Dataset, ax: Axes | None = None, *, confidence: float = 0.95) -> Axes:
    """Cumulative regret against the episode, with a curve for each setting of the sweep.

    Of more than ten settings it draws each agent's best, or with one agent the best ten. Select
    others with `ds.sel`.
    """
    ds, ax = selections.checked(ds), axes_or_new(ax)
    points = _spread(ds, np.linspace, _REGRET_POINTS)
    for label, part, style in curves(ds):
        values = _by_episode(tables.regret_of(part).isel(episode=points), part)
        _band(ax, ds.episode.values[points], estimates.interval(values, confidence), label, style)
    return _finish(ax, ds, "cumulative regret")


def returns(ds: xr.Dataset, ax: Axes | None = None, *, confidence: float = 0.95) -> Axes:
    """The return of an episode, averaged in up to 50 windows. The curves are as for `regret`."""
    ds, ax = selections.checked(ds), axes_or_new(ax)
    episodes = ds.episode.values
    last = np.unique(np.ceil(np.linspace(0, len(episodes), _RETURN_POINTS + 1)[1:])).astype(int) - 1
    first, lengths = np.r_[0, last[:-1] + 1], selections.window_lengths(ds)
    for label, part, style in curves(ds):
        values = _by_episode(part.returns, part)
        windows = [slice(i, j + 1) for i, j in zip(first, last, strict=True)]
        means = np.stack([lengths[w] @ values[w] / lengths[w].sum() for w in windows])
        _band(ax, episodes[last], estimates.interval(means, confidence), label, style)
    return _finish(ax, ds, "return")


def loglog(ds: xr.Dataset, ax: Axes | None = None, *, confidence: float = 0.95) -> Axes:
    """`regret` on log axes, with the power of the episode that fits from K/10 to K, dotted."""
    ds, ax = selections.checked(ds), axes_or_new(ax)
    points = _spread(ds, np.geomspace, _REGRET_POINTS)
    episodes = ds.episode.values[points]
    span = np.array([max(episodes[0], episodes[-1] / 10), episodes[-1]])
    for label, part, style in curves(ds):
        values = _by_episode(tables.regret_of(part).isel(episode=points), part)
        band = estimates.interval(values, confidence)
        fit = tables.power_law(episodes, band.mean)
        slope = f"exponent {fit.exponent:z.2f}" if np.isfinite(fit.exponent) else "no exponent"
        # Where an interval reaches below zero, its band runs off the bottom of the axes.
        positive = estimates.Estimate(*(np.where(band.mean > 0, x, np.nan) for x in band))
        _band(ax, episodes, positive, f"{label}: {slope}" if label else slope, style)
        ax.plot(span, fit.scale * span**fit.exponent, ":", color="black", linewidth=1)
    if np.isfinite(ax.dataLim.intervaly).all():
        ax.set(xscale="log", yscale="log")
    return _finish(ax, ds, "cumulative regret")


def _spread(ds: xr.Dataset, spacing: Callable[..., np.ndarray], count: int) -> np.ndarray:
    """Up to `count` positions along the episodes, with the first and the last."""
    return np.unique(np.rint(spacing(1, ds.sizes["episode"], count)).astype(int)) - 1


def _by_episode(values: xr.DataArray, part: xr.Dataset) -> np.ndarray:
    """`[episode, seed]`, NaN for failed runs."""
    if part.status.any():
        values = values.where(part.status == 0)
    return values.transpose("episode", "seed").values


def _band(ax: Axes, x: np.ndarray, estimate: estimates.Estimate, label: str, style: str) -> None:
    marker = "o" if len(x) == 1 else None
    (line,) = ax.plot(x, estimate.mean, linestyle=style, marker=marker, label=literal(label))
    ax.fill_between(x, estimate.low, estimate.high, color=line.get_color(), alpha=0.2, linewidth=0)


def _finish(ax: Axes, ds: xr.Dataset, quantity: str) -> Axes:
    ax.set(xlabel="episode", ylabel=quantity)
    add_title(ax, ds, is_crowded(ds))
    ax.grid(alpha=0.25)
    if ax.get_legend_handles_labels()[1]:
        ax.legend(fontsize="small", framealpha=0.7)
    return ax
