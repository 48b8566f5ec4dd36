"""Optimistic policy optimisation (Cai, Yang, Jin and Wang, 2020), as an exploration rule.

Q is the optimistic fit, but V = ⟨π, Q⟩ for the current policy π, and after each episode
π ← π·exp(αQ). The rule's table holds log π, up to a constant, and the Q that will next move it.
"""

import sys

import jax
import jax.numpy as jnp

import jlsvi


class PolicyOptimisation(jlsvi.Bonus):
    rate: float  # α

    def __init__(self, rate=20.0, beta=None):
        super().__init__(beta)
        self.rate = rate

    def initial_table(self, zeros):
        return {"logits": zeros, "q": zeros}

    def table(self, fit, width, step):
        logits = step.table["logits"] + self.rate * step.table["q"]
        # A floor lets an action that once looked poor come back.
        logits = jnp.maximum(logits - jnp.max(logits, axis=0, keepdims=True), -20)
        return {"logits": logits, "q": step.clip(fit + self.bonus(width, step))}

    def policy(self, step):
        return jax.nn.softmax(step.table["logits"], axis=0, where=step.allowed)

    def state_values(self, q, step):
        return jnp.sum(self.policy(step) * step.table["q"], axis=0)

    def odds(self, best, scores, step):
        return self.policy(step)


if __name__ == "__main__":
    episodes = int(sys.argv[1]) if len(sys.argv) > 1 else 3000
    env = jlsvi.envs.river_swim()
    ds = jlsvi.sweep(jlsvi.lsvi(PolicyOptimisation()), env, episodes=episodes, seeds=16)
    late = ds.cumulative_regret.diff("episode").tail(episode=episodes // 10).mean("episode")
    print(f"V* is {float(jlsvi.optimal_value(env)):.3f}")
    print(f"late regret an episode: mean {float(late.mean()):.3f}, worst {float(late.max()):.3f}")
