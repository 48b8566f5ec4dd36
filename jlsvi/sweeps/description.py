"""A sweep's settings as flat JSON, and the differences between two of them.

Entries are named by their path, such as `agent.exploration.beta`, and arrays appear as digests.
They say in words how two sweeps differ. That two are the same takes their stamps.
"""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jlsvi.sweeps import digests
from jlsvi.sweeps.design import Design, Family, entries
from jlsvi.sweeps.grid import settings

Configuration = dict[str, Any]

SHOWN_DIFFERENCES = 3
SHOWN_CHARACTERS = 80


class Kind(str):
    """The name of a class or function. A new one may be no more than a renaming."""


class OurKind(Kind):
    """The name of one of jlsvi's own classes."""


def configuration_of(design: Design) -> Configuration:
    """What was asked for, apart from the seeds."""
    found: Configuration = {
        "episodes": design.episodes,
        "log_every": design.log_every,
        "regret": design.regret,
        "grid": list(design.grid),
    }
    for name, axis in design.axes.items():
        title = f"grid[{name!r}]" if name in design.grid else f"names of {name}"
        labels = None if axis.labels is None else axis.labels.tolist()
        found[title] = labels and [_scalar(label) for label in labels]
        if name in design.grid:
            is_plain = all(isinstance(value, str | int | float) for value in axis.values)
            if not (is_plain and axis.values == labels):
                found |= _describe(title, axis.values)
    for name, agent in entries("agent", design.agents):
        found |= _describe(name, next(settings(agent, design.grid))[1])
    for source in design.sources:
        found[f"{source.name} is drawn for each seed"] = source.is_drawn
        found |= _describe(source.name, source.example)
    found |= _describe("diagnostics", design.diagnostics)
    options = ("jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable")
    return found | {name: getattr(jax.config, name) for name in options}


def is_all_ours(family: Family) -> bool:
    """Whether its program runs no code but jlsvi's."""
    layouts = (family.blueprint.agent, family.blueprint.env, family.blueprint.diagnostics)
    parts = [layout.structure.unflatten([0] * len(layout.leaves)) for layout in layouts]
    return not any(type(value) is Kind for _, value in _describe("", parts))


def changed(saved: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """The entries that both have and that differ. Any other may be of a renamed field."""
    return [name for name in asked if name in saved and saved[name] != asked[name]]


def differences(saved: Mapping[str, Any], asked: Mapping[str, Any]) -> str:
    """In words, or empty if there are none."""
    differing = dict.fromkeys(changed(saved, asked))
    # Where the whole is of another kind, its parts are not worth listing.
    names = [
        name
        for name in differing
        if not any(name[: cut.start()] in differing for cut in re.finditer(r"[.\[]", name))
    ]
    names.sort(key=lambda name: "sha256" in f"{saved[name]}{asked[name]}")

    def shown(value: Any) -> str:
        text = repr(value)
        return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}..."

    told = [
        f"{name} is {shown(saved[name])} there but {shown(asked[name])} here"
        for name in names[:SHOWN_DIFFERENCES]
    ]
    untold = len(names) - len(told)
    return ", ".join(told + [f"and {untold} more"] * bool(untold))


def _describe(path: str, node: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """An entry for `node` and for every field and item in it."""
    if isinstance(node, jax.Array | np.ndarray | np.generic):
        if node.ndim or jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):
            yield path, f"{node.dtype}{list(node.shape)} sha256:{digests.of_array(node)}"
        else:
            yield path, _scalar(node.item())
    elif isinstance(node, str | int | float | np.dtype | None):
        yield path, _scalar(node)
    elif id(node) not in within:
        if type(node) not in (list, tuple, dict):
            kind = OurKind if type(node).__module__.startswith("jlsvi.") else Kind
            yield path, kind(getattr(node, "__name__", type(node).__name__))
        for name, part in _parts(node).items():
            yield from _describe(path + name, part, (*within, id(node)))


def _parts(node: Any) -> dict[str, Any]:
    """By their suffix in a path."""
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return {f".{x.name}": getattr(node, x.name, None) for x in dataclasses.fields(node)}
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return {f".{name}": getattr(node, name) for name in node._fields}
    if isinstance(node, Mapping):
        return {f"[{key!r}]": value for key, value in node.items()}
    if isinstance(node, list | tuple):
        return {f"[{i}]": item for i, item in enumerate(node)}
    return {}


def _scalar(value: Any) -> Any:
    """JSON has no NaN, infinity or complex numbers."""
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, str | int | None) else repr(value)
