"""How figures look: their size and fonts, the style of each curve, and text that stays text."""

import collections
import contextlib
import contextvars
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jlsvi.core import checks
from jlsvi.core.text import printable
from jlsvi.results import selections, tables

WIDTHS = {"column": 3.25, "page": 6.75}  # in inches, of a paper in two columns
LEGEND: dict[str, Any] = {"fontsize": "small", "handlelength": 3}

# Okabe and Ito's colours, which the colour-blind can tell apart, without the faint yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_MARKERS = "os^DvPX*p"
_DASHES = (
    *((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (8, 2), (4, 1, 1, 1, 1, 1)),
    *((2, 2), (1, 3), (7, 1.5, 3, 1.5), (3, 4)),
)
_TRUE_TYPE: dict[Any, Any] = {"pdf.fonttype": 42, "ps.fonttype": 42}
_PRINTED = {"font.size": 8, "lines.linewidth": 1.2, "lines.markersize": 4.5, "axes.linewidth": 0.6}
# Stands for a space at which no line may break.
GLUE = "\N{NO-BREAK SPACE}"


class Style(NamedTuple):
    """What `style` has asked for."""

    width: float | None = None
    math: bool = False


STYLE = contextvars.ContextVar("style", default=Style())  # noqa: B039, as a tuple cannot change


@contextlib.contextmanager
def style(width: str | float | None = None, *, math: bool = False) -> Iterator[None]:
    """A block in which to draw and save figures for a paper, with TrueType fonts in any figure.

    Args:
        width: `"column"` (3.25 inches), `"page"` (6.75) or inches. Text is then 8 points high.
        math: Whether the parts of a label between `$` signs are mathematics.
    """
    settings, inches = dict(_TRUE_TYPE), None
    if width is not None:
        width = WIDTHS[checks.choice("width", width, WIDTHS)] if isinstance(width, str) else width
        given = checks.numbers("width", width)
        checks.require("width", given, (given >= 2) & (given <= 50), "from 2 to 50 inches")
        inches = given.item()
        settings |= _PRINTED | {"figure.figsize": (inches, min(0.75 * inches, 3.0))}
    token = STYLE.set(Style(inches, math))
    try:
        with matplotlib.rc_context(settings):
            yield
    finally:
        STYLE.reset(token)


class TrueTypeFigure(Figure):
    """Matplotlib embeds Type 3 fonts by default, and conferences reject them."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Saves it with TrueType fonts."""
        with matplotlib.rc_context(_TRUE_TYPE):
            super().savefig(*arguments, **options)


def new_figure() -> Figure:
    """An empty figure that pyplot can show."""
    import matplotlib.pyplot as plt  # late, since it looks for a display

    return plt.figure(FigureClass=TrueTypeFigure, layout="constrained")


class Look(NamedTuple):
    """The style of a curve, as two numbers: one for colour and marker, and one for dashes."""

    hue: int
    dashes: int

    @property
    def colour(self) -> str:
        """Of its line, band or bar."""
        return _COLOURS[self.hue % len(_COLOURS)]

    def of_line(self, points: int) -> dict[str, Any]:
        """Options of `Axes.plot`. Markers are staggered, to tell apart curves that coincide."""
        step = points // 4 if points > 12 else 1
        start = int(step * (0.382 * (self.hue + 1 + 7 * (self.dashes - self.hue)) % 1))
        return {
            "color": self.colour,
            "linestyle": (0, _DASHES[self.dashes % len(_DASHES)]),
            "marker": _MARKERS[self.hue % len(_MARKERS)],
            "markersize": 0.75 * matplotlib.rcParams["lines.markersize"],
            "markevery": (start, step),
            "gid": f"look-{self.hue}-{self.dashes}",
        }


def assign(ds: xr.Dataset, parts: list[xr.Dataset], ax: Axes) -> list[Look]:
    """A look for each part of `ds`, unlike any that `ax` already shows.

    An agent's look follows from its place in the whole sweep, so it is the same in every panel and
    selection. Its settings differ in their dashes, and also in colour if it is the only agent.
    """
    agents = [str(part.agent.item()) if "agent" in part.coords else "" for part in parts]
    order = list(selections.unused_by(ds, "agent"))
    if not set(agents) <= set(order):
        order = list(map(str, ds.agent.values.flat)) if "agent" in ds.coords else [""]
    taken, seen, found = {line.get_gid() for line in ax.lines}, collections.Counter[str](), []
    for agent in agents:
        place, turn = order.index(agent), seen[agent]
        look = Look(place + turn * (len(set(agents)) == 1), place + turn)
        while look.of_line(0)["gid"] in taken:
            look = Look(look.hue + 1, look.dashes + 1)
        taken.add(look.of_line(0)["gid"])
        seen[agent] += 1
        found.append(look)
    return found


def literal(label: str, width: int = 48) -> str:
    """A label that Matplotlib neither hides, for a leading "_", nor typesets unasked."""
    label = printable(label)
    parts = tables.split_mathematics(label) if STYLE.get().math else [label]
    parts[::2] = [part.replace("$", r"\$") for part in parts[::2]]
    parts[1::2] = [part.replace(" ", GLUE) for part in parts[1::2]]
    width += sum(map(len, parts[1::2])) * 2 // 3  # a formula is shorter than its source
    is_plain = "$" not in "".join(parts)
    wrapped = textwrap.fill(
        "".join(parts), width, break_on_hyphens=False, break_long_words=is_plain
    ).replace(GLUE, " ")
    return f"\N{ZERO WIDTH SPACE}{wrapped}" if wrapped.startswith("_") else wrapped


def letters_in(inches: float) -> int:
    """About how many letters fit in a line of this length."""
    return int(inches * 72 / (0.54 * matplotlib.rcParams["font.size"]))


def letters_across(ax: Axes) -> int:
    """About how many letters fit in a line above these axes."""
    return max(letters_in(ax.bbox.width / ax.figure.dpi), 16)
