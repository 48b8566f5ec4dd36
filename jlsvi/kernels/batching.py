"""Helpers for code that is written for one run and executed under `vmap`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jlsvi.kernels.precision import float64_scope


@custom_vmap
def batch_max(value: Array) -> Array:
    """The largest `value` over every enclosing `vmap`, and `value` itself outside one.

    The result is not batched, so a loop or branch that depends on it stays a real one. With a
    batched condition JAX would run both branches and copy every buffer through a select.
    """
    return value


@batch_max.def_vmap
def _batch_max_rule(size: int, batched: Sequence[bool], value: Array) -> tuple[Array, bool]:
    return batch_max(value.max(axis=0)), False


def repeat[Tree](count: Array | int, body: Callable[[Array, Tree], Tree], carry: Tree) -> Tree:
    """`fori_loop` from 0 with an int32 index, as many times as any run of the batch asks for."""
    return lax.fori_loop(np.int32(0), batch_max(jnp.asarray(count, np.int32)), body, carry)


def until_done[Tree](
    is_left: Callable[[Tree], Array], body: Callable[[Tree], Tree], carry: Tree
) -> Tree:
    """`while_loop` for as long as any run of the batch asks. `body` must leave the others alone."""
    return lax.while_loop(lambda carry: batch_max(is_left(carry)), body, carry)


def select[Tree](condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """Chooses between two pytrees by a scalar condition."""
    return jax.tree.map(lambda a, b: lax.select(condition, a, b), if_true, if_false)


def at[Tree](tree: Tree, index: Any) -> Tree:
    """Indexes the leading axis of every leaf. The index must be in range."""
    return jax.tree.map(lambda leaf: read(leaf, index), tree)


def read(array: Array, index: Any) -> Array:
    """`array[index]` without the wrapping of negative indices, which costs a kernel."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def at_step(table: Array, h: Array, *index: Any) -> Array:
    """Indexes a table whose leading axis is H, or 1 if it is the same at every step."""
    return read(table, (0 if len(table) == 1 else h, *index))


@custom_vmap
def look_up(table: Array, positions: Array) -> Array:
    """`table[positions]` for a vector and many positions, all in range."""
    return read(table, positions)


@look_up.def_vmap
def _look_up_rule(size: int, batched: Sequence[bool], *arguments: Array) -> tuple[Array, bool]:
    # JAX's own rule would store a batch index beside every position.
    table, positions = arguments
    if not batched[1]:
        positions = lax.broadcast(positions, (size,))
    if batched[0]:
        positions += lax.broadcasted_iota(np.int32, positions.shape, 0) * np.int32(table.shape[1])
    return look_up(table.reshape(-1), positions), True


def write(array: Array, index: Array, value: Array) -> Array:
    """Sets `array[index]` in place, for a scalar index in range that the whole batch shares."""
    return _writer(0)(array, index, value)


@functools.cache
def _writer(axis: int) -> Callable[[Array, Array, Array], Array]:
    """JAX would batch this update into a scatter, which checks bounds in kernels of its own."""

    @custom_vmap
    def update(array: Array, index: Array, value: Array) -> Array:
        return lax.dynamic_update_index_in_dim(
            array, value, index, axis, allow_negative_indices=False
        )

    @update.def_vmap
    def _(size: int, batched: Sequence[bool], *arguments: Array) -> tuple[Array, bool]:
        assert not batched[1], "the index must be the same for the whole batch"
        array, index, value = arguments
        array = array if batched[0] else lax.broadcast(array, (size,))
        value = value if batched[2] else lax.broadcast(value, (size,))
        return _writer(axis + 1)(array, index, value), True

    return update


@float64_scope()
def stack[Tree](trees: Sequence[Tree]) -> Tree:
    """Stacks environments or agents of one structure for `vmap`, keeping float64.

    Example:
        >>> import jax, jlsvi
        >>> seas = jlsvi.stack([jlsvi.envs.deep_sea(4, jax.random.key(i)) for i in range(3)])
        >>> jax.vmap(jlsvi.optimal_value)(seas).shape
        (3,)
    """
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)
