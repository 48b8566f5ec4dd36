"""From the settings of an experiment, in a file or on the command line, to a call of `sweep`."""

import contextlib
import itertools
import math
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jlsvi.cli import catalog, values
from jlsvi.core import checks
from jlsvi.results.choices import candidates
from jlsvi.results.tables import METRICS, shown
from jlsvi.results.tuning import require_apart

MAX_FILE_BYTES = 100_000
MAX_KEY_PARTS = 32  # TOML's parser takes time and memory quadratic in the parts of a dotted key
MAX_LABEL_LENGTH = 100
MAX_SETTINGS = 10_000  # agents × environments × grid points
DEFAULTS = {"agent": "lsvi-ucb", "episodes": 1000, "seeds": 32, "log_every": 1, "regret": True}
TUNE_SEEDS = 8
_KEYS = ("agent", "env", "grid", "episodes", "seeds", "log_every", "regret", "tune")
_TUNE_KEYS = ("seeds", "episodes", "per_env", "metric", "grid")
_PLURALS = {"agents": "agent", "envs": "env"}
_DOTTED_PART = r"""\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""


class Experiment(NamedTuple):
    """The arguments of `jlsvi.sweep`, and remarks on the choices made for the user."""

    agents: dict[str, Any]
    envs: dict[str, Any]
    options: dict[str, Any]
    notes: list[str]
    tuning: dict[str, Any] | None = None  # what `jlsvi.tune` gets in place of those options


class Entry(NamedTuple):
    """An agent or environment as it was asked for, with the values to try for each argument."""

    recipe: catalog.Recipe
    label: str | None
    arguments: dict[str, list]
    tuned: dict[str, list]  # of which only the best is evaluated

    def takes(self, name: str) -> bool:
        """Whether it has this argument, and no value of its own for it."""
        return name in self.recipe.parameters and name not in self.arguments | self.tuned


def read(path: Path) -> dict[str, Any]:
    """The settings in an experiment file."""
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    with located(str(path)):
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES:,} bytes; split it")
        try:
            table = _parsed(data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text, as TOML must be; save it as UTF-8") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise ValueError(f"it is not valid TOML: {error}") from None
        settings = values.respelled("key", table, [*_KEYS, *_PLURALS])
        for plural in _PLURALS.keys() & settings.keys():
            earlier = values.listed(settings.get(_PLURALS[plural], []))
            settings[_PLURALS[plural]] = earlier + values.listed(settings.pop(plural))
        return settings


def build(
    settings: Mapping[str, Any],
    arguments: Mapping[str, Any] | None = None,
    folder: Path = Path(),
    other_flags: Collection[str] = (),
) -> Experiment:
    """Checks the settings, and makes the agents and environments.

    Args:
        settings: As in an experiment file.
        arguments: Further keys of its grid, which replace its own.
        folder: Where relative paths start.
        other_flags: The command's own options, which a misspelled argument may have meant.
    """
    settings = DEFAULTS | dict(settings)
    options = _sweep_options(settings)
    agents = _entries("agent", settings["agent"], catalog.agent)
    envs = _entries("env", settings.get("env", []), lambda name: catalog.env(name, folder))
    known = dict.fromkeys(name for entry in agents + envs for name in entry.recipe.parameters)
    common = values.respelled("grid key", settings.get("grid", {}), known)
    for name in arguments or {}:
        if not values.is_spelled(name, known):
            if values.flag(name) in other_flags:
                raise ValueError(f"{values.flag(name)} suits nothing in this sweep; leave it out")
            if takers := catalog.takers_of(name):
                raise ValueError(
                    f"{values.flag(name)} suits nothing here; it is for {', '.join(takers)}"
                )
            checks.choice("option", values.flag(name), [*map(values.flag, known), *other_flags])
    common |= values.respelled("argument", arguments or {}, known)
    tuning = _tuning_options(settings, options, agents, common)
    shared = {name: common[name] for name in known if name in common}
    grid = _share(shared, agents, envs, has_axes=not tuning)
    count = _count(agents) * _count(envs) * math.prod(map(len, grid.values()))
    if count > MAX_SETTINGS:
        raise ValueError(
            f"agents × environments × grid points come to {count:,}, over the limit of "
            f"{MAX_SETTINGS:,}; split the experiment"
        )
    notes, defaults = [], {}
    if "shared" not in grid and any(entry.takes("shared") for entry in agents):
        wanted = {entry.recipe.wants_sharing: entry.recipe.name for entry in envs}
        if len(wanted) > 1:
            raise ValueError(
                f"shared is on by default for {wanted[True]} and off for {wanted[False]}; "
                "set it (--shared or --no-shared), or run them apart"
            )
        if True in wanted:
            defaults = {"shared": True}
            notes.append("shared is on for gymnax: all steps pool their data (--no-shared: off).")
    made = _made("agent", agents, defaults, grid)
    if tuning:
        tuning["grid"] = _grids_by_label(agents, made)
    if coords := _numbers_along_env(envs, grid):
        options["coords"] = coords
    options["grid"] = grid or None
    return Experiment(made, _made("env", envs, {}, {}), options, notes, tuning)


@contextlib.contextmanager
def located(where: str) -> Iterator[None]:
    """Says where bad input was found."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _parsed(text: str) -> dict[str, Any]:
    if long_key := re.search(f"(?:{_DOTTED_PART}){{{MAX_KEY_PARTS}}}", text):
        line = text.count("\n", 0, long_key.start()) + 1
        raise ValueError(f"line {line} has over {MAX_KEY_PARTS} parts joined by dots; shorten it")
    return tomllib.loads(text)


def _sweep_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "episodes": _positive("episodes", settings["episodes"]),
        "seeds": _seeds(settings["seeds"]),
        "log_every": _positive("log_every", settings["log_every"]),
        "regret": values.truth("regret", settings["regret"]),
    }


def _positive(name: str, given: Any) -> int:
    return checks.count(name, values.whole(name, given))


def _seeds(given: Any) -> int | list[int]:
    if isinstance(given, list):
        return [values.whole("each seed", seed) for seed in given]
    return _positive("seeds", given)


def _tuning_options(
    settings: Mapping[str, Any],
    options: dict[str, Any],
    agents: list[Entry],
    fixed: Collection[str],
) -> dict[str, Any] | None:
    """Checks the table `tune`, and gives its grid to the agents. None if nothing is tuned."""
    if "tune" not in settings and not any(entry.tuned for entry in agents):
        return None
    with located("tune"):
        table = values.respelled("key", settings.get("tune", {}), _TUNE_KEYS)
        found: dict[str, Any] = {
            "seeds": _seeds(table.get("seeds", TUNE_SEEDS)),
            "episodes": _positive("episodes", table.get("episodes", options["episodes"])),
            "per_env": values.truth("per_env", table.get("per_env", False)),
        }
        if "metric" in table:
            found["metric"] = values.spelled("metric", table["metric"], METRICS)
            if found["metric"] == "regret" and not options["regret"]:
                raise ValueError("metric is regret, but regret is off; choose another")
    with located("tune.seeds and seeds"):
        require_apart(found["seeds"], options["seeds"])
    with located("tune.grid"):
        known = dict.fromkeys(name for entry in agents for name in entry.recipe.parameters)
        for name, given in values.respelled("key", table.get("grid", {}), known).items():
            _require_free(name, fixed)
            for entry in _takers(name, agents):
                entry.tuned[name] = values.alternatives(entry.recipe.parameters[name], given)
    if not any(entry.tuned for entry in agents):
        raise ValueError("tune has nothing to try; give an agent tune.beta = [0.1, 1], or the like")
    return found


def _require_free(name: str, fixed: Collection[str]) -> None:
    if name in fixed:
        raise ValueError(f"{name} is also given outside tune; keep one")


def _grids_by_label(agents: list[Entry], made: dict[str, Any]) -> dict[str, Any]:
    """Each agent's own grid for `jlsvi.tune`, checked before any environment is made."""
    grids = {_label(entry, x): entry.tuned for entry in agents for x in _combinations(entry)}
    with located("tune"):
        candidates(made, grids, [])
    return grids


def _entries(kind: str, given: Any, find: Callable[[Any], catalog.Recipe]) -> list[Entry]:
    entries = []
    for item in values.listed(given):
        table = item if isinstance(item, dict) else {"name": item}
        names = [value for key, value in table.items() if values.is_spelled(key, ["name"])]
        if not names or not isinstance(names[0], str):
            raise ValueError(f'each {kind} needs one name, as in [[{kind}]] name = "..."')
        recipe = find(names[0])
        with located(recipe.name):
            keys = ["name", "label", *["tune"] * (kind == "agent"), *recipe.parameters]
            for key in table:
                if values.is_spelled(key, DEFAULTS) and not values.is_spelled(key, keys):
                    raise ValueError(f"{key} belongs at the top of the file, above any [table]")
            table = values.respelled("key", table, keys)
            label, arguments = _checked_label(table.get("label")), _arguments(recipe, table)
            with located("tune"):
                own = values.respelled("key", table.get("tune", {}), recipe.parameters)
                for name in own:
                    _require_free(name, arguments)
                entries.append(Entry(recipe, label, arguments, _arguments(recipe, own)))
    if not entries:
        raise ValueError(f'no {kind} is given; add {kind} = "NAME", with a name from jlsvi list')
    return entries


def _arguments(recipe: catalog.Recipe, table: Mapping[str, Any]) -> dict[str, list]:
    return {
        name: values.alternatives(parameter, table[name])
        for name, parameter in recipe.parameters.items()
        if name in table
    }


def _checked_label(label: Any) -> str | None:
    if label is None:
        return None
    label = shown(label)
    if not label.strip() or len(label) > MAX_LABEL_LENGTH or label.splitlines() != [label]:
        raise ValueError(f"label must be one line of 1 to {MAX_LABEL_LENGTH} characters")
    if re.search(r"[\b\t]", label):
        raise ValueError(rf"label {label!r} has a control code; put \beta or \tau in single quotes")
    return label


def _share(
    common: Mapping[str, Any], agents: list[Entry], envs: list[Entry], has_axes: bool
) -> dict[str, list]:
    """Gives each argument to the entries that take it, and returns those that are grid axes.

    An axis has several values and applies to every agent. Any other list multiplies the entries
    that take it, so that no run is repeated for an argument that it ignores.
    """
    grid = {}
    for name, given in common.items():
        takers = _takers(name, agents + envs)
        if name in agents[0].recipe.parameters and not any(entry.takes(name) for entry in envs):
            # "default" may stand for another value in each agent.
            tried, *others = (values.alternatives(e.recipe.parameters[name], given) for e in takers)
            is_common = len(takers) == len(agents) and all(other == tried for other in others)
            if has_axes and is_common and len(tried) > 1 and None not in tried:
                grid[name] = tried
                continue
        for entry in takers:
            entry.arguments[name] = values.alternatives(entry.recipe.parameters[name], given)
    return grid


def _takers(name: str, entries: list[Entry]) -> list[Entry]:
    if not (takers := [entry for entry in entries if entry.takes(name)]):
        raise ValueError(f"{name} has no effect, since every entry sets its own; remove one")
    return takers


def _count(entries: list[Entry]) -> int:
    return sum(math.prod(map(len, (entry.arguments | entry.tuned).values())) for entry in entries)


def _made(
    kind: str, entries: list[Entry], defaults: Mapping[str, Any], grid: Mapping[str, list]
) -> dict[str, Any]:
    """One agent or environment for each combination of an entry's values, by label."""
    made = {}
    for entry in entries:
        recipe = entry.recipe
        for name, parameter in recipe.parameters.items():
            if parameter.default is parameter.empty and entry.takes(name) and name not in grid:
                raise ValueError(
                    f"{recipe.name} has no default {name}; give one ({values.flag(name)})"
                )
        for arguments in _combinations(entry):
            label = _label(entry, arguments)
            if label in made:
                raise ValueError(f"two {kind}s are called {label!r}; remove one, or add a label")
            arguments |= {name: value for name, value in defaults.items() if entry.takes(name)}
            with located(label):
                made[label] = recipe.make(**arguments)
    return made


def _combinations(entry: Entry) -> Iterator[dict[str, Any]]:
    names = [name for name in entry.recipe.parameters if name in entry.arguments]
    for combination in itertools.product(*(entry.arguments[name] for name in names)):
        yield dict(zip(names, combination, strict=True))


def _numbers_along_env(envs: list[Entry], taken: Collection[str]) -> dict[str, tuple[str, list]]:
    """Each argument that was given and is not the same number in all that have it; else NaN."""
    each = [
        {name: parameter.default for name, parameter in entry.recipe.parameters.items()}
        | {name: value for name, value in arguments.items() if value is not None}
        for entry in envs
        for arguments in _combinations(entry)
    ]
    found = {}
    for name in dict.fromkeys(name for entry in envs for name in entry.arguments):
        numbers = [x[name] if type(x.get(name)) in (int, float) else math.nan for x in each]
        if name not in taken and len({x for x in numbers if not math.isnan(x)}) > 1:
            found[name] = "env", numbers
    return found


def _label(entry: Entry, arguments: Mapping[str, Any]) -> str:
    """The user's label with the arguments that vary, or else the name with all that were given."""
    words = [
        f"{name}={'default' if value is None else shown(value)}"
        for name, value in arguments.items()
        if entry.label is None or len(entry.arguments[name]) > 1
    ]
    return " ".join([entry.label or entry.recipe.name, *words])
