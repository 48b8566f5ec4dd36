"""Bounded memory and updates in blocks: `python -m benchmarks.endless [PART ...]`."""

import sys
import time

import jax
import numpy as np

import jlsvi
from benchmarks.timing import best_seconds, machine, peak_bytes, report, timed
from benchmarks.workloads import BETA

KEY = jax.random.key(0)


def size_of(state):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(state))


def late_episodes(agent, env, state, episodes=500):
    """Seconds an episode, when carrying on from `state`."""

    def play():
        return jlsvi.run(agent, env, KEY, episodes, state=state).returns

    jax.block_until_ready(play())
    return best_seconds(play) / episodes


def flat():
    """Size and speed as a run goes on."""
    env, agent, rows = jlsvi.envs.point_mass(), jlsvi.lsvi_ucb(BETA, memory=256), []
    state = None
    for total in 1000, 10_000, 100_000:
        while state is None or state.episodes < total:
            state = jlsvi.run(agent, env, KEY, 500, state=state or agent.init(env.spec)).state
        rows.append([total, size_of(state), f"{1 / late_episodes(agent, env, state):,.0f}"])
    report("point_mass, memory=256", ["K", "bytes", "episodes a second"], rows)


def against_exact():
    """A whole run of 10,000 episodes."""
    env, rows = jlsvi.envs.point_mass(), []
    for memory in None, 256:
        agent = jlsvi.lsvi_ucb(BETA, memory=memory)
        timing = timed(lambda agent, env: jlsvi.run(agent, env, KEY, 10_000).returns, agent, env)
        rows.append([memory, f"{10_000 / timing.seconds:,.0f}"])
    report("point_mass, K=10,000", ["memory", "episodes a second"], rows)


def regret():
    """What the bound costs in learning."""
    env, sizes = jlsvi.envs.continuous_linear(KEY, nodes=256), [None, 16, 64, 256]
    agents = {str(size): jlsvi.lsvi_ucb(memory=size) for size in sizes}
    runs = jlsvi.sweep(agents, env, episodes=3000, seeds=8, log_every=3000)
    means = runs.cumulative_regret.mean("seed").values.ravel()
    report(
        "continuous_linear, K=3,000", ["memory", "regret"], zip(sizes, means.round(1), strict=True)
    )


def blocks():
    """`observe_steps` of 32,768 transitions, with one shared design and two actions."""
    count, rows, rng = 32_768, [], np.random.default_rng(0)
    for dim in 32, 128:
        obs, following = jax.numpy.asarray(rng.normal(size=(2, count, dim)), np.float32)
        spec = jlsvi.Spec(8, 2, lambda x: x, (0, 1), obs=obs[0])
        steps = rng.integers(8, size=count), obs, rng.integers(2, size=count), rng.random(count)
        steps = jax.tree.map(jax.numpy.asarray, (*steps, following, np.zeros(count, bool)))
        agent = jlsvi.lsvi_ucb(BETA, 1.0, shared=True)
        observe = jax.jit(agent.observe_steps, donate_argnums=0)
        times = []
        for _ in range(6):
            state = jax.block_until_ready(agent.init(spec, count // 8))
            start = time.perf_counter()
            jax.block_until_ready(observe(state, *steps))
            times.append(time.perf_counter() - start)
        rows.append([dim, f"{count / min(times):,.0f}"])
    report("observe_steps", ["features", "transitions a second"], rows)


PARTS = {part.__name__: part for part in (flat, against_exact, regret, blocks)}

if __name__ == "__main__":
    print(machine())
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
    print(f"peak memory: {peak_bytes() / 1e6:,.0f} MB")
