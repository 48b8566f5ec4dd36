"""What `run` and `sweep` ask of an environment."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from jlsvi.core.spec import Spec


class Outcome(NamedTuple):
    """What one step of an environment leads to."""

    state: Any  # the environment's own, which the agent never sees
    obs: Any  # the true next observation, even if the episode has ended
    reward: Any
    terminated: Any = False
    truncated: Any = False


class Environment(Protocol):
    """Any pytree with a `spec` and these pure methods.

    An episode always takes H calls of `step`; those after its end are ignored. If the environment
    also has a `model` that is not `None`, its regret is exact.
    """

    @property
    def spec(self) -> Spec:
        """What agents may know."""

    def reset(self, key: Array) -> tuple[Any, Any]:
        """The first state and observation."""

    def step(self, state: Any, h: Array, action: Array, key: Array) -> Outcome:
        """Takes `action` at step `h`, which counts from 0."""


class Model(Protocol):
    """The expectations of an environment, at N states that include every possible start."""

    @property
    def states(self) -> Any:
        """Their observations, `[N, ...]`."""

    @property
    def start(self) -> Array:
        """The distribution `[N]` of the first state."""

    def locate(self, obs: Any) -> Array:
        """The index of an episode's first observation."""

    def action_values(self, h: Array, values: Array) -> Array:
        """E[r + V(x')] at step `h`, `[A, N]`, given V `[N]`; V counts as 0 after the end."""
