"""What `run` and `sweep` ask of an environment."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from jlsvi.core.spec import Spec


class Outcome(NamedTuple):
    """What one step of an environment leads to.

    Example:
        >>> import jlsvi
        >>> jlsvi.envs.Outcome(state=3, obs=3, reward=1.0).terminated
        False
    """

    state: Any  # the environment's own, which the agent never sees
    obs: Any  # the true next observation, even if the episode has ended
    reward: Any
    terminated: Any = False
    truncated: Any = False


class Environment(Protocol):
    """Any pytree with a `spec` and these pure methods.

    An episode always takes H calls of `step`; those after its end are ignored. If the environment
    also has a `model` that is not `None`, its regret is exact.

    Example:
        >>> import jax, jlsvi
        >>> env, key = jlsvi.envs.point_mass(), jax.random.key(0)
        >>> state, obs = env.reset(key)
        >>> env.step(state, 0, 1, key).obs.shape
        (2,)
    """

    @property
    def spec(self) -> Spec:
        """What agents may know."""

    def reset(self, key: Array) -> tuple[Any, Any]:
        """The first state and observation."""

    def step(self, state: Any, h: Array, action: Array, key: Array) -> Outcome:
        """Takes `action` at step `h`, which counts from 0."""


class Model(Protocol):
    """The expectations of an environment, at N states that include every possible start.

    Example:
        >>> import jlsvi, numpy as np
        >>> model = jlsvi.envs.river_swim().model
        >>> model.action_values(0, np.zeros(6)).shape
        (2, 6)
    """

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
