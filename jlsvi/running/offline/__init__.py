"""Learning from logged episodes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jlsvi.agents import Agent
from jlsvi.agents.protocol import abilities_of, usable_by
from jlsvi.core import checks
from jlsvi.core.episodes import Episode, Transitions, from_episodes
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status, warn_of_new
from jlsvi.kernels.precision import float64_scope
from jlsvi.running.offline import flat, logs

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["fit"]

# The faults by which a fit would silently leave data out.
_REFUSALS = Status.SUCCESSORS_FULL | Status.NOT_ALLOWED | Status.NON_FINITE


def fit(
    agent: Agent,
    spec: Spec,
    episodes: "Episode | Sequence[Episode] | Mapping[str, Any] | pd.DataFrame",
    key: Array | None = None,
    *,
    capacity: int | None = None,
) -> Any:
    """The planned state of an agent that has seen the logged episodes, and nothing else.

    An LSVI agent takes them in blocks, as `observe_steps` does, and any other agent one by one. It
    works under `jit` and `vmap` if the episodes are one `Episode` of arrays.

    Args:
        agent: Any agent; `jlsvi.pevi()` is made for this.
        spec: The problem.
        episodes: An `Episode` whose arrays lead with an axis K, as `run` records them; a list of
            episodes, of any length up to the horizon; or a flat dict or DataFrame with D4RL's
            columns `observations`, `actions`, `rewards`, `terminals`, `timeouts` and, if known,
            `next_observations`.
        key: For the plan of a randomised agent. The default is key 0.
        capacity: The episodes that the state must hold, these included. To carry on in a loop of
            your own with continuous states, give more than K.

    Example:
        >>> import jax, jlsvi
        >>> env, pevi = jlsvi.envs.river_swim(3, horizon=5), jlsvi.pevi()
        >>> log = jlsvi.run(jlsvi.epsilon_greedy(1.0), env, jax.random.key(0), 2000, record=True)
        >>> state = jlsvi.fit(pevi, env.spec, log.episodes)
        >>> float(jlsvi.policy_value(pevi, state, env)) > 0.9 * float(jlsvi.optimal_value(env))
        True
    """
    key = jax.random.key(0) if key is None else checks.key("key", key)
    can = abilities_of(agent)
    if checks.is_traced(episodes):
        if not isinstance(episodes, Episode) or jnp.ndim(episodes.actions) != 2:
            raise ValueError("under jit or vmap, give fit one Episode whose arrays lead with K")
        logged = episodes
    elif flat.is_log(episodes):
        is_endless = can.endless_discount is not None
        logged = flat.cut(spec, episodes, getattr(agent, "shared", True), is_endless)
    else:
        logged = logs.stacked(spec, episodes)
    count = len(logged.actions)
    transitions = from_episodes(spec, logged, count)
    room: Any = None if capacity is None else checks.count("capacity", capacity, minimum=count)
    if room is None and not (can.unlimited and spec.num_states):
        room = count
    if can.fit:
        state = can.fit(usable_by(agent, spec), room, transitions, key)
    else:
        state = agent.init(usable_by(agent, spec), room)
        checked = usable_by(agent, _as_episodes(transitions, spec.horizon))
        state = agent.plan(_observe_each(agent, state, checked), key)
    status = getattr(state, "status", 0)
    if not checks.is_traced(status) and int(status) & _REFUSALS:
        raise ValueError(f"the episodes cannot be fitted: {Status(int(status)).explain()}")
    warn_of_new(status)
    return state


@float64_scope()
def _as_episodes(transitions: Transitions, horizon: int) -> Episode:
    steps = jax.tree.map(lambda x: jnp.reshape(x, (-1, horizon, *x.shape[1:])), transitions)
    obs = jax.tree.map(lambda x, y: jnp.concatenate([x[:, :1], y], 1), steps.obs, steps.next_obs)
    is_last = steps.mask & ~jnp.pad(steps.mask[:, 1:], [(0, 0), (0, 1)], constant_values=True)
    terminated = steps.terminated & steps.mask
    return Episode(obs, steps.action, steps.reward, terminated, is_last & ~terminated)


@jax.jit
def _observe_each(agent: Agent, state: Any, episodes: Episode) -> Any:
    return lax.scan(lambda state, one: (agent.observe(state, one), None), state, episodes)[0]
