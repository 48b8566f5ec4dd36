"""Glue between the reference's tables and jlsvi."""

import functools
import importlib.metadata

import jax
import numpy as np
import pytest

import jlsvi


def env_of(problem, **options):
    """The jlsvi environment of a reference problem."""
    _, states, actions, dim = problem.features.shape
    features = problem.features if problem.features.strides[0] else problem.features[0]
    if dim == states * actions and np.array_equal(features.reshape(-1, dim), np.eye(dim)):
        features = None
    options = {"features": features, "terminal": problem.terminal, **options}
    if problem.allowed is not True:
        options = {"allowed": problem.allowed, **options}
    return jlsvi.envs.finite(problem.transitions, problem.rewards, len(problem.rewards), **options)


def taught(agent, spec, episodes, capacity=None):
    """The planned state after `episodes`, with a plan before each, as in a real run."""
    state, key = agent.init(spec, capacity), jax.random.key(0)
    for episode in episodes:
        state = agent.observe(agent.plan(state, key), jlsvi.Episode(*episode))
    return agent.plan(state, key)


@functools.partial(jax.jit, static_argnums=2)
def _table(agent, state, method, observations):
    def at_step(h):
        return jax.vmap(lambda obs: getattr(agent, method)(state, h, obs))(observations)

    return jax.vmap(at_step)(np.arange(state.spec.horizon, dtype=np.int32))


def table(agent, state, method="q_values", observations=None):
    """One of the agent's methods at every step and state, [H, S, A]."""
    if observations is None:
        observations = np.arange(state.spec.num_states, dtype=np.int32)
    return np.asarray(_table(agent, state, method, observations))


def assert_close(actual, expected, tolerance=1e-9):
    """Within `tolerance` times max(1, |expected|)."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    barred = expected == -np.inf
    assert np.all(actual[barred] == -np.inf)
    actual, expected = np.where(barred, 0, actual), np.where(barred, 0, expected)
    error = np.max(np.abs(actual - expected) / np.maximum(1, np.abs(expected)))
    assert error <= tolerance, f"off by {error:g}"


def over_seeds(agent, env, episodes, seeds, **options):
    """`run` for keys 0 to `seeds - 1`, as NumPy arrays and without the agent's state."""
    keys = jax.vmap(jax.random.key)(np.arange(seeds, dtype=np.uint32))
    out = jax.vmap(lambda key: jlsvi.run(agent, env, key, episodes, **options))(keys)
    return jax.tree.map(np.asarray, out._replace(state=None))


def has_gymnax():
    """Whether gymnax 1.1 is there. It cannot be installed beside jax 0.12."""
    return any(
        not found.version.startswith("0.")
        for found in importlib.metadata.distributions(name="gymnax")
    )


def require_gymnax():
    if not has_gymnax():
        pytest.skip("needs gymnax 1.1", allow_module_level=True)
    return importlib.import_module("gymnax")
