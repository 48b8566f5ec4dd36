"""Ordinary problems on which a careless default gets stuck, or wastes its episodes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, over_seeds, table

import jlsvi
from benchmarks import problems

KEY = jax.random.key(0)
COINS = [problems.bandit([0.4, 0.6], sure=0.1), problems.bandit([0.1, 0.5], sure=0.3)]


def regret(agent, tables, episodes, seeds):
    out = over_seeds(agent, tables.env(), episodes, seeds)
    assert not out.status.any()
    return out.regret


def late_share(curves):
    return curves[:, curves.shape[1] // 2 :].sum() / curves.sum()


@pytest.mark.parametrize(
    "agent",
    [jlsvi.lsvi_ucb(), jlsvi.action_bonus(), jlsvi.lsvi_ucb(switch=1.2)],
    ids=["lsvi_ucb", "action_bonus", "switch"],
)
@pytest.mark.slow
def test_no_seed_stays_with_a_poor_coin(agent):
    for tables in COINS:
        assert regret(agent, tables, 10_000, 64)[:, -1000:].mean(axis=1).max() < 0.04


@pytest.mark.parametrize("make", [jlsvi.rlsvi, jlsvi.lsvi_phe, jlsvi.lmc_lsvi])
def test_drawn_weights_leave_a_sure_arm_for_a_better_coin(make):
    assert late_share(regret(make(), COINS[1], 1000, 32)) < 0.3


def test_sharing_a_design_only_helps():
    curves = regret(jlsvi.lsvi_ucb(shared=True), problems.river(), 200, 64)
    assert curves.sum(axis=1).max() < 60  # without sharing, every seed loses over 100


def test_the_units_of_a_tables_column_change_nothing():
    tables = problems.linear_mdp(6, 3, 4, 3, seed=0, noise=0.2)
    plain, *others = (
        regret(jlsvi.lsvi_ucb(), tables.with_units(factor), 200, 2) for factor in (1, 1e6, 1e-6)
    )
    assert_close(others, [plain, plain])


def scaled_powers(units, x):
    return units * jnp.stack([jnp.ones_like(x), x, x * x])


@pytest.mark.parametrize("make", [jlsvi.pevi, jlsvi.epsilon_greedy])
def test_the_units_of_a_functions_columns_change_no_fit(make):
    # The example observation, 0, says nothing of the size of two columns.
    rng = np.random.default_rng(0)
    obs, actions = np.float32(rng.uniform(-1, 1, (2000, 2))), rng.integers(2, size=(2000, 1))
    log = jlsvi.Episode(obs, actions, np.where(actions, obs[:, :1], 0.5 * obs[:, :1] ** 2))
    probes = np.float32([-0.9, -0.3, 0.3, 0.9])
    for units in np.float32([[1, 1, 1], [1e6, 1, 1], [1, 1e-6, 1e6]]):
        features = jlsvi.features.per_action(scaled_powers, units)
        spec = jlsvi.Spec(1, 2, features, (-1, 1), obs=np.float32(0))
        q = table(make(), jlsvi.fit(make(), spec, log), observations=probes)[0]
        assert_close(q, np.column_stack([0.5 * probes**2, probes]), 0.01)


@pytest.mark.parametrize(
    "tables", [problems.river(3, 6), problems.linear_mdp(6, 3, 4, 3, 0)], ids=["river", "linear"]
)
def test_a_penalty_or_a_loose_range_does_not_keep_the_agent_exploring(tables):
    def late(problem):
        return regret(jlsvi.lsvi_ucb(), problem, 2000, 8)[:, 1000:].sum(axis=1).mean()

    plain = tables.with_penalty(1.0)
    assert late(tables.with_penalty(1e6)) < 3 * max(late(plain), 1)
    assert late(plain.with_wider_range(100)) < 3 * max(late(plain), 1)


def test_a_penalty_or_a_columns_units_do_not_change_what_pevi_picks():
    tables, pevi = problems.linear_mdp(6, 3, 4, 3, seed=1, noise=0.1), jlsvi.pevi()

    def policy(problem):
        log = jlsvi.run(jlsvi.epsilon_greedy(1.0), problem.env(), KEY, 1000, record=True).episodes
        return table(pevi, jlsvi.fit(pevi, problem.env().spec, log), "policy")

    plain = policy(tables.with_penalty(2.0))
    assert_close(policy(tables.with_penalty(1e6)), plain)
    assert_close(policy(tables.with_penalty(2.0).with_units(1e6)), plain)


def test_a_penalty_does_not_blur_ties():
    agent, spec = jlsvi.epsilon_greedy(0.0), jlsvi.Spec(1, 3, None, (-1e9, 1), num_states=1)
    log = jlsvi.Episode(np.zeros((3, 2), int), np.arange(3)[:, None], [[0.5], [0.501], [-1e9]])
    assert_close(agent.policy(jlsvi.fit(agent, spec, log), 0, 0), [0, 1, 0])


@pytest.mark.slow
def test_a_rare_win_is_not_given_up_for_a_small_sure_reward():
    transitions = np.zeros((3, 2, 3))
    transitions[:, 0, 1], transitions[:, 1] = 1, [0, 0.95, 0.05]
    env = jlsvi.envs.finite(transitions, [[0.02, 0]] * 3, 1, transition_rewards=[0, 0, 1])
    curves = over_seeds(jlsvi.lsvi_ucb(), env, 3000, 64).regret
    assert curves[:, -500:].mean(axis=1).max() < 0.015  # half the gap


@pytest.mark.parametrize("make", [jlsvi.lsvi_ucb, jlsvi.rlsvi])
@pytest.mark.slow
def test_a_noisy_arm_is_not_given_up_for_a_quiet_one(make):
    env = jlsvi.envs.finite(np.ones((1, 2, 1)), [[0.4, 0.6]], 1, reward_noise=[[0.0, 1.0]])
    assert late_share(over_seeds(make(), env, 10_000, 64).regret) < 0.3


def test_rounding_is_not_taken_for_noise():
    """Its root would break ties, and so make a seed depend on its batch."""
    env = jlsvi.envs.finite(np.ones((1, 3, 1)), [[0.1, 0.7, 1 / 3]], 2)
    for key in jax.random.split(KEY, 8):
        assert not np.any(
            np.asarray(jlsvi.run(jlsvi.lsvi_ucb(), env, key, 100).state.plan.notes[0])
        )


@pytest.mark.slow
def test_langevin_steps_mix_on_correlated_features():
    assert (
        late_share(regret(jlsvi.lmc_lsvi(), problems.linear_bandit(8, 8, 1.0, 0), 4000, 16)) < 0.35
    )
