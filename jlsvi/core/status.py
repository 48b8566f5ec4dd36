"""Faults that show only at run time. They are bits of a run's `status`, and never clear."""

import enum
import os
import warnings
from pathlib import Path
from typing import Any

import equinox
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks

_NOT_THE_CALLER = f"{Path(__file__).parents[1]}{os.sep}", *equinox.__path__


class Status(enum.IntFlag):
    """The bits of `status`; 0 is healthy. `Status(int(out.status)).explain()` puts it in words.

    Example:
        >>> import jlsvi
        >>> jlsvi.Status.NON_FINITE in jlsvi.Status(0)
        False
    """

    NON_FINITE = 1
    REPLAY_FULL = 2
    OUT_OF_RANGE = 4
    REWARD_RANGE = 8
    SUCCESSORS_FULL = 16
    NOT_ALLOWED = 32
    FOREIGN_STATE = 64
    UNSETTLED = 128
    COUNT_FULL = 256

    def explain(self) -> str:
        """Each fault, and its cure."""
        return "; ".join(_MEANINGS[bit] for bit in self) or "healthy"

    def when(self, condition: Array) -> Array:
        """This bit as an int32 scalar if any entry of `condition` is true, and else 0."""
        return jnp.where(jnp.any(condition), np.int32(self), np.int32(0))


_MEANINGS = {
    Status.NON_FINITE: "a reward, feature or value was NaN or infinite (check their scale)",
    Status.REPLAY_FULL: "the replay memory was full and refused data (raise capacity)",
    Status.OUT_OF_RANGE: "a step, state or action was out of range, or the agent acted before its "
    "first plan, and the data was refused",
    Status.REWARD_RANGE: "a reward lay outside reward_range, so the clip is wrong (widen it)",
    Status.SUCCESSORS_FULL: "a state and action had too many successors (raise max_successors)",
    Status.NOT_ALLOWED: "an action was not allowed, or led to a state that allows none and is not "
    "terminal, and its data was refused (check allowed)",
    Status.FOREIGN_STATE: "the state was made with other features or another ridge (start from "
    "init, or give the old episodes to fit)",
    Status.UNSETTLED: "the stationary values did not settle (lower discount, or raise ridge)",
    Status.COUNT_FULL: "a regression has counted its 2.1 billion transitions, and refused more "
    "(the agent can still plan and act)",
}


def warn_of_new(status: Any, before: Any = 0) -> None:
    """Warns of the bits that `status` has and `before` has not, if their values are known."""
    if checks.is_traced(status, before):
        return
    if (bits := int(status)) and (new := bits & ~int(before)):
        message = f"jlsvi: {Status(new).explain()}"
        warnings.warn(message, RuntimeWarning, skip_file_prefixes=_NOT_THE_CALLER)
