"""A researcher's own exploration rule, set beside LSVI-UCB: a bonus that grows with log k."""

import sys

import jax.numpy as jnp

import jlsvi


class GrowingBonus(jlsvi.Exploration):
    beta: float

    def values(self, fit, width, step):
        q = fit + self.beta * jnp.log(2.0 + step.episodes) * width
        return q, q  # what is backed up, and what is acted on


episodes = int(sys.argv[1]) if len(sys.argv) > 1 else 3000
agents = {"growing": jlsvi.lsvi(GrowingBonus(beta=0.04)), "lsvi-ucb": jlsvi.lsvi_ucb()}
results = jlsvi.sweep(agents, jlsvi.envs.river_swim(), episodes=episodes, seeds=64)
print(results.cumulative_regret.isel(episode=-1).mean("seed").to_series())
