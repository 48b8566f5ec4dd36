"""An agent as a guest in someone else's program: its episodes, its dtypes and its mistakes."""

import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close

import jlsvi
from jlsvi import Episode, Status

KEY = jax.random.key(0)
BETA, RIDGE, CAPACITY = 0.5, 1.0, 2
AGENT = jlsvi.lsvi_ucb(BETA, RIDGE, clip="none")
SPEC = jlsvi.Spec(3, 2, lambda x: x[None], (0, 1), obs=np.float32(0))  # ψ(x) = x
NO = np.zeros(3, bool)
GOOD = Episode(np.float32([1, 2, 3, 4]), np.int32([0, 1, 0]), np.float32([1, 0.5, 0]), NO, NO)
FIRST = np.array([True, False, False])

observe_traced = jax.jit(AGENT.observe)


def fresh():
    return AGENT.init(SPEC, CAPACITY)


def fit(state):
    """⟨w, φ⟩ at step 0, for x = 1 and action 0."""
    state = AGENT.plan(state, KEY)
    q, widths = (np.asarray(ask(state, 0, np.float32(1))) for ask in (AGENT.q_values, AGENT.widths))
    return q[0] - BETA * widths[0]


def assert_same_learning(state, other):
    learned = [(s.data.gram, s.data.rewards, s.data.memory) for s in (state, other)]
    chex.assert_trees_all_equal(*learned)


def test_a_terminal_step_backs_up_zero():
    assert_close(fit(AGENT.observe(fresh(), GOOD._replace(terminated=FIRST))), 1 / (1 + RIDGE))


def test_a_truncated_step_backs_up_from_its_last_observation():
    next_value = BETA * 2 / np.sqrt(RIDGE)  # step 1 has no data, so only its bonus at x = 2
    state = AGENT.observe(fresh(), GOOD._replace(truncated=FIRST))
    assert_close(fit(state), (1 + next_value) / (1 + RIDGE))


@pytest.mark.parametrize("observe", [AGENT.observe, observe_traced], ids=["eager", "jit"])
@pytest.mark.parametrize("end", ["terminated", "truncated"])
@pytest.mark.parametrize("padding", [1, -1])
def test_steps_after_the_end_add_nothing(padding, end, observe):
    ended = GOOD._replace(**{end: FIRST})
    junk = ended._replace(
        obs=np.float32([1, 2, np.nan, np.inf]),
        actions=np.int32([0, padding, padding]),
        rewards=np.float32([1, np.nan, 1e9]),
    )
    state = observe(fresh(), junk)
    assert state.status == 0
    assert state.data.memory.sizes.tolist() == [1, 0, 0]
    assert_same_learning(state, AGENT.observe(fresh(), ended))


def test_a_full_replay_sets_status_and_keeps_what_it_has():
    full = AGENT.observe(AGENT.observe(fresh(), GOOD), GOOD)
    assert full.status == 0
    with pytest.warns(RuntimeWarning, match="memory was full"):
        overfull = AGENT.observe(full, GOOD._replace(obs=-GOOD.obs))
    assert overfull.status == Status.REPLAY_FULL
    assert AGENT.plan(overfull, KEY).status == Status.REPLAY_FULL
    assert_same_learning(overfull, full)


@pytest.mark.parametrize("action", [-1, 2])
def test_an_action_out_of_range_is_an_error_or_a_status(action):
    bad = GOOD._replace(actions=np.int32([0, action, 0]))
    with pytest.raises(ValueError, match=rf"actions\[1\] is {action}, but must be .* 0 to 1"):
        AGENT.observe(fresh(), bad)
    state = observe_traced(fresh(), bad)
    assert state.status == Status.OUT_OF_RANGE
    assert state.data.memory.sizes.tolist() == [1, 0, 1]


def test_continuous_actions_are_refused():
    bad = GOOD._replace(actions=np.float32([0, 0.5, 0]))
    for observe in (AGENT.observe, observe_traced):
        with pytest.raises(ValueError, match=r"actions.* integer"):
            observe(fresh(), bad)


@pytest.mark.parametrize("reward", [-0.01, 1.01])
def test_a_reward_outside_its_range_sets_status(reward):
    bad = GOOD._replace(rewards=np.float32([0, reward, 0]))
    assert observe_traced(fresh(), bad).status == Status.REWARD_RANGE
    with pytest.warns(RuntimeWarning, match="outside reward_range"):
        assert AGENT.observe(fresh(), bad).status == Status.REWARD_RANGE


def test_a_broken_observation_sets_status():
    bad = GOOD._replace(obs=np.float32([1, np.nan, 3, 4]))
    assert observe_traced(fresh(), bad).status == Status.NON_FINITE


@pytest.mark.parametrize("features", [lambda x: x, lambda x, a: jnp.zeros((2, 2))])
def test_features_of_the_wrong_shape_are_refused(features):
    with pytest.raises(ValueError, match="must return a vector"):
        jlsvi.Spec(3, 2, features, (0, 1), obs=0.0)


def test_an_observation_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"obs has shape \(2,\)"):
        AGENT.act(fresh(), 0, np.zeros(2), KEY)


def test_a_state_that_arrives_as_float32_is_refused():
    through_numpy = jax.device_get(fresh())
    for use in (lambda s: AGENT.plan(s, KEY), lambda s: observe_traced(s, GOOD)):
        with pytest.raises(ValueError, match="holds float32 but the agent is float64"):
            use(through_numpy)


def test_the_state_stays_float64_and_the_host_float32():
    def host(state, obs):
        def one_step(carry, h):
            state, obs = carry
            action = AGENT.act(AGENT.plan(state, KEY), h, obs, KEY)
            next_obs, reward = obs / 3 + action, jnp.cos(obs) ** 2
            state = AGENT.observe_steps(state, h, obs, action, reward, next_obs, False)
            return (state, next_obs), (action, reward, jnp.zeros(()))

        return jax.lax.scan(one_step, (state, obs), jnp.arange(3))

    (state, obs), seen = jax.vmap(jax.jit(host), (None, 0))(fresh(), jnp.array([0.1, 0.7]))
    assert [x.dtype.name for x in (obs, *seen)] == ["float32", "int32", "float32", "float32"]
    learned = jax.tree.leaves((state.data.gram, state.data.rewards, state.data.memory, state.plan))
    assert {x.dtype.name for x in learned if x.dtype.kind == "f"} == {"float64"}
    # The product of two float32 numbers is exact only in float64.
    paid = np.float64(np.float32([0.1, 0.7])) * np.asarray(seen[1])[:, 0]
    np.testing.assert_array_equal(np.asarray(state.data.rewards)[:, 0].sum(axis=(1, 2)), paid)


def test_settings_survive_a_run_and_an_exception(x64):
    class Fails(jlsvi.Exploration):
        def weights(self, regression, step):
            raise RuntimeError(f"x64 is {jax.config.jax_enable_x64}")

    def psi(x):
        seen.add(jax.config.jax_enable_x64)
        return x

    before, seen = dict(jax.config.values), set()
    env = jlsvi.envs.point_mass(2, features=psi)
    jax.eval_shape(lambda: jlsvi.run(AGENT, env, KEY, 2))
    assert jax.config.values == before
    assert seen == {x64}  # the host's own function runs with the host's setting
    with pytest.raises(RuntimeError, match="x64 is True"):
        jlsvi.run(jlsvi.lsvi(Fails()), env, KEY, 2)
    assert jax.config.values == before
    assert jnp.zeros(()).dtype == (np.float64 if x64 else np.float32)


@pytest.mark.slow
def test_importing_changes_no_setting_and_loads_nothing_heavy():
    program = """
import sys, jax
before = dict(jax.config.values)
import jlsvi
assert before.items() <= jax.config.values.items()
heavy = {"flax", "gymnasium", "gymnax", "matplotlib", "optax", "pandas", "rich", "typer", "xarray"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 2)  # refused once anything has started a back end
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
