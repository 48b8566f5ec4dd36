"""Episodes per second through each way of calling jlsvi, and through the baseline."""

import subprocess
import sys
import time
from typing import NamedTuple

import jax
import numpy as np

import jlsvi
from benchmarks import direct
from benchmarks.timing import best_seconds, timed
from benchmarks.workloads import BETA, RIDGE, seed_keys


class Rate(NamedTuple):
    episodes_per_second: float
    compile_seconds: float | None = None
    bytes_a_seed: float | None = None


def over_seeds(function, seeds, episodes, *arguments, budget=3.0):
    """Times `function(*arguments, key)`, under `vmap` if there are several seeds."""
    keys = seed_keys(seeds)
    if seeds == 1:
        timing = timed(function, *arguments, keys[0], budget=budget)
    else:
        batched = jax.vmap(function, (*[None] * len(arguments), 0))
        timing = timed(batched, *arguments, keys, budget=budget)
    return Rate(seeds * episodes / timing.seconds, timing.compile_seconds, timing.bytes / seeds)


def through_run(agent, env, episodes, seeds, regret=False):
    def curves(agent, env, key):
        return jlsvi.run(agent, env, key, episodes, regret=regret)[:2]

    return over_seeds(curves, seeds, episodes, agent, env)


def through_own_loop(agent, env, episodes, seeds):
    """The loop that a user writes from `plan`, `act`, `step` and `observe`."""
    steps = np.arange(env.spec.horizon, dtype=np.int32)

    def returns(agent, env, key):
        def episode(state, key):
            keys = jax.random.split(key, (len(steps) + 1, 2))
            state = agent.plan(state, keys[0, 0])

            def step(position, inputs):
                (env_state, obs), (h, pair) = position, inputs
                action = agent.act(state, h, obs, pair[0])
                outcome = env.step(env_state, h, action, pair[1])
                return outcome[:2], (obs, action, outcome.reward)

            start = env.reset(keys[0, 1])
            (_, last), (obs, actions, rewards) = jax.lax.scan(step, start, (steps, keys[1:]))
            obs = jax.numpy.concatenate([obs, last[None]])
            return agent.observe(state, jlsvi.Episode(obs, actions, rewards)), rewards

        keys = jax.random.split(key, episodes)
        return jax.lax.scan(episode, agent.init(env.spec, episodes), keys)[1]

    return over_seeds(returns, seeds, episodes, agent, env)


def through_sweep(agent, env, episodes, seeds, regret=False):
    def sweep():
        jlsvi.sweep(agent, env, episodes=episodes, seeds=seeds, regret=regret, progress=False)

    first = best_seconds(sweep, most=1)
    if first > 20:  # Too long to repeat, so compiling is counted against it.
        return Rate(seeds * episodes / first)
    seconds = best_seconds(sweep, budget=4.0)
    return Rate(seeds * episodes / seconds, max(first - seconds, 0))


def through_command(arguments, episodes, seeds):
    """The whole process: starting Python, compiling and printing are all counted."""
    sizes = [f"--episodes={episodes}", f"--seeds={seeds}", "--no-regret", "--no-cache"]
    start = time.perf_counter()
    command = [sys.executable, "-m", "jlsvi", "sweep", *arguments, *sizes]
    subprocess.run(command, check=True, capture_output=True)
    return Rate(seeds * episodes / (time.perf_counter() - start))


def through_direct(env, episodes, seeds=1, played=None):
    def returns(env, key):
        return direct.run(env, key, BETA, RIDGE, episodes, played)

    with jax.enable_x64(True):
        return over_seeds(returns, seeds, played or episodes, env, budget=5.0)
