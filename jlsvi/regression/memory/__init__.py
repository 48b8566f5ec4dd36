"""What an agent keeps of its transitions, and which form suits a problem."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jlsvi.core.feature_maps import Sites
from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import rounding_carrier
from jlsvi.regression.memory.base import Memory
from jlsvi.regression.memory.bounded import Bounded
from jlsvi.regression.memory.replay import Replay
from jlsvi.regression.memory.statistics import Flows, Successors

__all__ = ["Bounded", "Flows", "Memory", "Needs", "Replay", "Successors", "empty"]


class Needs(NamedTuple):
    """What an agent asks of its regressions."""

    designs: int  # D
    capacity: int | None  # the most episodes that will be observed
    bound: int | None  # the most next states to keep for each design
    widths: bool
    lowers_widths: bool  # whether each Λ usually changes by rank one between two plans
    residuals: bool
    matrix: bool
    observations: bool
    every_state: bool
    weighs: bool  # whether transitions have weights

    def counts(self, dtype: DTypeLike) -> DTypeLike:
        """The type of a count of transitions."""
        return dtype if self.weighs else np.int32


def empty(spec: Spec, needs: Needs, shape: tuple[int, ...], example: Sites) -> Memory:
    """The cheapest memory for the needs, weights of `shape` and states like `example`."""
    states, one_hot, designs = spec.num_states, spec.features.form == "one_hot", needs.designs
    example = example if needs.observations else example._replace(obs=None)
    if not (one_hot or needs.every_state):
        if needs.bound is not None and (states is None or states > needs.bound):
            return Bounded.empty(designs, needs.bound, shape, example, needs.residuals)
        if needs.bound is None and needs.capacity is not None:
            transitions = needs.capacity * spec.horizon // designs
            # Replay values half of its final size on average, but each seed reads its own features.
            if states is None or states > 2 * transitions:
                return Replay.empty(designs, transitions, example, needs.residuals)
    if states is None and needs.every_state:
        raise ValueError("this rule keeps a table, and so needs finitely many states")
    if states is None:
        raise ValueError(
            "capacity is needed when states are not finite; give the most episodes, or give the "
            "agent memory=N"
        )
    arrivals = jnp.zeros((designs, 2, states), spec.dtype) if needs.residuals else None
    slots = spec.max_successors
    if one_hot and slots is not None and 3 * slots < states:
        size = (designs, slots, *shape)
        return Successors(
            arrivals, jnp.zeros(size, needs.counts(spec.dtype)), jnp.zeros(size, np.int32)
        )
    flows = jnp.zeros((designs, *shape, states), spec.dtype)
    return Flows(arrivals, flows, None if one_hot else rounding_carrier(flows))
