"""What `run` and `sweep` ask of an agent."""

from typing import Any, Protocol

from jax import Array

from jlsvi.data import Episode
from jlsvi.spec import Spec


class Agent(Protocol):
    """Any pytree with these pure methods. Its state is any pytree of fixed shapes and dtypes.

    If the state has a `status`, its bits become part of the run's.
    """

    def init(self, spec: Spec, capacity: int) -> Any:
        """The state before any data, for at most `capacity` episodes."""

    def plan(self, state: Any, key: Array) -> Any:
        """The state to play the next episode with."""

    def act(self, state: Any, h: Array, obs: Any, key: Array) -> Array:
        """An action."""

    def policy(self, state: Any, h: Array, obs: Any) -> Array:
        """The probabilities `[A]` with which `act` chooses. Only exact regret needs it."""

    def observe(self, state: Any, episode: Episode) -> Any:
        """The state after an episode."""
