"""What a folder already holds of the sweep that is asked for, and what it keeps for a longer one.

A run of another length counts only if it bears today's stamp. Then its program is the same for
both lengths, which is not so for an agent that is told the number of episodes and uses it.
"""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jlsvi.sweeps import digests
from jlsvi.sweeps.archive import Archive
from jlsvi.sweeps.dataset import Ledger
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.hardware import state_bytes
from jlsvi.sweeps.kernel import paused_shape
from jlsvi.sweeps.stored import Stored

# By default, the last states that a sweep keeps take no more than this in all.
STATE_BYTES = 256 * 10**6


class Holdings(NamedTuple):
    """In these files, `cells` is -1 for every row that is of no use."""

    finished: list[Stored]
    begun: list[Stored]  # with states to go on from, furthest first
    own: np.ndarray  # for each run, whether it falls to this request, played already or not
    repeated: np.ndarray  # for each run, whether it starts anew though held at another length


def families_to_keep(design: Design, programs: list[str], keep: bool | None) -> set[int]:
    """Those whose last states are saved: the smallest first, of those that could be lengthened."""
    room = STATE_BYTES if keep is None else np.inf if keep else -1
    sizes = [state_bytes(design, family) for family in design.families]
    kept = set()
    for i in np.argsort(sizes, kind="stable").tolist():
        if sizes[i] <= room and programs[i] != digests.OPAQUE:
            blueprint = design.families[i].blueprint
            now, longer = (blueprint._replace(episodes=design.episodes + k) for k in (0, 1))
            if jax.tree.flatten(paused_shape(now)) == jax.tree.flatten(paused_shape(longer)):
                kept.add(i)
                room -= sizes[i]
    return kept


def restore(archive: Archive, table: Ledger) -> Holdings:
    """Enters the finished runs in `table`. Doubts about their stamps must have been settled."""
    design, finished, begun = archive.design, [], []
    own, held, has_state = np.zeros((3, design.runs), bool)
    cells_by_stamp = functools.cache(functools.partial(_cells_by_stamp, archive))
    for stored in sorted(archive.survey(), key=lambda stored: stored.played):
        usable = _usable(archive, stored, cells_by_stamp)
        named, runs = (design.find(x.cells, stored.seeds) for x in (stored, usable))
        if not stored.is_checkpoint and stored.played != design.episodes:
            held[named[named >= 0]] = True
        if (runs < 0).all():
            continue
        if stored.played < design.episodes and stored.state_program:
            begun.append(usable)
            has_state[runs[runs >= 0]] = True
        elif stored.reaches_the_end_of(design) and (rows := archive.results(stored)):
            finished.append(usable)
            stored.enter(table, runs, rows)
            own[runs[runs >= 0]] |= stored.request == archive.request
    return Holdings(finished, begun[::-1], own | ~table.done, held & ~has_state & ~table.done)


def warn_of_repeats(archive: Archive, holdings: Holdings) -> None:
    """Says how many runs cannot be had from those of another length, and why."""
    if count := np.count_nonzero(holdings.repeated):
        warnings.warn(
            f"{count:,} runs that {archive.folder.path} holds at another length are played again "
            "from the start: their last states were not kept (see keep_states), or their agent "
            "depends on the number of episodes, or no stored window ends at this one",
            stacklevel=4,
        )


def _usable(archive: Archive, stored: Stored, cells_by_stamp: Callable[[int], dict]) -> Stored:
    """A cell that has only been given other labels is known by its stamp."""
    is_settled = (stored.cells >= 0) & (stored.episodes == archive.design.episodes)
    cells = stored.cells.copy()
    programs = np.array(archive.stamps.programs, bytes)
    strangers = np.flatnonzero((cells < 0) & np.isin(stored.stamps["program"], programs))
    if len(strangers):
        _, first, places = np.unique(stored.places[strangers], True, True)
        twins = [
            cells_by_stamp(int(stored.seeds[row])).get(stored.stamps[row].item(), -1)
            for row in strangers[first]
        ]
        cells[strangers] = np.array(twins)[places]
    is_usable = is_settled | archive.is_current(stored._replace(cells=cells))
    return stored._replace(cells=np.where(is_usable, cells, -1))


def _cells_by_stamp(archive: Archive, seed: int) -> dict[tuple[bytes, bytes], int]:
    cells = np.concatenate([family.cells.reshape(-1) for family in archive.design.families])
    stamps = archive.stamps.of(cells, np.full_like(cells, seed))
    return dict(zip(stamps.tolist(), cells.tolist(), strict=True))
