"""The states under tests/states, one for each kind. Run this file to store those of a new format.

Each is saved after four episodes, beside the scores that its plan gave then.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jlsvi
from jlsvi.running import saving

FOLDER = Path(__file__).parent / "states"
KEY, HORIZON, STATES, CAPACITY, SAVED_AFTER = jax.random.key(0), 2, 4, 8, 4
TABLE = np.cos(np.arange(STATES * 2 * 3) ** 2).reshape(STATES, 2, 3) * [1, 10, 0.1]


class Noting(jlsvi.Exploration):
    """A user's rule, with notes of its own shape."""

    @property
    def needs_residuals(self):
        return True

    def initial_notes(self, weights):
        return {"plans": 0.0, "spread": 0.0}

    def weights(self, regression, step):
        notes = {"plans": step.notes["plans"] + 1, "spread": regression.spread}
        return regression.solution[None], notes

    def values(self, fit, width, step):
        return fit, fit + step.notes["plans"] * width


def powers(x):
    return jnp.stack([jnp.ones_like(x), x, x * x])


def shifted_powers(x, action):
    return powers(x + action)


def finite(features, **options):
    return lambda: jlsvi.Spec(HORIZON, 2, features, (0, 1), num_states=STATES, **options)


def endless(features):
    return lambda: jlsvi.Spec(HORIZON, 2, features, (0, 1), obs=np.int32(1))


def river():
    return jlsvi.envs.river_swim(STATES, HORIZON).spec


# Those whose numbers are all given must carry on exactly as a new state does.
NUMERIC = {
    "dense-flows": (lambda: jlsvi.lsvi_ucb(0.5, 0.1), finite(TABLE)),
    "dense-float32": (lambda: jlsvi.lsvi_ucb(0.5, 0.1, dtype="float32"), finite(TABLE)),
    "diagonal-successors": (lambda: jlsvi.rlsvi(0.5, 0.1), finite(None, max_successors=1)),
    "block-flows-switch": (lambda: jlsvi.lsvi_ucb(0.5, 0.1, switch=1.5), finite(powers)),
    "dense-replay-shared": (lambda: jlsvi.lsvi_ucb(0.5, 0.1, shared=True), endless(shifted_powers)),
    "langevin": (lambda: jlsvi.lmc_lsvi(2.0, 0.1, steps=2), finite(TABLE)),
    "own-notes": (lambda: jlsvi.lsvi(Noting(), 0.1), finite(None)),
    "vtr": (lambda: jlsvi.ucrl_vtr(), river),
}
DEFAULT = {
    "default-diagonal-flows": (jlsvi.lsvi_ucb, finite(None)),
    "default-block-replay": (jlsvi.lsvi_ucb, endless(powers)),
    "default-pevi": (jlsvi.pevi, finite(TABLE)),
    "default-langevin": (jlsvi.lmc_lsvi, finite(TABLE)),
}
CASES = NUMERIC | DEFAULT


def after(agent, state, episodes):
    for k in episodes:
        actions, obs = np.array([k % 2, k // 2 % 2]), [k % 3]
        for action in actions:
            obs.append((obs[-1] + action) % STATES)
        episode = jlsvi.Episode(np.int32(obs), actions, np.array([1 / 3, k / 8]))
        state = agent.plan(agent.observe(state, episode), KEY)
    return state


def scores(agent, state):
    ask = getattr(agent, "scores", agent.q_values)
    return np.array([[ask(state, h, np.int32(x)) for x in range(STATES)] for h in range(HORIZON)])


if __name__ == "__main__":
    folder, answers = FOLDER / f"format-{saving.FORMAT}", {}
    for name, (make_agent, make_spec) in CASES.items():
        agent = make_agent()
        state = after(agent, agent.init(make_spec(), CAPACITY), range(SAVED_AFTER))
        assert state.status == 0
        jlsvi.save_state(folder / f"{name}.npz", state)
        with jax.enable_x64(True):
            answers[name] = scores(agent, state)
        if name == "default-diagonal-flows":
            jlsvi.save_state(folder / "nested-batch.npz", {"runs": jlsvi.stack([state, state])})
    np.savez(folder / "scores.npz", **answers)
