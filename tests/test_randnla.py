"""The sampled product, the randomised SVD, and the features that it finds."""

import jax
import numpy as np
import pytest
from helpers import assert_close

import jlsvi
from jlsvi import envs, randnla

KEY = jax.random.key(0)


def with_spectrum(values, rows):
    rng, columns = np.random.default_rng(0), len(values)
    left, right = (np.linalg.qr(rng.normal(size=(n, columns)))[0] for n in (rows, columns))
    return left * values @ right.T


def rebuilt(factors):
    u, s, vt = map(np.asarray, factors)
    return (u * s[..., None, :]) @ vt


def test_the_product_is_unbiased_with_the_stated_variance():
    rng, draws = np.random.default_rng(0), 4000
    a, b = rng.normal(size=(19, 40)) * rng.exponential(size=40), rng.normal(size=(40, 2))
    a[:, ::7] = 0
    estimate = jax.jit(lambda key: randnla.matmul(a, b, 10, key=key))
    errors = np.asarray(jax.vmap(estimate)(jax.random.split(KEY, draws))) - a @ b
    assert np.all(np.abs(errors.mean(0)) < 4 * errors.std(0) / np.sqrt(draws))
    weight = np.linalg.norm(a, axis=0) @ np.linalg.norm(b, axis=1)
    expected, squares = (weight**2 - np.sum((a @ b) ** 2)) / 10, np.sum(errors**2, axis=(1, 2))
    assert abs(squares.mean() - expected) < 3 * squares.std() / np.sqrt(draws)


def test_the_product_of_zeros_or_of_one_pair_is_exact():
    a, b = np.zeros((3, 40)), np.random.default_rng(0).normal(size=(40, 2))
    assert not np.any(randnla.matmul(a, b, 10, key=KEY))
    a[:, 5] = [1 / 3, 2, 3]
    product = jax.jit(lambda a, b: randnla.matmul(a, b, 10, key=KEY))
    found = jax.vmap(product)(*jlsvi.astype((a[None], b[None]), np.float64))
    assert_close(found, [a @ b], 1e-14)


def test_the_range_finder_meets_its_bound():
    values, rank, extra = 1 / np.arange(1, 61), 5, 3
    a = with_spectrum(values, 80)
    keep_all = jax.vmap(
        lambda key: randnla.svd(a, rank + extra, key=key, oversample=0, power_iterations=0)
    )
    squares = np.sum((a - rebuilt(keep_all(jax.random.split(KEY, 200)))) ** 2, axis=(1, 2))
    assert np.sum(values[rank + extra :] ** 2) < squares.mean()
    assert squares.mean() <= (1 + rank / (extra - 1)) * np.sum(values[rank:] ** 2)


def test_the_default_svd_is_within_one_percent_of_the_best():
    values = 1 / np.arange(1, 401)
    a = with_spectrum(values, 400)
    u, s, vt = map(np.asarray, randnla.svd(a, 50, key=KEY))
    assert np.linalg.norm(a - rebuilt((u, s, vt))) < 1.01 * np.linalg.norm(values[50:])
    assert_close(u.T @ u, np.eye(50), 1e-13)
    assert_close(vt @ vt.T, np.eye(50), 1e-13)


def test_svd_is_exact_on_low_rank_zero_and_graded_matrices_under_vmap_of_jit():
    spectra = np.zeros((3, 30))
    spectra[0, :3], spectra[1, :6] = [3, 2, 1], np.geomspace(1, 1e-10, 6)
    batch = np.stack([with_spectrum(values, 40).T for values in spectra])
    factor = jax.vmap(jax.jit(lambda a, key: randnla.svd(a, 6, key=key)))
    found = factor(jlsvi.astype(batch, np.float64), jax.random.split(KEY, 3))
    assert_close(found.s, spectra[:, :6], 1e-14)
    assert_close(rebuilt(found), batch, 1e-14)


def misspecification(env, features):
    """The largest error of the best linear fit to a reward, or in total to a row of P."""
    transitions, rewards = map(np.asarray, env.tables())
    features = np.broadcast_to(features, (*rewards.shape, features.shape[-1]))
    worst = 0.0
    for phi, to_each, paid in zip(features, transitions, rewards, strict=True):
        phi = phi.reshape(paid.size, -1)
        targets = np.column_stack([to_each.reshape(paid.size, -1), paid.ravel()])
        errors = np.abs(phi @ np.linalg.lstsq(phi, targets)[0] - targets)
        worst = max(worst, errors[:, :-1].sum(axis=1).max(), errors[:, -1].max())
    return worst


@pytest.mark.compiles
def test_features_of_a_rank_16_mdp_make_it_linear():
    env = envs.random_linear(KEY, 100, 10, 16, 10)
    exact, spare = (np.asarray(randnla.low_rank_features(env, d, key=KEY)) for d in (16, 20))
    assert exact.shape == (100, 10, 16)
    assert np.linalg.norm(exact, axis=-1).max() == pytest.approx(1)
    assert misspecification(env, exact) < 1e-8 < 0.1 < misspecification(env, exact[..., :8])
    assert spare[..., 15].any()
    assert not spare[..., 16:].any()


@pytest.mark.compiles
def test_the_default_agent_learns_with_recovered_features():
    source = envs.random_linear(KEY, 100, 10, 16, 10)
    env = randnla.with_low_rank_features(source, 16, key=KEY)
    assert_close(
        env.spec.encode(0, 3), np.asarray(randnla.low_rank_features(source, 16, key=KEY))[3].T
    )
    out = jlsvi.run(jlsvi.lsvi_ucb(), env, KEY, 1000)
    regret = np.asarray(out.regret)
    assert out.status == 0
    assert regret[-100:].mean() < 0.05 * regret[:10].mean()


@pytest.mark.compiles
def test_features_follow_the_step_under_vmap_of_jit():
    seas = [envs.deep_sea(4, jax.random.key(seed)) for seed in range(2)]
    find = jax.vmap(jax.jit(lambda env: randnla.low_rank_features(env, 5, key=KEY)))
    features = np.asarray(find(jlsvi.stack(seas)))
    assert features.shape == (2, 4, 4, 2, 5)
    assert max(map(misspecification, seas, features)) < 1e-12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: randnla.matmul(np.ones((2, 3)), np.ones((4, 2)), 5, key=KEY), "b has shape"),
        (lambda: randnla.matmul(np.ones((2, 3)), np.ones(3), 5, key=KEY), "give a matrix"),
        (lambda: randnla.matmul(np.eye(2), np.eye(2), 0, key=KEY), "samples must be"),
        (lambda: randnla.svd(np.eye(3), 4, key=KEY), "at most 3"),
        (lambda: randnla.svd(np.ones((2, 3, 3)), 1, key=KEY), "use vmap"),
        (lambda: randnla.svd(jax.numpy.full((2, 2), np.inf), 1, key=KEY), "finite"),
        (lambda: randnla.svd(np.eye(3), 1, key=0), "key must be"),
        (lambda: randnla.low_rank_features(envs.river_swim(), 8, key=KEY), "rank at most 7"),
        (lambda: randnla.low_rank_features(np.eye(3), 2, key=KEY), "finite MDP"),
        (lambda: randnla.low_rank_features(envs.river_swim(20_000), 2, key=KEY), "GiB"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
