"""What the proof's diagnostics cost: the same runs with them on and off, on one core.

Both have exact regret on. The target is at most five times the time.
"""

import argparse

import jax
import numpy as np

import jlsvi
from benchmarks import timing

TARGET = 5.0
# The environment and the seeds in one batch, which is sized to fit a CPU's cache.
WORKLOADS = {
    "linear: S=100, A=10, d=16, H=10": (lambda key: jlsvi.envs.random_linear(key), 4),
    "RiverSwim: S=6, H=20": (lambda key: jlsvi.envs.river_swim(), 32),
    "DeepSea 20": (lambda key: jlsvi.envs.deep_sea(20, key), 16),
}


def measure(workload, episodes):
    """The timings with diagnostics off and on."""
    make, seeds = WORKLOADS[workload]
    env, keys = make(jax.random.key(0)), jax.vmap(jax.random.key)(np.arange(seeds, dtype=np.uint32))
    agent = jlsvi.theory.agent(env, episodes, c=0.01)

    def play(agent, env, keys, diagnostics):
        return jax.vmap(lambda k: jlsvi.run(agent, env, k, episodes, diagnostics=diagnostics))(keys)

    return [timing.timed(play, agent, env, keys, on) for on in (None, jlsvi.theory.Diagnostics())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short workload")
    quick = parser.parse_args().quick
    episodes, rows = 20 if quick else 1000, []
    for workload in list(WORKLOADS)[: 1 if quick else None]:
        off, on = timing.on_cores(1, measure, workload, episodes)
        ratio, played = on.seconds / off.seconds, episodes * WORKLOADS[workload][1]
        rows.append(
            [
                workload,
                *(f"{played / x.seconds:,.0f}" for x in (off, on)),
                f"{ratio:.1f}× ({'met' if ratio <= TARGET else 'missed'})",
                f"{off.compile_seconds:.1f} s, {on.compile_seconds:.1f} s",
            ]
        )
    print(timing.machine())
    columns = ["workload", "off, episodes/s", "on", f"cost (≤ {TARGET:g}×)", "compiling off, on"]
    timing.report(f"The proof's diagnostics, K={episodes}", columns, rows)


if __name__ == "__main__":
    main()
