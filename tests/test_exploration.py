"""The exploration rules: the default bonus, the randomised baselines, and a user's own."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of, table, taught

import jlsvi

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("states", "dim", "capacity", "shared"),
    [(6, 4, None, False), (7, None, None, False), (60, 4, 25, False), (6, 4, None, True)],
    ids=["dense", "sparse one-hot", "replay", "shared"],
)
@pytest.mark.compiles
def test_the_default_bonus_follows_its_formula(states, dim, capacity, shared):
    problem = reference.random_problem(0, states, 2, dim, 3, successors=2, ends=True)
    episodes, ridge = reference.random_episodes(problem, 25, 0), 1e-2
    rows, features = reference.transitions_of(episodes), problem.features[0]
    low, high = problem.reward_range
    values, sigma, expected = np.zeros(states), 0.0, []
    spec = env_of(problem, max_successors=2).spec
    best, pooled = rows[:, 3].max(), 3 if shared else 1
    for h in (2, 1, 0):
        data = rows if shared else rows[rows[:, 0] == h]
        _, state, action, _, following, ended = data.T.astype(int)
        design, targets = (
            features[state, action],
            data[:, 3] + 0.9 * ~(ended > 0) * values[following],
        )
        fit, width = reference.ridge_fit(design, targets, ridge, features)
        inverse = np.linalg.inv(design.T @ design + ridge * np.eye(design.shape[1]))
        weights = inverse @ (targets @ design)
        unexplained = np.sum((targets - design @ weights) ** 2)
        unexplained -= ridge**2 * weights @ inverse @ weights + 1e-10 * targets @ targets
        directions = np.sum(width[state, action] ** 2)
        sigma = max(sigma, np.sqrt(max(unexplained, 0) / (1 + len(design) - directions)))
        s, m = sigma / 3 ** (1 / 3), max(directions, 1)
        doubted = (not spec.high_is_paid) * min(25 / m / 3, (25 / 400) ** 3)
        stake = best + min(high - best, 2 * best + (high - best) / (1 + doubted))
        stake = min(stake, high + sigma)
        luck = 1.2 * stake * pooled**0.75 / (3 * m ** (2 / 3))
        doubt = (1 + 25 * pooled / m) ** 0.25 * (0.6 * s + luck)
        bonus = 0.9 * s * np.minimum(width, 1) + doubt * width**2
        expected.insert(0, fit + bonus)
        values = np.clip(expected[0].max(1), low, high * np.sum(0.9 ** np.arange(3 - h)))
    agent = jlsvi.lsvi_ucb(ridge=ridge, shared=shared, discount=0.9)
    state = taught(agent, spec, episodes, capacity)
    assert_close(table(agent, state, "scores"), expected)


def one_step_regression(agent):
    """A bandit's fitted state, with its Λ and ridge solution."""
    problem = reference.random_problem(1, 2, 3, 3, 1)
    episodes = [jlsvi.Episode(*e) for e in reference.random_episodes(problem, 12, 0)]
    _, state, action, rewards, *_ = reference.transitions_of(episodes).T
    design = problem.features[0, state.astype(int), action.astype(int)]
    gram = design.T @ design + 0.5 * np.eye(3)
    state = jlsvi.fit(agent, env_of(problem).spec, episodes)
    return state, gram, np.linalg.solve(gram, rewards @ design)


def assert_gaussian(draws, mean, covariance):
    """Within 4.5 standard errors, once whitened."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4.5 / np.sqrt(len(draws))
    assert np.abs(np.cov(white) - np.eye(len(mean))).max() < 4.5 * np.sqrt(2 / len(draws))


@pytest.mark.parametrize("agent", [jlsvi.rlsvi(0.7, 0.5), jlsvi.lsvi_phe(0.7, 0.5, draws=3)])
@pytest.mark.compiles
def test_drawn_weights_have_the_stated_law(agent):
    state, gram, mean = one_step_regression(agent)
    plans = jax.vmap(lambda key: agent.plan(state, key).plan.weights)(jax.random.split(KEY, 20_000))
    assert_gaussian(np.asarray(plans).reshape(-1, 3), mean, 0.49 * np.linalg.inv(gram))
    features = np.asarray(state.spec.features.by_state)[0, 0]
    best_draw = (np.asarray(state.plan.weights)[0] @ features).max(axis=0)
    assert_close(agent.scores(state, 0, 0), best_draw)


def test_langevin_reaches_the_stated_law():
    agent = jlsvi.lmc_lsvi(3.0, 0.5, step_size=0.6, steps=60)
    state, gram, mean = one_step_regression(agent)
    plans = jax.vmap(lambda key: agent.plan(state, key).plan.weights)(jax.random.split(KEY, 20_000))
    rates = np.diag(0.6 / np.abs(gram).sum(axis=1))
    covariance = np.linalg.inv(gram) @ np.linalg.inv(np.eye(3) - gram @ rates) / 6
    assert_gaussian(np.asarray(plans).reshape(-1, 3), mean, covariance)


@pytest.mark.slow
def test_langevin_stays_stable_for_100_000_episodes():
    agent = jlsvi.lmc_lsvi(steps=5)
    out = jlsvi.run(agent, jlsvi.envs.random_linear(KEY, 5, 3, 4, 3), KEY, 100_000)
    assert int(out.status) == 0
    assert np.abs(table(agent, out.state, "scores")[1:]).max() < 3
    believed = np.asarray(agent.q_values(out.state, 0, 0)).max()
    assert abs(believed - np.asarray(out.returns)[-10_000:].mean()) < 0.02


@pytest.mark.parametrize("agent", [jlsvi.epsilon_greedy(0.3), jlsvi.lsvi_phe(0.5)])
@pytest.mark.compiles
def test_regret_is_exact_for_randomised_agents(agent):
    problem = reference.random_problem(2, 4, 3, 3, 3)
    env = env_of(problem)
    out = jlsvi.run(agent, env, KEY, 12, record=True)
    state, epsilon = agent.init(env.spec), float(getattr(agent.exploration, "epsilon", 0))
    for k, episode in enumerate(zip(*jax.tree.map(np.asarray, out.episodes), strict=True)):
        state = agent.plan(state, jax.random.split(jax.random.fold_in(KEY, k))[0])
        policy = (1 - epsilon) * reference.greedy_policy(
            table(agent, state, "scores")
        ) + epsilon / 3
        gap = reference.first_values(problem) - reference.first_values(problem, policy)
        assert_close(np.asarray(out.regret)[k], gap[0])
        state = agent.observe(state, jlsvi.Episode(*episode))


def test_actions_follow_the_policy_even_from_plain_keys():
    agent, spec = jlsvi.epsilon_greedy(0.4), jlsvi.Spec(1, 5, None, (0, 1), num_states=1)
    state = taught(agent, spec, [([0, 0], [1], [1.0]), ([0, 0], [3], [1.0])])
    policy = np.array([0.08, 0.38, 0.08, 0.38, 0.08])
    assert_close(agent.policy(state, 0, 0), policy)
    actions = jax.vmap(lambda seed: agent.act(state, 0, 0, jax.random.key(seed)))(
        jnp.arange(50_000)
    )
    assert np.abs(np.bincount(actions) / 50_000 - policy).max() < 0.008


@pytest.mark.parametrize(
    ("ties", "expected"),
    [("score", [0, 0.5, 0.5, 0]), ("random", [1 / 3, 1 / 3, 1 / 3, 0]), ("first", [1, 0, 0, 0])],
)
def test_ties(ties, expected):
    # Action 0 was tried and is clipped too; 1 and 2 are untried; rotation adds rounding noise.
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0]
    agent, spec = jlsvi.lsvi_ucb(0.3, 1e-6, ties=ties), jlsvi.Spec(1, 4, rotation[None], (0, 1))
    state = taught(agent, spec, [([0, 0], [0], [0.9]), ([0, 0], [3], [0.1])])
    assert_close(agent.policy(state, 0, 0), expected)


class Constant(jlsvi.Exploration):
    beta: float

    def values(self, fit, width, step):
        return fit + self.beta * width, fit + self.beta * width


def test_a_users_rule_reproduces_lsvi_ucb():
    env = jlsvi.envs.river_swim(3, 4)
    theirs, ours = (
        jlsvi.run(a, env, KEY, 50) for a in (jlsvi.lsvi(Constant(0.3)), jlsvi.lsvi_ucb(0.3))
    )
    np.testing.assert_array_equal(theirs.regret, ours.regret)


class Flagging(Constant):
    kind: str = eqx.field(static=True)

    def odds(self, best, scores, step):
        return best.astype(self.kind)


@pytest.mark.parametrize("kind", ["bool", "int32"])
def test_a_rules_odds_may_be_of_any_type(kind):
    agent, spec = jlsvi.lsvi(Flagging(1.0, kind)), jlsvi.Spec(1, 2, None, (0, 1), num_states=1)
    state = taught(agent, spec, [([0, 0], [0], [0.0])])
    assert np.asarray(agent.policy(state, 0, 0)).tolist() == [0, 1]
    assert agent.act(state, 0, 0, jax.random.key(0)) == 1


class AlwaysLeft(eqx.Module):
    def init(self, spec, capacity):
        return jnp.zeros((), jnp.int32)

    def plan(self, state, key):
        return state

    def act(self, state, h, obs, key):
        return 0

    def policy(self, state, h, obs):
        return jnp.array([1.0, 0.0])

    def observe(self, state, episode):
        return state + 1


def test_a_users_agent_gets_exact_regret():
    out = jlsvi.run(AlwaysLeft(), jlsvi.envs.river_swim(), KEY, 3)
    assert_close(out.regret, np.full(3, 3.3972639591508393 - 0.1), 1e-14)
    assert (int(out.state), int(out.status)) == (3, 0)


def test_a_users_agent_can_compute_with_rewards_while_x64_is_off():
    class Adder(AlwaysLeft):
        def init(self, spec, capacity):
            return spec.reward_range[1] * 0

        def observe(self, state, episode):
            return state + episode.rewards[jnp.argmax(episode.rewards)]

    assert_close(jlsvi.run(Adder(), jlsvi.envs.river_swim(), KEY, 3).state, 0.015, 1e-7)
