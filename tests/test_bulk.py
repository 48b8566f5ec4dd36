"""Updates in blocks, and the public Λ."""

import jax
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of, table

import jlsvi
from jlsvi.agents import learning

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("ridge", "norm", "condition", "rank", "dtype", "tolerance"),
    [
        (1.0, 1, 1e4, 16, "float64", 1e-9),
        (1e-6, 1e3, 1e8, 16, "float64", 1e-6),
        (1e-6, 1e3, 1e8, 14, "float64", 1e-6),
        (1e-6, 1e3, 1, 4, "float64", 1e-6),
        (1e-4, 1, 1e4, 14, "float32", 1e-2),
    ],
)
def test_blocks_are_as_accurate_as_rank_one_updates(ridge, norm, condition, rank, dtype, tolerance):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(16, 16)))[0]
    rows = (
        norm
        * (rng.normal(size=(100_000, rank)) * np.geomspace(1, 1 / condition, rank))
        @ basis[:rank]
    )
    rows[-50::7] = norm * basis[-1]  # a direction first seen late
    rows = rows.astype(dtype).astype(float)
    seen, probes = jlsvi.Ellipsoid(16, ridge, dtype), np.vstack([rows[:20], norm * basis[-2:]])
    for part in np.split(rows, 10):
        seen = seen.add(part)
    _, widths = reference.ridge_fit(rows, np.zeros(len(rows)), ridge, probes)
    assert_close(np.asarray(seen.width(probes)) / widths, np.ones(22), tolerance)


@pytest.mark.parametrize("count", [1, 5, 200])
def test_an_ellipsoid_agrees_with_its_matrix(count, x64):
    rng = np.random.default_rng(0)
    rows, mask, b = (
        rng.normal(size=(count, 1, 3)),
        rng.random((count, 1)) < 0.8,
        rng.normal(size=(2, 4, 3)),
    )
    matrix = rows[mask].T @ rows[mask] + 0.5 * np.eye(3)
    seen = jlsvi.Ellipsoid(3, 0.5).add(np.where(mask[..., None], rows, np.nan), mask)
    assert_close(seen.solve(b), b @ np.linalg.inv(matrix))
    assert_close(seen.width(b), np.sqrt(np.sum(b * (b @ np.linalg.inv(matrix)), -1)))
    assert_close(seen.log_det, np.linalg.slogdet(matrix)[1])
    draws = np.asarray(seen.sample(KEY, (40_000,))) @ np.linalg.cholesky(matrix)
    assert_close(np.cov(draws.T), np.eye(3), 0.03)


def test_ellipsoids_batch_and_reset(x64):
    rows = np.float32(np.random.default_rng(0).normal(size=(2, 40, 3)))

    @jax.jit
    @jax.vmap
    def episode(seen, rows, is_over):
        return seen.add(rows).reset(is_over).width(rows[0])

    widths = episode(jlsvi.stack([jlsvi.Ellipsoid(3)] * 2), rows, np.array([True, False]))
    lone = jlsvi.Ellipsoid(3).add(rows[1]).width(rows[1, 0])
    assert_close(widths, [np.linalg.norm(np.float64(rows[0, 0])), lone])


def test_bad_features_are_refused_by_an_ellipsoid():
    for phi, message in ([1.0, 2.0], "phi has shape"), ([1, np.nan, 0], r"phi\[1\] is nan"):
        with pytest.raises(ValueError, match=message):
            jlsvi.Ellipsoid(3).add(phi)


@pytest.mark.parametrize(("states", "dim"), [(9, 3), (9, None)])
@pytest.mark.compiles
def test_fit_in_chunks_under_jit_and_vmap(states, dim, monkeypatch):
    monkeypatch.setattr(learning, "CHUNK_SIZES", (100, 100))
    problem = reference.random_problem(0, states, 2, dim, 3, successors=2, ends=True)
    problem = problem._replace(rewards=np.float64(np.float32(problem.rewards)))
    logs = [reference.random_episodes(problem, 77, seed) for seed in (0, 1)]
    arrays = jlsvi.Episode(*(np.array([[e[i] for e in log] for log in logs]) for i in range(4)))
    agent, spec = jlsvi.pevi(0.2, 0.5), env_of(problem, max_successors=2).spec
    states = jax.jit(jax.vmap(lambda log: jlsvi.fit(agent, spec, log)))(arrays)
    for i, log in enumerate(logs):
        with jax.enable_x64(True):
            state = jax.tree.map(lambda x, i=i: x[i], states)
        assert_close(table(agent, state), reference.lsvi(problem, log, -0.2, 0.5)[0])
        assert (int(state.episodes), int(state.status)) == (77, 0)


@pytest.mark.rounded
def test_the_width_of_nothing_has_a_gradient():
    width, gradient = jax.value_and_grad(jlsvi.Ellipsoid(2).width)(np.zeros(2, np.float32))
    assert (width, gradient.tolist()) == (0, [0, 0])


def test_a_long_float32_log_keeps_its_sums():
    agent, count = jlsvi.lsvi_ucb(0.0, 1e-3, dtype="float32"), 100_000
    spec = jlsvi.Spec(1, 2, np.ones((4000, 2, 1)), (0, 1))
    zeros = np.zeros((count, 2), int)
    state = jlsvi.fit(agent, spec, jlsvi.Episode(zeros, zeros[:, :1], np.full((count, 1), 0.7)))
    assert_close(agent.q_values(state, 0, 0), [0.7, 0.7], 5e-5)
