"""Learning from logged episodes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
from jax import Array, lax

from jlsvi.agents import LSVI, Agent
from jlsvi.agents.protocol import usable_by
from jlsvi.core import checks
from jlsvi.core.data import Episode
from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import floats
from jlsvi.running.offline import flat, logs
from jlsvi.running.offline.absorb import absorbed

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["fit"]


def fit(
    agent: Agent,
    spec: Spec,
    episodes: "Episode | Sequence[Episode] | Mapping[str, Any] | pd.DataFrame",
    key: Array | None = None,
    *,
    capacity: int | None = None,
) -> Any:
    """The planned state of an agent that has seen the logged episodes, and nothing else.

    An LSVI agent takes them all in one factorisation, and any other agent one by one. This is host
    code: it cannot be `jit`ted.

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
    if checks.is_traced(episodes):
        raise ValueError("fit reads its data on the host; under jit, use agent.observe_steps")
    if flat.is_log(episodes):
        logged, live = flat.checked(spec, episodes, may_share=getattr(agent, "shared", True))
    else:
        logged, live = logs.checked(spec, episodes)
    if capacity is not None:
        capacity = checks.count("capacity", capacity, minimum=len(live))
    if type(agent) is LSVI:
        unlimited = capacity is None and spec.num_states
        state = absorbed(
            agent.init(spec, None if unlimited else capacity or len(live)), logged, live
        )
    else:
        logged = usable_by(agent, logged._replace(rewards=floats(logged.rewards)))
        state = agent.init(usable_by(agent, spec), capacity or len(live))
        state = _observe_each(agent, state, logged)
    return agent.plan(state, key)


@jax.jit
def _observe_each(agent: Agent, state: Any, episodes: Episode) -> Any:
    return lax.scan(lambda state, one: (agent.observe(state, one), None), state, episodes)[0]
