"""`sweep`, from its arguments to its dataset."""

import contextlib
import json
import os
import signal
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jlsvi.core import checks
from jlsvi.running.runner import Diagnostics
from jlsvi.sweeps import hosts
from jlsvi.sweeps.archive import Archive
from jlsvi.sweeps.dataset import (
    RESULT,
    Ledger,
    to_netcdf,
    warn_if_narrower,
    warn_of_failures,
)
from jlsvi.sweeps.description import configuration_of
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.folder import Folder, versions, writing
from jlsvi.sweeps.hardware import Hardware, kernel_for
from jlsvi.sweeps.player import Player
from jlsvi.sweeps.replay import Replay
from jlsvi.sweeps.signals import Signals
from jlsvi.sweeps.stamps import Stamps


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
    coords: Mapping[str, tuple[str, Sequence[float]]] | None = None,
) -> xr.Dataset:
    """Runs every agent, environment, grid point and seed, on all the cores or devices at hand.

    Seed i is `jlsvi.run` with `jax.random.key(i)`. After `jax.distributed.initialize`, every
    process makes the same call, plays its share, and gets the whole result.

    Args:
        agent: An agent, or a dict of them by name.
        env: An environment, a pure function from a seed's key to one, or a dict of those by name.
        episodes: K.
        seeds: How many, counting from 0, or a list of them.
        grid: For any arguments of the agents, their rules or the functions in `env`, the values to
            try. What lacks an argument is run once, and its results are repeated along it.
        regret: Whether to compute exact regret, where the environment has a model.
        log_every: The length of the windows of episodes for which results are kept.
        out: A folder to save in. The same call continues from what it holds, also with more seeds.
        progress: Whether to show progress. By default it is shown on a terminal.
        diagnostics: What else to measure. Each figure is kept at the end of each window.
        batch_size: Runs that a host plays in step, in place of the size chosen for the device.
        coords: Further numbers along a dimension, such as `{"size": ("env", [10, 20])}`.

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
    signals = Signals(saves=out is not None)
    with signals.deferring(signal.SIGTERM), contextlib.ExitStack() as stack:
        hardware = Hardware.detect()
        with hosts.together():
            design = Design(
                agent, env, episodes, seeds, grid, regret, log_every, diagnostics, coords
            )
            hardware.require_room_for_results(design)
            size = None if batch_size is None else checks.count("batch_size", batch_size)
            kernels = [kernel_for(design, f, hardware, size, bool(out)) for f in design.families]
            configuration = configuration_of(design)
            folder = None if out is None else Folder(out, configuration, hardware.platform)
            if folder and hosts.is_leader():
                stack.enter_context(folder.locked())
        player = Player(kernels, hardware, signals, hosts.is_leader() and progress)
        digests = player.digests() if folder or len(hardware.devices) > 1 else []
        hosts.require_same(configuration, digests, design.seeds)
        archive = Archive(folder, design, Stamps(design, digests)) if folder else None
        if archive:
            _settle_doubts(archive, player)
        with hosts.together():
            table = Ledger(design)
            checkpoints = archive.restore(table) if archive else []
        hosts.require_same([stored.path.name for stored in checkpoints], table.done)
        programs = player.compiled(design, table, ~table.done)
        with hosts.together():
            if archive and hosts.is_leader():
                archive.set_damaged_aside()
                if programs:
                    archive.folder.sign(digests)
        if programs:
            player.play(programs, table, ~table.done, archive, checkpoints)
        with hosts.together():
            dataset = table.dataset(
                configuration=json.dumps(configuration),
                versions=json.dumps(folder.history() if folder else [versions()]),
            )
            if archive and hosts.is_leader():
                warn_if_narrower(dataset, archive.folder.path / RESULT)
                with writing(archive.folder.path / RESULT) as file:
                    file.write(to_netcdf(dataset))
                archive.remove_spent(checkpoints)
    warn_of_failures(dataset)
    return dataset


def _settle_doubts(archive: Archive, player: Player) -> None:
    """Refuses the folder, or leaves in it only runs that bear today's stamps."""
    with hosts.together():
        replay = Replay(archive)
    hosts.require_same(replay.design.seeds, replay.wanted)
    if not replay.wanted.any():
        return
    player.hardware.require_room_for_results(replay.design)
    table = Ledger(replay.design)
    programs = player.compiled(replay.design, table, replay.wanted)
    player.play(programs, table, replay.wanted, replay, [])
    with hosts.together():
        if hosts.is_leader():
            replay.accept(table)
            archive.folder.sign(archive.stamps.programs)
