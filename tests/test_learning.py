"""Whether the agents learn, with their default settings."""

import jax
import numpy as np
import pytest
import reference
from helpers import env_of, over_seeds

import jlsvi
from jlsvi import envs

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)


def regret(agent, env, episodes, seeds):
    out = over_seeds(agent, env, episodes, seeds)
    assert not out.status.any()
    return out.regret


@pytest.mark.parametrize(
    ("make", "episodes", "limit"),
    [
        (envs.river_swim, 3000, 200),
        (lambda: envs.deep_sea(20, KEY), 2000, 60),
        (lambda: envs.from_gymnasium("FrozenLake-v1", 20), 5000, 300),
    ],
    ids=["river-swim", "deep-sea", "frozen-lake"],
)
def test_the_default_learns(make, episodes, limit):
    assert regret(jlsvi.lsvi_ucb(), make(), episodes, 32).sum(axis=1).mean() <= limit


def test_negative_rewards_are_learned():
    cliff = envs.from_gymnasium("CliffWalking-v1", 20)
    assert regret(jlsvi.lsvi_ucb(0.3), cliff, 3000, 4)[:, 2900:].mean() < 0.1


def test_defaults_ignore_the_scale_of_rewards_and_features():
    problem = reference.random_problem(0, 6, 3, 4, 4)
    variants = [
        problem,
        problem._replace(rewards=100 * problem.rewards),
        problem._replace(features=np.broadcast_to(100 * problem.features[0], (4, 6, 3, 4))),
    ]
    plain, richer, longer = (regret(jlsvi.lsvi_ucb(), env_of(p), 300, 4) for p in variants)
    np.testing.assert_allclose(richer / 100, plain, atol=1e-9)
    np.testing.assert_allclose(longer, plain, atol=1e-9)


def test_a_bonus_on_actions_alone_never_finds_the_treasure():
    sea = envs.deep_sea(20, KEY)
    for beta in (0.01, 0.03, 0.1, 0.3, 1.0, 3.0):
        assert regret(jlsvi.action_bonus(beta), sea, 2000, 4)[:, -500:].mean() > 0.95


@pytest.mark.parametrize("make", [jlsvi.rlsvi, jlsvi.lsvi_phe, jlsvi.lmc_lsvi])
def test_drawn_weights_explore_deeply(make):
    assert regret(make(), envs.river_swim(), 1000, 4)[:, -100:].mean() < 0.1


def test_epsilon_greedy_learns_where_no_depth_is_needed():
    curve = regret(jlsvi.epsilon_greedy(), envs.random_linear(KEY, 20, 5, 4, 5), 500, 4)
    assert curve[:, -100:].mean() < 0.2 * curve[:, 0].mean()


@pytest.mark.parametrize(
    "make", [envs.river_swim, lambda: envs.random_linear(KEY, 30, 4, 8, 5)], ids=["river", "linear"]
)
def test_float32_regret_matches_float64(make):
    single, double = (
        regret(jlsvi.lsvi_ucb(dtype=dtype), make(), 1500, 32).sum(axis=1)
        for dtype in ("float32", "float64")
    )
    assert abs(single.mean() - double.mean()) < 2 * np.sqrt((single.var() + double.var()) / 32)
