"""One episode of an agent in an environment."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.agents import Agent
from jlsvi.core import checks
from jlsvi.core.episodes import Episode, before_the_end
from jlsvi.core.samples import zero_unless
from jlsvi.envs import Environment, Outcome
from jlsvi.kernels import devices
from jlsvi.kernels.precision import NAN, float64_scope, floats, for_caller
from jlsvi.running import handover


def rollout(agent: Agent, state: Any, env: Environment, key: Array) -> Episode:
    """Plays one episode with the agent's current plan. Rewards after its end are zero.

    A state that was made for other features is refused. Under `jit` the rewards are NaN instead.

    Example:
        >>> import jax, jlsvi
        >>> agent, env, key = jlsvi.lsvi_ucb(), jlsvi.envs.river_swim(), jax.random.key(0)
        >>> jlsvi.rollout(agent, agent.plan(agent.init(env.spec), key), env, key).obs.shape
        (21,)
    """
    is_ready = handover.is_ready(agent, state, env.spec)
    episode = play_episode(agent, state, env, checks.key("key", key))
    with float64_scope():
        episode = episode._replace(rewards=jnp.where(is_ready, episode.rewards, NAN))
    return with_rounded_rewards(episode)


def with_rounded_rewards(episode: Episode) -> Episode:
    """In the caller's float type. Observations are the environment's own."""
    return episode._replace(rewards=for_caller(episode.rewards))


def play_episode(agent: Agent, state: Any, env: Environment, key: Array) -> Episode:
    """`rollout` with no checks, and with rewards in the environment's own precision."""
    horizon = env.spec.horizon
    keys = jax.random.split(key, 2 * horizon + 1)

    @jax.named_scope("rollout_step")
    def one_step(carry: tuple, inputs: tuple) -> tuple[tuple, tuple]:
        (env_state, obs), (h, act_key, step_key) = carry, inputs
        action = jnp.asarray(agent.act(state, h, obs, act_key))
        checks.shape("the agent's action", action, {"one number": ()})
        action = action.astype(np.int32)
        env_state, obs, reward, *flags = Outcome(*env.step(env_state, h, action, step_key))
        flags = [jnp.asarray(flag, bool) for flag in flags]
        return (env_state, obs), (obs, action, floats(reward, env.spec.dtype), *flags)

    start = env.reset(keys[0])
    inputs = (np.arange(horizon, dtype=np.int32), keys[1 : horizon + 1], keys[horizon + 1 :])
    _, played = lax.scan(one_step, start, inputs, unroll=devices.unroll())
    later, actions, rewards, terminated, truncated = played
    with float64_scope():
        obs = jax.tree.map(
            lambda x, xs: jnp.concatenate([jnp.asarray(x)[None], xs]), start[1], later
        )
        rewards = zero_unless(before_the_end(terminated | truncated), rewards)
    return Episode(obs, actions, rewards, terminated, truncated)
