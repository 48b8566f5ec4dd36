"""What `run` and `sweep` ask of an agent."""

from typing import Any, Protocol

import jax
from jax import Array

from jlsvi.core.data import Episode
from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import astype
from jlsvi.kernels.pytree import Module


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


def usable_by(agent: Agent, given: Any) -> Any:
    """A spec or an episode in the precision that the agent can compute with.

    With x64 off, float64 arrays would make a user's own `jax.numpy` code warn or fail. An agent
    that is, or holds, one of ours gets them unrounded.
    """
    nodes = jax.tree.leaves(agent, is_leaf=lambda node: isinstance(node, Module))
    if jax.enable_x64.value or any(isinstance(node, Module) for node in nodes):
        return given
    return astype(given, "float32")
