"""UCRL-VTR against a NumPy reference, and against its published regret."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
import reference_vtr as reference
from helpers import assert_close, over_seeds

import jlsvi
from jlsvi import envs

KEY = jax.random.key(0)
S, A, H, K = 4, 2, 3, 600


def problem(kind):
    """An environment, its reference kernels and rewards [H, S, A], and the bound B."""
    rng = np.random.default_rng(1)
    steps = (H,) if "by step" in kind else ()
    rewards = rng.random((*steps, S, A))
    options = {"terminal": [S - 1] if "ends" in kind else None, "reward_range": (0, 1)}
    every_step = np.broadcast_to(rewards, (H, S, A))
    if "kernels" in kind:
        kernels = rng.dirichlet(np.full(S, 0.5), (*steps, 3, S, A))
        env = envs.linear_mixture(kernels, [0.2, 0.5, 0.3], rewards, H, **options)
        onward = kernels.reshape(-1, 3, S, A, S) * [1, 1, 1, "ends" not in kind]
        return env, onward, every_step, 1.0
    env = envs.finite(rng.dirichlet(np.ones(S), (*steps, S, A)), rewards, H, **options)
    designs = H - 1 if steps else 1
    return env, reference.tabular_kernels(S, A, designs), every_step, np.sqrt(designs * S * A)


@jax.jit
def planned_q(agent, env, episodes):
    """Q `[K, H, S, A]` before each of the episodes."""

    def one(state, episode):
        state = agent.plan(state, KEY)
        at_step = jax.vmap(agent.q_values, (None, None, 0))
        q = jax.vmap(at_step, (None, 0, None))(state, np.arange(H), np.arange(S))
        return agent.observe(state, episode), q

    return jax.lax.scan(one, agent.init(env.spec, K), episodes)[1]


@functools.cache
def random_episodes(kind):
    """Uniform actions, and the odd truncation. After an episode's end the rest is junk."""
    rng, transitions = np.random.default_rng(2), np.asarray(problem(kind)[0].tables()[0])
    obs, actions = np.zeros((K, H + 1), np.int32), rng.integers(A, size=(K, H), dtype=np.int32)
    for k, h in np.ndindex(K, H):
        totals = np.cumsum(transitions[h, obs[k, h], actions[k, h], :-1])
        obs[k, h + 1] = totals.searchsorted(rng.random())
    terminated = (obs[:, 1:] == S - 1) & ("ends" in kind)
    return jlsvi.Episode(obs, actions, np.zeros((K, H)), terminated, rng.random((K, H)) < 0.1)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("tabular", {}),
        ("tabular, by step, ends", {"beta": 0.3, "ridge": 0.1, "clip": "range"}),
        ("tabular, by step, ends", {"ridge": 0.5}),
        ("kernels, by step, ends", {"ridge": 0.5}),
    ],
)
@pytest.mark.compiles
def test_agrees_with_the_reference_on_the_same_data(kind, options):
    env, kernels, rewards, bound = problem(kind)
    model = reference.Dense(kernels, options.get("ridge", 1.0))
    plain = reference.Agent(model, rewards, bound, K, options.get("beta"), "clip" in options)
    episodes, expected = random_episodes(kind), []
    for obs, actions, _, terminated, truncated in zip(*episodes, strict=True):
        expected.append(plain.plan())
        plain.observe(obs, actions, terminated, truncated)
    expected = np.stack(expected)
    assert np.mean(expected[-1, :-1] < H) > 0.2, "the clip hides the regression"
    assert_close(planned_q(jlsvi.ucrl_vtr(**options), env, episodes), expected, 1e-10)


def test_the_references_two_forms_agree():
    env, kernels, rewards, bound = problem("tabular")
    models = reference.Dense(kernels), reference.Blocks(S, A)
    dense, blocks = (reference.Agent(model, rewards, bound, K) for model in models)
    for agent in (dense, blocks):
        reference.run(agent, np.asarray(env.tables()[0]), K, seed=0)
    assert_close(blocks.plan(), dense.plan())


@pytest.mark.compiles
def test_reproduces_the_published_regret_on_wide_tree():
    out = over_seeds(jlsvi.ucrl_vtr(), envs.wide_tree(), 10_000, 4)
    assert not out.status.any()
    assert np.all(np.abs(out.regret.sum(axis=1) - 103) <= 13)


def test_is_optimistic_and_learns_the_hard_instance():
    agent, env = jlsvi.ucrl_vtr(), envs.hard_mixture(KEY, 3, 3, gap=1 / 6)
    out = jlsvi.run(agent, env, KEY, 3000)
    assert_close(np.abs(out.state.theta)[0], [1, 1 / 6, 1 / 6], 0.05)
    assert np.mean(np.asarray(out.regret)[-500:]) < 0.2 * np.mean(np.asarray(out.regret)[:20])
    assert np.asarray(agent.q_values(out.state, 0, 0)).max() >= np.asarray(jlsvi.optimal_value(env))


def test_any_scale_of_rewards_gives_the_same_play_and_negative_ones_stay_optimistic():
    rng, agent = np.random.default_rng(1), jlsvi.ucrl_vtr()
    transitions, rewards = rng.dirichlet(np.ones(S), (S, A)), rng.random((S, A)) - 0.4
    small, large = (envs.finite(transitions, scale * rewards, H) for scale in (1, 1024))
    first, second = (jlsvi.run(agent, env, KEY, 10_000) for env in (small, large))
    assert_close(second.regret, 1024 * np.asarray(first.regret))
    assert np.mean(np.asarray(first.regret)[-200:]) < np.mean(np.asarray(first.regret)[:200])
    best = np.asarray(agent.q_values(first.state, 0, 0)).max()
    assert np.asarray(jlsvi.optimal_value(small)) <= best < H * rewards.max()


def test_a_horizon_of_one_is_greedy_on_the_known_rewards():
    out = jlsvi.run(jlsvi.ucrl_vtr(), envs.river_swim(3, 1), KEY, 3)
    assert not np.any(out.regret)


def test_ties_follow_the_rule():
    spec = envs.wide_tree().spec
    for ties, expected in [("random", [0.5, 0.5]), ("first", [1, 0])]:
        agent = jlsvi.ucrl_vtr(ties=ties)
        assert_close(agent.policy(agent.init(spec, 10), 0, 0), expected)
    agent = jlsvi.ucrl_vtr(ties="score")
    state = agent.observe(agent.init(spec, 10), jlsvi.Episode([0, 2, 9], [1, 0], [0, 0]))
    state = agent.plan(state, KEY)
    assert_close(agent.q_values(state, 0, 0), [2, 2])
    assert_close(agent.policy(state, 0, 0), [1, 0])


def test_delta_and_norm_bound_set_the_radius():
    agent = jlsvi.ucrl_vtr(ridge=4, delta=0.9, norm_bound=0.25)
    radius = 2 * 0.25 + np.sqrt(2 * np.log(1 / 0.9))
    assert_close(agent.q_values(agent.init(envs.wide_tree().spec), 0, 0), [radius / 2] * 2)
    assert dataclasses.replace(agent, ridge=2).delta == agent.delta


def test_traced_junk_is_flagged_and_not_learned():
    agent = jlsvi.ucrl_vtr()
    state = agent.init(envs.wide_tree().spec, 10)
    junk = jlsvi.Episode(np.array([99, 1, 3]), np.array([0, 0]), np.zeros(2))
    after = jax.jit(lambda episode: agent.observe(state, episode))(junk)
    assert after.status == jlsvi.Status.OUT_OF_RANGE
    np.testing.assert_array_equal(after.gram.root, state.gram.root)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jlsvi.ucrl_vtr(ridge=0), "ridge is 0"),
        (lambda: jlsvi.ucrl_vtr(delta=2), "delta is 2"),
        (lambda: jlsvi.ucrl_vtr(clip="none"), "unknown clip"),
        (lambda: jlsvi.ucrl_vtr().init(envs.wide_tree().spec), "give capacity or delta"),
        (lambda: jlsvi.ucrl_vtr().init(jlsvi.Spec(2, 2, None, (0, 1), num_states=3), 5), "finite"),
        (lambda: jlsvi.run(jlsvi.ucrl_vtr(), envs.river_swim(600), KEY, 5), "3.2 GiB a run"),
        (lambda: jlsvi.ucrl_vtr().plan(None, KEY), "agent.init"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_plan_that_is_not_finite_warns():
    agent = jlsvi.ucrl_vtr(1.0)
    state = agent.init(jlsvi.envs.wide_tree().spec)
    with jax.enable_x64(True):
        state = state._replace(theta=state.theta + np.nan)
    with pytest.warns(RuntimeWarning):
        assert agent.plan(state, jax.random.key(0)).status == jlsvi.Status.NON_FINITE
