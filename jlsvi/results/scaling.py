"""How regret grows with the episodes, or with any number that a sweep varies."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jlsvi.core import checks
from jlsvi.results import estimates, selections, tables

# The powers of K, d and H in the theorem's √(d³H³Tι²), with T = KH and ι left aside.
THEOREM = {"episode": 0.5, "dim": 1.5, "horizon": 2.0}


class PowerLaw(NamedTuple):
    """regret ≈ scale · x^exponent."""

    exponent: np.ndarray
    scale: np.ndarray


def exponents(ds: xr.Dataset, along: str = "episode", *, confidence: float = 0.95) -> pd.DataFrame:
    """The slope of log mean regret against the log of `along`, for each setting of a sweep.

    The interval is a jackknife over whole seeds, since the points of one seed are correlated.
    It measures the luck of the seeds, and not how far the curve is from a power law.

    Args:
        ds: From `jlsvi.sweep` or `jlsvi.load`, or any selection of it.
        along: `"episode"`, which is fitted from K/10 to K; or a numeric dimension, or a numeric
            coordinate of `env`, against which the last episode's regret is fitted.
        confidence: The level of the intervals.

    Returns:
        A column for each other dimension, and then `along`; `points`, those with positive regret;
        the `runs` that were healthy and those that `failed`; the `exponent`, `low` and `high`.

    Example:
        >>> import jlsvi
        >>> agent, env = jlsvi.pevi(), jlsvi.envs.river_swim()  # it never explores
        >>> ds = jlsvi.sweep(agent, env, episodes=200, seeds=4)
        >>> jlsvi.exponents(ds, "episode").exponent.round(1).tolist()
        [1.0]
    """
    found = []
    for part in series(ds, along):
        dims = selections.row_dims(part, along)
        regret = points(part, along).transpose(*dims, along, "seed").values
        within = [dim for dim in ("seed", along) if dim in part.status.dims]
        columns = {
            "along": along,
            "points": np.sum(estimates.mean(regret) > 0, axis=-1),
            "runs": part.cumulative_regret.isel(episode=-1).where(part.status == 0).count(within),
            "failed": (part.status != 0).sum(within),
        }
        slopes = exponent(part[along].values, regret, along, confidence)
        columns |= dict(zip(("exponent", "low", "high"), slopes, strict=True))
        found.append(tables.frame(part, dims, columns))
    return pd.concat(found, ignore_index=True)


def series(ds: xr.Dataset, along: str) -> list[xr.Dataset]:
    """The runs to fit, with `along` as a rising dimension: one part, or one for each family."""
    ds = selections.checked(ds)
    tables.regret_of(ds)
    checks.choice("dimension", along, quantities(ds))
    if along in selections.unused(ds):
        raise ValueError(f"none of these runs has {along}; select some that do")
    if along == "episode":
        spread = selections.spread(ds, np.geomspace)
        parts = [ds.isel(episode=spread[is_late(ds.episode.values[spread])])]
    elif along in ds.dims:
        own = {x: ~selections.lacks(ds, along, [x]) for x in selections.UNUSED if x in ds.dims}
        parts = [ds.isel(own | {along: ds[along].notnull().variable, "episode": [-1]})]
    else:
        parts = [_family(ds, along, *family) for family in families(ds, along).items()]
    if not parts or parts[0].sizes[along] < 2:
        raise ValueError(f"an exponent needs runs that differ only in {along}, at two values of it")
    for part in parts:
        checks.require(along, part[along].values, part[along].values > 0, "positive, for its log")
    return [part.sortby(along) for part in parts]


def quantities(ds: xr.Dataset) -> list[str]:
    """The numeric dimensions other than the seed, and the numeric coordinates of `env`."""
    return [
        str(name)
        for name, values in ds.coords.items()
        if name != "seed" and values.dims in ((name,), ("env",)) and values.dtype.kind in "iuf"
    ]


def families(ds: xr.Dataset, along: str) -> dict[str, list[int]]:
    """Sets of environments that differ only in the coordinate `along`, by what their labels share.

    "deep-sea size=10" and "deep-sea size=20" are the family "deep-sea". If no label holds the
    number, all environments that have one are a family without a name.
    """
    values, named = ds[along].values, defaultdict(list)
    has_value = np.flatnonzero(np.isfinite(values)).tolist()
    for i in has_value:
        words = str(ds.env.values[i]).split(" ")
        if (word := f"{along}={tables.shown(values[i].item())}") in words:
            named[" ".join(x for x in words if x != word)].append(i)
    found = named or {"": has_value}
    return {name: envs for name, envs in found.items() if len(set(values[envs])) == len(envs) > 1}


def laws(ds: xr.Dataset) -> list[tuple[str, list[int]]]:
    """What a study of scaling reports: each number in the labels, with the family that varies it.

    They follow the episodes, on the last environment of those that lie in the most families.
    """
    modelled = np.ravel(tables.regret_by_env(ds))
    found = [
        (along, envs)
        for along in quantities(ds)
        if along not in ds.dims
        for name, envs in families(ds, along).items()
        if name and modelled[envs].all() and (ds[along].values[envs] > 0).all()
    ]
    if found and is_late(ds.episode.values).sum() > 1:
        members = [env for _, envs in found for env in envs]
        found.insert(0, ("episode", [max(reversed(members), key=members.count)]))
    return found


def _family(ds: xr.Dataset, along: str, name: str, envs: list[int]) -> xr.Dataset:
    part = ds.isel(env=envs, episode=[-1]).swap_dims(env=along)
    part = part.drop_vars([key for key in part.coords if key != along and along in part[key].dims])
    return part.expand_dims(env=[name or ", ".join(map(str, ds.env.values[envs]))])


def points(part: xr.Dataset, along: str) -> xr.DataArray:
    """The regret of each run of a series, NaN for a failed one."""
    regret = part.cumulative_regret.where(part.status == 0)
    return regret if along == "episode" else regret.isel(episode=-1, drop=True)


def is_late(episodes: np.ndarray) -> np.ndarray:
    """Which episodes a fit takes: those from K/10 to K."""
    return 10 * episodes >= episodes[-1]


def exponent(
    x: np.ndarray, regret: np.ndarray, along: str, confidence: float
) -> estimates.Estimate:
    """The slope and its interval, from `[..., point, seed]`."""
    means = estimates.mean(regret)
    # Each seed is left out of the same points, or the spread would compare unlike fits.
    others = np.swapaxes(estimates.means_without_each(regret), -1, -2)
    partial = _line(x, others, (means > 0)[..., None, :], along).exponent
    counts = ~np.isnan(regret).all(axis=-2)
    is_known = np.all(np.isfinite(partial) | ~counts, axis=-1, keepdims=True)
    whole = power_law(x, means, along).exponent
    return estimates.jackknife(whole, np.where(counts & is_known, partial, np.nan), confidence)


def power_law(x: np.ndarray, regret: np.ndarray, along: str = "episode") -> PowerLaw:
    """The least-squares line through log `regret[..., point]` against log x.

    Along the episodes it runs from K/10 to K, and equal stretches of log episode weigh equally.
    It is NaN without two points of positive regret.

    Example:
        >>> import numpy as np
        >>> episodes = np.arange(1, 1001)
        >>> [round(float(x), 6) for x in power_law(episodes, 3 * np.sqrt(episodes))]
        [0.5, 3.0]
    """
    fitted = is_late(x) if along == "episode" else np.ones(len(x), bool)
    return _line(x[fitted], regret[..., fitted], regret[..., fitted] > 0, along)


def _line(x: np.ndarray, regret: np.ndarray, counted: np.ndarray, along: str) -> PowerLaw:
    """`np.polyfit` for many curves at once, each with its own `counted` points."""
    u = np.log(x)
    weights = counted * (np.gradient(u) if along == "episode" and len(u) > 1 else 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = np.where(counted.sum(-1, keepdims=True) > 1, weights, np.nan)
        weights /= weights.sum(-1, keepdims=True)
        y, centre = np.log(np.where(counted, regret, 1.0)), weights @ u
        offsets = u - centre[..., None]
        slope = np.vecdot(weights * offsets, y) / np.vecdot(weights, offsets**2)
        return PowerLaw(slope, np.exp(np.vecdot(weights, y) - slope * centre))
