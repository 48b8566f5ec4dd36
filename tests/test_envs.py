"""Finite environments: their tables, their sampling and their exact values."""

import gymnasium
import jax
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of, over_seeds

import jlsvi
from jlsvi import envs

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("make", "value"),
    [
        (envs.river_swim, 3.3972639591508393),
        (lambda: envs.deep_sea(7, KEY), 0.99),
        (lambda: envs.deep_sea(1, KEY), 0.99),
        (envs.combination_lock, 1.0),
        (lambda: envs.from_gymnasium("CliffWalking-v1", 20), -13.0),
    ],
)
def test_known_optimal_values(make, value):
    assert_close(jlsvi.optimal_value(make()), value, 1e-14)


def gymnasium_value(env, horizon):
    table, values = env.unwrapped.P, np.zeros(env.observation_space.n)
    for _ in range(horizon):
        values = [
            max(sum(p * (r + (not end) * values[x]) for p, x, r, end in y) for y in row.values())
            for row in table.values()
        ]
    return env.unwrapped.initial_state_distrib @ values


TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake8x8-v1", {"is_slippery": False}),
        ("CliffWalking-v1", {"is_slippery": True}),
        (TAXI, {}),
        (TAXI, {"is_rainy": True}),
    ],
)
def test_gymnasium_tables(name, options):
    env = gymnasium.make(name, **options)
    assert_close(jlsvi.optimal_value(envs.from_gymnasium(env, 15)), gymnasium_value(env, 15), 1e-12)


def noisy_env():
    problem = reference.random_problem(0, 5, 2, None, 4, ends=True, varies=True)
    bonus = np.random.default_rng(0).normal(size=(5, 2, 5))
    return env_of(problem, start=[0.5, 0.2, 0.3, 0, 0], transition_rewards=bonus, reward_noise=0.5)


@pytest.mark.parametrize(
    "make",
    [
        noisy_env,
        lambda: envs.random_linear(KEY, 6, 2, 3, 4),
        lambda: envs.combination_lock(KEY, 2, 2),
        lambda: envs.from_gymnasium("CliffWalking-v1", 6, is_slippery=True),
    ],
    ids=["noisy", "linear", "lock", "slippery cliff"],
)
@pytest.mark.compiles
def test_sampled_returns_match_exact_values(make):
    env, uniform = make(), jlsvi.epsilon_greedy(1.0)
    out = over_seeds(uniform, env, 2500, 8)
    expected = float(jlsvi.optimal_value(env)) - out.regret.mean()
    assert abs(out.returns.mean() - expected) < 4 * out.returns.std() / np.sqrt(20_000)
    assert not out.status.any()


def test_transition_rewards_add_their_mean():
    problem = reference.random_problem(1, 40, 2, None, 3, successors=3, ends=True)
    bonus = np.random.default_rng(0).normal(size=(40, 2, 40))
    env = env_of(problem, transition_rewards=bonus)
    assert env.spec.max_successors == 4
    means = problem.rewards + np.sum(problem.transitions * bonus, axis=-1)
    transitions, rewards = env.tables()
    assert_close(transitions, problem.transitions * ~problem.terminal, 1e-14)
    assert_close(rewards, means, 1e-14)


def test_random_linear_is_linear_in_its_features():
    env = envs.random_linear(KEY, 20, 3, 4, 2)
    transitions, rewards = (np.asarray(x)[0].reshape(60, -1) for x in env.tables())
    features = np.asarray(env.spec.features.by_state)[0].swapaxes(1, 2).reshape(60, 4)
    targets = np.hstack([transitions, rewards])
    assert_close(features @ np.linalg.lstsq(features, targets)[0], targets, 1e-12)
    assert_close(transitions.sum(axis=1), np.ones(60), 1e-14)


@pytest.mark.parametrize("successors", [None, 2])
@pytest.mark.compiles
def test_finite_builds_and_runs_a_batch_under_vmap(successors, x64):
    problems = [reference.random_problem(s, 8, 2, None, 3, successors=2) for s in range(3)]
    transitions, rewards = (np.float32([p[i][0] for p in problems]) for i in (0, 1))

    def regret(transitions, rewards):
        env = envs.finite(transitions, rewards, 3, max_successors=successors, terminal=[7])
        return jlsvi.run(jlsvi.lsvi_ucb(), env, KEY, 20).regret

    batched = jax.jit(jax.vmap(regret))(transitions, rewards)
    assert_close(batched, list(map(regret, transitions, rewards)))


def test_too_few_traced_successors_set_the_status():
    def status(transitions):
        env = envs.finite(transitions, np.zeros((8, 1)), 2, max_successors=2)
        return jlsvi.run(jlsvi.lsvi_ucb(), env, KEY, 2, regret=False).status

    assert jax.jit(status)(np.full((8, 1, 8), 0.125)) & jlsvi.Status.NON_FINITE


def test_npz_round_trip(tmp_path):
    problem = reference.random_problem(2, 4, 2, 3, 3, ends=True)
    tables = {"transitions": np.float32(problem.transitions[0]), "rewards": problem.rewards[0]}
    extras = {"features": problem.features[0], "terminal": [0, 0, 0, 1], "start": 1}
    np.savez(tmp_path / "mdp.npz", horizon=3.0, **tables, **extras)
    value = jlsvi.optimal_value(envs.from_npz(tmp_path / "mdp.npz"))
    assert_close(value, reference.first_values(problem)[1], 1e-6)
    assert envs.from_npz(tmp_path / "mdp.npz", horizon=9).spec.horizon == 9
