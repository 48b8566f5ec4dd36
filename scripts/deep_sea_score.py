"""bsuite's DeepSea score, and a figure of the episodes that each size takes to solve.

An episode is bad if it leaves the diagonal, and so misses the treasure. Size N is solved once
under 90% of the episodes so far were bad, within 10,000 episodes and within 2^N + 100.
"""

import sys

import jax
import numpy as np
from matplotlib.figure import Figure

import jlsvi

SIZES, EPISODES = range(10, 51, 2), 10_000
AGENTS = {
    "lsvi_ucb": (jlsvi.lsvi_ucb(), "o"),
    "epsilon_greedy": (jlsvi.epsilon_greedy(), "s"),
    "action_bonus": (jlsvi.action_bonus(), "x"),
}


def episodes_to_solve(agent, size):
    """`None` if it is never solved."""
    env = jlsvi.envs.deep_sea(size, jax.random.key(size))
    limit = min(EPISODES, 2**size + 100)
    returns = np.asarray(jlsvi.run(agent, env, jax.random.key(0), limit, regret=False).returns)
    played = np.arange(1, limit + 1)
    solved = played[np.cumsum(returns < 0.5) < 0.9 * played]
    return int(solved[0]) if solved.size else None


def main(path="docs/figures/deep_sea_score.png"):
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for row, (name, (agent, marker)) in enumerate(AGENTS.items()):
        needed = [episodes_to_solve(agent, size) for size in SIZES]
        label = f"{name}: {sum(count is not None for count in needed)} of {len(SIZES)}"
        print(label, needed)
        heights = [count or EPISODES * 1.2 ** (row + 1) for count in needed]
        axes.plot(SIZES, heights, marker, label=label, markersize=5)
    axes.axhline(EPISODES, color="grey", linestyle=":")
    axes.annotate(
        "above this line: not solved", (SIZES[-1], 0.7 * EPISODES), ha="right", color="grey"
    )
    axes.set(yscale="log", xlabel="DeepSea size N", ylabel="episodes to solve")
    axes.legend(loc="center left")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
