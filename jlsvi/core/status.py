"""Faults that show only at run time. They are bits of a run's `status`, and never clear."""

import enum

import jax.numpy as jnp
import numpy as np
from jax import Array


class Status(enum.IntFlag):
    """The bits of `status`; 0 is healthy. `Status(int(out.status)).explain()` puts it in words."""

    NON_FINITE = 1
    REPLAY_FULL = 2
    OUT_OF_RANGE = 4
    REWARD_RANGE = 8
    SUCCESSORS_FULL = 16

    def explain(self) -> str:
        """Each fault, and its cure."""
        return "; ".join(_MEANINGS[bit] for bit in self) or "healthy"

    def when(self, condition: Array) -> Array:
        """This bit as an int32 scalar if any entry of `condition` is true, and else 0."""
        return jnp.where(jnp.any(condition), np.int32(self), np.int32(0))


_MEANINGS = {
    Status.NON_FINITE: "a reward, feature or value was NaN or infinite (check their scale)",
    Status.REPLAY_FULL: "the replay memory was full and refused data (raise capacity)",
    Status.OUT_OF_RANGE: "a step, state or action was out of range and its data was refused",
    Status.REWARD_RANGE: "a reward lay outside reward_range, so the clip is wrong (widen it)",
    Status.SUCCESSORS_FULL: "a state and action had too many successors (raise max_successors)",
}
