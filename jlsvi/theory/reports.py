"""The proof's diagnostics over many seeds, as a table and a figure."""

import dataclasses
import decimal
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

import jlsvi
from jlsvi.core import checks
from jlsvi.core.status import Status
from jlsvi.theory import bounds
from jlsvi.theory.diagnostics import Diagnostics
from jlsvi.theory.linearity import misspecification
from jlsvi.theory.statements import STATEMENTS, Assumption

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

# `check` keeps about this many points of each curve.
POINTS = 100
# A table, whose first row holds its columns.
NAMES_IN_PAPERS = [
    ("statement", "known as", "in Jin et al. (2019)"),
    *((name, statement.known_as, statement.source) for name, statement in STATEMENTS.items()),
]


@dataclasses.dataclass(frozen=True)
class Report:
    """How the proof fared. `print` gives the table and its notes, and `draw` the figure.

    Args:
        dataset: A sweep of one agent in one environment, made with `Diagnostics`.
        remarks: Lines to add to the notes.

    Example:
        >>> import jlsvi
        >>> report = jlsvi.theory.check(jlsvi.envs.river_swim(4, 5), episodes=50, seeds=8)
        >>> "optimism" in str(report)
        True
    """

    dataset: "xr.Dataset"
    remarks: tuple[str, ...] = ()

    columns = ("statement", "claim", "left", "right", "fails", "applies")

    def __post_init__(self) -> None:
        if "smallest_c" not in self.dataset:
            raise ValueError("dataset has no proof; sweep with diagnostics=theory.Diagnostics()")
        if set(self.dataset.dims) != {"seed", "episode"}:
            raise ValueError(
                f"dataset has the dimensions {', '.join(map(str, self.dataset.dims))}; "
                "keep only seed and episode, with dataset.sel"
            )
        object.__setattr__(self, "dataset", self.dataset.sortby("episode"))
        if self.dataset["status"].all():
            raise ValueError(f"every run failed: {self._status().explain()}")

    def _status(self) -> Status:
        return Status(int(np.bitwise_or.reduce(self.dataset["status"].values)))

    def _curves(self, variable: str) -> np.ndarray:
        """`[seed, episode]`, of the healthy runs."""
        return self.dataset[variable].transpose("seed", ...).values[self.dataset["status"] == 0]

    def _last(self, variable: str) -> np.ndarray:
        return self._curves(variable)[:, -1]

    def _worst_run(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Both sides `[episode]` on the seed that ends nearest to failing, or furthest past it."""
        left, right = self._curves(f"{name}_left"), self._curves(f"{name}_right")
        with np.errstate(divide="ignore", invalid="ignore"):
            excess = np.nan_to_num((left - right)[:, -1] / np.abs(right[:, -1]), nan=-1)
        return left[np.argmax(excess)], right[np.argmax(excess)]

    @property
    def unmet(self) -> Assumption:
        """The assumptions that any seed broke."""
        return Assumption(int(np.bitwise_or.reduce(self._last("unmet").astype(int))))

    @property
    def failed(self) -> dict[str, int]:
        """For each statement, on how many seeds it failed in any episode."""
        return {name: int(np.count_nonzero(self._last(f"{name}_failures"))) for name in STATEMENTS}

    @property
    def constants(self) -> dict[str, float]:
        """For each statement that hides a constant, the largest that any seed measured."""
        return {
            name: float(np.max(self._last(f"{name}_left") / self._last(f"{name}_right")))
            for name, statement in STATEMENTS.items()
            if statement.hides_constant
        }

    @property
    def smallest_c(self) -> float:
        """The least c whose bonus would have covered every error of every seed."""
        return float(self._last("smallest_c").max())

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """For each statement, the text under `columns`."""
        failed, unmet, seeds = self.failed, self.unmet, len(self._last("unmet"))
        return [
            (
                name,
                statement.formula,
                *(f"{side[-1]:.4g}" for side in self._worst_run(name)),
                f"{failed[name]}/{seeds}",
                "no" if statement.assumes & unmet else "yes",
            )
            for name, statement in STATEMENTS.items()
        ]

    @property
    def notes(self) -> list[str]:
        """What the table leaves out, a line each."""
        constants = ", ".join(f"{name} {_rounded_up(x, 2)}" for name, x in self.constants.items())
        status = self.dataset["status"].values
        left_out = f"Left out: {np.count_nonzero(status)} of {status.size} runs"
        return [
            f"Sides are the worst seed's, after {self.dataset['episode'].values[-1]} episodes. "
            "A seed fails if any episode does.",
            f"Measured constants: {constants}.",
            f"The smallest c that covers every error is {_rounded_up(self.smallest_c, 3)}, "
            f"or β = {_rounded_up(self._last('smallest_beta').max(), 3)}.",
            f"{self._last('clipped').mean():.0%} of the last Q is at its ceiling.",
            *(f"Not as the proof assumes: {bit.explain()}." for bit in self.unmet),
            *([] if self.unmet else ["Every assumption of the proof holds."]),
            *([f"{left_out}, as {self._status().explain()}."] if status.any() else []),
            *self.remarks,
        ]

    def __str__(self) -> str:
        lines = []
        for table in [self.columns, *self.rows], NAMES_IN_PAPERS:
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines += [*("  ".join(map(str.ljust, row, widths)).rstrip() for row in table), ""]
        return "\n".join([*lines, *self.notes])

    def draw(self) -> "Figure":
        """Both sides of each statement against the episode, on its worst seed."""
        from jlsvi.plot.looks import TrueTypeFigure

        figure = TrueTypeFigure(figsize=(15, 8.2), layout="constrained")
        *panels, last = figure.subplots(3, 6, sharex=True).flat
        episodes = self.dataset["episode"].values
        marker = "o" if len(episodes) == 1 else None
        for ax, (name, formula, _, _, fails, applies) in zip(panels, self.rows, strict=True):
            left, right = self._worst_run(name)
            ax.plot(episodes, left, marker=marker, label="left side")
            ax.plot(episodes, right, "--", marker=marker, label="right side")
            if left.min() > 0 and right.max() > 100 * left.max():
                ax.set_yscale("log")
            verdict = f"{name}: {fails} fail" + ("" if applies == "yes" else "*")
            colour = "tab:red" if self.failed[name] else "black"
            known = f"{STATEMENTS[name].known_as}, {STATEMENTS[name].source}"
            ax.set_title(f"{known}\n{verdict}\n{formula}", fontsize=9, color=colour)
        last.plot(episodes, self._curves("smallest_c").max(axis=0), marker=marker, color="black")
        last.set_title("smallest c that covers\nevery error so far", fontsize=10)
        panels[0].legend(frameon=False)
        caveat = "   (* its assumptions do not hold)" if self.unmet else ""
        figure.supxlabel(f"episode{caveat}", fontsize=10)
        return figure


def _rounded_up(bound: float, digits: int) -> str:
    """An upper bound to `digits` significant digits, which is still one."""
    upwards = decimal.Context(digits, decimal.ROUND_CEILING)
    return f"{float(upwards.create_decimal(repr(float(bound)))):.{digits}g}"


def check(
    env: Any,
    agent: Any = None,
    *,
    episodes: int,
    seeds: Any,
    p: float = bounds.DEFAULT_P,
    progress: bool | None = None,
) -> Report:
    """Runs an agent on many seeds, and reports how each statement of the proof fared.

    Args:
        env: A finite MDP, or a function from a key to one.
        agent: An LSVI agent. By default `jlsvi.theory.agent`, at c = 1.
        episodes: K.
        seeds: As for `jlsvi.sweep`.
        p: The probability with which the probabilistic statements may fail.
        progress: As for `jlsvi.sweep`.

    Example:
        >>> import jlsvi
        >>> report = jlsvi.theory.check(jlsvi.envs.river_swim(4, 5), episodes=50, seeds=8)
        >>> report.failed["optimism"], report.unmet.explain()
        (0, 'all assumptions hold')
    """
    example = env(jax.random.key(0)) if callable(env) and not hasattr(env, "spec") else env
    fit = misspecification(example)
    dataset = jlsvi.sweep(
        bounds.agent(example, episodes, p=p) if agent is None else agent,
        env,
        episodes=episodes,
        seeds=seeds,
        log_every=max(checks.count("episodes", episodes) // POINTS, 1),
        diagnostics=Diagnostics(p),
        progress=progress,
    )
    errors = f"transitions {fit.transitions:.2g}, rewards {fit.rewards:.2g}"
    return Report(dataset, (f"Misspecification: {errors}.",))
