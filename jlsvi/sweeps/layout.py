"""Splits a pytree into what fixes a compiled program, and the numbers that are fed to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jlsvi.core import checks
from jlsvi.running.saving import is_key


def size_of(tree: Any) -> int:
    """The bytes in a pytree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class Layout(NamedTuple):
    """Pytrees with equal layouts can share a batch and a program."""

    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    key_kinds: tuple[Any, ...]  # for each leaf, the generator if it holds a key's bits

    def build(self, arrays: Sequence[Any]) -> Any:
        """The pytree, from arrays as `split` gave them."""
        return self.structure.unflatten(
            array if kind is None else jax.random.wrap_key_data(array, impl=kind)
            for array, kind in zip(arrays, self.key_kinds, strict=True)
        )


def split(name: str, tree: Any) -> tuple[Layout, list[np.ndarray]]:
    """A pytree's layout, and its leaves on the host, in the types that `jit` would give them."""
    if checks.is_traced(tree):
        raise ValueError("sweep cannot be called under jit or vmap; use jlsvi.run there")
    checks.all_arrays(name, tree)
    leaves: list[Any]
    leaves, structure = jax.tree.flatten(tree)
    shapes, kinds, arrays = [], [], []
    for leaf in leaves:
        kinds.append(jax.random.key_impl(leaf) if is_key(leaf) else None)
        bits = leaf if kinds[-1] is None else jax.random.key_data(leaf)
        kind = jax.typeof(bits)
        shapes.append(jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type))
        arrays.append(np.asarray(bits, kind.dtype))
    return Layout(structure, tuple(shapes), tuple(kinds)), arrays
