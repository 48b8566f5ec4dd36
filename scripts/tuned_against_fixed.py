"""The default bonus against the best fixed β and ridge in hindsight, and RiverSwim's stuck seeds.

The whole grid is screened on 8 seeds, and its best five points are run on 64.
"""

import itertools

import jax

import jlsvi
from jlsvi import envs

KEY = jax.random.key(0)
GRID = list(itertools.product([0.01, 0.03, 0.1, 0.3, 1.0, 3.0], [1e-6, 1e-4, 1e-2, 1.0]))
PROBLEMS = {
    "RiverSwim": (envs.river_swim, 3000),
    "DeepSea 20": (lambda: envs.deep_sea(20, KEY), 2000),
    "linear": (lambda: envs.random_linear(KEY), 2000),
    "combination lock": (envs.combination_lock, 2000),
    "FrozenLake": (lambda: envs.from_gymnasium("FrozenLake-v1", 20), 5000),
    "CliffWalking": (lambda: envs.from_gymnasium("CliffWalking-v1", 20), 3000),
    "WideTree": (envs.wide_tree, 2000),
    "hard mixture": (lambda: envs.hard_mixture(KEY), 3000),
    "RiverSwim, S=10, H=40": (lambda: envs.river_swim(10, 40), 3000),
    "linear, S=30, A=5, d=8, H=20": (lambda: envs.random_linear(KEY, 30, 5, 8, 20), 2000),
}


def mean_regret(points, env, episodes, seeds):
    """For each (β, ridge). Batches of one size share a compiled program."""
    agents = {str(point): jlsvi.lsvi_ucb(*point) for point in points}
    runs = jlsvi.sweep(
        agents, env, episodes=episodes, seeds=seeds, log_every=episodes, batch_size=16
    )
    means = runs.cumulative_regret.isel(episode=-1).mean("seed", skipna=False).values
    return dict(zip(points, means, strict=True))


def main():
    print("| Environment | K | Default | Best fixed | Its β, ridge | Ratio |")
    for name, (make, episodes) in PROBLEMS.items():
        env = make()
        screened = mean_regret(GRID, env, episodes, 8)
        found = mean_regret([(), *sorted(GRID, key=screened.get)[:5]], env, episodes, 64)
        tuned, best = found.pop(()), min(found, key=found.get)
        regrets = f"{tuned:,.1f} | {found[best]:,.1f}"
        ratio = tuned / found[best]
        print(f"| {name} | {episodes:,} | {regrets} | {best[0]:g}, {best[1]:g} | {ratio:.2f} |")

    runs = jlsvi.sweep(
        jlsvi.lsvi_ucb(), envs.river_swim(), episodes=3000, seeds=2000, log_every=100
    )
    late = runs.cumulative_regret.diff("episode").isel(episode=-1) / 100
    stuck = f"{int((late > 0.1).sum())} of {late.size} RiverSwim seeds"
    print(f"{stuck} lose over 0.1 an episode at the end; the worst loses {float(late.max()):.3f}")


if __name__ == "__main__":
    main()
