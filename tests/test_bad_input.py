"""Bad input gets one clear line before any compiling, or a status where only run time can tell."""

import sys

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close

import jlsvi
from jlsvi import Episode, Status, envs

KEY = jax.random.key(0)
P, R = np.full((2, 3, 2), 0.5), np.zeros((2, 3))
TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi"))


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: envs.finite(changed(P, (1, 2, 0), 0.4), R, 2),
            r"sum of transitions\[1, 2\] is 0.9",
        ),
        (lambda: envs.finite(changed(P, (0, 0), [-1, 2]), R, 2), r"transitions\[0, 0, 0\] is -1"),
        (lambda: envs.finite(P, changed(R, (1, 0), np.nan), 2), r"rewards\[1, 0\] is nan"),
        (lambda: envs.finite(P, R.T, 2), r"rewards has shape \(3, 2\), but must be \[S,A\]"),
        (lambda: envs.finite(P[..., :1], R, 2), "transitions has shape"),
        (lambda: envs.finite([[[1], [1, 0]]], R, 2), "transitions is ragged"),
        (lambda: envs.finite(P, R.astype(str), 2), "rewards must hold real numbers"),
        (lambda: envs.finite(P, R, 0), "horizon must be an integer of at least 1"),
        (lambda: envs.finite(P, R, 2, features=np.ones((3, 3, 4))), "features has shape"),
        (lambda: envs.finite(P, R, 2, start=2), "start is 2, but must be an integer from 0 to 1"),
        (lambda: envs.finite(P, R, 2, start=[0.5, 0.6]), "sum of start is 1.1"),
        (lambda: envs.finite(P, R, 2, terminal=[0]), "start includes a terminal state"),
        (lambda: envs.finite(P, R, 2, reward_noise=-1), "reward_noise is -1"),
        (lambda: envs.finite(P, R, 2, reward_range=(1, 2)), "reward_range must cover"),
        (lambda: envs.finite(P, R, 2, max_successors=1), "the transitions need 2"),
        (lambda: envs.deep_sea(50_000, KEY), "lower size"),
        (lambda: envs.random_linear(0), "key must be one key"),
        (lambda: jlsvi.lsvi_ucb(ridge=0), "ridge is 0, but must be positive"),
        (lambda: jlsvi.lsvi_ucb(-1), "beta is -1, but must be zero or more"),
        (lambda: jlsvi.lsvi_ucb(np.nan), "beta is nan"),
        (lambda: jlsvi.lsvi_ucb([0.1, 0.2]), "beta must be one number"),
        (lambda: jlsvi.lsvi_ucb(clip="rang"), "unknown clip 'rang' .did you mean 'range'"),
        (lambda: jlsvi.lsvi_ucb(switch=0.5), "switch is 0.5, but must be at least 1"),
        (lambda: jlsvi.lsvi_ucb(discount=2), "discount is 2"),
        (lambda: jlsvi.lsvi_ucb(dtype="float16"), "unknown dtype"),
        (lambda: jlsvi.lsvi(lambda fit: fit), "subclass of jlsvi.Exploration"),
        (lambda: jlsvi.Spec(2, 2, None, (0, 1)), "one-hot features need num_states"),
        (lambda: jlsvi.Spec(2, 2, None, (1, 0), num_states=2), "put the lowest first"),
        (lambda: envs.from_gymnasium("FrozenLak-v1", 5), "gymnasium cannot make"),
        (lambda: envs.from_gymnasium("CartPole-v1", 5), "has no transition table"),
        (lambda: envs.from_gymnasium(TAXI, 5, fickle_passenger=True), "fickle_passenger=False"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert "\n" not in str(caught.value)


def test_bad_runs_are_refused_before_compiling(compilations):
    agent, env = jlsvi.lsvi_ucb(), envs.finite(P.tolist(), R.astype(int), np.int64(2))
    compilations.clear()
    for arguments, message in [
        ((agent, env, 0, 5), "key must be one key"),
        ((agent, env, KEY, 5.5), "episodes must be an integer"),
        ((env, agent, KEY, 5), "env must be an environment"),
        ((jlsvi.lsvi_ucb, env, KEY, 5), "agent has no method init"),
    ]:
        with pytest.raises(ValueError, match=message):
            jlsvi.run(*arguments)
    assert compilations == []


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'jlsvi\[gymnasium\]'"):
        envs.from_gymnasium("FrozenLake-v1", 5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": np.array([{}], object), "horizon": 2}, "features in .* is pickled"),
        ({"horizn": 2}, "did you mean 'horizon'"),
        ({}, "has no horizon"),
        ({"horizon": 2, "notes": 0}, "unknown array 'notes'.* save the file without it"),
        ({"horizon": 2, "Rewards": R}, "holds rewards twice"),
    ],
)
def test_bad_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "mdp.npz", transitions=P, rewards=R, **arrays)
    with pytest.raises(ValueError, match=message):
        envs.from_npz(tmp_path / "mdp.npz")


@pytest.mark.parametrize(
    ("episode", "message", "bit"),
    [
        (Episode([0, 1, 0], [0, 3], [0.0, 0.0]), r"actions\[1\] is 3", Status.OUT_OF_RANGE),
        (Episode([0, 1, -1], [0, 1], [0.0, 0.0]), r"obs\[2\] is -1", Status.OUT_OF_RANGE),
        (Episode([0, 1, 0], [0, 1], [0.0, np.nan]), r"rewards\[1\] is nan", Status.NON_FINITE),
    ],
)
def test_bad_episodes_raise_or_under_jit_set_the_status(episode, message, bit):
    agent = jlsvi.lsvi_ucb(1.0, 1.0)
    state = agent.init(jlsvi.Spec(2, 3, None, (0, 1), num_states=2))
    with pytest.raises(ValueError, match=message):
        agent.observe(state, episode)
    state = jax.jit(agent.observe)(state, Episode(*map(jnp.asarray, episode[:3])))
    assert int(state.status) == bit
    assert_close(agent.widths(agent.plan(state, KEY), 1, 1), np.ones(3))


def test_one_successor_too_many_sets_the_status():
    agent = jlsvi.lsvi_ucb()
    state = agent.init(jlsvi.Spec(1, 1, None, (0, 1), num_states=9, max_successors=2))
    for reached in 4, 0, 4:
        state = agent.observe(state, Episode([1, reached], [0], [0]))
        assert int(state.status) == 0
    with pytest.warns(RuntimeWarning, match="too many successors"):
        assert agent.observe(state, Episode([1, 5], [0], [0])).status == Status.SUCCESSORS_FULL


@pytest.mark.compiles
def test_an_overflow_marks_only_its_own_run():
    env = envs.random_linear(KEY, 5, 2, 3, 3)

    def run(beta):
        return jlsvi.run(jlsvi.lsvi_ucb(beta), env, KEY, 10, regret=False)

    out = jax.vmap(run)(jnp.array([0.5, jnp.inf, jnp.nan]))
    assert np.asarray(out.status).tolist() == [0, Status.NON_FINITE, Status.NON_FINITE]
    assert_close(np.asarray(out.returns)[0], run(0.5).returns)


@pytest.mark.parametrize(
    ("maker", "user"),
    [
        (jlsvi.epsilon_greedy(), jlsvi.lsvi_ucb(0.3)),
        (jlsvi.lsvi_ucb(0.3), jlsvi.lsvi_ucb()),
        (jlsvi.lsvi_ucb(0.3), jlsvi.lsvi_ucb(0.3, shared=True)),
        (jlsvi.lsvi_phe(draws=4), jlsvi.lsvi_phe(draws=2)),
    ],
)
def test_another_agents_state_is_refused(maker, user):
    env = envs.finite(P, R, 2)
    with pytest.raises(ValueError, match="made by another kind of agent"):
        jlsvi.run(user, env, KEY, 2, state=maker.init(env.spec))


def test_run_and_act_name_what_does_not_fit():
    agent, env = jlsvi.lsvi_ucb(), envs.finite(P, R, 2)
    state = agent.init(env.spec)
    with pytest.raises(ValueError, match="the state holds float32"):
        jlsvi.run(agent, env, KEY, 2, state=jax.device_get(state))
    with pytest.raises(ValueError, match=r"state is for \(H, S, A\) = \(2, 2, 3\)"):
        jlsvi.run(agent, envs.river_swim(3, 2), KEY, 2, state=state)
    with pytest.raises(ValueError, match="key must be one key"):
        agent.act(agent.plan(state, KEY), 0, 0, jax.random.split(KEY))
    with pytest.raises(ValueError, match="Table of a problem with other sizes"):
        envs.river_swim(features=envs.finite(P, R, 2, features=P).spec.features)


def test_known_bad_states_are_flagged_when_the_flags_are_traced():
    agent = jlsvi.lsvi_ucb()
    state = agent.init(jlsvi.Spec(2, 3, None, (0, 1), num_states=2))
    observe = jax.jit(lambda flags: agent.observe(state, Episode([0, 9, 9], [0, 0], [0, 0], flags)))
    assert int(observe(np.zeros(2, bool)).status) == Status.OUT_OF_RANGE


def test_lists_are_arrays():
    agent = jlsvi.lsvi_ucb(0.0, 1.0)
    state = agent.init(jlsvi.Spec(1, 1, lambda x: x, (0, 1), obs=[0.0, 0.0]), 1)
    state = jax.jit(agent.observe)(state, Episode([[0.0, 1.0], [0.0, 0.0]], [0], [1.0]))
    assert_close(agent.q_values(agent.plan(state, KEY), 0, [0.0, 1.0]), [0.5])


@pytest.mark.parametrize("text", ["a", np.str_("a"), np.bytes_(b"a")])
def test_text_in_an_agent_is_named(text):
    agent, env = eqx.tree_at(lambda x: x.discount, jlsvi.lsvi_ucb(), text), envs.finite(P, R, 2)
    with pytest.raises(ValueError, match="agent must be a pytree of arrays"):
        jlsvi.run(agent, env, KEY, 2)
    with pytest.raises(ValueError, match="must be a pytree of arrays"):
        jlsvi.sweep(agent, env, episodes=2, seeds=1)


def test_no_action_is_chosen_for_an_observation_that_is_not_finite():
    agent, spec = jlsvi.lsvi_ucb(1.0), jlsvi.Spec(1, 2, lambda x: x[:1], (0, 1), obs=np.ones(2))
    state = agent.plan(agent.init(spec, 1), KEY)
    assert agent.act(state, 0, [1.0, np.nan], KEY) in (0, 1)
    with pytest.raises(ValueError, match="obs is not finite"):
        agent.act(state, 0, [np.nan, 1.0], KEY)
