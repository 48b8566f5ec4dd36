"""The kind of device that a program is arranged for. Results differ only by rounding."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlsvi.kernels.precision import float64_scope, indices

# Inside `with arranged_for("gpu"):`, a GPU's program can be counted or tested without one.
arranged_for = jax.make_user_context(None)

# Every turn of a loop costs a GPU launches of its own, but compile time grows with this.
GPU_UNROLL = 10

# For the programs that the library compiles itself; JAX allows none inside a caller's `jit`.
COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # LLVM's higher levels compile for a quarter longer, and the kernels gain nothing.
    "cpu": {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512},
}


def is_gpu() -> bool:
    """Whether what is being traced will, by default, run on a GPU."""
    chosen: Any = arranged_for.value or jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) in ("gpu", "cuda", "rocm")


def unroll() -> int:
    """How many steps of an episode one turn of a `scan` should hold."""
    return GPU_UNROLL if is_gpu() else 1


@float64_scope()
def computed_once(array: Array) -> Array:
    """`array`, kept from being computed again in every kernel that reads it.

    On a CPU, XLA repeats even a cosine, and ignores `optimization_barrier`. It fuses nothing
    through a scatter.
    """
    if is_gpu():
        return array
    rows = jnp.zeros_like(array).at[indices(len(array))]
    return rows.set(array, unique_indices=True, mode="promise_in_bounds")
