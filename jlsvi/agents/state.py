"""What an LSVI agent holds between calls."""

from typing import Any, NamedTuple

from jax import Array

from jlsvi.agents.rewards import RewardTally
from jlsvi.core.spec import Spec
from jlsvi.regression.data import Data

FOREIGN_STATE = (
    "the state was made by another kind of agent; start from this agent's init, or give it the "
    "other's episodes with jlsvi.fit"
)


class Plan(NamedTuple):
    """The result of a backward pass. Later observations leave it as it is.

    H is 1 for a stationary agent.
    """

    weights: Array  # [H, M, *weights]
    notes: Any  # [H, ...], the exploration rule's
    tables: Any  # [H, ..., S], likewise
    low: Array  # [H], the bounds of the clip
    high: Array
    key_data: Array
    episodes: Array
    log_det: Array  # [D]
    serial: Array  # how many plans there have been
    reward_size: Array  # see `RewardTally`
    headroom: Array


class State(NamedTuple):
    """The state of an LSVI agent. `episodes`, `status` and `plans` are public."""

    spec: Spec
    data: Data
    paid: RewardTally
    plan: Plan
    episodes: Array  # first steps observed
    status: Array  # bits of `jlsvi.Status`

    @property
    def plans(self) -> Array:
        """How many backward passes have been made."""
        return self.plan.serial
