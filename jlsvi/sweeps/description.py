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

from jlsvi.running.saving import is_key
from jlsvi.sweeps import digests
from jlsvi.sweeps.design import Design, Family, entries
from jlsvi.sweeps.grid import arguments_of, settings
from jlsvi.sweeps.outline import OWNERS

Configuration = dict[str, Any]

SHOWN_DIFFERENCES = 3
SHOWN_CHARACTERS = 80


class Kind(str):
    """The name of a class or function. A new one may be no more than a renaming."""


class OurKind(Kind):
    """The name of one of jlsvi's own classes."""


def configuration_of(design: Design) -> Configuration:
    """What was asked for, apart from the seeds. No label's entries depend on another label."""
    found: Configuration = {
        "episodes": design.episodes,
        "log_every": design.log_every,
        "regret": design.regret,
        "grid": list(design.grid),
    }
    for name, axis in design.axes.items():
        labels = None if axis.labels is None else list(map(_scalar, axis.labels.tolist()))
        found[title_of(name)] = labels
        for label, value in zip(labels or (), axis.values, strict=False):
            if name in design.grid and not (type(value) is type(label) and value == label):
                found |= _describe(value_path(name, label), value)
    for name, agent in entries("agent", design.agents):
        found |= _apart_from_grid(name, agent, design)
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


def title_of(dimension: str) -> str:
    """The entry that lists its labels."""
    return f"names of {dimension}" if dimension in OWNERS else f"grid[{dimension!r}]"


def value_path(key: str, label: Any) -> str:
    """The entry for what a label in the grid stands for."""
    return f"({title_of(key)} at {label!r})"


def extent_of(configuration: Mapping[str, Any]) -> Configuration:
    """The entries that say how much was asked for, in which a folder may grow."""
    names = ["episodes", "grid", *map(title_of, [*OWNERS, *configuration.get("grid", ())])]
    return {name: configuration[name] for name in names if name in configuration}


def changed(saved: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """The settings that both have and that differ. Any other may be of a renamed field."""
    free = set(extent_of(asked))
    shared = min(saved.get("episodes", 0), asked.get("episodes", 0))
    if min(saved.get("log_every", 0), asked.get("log_every", 0)) >= shared:
        free.add("log_every")  # both give the episodes that they share one window
    return [x for x in asked if x in saved and x not in free and saved[x] != asked[x]]


def merged(saved: Mapping[str, Any], asked: Configuration) -> Configuration:
    """`asked`, with all that was saved of labels that it lacks, and the greatest lengths."""
    extent = extent_of(saved)
    others = {
        name: value
        for name, value in saved.items()
        if name not in extent and not any(whole in asked for whole in _wholes(name, r"\."))
    }
    lengths = {name: max(saved.get(name, 0), asked[name]) for name in ("episodes", "log_every")}
    return others | asked | lengths


def differences(saved: Mapping[str, Any], asked: Mapping[str, Any]) -> str:
    """In words, or empty if there are none."""
    differing = dict.fromkeys(changed(saved, asked))
    # Where the whole is of another kind, its parts are not worth listing.
    names = [x for x in differing if not any(whole in differing for whole in _wholes(x))]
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


def _wholes(name: str, joint: str = r"[.\[]") -> list[str]:
    """The entries that this one may be a part of."""
    return [name[: cut.start()] for cut in re.finditer(joint, name)]


def _apart_from_grid(name: str, agent: Any, design: Design) -> Configuration:
    """An agent's entries, less those that the grid sets and those that follow from them."""
    given = dict(_describe(name, agent))
    paths = {".".join((name, *x)) for key, x in arguments_of(agent).items() if key in design.grid}
    if not paths:
        return given
    first = dict(_describe(name, next(settings(agent, design.grid))[1]))
    return {
        entry: value
        for entry, value in given.items()
        if (entry, value) in first.items() and paths.isdisjoint([entry, *_wholes(entry)])
    }


def _describe(path: str, node: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """An entry for `node` and for every field and item in it."""
    if isinstance(node, jax.Array | np.ndarray | np.generic):
        if node.ndim or is_key(node):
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
