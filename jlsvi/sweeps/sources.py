"""The environments of a sweep: given as they are, made from grid values, or drawn for each seed."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jlsvi.sweeps.layout import size_of, split

# Drawn environments are kept up to this size. Beyond it they are drawn again when needed.
DRAWN_BYTES = 2**27

# The settings of JAX that bear on a draw. A worker's thread does not inherit the caller's.
DRAW_SETTINGS = (
    jax.enable_x64,
    jax.default_prng_impl,
    jax.threefry_partitionable,
    jax.default_matmul_precision,
    jax.default_device,
)


class Source:
    """An environment, or a function that draws one from each seed's key."""

    def __init__(self, name: str, env: Any, arguments: Mapping[str, Any]):
        """`env` is an entry of the sweep's, and `arguments` are what the grid gives it."""
        self.name, self.given = name, _applied(env, arguments) if arguments else env
        self.is_drawn = _is_function(self.given)
        self._settings = [(setting, setting.value) for setting in DRAW_SETTINGS]
        if self.is_drawn and not _takes_a_key(self.given):
            raise ValueError(
                f"{name} is a function, but not of one key; call it, write lambda key: ..., or "
                "give its other arguments in grid"
            )
        self.example = self.given(jax.random.key(0)) if self.is_drawn else self.given
        if not hasattr(self.example, "spec"):
            raise ValueError(
                f"{name} must be an environment, such as jlsvi.envs.river_swim(), or a function "
                f"from a key to one, but gives a {type(self.example).__name__}"
            )
        self.layout, self._arrays = split(name, self.example)
        room = DRAWN_BYTES // (size_of(self._arrays) + 4096)
        self._drawn_arrays = functools.lru_cache(max(room, 1))(self._drawn)
        self._lock = threading.Lock()

    def arrays(self, seed: int) -> list[np.ndarray]:
        """The leaves of a seed's environment."""
        if not (self.is_drawn and seed):
            return self._arrays
        with self._lock:  # a user's function need not be safe on several threads
            return self._drawn_arrays(seed)

    def _drawn(self, seed: int) -> list[np.ndarray]:
        with contextlib.ExitStack() as stack:
            for setting, value in self._settings:
                stack.enter_context(setting(value))
            layout, arrays = split(self.name, self.given(jax.random.key(seed)))
        if layout != self.layout:
            raise ValueError(
                f"{self.name} gave seed {seed} other shapes or static parts than seed 0; fix its "
                "sizes and max_successors, and define any feature function outside it"
            )
        return arrays


def parameters_of(env: Any) -> dict[str, inspect.Parameter]:
    """Those that a grid could set, if `env` is a function."""
    found = inspect.signature(env).parameters.values() if _is_function(env) else ()
    return {
        x.name: x
        for x in found
        if x.name != "key" and x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)
    }


def _applied(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """A function of the key alone, or the environment itself if it takes no key."""
    bound = functools.partial(function, **arguments)
    if _takes_a_key(bound):
        return bound
    if _accepts(bound, key=None) and "key" in inspect.signature(bound).parameters:
        return lambda key: bound(key=key)
    return bound() if _accepts(bound) else bound


def _is_function(env: Any) -> bool:
    return callable(env) and not hasattr(env, "spec")


def _accepts(function: Any, *arguments: Any, **keywords: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _takes_a_key(function: Any) -> bool:
    """Whether one argument will do, and would not land on one that has a number as its default."""
    if not _accepts(function, None):
        return False
    first = next(iter(inspect.signature(function).parameters.values()))
    return not isinstance(first.default, int | float)
