"""Reads folders of format 1 as if they had today's format."""

import json

import xarray as xr


def dataset(old: xr.Dataset) -> xr.Dataset:
    """With the attribute `unused`."""
    configuration = json.loads(old.attrs["configuration"])

    def lacks(agent: str, key: str) -> bool:
        # A setting of None left no entry either, but then the results are not mere repeats.
        entries = (name for name in configuration if name.startswith(f"agent[{agent!r}]."))
        own = old.sel(agent=agent)
        repeats = all(x.variable.broadcast_equals(x.variable[{key: 0}]) for x in own.values())
        return repeats and not any(name.endswith(f".{key}") for name in entries)

    agents = old["agent"].values.tolist() if "agent" in old.dims else []
    keys = [key for key in configuration["grid"] if key in old.dims]
    unused = {str(agent): [key for key in keys if lacks(agent, key)] for agent in agents}
    return old.assign_attrs(unused=json.dumps(unused))
