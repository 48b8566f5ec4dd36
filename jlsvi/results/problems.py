"""A grid key that is an environment's argument tells problems apart, and not agents."""

import numpy as np
import xarray as xr

from jlsvi.results import selections, tables


def along_env(ds: xr.Dataset) -> xr.Dataset:
    """With each distinct value of such keys as an environment, labelled as in "sea size=10"."""
    keys = [key for key in selections.env_keys(ds) if key in ds.dims]
    if not keys:
        return ds
    if "env" not in ds.dims:
        ds = ds.expand_dims("env") if "env" in ds.coords else ds.expand_dims(env=["env"])
    dims = ["env", *keys]
    cells = np.argwhere(selections.distinct(ds, dims))
    each = [selections.labels(ds.isel(dict(zip(dims, at, strict=True))), dims) for at in cells]
    names = [
        " ".join([str(x["env"]), *(f"{key}={tables.shown(x[key])}" for key in keys if key in x)])
        for x in each
    ]
    numbers = {
        key: ("env", [x.get(key, np.nan) for x in each])
        for key in keys
        if ds[key].dtype.kind in "iuf"
    }
    picked = ds.isel({dim: xr.Variable("env", at) for dim, at in zip(dims, cells.T, strict=True)})
    picked = picked.drop_vars(dims).assign_coords({"env": names} | numbers)
    picked.attrs = {
        name: x for name, x in ds.attrs.items() if name not in ("env_keys", "unused_by_env")
    }
    return picked
