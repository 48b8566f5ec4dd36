"""Datasets in the form of a sweep's, made without running anything."""

import json

import numpy as np
import xarray as xr


def synthetic(seeds=8, episodes=range(1, 101), unused=None, **axes):
    """Regret is (cell + 1 + luck)·√episode, where a seed's luck is the same in every cell.

    An agent's runs are copied along the keys that `unused` lists for it.
    """
    episodes = np.asarray(episodes)
    shape = [len(labels) for labels in axes.values()]
    luck = np.random.default_rng(0).uniform(-0.5, 0.5, seeds)
    scale = 1 + np.arange(np.prod(shape, dtype=int)).reshape(*shape, 1) + luck
    for agent, keys in (unused or {}).items():
        i = axes["agent"].index(agent)
        scale[i] = scale[i][tuple(slice(1 if dim in keys else None) for dim in list(axes)[1:])]
    regret = scale[..., None] * np.sqrt(episodes)
    returns = 1 - np.diff(regret, prepend=0) / np.diff(episodes, prepend=0)
    dims = [*axes, "seed", "episode"]
    variables = {
        "cumulative_regret": (dims, regret),
        "returns": (dims, returns),
        "status": (dims[:-1], np.zeros(scale.shape, np.int32)),
    }
    attributes = {"configuration": {"log_every": int(episodes[0])}, "unused": unused or {}}
    coordinates = {**axes, "seed": np.arange(seeds), "episode": episodes}
    return xr.Dataset(variables, coordinates, {k: json.dumps(v) for k, v in attributes.items()})


def fail(ds, **where):
    """Marks runs as failed, as a sweep does."""
    ds.status.loc[where] = 1
    ds.cumulative_regret.loc[where] = ds.returns.loc[where] = np.nan
    return ds


def noisy_powers(trials, seeds, along, slope):
    """For each trial, runs whose mean regret is exactly a power of the episode, or of `size`.

    Noise is skewed, and correlated along a seed's curve: each seed has its own scale, and
    along the episodes regret adds up.
    """
    rng = np.random.default_rng(0)
    axes = {"size": [2, 4, 8, 32]} if along == "size" else {"episodes": range(5, 101, 5)}
    ds = synthetic(seeds, **{"episodes": [100], "trial": np.arange(trials)} | axes)
    shape, luck = ds.returns.shape, rng.lognormal(0, 0.3, (trials, seeds, 1))
    if along == "size":
        noise = luck[:, None] * rng.gamma(10, 0.1, shape)
        regret = noise * ds["size"].values[:, None, None] ** slope
    else:
        steps = np.diff(ds.episode.values**slope, prepend=0)
        regret = np.cumsum(luck * rng.gamma(3, 1 / 3, shape) * steps, axis=-1)
    return ds.assign(cumulative_regret=(ds.returns.dims, regret))
