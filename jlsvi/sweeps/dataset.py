"""The results of a sweep: a table that fills up, and the dataset that it becomes."""

import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from jlsvi.core.status import Status
from jlsvi.sweeps import hosts
from jlsvi.sweeps.grid import storable
from jlsvi.sweeps.outline import Outline

FORMAT = 2
RESULT = "result.nc"
MANIFEST = "sweep.json"

# Hosts exchange results in pieces of about this size.
EXCHANGE_BYTES = 2**24

# Named arrays, all with one row for each of some runs: `status`, and the logs `[runs, windows]`.
Rows = dict[str, np.ndarray]


class Ledger:
    """Every run's results, by run number."""

    def __init__(self, design: Outline):
        self.design = design
        self.done = np.zeros(design.runs, bool)
        self.columns: Rows = {"status": np.zeros(design.runs, np.int32)}

    def include(self, names: Iterable[str]) -> None:
        """Makes room for variables, which are NaN for the runs that do not report them."""
        taken = ("seed", "episode", "status", *self.design.labels, *self.design.coords)
        for name in names:
            if name in taken or "/" in name or name != storable(name):
                raise ValueError(f"a diagnostic cannot be called {name!r}; rename it")
            if name not in self.columns:
                self.columns[name] = np.full((self.design.runs, self.design.windows), np.nan)

    def add(self, runs: np.ndarray, rows: Rows) -> None:
        """Enters finished runs."""
        self.include(rows.keys() - self.columns.keys())
        for name, values in rows.items():
            self.columns[name][runs] = values
        self.done[runs] = True

    def share(self, runs: np.ndarray) -> None:
        """Gives every host the runs that this one has played, and takes theirs."""
        if jax.process_count() == 1:
            return
        most = int(hosts.gather(np.array(len(runs))).max())
        step = max(min(EXCHANGE_BYTES // (8 * self.design.windows), most), 1)
        padded = np.pad(runs, (0, most + step - len(runs)), constant_values=-1)
        for first in range(0, most, step):
            mine = padded[first : first + step]
            theirs = hosts.gather(mine)
            rows = {name: hosts.gather(self.columns[name][mine]) for name in sorted(self.columns)}
            self.add(theirs[theirs >= 0], {name: x[theirs >= 0] for name, x in rows.items()})

    def dataset(self, **attributes: Any) -> xr.Dataset:
        """The labelled results. It takes over the table's memory."""
        design = self.design
        axes = design.dimensions
        failed = self.columns["status"] != 0
        stand_ins = design.stand_ins()
        copies = np.flatnonzero(stand_ins != np.arange(len(stand_ins)))
        self.columns["returns"] /= np.diff(axes["episode"], prepend=0)
        variables = {}
        usual = [
            name for name in ("cumulative_regret", "returns", "status") if name in self.columns
        ]
        for name in dict.fromkeys(usual + sorted(self.columns)):
            values, dims = self.columns[name], list(axes)[: -1 if name == "status" else None]
            if name != "status":
                values[failed] = np.nan
            by_cell = values.reshape(len(stand_ins), -1)
            by_cell[copies] = by_cell[stand_ins[copies]]
            variables[name] = (dims, values.reshape([len(axes[dim]) for dim in dims]))
        attributes["unused"] = json.dumps(design.unused_by_label("agent"))
        if any((unused := design.unused_by_label("env")).values()):
            attributes["unused_by_env"] = json.dumps(unused)
        if design.env_keys:
            attributes["env_keys"] = json.dumps(design.env_keys)
        return xr.Dataset(variables, axes | design.coords, {"jlsvi_format": FORMAT} | attributes)


def warn_of_failures(dataset: xr.Dataset) -> None:
    """Says how many runs failed, and why."""
    status = dataset["status"].values
    if status.any():
        reasons = Status(int(np.bitwise_or.reduce(status, axis=None))).explain()
        warnings.warn(
            f"{np.count_nonzero(status)} of {status.size} runs failed and are NaN in the results "
            f"(see status): {reasons}",
            RuntimeWarning,
            stacklevel=3,
        )


def require_format(found: Any, path: Path) -> None:
    """Refuses what a later version of jlsvi wrote."""
    if found not in range(1, FORMAT + 1):
        raise ValueError(
            f"{path} has format {found}, and this jlsvi reads up to {FORMAT}; upgrade it"
        )
