"""Least squares and its sketches, against LAPACK and their stated identities."""

import jax
import numpy as np
import optax
import pytest
import scipy.linalg
from helpers import assert_close

import jlsvi
from jlsvi.randnla import lstsq
from jlsvi.randnla.sketches import SKETCHES, _walsh_hadamard

KEY = jax.random.key(0)
N, D = 3500, 12
EXACT = ["normal", "gradient", "precondition"]


def problem(condition, rows=N, columns=D, noise=1.0):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, columns)))[0] for n in (rows, columns))
    a = left * np.geomspace(1, 1 / condition, columns) @ right.T
    return a, a @ rng.normal(size=columns) + noise * rng.normal(size=rows) / np.sqrt(rows)


def lapack(a, b, ridge=0.0):
    padding = np.sqrt(ridge) * np.eye(a.shape[1])
    zeros = np.zeros((a.shape[1], *b.shape[1:]))
    return np.linalg.lstsq(np.vstack([a, padding]), np.concatenate([b, zeros]))[0]


def excess(a, b, x):
    return np.linalg.norm(a @ np.asarray(x) - b) / np.linalg.norm(a @ lapack(a, b) - b) - 1


@pytest.mark.parametrize("sketch", SKETCHES)
@pytest.mark.compiles
def test_preconditioning_matches_lapack_in_steps_that_do_not_grow_with_the_condition(sketch):
    steps = []
    for condition in (10, 1e4, 1e8):
        a, b = problem(condition)
        found = lstsq(a, b, key=KEY, sketch=sketch, tolerance=1e-7)
        assert abs(excess(a, b, found.x)) < 1e-10
        assert found.rank == D
        steps.append(int(found.steps))
    assert 0 < min(steps) <= max(steps) <= min(steps) + 2


@pytest.mark.parametrize(("condition", "noise"), [(10, 1), (1e8, 1), (1e8, 1e-3), (1e8, 0)])
def test_the_default_is_as_accurate_as_lapack(condition, noise):
    a, b = problem(condition, noise=noise)
    found, expected = lstsq(a, b), lapack(a, b)
    size, residual = np.linalg.norm(expected), np.linalg.norm(a @ expected - b)
    wedin = np.finfo(float).eps * condition * (size + condition * residual)
    assert np.linalg.norm(np.asarray(found.x) - expected) < 10 * wedin
    assert float(found.residual_norm) == pytest.approx(residual, rel=1e-10, abs=1e-14)


@pytest.mark.parametrize("sketch", SKETCHES)
def test_a_few_rows_that_hold_all_of_the_matrix_are_not_missed(sketch):
    a, b = np.eye(N, D) * np.geomspace(1, 1e-8, D), np.ones(N)
    assert abs(excess(a, b, lstsq(a, b, sketch=sketch, tolerance=1e-7).x)) < 1e-10


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.compiles
def test_ridge_scale_deficient_rank_and_zeros(method):
    a, b = problem(3)
    repeated = np.hstack([a[:, :6], a[:, :5], np.zeros((N, 1))])
    for matrix, target, ridge, rank in [
        (a, b, 0.0, D),
        (a, b, 0.7, D),
        (repeated, b, 0.0, 6),
        (repeated, b, 0.7, 6),
        (0 * a, b, 0.0, 0),
        (0 * a, b, 0.7, 0),
        (a, 0 * b, 0.0, D),
    ]:
        for scale in (1.0, 1e-40, 1e40):
            found = lstsq(scale * matrix, scale * target, method=method, ridge=scale**2 * ridge)
            assert_close(found.x, lapack(matrix, target, ridge), 1e-8)
            assert found.rank is None or found.rank == rank


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.compiles
def test_wide_integer_input_with_several_right_hand_sides(method):
    a, b = np.array([[1, 2, 0], [0, 1, 1]]), np.array([[1, 0, 0], [2, 5, 0]])
    found = lstsq(a.tolist(), b, method=method, key=KEY)
    assert_close(found.x, np.linalg.pinv(a) @ b, 1e-8)
    assert found.steps.shape == found.converged.shape == found.residual_norm.shape == (3,)


@pytest.mark.parametrize(
    ("sketch", "slack"), [("gaussian", 0), ("sparse", 0.01), ("hadamard", 0.03)]
)
@pytest.mark.compiles
def test_sketch_and_solve_has_the_gaussian_residual(sketch, slack):
    """The identity is exact only for the Gaussian sketch, so the others get some slack."""
    (a, b), size = problem(100, 200, 5), 32
    solve = jax.vmap(
        lambda key: lstsq(a, b, method="sketch", key=key, sketch=sketch, sketch_size=size)
    )
    best = np.linalg.norm(a @ lapack(a, b) - b)
    ratios = (np.asarray(solve(jax.random.split(KEY, 600)).residual_norm) / best) ** 2
    assert abs(ratios.mean() - (1 + 5 / (size - 5 - 1))) < 3 * ratios.std() / np.sqrt(600) + slack


@pytest.mark.parametrize("sketch", SKETCHES)
def test_sketches_preserve_inner_products_on_average(sketch):
    draw = jax.jit(jax.vmap(lambda key: SKETCHES[sketch](key, 11, (jax.numpy.eye(20),))[0]))
    draws = np.asarray(draw(jax.random.split(KEY, 2000)))
    assert draws.shape == (2000, 11, 20)
    assert_close(np.einsum("kmi,kmj->ij", draws, draws) / 2000, np.eye(20), 0.04)


def test_the_fast_transform_is_hadamards():
    assert_close(jax.jit(_walsh_hadamard)(np.eye(128, 70)), scipy.linalg.hadamard(128)[:, :70])


def test_gradient_steps_grow_with_the_squared_condition_and_momentum_helps():
    steps = [int(lstsq(*problem(k), method="gradient").steps) for k in (3, 9)]
    assert 6 < steps[1] / steps[0] < 12
    a, b = problem(9)
    found = lstsq(a, b, method="gradient", optimizer=optax.sgd(1.0, momentum=0.8))
    assert_close(found.x, lapack(a, b), 1e-7)
    assert found.steps < steps[1] / 3


def test_failure_is_reported():
    a, b = problem(1e4)
    assert not lstsq(a, b, method="gradient", max_steps=5).converged
    with pytest.warns(RuntimeWarning, match="did not converge"):
        lstsq(a, b, method="gradient")
    with pytest.warns(RuntimeWarning, match="did not converge"):
        lstsq(1e200 * a, b, method="normal")
    assert lstsq(*problem(1e8), method="normal").rank < D


@pytest.mark.parametrize(
    ("method", "sketch"),
    [("normal", "sparse"), ("gradient", "sparse"), *[("precondition", name) for name in SKETCHES]],
)
@pytest.mark.compiles
def test_float64_survives_vmap_of_jit_with_x64_off(method, sketch):
    a, b = problem(3)
    matrices, targets = np.stack([a, a[::-1]]), np.stack([b, 2 * b])
    solve = jax.jit(lambda a, b, key: lstsq(a, b, method=method, sketch=sketch, key=key).x)
    found = jax.vmap(solve)(*jlsvi.astype((matrices, targets), np.float64), jax.random.split(KEY))
    assert found.dtype == np.float64
    assert_close(found, list(map(lapack, matrices, targets)))


def test_float32_stays_float32_under_jit_and_traced_nan_is_flagged():
    a, b = problem(10)
    solve = jax.jit(lstsq)
    spoilt = solve(a.astype(np.float32), np.full(N, np.nan, np.float32))
    assert np.isnan(spoilt.x).all()
    assert not spoilt.converged
    found = solve(a.astype(np.float32), b.astype(np.float32))
    assert found.x.dtype == np.float32
    assert_close(found.x, lapack(a, b), 1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": np.ones(5)}, "give a matrix"),
        ({"a": np.ones((5, 0))}, "a is empty"),
        ({"a": np.full((5, 2), np.nan)}, r"a\[0, 0\] is nan"),
        ({"a": np.ones((5, 2), complex)}, "real numbers"),
        ({"b": [1, 2, 3, 4, np.inf]}, r"b\[4\] is inf"),
        ({"b": np.ones(4)}, "b has shape"),
        ({"method": "qr"}, "unknown method"),
        ({"method": "sketch"}, "key must be"),
        ({"sketch": "dense"}, "unknown sketch"),
        ({"sketch_size": 1}, "sketch_size must be an integer of at least 2"),
        ({"ridge": -1}, "ridge is -1"),
        ({"optimizer": optax.sgd(1.0)}, "goes only with"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        lstsq(**{"a": np.ones((5, 2)), "b": np.ones(5), **change})


def test_normal_equations_keep_every_direction_of_float32_input():
    a = np.float32(np.random.default_rng(0).normal(size=(10_000, 3)) * [1, 1, 200])
    assert_close(lstsq(a, a.sum(axis=1), method="normal").x, np.ones(3), 1e-4)
