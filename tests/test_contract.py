"""What every agent promises, whatever its rule."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close

import jlsvi
from jlsvi.agents import NAMED

EPISODES = 8


def small_env(seed=0):
    return jlsvi.envs.random_linear(jax.random.key(seed), 5, 3, 4, 3)


def episode_of(agent, env):
    def one(state, key):
        plan_key, play_key = jax.random.split(key)
        state = agent.plan(state, plan_key)
        episode = jlsvi.rollout(agent, state, env, play_key)
        return agent.observe(state, episode), episode.actions

    return one


def eager_episode(agent, env, state, key):
    """The same draws as `rollout`, from a plain Python loop."""
    plan_key, play_key = jax.random.split(key)
    state = agent.plan(state, plan_key)
    horizon = env.spec.horizon
    keys = jax.random.split(play_key, 2 * horizon + 1)
    obs, actions, rewards = [int(env.reset(keys[0])[1])], [], []
    for h in range(horizon):
        actions.append(int(agent.act(state, h, obs[-1], keys[1 + h])))
        outcome = env.step(obs[-1], h, actions[-1], keys[1 + horizon + h])
        obs.append(int(outcome.obs))
        rewards.append(float(outcome.reward))
    return agent.observe(state, jlsvi.Episode(obs, actions, rewards)), actions


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.compiles
def test_eager_jit_and_vmap_agree(name, x64):
    agent, env = NAMED[name](), small_env()
    seeds = jnp.stack([jax.random.key(0), jax.random.key(1)])
    out = jax.vmap(lambda key: jlsvi.run(agent, env, key, EPISODES, record=True))(seeds)
    assert not np.any(out.status)
    assert out.regret.dtype == np.float64

    def own_loop(key):
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, np.arange(EPISODES, dtype=np.int32))
        state, actions = jax.lax.scan(episode_of(agent, env), agent.init(env.spec, EPISODES), keys)
        return agent.q_values(agent.plan(state, key), 0, 1), actions

    q, actions = jax.jit(jax.vmap(own_loop))(seeds)
    np.testing.assert_array_equal(actions, out.episodes.actions)
    for seed in range(2):
        state = first = agent.init(env.spec, EPISODES)
        for k in range(EPISODES):
            state, taken = eager_episode(agent, env, state, jax.random.fold_in(seeds[seed], k))
            assert taken == list(np.asarray(actions)[seed, k])
        chex.assert_trees_all_equal_shapes_and_dtypes(state, first)
        assert_close(
            agent.q_values(agent.plan(state, seeds[seed]), 0, 1), np.asarray(q)[seed], 1e-8
        )


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.compiles
def test_new_numbers_compile_nothing(name, compilations):
    def numbers(seed):
        agent = jax.tree.map(lambda x: x, NAMED[name](ridge=0.1 * (1 + seed)))
        return agent, small_env(seed), jax.random.key(seed)

    first = jlsvi.run(*numbers(0), EPISODES)
    compilations.clear()
    second = jlsvi.run(*numbers(1), EPISODES)
    assert compilations == []
    assert not np.array_equal(first.regret, second.regret)


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.compiles
def test_bound_methods_can_be_jitted(name):
    agent, env, key = NAMED[name](), small_env(), jax.random.key(0)
    state = jax.jit(agent.plan)(agent.init(env.spec, EPISODES), key)
    _, obs = jax.jit(env.reset)(key)
    assert jax.jit(agent.act)(state, 0, obs, key) == agent.act(state, 0, obs, key)
