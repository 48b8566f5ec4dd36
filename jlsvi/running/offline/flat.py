"""Cuts a flat log, with a row for each step in D4RL's columns, into episodes."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jlsvi.core import checks
from jlsvi.core.episodes import Episode
from jlsvi.core.spec import Spec
from jlsvi.running.offline import columns

COLUMNS = ("observations", "actions", "rewards", "terminals", "timeouts")


def is_log(given: Any) -> bool:
    """Whether it has named columns."""
    return isinstance(given, Mapping) or hasattr(given, "columns")


def cut(spec: Spec, log: Any, may_share: bool, is_endless: bool) -> Episode:
    """The episodes as NumPy arrays `[K, ...]`. A fault is named by its row.

    `may_share` says that the agent may use a transition at other steps than its own. If it
    `is_endless`, it ignores the step, and a long episode is cut into stretches of H.
    """
    if missing := [name for name in COLUMNS if name not in log]:
        raise ValueError(
            f"the log lacks {' and '.join(missing)}; give the columns {', '.join(COLUMNS)} and, "
            "if they are known, next_observations"
        )
    every = np.ones(len(log["actions"]), bool)
    if not every.size:
        raise ValueError("the log is empty; give at least one row")
    actions, rewards, terminals, timeouts = (_column(x, log[x], len(every)) for x in COLUMNS[1:])
    terminated = checks.flags(_in_rows("terminals"), terminals)
    ended = terminated | checks.flags(_in_rows("timeouts"), timeouts)
    ended[-1] = True
    last = np.flatnonzero(ended)
    lengths = _lengths(last, len(every) if is_endless else spec.horizon)
    steps = (np.arange(len(every)) - np.repeat(last + 1 - lengths, lengths)) % spec.horizon
    obs = _observations(spec, log, "observations", every)

    is_whole = every.copy()
    if "next_observations" in log:
        following = _observations(spec, log, "next_observations", ~terminated)
        jax.tree.map(lambda x, y: _require_chain(x, y, ended), obs, following)
    else:
        if not may_share:  # past the horizon, any state is worth what a terminal one is
            terminated[last[lengths == spec.horizon]] = True
        # An episode's last row then is a termination, whose successor is never read, or else gives
        # only its observation, to the step before it.
        following = jax.tree.map(lambda rows: np.roll(rows, -1, axis=0), obs)
        is_whole[last] = terminated[last]
        if not is_whole.any():
            raise ValueError("the log holds no whole transition; give next_observations")
    last = np.flatnonzero(is_whole & (ended | ~np.roll(is_whole, -1) | (steps == spec.horizon - 1)))
    lengths = steps[last] + 1
    live = np.arange(spec.horizon) < lengths[:, None]

    def by_episode(rows: np.ndarray) -> np.ndarray:
        return columns.padded(rows[is_whole], live)

    def path(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        array = columns.padded(starts[is_whole], np.pad(live, [(0, 0), (0, 1)]))
        array[np.arange(len(live)), lengths] = ends[last]
        return array

    episodes = Episode(
        obs=jax.tree.map(path, obs, following),
        actions=by_episode(checks.index(_in_rows("actions"), actions, spec.num_actions, is_whole)),
        rewards=by_episode(checks.finite(_in_rows("rewards"), rewards, is_whole)),
        terminated=by_episode(terminated),
    )
    is_last = np.arange(1, spec.horizon + 1) == lengths[:, None]
    return episodes._replace(truncated=is_last & ~episodes.terminated)


def _in_rows(name: str) -> str:
    return checks.Placed.at(name, "row {}")


def _column(name: str, values: Any, count: int, shape: tuple[int, ...] = ()) -> np.ndarray:
    """`[count, *shape]`. Single numbers may come as `[count]` or as `[count, 1]`."""
    wanted = (count, *shape)
    try:
        array = columns.as_array(values)
    except ValueError:
        raise ValueError(f"{name} is ragged; give every row the same shape") from None
    if not {array.shape, wanted} <= {(count,), (count, 1)}:
        checks.shape(name, array, {"a row for each action": wanted})
    return columns.real(name, array).reshape(wanted)


def _observations(spec: Spec, log: Any, name: str, counts: np.ndarray) -> Any:
    examples, structure = jax.tree.flatten(spec.obs)
    parts = [
        checks.finite(_in_rows(name), _column(name, part, len(counts), example.shape), counts)
        for part, example in zip(spec.obs_parts(name, log[name]), examples, strict=True)
    ]
    if spec.num_states:
        return checks.index(_in_rows(name), parts[0], spec.num_states, counts)
    return jax.tree.unflatten(structure, parts)


def _lengths(last: np.ndarray, horizon: int) -> np.ndarray:
    """Of the episodes that end in these rows."""
    lengths = np.diff(last, prepend=-1)
    k = lengths.argmax()
    if lengths[k] > horizon:
        raise ValueError(
            f"rows {last[k] - lengths[k] + 1} to {last[k]} are one episode, longer than the "
            f"horizon of {horizon}; mark each episode's last row in terminals or timeouts, or "
            "raise the horizon"
        )
    return lengths


def _require_chain(obs: np.ndarray, following: np.ndarray, ended: np.ndarray) -> None:
    """Refuses a log that is shuffled, or in which an episode's end is not marked."""
    joins = following[:-1] == obs[1:]
    if "f" in (obs.dtype.kind, following.dtype.kind):  # one may have been rounded to float32
        joins |= following[:-1].astype(np.float32) == obs[1:].astype(np.float32)
    wanted = "the next row's observations; keep the rows in order, and mark each episode's end"
    ends = ended[:-1].reshape(-1, *[1] * (joins.ndim - 1))
    checks.require(_in_rows("next_observations"), following[:-1], joins | ends, wanted)
