"""The dataset of a sweep, or any selection of it: which settings and episodes it really holds."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr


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


def unused_by_agent(ds: xr.Dataset) -> dict[str, list[str]]:
    """The grid keys that each agent lacks. Along those, its runs are copies of each other."""
    return json.loads(ds.attrs.get("unused", "{}"))


def unused(ds: xr.Dataset) -> set[str]:
    """The grid keys that no agent in this selection has."""
    if "agent" not in ds.coords:
        return set()
    lacked = unused_by_agent(ds)
    return set.intersection(*(set(lacked.get(str(x), ())) for x in ds.agent.values.flat))


def distinct(ds: xr.Dataset, dims: Sequence[str]) -> np.ndarray:
    """Which cells along `dims` are no copies of an earlier one."""
    is_distinct = np.ones([ds.sizes[dim] for dim in dims], bool)
    for i in range(ds.sizes["agent"] if "agent" in dims else 1):
        agent = {"agent": i} if "agent" in dims else {}
        for key in unused(ds.isel(agent)).intersection(dims):
            copies = agent | {key: slice(1, None)}
            is_distinct[tuple(copies.get(dim, slice(None)) for dim in dims)] = False
    return is_distinct


def labels(part: xr.Dataset, dims: Sequence[str]) -> dict[str, Any]:
    """The one label that `part` has for each of `dims`, except the keys that its agents lack."""
    lacked = unused(part)
    return {dim: part[dim].item() for dim in dims if dim not in lacked}


def split(ds: xr.Dataset, dims: Sequence[str]) -> list[xr.Dataset]:
    """The part of `ds` for each distinct combination of labels along those `dims` that it has."""
    dims = [dim for dim in dims if dim in ds.dims]
    return [ds.isel(dict(zip(dims, i, strict=True))) for i in np.argwhere(distinct(ds, dims))]
