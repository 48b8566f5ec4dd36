"""The axes of a sweep, and the agent that stands at each point of them."""

import dataclasses
import itertools
import math
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jlsvi.core import checks
from jlsvi.core.text import printable
from jlsvi.sweeps.sources import parameters_of

MAX_SETTINGS = 100_000
MAX_SEED = 2**31 - 1
RESERVED = ("agent", "env", "seed", "episode", "cumulative_regret", "returns", "status")

# The names of the fields that lead from an agent to one of its arguments.
Path = tuple[str, ...]


class Axis(NamedTuple):
    """One dimension of a sweep."""

    values: list[Any]
    labels: np.ndarray | None  # None for a lone agent or environment, which gets no dimension


def at_most(name: str, value: int, limit: int) -> None:
    """Refuses a size past one of the stated limits."""
    if value > limit:
        raise ValueError(f"{name} must be at most {limit:,} in a sweep; ask for fewer")


def storable(text: str) -> str:
    """With escapes for what netCDF cannot hold: NUL, and the bytes of a name that is not UTF-8."""
    return re.sub("[\0\ud800-\udfff]", lambda found: printable(found[0]), text)


def named_axis(name: str, given: Any) -> Axis:
    """The axis of `agent` or of `env`: a dict of them, or just one."""
    if type(given) in (list, tuple):
        raise ValueError(f"{name} is a {type(given).__name__}; for several, give a dict by name")
    if not isinstance(given, Mapping):
        return Axis([given], None)
    return Axis(list(given.values()), _labels(name, list(given)))


def grid_axes(
    grid: Any, agents: list[Any], envs: list[Any]
) -> tuple[dict[str, Axis], dict[str, list[list[str]]]]:
    """An axis for each key of `grid`, and the keys that each agent and environment would take.

    Some agent or environment must have a key, but not all need to. Agents have the first claim.
    """
    if not isinstance(grid, Mapping | None):
        raise ValueError(f"grid must be a dict, such as {{'beta': [0.1, 0.3]}}, not {grid!r}")
    grid, paths = grid or {}, [arguments_of(agent) for agent in agents]
    claimed = {name for name in grid if any(name in each for each in paths)}
    parameters = [parameters_of(env) for env in envs]
    for name, parameter in itertools.chain(*(each.items() for each in parameters)):
        if name in claimed and parameter.default is parameter.empty:
            raise ValueError(
                f"grid key {name!r} is an argument of both an agent and env; rename that of env"
            )
    arguments = {
        "agent": [[name for name in each if name not in RESERVED] for each in paths],
        "env": [[x for x in each if x not in (*RESERVED, *claimed)] for each in parameters],
    }
    known = list(dict.fromkeys(itertools.chain(*arguments["agent"], *arguments["env"])))
    axes = {}
    for name, given in grid.items():
        checks.choice("grid key", name, known)
        if isinstance(given, Mapping):
            axes[name] = named_axis(f"grid[{name!r}]", given)
            continue
        values = [_plain(value) for value in _listed(given)]
        at_most(f"the length of grid[{name!r}]", len(values), MAX_SETTINGS)
        labels = _labels(f"grid[{name!r}]", values)
        if name in claimed and any(type(value) is int for value in values):
            agent, path = next(
                (a, p[name]) for a, p in zip(agents, paths, strict=True) if name in p
            )
            if any(_is_float(value) for value in values) or _takes_floats(agent, path, values):
                values = [float(value) if type(value) is int else value for value in values]
                labels = _labels(f"grid[{name!r}]", values)
        axes[name] = Axis(values, labels)
    return axes, arguments


def further_labels(coords: Any, labels: Mapping[str, Any]) -> dict[str, tuple[str, np.ndarray]]:
    """`coords`, checked against the `labels` of each dimension."""
    example = "such as {'size': ('env', [10, 20])}"
    if not isinstance(coords, Mapping | None):
        raise ValueError(f"coords must be a dict, {example}, not {coords!r}")
    found = {}
    for name, pair in (coords or {}).items():
        if not (isinstance(name, str) and name.isidentifier()) or name in (*RESERVED, *labels):
            raise ValueError(f"coords cannot hold {name!r}; give it a plain name of its own")
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(f"coords[{name!r}] must be a dimension and its numbers, {example}")
        dimensions = [key for key in labels if labels[key] is not None]
        along = checks.choice(f"dimension of coords[{name!r}]", pair[0], dimensions)
        numbers = np.array(pair[1])
        if numbers.shape != labels[along].shape or numbers.dtype.kind not in "iuf":
            raise ValueError(f"coords[{name!r}] must hold one number for each {along}")
        found[name] = along, numbers
    return found


def seed_list(seeds: Any) -> np.ndarray:
    """Distinct seeds, from a list of them."""
    array = np.asarray(seeds)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
        raise ValueError("seeds must be a count, or a list of at least one integer")
    checks.index("seeds", array, MAX_SEED + 1)
    distinct, counts = np.unique(array, return_counts=True)
    if len(distinct) < len(array):
        raise ValueError(f"seeds holds {distinct[counts > 1][0]} twice; give each seed once")
    return array.astype(np.int64)


def points(
    axes: Mapping[str, Axis], arguments: Collection[str]
) -> Iterator[tuple[tuple[int, ...], dict[str, Any]]]:
    """Each point of the grid and its values for `arguments`. Along other keys, only the first."""
    lengths = [len(axis.values) if name in arguments else 1 for name, axis in axes.items()]
    for point in itertools.product(*map(range, lengths)):
        chosen = zip(axes.items(), point, strict=True)
        yield point, {name: axis.values[i] for (name, axis), i in chosen if name in arguments}


def count_points(axes: Mapping[str, Axis], arguments: list[list[str]]) -> int:
    """The size of the grid along the keys that are in any of these lists."""
    keys = axes.keys() & itertools.chain(*arguments)
    return math.prod(len(axes[key].values) for key in keys)


def point_in_words(axes: Mapping[str, Any], point: tuple[int, ...], keys: Collection[str]) -> str:
    """Such as `horizon=5, size=10`, whatever the order of the grid."""
    places = dict(zip(axes, point, strict=True))
    return ", ".join(f"{key}={axes[key].labels[places[key]].item()!r}" for key in sorted(keys))


def settings(agent: Any, axes: Mapping[str, Axis]) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each of an agent's `points`, and the agent that stands there."""
    paths = arguments_of(agent)
    for point, values in points(axes, paths):
        yield point, _replaced(agent, {paths[name]: value for name, value in values.items()})


def arguments_of(agent: Any) -> dict[str, Path]:
    """The fields of an agent and of its parts. Where a name repeats, the outermost has it."""
    found: dict[str, Path] = {}
    waiting: deque[tuple[Path, Any]] = deque([((), agent)])
    while waiting:
        path, node = waiting.popleft()
        if dataclasses.is_dataclass(node) and not isinstance(node, type):
            names = [field.name for field in dataclasses.fields(node) if field.init]
        else:
            names = (
                list(node._fields) if isinstance(node, tuple) and hasattr(node, "_fields") else []
            )
        for name in names:
            found.setdefault(name, (*path, name))
            waiting.append(((*path, name), getattr(node, name)))
    return found


def _replaced(node: Any, changes: Mapping[Path, Any]) -> Any:
    """Rebuilds `node` through its constructors, so that they check the new values."""
    if not changes:
        return node
    fields = {path[0]: value for path, value in changes.items() if len(path) == 1}
    for name in {path[0] for path in changes if len(path) > 1}:
        inner = {path[1:]: v for path, v in changes.items() if path[0] == name and len(path) > 1}
        fields[name] = _replaced(fields.get(name, getattr(node, name)), inner)
    try:
        if isinstance(node, tuple):
            return node._replace(**fields)  # type: ignore[attr-defined]
        return dataclasses.replace(node, **fields)
    except TypeError as error:
        raise ValueError(
            f"grid cannot set {', '.join(fields)} of {type(node).__name__} ({error}); name its "
            "constructor's parameters as its fields, or give a dict of agents"
        ) from None


def _takes_floats(agent: Any, path: Path, values: list[Any]) -> bool:
    """Whether the argument is a real number, for which `1` must mean the same as `1.0`."""
    whole = next(value for value in values if type(value) is int)
    before, after = agent, _replaced(agent, {path: whole})
    for name in path:
        before, after = getattr(before, name), getattr(after, name)
    return _is_float(before) or _is_float(after)


def _is_float(value: Any) -> bool:
    return isinstance(value, float) or getattr(getattr(value, "dtype", None), "kind", "") == "f"


def _listed(given: Any) -> list[Any]:
    """The values, or just enough of them to show that they are too many."""
    if isinstance(given, np.ndarray | jax.Array):
        return np.atleast_1d(given)[: MAX_SETTINGS + 1].tolist()
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(itertools.islice(given, MAX_SETTINGS + 1))
    return [given]


def _plain(value: Any) -> Any:
    """NumPy's scalars as Python's, and its types by name."""
    if isinstance(value, type | np.dtype) and np.dtype(value).kind == "f":
        return np.dtype(value).name
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and not value.ndim
    return value.item() if is_scalar else value


def _labels(name: str, values: list[Any]) -> np.ndarray:
    """Coordinates that netCDF can hold: numbers, with NaN for `None`, or else text."""
    values = [_plain(value) for value in values]
    if not values:
        raise ValueError(f"{name} is empty; give it at least one entry")
    for value in values:
        if not isinstance(value, str | int | float | None):
            raise ValueError(
                f"{name} holds a {type(value).__name__} that cannot label a dimension; "
                "give a dict from plain names to values"
            )
    if any(isinstance(value, str) for value in values):
        labels = np.array([storable(str(value)) for value in values])
    else:
        labels = np.array([np.nan if value is None else value for value in values])
    if len(np.unique(labels)) < len(labels):
        raise ValueError(f"{name} holds a value twice; give each once")
    return labels
