"""One short report on a GPU or TPU: its agreement with the CPU, and its speed."""

import argparse
from pathlib import Path

import jax
import numpy as np

import jlsvi
from benchmarks import interfaces
from benchmarks.timing import bandwidth, machine, markdown
from benchmarks.workloads import BETA, WORKLOADS, seed_keys

TOLERANCE = 1e-8
# (workload, interface, seeds, whether with the default bonus and exact regret)
ROWS = [
    ("linear", "direct", 256, False),
    ("linear", "run", 64, False),
    ("linear", "run", 4096, False),
    ("linear", "run", 16_384, False),
    ("linear", "sweep", 16_384, False),
    ("linear", "sweep", 16_384, True),
    ("river-swim", "sweep", 65_536, True),
    ("continuous", "direct", 64, False),
    ("continuous", "run", 256, False),
]
DIRECT_EPISODES = 20


def agreement(name, episodes):
    """The default agent learns on the device; the CPU then learns from the same episodes."""
    agent, make = jlsvi.lsvi_ucb(), WORKLOADS[name][0]

    def values(env, episodes, key):
        def learn(state, episode):
            state = agent.plan(state, key)
            first = jax.tree.map(lambda x: x[0], episode.obs)
            return agent.observe(state, episode), agent.scores(state, 0, first)

        return jax.lax.scan(learn, agent.init(env.spec, len(episodes.actions)), episodes)[1]

    def play(env, key):
        return jlsvi.run(agent, env, key, episodes, record=True, regret=False).episodes

    with jax.enable_x64(True):
        played = jax.device_get(jax.vmap(play, (None, 0))(make(), seed_keys(4)))
        found = []
        for device in jax.devices()[0], jax.devices("cpu")[0]:
            with jax.default_device(device):
                learned = jax.jit(jax.vmap(values, (None, 0, 0)))(make(), played, seed_keys(4))
                found.append(np.asarray(learned))
    error = np.max(np.abs(found[0] - found[1]) / np.maximum(np.abs(found[1]), 1))
    return [name, f"{error:.0e}", "yes" if error <= TOLERANCE else "NO"]


def least_bytes(env):
    """What one seed must move in an episode: widths twice, sums once and factors three times."""
    states, actions, dim = env.spec.num_states, env.spec.num_actions, jlsvi.theory.dimension(env)
    return 8 * env.spec.horizon * (2 * states * actions + dim * states + 3 * dim**2)


def speed(name, interface, seeds, defaults, scale, bytes_a_second):
    make, episodes = WORKLOADS[name]
    env, seeds = make(), max(int(scale * seeds), 2)
    if interface == "direct":
        rate = interfaces.through_direct(env, episodes, seeds, DIRECT_EPISODES)
    else:
        agent, through = jlsvi.lsvi_ucb(None if defaults else BETA), f"through_{interface}"
        rate = getattr(interfaces, through)(agent, env, episodes, seeds, regret=defaults)
    share = rate.episodes_per_second * least_bytes(env) / bytes_a_second if name == "linear" else 0
    return [
        name,
        interface + ", default bonus and regret" * defaults,
        f"{seeds:,}",
        f"{rate.episodes_per_second:,.0f}",
        f"{share:.0%}" if share and interface != "direct" else "",
        f"{rate.compile_seconds:.0f}" if rate.compile_seconds else "",
    ]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("accelerator-report.md"))
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on all counts of seeds")
    options = parser.parse_args(arguments)

    def add(text):
        print(text, flush=True)
        with options.out.open("a", encoding="utf-8") as file:
            print(text, file=file)

    limit = bandwidth(int(2**27 * min(options.scale, 1)))
    options.out.write_text("")
    add(f"{machine()}; a pass over memory moves {limit / 1e9:,.0f} GB/s\n")
    columns = ["workload", "largest relative difference", f"within {TOLERANCE:g}"]
    add(markdown("Scores against the CPU's", columns, [agreement(name, 100) for name in WORKLOADS]))
    columns = ["workload", "through", "seeds", "episodes/s", "of the memory limit", "compile s"]
    add(markdown("Speed", columns, [speed(*row, options.scale, limit) for row in ROWS]))
    print(f"Saved in {options.out}")


if __name__ == "__main__":
    main()
