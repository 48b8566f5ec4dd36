"""Actions that are not allowed: in the tables, in every agent, and in the checks."""

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of, table, taught

import jlsvi
from jlsvi.agents import NAMED

KEY = jax.random.key(0)


def masked_problem(dim=4, varies=False, states=6):
    problem = reference.random_problem(0, states, 3, dim, 3, ends=True, varies=varies)
    return reference.with_masks(problem, 1, varies)


@pytest.mark.parametrize(("dim", "varies"), [(4, True), (None, False)])
@pytest.mark.compiles
def test_q_and_optimal_values_agree_with_the_reference(dim, varies):
    problem = masked_problem(dim, varies)
    env, episodes = env_of(problem), reference.random_episodes(problem, 30, 0)
    assert_close(jlsvi.optimal_value(env), reference.first_values(problem)[0])
    assert (
        reference.first_values(problem)[0]
        < reference.first_values(problem._replace(allowed=True))[0]
    )
    agent, (q, scores) = jlsvi.lsvi_ucb(0.2, 0.5), reference.lsvi(problem, episodes, 0.2, 0.5)
    for state in (
        taught(agent, env.spec, episodes),
        jlsvi.fit(agent, env.spec, [jlsvi.Episode(*e) for e in episodes]),
    ):
        assert_close(table(agent, state), q)
    played = reference.first_values(problem, reference.greedy_policy(scores))[0]
    assert_close(jlsvi.policy_value(agent, state, env), played)
    regret = jlsvi.run(agent, env, KEY, 1, state=state).regret
    assert_close(regret, [reference.first_values(problem)[0] - played])


@pytest.mark.parametrize("memory", [None, 100])
@pytest.mark.compiles
def test_a_function_of_the_observation_masks_stored_states(memory):
    problem = masked_problem()
    phi, allowed = jnp.asarray(problem.features[0], np.float32), jnp.asarray(problem.allowed[0])
    problem = problem._replace(features=np.broadcast_to(np.float64(phi), problem.features.shape))
    sizes = 3, 3, lambda x, a: phi[x, a], problem.reward_range
    spec = jlsvi.Spec(*sizes, obs=np.int32(0), allowed=lambda x: allowed[x])
    episodes, agent = (
        reference.random_episodes(problem, 30, 0),
        jlsvi.lsvi_ucb(0.2, 0.5, memory=memory),
    )
    q = table(agent, taught(agent, spec, episodes, 30), observations=np.arange(6, dtype=np.int32))
    assert_close(q, reference.lsvi(problem, episodes, 0.2, 0.5)[0])


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.compiles
def test_no_agent_plays_an_action_that_is_not_allowed(name):
    problem = masked_problem(varies=True)
    out = jlsvi.run(NAMED[name](), env_of(problem), KEY, 40, record=True)
    episodes = zip(*jax.tree.map(np.asarray, out.episodes), strict=True)
    h, state, action = reference.transitions_of(episodes)[:, :3].astype(int).T
    assert problem.allowed[h, state, action].all()
    assert np.min(np.asarray(out.regret)) > -1e-12


def test_dithering_is_uniform_over_what_is_allowed():
    spec = jlsvi.Spec(1, 4, None, (0, 1), num_states=1, allowed=[[1, 0, 1, 0]])
    agent = jlsvi.epsilon_greedy(0.4)
    assert_close(agent.policy(taught(agent, spec, [([0, 0], [2], [1.0])]), 0, 0), [0.2, 0, 0.8, 0])


def test_a_reward_of_minus_infinity_bars_an_action_whose_row_may_be_empty():
    problem = masked_problem(None)
    rewards = np.where(problem.allowed, problem.rewards, -np.inf)[0]
    transitions = np.where(problem.allowed[..., None], problem.transitions, 0)[0]
    env = jlsvi.envs.finite(transitions, rewards, 3, terminal=problem.terminal)
    assert_close(jlsvi.optimal_value(env), reference.first_values(problem)[0])
    assert_close(np.asarray(env.tables()[1])[0], rewards)
    assert_close(env.spec.reward_range, problem.reward_range)


def test_only_a_terminal_state_may_allow_nothing():
    tables = np.full((2, 2, 2), 0.5), [[1, 0], [-np.inf, -np.inf]], 3
    with pytest.raises(ValueError, match="state 1 allows no action"):
        jlsvi.envs.finite(*tables)
    env = jlsvi.envs.finite(*tables, terminal=[1])
    assert_close(jlsvi.optimal_value(env), 1.75)
    assert_close(np.asarray(jlsvi.run(jlsvi.lsvi_ucb(), env, KEY, 50).regret)[-1], 0)


def test_data_that_break_a_mask_are_refused():
    spec = jlsvi.Spec(2, 2, None, (0, 1), num_states=2, allowed=[[1, 0], [0, 0]])
    agent = jlsvi.pevi()
    for episode in (
        jlsvi.Episode([0, 0, 0], [1, 0], [1, 1]),
        jlsvi.Episode([0, 1, 0], [0, 0], [1, 1]),
    ):
        with pytest.warns(RuntimeWarning, match="not allowed"):
            assert agent.observe(agent.init(spec), episode).episodes == 0
        with pytest.raises(ValueError, match="not allowed"):
            jlsvi.fit(agent, spec, [episode])


class AlwaysLast(eqx.Module):
    def init(self, spec, capacity):
        return ()

    def plan(self, state, key):
        return state

    def act(self, state, h, obs, key):
        return 1

    def policy(self, state, h, obs):
        return jnp.array([0.0, 1.0])

    def observe(self, state, episode):
        return state


def test_a_users_agent_that_breaks_a_mask_is_caught():
    env = jlsvi.envs.finite(np.ones((1, 2, 1)), [[0, 1]], 2, allowed=[[True, False]])
    with pytest.warns(RuntimeWarning, match="not allowed"):
        jlsvi.run(AlwaysLast(), env, KEY, 2, regret=False)
    assert np.isnan(np.asarray(jlsvi.policy_value(AlwaysLast(), (), env)))


def test_a_gymnasium_table_whose_states_have_different_actions():
    class Uneven(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(3)

        def __init__(self):
            self.P = {
                0: {1: [(1.0, 1, 0.0, False)]},
                1: {0: [(1.0, 1, 1.0, False)], 2: [(1.0, 1, 5.0, False)]},
            }
            self.initial_state_distrib = np.array([1.0, 0])

        def reset(self, seed=None, options=None):
            self.s = 0
            return 0, {}

        def step(self, action):
            _, self.s, reward, ended = self.P[self.s][action][0]
            return self.s, reward, ended, False, {}

    assert_close(jlsvi.optimal_value(jlsvi.envs.from_gymnasium(Uneven(), 3)), 10)


@pytest.mark.compiles
def test_the_proof_holds_on_a_masked_problem():
    problem = reference.with_masks(reference.random_problem(0, 3, 3, None, 2), 0)
    env = env_of(problem, features=problem.features[0])
    assert jlsvi.theory.misspecification(env).is_linear
    agent, proof = jlsvi.theory.agent(env, 30), jlsvi.theory.Diagnostics()
    measured = jlsvi.run(agent, env, KEY, 30, diagnostics=proof).diagnostics
    assert np.asarray(measured["unmet"])[-1] == 0
    assert not any(np.asarray(x)[-1] for name, x in measured.items() if name.endswith("failures"))
