import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import assert_close

import jlsvi
from jlsvi import envs

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 40_000)


def test_point_mass_is_the_benchmark_workload(x64):
    env = envs.point_mass()
    spec = env.spec
    assert (spec.horizon, spec.num_actions, spec.encode(0, spec.obs).shape) == (20, 3, (32,))
    state, _ = env.reset(KEY)
    outcome = jax.jit(env.step)(state, 0, 2, KEY)
    assert state.shape == outcome.obs.shape == (2,)
    assert state.dtype == outcome.obs.dtype == outcome.reward.dtype == np.float32


def test_point_mass_steps_as_documented():
    outcome = envs.point_mass(noise=0).step(jnp.array([0.15, 0.5]), 0, 2, KEY)
    assert_close(outcome.obs, [0.325, 0.7], 1e-6)
    assert_close(outcome.reward, 1 - 0.35**2, 1e-6)
    env = envs.point_mass(noise=0.2)
    gusts = np.asarray(jax.vmap(lambda key: env.step(jnp.zeros(2), 0, 1, key).obs[1])(KEYS))
    assert 0.19 < np.abs(gusts).max() <= 0.2
    assert_close([gusts.mean(), gusts.std()], [0, 0.2 / np.sqrt(6)], 2e-3)


def test_the_linear_mdp_has_continuous_features_in_the_simplex():
    spec, points = envs.continuous_linear(KEY).spec, np.linspace(0, 1, 1001, dtype=np.float32)
    phi = np.asarray(jax.vmap(spec.encode, (None, 0))(0, points))
    assert phi.min() >= 0
    assert_close(phi.sum(axis=1), np.ones((1001, 3)), 1e-12)
    assert np.abs(np.diff(phi, axis=0)).max() < 0.005 < 0.5 < np.ptp(phi, axis=0).max()
    units = np.sqrt(reference.default_ridge(phi.mT, 1))
    assert_close(units, spec.features.units(spec.dtype), 0.005)


def test_the_model_is_linear_in_phi_and_matches_sampled_steps(x64):
    env = envs.continuous_linear(KEY, nodes=512)
    states = np.asarray(env.states)
    with jax.enable_x64(True):
        values = jnp.sin(9 * states.astype(np.float64))
    expected = np.asarray(env.action_values(0, values))
    phi = np.asarray(jax.vmap(env.spec.encode, (None, 0), -1)(0, states)).reshape(6, -1).T
    assert_close(phi @ np.linalg.lstsq(phi, expected.ravel())[0], expected.ravel(), 1e-12)
    for node, action in [(0, 0), (40, 1), (400, 2)]:
        outcome = jax.vmap(env.step, (None, None, None, 0))(states[node], 0, action, KEYS)
        targets = np.asarray(outcome.reward) + np.sin(9 * np.asarray(outcome.obs))
        assert_close(targets.mean(), expected[action, node], 4 * targets.std() / len(KEYS) ** 0.5)


def test_the_linear_mdp_can_be_drawn_under_vmap():
    def value(key):
        return jlsvi.optimal_value(envs.continuous_linear(key, nodes=64))

    assert_close(jax.jit(jax.vmap(value))(KEYS[:2]), [value(key) for key in KEYS[:2]], 1e-6)


@pytest.mark.slow
def test_doubling_the_nodes_moves_regret_by_under_1e_4_an_episode():
    agent = jlsvi.lsvi_ucb(beta=0.3)
    for key in KEYS[:2]:
        env = envs.continuous_linear(key)
        finer = envs.continuous_linear(key, nodes=2 * env.nodes)
        coarse, fine = (np.asarray(jlsvi.run(agent, e, KEY, 30).regret) for e in (env, finer))
        assert coarse.min() > -1e-12
        assert coarse[-10:].mean() < coarse[:10].mean() / 3
        assert 0 < np.abs(coarse - fine).mean() < 1e-4


@pytest.mark.slow
def test_switching_stays_within_twice_the_regret():
    env = envs.continuous_linear(KEY, nodes=256)

    def regret(switch):
        runs = [jlsvi.run(jlsvi.lsvi_ucb(0.3, switch=switch), env, key, 1000) for key in KEYS[:3]]
        assert not any(run.status for run in runs)
        return np.mean([run.regret for run in runs], axis=0)

    always, rarely = regret(None), regret(2.0)
    assert rarely.sum() < 2 * always.sum()
    assert rarely[-200:].mean() < rarely[:20].mean() / 10


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.compiles
def test_the_count_of_plans_is_within_its_bound(shared):
    dim, horizon, episodes, ridge = 3, 2, 1000, 0.1
    env = envs.continuous_linear(KEY, 2, dim, horizon)
    agent = jlsvi.lsvi_ucb(0.3, ridge, shared=shared, switch=2.0)
    plans = jlsvi.run(agent, env, KEY, episodes, regret=False).state.plans
    designs = 1 if shared else horizon
    rows = episodes * horizon / designs
    bound = 1 + designs * dim * np.log2(1 + rows / (ridge * dim))  # ‖φ‖ ≤ 1; 1 for the first plan
    assert bound / 5 < plans <= bound < episodes / 10


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: envs.point_mass(noise=-1), "noise is -1"),
        (lambda: envs.point_mass(0), "horizon must be"),
        (lambda: envs.continuous_linear(0), "key must be"),
        (lambda: envs.continuous_linear(KEY, nodes=3), "nodes must be an integer of at least 7"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
