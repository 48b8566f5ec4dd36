"""Checks a batch of logged episodes, and names the episode that is wrong."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jlsvi import checks
from jlsvi.data import Episode
from jlsvi.spec import Spec


def checked(spec: Spec, logged: Episode | Sequence[Episode]) -> tuple[Episode, np.ndarray]:
    """The episodes as NumPy arrays `[K, ...]`, and which steps `[K, H]` come before their end."""
    if checks.is_traced(logged):
        raise ValueError("fit reads its data on the host; under jit, use agent.observe_steps")
    horizon, structure = spec.horizon, jax.tree.structure(spec.obs)
    if not isinstance(logged, Episode):
        logged = _by_field(spec, logged)
    count = len(logged.actions)
    if not count:
        raise ValueError("episodes is empty; give at least one")

    def column(name: str, values: Any) -> np.ndarray:
        if values is None:
            return np.zeros((count, horizon), bool)
        return _stacked(name, values, count, (horizon,))

    actions, rewards = column("actions", logged.actions), column("rewards", logged.rewards)
    terminated = column("terminated", logged.terminated).astype(bool)
    ended = terminated | column("truncated", logged.truncated).astype(bool)
    live = np.ones_like(ended)
    live[:, 1:] = ~np.logical_or.accumulate(ended[:, :-1], axis=1)
    seen = np.column_stack([live[:, :1], live & ~terminated])

    parts = [
        _stacked("obs", part, count, (horizon + 1, *example.shape))
        for part, example in zip(
            spec.obs_parts("obs", logged.obs), jax.tree.leaves(spec.obs), strict=True
        )
    ]
    for part in parts:
        _require("obs", part, np.isfinite(part), seen, "finite")
    _require("rewards", rewards, np.isfinite(rewards), live, "finite")
    if spec.num_states:
        parts = [_indices("obs", parts[0], spec.num_states, seen)]
    actions = _indices("actions", actions, spec.num_actions, live)
    rewards = np.where(live, rewards.astype(np.float64, copy=False), 0)
    obs = jax.tree.unflatten(structure, parts)
    return Episode(obs, actions, rewards, terminated, ended & ~terminated), live


def _by_field(spec: Spec, episodes: Sequence[Episode]) -> Episode:
    """One episode of lists, from a list of episodes."""
    for k, episode in enumerate(episodes):
        if not isinstance(episode, Episode):
            raise ValueError(f"episode {k} is a {type(episode).__name__}, not a jlsvi.Episode")
    if not episodes:
        return Episode([], [], [])
    obs, actions, rewards, *flags = zip(*episodes, strict=True)
    parts = zip(*(spec.obs_parts("obs", x) for x in obs), strict=True)
    never, structure = np.zeros(spec.horizon, bool), jax.tree.structure(spec.obs)
    filled = ([never if x is None else x for x in column] for column in flags)
    return Episode(jax.tree.unflatten(structure, map(list, parts)), actions, rewards, *filled)


def _stacked(name: str, values: Any, count: int, shape: tuple[int, ...]) -> np.ndarray:
    if not hasattr(values, "__len__") or len(values) != count:
        raise ValueError(f"{name} must have one entry for each of the {count} episodes")
    is_array = getattr(values, "dtype", np.dtype(object)).kind != "O"
    for k in range(1 if is_array else count):
        try:
            found: Any = np.shape(values[k])
        except ValueError:
            found = "ragged"
        if found != shape:
            raise ValueError(
                f"episode {k}: {name} has shape {found}, but must have {shape}; "
                "pad a short episode to the horizon, and flag its end"
            )
    array = np.asarray(values if is_array else list(values))
    if array.dtype.kind not in "iubf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype.name} values")
    return array


def _require(name: str, values: np.ndarray, good: Any, counts: np.ndarray, wanted: str) -> None:
    if good.all():
        return
    bad = ~good.reshape(*counts.shape, -1).all(axis=-1) & counts
    if bad.any():
        k, h = np.argwhere(bad)[0]
        raise ValueError(f"episode {k}, step {h}: {name} is {values[k, h]}, but must be {wanted}")


def _indices(name: str, values: np.ndarray, size: int, counts: np.ndarray) -> np.ndarray:
    good = checks.is_index(values, size)
    _require(name, values, good, counts, f"an integer from 0 to {size - 1}")
    return np.where(good, values, 0).astype(np.int32)
