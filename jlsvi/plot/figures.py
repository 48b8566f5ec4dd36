"""Whole figures: panels, and the files that the command line saves."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jlsvi.core import checks
from jlsvi.plot.learning import loglog, regret, returns
from jlsvi.plot.parts import pyplot
from jlsvi.plot.scores import compare, heatmap
from jlsvi.results import selections, tables

FORMATS = ("png", "pdf", "svg")
MAX_PANELS = 24
_LINE_INCHES = 0.19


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
    if len(parts) > MAX_PANELS:
        raise ValueError(f"{len(parts)} panels are more than {MAX_PANELS}; select some with ds.sel")
    return _draw_each(parts, draw, pyplot().figure() if figure is None else figure, options)


def _draw_each(
    parts: list[xr.Dataset], draw: Callable[..., Axes], figure: Figure, options: dict[str, Any]
) -> Figure:
    columns = len(parts) if len(parts) <= 3 else min(4, math.ceil(math.sqrt(len(parts))))
    rows = math.ceil(len(parts) / columns)
    figure.set_layout_engine("constrained")
    axes = [
        draw(part, figure.add_subplot(rows, columns, i + 1), **options)
        for i, part in enumerate(parts)
    ]
    width, height = (7.0, 4.4) if len(axes) == 1 else (4.8, 3.6)
    tick_lines = max(_lines(label.get_text() for label in ax.get_yticklabels()) for ax in axes)
    height = max(height, 1 + _LINE_INCHES * tick_lines)
    legend_lines = _move_legends(figure, axes, rows, columns)
    figure.set_size_inches(width * columns, height * rows + _LINE_INCHES * legend_lines)
    return figure


def _move_legends(figure: Figure, axes: list[Axes], rows: int, columns: int) -> int:
    """Puts legends where they hide no curve, and returns the lines of text that this adds."""
    legends = [ax.get_legend_handles_labels() for ax in axes]
    handles, labels = legends[0]
    most = max(_lines(labels) for _, labels in legends)
    if not most or (len(axes) == 1 and most <= 4):
        return 0
    style: dict[str, Any] = {"fontsize": "small", "frameon": False}
    if all(other == labels for _, other in legends):
        for ax in axes:
            ax.legend().remove()
        figure.legend(handles, labels, loc="outside lower center", ncols=columns + 1, **style)
        return math.ceil(most / (columns + 1))
    for ax, (_, labels) in zip(axes, legends, strict=True):
        if labels:
            ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), **style)
    return most * rows


def _lines(texts: Iterable[str]) -> int:
    return sum(1 + text.count("\n") for text in texts)


def save_figures(
    ds: xr.Dataset,
    folder: str | os.PathLike,
    format: str = "png",
    *,
    metric: str | None = None,
    confidence: float = 0.95,
) -> list[Path]:
    """Saves each figure that suits the sweep, and returns their paths.

    They are `regret`, `loglog`, `returns`, `agents` and `heatmap`, with a number from the second
    page on if the panels need several. No label is ever part of a file's name.
    """
    checks.choice("format", format, FORMATS)
    ds = selections.checked(ds)
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = []
    for name, figure in _figures(ds, metric, confidence):
        paths.append(Path(folder, f"{name}.{format}"))
        figure.savefig(paths[-1], dpi=150)
    return paths


def _figures(ds: xr.Dataset, metric: str | None, confidence: float) -> Iterator[tuple[str, Figure]]:
    def pages(name: str, ds: xr.Dataset, draw: Any, by: Any = ("env",), **options: Any) -> Iterator:
        parts = selections.split(ds, by)
        for page, first in enumerate(range(0, len(parts), MAX_PANELS), start=1):
            figure = _draw_each(parts[first : first + MAX_PANELS], draw, Figure(), options)
            yield (name if page == 1 else f"{name}-{page}"), figure

    with_regret = [tables.has_regret(part) for part in selections.split(ds, ["env"])]
    if any(with_regret):
        modelled = ds if all(with_regret) else ds.isel(env=with_regret)
        yield from pages("regret", modelled, regret, confidence=confidence)
        yield from pages("loglog", modelled, loglog, confidence=confidence)
    yield from pages("returns", ds, returns, confidence=confidence)
    if ds.sizes.get("agent", 1) > 1:
        yield from pages("agents", ds, compare, metric=metric, confidence=confidence)
    dims = selections.settings(ds)
    grid = [dim for dim in dims if dim not in ("agent", "env") and ds.sizes[dim] > 1]
    if len(grid) > 1:
        x, y = sorted(grid, key=lambda dim: (dim != "beta", dim != "ridge"))[:2]
        others = [dim for dim in dims if dim not in (x, y)]
        yield from pages("heatmap", ds, heatmap, others, x=x, y=y, metric=metric)
