"""Datasets in the form of a sweep's, made without running anything."""

import numpy as np
import xarray as xr


def synthetic(seeds=8, episodes=range(1, 101), **axes):
    """Regret is (cell + 1 + luck)·√episode, where a seed's luck is the same in every cell."""
    episodes = np.asarray(episodes)
    shape = [len(labels) for labels in axes.values()]
    luck = np.random.default_rng(0).uniform(-0.5, 0.5, seeds)
    scale = 1 + np.arange(np.prod(shape, dtype=int)).reshape(*shape, 1) + luck
    regret = scale[..., None] * np.sqrt(episodes)
    returns = 1 - np.diff(regret, prepend=0) / np.diff(episodes, prepend=0)
    dims = [*axes, "seed", "episode"]
    variables = {
        "cumulative_regret": (dims, regret),
        "returns": (dims, returns),
        "status": (dims[:-1], np.zeros(scale.shape, np.int32)),
    }
    return xr.Dataset(variables, {**axes, "seed": np.arange(seeds), "episode": episodes})


def fail(ds, **where):
    """Marks runs as failed, as a sweep does."""
    ds.status.loc[where] = 1
    ds.cumulative_regret.loc[where] = ds.returns.loc[where] = np.nan
    return ds
