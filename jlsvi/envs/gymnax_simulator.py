"""Makes a gymnax environment, calls it, and checks that it keeps gymnax's conventions."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jlsvi.core import checks
from jlsvi.envs.gymnax_facts import is_stock
from jlsvi.envs.protocol import Outcome

# Steps in which a wrapper must show that it treats all observations alike.
TRIAL_STEPS = 16
TIME_LIMIT = "max_steps_in_episode"


class Simulator(eqx.Module):
    """A gymnax environment and its parameters, which are leaves and so can be batched."""

    params: Any
    env: Any = eqx.field(static=True)
    # Several of gymnax's own environments fail with x64 on, and the rest draw other numbers.
    x64_off: bool = eqx.field(static=True)

    def __init__(self, env: Any, params: Any, x64_off: bool):
        self.env, self.x64_off = env, x64_off
        with self.scope():
            self.params = jax.tree.map(jnp.asarray, params)

    def scope(self) -> contextlib.AbstractContextManager:
        """The x64 setting for every call into the environment."""
        return jax.enable_x64(False) if self.x64_off else contextlib.nullcontext()

    def reset(self, key: Array) -> tuple[Any, Any]:
        """The first state and observation."""
        with self.scope():
            obs, state = self.env.reset(key, self.params)
            # A scan would widen weakly typed leaves by its own x64 setting.
            return jax.tree.map(lambda x: jnp.asarray(x, jax.typeof(x).dtype), (state, obs))

    def step(self, state: Any, action: Any, key: Array) -> Outcome:
        """One step, with the true next observation where gymnax returns one from after a reset."""
        outcome, obs = self._step(state, action, key)
        choose = functools.partial(jnp.where, _has_ended(outcome))
        with self.scope():
            return outcome._replace(obs=jax.tree.map(choose, outcome.obs, obs))

    def _step(self, state: Any, action: Any, key: Array) -> tuple[Outcome, Any]:
        """The outcome with `final_observation`, and the observation that the step returned."""
        with self.scope():
            action = jnp.asarray(action, self.env.action_space(self.params).dtype)
            obs, state, reward, *flags, info = self.env.step(key, state, action, self.params)
        try:
            flags = flags if len(flags) == 2 else [info["terminated"], info["truncated"]]
            return Outcome(state, info["final_observation"], reward, *flags), obs
        except KeyError as error:
            raise ValueError(
                f"the step of {type(self.env).__name__} gives {4 + len(flags)} values and no "
                f"info[{error}]; return (obs, state, reward, terminated, truncated, info) with "
                "info['final_observation'], as gymnax 1.1 does"
            ) from None

    def _trial(self, **changes: Any) -> list[tuple[Outcome, Any]]:
        """A few real steps, even under `jit`, where the default parameters stand in."""
        with jax.ensure_compile_time_eval():
            params = self.env.default_params if checks.is_traced(self.params) else self.params
            params = dataclasses.replace(params, **changes) if changes else params
            tried, steps = Simulator(self.env, params, self.x64_off), []
            first, *keys = jax.random.split(jax.random.key(0), TRIAL_STEPS + 1)
            state, actions = tried.reset(first)[0], int(self.env.action_space(params).n)
            for i, key in enumerate(keys):
                steps.append(tried._step(state, i % actions, key))
                state = steps[-1][0].state
            return jax.device_get([(outcome._replace(state=None), obs) for outcome, obs in steps])

    def require_one_kind_of_observation(self) -> None:
        """Refuses a wrapper that changes the observations but not the last of an episode."""
        for outcome, obs in [] if is_stock(self.env) else self._trial():
            both = (outcome.obs, obs)
            if not eqx.tree_equal(
                *(jax.tree.map(jnp.shape, both) if _has_ended(outcome) else both)
            ):
                raise ValueError(
                    f"{type(self.env).__name__} changes the observation that step returns but not "
                    "info['final_observation']; change both, or make the change part of features"
                )

    def keeps_time_limit(self) -> bool:
        """Whether the time limit in its parameters ends its episodes. All classes inherit one."""
        if not (dataclasses.is_dataclass(self.params) and hasattr(self.params, TIME_LIMIT)):
            return False
        return is_stock(self.env) or bool(self._trial(**{TIME_LIMIT: 1})[0][0].truncated)


def _has_ended(outcome: Outcome) -> Any:
    return checks.library(outcome).logical_or(outcome.terminated, outcome.truncated)


def resolve(id_or_env: Any, params: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    """The environment and its parameters, from the arguments of `from_gymnax`."""
    env, paired, arguments = id_or_env, None, {}
    if isinstance(env, str):
        arguments = {name: options[name] for name in arguments_of(_make(env)) if name in options}
        is_hashable = all(isinstance(value, Hashable) for value in arguments.values())
        env = (_make if is_hashable else _make.__wrapped__)(env, **arguments)
    elif isinstance(env, tuple) and len(env) == 2:
        env, paired = env
    if isinstance(env, type) or not hasattr(env, "default_params"):
        raise ValueError(f"id_or_env must be a gymnax environment or its name, not {env!r}")
    with jax.enable_x64(jax.enable_x64.value and not isinstance(id_or_env, str)):
        params = next(x for x in (params, paired, env.default_params) if x is not None)
    if changes := {name: value for name, value in options.items() if name not in arguments}:
        known = [*vars(params), *(arguments_of(env) if isinstance(id_or_env, str) else ())]
        for name in changes:
            checks.choice(f"option of {env.name}", name, known)
        params = dataclasses.replace(params, **changes)
    return env, params


def arguments_of(env: Any) -> dict[str, inspect.Parameter]:
    """Those of its constructor."""
    return dict(inspect.signature(type(env)).parameters)


@functools.cache
def _make(name: str, **arguments: Any) -> Any:
    """One object for each name and arguments, since JAX compiles anew for each object."""
    gymnax = checks.extra("gymnax")
    checks.choice("gymnax environment", name, gymnax.registered_envs)
    with jax.enable_x64(False), jax.ensure_compile_time_eval():
        return gymnax.make(name, **arguments)[0]
