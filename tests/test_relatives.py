"""LSVI-UCB++, reward-free exploration, and the parts of the rule protocol that they stand on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import reference_relatives as plain
from helpers import assert_close, env_of, over_seeds, table, taught
from scipy.special import logsumexp

import jlsvi
from benchmarks import problems

KEY = jax.random.key(0)
EVERYWHERE = np.arange(7, dtype=np.int32)


def problem_and_specs(dim):
    """The same problem with finite states, and with states that the agent must store."""
    problem = reference.random_problem(3, 7, 2, dim, 3, successors=2, ends=True)
    phi = jnp.asarray(problem.features[0], np.float32)
    problem = problem._replace(features=np.broadcast_to(np.float64(phi), problem.features.shape))
    finite = env_of(problem, reward_range=(0, 1), max_successors=2).spec
    return problem, finite, jlsvi.Spec(3, 2, lambda x, a: phi[x, a], (0, 1), obs=np.int32(0))


@pytest.mark.parametrize(
    ("dim", "stored", "caution", "monotone"),
    [(3, False, 0.05, True), (None, False, 0.0, False), (3, True, 27.0, False)],
)
@pytest.mark.compiles
def test_plus_agrees_with_the_reference(dim, stored, caution, monotone):
    problem, *specs = problem_and_specs(dim)
    episodes, options = reference.random_episodes(problem, 25, 0), {"caution": caution}
    agent = jlsvi.lsvi_ucb_plus(
        0.1, 0.11, low_beta=0.2, square_beta=0.4, monotone=monotone, **options
    )
    state = taught(agent, specs[stored], episodes, 25)
    expected = plain.lsvi_plus(problem, episodes, 0.1, 0.2, 0.4, 0.11, caution, monotone)
    assert_close(table(agent, state, observations=EVERYWHERE), expected)


def test_a_rule_with_a_table_refuses_continuous_states():
    with pytest.raises(ValueError, match="finitely many states"):
        jlsvi.lsvi_ucb_plus(monotone=True).init(problem_and_specs(3)[2], 10)


@pytest.mark.slow
def test_plus_learns_with_its_defaults():
    curves = over_seeds(jlsvi.lsvi_ucb_plus(), jlsvi.envs.river_swim(), 2000, 8).regret
    assert curves[:, 1000:].sum() < 0.2 * curves.sum()


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.compiles
def test_reward_free_agrees_with_the_reference(stored):
    problem, *specs = problem_and_specs(3)
    episodes, agent = reference.random_episodes(problem, 25, 0), jlsvi.reward_free(0.3, 0.5)
    state = taught(agent, specs[stored], episodes, 25)
    expected = plain.reward_free(problem, episodes, 0.3, 0.5)
    assert_close(table(agent, state, observations=EVERYWHERE), expected)
    rewards = (np.arange(7)[:, None] + np.arange(2) == 3) * 1.0
    given = (lambda x, a: x + a == 3, (0, 1)) if stored else (rewards,)
    expected = plain.reward_free(problem, episodes, 0.3, 0.5, rewards)
    assert_close(table(*agent.for_rewards(state, *given), observations=EVERYWHERE), expected)


@pytest.mark.slow
def test_reward_free_data_serve_every_goal():
    agent = jlsvi.reward_free()
    for seed in range(3):
        tables = problems.random_mdp(15, 3, 3, 8, seed)
        state = jlsvi.run(agent, tables.env(), KEY, 3000, regret=False).state
        for goal in np.eye(15):
            env = tables._replace(rewards=np.tile(goal[:, None], 3)).env()
            value = jlsvi.policy_value(*agent.for_rewards(state, goal), env)
            assert float(value) > float(jlsvi.optimal_value(env)) - 0.2


@pytest.mark.slow
def test_reward_free_data_solve_deep_sea():
    agent, sea = jlsvi.reward_free(), jlsvi.envs.deep_sea(20, KEY)
    state = jlsvi.run(agent, sea, KEY, 3000, regret=False).state
    assert_close(jlsvi.policy_value(*agent.for_rewards(state, sea.tables()[1]), sea), 0.99)


class SoftAndShaped(jlsvi.Exploration):
    """Reads φ, takes a soft maximum, and counts one action's transitions twice."""

    def values(self, fit, width, step):
        q = fit + step.features[0]
        return q, q

    def state_values(self, q, step):
        return jax.nn.logsumexp(q, axis=0)

    def transition_weights(self, fit, width, step):
        return jnp.array([1.0, 2.0])


@pytest.mark.parametrize("dim", [3, None])
@pytest.mark.compiles
def test_a_rule_can_weigh_transitions_read_features_and_choose_v(dim):
    problem = reference.with_masks(problem_and_specs(dim)[0], 0)
    episodes, values, expected = reference.random_episodes(problem, 60, 0), np.zeros(7), []
    rows, phi = reference.transitions_of(episodes), problem.features[0]
    for h in (2, 1, 0):
        own = np.vstack([rows[rows[:, 0] == h], rows[(rows[:, 0] == h) & (rows[:, 2] == 1)]])
        _, x, a, _, y, ended = own.T.astype(int)
        fit, _ = reference.ridge_fit(phi[x, a], own[:, 3] + (1 - ended) * values[y], 0.5, phi)
        expected.insert(0, np.where(problem.allowed[0], fit + phi[..., 0], -np.inf))
        values = logsumexp(expected[0], axis=1)
    agent, spec = (
        jlsvi.lsvi(SoftAndShaped(), 0.5, clip="none"),
        env_of(problem, max_successors=2).spec,
    )
    fitted = jlsvi.fit(agent, spec, [jlsvi.Episode(*episode) for episode in episodes])
    for state in taught(agent, spec, episodes), fitted:
        assert_close(table(agent, state), expected)
