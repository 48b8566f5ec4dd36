"""What the command line prints: results on standard output, and all else on standard error."""

import re
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jlsvi import agents
from jlsvi.cli import catalog, process, values
from jlsvi.core.text import printable
from jlsvi.results.selections import row_dims
from jlsvi.results.tables import METRICS, rounded, row_labels

# When piped, each row stays on one line, for grep.
_PIPED_WIDTH = 1000
_MAX_ERROR_LENGTH = 1000


def note(message: str) -> None:
    """A remark."""
    if process.is_first():
        print(_one_line(message), file=sys.stderr)


def error(message: str) -> None:
    """Why the command ends. Every process says so, since the cause may be its own."""
    line = _one_line(message)
    if len(line) > _MAX_ERROR_LENGTH:
        line = f"{line[: _MAX_ERROR_LENGTH // 2]} ... {line[-_MAX_ERROR_LENGTH // 2 :]}"
    print(f"jlsvi: error: {line}", file=sys.stderr)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Prints a table. Its first `left` columns hold words, which wrap, and the others figures."""
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, name in enumerate(columns):
        grid.add_column(Text(name), justify="left" if i < left else "right", overflow="fold")
        grid.columns[-1].no_wrap = i >= left
    for row in rows:
        grid.add_row(*(Text(_one_line(cell)) for cell in row))
    console.print(Text(_one_line(title), style="bold"))
    console.print(grid)
    console.print()


def results(ds: Any, frames: Mapping[str, Any], confidence: float) -> None:
    """Prints the tables of the sweep `ds`."""
    summary(ds, frames["summary"], confidence)
    interval = f"{100 * confidence:g}% interval"
    if (frame := frames.get("aggregate")) is not None:
        rows = zip(row_labels(frame, row_dims(ds, "env")), frame.to_dict("records"), strict=True)
        table(
            f"all environments: normalised scores, and the chance to beat {frame.baseline[0]}",
            ["agent", "IQM", interval, "chance", interval],
            [
                [
                    label,
                    *_estimate(x, "iqm", "", 3),
                    *_estimate(x, "improvement", "improvement_", 3),
                ]
                for label, x in rows
            ],
        )
    if (frame := frames.get("exponents")) is not None:
        for (env, along), part in frame.groupby(["env", "along"], sort=False):
            rows = zip(row_labels(part, row_dims(ds, "env")), part.to_dict("records"), strict=True)
            table(
                f"{env}: exponent of regret in {along}",
                ["agent", "exponent", interval],
                [[label, *_estimate(x, "exponent", "", 3)] for label, x in rows],
            )


def choices(tuning: Any) -> None:
    """Prints the settings that tuning chose."""
    sizes = f"{int(tuning.dataset.episode[-1]):,} episodes, {_seeds(tuning.dataset)} of its own"
    rows = [[env, label] for env, labels in tuning.labels.items() for label in labels]
    table(f"tuning: {sizes}", ["environment", "chosen"], rows, left=2)


def names_in_papers() -> None:
    """Prints what papers call each statement of the proof."""
    from jlsvi.theory.reports import NAMES_IN_PAPERS

    table("names in papers", NAMES_IN_PAPERS[0], NAMES_IN_PAPERS[1:], left=3)


def _estimate(row: Mapping[str, Any], value: str, prefix: str, digits: int = 4) -> list[str]:
    figure, low, high = (rounded(row[x], digits) for x in (value, f"{prefix}low", f"{prefix}high"))
    return [figure, f"{low} to {high}" if np.isfinite(row[f"{prefix}low"]) else "-"]


def _seeds(ds: Any) -> str:
    return f"{ds.sizes['seed']:,} seed{'s' * (ds.sizes['seed'] > 1)}"


def summary(ds: Any, frame: Any, confidence: float) -> None:
    """Prints the summary `frame` of the sweep `ds`, an environment at a time."""

    def figures(row: Mapping[str, Any], mean: str, prefix: str) -> list[str]:
        against = f" (against {row['baseline_at']})" if prefix and row.get("baseline_at") else ""
        return [row["in words"] + against, *_estimate(row, mean, prefix)]

    frame = frame.assign(**{"in words": row_labels(frame, row_dims(ds, "env"))})
    interval = f"{100 * confidence:g}% interval"
    sizes = f"{int(ds.episode[-1]):,} episodes, {_seeds(ds)}"
    for env, part in frame.groupby("env", sort=False) if "env" in frame else [("", frame)]:
        rows, start = part.to_dict("records"), f"{env}: " if env else ""
        table(
            f"{start}{METRICS[rows[0]['metric']]}, {sizes}",
            ["agent", "mean", interval, "IQM", "failed"],
            [[*figures(x, "mean", ""), rounded(x["iqm"]), f"{x['failed']:,}"] for x in rows],
        )
        if "baseline" in frame:
            others = [row for row in rows if row["agent"] != row["baseline"]]
            table(
                f"{start}difference from {rows[0]['baseline']}, seed by seed",
                ["agent", "mean", interval],
                [figures(row, "difference", "difference_") for row in others],
            )


def names() -> None:
    """Prints every environment and agent, with its arguments and their defaults."""
    print("Environments")
    for recipe in map(catalog.env, catalog.BUNDLED):
        _item(recipe.name, recipe.about, recipe.parameters.values())
    for name, about in catalog.ADAPTERS.items():
        _item(name, about, [])
    print("\nAgents")
    options = catalog.lsvi_options()
    for recipe in map(catalog.agent, agents.NAMED):
        is_lsvi = options.keys() <= recipe.parameters.keys()
        own = [x for name, x in recipe.parameters.items() if not (is_lsvi and name in options)]
        _item(recipe.name, recipe.about, own)
    _item("all LSVI agents", "", options.values())


def _item(name: str, about: str, parameters: Iterable[Parameter]) -> None:
    flags = " ".join(map(_flag, parameters))
    lines = [x for text in (about, flags) for x in textwrap.wrap(text, 58, break_on_hyphens=False)]
    for i, line in enumerate(lines or [""]):
        print(f"  {'' if i else name:<19} {line}")


def _flag(parameter: Parameter) -> str:
    flag, default = values.flag(parameter.name), parameter.default
    if default is None or default is False or default is parameter.empty:
        return flag
    return f"{flag}={str(getattr(default, '__name__', default)).lower()}"


def _one_line(text: str) -> str:
    """Text without line breaks, or control codes that a terminal would obey."""
    return re.sub(r"[\t\n\r\u2028\u2029]", " ", printable(text))
