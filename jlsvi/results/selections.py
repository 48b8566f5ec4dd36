"""The dataset of a sweep, or any selection of it: which settings and episodes it really holds."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

# The attributes in which a sweep lists the keys that each agent and each environment lacks.
UNUSED = {"agent": "unused", "env": "unused_by_env"}


def checked(ds: xr.Dataset) -> xr.Dataset:
    """With a dimension of seeds and one of rising episodes, even if just one was selected."""
    if not isinstance(ds, xr.Dataset) or "status" not in ds or "returns" not in ds:
        raise ValueError(f"ds must be a dataset from jlsvi.sweep or jlsvi.load, not {type(ds)}")
    if not ds.status.size or not ds.returns.size:
        raise ValueError("ds holds no runs; select something that the sweep has")
    if "episode" not in ds.coords or ds.episode.dtype.kind not in "iu":
        raise ValueError("ds has lost its episodes' numbers; select a slice of episodes with sel")
    if "episode" in ds.status.dims:
        raise ValueError("ds has a status for each episode; select episodes with sel, not where")
    if "episode" not in ds.dims:
        ds = ds.expand_dims("episode").assign(status=ds.status.variable)
    if (np.diff(ds.episode) <= 0).any():
        ds = ds.drop_duplicates("episode").sortby("episode")
    return ds if "seed" in ds.dims else ds.expand_dims("seed")


def window_lengths(ds: xr.Dataset) -> np.ndarray:
    """How many episodes each logged point covers, whichever other points were cut away."""
    ends = ds.episode.values
    if "configuration" in ds.attrs:
        return (ends - 1) % json.loads(ds.attrs["configuration"])["log_every"] + 1
    lengths = np.diff(ends, prepend=0)
    if (lengths[:-1] != ends[0]).any() or lengths[-1] > ends[0]:
        raise ValueError("ds is cut by episode and has lost its log_every; keep the sweep's attrs")
    return lengths


def settings(ds: xr.Dataset) -> list[str]:
    """The dimensions that tell runs apart, other than the seed: agent, env and grid keys."""
    return [str(dim) for dim in ds.status.dims if dim != "seed"]


def row_dims(ds: xr.Dataset, *without: str) -> list[str]:
    """The settings in the order of a table's rows, which starts with the environment."""
    return sorted((x for x in settings(ds) if x not in without), key=lambda dim: dim != "env")


def unused_by(ds: xr.Dataset, owner: str) -> dict[str, list[str]]:
    """The grid keys that each agent, or each env, lacks. Along those, its runs are copies."""
    return json.loads(ds.attrs.get(UNUSED[owner], "{}"))


def env_keys(ds: xr.Dataset) -> list[str]:
    """The grid keys that are arguments of environments, and of no agent."""
    return json.loads(ds.attrs.get("env_keys", "[]"))


def unused(ds: xr.Dataset) -> set[str]:
    """The grid keys that no agent or environment in this selection has."""
    found: set[str] = set()
    for owner in _owners(ds):
        lacked = unused_by(ds, owner)
        found |= set.intersection(*(set(lacked.get(str(x), ())) for x in ds[owner].values.flat))
    return found


def lacks(ds: xr.Dataset, key: str, dims: Sequence[str]) -> xr.Variable:
    """For each cell along `dims`, whether all of its runs lack this key of the grid."""
    found = xr.Variable((), False)
    for owner in _owners(ds):
        lacked, names = unused_by(ds, owner), ds[owner]
        each = [key in lacked.get(str(name), ()) for name in names.values.flat]
        found = found | (xr.Variable(owner, each) if owner in dims else all(each))
    return found.set_dims({dim: ds.sizes[dim] for dim in dims})


def _owners(ds: xr.Dataset) -> list[str]:
    return [owner for owner in UNUSED if owner in ds.coords]


def distinct(ds: xr.Dataset, dims: Sequence[str]) -> np.ndarray:
    """Which cells along `dims` are no copies of an earlier one."""
    is_distinct = np.ones([ds.sizes[dim] for dim in dims], bool)
    for key in dims:
        is_later = xr.Variable(key, np.arange(ds.sizes[key]) > 0)
        is_distinct &= ~(lacks(ds, key, dims) & is_later).values
    return is_distinct


def spread(ds: xr.Dataset, spacing: Callable[..., np.ndarray], count: int = 300) -> np.ndarray:
    """Up to `count` positions along the episodes, with the first and the last."""
    return np.unique(np.rint(spacing(1, ds.sizes["episode"], count)).astype(int)) - 1


def labels(part: xr.Dataset, dims: Sequence[str]) -> dict[str, Any]:
    """The one label that `part` has for each of `dims`, except the keys that it lacks."""
    lacked = unused(part)
    return {dim: part[dim].item() for dim in dims if dim not in lacked}


def split(ds: xr.Dataset, dims: Sequence[str]) -> list[xr.Dataset]:
    """The part of `ds` for each distinct combination of labels along those `dims` that it has."""
    dims = [dim for dim in dims if dim in ds.dims]
    return [ds.isel(dict(zip(dims, i, strict=True))) for i in np.argwhere(distinct(ds, dims))]
