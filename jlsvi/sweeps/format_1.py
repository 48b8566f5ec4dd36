"""Reads folders of format 1 as if they had today's format."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jlsvi.sweeps.description import Configuration
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.stamps import STAMP

# Stands for the digest of every program, as none was kept.
PROGRAM = "format 1"

_NO_CELL = '{"cell": "unknown"}'

# A setting of None left no entry. These fields of jlsvi's own classes could hold it.
_OPTIONAL = re.compile(
    r"names of \w+|diagnostics|.*\.(ridge|switch|beta|sigma|inverse_temperature|delta|norm_bound"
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
    nones = {name: None for name in asked if _OPTIONAL.fullmatch(name)}
    # Of the environments that a function drew, only the first was described.
    draws = any(saved[name] for name in saved if name.endswith(" is drawn for each seed"))
    return old | {"configuration": nones | saved, "programs": {} if draws else {PROGRAM: {}}}


def arrays(old: dict[str, np.ndarray], design: Design) -> dict[str, np.ndarray]:
    """Some entries of a part or checkpoint, which numbered its cells along this same grid."""
    numbers, cell = np.unique(old["cells"], return_inverse=True)
    names = [design.name_of(n) if 0 <= n < len(design.env_of) else _NO_CELL for n in numbers]
    return {
        "cells": np.array(names),
        "cell": cell,
        "seed": old["seeds"],
        "stamp": np.full(len(cell), np.array((PROGRAM, ""), STAMP)),
        "played": old.get("played", np.array(design.episodes)),
        "log_every": np.array(design.log_every),
        "state_program": np.array(PROGRAM),
    } | {
        name.replace("state/.carry", "state/"): array
        for name, array in old.items()
        if name.startswith(("result/", "state/.carry"))
    }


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
