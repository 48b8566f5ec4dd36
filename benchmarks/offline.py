"""`jlsvi.fit` on a million transitions at d=64, beside NumPy's Gram products alone."""

import jax
import numpy as np

import jlsvi
from benchmarks.timing import best_seconds, machine, report

HORIZON, EPISODES, DIM, ACTIONS = 10, 100_000, 64, 4


def main():
    rng, agent = np.random.default_rng(0), jlsvi.pevi()
    actions = rng.integers(ACTIONS, size=(EPISODES, HORIZON))
    rewards = rng.random((EPISODES, HORIZON))
    design = rng.random((HORIZON, EPISODES, DIM))
    products = best_seconds(lambda: [rows.T @ rows for rows in design])
    rows = [["NumPy, ΦᵀΦ for each step", f"{products:.3f}", ""]]

    def add(label, spec, obs):
        log = jlsvi.Episode(obs, actions, rewards)
        seconds = best_seconds(lambda: jlsvi.fit(agent, spec, log), budget=20, most=4)
        rows.append([label, f"{seconds:.3f}", f"{seconds / products:.1f}×"])

    for states in 100, 1000:
        spec = jlsvi.envs.random_linear(jax.random.key(0), states, ACTIONS, DIM, HORIZON).spec
        add(f"fit, {states} states", spec, rng.integers(states, size=(EPISODES, HORIZON + 1)))
    obs = rng.random((EPISODES, HORIZON + 1, DIM // ACTIONS), np.float32)
    spec = jlsvi.Spec(HORIZON, ACTIONS, lambda x: x, (0, 1), obs=obs[0, 0])
    add("fit, continuous states", spec, obs)
    print(machine())
    report("A million transitions, d=64", ["", "seconds", "against NumPy"], rows)


if __name__ == "__main__":
    main()
