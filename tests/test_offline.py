"""Fitting logged episodes, and PEVI."""

import functools

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of, table, taught

import jlsvi
from jlsvi import Episode


def logged(problem, count=40):
    cuts = np.random.default_rng(0).random((count, len(problem.rewards))) < 0.1
    episodes = reference.random_episodes(problem, count, 1)
    return [Episode(*episode, cut) for episode, cut in zip(episodes, cuts, strict=True)]


def spec_of(form):
    dim = None if "one-hot" in form else 3
    problem = reference.random_problem(
        0, 8, 2, dim, 3, successors=2, ends=True, varies=form == "dense"
    )
    if form in ("dense", "one-hot", "sparse one-hot"):
        return problem, env_of(problem, max_successors=2 if "sparse" in form else None).spec
    psi = jnp.asarray(problem.features[0, :, 0], jnp.float32)
    states = {"obs": np.int32(0)} if "replay" in form else {"num_states": 8}
    return problem, jlsvi.Spec(3, 2, lambda x: psi[x], (0, 1), **states)


@pytest.mark.parametrize(
    ("form", "shared"),
    [("dense", False), ("one-hot", True), ("sparse one-hot", False), ("block", False),
     ("block replay", False), ("block replay", True)],
)  # fmt: skip
@pytest.mark.compiles
def test_fit_equals_observing_one_by_one_and_carries_on(form, shared):
    problem, spec = spec_of(form)
    episodes, agent = logged(problem), jlsvi.lsvi_ucb(ridge=1e-3, shared=shared)
    everywhere, key = np.arange(8, dtype=np.int32), jax.random.key(0)
    online = taught(agent, spec, episodes[:30], capacity=40)
    offline = jlsvi.fit(agent, spec, episodes[:30], capacity=40)
    assert_close(offline.data.gram.log_det, online.data.gram.log_det)
    for episode in episodes[30:]:
        assert_close(*(table(agent, x, "scores", everywhere) for x in (offline, online)))
        online, offline = (agent.plan(agent.observe(x, episode), key) for x in (online, offline))
    assert (int(offline.episodes), int(offline.status)) == (40, 0)


@pytest.mark.parametrize(
    ("form", "make"),
    [("dense", jlsvi.lmc_lsvi), ("block", functools.partial(jlsvi.lsvi_ucb, shared=True))],
)
@pytest.mark.compiles
def test_a_log_that_repeats_every_state_and_action_is_pooled_without_loss(form, make):
    problem, spec = spec_of(form)
    episodes, agent = logged(problem, 60), make(ridge=1e-3)

    def sums(state):
        data = state.data
        solved = jax.vmap(lambda gram, rewards: gram.solve(rewards))(data.gram, data.rewards)
        return solved, data.gram.log_det, data.squares, data.counts, data.matrix, data.memory

    states = jlsvi.fit(agent, spec, episodes), taught(agent, spec, episodes)
    with jax.enable_x64(True):
        chex.assert_trees_all_close(*map(sums, states), rtol=1e-9, atol=1e-9)


@pytest.mark.compiles
def test_fit_is_exact_on_rank_deficient_features_at_the_default_ridge():
    problem = reference.random_problem(1, 3, 2, 9, 2)
    episodes, ridge = logged(problem, 300), reference.default_ridge(problem.features)
    agent = jlsvi.pevi(0.5)
    expected, scores = reference.lsvi(problem, episodes, -0.5, ridge)
    assert np.mean(expected == scores) > 0.5
    assert_close(table(agent, jlsvi.fit(agent, env_of(problem).spec, episodes)), expected)


@pytest.mark.compiles
def test_fit_gives_langevin_its_matrix():
    problem, spec = spec_of("dense")
    episodes, agent = logged(problem), jlsvi.lmc_lsvi()
    assert_close(
        jlsvi.fit(agent, spec, episodes).data.matrix, taught(agent, spec, episodes).data.matrix
    )


def test_fit_feeds_any_other_agent_one_by_one():
    class Adder(eqx.Module):
        def init(self, spec, capacity):
            return jnp.zeros((), jnp.int32)

        def plan(self, state, key):
            return -state

        def observe(self, state, episode):
            return state + episode.actions[0]

    problem, spec = spec_of("dense")
    episodes = logged(problem)
    assert jlsvi.fit(Adder(), spec, episodes) == -sum(e.actions[0] for e in episodes)


@pytest.mark.compiles
def test_pevi_is_a_lower_bound_and_beats_the_plain_fit_on_poor_coverage():
    # One good action is logged often, and nine worse, noisy ones hardly ever.
    means = np.array([[0.6] + [0.3] * 9])
    env = jlsvi.envs.finite(np.ones((1, 10, 1)), means, 4, reward_noise=0.4, reward_range=(0, 1))
    values = {"pevi": [], "plain": []}
    for seed in range(20):
        rng = np.random.default_rng(seed)
        actions = rng.choice(10, (200, 4), p=[0.91] + [0.01] * 9)
        log = Episode(np.zeros((200, 5), int), actions, rng.normal(means[0, actions], 0.4))
        for name, agent in ("plain", jlsvi.pevi(0.0)), ("pevi", jlsvi.pevi()):
            state = jlsvi.fit(agent, env.spec, log)
            values[name].append(float(jlsvi.policy_value(agent, state, env)))
        assert np.max(np.asarray(agent.q_values(state, 0, 0))) <= values["pevi"][-1]
    assert np.mean(values["pevi"]) > 2.2
    assert np.mean(values["plain"]) < 1.6


@pytest.mark.compiles
def test_run_carries_on_from_a_fit():
    env, agent, key = jlsvi.envs.river_swim(3, 4), jlsvi.lsvi_ucb(), jax.random.key(0)
    first = jlsvi.run(agent, env, key, 200, record=True)
    state = jlsvi.fit(agent, env.spec, first.episodes)
    warm = jlsvi.run(agent, env, key, 200, state=state)
    assert int(warm.state.episodes) == 400
    assert np.asarray(warm.regret).sum() < 0.3 * np.asarray(first.regret).sum()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("rewards", [0, np.nan, 0], "episode 2, step 1: rewards is nan"),
        (
            "actions",
            [0, 0, 2],
            "episode 2, step 2: actions is 2, but must be an integer from 0 to 1",
        ),
        ("actions", [0.5, 0, 0], "episode 2, step 0: actions is 0.5"),
        ("obs", [0, -1, 0, 0], "episode 2, step 1: obs is -1"),
        ("obs", [0, 1, 0], r"episode 2: obs has shape \(3,\), but must have \(4,\)"),
        ("rewards", [0, [0, 1], 0], "episode 2: rewards has shape ragged"),
    ],
)
def test_bad_logs_are_refused_by_episode(field, value, message):
    spec = jlsvi.Spec(3, 2, None, (0, 1), num_states=2)
    episodes = [Episode([0, 1, 0, 1], [0, 1, 1], [0, 1, 0.5])] * 4
    episodes[2] = episodes[2]._replace(**{field: value})
    by_field = Episode(*list(zip(*episodes, strict=True))[:3])
    for log in episodes, by_field:
        with pytest.raises(ValueError, match=message):
            jlsvi.fit(jlsvi.pevi(), spec, log)


FLAGGED = Episode([0, 1, 0, 1], [0, 1, 1], [1.0, 1.0, 1.0], np.zeros(3), np.zeros(3))


@pytest.mark.parametrize("value", [np.nan, 0.5, 2, -1])
@pytest.mark.parametrize("flag", ["terminated", "truncated"])
@pytest.mark.compiles
def test_an_episodes_flag_that_is_not_true_or_false_is_refused(flag, value):
    spec, agent = jlsvi.Spec(3, 2, None, (0, 1), num_states=2), jlsvi.pevi(0.0, 1.0)
    bad, fresh = FLAGGED._replace(**{flag: np.array([0.0, value, 0])}), agent.init(spec)
    with pytest.raises(ValueError, match=f"episode 1, step 1: {flag} is .* true or false"):
        jlsvi.fit(agent, spec, [FLAGGED, bad])
    with pytest.raises(ValueError, match=rf"{flag}\[1\] is .* true or false"):
        agent.observe(fresh, bad)
    traced = agent.plan(jax.jit(type(agent).observe)(agent, fresh, bad), jax.random.key(0))
    assert jlsvi.Status.OUT_OF_RANGE in jlsvi.Status(int(traced.status))
    first_step = FLAGGED._replace(truncated=[1, np.nan, np.nan])
    assert_close(table(agent, traced), table(agent, taught(agent, spec, [first_step])))


@pytest.mark.parametrize("value", [np.nan, 0.5])
@pytest.mark.parametrize("flag", ["terminated", "mask"])
@pytest.mark.compiles
def test_a_loose_steps_flag_that_is_not_true_or_false_is_refused(flag, value):
    spec, agent = jlsvi.Spec(3, 2, None, (0, 1), num_states=2), jlsvi.pevi(0.0, 1.0)
    flags = {"terminated": np.array([1, 1, np.nan]), "mask": np.array([1.0, 1, 0])}

    def observed(flags):
        zeros, actions = np.zeros(3, int), np.array([0, 1, 1])
        return agent.observe_steps(agent.init(spec), 0, zeros, actions, zeros + 1, zeros, **flags)

    assert [int(step(flags).status) for step in (observed, jax.jit(observed))] == [0, 0]
    flags[flag][1] = value
    with pytest.raises(ValueError, match=rf"{flag}\[1\] is .* true or false"):
        observed(flags)
    with pytest.raises(ValueError, match=f"{flag} must hold booleans"):
        observed(flags | {flag: ["False"] * 3})
    state = agent.plan(jax.jit(observed)(flags), jax.random.key(0))
    assert jlsvi.Status.OUT_OF_RANGE in jlsvi.Status(int(state.status))
    assert_close(agent.q_values(state, 0, 0), [0.5, 0])


def test_junk_after_an_episodes_end_is_ignored():
    spec, agent = jlsvi.Spec(3, 2, None, (0, 1), num_states=2), jlsvi.pevi(0.0, 1.0)
    junk = Episode([0, -1, -1, -1], [1, -1, -1], [1, np.nan, np.nan], [True, False, False])
    for state in jlsvi.fit(agent, spec, [junk]), taught(agent, spec, [junk]):
        assert_close(agent.q_values(state, 0, 0), [0, 0.5])
        assert int(state.status) == 0
