"""Reads folders of format 1 as if they had today's format."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jlsvi.sweeps.description import Configuration, extent_of, title_of, value_path
from jlsvi.sweeps.outline import OWNERS, name_from
from jlsvi.sweeps.stamps import STAMP

# Stands for the digest of every program, as none was kept.
PROGRAM = "format 1"

# A setting of None left no entry. These fields of jlsvi's own classes could hold it.
_OPTIONAL = re.compile(
    r"diagnostics|.*\.(ridge|switch|beta|sigma|inverse_temperature|delta|norm_bound"
    r"|noise|kernels|dynamics\.rewards)"
)

# The rules for which `beta=None` now stands for something else, as `ridge=None` does for all.
_CHANGED_RULES = ("Bonus", "ActionBonus", "Penalty")


def dataset(old: xr.Dataset) -> xr.Dataset:
    """With the attribute `unused`."""
    configuration = json.loads(old.attrs["configuration"])

    def lacks(agent: str, key: str) -> bool:
        # A setting of None left no entry either, but then the results are not mere repeats.
        entries = (name for name in configuration if name.startswith(f"agent[{agent!r}]."))
        own = old.sel(agent=agent)
        repeats = all(x.variable.broadcast_equals(x.variable[{key: 0}]) for x in own.values())
        return repeats and not any(name.endswith(f".{key}") for name in entries)

    agents = old["agent"].values.tolist() if "agent" in old.dims else []
    keys = [key for key in configuration["grid"] if key in old.dims]
    unused = {str(agent): [key for key in keys if lacks(agent, key)] for agent in agents}
    return old.assign_attrs(unused=json.dumps(unused))


def manifest(old: dict[str, Any], asked: Configuration, folder: Path) -> dict[str, Any]:
    """What `sweep.json` would say today. Refuses a sweep that today's agents cannot continue."""
    saved = old["configuration"]
    if default := next(_changed_defaults(saved), None):
        raise ValueError(
            f"{folder} cannot be continued: it was written with {default}=None, and what that "
            "default means has changed since; read it with jlsvi.load or jlsvi plot, and give a "
            "new out for new runs"
        )
    labelled = {_by_label(name, saved): value for name, value in saved.items()}
    optional = [name for name in asked if _OPTIONAL.fullmatch(name)]
    nones = {x: None for x in optional if x == "diagnostics" or x.rpartition(".")[0] in labelled}
    # Of the environments that a function drew, only the first was described.
    draws = any(saved[name] for name in saved if name.endswith(" is drawn for each seed"))
    return old | {
        "configuration": nones | labelled,
        "programs": {} if draws else {PROGRAM: {}},
        "format_1": extent_of(saved) | {"log_every": saved.get("log_every")},
    }


def arrays(old: dict[str, np.ndarray], extent: Configuration) -> dict[str, np.ndarray] | None:
    """Some entries of a part or checkpoint, unless its cells lie outside the folder's `extent`."""
    if not {"cells", "seeds"} <= old.keys():
        return None
    axes = {name: _labels(name, extent) for name in (*OWNERS, *extent["grid"])}
    axes = {name: labels for name, labels in axes.items() if labels}
    shape = [len(labels) for labels in axes.values()]
    numbers, cell = np.unique(old["cells"], return_inverse=True)
    if numbers[0] < 0 or numbers[-1] >= math.prod(shape):
        return None
    # Nothing says which keys an agent lacked, so these names have them all.
    names = [
        name_from((name, axes[name][i]) for name, i in zip(axes, point, strict=True))
        for point in (np.unravel_index(number, shape) for number in numbers)
    ]
    return {
        "cells": np.array(names),
        "cell": cell,
        "seed": old["seeds"],
        "stamp": np.full(len(cell), np.array((PROGRAM, ""), STAMP)),
        "played": old.get("played", np.array(extent["episodes"])),
        "episodes": np.array(extent["episodes"]),
        "log_every": np.array(extent["log_every"]),
        "request": np.array(""),
        "state_program": np.array(PROGRAM if "played" in old else ""),
    } | {
        name.replace("state/.carry", "state/"): array
        for name, array in old.items()
        if name.startswith(("result/", "state/.carry"))
    }


def _labels(dimension: str, extent: Configuration) -> list[Any]:
    """Among numbers, those that JSON lacks were written as text."""
    labels = extent.get(title_of(dimension)) or []
    texts = {label for label in labels if isinstance(label, str)}
    is_numeric = texts <= {"nan", "inf", "-inf"} and dimension not in OWNERS
    return [float(x) if is_numeric and x in texts else x for x in labels]


def _by_label(name: str, saved: Configuration) -> str:
    """An entry's name, in which a value of the grid went by its place."""
    if not (found := re.fullmatch(r"grid\['(\w+)'\]\[(\d+)\](.*)", name)):
        return name
    key, place, rest = found.groups()
    return value_path(key, saved[title_of(key)][int(place)]) + rest


def _changed_defaults(saved: Configuration) -> Iterator[str]:
    """The arguments that any cell's LSVI agent left at such a default."""
    for path, kind in saved.items():
        if f"{path}.exploration" in saved and f"{path}.ties" in saved:
            name = "ridge"
        elif kind in _CHANGED_RULES:
            name = "beta"
        else:
            continue
        # The agent is described at the grid's first point. A grid with a None lists the others.
        title = f"grid[{name!r}]"
        listed = [f"{title}[{i}]" in saved for i in range(len(saved.get(title, [])))]
        is_set_by_grid = name in saved["grid"] and path.startswith("grid[")
        if (any(listed) and not all(listed)) or not (f"{path}.{name}" in saved or is_set_by_grid):
            yield name
