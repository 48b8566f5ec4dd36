"""What an agent keeps of its transitions, and which form suits a problem."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import rounding_carrier
from jlsvi.regression.memory.base import Memory, Valuation
from jlsvi.regression.memory.replay import Replay
from jlsvi.regression.memory.statistics import Flows, Statistics, Successors

__all__ = ["Memory", "Replay", "Statistics", "Valuation", "empty"]


def empty(
    spec: Spec,
    designs: int,
    shape: tuple[int, ...],
    code: Array,
    capacity: int | None,
    residuals: bool,
) -> Memory:
    """The cheapest exact memory for `capacity` episodes.

    Args:
        spec: The problem.
        designs: The number of regressions.
        shape: The shape of one regression's weights.
        code: An example of a feature code.
        capacity: The most episodes that will be observed, or `None` for no limit.
        residuals: Whether to keep what the regression's residuals need.
    """
    states, one_hot = spec.num_states, spec.features.form == "one_hot"
    transitions = None if capacity is None else capacity * spec.horizon // designs
    # Replay values half of its final size on average, but each seed has to read its own features.
    if transitions is not None and not one_hot and (states is None or states > 2 * transitions):
        return Replay.empty(designs, transitions, code, residuals)
    if states is None:
        raise ValueError("capacity is needed when states are not finite; give the most episodes")
    arrivals = jnp.zeros((designs, 2, states), spec.dtype) if residuals else None
    slots = spec.max_successors
    if one_hot and slots is not None and 3 * slots < states:
        counts = jnp.zeros((designs, slots, *shape), np.int32)
        return Successors(arrivals, counts, jnp.zeros_like(counts))
    flows = jnp.zeros((designs, *shape, states), spec.dtype)
    return Flows(arrivals, flows, None if one_hot else rounding_carrier(flows))
