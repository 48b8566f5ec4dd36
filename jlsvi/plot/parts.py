"""What all figures share: the choice of curves, their labels, and the axes."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jlsvi.core.text import printable
from jlsvi.results import estimates, selections, tables

MAX_CURVES = 10
_LINE_STYLES = ("-", "--", "-.", ":")
MAX_NAMED = MAX_CURVES * len(_LINE_STYLES)


def curves(ds: xr.Dataset, metric: str | None = None) -> Iterator[tuple[str, xr.Dataset, str]]:
    """The label, runs and line style of each curve."""
    dims = selections.settings(ds)
    chosen = _best(ds, metric) if is_crowded(ds) else np.argwhere(selections.distinct(ds, dims))
    for i, index in enumerate(chosen):
        part = ds.isel(dict(zip(dims, index, strict=True)))
        label = tables.describe(selections.labels(part, [d for d in dims if ds.sizes[d] > 1]))
        if failed := int((part.status != 0).sum()):
            label = f"{label} ({failed} of {part.status.size} failed)".lstrip()
        yield label, part, _LINE_STYLES[i // MAX_CURVES]


def is_crowded(ds: xr.Dataset) -> bool:
    """Whether there are too many settings to draw them all."""
    count = selections.distinct(ds, selections.settings(ds)).sum()
    return count > np.clip(_named_curves(ds), MAX_CURVES, MAX_NAMED)


def _named_curves(ds: xr.Dataset) -> int:
    return ds.sizes.get("agent", 1) * ds.sizes.get("env", 1)


def _best(ds: xr.Dataset, metric: str | None) -> list[tuple]:
    """The indices of each agent's best grid point, or of the best few if there is one agent."""
    dims, metric = selections.settings(ds), metric or tables.default_metric(ds)
    means = estimates.mean(tables.scores(ds, metric).transpose(*dims, "seed").values)
    ranking = np.argsort(tables.losses(means, metric), axis=None, kind="stable")
    ranking = ranking[selections.distinct(ds, dims).ravel()[ranking]]
    indices = np.transpose(np.unravel_index(ranking, means.shape))
    if _named_curves(ds) == 1:
        return sorted(map(tuple, indices[:MAX_CURVES]))
    named = indices[:, [dim in ("agent", "env") for dim in dims]]
    ranks = np.sort(np.unique(named, axis=0, return_index=True)[1])
    return sorted(map(tuple, indices[ranks[:MAX_NAMED]]))


def add_title(ax: Axes, ds: xr.Dataset, is_selection: bool = False) -> None:
    """Says what all of the runs share."""
    fixed = [str(name) for name, labels in ds.coords.items() if labels.size == 1]
    where = selections.labels(ds, [name for name in fixed if name not in ("seed", "episode")])
    seeds = f"{ds.sizes['seed']:,} seed{'s' * (ds.sizes['seed'] > 1)}"
    notes = f"{seeds}, best settings only" if is_selection else seeds
    title = f"{tables.describe(where)} ({notes})" if where else notes
    ax.set_title(literal(title), fontsize="medium")


def literal(label: str, width: int = 48) -> str:
    """A label that Matplotlib neither reads as mathematics nor, for a leading "_", hides."""
    wrapped = textwrap.fill(printable(label), width, break_on_hyphens=False).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{wrapped}" if wrapped.startswith("_") else wrapped


def axes_or_new(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new figure."""
    return pyplot().subplots(layout="constrained")[1] if ax is None else ax


def pyplot() -> Any:
    """Imported late, since it looks for a display."""
    import matplotlib.pyplot as plt

    return plt
