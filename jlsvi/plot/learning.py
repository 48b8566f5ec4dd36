"""Learning curves, with confidence bands."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jlsvi.core import checks
from jlsvi.plot.parts import axes_or_new, curves, draw_band, finish, is_crowded
from jlsvi.results import estimates, scaling, selections, tables

_RETURN_POINTS = 50
# Past this ratio of two curves' final regret, a linear axis squashes the lower one flat.
_LOG_RATIO = 5


def regret(
    ds: xr.Dataset, ax: Axes | None = None, *, confidence: float = 0.95, scale: str = "auto"
) -> Axes:
    """Cumulative regret against the episode, with a curve for each setting of the sweep.

    Of more than ten settings it draws each agent's best, or with one agent the best ten. Select
    others with `ds.sel`. `scale` is `"linear"` or `"log"`; by default it is logarithmic where one
    curve ends over five times as high as another.
    """
    checks.choice("scale", scale, ("auto", "linear", "log"))
    ds, ax = selections.checked(ds), axes_or_new(ax)
    points, means = selections.spread(ds, np.linspace), []
    for curve in curves(ds, ax):
        values = _by_episode(tables.regret_of(curve.runs).isel(episode=points), curve.runs)
        band = estimates.interval(values, confidence)
        draw_band(ax, ds.episode.values[points], band, curve)
        means.append(band.mean)
    ends = np.array(means)[:, -1]
    least, most = np.fmin.reduce(ends), np.fmax.reduce(ends)
    # A regret within rounding of zero would stretch a log axis over a dozen empty decades.
    is_spread = 1e-6 * most < least < most / _LOG_RATIO
    if (scale == "log" and most > 0) or (scale == "auto" and is_spread):
        ax.set_yscale("log")
        ax.set_ylim(bottom=max(ax.get_ylim()[0], ends[ends > 0].min() / 10))
        return _finish(ax, ds, "cumulative regret, log scale")
    return _finish(ax, ds, "cumulative regret")


def returns(ds: xr.Dataset, ax: Axes | None = None, *, confidence: float = 0.95) -> Axes:
    """The return of an episode, averaged in up to 50 windows. The curves are as for `regret`."""
    ds, ax = selections.checked(ds), axes_or_new(ax)
    episodes = ds.episode.values
    last = np.unique(np.ceil(np.linspace(0, len(episodes), _RETURN_POINTS + 1)[1:])).astype(int) - 1
    first, lengths = np.r_[0, last[:-1] + 1], selections.window_lengths(ds)
    for curve in curves(ds, ax):
        values = _by_episode(curve.runs.returns, curve.runs)
        windows = [slice(i, j + 1) for i, j in zip(first, last, strict=True)]
        means = np.stack([lengths[w] @ values[w] / lengths[w].sum() for w in windows])
        draw_band(ax, episodes[last], estimates.interval(means, confidence), curve)
    return _finish(ax, ds, "return")


def loglog(ds: xr.Dataset, ax: Axes | None = None, *, confidence: float = 0.95) -> Axes:
    """`regret` on log axes, with the power of the episode that fits from K/10 to K, dotted."""
    ds, ax = selections.checked(ds), axes_or_new(ax)
    points = selections.spread(ds, np.geomspace)
    episodes = ds.episode.values[points]
    span = np.array([max(episodes[0], episodes[-1] / 10), episodes[-1]])
    for curve in curves(ds, ax):
        values = _by_episode(tables.regret_of(curve.runs).isel(episode=points), curve.runs)
        band = estimates.interval(values, confidence)
        fit = scaling.power_law(episodes, band.mean)
        slope = f"exponent {fit.exponent:z.2f}" if np.isfinite(fit.exponent) else "no exponent"
        draw_band(ax, episodes, band.where_positive(), curve.remarked(slope))
        ax.plot(span, fit.scale * span**fit.exponent, ":", color="black", linewidth=1)
    if np.isfinite(ax.dataLim.intervaly).all():
        ax.set(xscale="log", yscale="log")
    return _finish(ax, ds, "cumulative regret")


def _by_episode(values: xr.DataArray, part: xr.Dataset) -> np.ndarray:
    """`[episode, seed]`, NaN for failed runs."""
    if part.status.any():
        values = values.where(part.status == 0)
    return values.transpose("episode", "seed").values


def _finish(ax: Axes, ds: xr.Dataset, quantity: str) -> Axes:
    return finish(ax, ds, "episode", quantity, is_crowded(ds))
