"""Digests of arrays and of traced programs: what they compute, whatever their parts are called."""

import enum
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.sharding import AbstractMesh, Mesh, Sharding

from jlsvi.running.saving import is_key

DIGITS = 16

# Stands for the digest of a program that calls code which no trace shows.
OPAQUE = "opaque"

# These settings are read when a program is lowered, so its trace does not show them.
LOWERING_SETTINGS = ("jax_threefry_partitionable", "jax_default_matmul_precision")

# Parameters that add nothing to an operation. `computation` is a twin of a trace beside it.
_IDLE = {"name", "computation"}

# Where an operation runs does not change what it computes.
_PLACEMENTS = (Sharding, Mesh, AbstractMesh)

# Their other parameters are rules: for gradients, which a trace has applied, or for batching.
_WRAPPERS = {"custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "remat2", "checkpoint"}

_PROGRAMS = (core.Jaxpr, core.ClosedJaxpr)


class _Opaque(Exception):
    """A program depends on something that cannot be read."""


def of_bytes(content: Any) -> str:
    """Of any buffer."""
    return hashlib.sha256(content).hexdigest()[:DIGITS]


def of_text(*parts: Any) -> str:
    """Of what `repr` shows."""
    return of_bytes(repr(parts).encode())


def of_array(array: Any) -> str:
    """Of its bits alone."""
    bits = jax.random.key_data(array) if is_key(array) else array
    return of_bytes(np.ascontiguousarray(bits).reshape(-1).view(np.uint8))


def of_arrays(arrays: Iterable[np.ndarray]) -> str:
    """Of their types, shapes and bits."""
    return of_text(*[(array.dtype.name, array.shape, of_array(array)) for array in arrays])


def of_programs(jaxprs: Sequence[Any], outputs: Sequence[str]) -> str:
    """Of their operations and constants, or else `OPAQUE`."""
    settings = [getattr(jax.config, name) for name in LOWERING_SETTINGS]
    try:
        return of_text(_Reader().value(jaxprs), outputs, settings)
    except _Opaque:
        return OPAQUE


class _Reader:
    """Turns jaxprs into plain values. One that is called in many places is read once."""

    def __init__(self) -> None:
        self._known: dict[int, str] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, _PLACEMENTS):
            return None
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, str | int | float | complex | np.dtype | enum.Enum | type | None):
            return repr(value) if isinstance(value, float | complex) else value
        if isinstance(value, _PROGRAMS):
            if id(value) not in self._known:
                self._known[id(value)] = self._program(value)
            return self._known[id(value)]
        if hasattr(value, "random_bits"):  # a generator of keys
            return value.name
        if isinstance(value, tuple | list):
            return [self.value(part) for part in value]
        if hasattr(value, "__array__"):
            return self._constant(value)
        if callable(value) or not type(value).__module__.startswith("jax"):
            raise _Opaque
        return repr(value)

    def _program(self, closed: Any) -> str:
        jaxpr = getattr(closed, "jaxpr", closed)
        numbers: dict[Any, int] = {}

        def defined(variables: Sequence[Any]) -> list:
            for variable in variables:
                numbers[variable] = len(numbers)
            return [_type_of(variable) for variable in variables]

        def used(atom: Any) -> Any:
            if isinstance(atom, core.Literal):
                return _type_of(atom), self._constant(atom.val)
            return numbers[atom]

        constants = [self._constant(constant) for constant in getattr(closed, "consts", ())]
        lines = [constants, defined(jaxpr.constvars), defined(jaxpr.invars)]
        for equation in jaxpr.eqns:
            if not equation.primitive.name.startswith("debug_"):
                inputs = [used(atom) for atom in equation.invars]
                lines.append([self._operation(equation), inputs, defined(equation.outvars)])
        return of_text(lines, [used(atom) for atom in jaxpr.outvars])

    def _operation(self, equation: Any) -> Any:
        name = equation.primitive.name
        if name == "ffi_call":
            raise _Opaque
        return name, [
            (key, self.value(value))
            for key, value in sorted(equation.params.items())
            if (isinstance(value, _PROGRAMS) if name in _WRAPPERS else key not in _IDLE)
        ]

    def _constant(self, constant: Any) -> str:
        if isinstance(constant, int | float | complex):
            return np.asarray(constant).tobytes().hex()
        if isinstance(constant, jax.Ref):  # it may hold something else at the next call
            raise _Opaque
        return of_array(constant)


def _type_of(atom: Any) -> tuple[Any, Any]:
    return getattr(atom.aval, "dtype", None), getattr(atom.aval, "shape", None)
