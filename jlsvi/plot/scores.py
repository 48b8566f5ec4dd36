"""Figures of one score for each run."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from jlsvi.plot.looks import literal
from jlsvi.plot.parts import Curve, add_title, axes_or_new, curves, is_crowded
from jlsvi.results import estimates, selections, tables


def heatmap(
    ds: xr.Dataset,
    ax: Axes | None = None,
    *,
    x: str = "beta",
    y: str = "ridge",
    metric: str | None = None,
) -> Axes:
    """The mean score over two keys of the grid, with the best in bold. Brighter is better.

    `metric` is as for `jlsvi.summary`. Other dimensions must be selected first, with `ds.sel`.
    """
    ds = selections.checked(ds)
    dims = selections.settings(ds)
    if x == y or not {x, y} <= set(dims):
        raise ValueError(f"x={x!r} and y={y!r} must be two dimensions of the sweep, from {dims}")
    lacked = selections.unused(ds)
    ds = ds.isel(dict.fromkeys(lacked, slice(1)), missing_dims="ignore")
    others = [dim for dim in dims if dim not in (x, y)]
    if many := [dim for dim in others if ds.sizes[dim] > 1]:
        raise ValueError(f"a heat map shows one {many[0]}; choose it with ds.sel({many[0]}=...)")
    ds, ax = ds.squeeze(others), axes_or_new(ax)
    metric = metric or tables.default_metric(ds)
    means = estimates.mean(tables.scores(ds, metric).transpose(y, x, "seed").values)
    failed = (ds.status != 0).sum("seed").transpose(y, x).values
    known = means[np.isfinite(means)]
    is_regret = metric == "regret"
    spans_decades = is_regret and known.size and 0 < 10 * known.min() < known.max()
    norm = LogNorm() if spans_decades else Normalize()
    image = ax.imshow(
        means, "viridis_r" if is_regret else "viridis", norm, aspect="auto", origin="lower"
    )
    ax.figure.colorbar(image, ax=ax, label=tables.METRICS[metric])
    if max(means.shape) <= 12:
        best = known.size and (known.min() if is_regret else known.max())
        for (row, column), mean in np.ndenumerate(means):
            note = f"\n{failed[row, column]} failed" if failed[row, column] else ""
            is_dark = np.isfinite(mean) and sum(image.cmap(norm(mean))[:3]) < 1.35
            ax.text(
                column,
                row,
                tables.rounded(mean, 3) + note,
                color="white" if is_dark else "black",
                fontsize="small" if means.shape[1] <= 8 else "xx-small",
                fontweight="bold" if mean == best else "normal",
                ha="center",
                va="center",
            )
    for axis, dim in ((ax.xaxis, x), (ax.yaxis, y)):
        ticks = range(0, ds.sizes[dim], math.ceil(ds.sizes[dim] / 12))
        values = ["not used"] if dim in lacked else ds[dim].values.tolist()
        axis.set_ticks(ticks, [literal(tables.shown(values[i], 3)) for i in ticks])
        axis.set_label_text(literal(dim))
    add_title(ax, ds)
    return ax


def compare(
    ds: xr.Dataset, ax: Axes | None = None, *, metric: str | None = None, confidence: float = 0.95
) -> Axes:
    """Agents side by side: a bar for the mean score of each curve of `regret`, with its interval.

    `metric` is as for `jlsvi.summary`.
    """
    ds, ax = selections.checked(ds), axes_or_new(ax)
    metric = metric or tables.default_metric(ds)
    shown = list(curves(ds, ax, tables.losses_of(ds, metric)))
    values = np.stack([tables.scores(curve.runs, metric).values for curve in shown])
    draw_bars(ax, shown, estimates.interval(values, confidence), tables.METRICS[metric])
    add_title(ax, ds, is_crowded(ds))
    return ax


def draw_bars(ax: Axes, shown: list[Curve], estimate: estimates.Estimate, quantity: str) -> None:
    """A labelled bar for each curve, with its interval and its figure."""
    (mean, low, high), rows = estimate, range(len(shown))
    ax.barh(rows, np.nan_to_num(mean), 0.6, color=[curve.look.colour for curve in shown])
    ax.hlines(rows, low, high, color="black")
    for row, value, end in zip(rows, mean, np.fmax(np.fmax(mean, high), 0), strict=True):
        ax.text(end, row, f" {tables.rounded(value, 3)}", va="center", fontsize="small")
    ax.set_yticks(rows, [literal(curve.label, 24) for curve in shown], fontsize="small")
    ax.use_sticky_edges = not np.any(mean < 0)
    ax.margins(x=0.25)
    ax.set(xlabel=quantity, ylim=(len(rows) - 0.5, -0.5))
