"""What all figures share: the choice of curves, their labels, and the axes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullFormatter

from jlsvi.plot import looks
from jlsvi.results import estimates, selections, tables

MAX_CURVES, MAX_NAMED = 10, 40


class Curve(NamedTuple):
    """One setting of a sweep, as a figure shows it."""

    label: str
    runs: xr.Dataset
    look: looks.Look

    def remarked(self, remark: str) -> "Curve":
        """With more in its label."""
        return self._replace(label=f"{self.label}: {remark}" if self.label else remark)


def curves(
    ds: xr.Dataset, ax: Axes, losses: xr.DataArray | None = None, within: str | None = None
) -> Iterator[Curve]:
    """The curves to add to `ax`. Each holds all of the dimension `within`.

    Of too many, those with the least mean of `losses` are kept; by default, of the usual score.
    """
    dims = [dim for dim in selections.settings(ds) if dim != within]
    if is_crowded(ds, within):
        chosen = np.array(_best(ds, dims, losses))
    else:
        chosen = np.argwhere(selections.distinct(ds, dims))
    parts = [ds.isel(dict(zip(dims, index, strict=True))) for index in chosen]
    for part, look in zip(parts, looks.assign(ds, parts, ax), strict=True):
        label = tables.describe(selections.labels(part, [d for d in dims if ds.sizes[d] > 1]))
        if failed := int((part.status != 0).sum()):
            label = f"{label} ({failed} of {part.status.size} failed)".lstrip()
        yield Curve(label, part, look)


def draw_band(
    ax: Axes, x: np.ndarray, estimate: estimates.Estimate, curve: Curve, **options: Any
) -> None:
    """A curve in its look, with its interval shaded."""
    style = curve.look.of_line(len(x)) | options
    ax.plot(x, estimate.mean, label=looks.literal(curve.label), **style)
    ax.fill_between(x, estimate.low, estimate.high, color=style["color"], alpha=0.2, linewidth=0)


def label_log_axis(axis: Axis) -> None:
    """Plain numbers on a log axis, and enough of them to read it by."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set(major_formatter="{x:,g}", minor_formatter=NullFormatter())


def finish(ax: Axes, ds: xr.Dataset, x: str, y: str, is_selection: bool) -> Axes:
    """Adds the labels, the title and the legend of a figure of curves."""
    ax.set(xlabel=looks.literal(x), ylabel=y)
    add_title(ax, ds, is_selection)
    if ax.get_yscale() == "log":
        label_log_axis(ax.yaxis)
    ax.grid(alpha=0.25)
    if ax.get_legend_handles_labels()[1]:
        ax.legend(**looks.LEGEND, framealpha=0.7)
    return ax


def is_crowded(ds: xr.Dataset, within: str | None = None) -> bool:
    """Whether there are too many settings to draw them all."""
    dims = [dim for dim in selections.settings(ds) if dim != within]
    count = selections.distinct(ds, dims).sum()
    return count > np.clip(_named_curves(ds, dims), MAX_CURVES, MAX_NAMED)


def _named_curves(ds: xr.Dataset, dims: list[str]) -> int:
    return math.prod(ds.sizes[dim] for dim in dims if dim in ("agent", "env"))


def _best(ds: xr.Dataset, dims: list[str], losses: xr.DataArray | None) -> list[tuple]:
    """The indices of each agent's best grid point, or of the best few if there is one agent."""
    losses = (tables.losses_of(ds, None) if losses is None else losses).transpose(*dims, ...)
    means = estimates.mean(losses.values.reshape(*losses.shape[: len(dims)], -1))
    ranking = np.argsort(means, axis=None, kind="stable")
    ranking = ranking[selections.distinct(ds, dims).ravel()[ranking]]
    indices = np.transpose(np.unravel_index(ranking, means.shape))
    if _named_curves(ds, dims) == 1:
        return sorted(map(tuple, indices[:MAX_CURVES]))
    named = indices[:, [dim in ("agent", "env") for dim in dims]]
    ranks = np.sort(np.unique(named, axis=0, return_index=True)[1])
    return sorted(map(tuple, indices[ranks[:MAX_NAMED]]))


def add_title(ax: Axes, ds: xr.Dataset, is_selection: bool = False) -> None:
    """Says what all of the runs share."""
    fixed = [str(name) for name, labels in ds.coords.items() if labels.size == 1]
    where = selections.labels(ds, [name for name in fixed if name not in ("seed", "episode")])
    if "env" in where:  # a number along the environments may be in the label, or not apply
        said = str(where["env"]).split(" ")
        words = {key: f"{key}={tables.shown(value)}" for key, value in where.items()}
        where = {k: x for k, x in where.items() if words[k] not in said and x == x}
    seeds = f"{ds.sizes['seed']:,} seed{'s' * (ds.sizes['seed'] > 1)}"
    notes = f"{seeds}, best settings only" if is_selection else seeds
    title = f"{tables.describe(where)} ({notes})" if where else notes
    title = title.replace(seeds, seeds.replace(" ", looks.GLUE))
    ax.set_title(looks.literal(title, looks.letters_across(ax)), fontsize="medium")


def axes_or_new(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new figure."""
    return looks.new_figure().subplots() if ax is None else ax
