"""The figure of a scaling exponent, beside the theorem's."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jlsvi.core import checks
from jlsvi.plot import parts
from jlsvi.results import estimates
from jlsvi.results import scaling as fits


def scaling(
    ds: xr.Dataset,
    ax: Axes | None = None,
    *,
    along: str = "episode",
    slope: float | None = None,
    confidence: float = 0.95,
) -> Axes:
    """Regret against `along` on log axes. Labels give the figures of `jlsvi.exponents`.

    A grey line has the theorem's slope: 0.5 along `episode`, 1.5 along `dim` and 2 along `horizon`,
    or any `slope` that you give. Only its slope means anything, and not its height.
    """
    ds, *others = fits.series(ds, along)
    if others:
        raise ValueError(f"several families of environments vary {along}; select one with ds.sel")
    slope = fits.THEOREM.get(along) if slope is None else checks.numbers("slope", slope).item()
    ax, x, starts = parts.axes_or_new(ax), ds[along].values, []
    for curve in parts.curves(ds, ax, within=along):
        regret = fits.points(curve.runs, along).transpose(along, "seed").values
        exponent, _, high = fits.exponent(x, regret, along, confidence)
        words = f"{exponent:z.2f}" if np.isfinite(exponent) else "no exponent"
        words += f" ± {high - exponent:.2f}" if np.isfinite(high) else ""
        band = estimates.interval(regret, confidence).where_positive()
        parts.draw_band(ax, x, band, curve.remarked(words))
        starts.append(band.mean[0])
    if np.isfinite(ax.dataLim.intervaly).all():
        ax.set(xscale="log", yscale="log")
        if slope is not None and np.isfinite(start := np.fmin.reduce(starts)):
            ends, label = x[[0, -1]], f"theorem: {slope:g}"
            ax.plot(ends, start * (ends / x[0]) ** slope, c="0.75", lw=3, zorder=1, label=label)
        parts.label_log_axis(ax.xaxis)
        if len(x) <= 6:
            ax.set_xticks(x)
            ax.set_xticks([], minor=True)
    return parts.finish(ax, ds, along, "cumulative regret", parts.is_crowded(ds, along))
