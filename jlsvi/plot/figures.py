"""Whole figures: panels, and the files that the command line saves."""

import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import matplotlib
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from jlsvi.core import checks
from jlsvi.plot import across, looks
from jlsvi.plot.growth import scaling
from jlsvi.plot.learning import loglog, regret, returns
from jlsvi.plot.scores import compare, heatmap
from jlsvi.results import selections, tables
from jlsvi.results.across import suits
from jlsvi.results.problems import along_env
from jlsvi.results.scaling import laws

FORMATS = ("png", "pdf", "svg")
MAX_PANELS = 24
NAMES = (
    *("regret", "loglog", "returns", "agents", "heatmap"),
    *("scaling", "aggregate", "profiles", "improvement"),
)
_NARROWEST_PANEL = 1.65  # inches

Panel = Callable[[Axes], Axes]


def panels(
    ds: xr.Dataset,
    draw: Callable[..., Axes] = regret,
    figure: Figure | None = None,
    *,
    by: str | list[str] = "env",
    **options: Any,
) -> Figure:
    """A panel for each environment, or for each label along the dimensions `by`.

    Args:
        ds: The sweep.
        draw: Any function of this module that takes axes.
        figure: An empty figure, which is resized to fit. By default, a new one from pyplot.
        by: The dimensions that get panels.
        **options: Passed to `draw`.
    """
    dims = [by] if isinstance(by, str) else by
    for dim in dims:
        checks.choice(
            "dimension", dim, {"agent", "env", *selections.settings(selections.checked(ds))}
        )
    parts = selections.split(ds, dims)
    return _page([functools.partial(draw, part, **options) for part in parts], figure)


def scaling_laws(
    ds: xr.Dataset, figure: Figure | None = None, *, confidence: float = 0.95
) -> Figure:
    """`scaling` along the episodes, and along each number in the environments' labels.

    The episodes' panel shows the last of the environments that the other panels have most in
    common. `figure` is as for `panels`.
    """
    if not (drawn := _scaling_panels(along_env(selections.checked(ds)), confidence)):
        raise ValueError("no environments differ only in a number; use plot.scaling with along=")
    return _page(drawn, figure)


def _scaling_panels(ds: xr.Dataset, confidence: float) -> list[Panel]:
    return [
        functools.partial(scaling, ds.isel(env=envs), along=along, confidence=confidence)
        for along, envs in laws(ds)
    ]


def _page(drawn: list[Panel], figure: Figure | None) -> Figure:
    if len(drawn) > MAX_PANELS:
        raise ValueError(f"{len(drawn)} panels are more than {MAX_PANELS}; select some with ds.sel")
    figure = looks.new_figure() if figure is None else figure
    columns = len(drawn) if len(drawn) <= 3 else min(4, math.ceil(math.sqrt(len(drawn))))
    width, height = (7.0, 4.4) if len(drawn) == 1 else (4.8, 3.6)
    if inches := looks.STYLE.get().width:
        columns = min(columns, max(int(inches / _NARROWEST_PANEL), 1))
        width = inches / columns
        height = min(max(0.75 * width, 2.1), 3.0)
    rows = math.ceil(len(drawn) / columns)
    figure.set_layout_engine("constrained")
    figure.set_size_inches(width * columns, height * rows)  # now, since titles wrap to fit
    axes = [draw(figure.add_subplot(rows, columns, i + 1)) for i, draw in enumerate(drawn)]
    line = matplotlib.rcParams["font.size"] * 0.019  # in inches
    tick_lines = max(_lines(label.get_text() for label in ax.get_yticklabels()) for ax in axes)
    height = max(height, line * (5 + tick_lines))
    legend_lines = _move_legends(figure, axes, rows)
    figure.set_figheight(height * rows + line * legend_lines)
    return figure


def _move_legends(figure: Figure, axes: list[Axes], rows: int) -> int:
    """Puts legends where they hide no curve, and returns the lines of text that this adds."""
    legends = [ax.get_legend_handles_labels() for ax in axes]
    handles, labels = legends[0]
    most = max(_lines(labels) for _, labels in legends)
    if not most or (len(axes) == 1 and most <= 4 and not looks.STYLE.get().width):
        return 0
    style: dict[str, Any] = looks.LEGEND | {"frameon": False}
    if all(other == labels for _, other in legends):
        for ax in axes:
            ax.legend().remove()
        longest = max(len(line) for label in labels for line in label.splitlines())
        columns = max(looks.letters_in(figure.get_figwidth()) // (longest + 8), 1)
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, **style)
        return math.ceil(most / columns)
    lower = ScaledTranslation(0, -3 * matplotlib.rcParams["font.size"] / 72, figure.dpi_scale_trans)
    for ax, (_, labels) in zip(axes, legends, strict=True):
        if labels:
            below = ax.transAxes + lower
            ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, **style)
    return most * rows


def _lines(texts: Iterable[str]) -> int:
    return sum(1 + text.count("\n") for text in texts)


def save_figures(
    ds: xr.Dataset,
    folder: str | os.PathLike,
    format: str = "png",
    *,
    metric: str | None = None,
    baseline: str | None = None,
    confidence: float = 0.95,
) -> list[Path]:
    """Saves each figure that suits the sweep, and returns their paths.

    Each has one of `NAMES`, with a number from the second page on if its panels need several.
    No label is ever part of a file's name.
    """
    checks.choice("format", format, FORMATS)
    ds = along_env(selections.checked(ds))
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = []
    for name, figure in _figures(ds, metric, baseline, confidence):
        paths.append(Path(folder, f"{name}.{format}"))
        figure.savefig(paths[-1], dpi=200 if looks.STYLE.get().width else 150)
    return paths


def _figures(
    ds: xr.Dataset, metric: str | None, baseline: str | None, confidence: float
) -> Iterator[tuple[str, Figure]]:
    def pages(name: str, ds: xr.Dataset, draw: Any, by: Any = ("env",), **options: Any) -> Iterator:
        parts = selections.split(ds, by)
        return numbered(name, [functools.partial(draw, part, **options) for part in parts])

    def numbered(name: str, drawn: list[Panel]) -> Iterator:
        for page, first in enumerate(range(0, len(drawn), MAX_PANELS), start=1):
            figure = _page(drawn[first : first + MAX_PANELS], looks.TrueTypeFigure())
            yield (name if page == 1 else f"{name}-{page}"), figure

    if (with_regret := tables.regret_by_env(ds)).any():
        modelled = ds if with_regret.all() else ds.isel(env=with_regret.values)
        yield from pages("regret", modelled, regret, confidence=confidence)
        yield from pages("loglog", modelled, loglog, confidence=confidence)
        yield from numbered("scaling", _scaling_panels(modelled, confidence))
    yield from pages("returns", ds, returns, confidence=confidence)
    if ds.sizes.get("agent", 1) > 1:
        yield from pages("agents", ds, compare, metric=metric, confidence=confidence)
    if suits(ds, metric):
        scoring: dict[str, Any] = {"metric": metric, "confidence": confidence}
        yield from pages("aggregate", ds, across.aggregate, (), **scoring)
        yield from pages("profiles", ds, across.profiles, (), **scoring)
        yield from pages("improvement", ds, across.improvement, (), baseline=baseline, **scoring)
    dims = selections.settings(ds)
    grid = [dim for dim in dims if dim not in ("agent", "env") and ds.sizes[dim] > 1]
    if len(grid) > 1:
        x, y = sorted(grid, key=lambda dim: (dim != "beta", dim != "ridge"))[:2]
        others = [dim for dim in dims if dim not in (x, y)]
        yield from pages("heatmap", ds, heatmap, others, x=x, y=y, metric=metric)
