"""Stacks logged episodes of any length, and names the episode whose shape is wrong."""

import contextlib
from typing import Any

import jax
import numpy as np

from jlsvi.core import checks
from jlsvi.core.episodes import IN_EPISODES, Episode, before_the_end
from jlsvi.core.spec import Spec
from jlsvi.running.offline import columns


def stacked(spec: Spec, logged: Any) -> Episode:
    """The episodes as NumPy arrays `[K, ...]`, padded to the horizon."""
    if not isinstance(logged, Episode):
        logged = _by_field(spec, list(logged))
    horizon = spec.horizon
    lengths = _lengths(_entries("actions", logged.actions), horizon)

    def column(name: str, values: Any) -> np.ndarray:
        if values is None:
            return np.zeros((len(lengths), horizon), bool)
        return _stacked(name, values, lengths, horizon)

    actions, rewards = column("actions", logged.actions), column("rewards", logged.rewards)
    terminated = column("terminated", logged.terminated)
    truncated = column("truncated", logged.truncated).copy()
    last = np.flatnonzero(lengths < horizon), lengths[lengths < horizon] - 1
    truncated[last] = np.where(truncated[last] == 0, 1, truncated[last])
    live = before_the_end((terminated != 0) | (truncated != 0))
    is_seen = np.insert(live & (terminated == 0), 0, True, axis=1)

    def observed(example: Any, part: Any) -> np.ndarray:
        path = _stacked("obs", part, lengths + 1, horizon + 1, example.shape)
        return checks.finite(checks.Placed.at("obs", IN_EPISODES), path, is_seen)

    examples, structure = jax.tree.flatten(spec.obs)
    obs = jax.tree.unflatten(structure, map(observed, examples, spec.obs_parts("obs", logged.obs)))
    return Episode(obs, actions, rewards, terminated, truncated)


def _by_field(spec: Spec, episodes: list[Episode]) -> Episode:
    """One episode of lists, from a list of episodes."""
    for k, episode in enumerate(episodes):
        if not isinstance(episode, Episode):
            raise ValueError(f"episode {k} is a {type(episode).__name__}, not a jlsvi.Episode")
    if not episodes:
        return Episode([], [], [])
    obs, actions, rewards, *flags = zip(*episodes, strict=True)
    parts = zip(*(spec.obs_parts("obs", x) for x in obs), strict=True)
    never, structure = np.zeros(spec.horizon, bool), jax.tree.structure(spec.obs)
    lengths = _lengths(actions, spec.horizon)
    filled = (
        [never[:n] if x is None else x for x, n in zip(column, lengths, strict=True)]
        for column in flags
    )
    return Episode(jax.tree.unflatten(structure, map(list, parts)), actions, rewards, *filled)


def _entries(name: str, values: Any) -> Any:
    """One array of numbers if `values` is one, and else a list. A pandas index plays no part."""
    if not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise ValueError(f"{name} must have an entry for each episode, and each of its steps")
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.dtype != object:
            return values
    return list(values)


def _lengths(actions: Any, horizon: int) -> np.ndarray:
    if not len(actions):
        raise ValueError("episodes is empty; give at least one")
    if isinstance(actions, np.ndarray) and actions.ndim > 1:
        lengths = np.full(len(actions), actions.shape[1])
    else:
        lengths = np.array([len(_entries("actions", x)) for x in actions])
    for k in np.flatnonzero((lengths < 1) | (lengths > horizon))[:1]:
        raise ValueError(
            f"episode {k} has {lengths[k]} actions, but must have from 1 to the horizon, {horizon}"
        )
    return lengths


def _stacked(
    name: str, values: Any, lengths: np.ndarray, width: int, shape: tuple[int, ...] = ()
) -> np.ndarray:
    """`[K, width, *shape]`, from entries `[length, *shape]`."""

    def episode(k: int) -> np.ndarray:
        wanted = (int(lengths[k]), *shape)
        found: Any = "ragged"
        with contextlib.suppress(ValueError):
            array = columns.as_array(entries[k])
            if (found := array.shape) == wanted:
                return array
        raise ValueError(
            f"episode {k}: {name} has shape {found}, but must have {wanted}, to suit its actions"
        )

    entries = _entries(name, values)
    if len(entries) != len(lengths):
        raise ValueError(f"{name} must have one entry for each of the {len(lengths)} episodes")
    if isinstance(entries, np.ndarray) and np.ptp(lengths) == 0:
        episode(0)
        rows = entries.reshape(-1, *shape)
    else:
        rows = np.concatenate([episode(k) for k in range(len(lengths))])
    return columns.padded(columns.real(name, rows), np.arange(width) < lengths[:, None])
