"""Tables for a paper, in LaTeX."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from jlsvi.core import text
from jlsvi.results import tables

HEADER = "% Written by jlsvi. It needs \\usepackage{booktabs}.\n"
# The column that each kind of table shows, and the first column after that table's labels.
_KINDS = {"mean": "metric", "exponent": "along", "iqm": "runs"}
_NO_COMMAND = "\N{GREEK SMALL LETTER OMICRON}\N{GREEK SMALL LETTER FINAL SIGMA}"
_COMMANDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


def latex(table: pd.DataFrame, *, digits: int = 3, math: bool = False) -> str:
    """A `tabular` of estimates with their intervals, and the best of each environment in bold.

    Agents run across and environments down, or the other way if that is narrower.

    Args:
        table: From `summary`, `exponents` or `aggregate`, or some of their rows.
        digits: The significant digits of each figure, or the decimals of an exponent.
        math: Whether the parts of a label between `$` signs are mathematics.

    Example:
        >>> import jlsvi
        >>> agents = {"none": jlsvi.lsvi_ucb(0.0), "some": jlsvi.lsvi_ucb(0.1)}
        >>> ds = jlsvi.sweep(agents, jlsvi.envs.river_swim(), episodes=200, seeds=4)
        >>> "tabular" in jlsvi.results.latex(jlsvi.summary(ds))
        True
    """
    columns = list(table.columns) if isinstance(table, pd.DataFrame) else []
    value = next((x for x, end in _KINDS.items() if {x, end, "low", "high"} <= {*columns}), None)
    if value is None or table.empty:
        raise ValueError("table must be rows of summary, exponents or aggregate, with all columns")
    table = table.reset_index(drop=True)
    labels = columns[: columns.index(_KINDS[value])]
    if keys := [key for key in labels if key in table.attrs.get("env_keys", ())]:
        table = table.assign(env=tables.row_labels(table, ["env"] * ("env" in labels) + keys))
    agents = pd.Series(tables.row_labels(table, [x for x in labels if x not in ("env", *keys)]))
    problems, loss = _problems(table, value)
    if pd.concat([problems, agents], axis=1).duplicated().any():
        raise ValueError("table has two rows for one agent and environment; label them apart")
    is_best = (loss == loss.groupby(problems).transform("min")) & problems.duplicated(keep=False)
    rows = zip(table.to_dict("records"), is_best, strict=True)
    cells = pd.Series([_cell(row, value, best, digits) for row, best in rows], [problems, agents])
    grid = cells.unstack().reindex(index=problems.unique(), columns=agents.unique()).fillna("--")
    grid = grid.T if grid.shape[1] > grid.shape[0] else grid
    head = " & ".join(["", *(escaped(label, math) for label in grid.columns)])
    body = [" & ".join([escaped(label, math), *row]) for label, *row in grid.itertuples()]
    lines = [
        rf"\begin{{tabular}}{{l{'r' * grid.shape[1]}}}",
        r"\toprule",
        rf"{head} \\",
        r"\midrule",
        *(rf"{line} \\" for line in body),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return HEADER + "\n".join(lines) + "\n"


def _problems(table: pd.DataFrame, value: str) -> tuple[pd.Series, pd.Series]:
    """What each row competes on, and its figure with the sign that makes less better."""
    envs = table.env.astype(str) if "env" in table else pd.Series("", table.index)
    if value == "exponent":
        return (envs + ", in " + table.along).str.removeprefix(", "), table.exponent
    if value == "iqm":
        return pd.Series("IQM", table.index), -table.iqm
    names = table.metric.map(tables.METRICS)
    if table.metric.nunique() > 1:
        envs = envs + " (" + names + ")"
    return envs if "env" in table else names, tables.losses(table["mean"], table.metric)


def _cell(row: dict[Any, Any], value: str, is_best: bool, digits: int) -> str:
    def figure(x: float) -> str:
        shown = f"{x:z.{digits - 1}f}" if value == "exponent" else tables.rounded(x, digits)
        shown = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", shown).replace(",", "{,}")
        return shown.removesuffix(".")

    words = ["--"]
    if np.isfinite(row[value]):
        words = [rf"$\mathbf{{{figure(row[value])}}}$" if is_best else f"${figure(row[value])}$"]
    if np.isfinite(row["low"]):
        words.append(rf"{{\scriptsize $[{figure(row['low'])},\ {figure(row['high'])}]$}}")
    if row.get("failed"):
        words.append(rf"{{\scriptsize ({row['failed']} failed)}}")
    return " ".join(words)


def escaped(label: str, math: bool = False) -> str:
    """A label that LaTeX prints as it is written, apart from any mathematics that was asked for."""
    label = re.sub(r"\s", " ", text.printable(label))
    parts = tables.split_mathematics(label) if math else [label]
    parts[::2] = ["".join(map(_character, part)) for part in parts[::2]]
    parts[::2] = [re.sub(r"-(?=-)", "-{}", part) for part in parts[::2]]  # or they join as a dash
    # The braces keep a leading [ or * from the command that ends the line before.
    return re.sub(r"^(?=\s*[\[*])", "{}", "".join(parts))


def _character(character: str) -> str:
    if character in "&%$#_{}":
        return f"\\{character}"
    if character in _COMMANDS:
        return f"\\{_COMMANDS[character]}{{}}"
    if "α" <= character <= "ω" and character not in _NO_COMMAND:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return rf"\ensuremath{{\{name}}}"  # pdfLaTeX has no Greek text
    return character
