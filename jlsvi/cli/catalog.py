"""The agents and environments that can be named, with the arguments that each takes."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jlsvi import agents, envs
from jlsvi.cli import values
from jlsvi.core import checks
from jlsvi.envs import gymnax_facts, gymnax_simulator

BUNDLED = {
    "river-swim": "river_swim",
    "deep-sea": "deep_sea",
    "combination-lock": "combination_lock",
    "linear": "random_linear",
    "continuous": "point_mass",
    "continuous-linear": "continuous_linear",
    "wide-tree": "wide_tree",
    "hard-mixture": "hard_mixture",
}
ADAPTERS = {
    "gymnasium:ID": "A toy-text environment, such as gymnasium:FrozenLake-v1.",
    "gymnax:ID": "Any with discrete actions, such as gymnax:CartPole-v1.",
    "FILE.npz": "The arguments of jlsvi.envs.finite, under their own names.",
}
DEEP_SEA_SIZE = 10
# gymnax checks no size, and its boards and observations grow with the squares of these.
MAX_GYMNAX_SIZE = 100
# These take Python objects, which text cannot give.
_OBJECTS = (
    *("exploration", "features", "id_or_env", "key", "params", "path"),
    *("render_mode", "action_mapping_key"),  # of other libraries
)


class Recipe(NamedTuple):
    """How to make an agent or an environment."""

    name: str
    make: Callable[..., Any]
    parameters: dict[str, Parameter]
    about: str = ""
    wants_sharing: bool = False  # whether agents pool their steps on it unless told otherwise


def agent(name: Any) -> Recipe:
    """The agent of this name."""
    name = values.spelled("agent", name, agents.NAMED)
    make = agents.NAMED[name]
    parameters = _parameters(make)
    if inspect.getfullargspec(make).varkw:
        parameters |= {k: v for k, v in lsvi_options().items() if k not in parameters}
    return Recipe(name, make, parameters, _first_line(make))


def lsvi_options() -> dict[str, Parameter]:
    """The arguments that all LSVI agents take."""
    return _parameters(agents.LSVI.__init__)


def env(name: Any, folder: Path = Path()) -> Recipe:
    """The environment of this name. The path of an .npz file starts at `folder`."""
    name = str(name).strip()
    if name.lower().endswith(".npz"):
        path = folder / Path(name).expanduser()
        return Recipe(path.stem, functools.partial(envs.from_npz, path), _parameters(envs.from_npz))
    library, colon, identifier = name.partition(":")
    if colon:
        adapters = {"gymnasium": _gymnasium, "gymnax": _gymnax}
        return adapters[values.spelled("library", library, adapters)](identifier)
    if values.is_spelled(name, ["random-linear"]):
        name = "linear"
    return _bundled(values.spelled("environment", name, [*BUNDLED, *ADAPTERS]))


def is_switch(argument: str) -> bool:
    """Whether it is an agent's, and true or false. Standing alone, it then means true."""
    parameters = [x for name in agents.NAMED for x in agent(name).parameters.values()]
    return values.is_spelled(argument, [x.name for x in parameters if isinstance(x.default, bool)])


def takers_of(argument: str) -> list[str]:
    """The agents and bundled environments that have this argument."""
    recipes = [*map(agent, agents.NAMED), *map(_bundled, BUNDLED)]
    return [x.name for x in recipes if values.is_spelled(argument, x.parameters)]


def _bundled(name: str) -> Recipe:
    factory = getattr(envs, BUNDLED[name])
    about = _first_line(factory)
    if name == "deep-sea":
        factory = functools.partial(factory, size=DEEP_SEA_SIZE)
    if "key" not in inspect.signature(factory).parameters:
        return Recipe(name, factory, _parameters(factory), about)

    def make(env_seed: int | None = None, fresh_env: bool = False, **arguments: Any) -> Any:
        if not fresh_env:
            seed = checks.index("env_seed", env_seed or 0, 2**31)
            return factory(key=jax.random.key(seed), **arguments)
        if env_seed is not None:
            raise ValueError("fresh_env draws from each run's own seed; leave env_seed out")
        return lambda key: factory(key=key, **arguments)

    return Recipe(name, make, _parameters(factory) | _parameters(make), about)


def _gymnasium(identifier: str) -> Recipe:
    gymnasium = checks.extra("gymnasium")
    tabular = {
        name: spec
        for name, spec in gymnasium.registry.items()
        if "toy_text" in str(spec.entry_point) and "blackjack" not in str(spec.entry_point)
    }
    spec = tabular[values.spelled("gymnasium environment with a table", identifier, tabular)]
    own = _parameters(gymnasium.envs.registration.load_env_creator(spec.entry_point))
    time_limit = {"horizon": spec.max_episode_steps} if spec.max_episode_steps else {}
    adapt = functools.partial(envs.from_gymnasium, spec.id, **time_limit)
    return Recipe(spec.id, _guarded("gymnasium", adapt), _parameters(adapt) | own)


def _gymnax(identifier: str) -> Recipe:
    name = values.spelled("gymnax environment", identifier, checks.extra("gymnax").registered_envs)
    example, params = gymnax_simulator.resolve(name, None, {})
    own = _parameters(type(example))
    # A parameter's default may follow from the arguments, as DeepSea's time limit does.
    numbers = {
        field.name: Parameter(field.name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for field in dataclasses.fields(params)
        if (kind := field.type) in (bool, int, float)
    }

    def make(**arguments: Any) -> Any:
        given = {key: value for key, value in arguments.items() if value is not None}
        for size in (key for key in given if key in own and own[key].annotation is int):
            checks.index(size, given[size], MAX_GYMNAX_SIZE + 1)
        return envs.from_gymnax(name, **given)

    parameters = _parameters(envs.from_gymnax) | own | numbers
    wants_sharing = not gymnax_facts.facts_of(example).is_timed
    return Recipe(f"gymnax:{name}", _guarded("gymnax", make), parameters, "", wants_sharing)


def _guarded(library: str, make: Callable[..., Any]) -> Callable[..., Any]:
    """Other libraries' environments do not check their arguments."""

    def guarded(**arguments: Any) -> Any:
        try:
            return make(**arguments)
        except (ArithmeticError, AssertionError, LookupError, TypeError) as error:
            raise ValueError(f"{library} cannot use these arguments: {error!r}") from None

    return guarded


def _parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", *_OBJECTS) and parameter.kind is not Parameter.VAR_KEYWORD
    }


def _first_line(function: Callable[..., Any]) -> str:
    return (inspect.getdoc(function) or "").partition("\n")[0].replace("`", "")
