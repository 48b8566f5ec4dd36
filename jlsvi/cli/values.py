"""Names and values as people write them, on the command line or in an experiment file."""

import inspect
import math
from collections.abc import Collection, Mapping
from typing import Any

from jlsvi.core import checks

# Arguments whose one value is a list. Any other list gives values to try.
SEQUENCES = ("reward_range", "reward_schedule", "desc", "goal_fixed", "pos_fixed")
TRUTHS = dict.fromkeys(["true", "yes", "on", "1"], True)
TRUTHS |= dict.fromkeys(["false", "no", "off", "0"], False)


def spelled(what: str, name: Any, options: Collection[str]) -> str:
    """The option that `name` stands for, whatever its letter case, hyphens and underscores."""
    matches = [option for option in options if _bare(option) == _bare(name)]
    if not matches and isinstance(name, str):
        name = name.lower() if all(option.islower() for option in options) else name
    return matches[0] if matches else checks.choice(what, name, options)


def is_spelled(name: str, options: Collection[str]) -> bool:
    """Whether `name` stands for one of the options."""
    return _bare(name) in map(_bare, options)


def respelled(what: str, table: Any, options: Collection[str]) -> dict[str, Any]:
    """A table with its keys spelled as in `options`."""
    if not isinstance(table, Mapping):
        raise ValueError(f"expected a table of the form {what} = value, not {table!r}")
    result = {}
    for name, value in table.items():
        if (key := spelled(what, name, options)) in result:
            raise ValueError(f"{key} is given twice; keep one")
        result[key] = value
    return result


def flag(name: str) -> str:
    """An argument's name as an option."""
    return f"--{name.replace('_', '-')}"


def _bare(name: Any) -> str:
    return "".join(letter for letter in str(name).casefold() if letter not in "-_ ")


def listed(value: Any) -> list:
    """One value stands for a list of one."""
    return value if isinstance(value, list) else [value]


def alternatives(parameter: inspect.Parameter, given: Any) -> list:
    """The values to try for one argument, each of the type that the argument has."""
    name, given = parameter.name, listed(given)
    if not given:
        raise ValueError(f"{name} is an empty list; give a value, or leave it out")
    if name in SEQUENCES:
        entry = whole if name.endswith("_fixed") else real
        return [tuple(str(x) if name == "desc" else entry(name, x) for x in given)]
    values = [_typed(parameter, value) for value in given]
    if len(set(values)) < len(values):
        raise ValueError(f"{name} lists a value twice; keep one")
    return values


def _typed(parameter: inspect.Parameter, value: Any) -> Any:
    name, default = parameter.name, parameter.default
    kinds = {type(default)}
    if parameter.annotation is not parameter.empty:
        kinds = {parameter.annotation, *getattr(parameter.annotation, "__args__", ())}
    word = value.strip().lower() if isinstance(value, str) else None
    if word == "default" and default is not parameter.empty:
        return getattr(default, "__name__", default)  # a dtype goes by its name
    if word == "none" and default is None:
        return None
    if str in kinds or isinstance(default, str):
        return word or str(value)
    if isinstance(default, bool) or kinds == {bool}:
        return truth(name, value)
    # ArrayLike includes int, and the defaults of unannotated numbers are often written as one.
    is_count = int in kinds and float not in kinds and parameter.annotation is not parameter.empty
    return whole(name, value) if is_count else real(name, value)


def real(name: str, value: Any) -> float:
    """A finite number, or its text."""
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number + 0.0
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be a finite number, such as 0.5, not {value!r}")


def whole(name: str, value: Any) -> int:
    """A whole number, also when written as 1000.0 or 1e3."""
    try:
        if (number := real(name, value)).is_integer() and abs(number) < 2**53:
            return int(number)
    except ValueError:
        pass
    raise ValueError(f"{name} must be a whole number, such as 10, not {value!r}")


def width(text: str) -> str | float:
    """A figure's width: a number of inches, or else a name."""
    return text.lower() if text.isalpha() else real("--width", text)


def truth(name: str, value: Any) -> bool:
    """True or false, also when written as yes, no, on, off, 1 or 0."""
    word = str(value).strip().lower()
    if word not in TRUTHS:
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return TRUTHS[word]
