"""`sweep`, from its arguments to its dataset."""

import os
from typing import Any

import numpy as np
import xarray as xr

from jlsvi.sweeps import hardware as hw
from jlsvi.sweeps.batches import Batch, Program
from jlsvi.sweeps.dataset import FORMAT, RESULT, Table, to_netcdf, warn_of_failures
from jlsvi.sweeps.design import Design


def sweep(
    agent: Any,
    env: Any,
    *,
    episodes: int,
    seeds: Any,
    grid: Any = None,
    regret: bool = True,
    log_every: int = 1,
    out: Any = None,
    progress: bool | None = None,
    diagnostics: Any = None,
    batch_size: int | None = None,
) -> xr.Dataset:
    """Runs every agent, environment, grid point and seed."""
    design = Design(
        agent,
        env,
        episodes=episodes,
        seeds=seeds,
        grid=grid,
        regret=regret,
        log_every=log_every,
        diagnostics=diagnostics,
    )
    hardware, table = hw.detect(), Table(design)
    for family in design.families:
        kernel = hw.kernel_for(design, family, hardware, batch_size, out is not None)
        program = Program(design, family, kernel, *(x.compile() for x in kernel.lower()))
        for runs in program.cut(np.ones(design.runs, bool)):
            batch = Batch(program, runs)
            while not batch.is_finished:
                batch.play()
            table.add(runs, batch.results())
    dataset = table.dataset({"jlsvi_format": FORMAT})
    if out is not None:
        os.makedirs(out, exist_ok=True)
        with open(os.path.join(out, RESULT), "xb") as file:
            file.write(to_netcdf(dataset))
    warn_of_failures(dataset)
    return dataset
