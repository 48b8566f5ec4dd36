"""The theorem's formulas and agent, and the test of linearity."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of, table, taught

import jlsvi
from jlsvi import theory


def test_beta_and_the_regret_bound_are_the_theorems():
    d, H, K, p = 7, 5, 300, 0.01
    iota = math.log(2 * d * K * H / p)
    assert theory.beta(d, H, K, c=0.5, p=p) == pytest.approx(0.5 * d * H * math.sqrt(iota))
    expected = math.sqrt(d**3 * H**3 * K * H * iota**2)
    assert theory.regret_bound(d, H, K, p=p) == pytest.approx(expected)


def test_dimension_counts_every_action():
    river = jlsvi.envs.river_swim
    assert theory.dimension(river()) == 12
    assert theory.dimension(river(features=np.ones((6, 2, 5)))) == 5
    spec = jlsvi.Spec(3, 4, lambda x: jnp.tile(x, 3), (0, 1), obs=np.zeros(2))
    assert theory.dimension(spec) == 24


def test_the_agent_is_algorithm_1_as_printed():
    problem = reference.random_problem(0, 5, 3, 4, 3)
    env, episodes = env_of(problem), reference.random_episodes(problem, 20, 0)
    agent = theory.agent(env, 20, c=0.07)
    state = taught(agent, env.spec, episodes)
    q, _ = reference.lsvi(problem, episodes, theory.beta(4, 3, 20, c=0.07), 1.0, clip="horizon")
    assert 0 < np.mean(q == 3) < 1
    assert_close(table(agent, state), q)
    assert_close(table(agent, state, "policy"), reference.greedy_policy(q))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.beta(0, 2, 3), "dim must be an integer"),
        (lambda: theory.beta(1, 2, 3, c=-1), "c is -1"),
        (lambda: theory.regret_bound(1, 2, 3, p=1), "p is 1, but must be between"),
        (lambda: theory.agent("river-swim", 3), "env must be an environment"),
        (lambda: theory.misspecification(jlsvi.envs.river_swim().spec), "no finite model"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def plain_fit(problem):
    worst = []
    for transitions, rewards, features in zip(*problem[:3], strict=True):
        phi = features.reshape(rewards.size, -1)
        onward = (transitions * ~problem.terminal).reshape(rewards.size, -1)
        mu, theta = (np.linalg.lstsq(phi, y)[0] for y in (onward, rewards.ravel()))
        worst.append(
            [
                np.abs(onward - phi @ mu).sum(1).max(),
                np.abs(rewards.ravel() - phi @ theta).max() / problem.reward_range[1],
                np.linalg.norm(phi, axis=1).max(),
                np.linalg.norm(theta),
                np.linalg.norm(np.abs(mu).sum(1)),
            ]
        )
    return np.max(worst, axis=0)


@pytest.mark.parametrize(
    "problem",
    [
        reference.random_problem(0, 70, 2, 4, 2, successors=3),
        reference.random_problem(1, 5, 3, 4, 3, ends=True, varies=True),
        reference.random_problem(2, 4, 2, None, 2, ends=True),
    ],
    ids=["many-states", "varying", "one-hot"],
)
@pytest.mark.compiles
def test_misspecification_matches_least_squares(problem):
    found = theory.misspecification(env_of(problem))
    assert_close(found, plain_fit(problem))
    assert found.zeta == max(found[:2])
    assert found.is_linear == (problem.features.shape[-1] == problem.rewards[0].size)


def test_block_features_are_fitted_for_each_action():
    psi = np.random.default_rng(0).random((5, 2))
    written_out = np.einsum("ab,sp->sabp", np.eye(3), psi).reshape(1, 5, 3, 6)
    problem = reference.random_problem(3, 5, 3, 6, 1)._replace(features=written_out)
    env = env_of(problem, features=lambda state: jnp.asarray(psi, jnp.float32)[state])
    assert_close(theory.misspecification(env), plain_fit(problem), 1e-6)


@pytest.mark.compiles
def test_linearity_survives_repeated_features_but_not_a_lost_one(x64):
    env = jlsvi.envs.random_linear(jax.random.key(0), 12, 3, 4, 2)
    transitions, rewards = (np.asarray(x)[0] for x in env.tables())
    phi = np.asarray(env.spec.features.by_state)[0].swapaxes(1, 2)

    def with_columns(*columns):
        features = phi[..., list(columns)]
        return theory.misspecification(
            jlsvi.envs.finite(transitions, rewards, 2, features=features)
        )

    assert theory.misspecification(env).zeta < 1e-12
    assert with_columns(0, 1, 2, 3, 3).zeta < 1e-12
    assert with_columns(0, 1, 2, 2, 2).zeta > 0.1
