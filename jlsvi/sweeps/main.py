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
from jlsvi.sweeps import growth, hosts, outcome
from jlsvi.sweeps.archive import Archive
from jlsvi.sweeps.dataset import Ledger, warn_of_failures
from jlsvi.sweeps.description import configuration_of
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.doubts import settle
from jlsvi.sweeps.folder import Folder, versions
from jlsvi.sweeps.hardware import Hardware
from jlsvi.sweeps.kernel import Kernel
from jlsvi.sweeps.player import Player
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
    keep_states: bool | None = None,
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
        out: A folder to save in. Only what it lacks is played, be that the rest of a stopped sweep,
            or more agents, environments, grid values, seeds or episodes.
        progress: Whether to show progress. By default it is shown on a terminal.
        diagnostics: What else to measure. Each figure is kept at the end of each window.
        batch_size: Runs that a host plays in step, in place of the size chosen for the device.
        coords: Further numbers along a dimension, such as `{"size": ("env", [10, 20])}`.
        keep_states: Whether `out` keeps each run's last state, so that more episodes go on from
            there. By default it does while they take at most 256 MB in all.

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
            if not isinstance(keep_states, bool | np.bool_ | None):
                raise ValueError(f"keep_states must be True, False or None, not {keep_states!r}")
            shown = hosts.is_leader() and progress
            player = Player(design, hardware, signals, shown, size, bool(out))
            kernels = player.kernels()
            configuration = configuration_of(design)
            folder = None if out is None else Folder(out, configuration, hardware.platform)
            if folder and hosts.is_leader():
                stack.enter_context(folder.locked())
        digests = player.digests(kernels) if folder or len(hardware.devices) > 1 else []
        hosts.require_same(configuration, digests, design.seeds)
        if folder:
            with hosts.together():
                kept = growth.families_to_keep(design, digests, keep_states)
                archive = Archive(folder, design, Stamps(design, digests), kept)
            dataset = _grow(archive, player, kernels)
        else:
            with hosts.together():
                table = Ledger(design)
            player.play(player.compiled(kernels, table, ~table.done), table, ~table.done, None, [])
            with hosts.together():
                dataset = table.dataset(**_attributes(configuration, [versions()]))
    warn_of_failures(dataset)
    return dataset


def _grow(archive: Archive, player: Player, kernels: list[Kernel]) -> xr.Dataset:
    """Plays what a folder lacks, and saves the result there."""
    folder, design = archive.folder, archive.design
    settle(archive, player)
    with hosts.together():
        table = Ledger(design)
        held = growth.restore(archive, table)
        kernels = kernels if held.own.all() else player.kernels(held.own)
    hosts.require_same([stored.path.name for stored in held.begun], table.done)
    programs = player.compiled(kernels, table, ~table.done)
    with hosts.together():
        if hosts.is_leader():
            growth.warn_of_repeats(archive, held)
            if programs:
                archive.sign(archive.stamps.programs)
                about = _attributes(folder.configuration, folder.history())
                outcome.announce(folder.path, design, archive.request, held.finished, about)
            archive.set_damaged_aside()
    if programs:
        player.play(programs, table, ~table.done, archive, held.begun)
    with hosts.together():
        dataset = table.dataset(**_attributes(folder.configuration, folder.history()))
        if hosts.is_leader():
            outcome.save(folder.path, dataset)
            archive.remove_spent(held.begun)
    return dataset


def _attributes(configuration: Any, history: list[dict[str, str]]) -> dict[str, str]:
    return {"configuration": json.dumps(configuration), "versions": json.dumps(history)}
