"""What `run` and `sweep` ask of an agent."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array

from jlsvi.core.episodes import Episode
from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import astype
from jlsvi.kernels.pytree import Module


class Agent(Protocol):
    """Any pytree with these pure methods. Its state is any pytree of fixed shapes and dtypes.

    If the state has a `status`, its bits become part of the run's. If it counts its `episodes`, a
    run that carries on from it also carries on with new draws.

    Example:
        >>> import equinox as eqx, jax, jlsvi
        >>> class AlwaysFirst(eqx.Module):
        ...     def init(self, spec, capacity): return ()
        ...     def plan(self, state, key): return state
        ...     def act(self, state, h, obs, key): return 0
        ...     def observe(self, state, episode): return state
        >>> env, key = jlsvi.envs.river_swim(), jax.random.key(0)
        >>> jlsvi.run(AlwaysFirst(), env, key, 3, regret=False).returns.shape
        (3,)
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


class Abilities(NamedTuple):
    """What an agent says that it can do beyond the protocol, in a property `abilities`.

    All but `endless_discount` are short cuts or checks. A wrapper that keeps the inner agent's
    state, plans and policy can give the inner agent's.
    """

    unlimited: bool = False  # with finitely many states, `init` takes `capacity=None`
    keeps_spec: bool = False  # `state.spec` never changes, so a batch may share it
    keeps_plans: bool = False  # its policy changes only when `state.plans` does, which is seldom
    endless_discount: Array | None = None  # γ, if its values are those of a task with no horizon
    policy: Callable | None = None  # `policy` in its own precision, whatever the caller's
    # (state, key, fold, start): the planned state and the fold over its policy, or else None
    plan_and_fold: Callable | None = None
    fit: Callable | None = None  # (spec, capacity, transitions, key): the planned state
    resume: Callable | None = None  # (state, episodes): checked, and with room for that many more


def abilities_of(agent: Any) -> Abilities:
    """Those that its class declares: a wrapper's `__getattr__` must not lend it another's."""
    return agent.abilities if hasattr(type(agent), "abilities") else Abilities()


def usable_by(agent: Agent, given: Any) -> Any:
    """A spec or an episode in the precision that the agent can compute with.

    With x64 off, float64 arrays would make a user's own `jax.numpy` code warn or fail. An agent
    that is, or holds, one of ours gets them unrounded.
    """
    nodes = jax.tree.leaves(agent, is_leaf=lambda node: isinstance(node, Module))
    if jax.enable_x64.value or any(isinstance(node, Module) for node in nodes):
        return given
    return astype(given, "float32")
