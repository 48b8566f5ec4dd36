"""States that are handed from one call to another, and agents that others have wrapped."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close

import jlsvi
from jlsvi import Status, envs

KEY = jax.random.key(0)


class Wrapper(eqx.Module):
    inner: jlsvi.LSVI

    def init(self, spec, capacity):
        return {"inner": self.inner.init(spec, capacity)}

    def plan(self, state, key):
        return {"inner": self.inner.plan(state["inner"], key)}

    def act(self, state, h, obs, key):
        return self.inner.act(state["inner"], h, obs, key)

    def policy(self, state, h, obs):
        return self.inner.policy(state["inner"], h, obs)

    def observe(self, state, episode):
        return {"inner": self.inner.observe(state["inner"], episode)}


@pytest.mark.parametrize(
    "agent",
    [jlsvi.rlsvi(), jlsvi.ucrl_vtr(1.0), Wrapper(jlsvi.lsvi_ucb())],
    ids=["lsvi", "vtr", "wrapped"],
)
@pytest.mark.compiles
def test_two_runs_in_a_row_equal_one(agent):
    env = envs.river_swim(3, 4)
    second = jlsvi.run(agent, env, KEY, 12, state=jlsvi.run(agent, env, KEY, 12).state)
    whole = jlsvi.run(agent, env, KEY, 24)
    assert_close(second.returns, np.asarray(whole.returns)[12:])
    assert_close(second.regret, np.asarray(whole.regret)[12:])


def linear(seed):
    return envs.random_linear(jax.random.key(seed), 5, 2, 3, 2)


@pytest.mark.parametrize(
    ("options", "make_env", "message"),
    [
        ({}, lambda: linear(1), "other features"),
        ({}, lambda: envs.river_swim(5, 2), "other features"),
        ({"ridge": 0.2}, lambda: linear(0), "another ridge"),
        ({"ridge": None}, lambda: linear(0), "another ridge"),
        ({"shared": True}, lambda: linear(0), "another kind of agent"),
    ],
)
def test_a_state_made_for_something_else_is_refused(options, make_env, message):
    maker, env = jlsvi.lsvi_ucb(0.3, 0.1), make_env()
    state, agent = (
        maker.plan(maker.init(linear(0).spec), KEY),
        jlsvi.lsvi_ucb(0.3, **{"ridge": 0.1} | options),
    )
    for call in (
        lambda: jlsvi.run(agent, env, KEY, 2, state=state),
        lambda: jlsvi.rollout(agent, state, env, KEY),
        lambda: jlsvi.policy_value(agent, state, env),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_under_jit_it_is_flagged_instead():
    @jax.jit
    def use(agent, state, env):
        played = (
            jlsvi.rollout(agent, state, env, KEY).rewards[0],
            jlsvi.policy_value(agent, state, env),
        )
        return jlsvi.run(agent, env, KEY, 2, state=state).status, played

    own = jlsvi.lsvi_ucb(0.3, 0.1)
    state = own.plan(own.init(linear(0).spec), KEY)
    for agent, seed, is_foreign in (
        (own, 0, False),
        (own, 1, True),
        (jlsvi.lsvi_ucb(0.3, 0.2), 0, True),
    ):
        status, played = use(agent, state, linear(seed))
        assert status == is_foreign * Status.FOREIGN_STATE
        assert np.isnan(played).tolist() == [is_foreign] * 2


def test_feature_functions_are_compared_by_what_they_compute():
    def env_with(scale):
        return envs.point_mass(horizon=2, features=lambda x: jnp.cos(scale * x))

    agent = jlsvi.lsvi_ucb(0.3)
    state = agent.plan(agent.init(env_with(1.0).spec, 2), KEY)
    assert np.isfinite(jlsvi.rollout(agent, state, env_with(1.0), KEY).rewards).all()
    with pytest.raises(ValueError, match="other features"):
        jlsvi.rollout(agent, state, env_with(2.0), KEY)


def test_other_dynamics_with_the_same_spec_are_allowed():
    agent, seas = jlsvi.lsvi_ucb(), [envs.deep_sea(3, jax.random.key(i)) for i in (0, 1)]
    out = jlsvi.run(agent, seas[1], KEY, 5, state=jlsvi.run(agent, seas[0], KEY, 5).state)
    assert (int(out.status), int(out.state.episodes)) == (0, 10)


def test_there_are_no_answers_before_the_first_plan():
    agent, env = jlsvi.lsvi_ucb(), linear(0)
    state = agent.init(env.spec)
    for call in (
        lambda: agent.act(state, 0, 0, KEY),
        lambda: agent.q_values(state, 0, 0),
        lambda: jlsvi.rollout(agent, state, env, KEY),
        lambda: jlsvi.policy_value(agent, state, env),
    ):
        with pytest.raises(ValueError, match="no plan yet"):
            call()
    assert np.isnan(jax.jit(agent.q_values)(state, 0, 0)).all()
    unplanned = jax.jit(lambda state: agent.observe(state, jlsvi.rollout(agent, state, env, KEY)))
    assert Status.OUT_OF_RANGE in Status(int(unplanned(state).status))


@pytest.mark.parametrize(("method", "shape"), [("policy", (1,)), ("policy", ()), ("act", (2,))])
def test_an_answer_of_the_wrong_shape_is_refused(method, shape):
    odd = type("Odd", (Wrapper,), {method: lambda *_: jnp.ones(shape)})
    with pytest.raises(ValueError, match=r"the agent's (policy|action) has shape"):
        jlsvi.run(odd(jlsvi.lsvi_ucb()), linear(0), KEY, 2)


def test_a_new_status_bit_is_a_warning_outside_jit():
    agent, spec = jlsvi.pevi(), jlsvi.Spec(1, 1, None, (0, 1), num_states=1)
    stray = jlsvi.Episode([0, 0], [0], [5.0])
    with pytest.warns(RuntimeWarning, match="outside reward_range"):
        state = agent.observe(agent.init(spec), stray)
    agent.observe(state, stray)  # once is enough
    with pytest.warns(RuntimeWarning, match="outside reward_range"):
        jlsvi.fit(agent, spec, [stray])


def test_no_short_cut_passes_a_subclasss_own_methods():
    class Left(jlsvi.LSVI):
        def policy(self, state, h, obs):
            return jnp.array([1.0, 0.0])

        def observe(self, state, episode):
            return state

    agent, env = Left(jlsvi.Bonus(0.3)), envs.river_swim(3, 4)
    out = jlsvi.run(agent, env, KEY, 2, record=True)
    assert_close(out.regret, np.full(2, float(jlsvi.optimal_value(env)) - 0.02))
    assert jlsvi.fit(agent, env.spec, out.episodes).episodes == 0
    renamed = type("Renamed", (jlsvi.LSVI,), {})(jlsvi.Bonus(0.3))
    assert renamed.abilities.plan_and_fold is not None


def test_ucrl_vtr_refuses_to_plan_on_another_ridge():
    state = jlsvi.ucrl_vtr(1.0, ridge=1.0).init(envs.wide_tree().spec)
    with pytest.raises(ValueError, match="another ridge"):
        jlsvi.ucrl_vtr(1.0, ridge=2.0).plan(state, KEY)
