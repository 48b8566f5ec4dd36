"""How often the tables' 95% intervals cover the true mean, on Gaussian scores and on real regret.

Each agent plays 4,096 seeds, whose final regrets then stand for its whole distribution.
"""

import numpy as np
from scipy import stats

import jlsvi
from jlsvi.results import estimates

SAMPLES, SEEDS = 20_000, (3, 5, 10, 32, 100)


def coverage(scores: np.ndarray, seeds: int) -> float:
    """The share of samples of this many scores whose interval holds the mean of all."""
    _, low, high = estimates.interval(np.random.default_rng(0).choice(scores, (SAMPLES, seeds)))
    return float(np.mean((low <= scores.mean()) & (scores.mean() <= high)))


if __name__ == "__main__":
    agent, grid = jlsvi.lsvi_ucb(1.0, 1e-6), {"beta": [1.0, 0.3, 0.1, 0.03]}
    env = jlsvi.envs.river_swim()
    ds = jlsvi.sweep(agent, env, episodes=300, seeds=4096, grid=grid, log_every=300)
    regret = ds.cumulative_regret.isel(episode=-1)
    populations = {"Gaussian": np.random.default_rng(1).normal(size=10**6)} | {
        f"RiverSwim, beta={beta}": regret.sel(beta=beta).values for beta in grid["beta"]
    }
    print("scores", "skewness", *(f"{seeds} seeds" for seeds in SEEDS), sep=" | ")
    for name, scores in populations.items():
        shares = (f"{coverage(scores, seeds):.1%}" for seeds in SEEDS)
        print(name, f"{stats.skew(scores):z.1f}", *shares, sep=" | ")
