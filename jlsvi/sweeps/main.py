"""`sweep`, from its arguments to its dataset."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xarray as xr

from jlsvi import checks
from jlsvi.runner import Diagnostics
from jlsvi.sweeps import hosts
from jlsvi.sweeps.archive import Archive, Checkpoint
from jlsvi.sweeps.batches import Program
from jlsvi.sweeps.dataset import (
    FORMAT,
    RESULT,
    Table,
    to_netcdf,
    warn_if_narrower,
    warn_of_failures,
)
from jlsvi.sweeps.description import configuration_of
from jlsvi.sweeps.design import Design, Family
from jlsvi.sweeps.folder import Folder, versions, writing
from jlsvi.sweeps.hardware import Hardware, kernel_for
from jlsvi.sweeps.kernel import Kernel
from jlsvi.sweeps.progress import Meter
from jlsvi.sweeps.workers import Crew, jobs_left


def sweep(
    agent: Any,
    env: Any,
    *,
    episodes: int,
    seeds: int | Sequence[int] | np.ndarray,
    grid: Mapping[str, Any] | None = None,
    regret: bool = True,
    log_every: int = 1,
    out: str | os.PathLike | None = None,
    progress: bool | None = None,
    diagnostics: Diagnostics | None = None,
    batch_size: int | None = None,
) -> xr.Dataset:
    """Runs every agent, environment, grid point and seed, on all the cores or devices at hand.

    Seed i is `jlsvi.run` with `jax.random.key(i)`. After `jax.distributed.initialize`, every
    process makes the same call, plays its share, and gets the whole result.

    Args:
        agent: An agent, or a dict of them by name.
        env: An environment, a pure function from a seed's key to one, or a dict of those by name.
        episodes: K.
        seeds: How many, counting from 0, or a list of them.
        grid: For any arguments of the agents or their rules, the values to try. An agent that
            lacks an argument is run once, and its results are repeated along that dimension.
        regret: Whether to compute exact regret, where the environment has a model.
        log_every: The length of the windows of episodes for which results are kept.
        out: A folder to save in. The same call continues from what it holds, also with more seeds.
        progress: Whether to show progress. By default it is shown on a terminal.
        diagnostics: What else to measure. Each figure is kept at the end of each window.
        batch_size: Runs that a host plays in step, in place of the size chosen for the device.

    Returns:
        `cumulative_regret`, `returns` (the mean over each window) and any diagnostics, with the
        dimensions `agent` and `env` (if dicts were given), the grid's, `seed` and `episode`; and
        each run's `status`. Where that is not 0 the rest is NaN, and there is a warning.

    Example:
        >>> import jlsvi
        >>> agent, env = jlsvi.lsvi_ucb(), jlsvi.envs.river_swim()
        >>> grid = {"beta": [0.1, 0.3, 1.0]}
        >>> ds = jlsvi.sweep(agent, env, episodes=200, seeds=4, grid=grid, log_every=50)
        >>> dict(ds.cumulative_regret.sizes)
        {'beta': 3, 'seed': 4, 'episode': 4}
    """
    hardware = Hardware.detect()
    with contextlib.ExitStack() as stack:
        with hosts.together():
            design = Design(agent, env, episodes, seeds, grid, regret, log_every, diagnostics)
            hardware.require_room_for_results(design)
            size = None if batch_size is None else checks.count("batch_size", batch_size)
            kernels = [kernel_for(design, f, hardware, size, bool(out)) for f in design.families]
            configuration = configuration_of(design)
            folder = None if out is None else Folder(out, configuration)
            if folder and hosts.is_leader():
                stack.enter_context(folder.locked())
        with hosts.together():
            table = Table(design)
            archive = Archive(folder.path, design) if folder else None
            checkpoints = archive.restore(table) if archive else []
        hosts.require_same(
            (configuration, [k.width for k in kernels], [c.path.name for c in checkpoints]),
            (design.seeds, table.done),
            "the processes disagree on what to do; give each the same arguments, and an out on a "
            "file system that they share",
        )
        with hosts.together():
            if archive and hosts.is_leader():
                archive.set_damaged_aside()
            programs = _compile_what_is_left(table, kernels, hardware)
            if programs and folder and hosts.is_leader():
                folder.sign()
        if programs:
            _play(programs, table, archive, checkpoints, hardware, hosts.is_leader() and progress)
        with hosts.together():
            dataset = table.dataset(
                jlsvi_format=FORMAT,
                configuration=json.dumps(configuration),
                unused=json.dumps(design.unused_by_label()),
                versions=json.dumps(folder.history() if folder else [versions()]),
            )
            if folder and hosts.is_leader():
                warn_if_narrower(dataset, folder.path / RESULT)
                with writing(folder.path / RESULT) as file:
                    file.write(to_netcdf(dataset))
                for checkpoint in checkpoints:
                    checkpoint.remove_if_spent()
    warn_of_failures(dataset)
    return dataset


def _compile_what_is_left(table: Table, kernels: list[Kernel], hardware: Hardware) -> list[Program]:
    """Traces on this thread, under the caller's JAX settings, and compiles on all cores."""
    design = table.design
    needed = [
        (family, kernel, kernel.lower())
        for family, kernel in zip(design.families, kernels, strict=True)
        if not table.done[design.runs_of(family)].all()
    ]
    for *_, (_, advance) in needed:
        hardware.require_room_for_results(design, len(advance.out_info[1]))
        table.include(advance.out_info[1])

    def compiled(family: Family, kernel: Kernel, lowered: tuple[Any, Any]) -> Program:
        return Program(design, family, kernel, lowered[0].compile(), lowered[1].compile())

    def fitted(program: Program) -> Program:
        """Only the compiler knows how large a program's temporaries are."""
        while program.device_bytes > hardware.device_bytes and program.kernel.width > 1:
            narrower = program.kernel._replace(width=program.kernel.width // 2)
            program = compiled(program.family, narrower, narrower.lower())
        hardware.require_room(program.device_bytes, program.kernel.width)
        return program

    with ThreadPoolExecutor(hardware.cores) as pool:
        return [fitted(program) for program in pool.map(lambda parts: compiled(*parts), needed)]


def _play(
    programs: list[Program],
    table: Table,
    archive: Archive | None,
    checkpoints: list[Checkpoint],
    hardware: Hardware,
    progress: bool | None,
) -> None:
    design, left = table.design, ~table.done
    jobs, saved = jobs_left(programs, left, checkpoints)
    runs = sum(family.cells.size for family in design.families) * len(design.seeds)
    threads = hardware.threads_for(max(program.device_bytes for program in programs))
    with Meter(
        progress, runs * design.episodes, int(table.done.sum()) * design.episodes + saved
    ) as meter:
        Crew(jobs, table, archive).finish(threads, meter)
    table.share(np.flatnonzero(table.done & left))
