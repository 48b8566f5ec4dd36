"""The tables and figures that a command saves, and the folders in which it may."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

import jlsvi
from jlsvi import results
from jlsvi.cli import report
from jlsvi.results import across, problems, scaling
from jlsvi.results.tex import HEADER
from jlsvi.results.tuning import is_tuned

TABLES = ("summary", "aggregate", "exponents", "tuning")


def tables_of(ds: Any, metric: str | None, baseline: str | None, confidence: float) -> dict:
    """Each table that suits the sweep, by the name of its files."""
    options: dict[str, Any] = {"baseline": baseline, "confidence": confidence}
    tables = {"summary": results.summary(ds, metric, **options)}
    if across.suits(ds, metric):
        tables["aggregate"] = results.aggregate(ds, metric, **options)
    ds = problems.along_env(ds)
    if laws := scaling.laws(ds):
        each = [results.exponents(ds.isel(env=envs), x, confidence=confidence) for x, envs in laws]
        tables["exponents"] = pd.concat(each, ignore_index=True)
    return tables


def save_tables(tables: dict[str, Any], out: Path, math: bool) -> list[Path]:
    """Saves each as CSV and as LaTeX. A LaTeX file that jlsvi did not write is left alone."""
    paths = []
    for name, table in tables.items():
        paths.append(out / f"{name}.csv")
        results.write_csv(table, paths[-1])
        path = out / f"{name}.tex"
        if path.exists() and not path.read_bytes().startswith(HEADER.encode()):
            report.note(f"{path} is not jlsvi's own, so it is left as it is.")
        else:
            path.write_text(results.latex(table, math=math), encoding="utf-8", newline="\n")
            paths.append(path)
    return paths


def holds_runs(folder: Path) -> bool:
    """Whether a sweep, or tuning, keeps its runs in this folder."""
    return (folder / "sweep.json").exists() or is_tuned(folder)


def require_own(out: Path) -> None:
    """Refuses a folder in which a table or figure could replace someone else's file."""
    ours = "|".join(["check", *TABLES, *jlsvi.plot.figures.NAMES])
    for entry in out.iterdir() if out.exists() else []:
        if not re.fullmatch(rf"({ours})(-\d+)?\.\w+|\..*|.*\.nc", entry.name):
            raise ValueError(
                f"--out is {out}, which holds {entry.name}; give a new or empty folder"
            )
