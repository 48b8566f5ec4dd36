"""Widths and fits after 100,000 rank-one updates, against a fresh QR solve."""

import jax
import numpy as np
import pytest
import reference
from helpers import table

import jlsvi

DIM, UPDATES, STATES = 32, 100_000, 100


@jax.jit
def learn(agent, state, visited, rewards):
    """One-step episodes with a plan after each, so that the cached widths are lowered each time."""

    def one(state, inputs):
        obs, reward = inputs
        episode = jlsvi.Episode(obs, np.zeros(1, np.int32), reward)
        return agent.plan(agent.observe(state, episode), jax.random.key(0)), None

    return jax.lax.scan(one, state, (visited[:, None].repeat(2, axis=1), rewards[:, None]))[0]


def problem(norm, condition, rank):
    """Features, visits and rewards. The last two states lie outside the others' span."""
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(DIM, DIM)))[0]
    inside = (rng.normal(size=(STATES - 2, rank)) * np.geomspace(1, 1 / condition, rank)) @ basis[
        :rank
    ]
    features = norm * np.vstack([inside / np.linalg.norm(inside, axis=1).max(), basis[-2:]])
    visited = rng.integers(STATES - 2, size=UPDATES).astype(np.int32)
    visited[-50::7] = STATES - 1  # a direction first seen late; state S − 2 is never seen
    rewards = rng.random(UPDATES) < 0.5 + 0.4 * features[visited, 0] / norm
    return features, visited, rewards.astype(np.float32)


def errors(agent, ridge, features, visited, rewards):
    """The relative error of each width, and the error of each fitted value."""
    state = learn(agent, agent.init(jlsvi.Spec(1, 1, features[:, None], (0, 1))), visited, rewards)
    assert int(state.status) == 0
    visits, paid = (np.bincount(visited, w, STATES) for w in (None, rewards))
    scaled = features / np.sqrt(ridge)  # which gives every column the ridge 1
    design, targets = scaled * np.sqrt(visits)[:, None], paid / np.sqrt(np.maximum(visits, 1))
    fit, width = reference.ridge_fit(design, targets, 1.0, scaled)
    fresh = np.linalg.norm(features @ np.asarray(state.data.gram.root, np.float64)[0].T, axis=1)
    widths = np.stack([table(agent, state, "widths").ravel(), fresh])
    return np.abs(widths / width - 1), np.abs(table(agent, state, "scores").ravel() - fit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ridge", "norm", "condition", "rank"),
    [(1, 1, 1e4, 32), (1e-6, 1e3, 1e8, 32), (1e-6, 1e3, 1e8, 30), (1e-6, 1e3, 1, 8)],
)
def test_float64_widths_keep_six_digits(ridge, norm, condition, rank):
    width_errors, _ = errors(jlsvi.lsvi_ucb(0.0, ridge), ridge, *problem(norm, condition, rank))
    assert width_errors.max() < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "condition", "rank"), [(1, 1e2, 32), (1e3, 1e4, 30), (1, 1, 8)])
def test_float32_keeps_widths_and_fits_within_a_percent(norm, condition, rank):
    agent = jlsvi.lsvi_ucb(0.0, dtype="float32")
    features, *data = problem(norm, condition, rank)
    ridge = reference.default_ridge(features, 1e-4)
    width_errors, fit_errors = errors(agent, ridge, features, *data)
    assert width_errors.max() < 0.01
    # No data bear on the fit at the state that was never seen; its width says so.
    assert np.delete(fit_errors, STATES - 2).max() < 0.01
