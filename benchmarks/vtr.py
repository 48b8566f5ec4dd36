"""UCRL-VTR over many seeds, beside the NumPy reference of the tests, and its WideTree regret."""

import argparse
import functools

import jax
import numpy as np

import jlsvi
from benchmarks.timing import best_seconds, machine, report, timed
from tests import reference_vtr as reference


def over_seeds(env, episodes, regret=False):
    agent = jlsvi.ucrl_vtr()
    return jax.vmap(lambda key: jlsvi.run(agent, env, key, episodes, regret=regret)[:2])


def compare(name, env, model, bound, seeds, episodes):
    """Both sides play the same number of seeds and episodes, and neither computes regret."""
    transitions, rewards = map(np.asarray, env.tables())

    def plain():
        for seed in range(seeds):
            agent = reference.Agent(model(), rewards, bound, episodes)
            reference.run(agent, transitions, episodes, seed)

    theirs = best_seconds(plain, most=1)
    ours = timed(over_seeds(env, episodes), jax.random.split(jax.random.key(0), seeds))
    times = (f"{seconds:.3f}" for seconds in (theirs, ours.seconds, ours.compile_seconds))
    return name, seeds, episodes, *times, f"{theirs / ours.seconds:.0f}×"


def main(quick=False):
    seeds, episodes = (4, 100) if quick else (64, 2000)
    tree, hard = jlsvi.envs.wide_tree(), jlsvi.envs.hard_mixture(jax.random.key(0))
    blocks = functools.partial(reference.Blocks, 15, 2)
    dense = functools.partial(reference.Dense, np.asarray(hard.spec.known.kernels).swapaxes(2, 3))
    rows = [
        compare("WideTree, both by blocks", tree, blocks, np.sqrt(30), seeds, episodes),
        compare(
            "hard, d=4, H=10", hard, dense, float(hard.spec.known.norm_bound), seeds, episodes // 4
        ),
    ]
    print(machine())
    columns = ["problem", "seeds", "K", "NumPy s", "jlsvi s", "compile s", "speed-up"]
    report("UCRL-VTR", columns, rows)

    keys = jax.vmap(jax.random.key)(np.arange(seeds, dtype=np.uint32))
    regret = np.asarray(over_seeds(tree, 5 * episodes, regret=True)(keys)[1]).sum(axis=1)
    print(
        f"WideTree regret at K={5 * episodes}: {regret.mean():.1f} ± {regret.std(ddof=1):.1f} "
        f"(standard deviation of {seeds} seeds); published at K=10000: 103 ± 13"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, as a smoke test")
    main(parser.parse_args().quick)
