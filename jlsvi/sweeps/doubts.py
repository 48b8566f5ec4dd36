"""Checks that each label still means what it did when a folder's runs were stored under it."""

from collections import defaultdict

import numpy as np

from jlsvi.sweeps import hosts
from jlsvi.sweeps.archive import Archive
from jlsvi.sweeps.dataset import Ledger
from jlsvi.sweeps.player import Player
from jlsvi.sweeps.replay import Replay
from jlsvi.sweeps.stored import Stored


def settle(archive: Archive, player: Player) -> None:
    """Refuses the folder, or leaves today's stamps on its runs of the cells that are asked for.

    Each run is judged at its own length, as an agent may depend on that.
    """
    with hosts.together():
        doubted = _doubted_by_length(archive)
    hosts.require_same(list(doubted))
    agreed, programs = [], set(archive.stamps.programs)
    for length, files in doubted.items():
        design = archive.design.with_episodes(*length)
        cells = np.concatenate([stored.cells for stored in files])
        families = set(design.family_of[cells[cells >= 0]].tolist())
        then = player._replace(design=design)
        with hosts.together():
            kernels = then.kernels()
        digests = then.digests(kernels, families)
        programs.update(filter(None, digests))
        with hosts.together():
            replay = Replay(archive.seen_by(design, digests), files)
        hosts.require_same(replay.design.seeds, replay.wanted)
        if replay.wanted.any():
            then = player._replace(design=replay.design)
            player.hardware.require_room_for_results(replay.design)
            table = Ledger(replay.design)
            compiled = then.compiled(kernels, table, replay.wanted)
            then.play(compiled, table, replay.wanted, replay, [])
            agreed.append((replay, table))
    with hosts.together():
        if agreed and hosts.is_leader():
            for replay, table in agreed:
                replay.accept(table)
            archive.sign(sorted(programs))


def _doubted_by_length(archive: Archive) -> dict[tuple[int, int], list[Stored]]:
    """By `episodes` and `log_every`. A doubted checkpoint of another length is never used."""
    files, doubted = archive.survey(), defaultdict(list)
    if not files:
        archive.folder.require_no_other_result(archive.stamps.programs)
    for stored in files:
        matters = not stored.is_checkpoint or stored.episodes == archive.design.episodes
        if matters and archive.is_doubted(stored).any():
            doubted[stored.episodes, stored.log_every].append(stored)
    return doubted
