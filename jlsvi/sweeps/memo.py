"""A cache for what follows from tracing, which must tell apart the same settings as `jit` does."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax


@jax.tree_util.register_static
class _Slot:
    """It leaves `jit` as a result with no arrays, so it lasts exactly as long as the trace."""

    value: Any


def remembered[Key: Hashable, Value](function: Callable[[Key], Value]) -> Callable[[Key], Value]:
    """`function`, called once for each key and each combination of JAX's settings."""
    slot_for = jax.jit(lambda key: _Slot(), static_argnums=0)

    @functools.wraps(function, updated=())
    def cached(key: Key) -> Value:
        slot = slot_for.eval_shape(key)
        if not hasattr(slot, "value"):
            slot.value = function(key)
        return slot.value

    return cached
