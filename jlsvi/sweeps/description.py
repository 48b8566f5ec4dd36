"""A sweep's configuration as flat JSON, and the differences between two of them.

Entries are named by their path, such as `agent.exploration.beta`. Arrays and a user's own code
appear as digests. Nothing in it depends on the process, the seeds or the hardware.
"""

import dataclasses
import dis
import functools
import hashlib
import inspect
import json
import math
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jlsvi.saving import flatten_arrays
from jlsvi.sweeps.design import Design, entries
from jlsvi.sweeps.grid import settings

Configuration = dict[str, Any]

SHOWN_DIFFERENCES = 3
SHOWN_CHARACTERS = 80

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_ARRAYS = (jax.Array, np.ndarray, np.generic)


def configuration_of(design: Design) -> Configuration:
    """All that decides what a seed's run gives."""
    found: Configuration = {
        "episodes": design.episodes,
        "log_every": design.log_every,
        "regret": design.regret,
        "grid": list(design.grid),
    }
    for name, axis in design.axes.items():
        title = f"grid[{name!r}]" if name in design.grid else f"names of {name}"
        if axis.labels is not None:
            found[title] = [_scalar(label) for label in axis.labels.tolist()]
            is_plain = all(isinstance(value, str | int | float) for value in axis.values)
            if name in design.grid and not (is_plain and axis.values == axis.labels.tolist()):
                found |= _describe(title, axis.values)
    for name, agent in entries("agent", design.agents):
        found |= _describe(name, next(settings(agent, design.grid))[1])
    for source in design.sources:
        parts = dict(_describe(source.name, source.example))
        found[f"{source.name} is drawn for each seed"] = source.is_drawn
        found |= parts | {f"digest of {source.name}": _digest(json.dumps(list(parts.values())))}
    found |= _describe("diagnostics", design.diagnostics)
    options = ("jax_enable_x64", "jax_default_prng_impl")
    return found | {name: getattr(jax.config, name) for name in options}


def differences(saved: Configuration, asked: Configuration) -> str:
    """In words, or empty if there are none."""
    differing = {name: None for name in asked | saved if saved.get(name) != asked.get(name)}
    # Where the whole is of another kind, its parts are not worth listing.
    names = [
        name
        for name in differing
        if not any(name[: cut.start()] in differing for cut in re.finditer(r"[.\[]", name))
    ]
    names.sort(key=lambda name: "sha256" in f"{saved.get(name)}{asked.get(name)}")

    def shown(value: Any) -> str:
        text = repr(value)
        return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}..."

    told = [
        f"{name} is {shown(saved.get(name))} there but {shown(asked.get(name))} here"
        for name in names[:SHOWN_DIFFERENCES]
    ]
    untold = len(names) - len(told)
    return ", ".join(told + [f"and {untold} more"] * bool(untold))


def _describe(path: str, node: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """An entry for `node` and for everything in it. `None` has none."""
    if node is None or id(node) in within:
        return
    if isinstance(node, _ARRAYS):
        (array,) = flatten_arrays(node).values()
        whole = f"{node.dtype}{list(node.shape)} {_digest(array.tobytes())}"
        yield path, whole if array.ndim else _scalar(array.item())
    elif isinstance(node, str | int | float):
        yield path, _scalar(node)
    else:
        title, parts = _opened(node)
        if title:
            yield path, title
        for name, part in parts.items():
            yield from _describe(path + name, part, (*within, id(node)))


def _opened(node: Any) -> tuple[str, Mapping[str, Any]]:
    """What to call an object, and its parts by their suffix in a path."""
    if isinstance(node, type):
        return _class_title(node), {}
    if isinstance(node, types.ModuleType):
        return node.__name__, {}
    if isinstance(node, jax.tree_util.PyTreeDef):
        return "", {".node": node.node_data(), ".children": node.children()}  # type: ignore[attr-defined]
    if isinstance(node, functools.partial):
        return "", _attributes(node, "func", "args", "keywords")
    if isinstance(node, types.MethodType):
        return "", _attributes(node, "__func__", "__self__")
    if isinstance(node, types.FunctionType):
        return _function_title(node), _captured(node)
    title = _class_title(type(node))
    if dataclasses.is_dataclass(node):
        return title, _attributes(node, *(field.name for field in dataclasses.fields(node)))
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return title, _attributes(node, *node._fields)
    if isinstance(node, Mapping):
        return "", {f"[{key!r}]": value for key, value in node.items()}
    if isinstance(node, list | tuple | set | frozenset):
        items = node if isinstance(node, list | tuple) else sorted(node, key=repr)
        return "", {f"[{i}]": item for i, item in enumerate(items)}
    if hasattr(node, "__wrapped__"):
        return "", {"": node.__wrapped__}
    leaves, structure = jax.tree.flatten(node)
    if not jax.tree_util.treedef_is_leaf(structure):
        return title, {".leaves": leaves, ".structure": structure}
    if getattr(node, "__dict__", None):
        return title, _attributes(node, *vars(node))
    return re.sub(r" at 0x\w+", "", repr(node)), {}


def _attributes(node: Any, *names: str) -> dict[str, Any]:
    return {f".{name}": getattr(node, name, None) for name in names}


def _is_users(definition: Any) -> bool:
    """Libraries are known by their versions, but a user's code changes under the same name."""
    module = definition.__module__ or ""
    if module.partition(".")[0] in ("jlsvi", *sys.stdlib_module_names):
        return False
    return not (getattr(sys.modules.get(module), "__file__", "") or "").startswith(_LIBRARY_FOLDERS)


def _class_title(kind: type) -> str:
    """A user's class is known by its methods, by what they capture, and by its constants."""
    if not _is_users(kind):
        return kind.__name__
    found = []
    for base in filter(_is_users, kind.__mro__):
        for name, member in sorted(vars(base).items()):
            function = member.fget if isinstance(member, property) else getattr(base, name, None)
            function = inspect.unwrap(function) if callable(function) else None
            if name.startswith("__") and name != "__call__":
                continue
            if isinstance(function, types.FunctionType):
                found += [_function_title(function), _constants(_captured(function))]
            elif not name.startswith("_abc"):
                found.append(_constants({name: member}))
    return f"{kind.__name__} with code {_digest(repr(found))}"


def _constants(values: Mapping[str, Any]) -> list:
    """The code of the functions among some values, and those that are plain data."""
    found: list = []
    for name, value in values.items():
        if isinstance(value, types.FunctionType):
            found.append(_function_title(value))
        elif all(isinstance(x, (*_ARRAYS, str, int, float)) for x in jax.tree.leaves(value)):
            found += _describe(name, value)
    return found


def _function_title(function: types.FunctionType) -> str:
    if not _is_users(function):
        return function.__name__
    return f"{function.__name__} with code {_digest(repr(_instructions(function.__code__)))}"


def _instructions(code: Any) -> Any:
    """What code does, apart from its place in a file and its comments."""
    if isinstance(code, types.CodeType):
        return code.co_code, code.co_names, [_instructions(part) for part in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _global_names(code: types.CodeType) -> set[str]:
    """The globals that code reads, in its comprehensions and inner functions too."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = (part for part in code.co_consts if isinstance(part, types.CodeType))
    return names.union(*map(_global_names, inner))


def _captured(function: types.FunctionType) -> dict[str, Any]:
    """The values that a function takes from outside itself."""
    values = dict(inspect.getclosurevars(function).nonlocals)
    if _is_users(function):
        names = _global_names(function.__code__) & function.__globals__.keys()
        outside = {name: function.__globals__[name] for name in names}
        values |= {name: value for name, value in outside.items() if not inspect.ismodule(value)}
    defaults = _attributes(function, "__defaults__", "__kwdefaults__")
    return {f".{name}": values[name] for name in sorted(values)} | defaults


def _scalar(value: Any) -> Any:
    """JSON has no NaN, infinity or complex numbers."""
    is_plain = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else repr(value)


def _digest(content: bytes | str) -> str:
    content = content.encode() if isinstance(content, str) else content
    return f"sha256:{hashlib.sha256(content).hexdigest()[:16]}"
