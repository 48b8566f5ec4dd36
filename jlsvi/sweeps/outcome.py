"""A folder's dataset: written when its sweep is finished, and pieced together before that."""

import dataclasses
import io
import json
import os
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jlsvi.sweeps import digests, format_1
from jlsvi.sweeps.dataset import MANIFEST, RESULT, Ledger, require_format
from jlsvi.sweeps.folder import writing
from jlsvi.sweeps.outline import Outline
from jlsvi.sweeps.stored import PARTS, Stored, entries, files_in, section

PENDING = "pending.npz"

_UNREADABLE = (OSError, ValueError, KeyError, RuntimeError)


def announce(
    folder: Path, outline: Outline, request: str, finished: list[Stored], attributes: dict[str, str]
) -> None:
    """Records what is being played, and which rows of the parts so far are which of its runs."""
    fields = {field.name: getattr(outline, field.name) for field in dataclasses.fields(Outline)}
    arrays: dict[str, Any] = {
        "seeds": fields.pop("seeds"),
        "outline": json.dumps(fields, default=np.ndarray.tolist),
        "attributes": json.dumps(attributes),
        "request": request,
    }
    arrays |= {f"runs/{x.path.name}": outline.find(x.cells, x.seeds) for x in finished}
    with writing(folder / PENDING) as file:
        np.savez(file, **arrays)


def save(folder: Path, dataset: xr.Dataset) -> None:
    """Writes `result.nc`. The one before it is kept too if it holds anything more."""
    path, memory = folder / RESULT, io.BytesIO()  # HDF5 copes badly with a full disk
    checksums = {name: {"fletcher32": True} for name in dataset.data_vars}
    dataset.to_netcdf(memory, engine="h5netcdf", encoding=checksums)  # type: ignore[call-overload]
    before = _labels_in(path)
    if left_out := _left_out(before, dataset):
        copy = path.with_stem(f"{path.stem}-{digests.of_text(before)[:8]}")
        with writing(copy) as file, path.open("rb") as old:
            shutil.copyfileobj(old, file)
        message = f"{path} now leaves out {left_out}; the earlier result is kept as {copy.name}"
        warnings.warn(message, stacklevel=4)
    with writing(path) as file:
        file.write(memory.getbuffer())
    (folder / PENDING).unlink(missing_ok=True)


def load(folder: str | os.PathLike, *, partial: bool = False) -> xr.Dataset:
    """The dataset of a sweep, read into memory.

    Args:
        folder: The `out` of `jlsvi.sweep`, or the `result.nc` in it.
        partial: If the sweep is running or was stopped, whether to give the runs that it has
            finished. The others are NaN. A warning and the attributes `finished_runs` and
            `total_runs` then say how many there are.

    Example:
        >>> import jlsvi, tempfile
        >>> agent, env = jlsvi.lsvi_ucb(0.1), jlsvi.envs.river_swim()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ds = jlsvi.sweep(agent, env, episodes=200, seeds=4, out=folder)
        ...     jlsvi.load(folder).equals(ds)
        True
    """
    given = Path(folder).expanduser()
    path = given if given.is_file() else given / RESULT
    if partial and (pending := entries(given / PENDING, "runs/")):
        table, total = _so_far(given, pending)
        finished = int(table.done.sum())
        news = f"the sweep in {given} has finished {finished:,} of its {total:,} runs"
        if finished:
            warnings.warn(f"{news}; the others are left out", stacklevel=2)
            attributes = json.loads(pending["attributes"].item())
            return table.dataset(**attributes, finished_runs=finished, total_runs=total)
        if not path.exists():
            raise ValueError(f"{news}; wait for it, or run it again to continue it")
        warnings.warn(f"{news}; this is the result of the one before it", stacklevel=2)
    if not path.exists():
        if (given / MANIFEST).exists():
            cure = "" if partial else ", or pass partial=True for the runs that it has finished"
            raise ValueError(f"the sweep in {given} is unfinished; run it again to continue{cure}")
        if (given / "tuning" / MANIFEST).exists():
            raise ValueError(
                f"the tuning in {given} has not been evaluated; run it again to continue, or open "
                f"its own runs in {given / 'tuning'}"
            )
        raise ValueError(f"{given} holds no sweep; give the folder that was a sweep's out")
    with open(path, "rb") as file:
        try:
            dataset = xr.load_dataset(file, engine="h5netcdf")
        except _UNREADABLE as error:
            raise ValueError(
                f"{path} is damaged or is not a sweep's result; running the same sweep again "
                "rebuilds it from its parts"
            ) from error
    if "jlsvi_format" not in dataset.attrs:
        raise ValueError(f"{path} was not written by jlsvi.sweep; open it with xarray")
    require_format(dataset.attrs["jlsvi_format"], path)
    dataset = dataset.drop_encoding()
    return format_1.dataset(dataset) if dataset.attrs["jlsvi_format"] == 1 else dataset


def _so_far(folder: Path, pending: dict[str, np.ndarray]) -> tuple[Ledger, int]:
    """The finished runs, and how many there are to be. It takes no lock and writes nothing."""
    fields = json.loads(pending["outline"].item())
    fields["labels"] = {name: x and np.array(x) for name, x in fields["labels"].items()}
    fields["coords"] = {name: tuple(pair) for name, pair in fields["coords"].items()}
    outline = Outline(**fields, seeds=pending["seeds"])
    table, known = Ledger(outline), section(pending, "runs/")
    for path in files_in(folder, PARTS):
        arrays = entries(path, "result/")
        if arrays and (path.name in known or arrays.get("request") == pending["request"]):
            stored = Stored.of(path, arrays, outline)
            runs = known.get(path.name, outline.find(stored.cells, stored.seeds))
            stored.enter(table, runs, section(arrays, "result/"))
    return table, len(np.unique(outline.stand_ins())) * len(outline.seeds)


def _labels_in(path: Path) -> dict[str, list]:
    """Along each dimension of a result."""
    try:
        with open(path, "rb") as file, xr.open_dataset(file, engine="h5netcdf") as old:
            return {str(name): old[name].values.tolist() for name in old["returns"].dims}
    except _UNREADABLE:  # absent or damaged, so there is nothing to lose
        return {}


def _left_out(before: dict[str, list], dataset: xr.Dataset) -> str:
    """In words, or empty if `dataset` has every label that was there."""
    counts = {}
    for name, labels in before.items():
        now: Any = dataset[name].values if name in dataset.dims else []
        what = f"{name}s" if name in ("agent", "env", "seed", "episode") else f"values of {name}"
        is_length = name == "episode"
        counts[what] = labels[-1] - now[-1] if is_length else (~pd.Index(labels).isin(now)).sum()
    return " and ".join(f"{count:,} {what}" for what, count in counts.items() if count > 0)
