"""Bounded memory, and stationary agents."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of, over_seeds, table, taught
from reference_relatives import discounted_q

import jlsvi
from jlsvi import envs

KEY = jax.random.key(0)


def affine(x):
    return jnp.stack([jnp.ones_like(x), x])


def walks(count, horizon, actions):
    rng = np.random.default_rng(0)
    obs = np.float32(rng.uniform(-1, 1, (count, horizon + 1)))
    obs[:, 1:] = obs[:, 1:] / 2 + obs[:, :-1] / 2
    taken = rng.integers(actions, size=(count, horizon))
    rewards = (obs[:, :-1] * (1 - taken) + rng.uniform(size=taken.shape)) / 2
    return jlsvi.Episode(obs, taken, rewards, rng.random(taken.shape) < 0.1)


PROBES = np.float32([-0.8, 0.1, 0.6])


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.compiles
def test_a_bounded_memory_is_exact_until_it_is_full(shared):
    spec, log = jlsvi.Spec(3, 2, affine, (-1, 1), obs=np.float32(0)), walks(12, 3, 2)
    exact, bounded = (jlsvi.lsvi_ucb(shared=shared, memory=m) for m in (None, 36 if shared else 12))
    scores = [
        table(agent, taught(agent, spec, zip(*log[:4], strict=True), 12), "scores", PROBES)
        for agent in (exact, bounded)
    ]
    assert_close(*scores)


class Spreads(jlsvi.Exploration):
    @property
    def needs_residuals(self):
        return True

    def initial_notes(self, weights):
        return 0.0

    def weights(self, regression, step):
        return regression.solutions, regression.spread

    def values(self, fit, width, step):
        return fit, fit + step.notes * width


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.compiles
def test_merging_keeps_linear_values_and_their_residuals_exact(shared):
    spec, log = jlsvi.Spec(3, 1, affine, (-1, 1), obs=np.float32(0)), walks(100, 3, 1)
    exact, bounded = (
        jlsvi.lsvi(Spreads(), 0.1, shared=shared, clip="none", memory=m) for m in (None, 9)
    )
    expected = table(exact, jlsvi.fit(exact, spec, log), "scores", PROBES)
    for state in taught(bounded, spec, zip(*log[:4], strict=True)), jlsvi.fit(bounded, spec, log):
        assert_close(table(bounded, state, "scores", PROBES), expected, 1e-6)
        chex.assert_trees_all_equal_shapes_and_dtypes(state, bounded.init(spec))


@pytest.mark.compiles
def test_a_bounded_run_does_not_depend_on_its_batch(x64):
    problem = reference.random_problem(0, 40, 2, 3, 3, ends=True)
    agent, env = jlsvi.lsvi_ucb(0.3, memory=8), env_of(problem)
    together = over_seeds(agent, env, 60, 3)
    assert_close(jlsvi.run(agent, env, jax.random.key(2), 60).regret, together.regret[2])


def empirical_model(rows, states, actions):
    _, x, a, _, y, ended = rows.T.astype(int)
    visits, flows, paid = (
        np.zeros((states, actions)),
        np.zeros((states, actions, states)),
        np.zeros((states, actions)),
    )
    np.add.at(visits, (x, a), 1)
    np.add.at(flows, (x, a, y), 1 - ended)
    np.add.at(paid, (x, a), rows[:, 3])
    return flows / np.maximum(visits, 1)[..., None], paid / np.maximum(visits, 1)


@pytest.mark.parametrize("form", ["one-hot", "replay", "bounded"])
@pytest.mark.compiles
def test_a_stationary_agent_reaches_the_empirical_models_values(form):
    problem = reference.with_masks(reference.random_problem(0, 5, 3, None, 4, ends=True), 0)
    episodes, allowed = reference.random_episodes(problem, 60, 0), problem.allowed[0]
    model = empirical_model(reference.transitions_of(episodes), 5, 3)
    expected = np.where(allowed, discounted_q(*model, 0.9, allowed=allowed), -np.inf)[:4]
    spec = env_of(problem).spec
    if form != "one-hot":
        sizes = 4, 3, lambda x: jax.nn.one_hot(x, 5), (0, 1)
        spec = jlsvi.Spec(*sizes, obs=np.int32(0), allowed=lambda x: jnp.asarray(allowed)[x])
    memory = 16 if form == "bounded" else None  # merging equal states loses nothing
    agent = jlsvi.lsvi_ucb(0.0, 1e-9, stationary=True, discount=0.9, memory=memory)
    state = jlsvi.fit(agent, spec, [jlsvi.Episode(*episode) for episode in episodes])
    assert_close([agent.q_values(state, 99, np.int32(x)) for x in range(4)], expected, 1e-6)


@pytest.mark.parametrize("states", [4, 300])
@pytest.mark.compiles
def test_endless_values_are_exact(states):
    problem = reference.random_problem(1, states, 2, None, 2, successors=2)
    env, agent = (
        env_of(problem, features=None),
        jlsvi.epsilon_greedy(0.2, stationary=True, discount=0.8),
    )
    model = problem.transitions[0], problem.rewards[0], 0.8
    best = discounted_q(*model)[0].max()
    assert_close(jlsvi.optimal_value(env, discount=0.8), best)
    state = jlsvi.run(agent, env, KEY, 10, regret=False).state
    planned = agent.plan(state, KEY)
    policy = table(agent, planned, "policy")[0]
    value = policy[0] @ discounted_q(*model, policy)[0]
    assert_close(jlsvi.policy_value(agent, planned, env), value)
    assert_close(jlsvi.run(agent, env, KEY, 1, state=state).regret, [best - value])


def test_values_that_do_not_settle_are_reported():
    # w ← 2γw, the classic divergence of fitted value iteration.
    spec = jlsvi.Spec(1, 1, np.array([[[1.0]], [[2.0]]]), (0, 1))
    agent = jlsvi.lsvi_ucb(0.0, stationary=True, discount=0.6, clip="none")
    with pytest.warns(RuntimeWarning, match="did not settle"):
        jlsvi.fit(agent, spec, [jlsvi.Episode([0, 1], [0], [1.0])])


def test_what_cannot_be_stationary_is_refused():
    with pytest.raises(ValueError, match="discount is 1, but must be below 1"):
        jlsvi.lsvi_ucb(stationary=True)
    with pytest.raises(ValueError, match="depend on the step"):
        jlsvi.lsvi_ucb(stationary=True, discount=0.9).init(envs.combination_lock().spec)


@pytest.mark.slow
def test_a_stationary_agent_learns_a_river_that_never_resets():
    agent, env = jlsvi.lsvi_ucb(stationary=True, discount=0.95), envs.river_swim(horizon=10)

    def stretch(carry, key):
        state = agent.plan(carry[0], key)

        def one_step(x, key):
            act_key, step_key = jax.random.split(key)
            action = agent.act(state, 0, x, act_key)
            _, following, reward, *_ = env.step(x, 0, action, step_key)
            return following, (x, action, reward, following)

        x, steps = jax.lax.scan(one_step, carry[1], jax.random.split(key, 10))
        return (agent.observe_steps(state, 1000, *steps, np.zeros(10, bool)), x), steps[2]

    def rewards(key):
        start = agent.init(env.spec), jnp.zeros((), np.int32)
        return jax.lax.scan(stretch, start, jax.random.split(key, 600))[1]

    late = np.asarray(jax.jit(jax.vmap(rewards))(jax.random.split(KEY, 32)))[:, 300:]
    assert late.mean(axis=(1, 2)).min() > 0.35  # swimming right for ever earns 0.43 a step


def test_a_regression_refuses_more_than_it_can_count():
    agent, spec = jlsvi.lsvi_ucb(stationary=True, discount=0.9), envs.river_swim(3, 4).spec
    state, steps = agent.init(spec), (0, [0, 0], [0, 0], [1.0, 1.0], [1, 1], False)
    state = state._replace(data=state.data._replace(counts=jnp.array([2**31 - 4], np.int32)))
    state = agent.observe_steps(state, *steps)
    with pytest.warns(RuntimeWarning, match="2.1 billion") as caught:
        state = agent.observe_steps(state, *steps)
    assert caught[0].filename == __file__
    assert (int(state.status), int(state.data.counts[0])) == (jlsvi.Status.COUNT_FULL, 2**31 - 2)
    assert np.isfinite(agent.q_values(agent.plan(state, KEY), 0, 0)).all()
    for _ in range(2):  # one at a time, too
        state = agent.observe_steps(state, 0, 0, 0, 1.0, 1, False)
    assert int(state.data.counts[0]) == 2**31 - 1


@pytest.mark.parametrize("flag", [True, np.False_, 1, jnp.array(True)])
def test_one_flag_may_stand_for_all_steps(flag):
    agent = jlsvi.lsvi_ucb(stationary=True, discount=0.9)
    steps = agent.init(envs.river_swim(3, 4).spec), 0, [0, 0], [0, 0], [1.0, 1.0], [1, 1]
    each = agent.observe_steps(*steps, np.full(2, flag))
    chex.assert_trees_all_equal(jlsvi.pack(agent.observe_steps(*steps, flag)), jlsvi.pack(each))


def test_a_ridge_that_grows_makes_a_plan_due():
    agent, spec = jlsvi.lsvi_ucb(switch=2.0), jlsvi.Spec(1, 1, lambda x: x, (0, 1), obs=np.ones(8))
    state, obs = agent.init(spec, 200), np.random.default_rng(0).normal(size=(100, 8))
    for some in obs, np.full((1, 8), 30.0):
        zeros = np.zeros(len(some), int)
        state = agent.plan(agent.observe_steps(state, 0, some, zeros, zeros, some, False), KEY)
    assert int(state.plans) == 2


@pytest.mark.slow
def test_a_memory_smaller_than_its_features_still_learns():
    env = envs.continuous_linear(KEY, nodes=64)
    out = jlsvi.run(jlsvi.lsvi_ucb(memory=16), env, jax.random.key(5), 3000)
    assert np.sum(np.asarray(out.regret)) < 20
