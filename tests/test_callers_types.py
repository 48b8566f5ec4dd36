"""With x64 off, results suit ordinary JAX code, and states suit ordinary checkpoint libraries."""

import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close
from test_saving import assert_identical, mixed_tree

import jlsvi

pytestmark = pytest.mark.rounded
KEY = jax.random.key(0)


def every_result():
    agent, env, vtr = jlsvi.lsvi_ucb(), jlsvi.envs.river_swim(3, 2), jlsvi.ucrl_vtr()
    out = jlsvi.run(agent, env, KEY, 5, record=True)
    state, seen = agent.plan(out.state, KEY), jlsvi.Ellipsoid(2).add(jnp.ones(2))
    return [
        *(ask(state, 0, 0) for ask in (agent.q_values, agent.scores, agent.widths, agent.policy)),
        *(ask(vtr.init(env.spec, 5), 0, 0) for ask in (vtr.q_values, vtr.policy)),
        *(
            out.returns,
            out.regret,
            out.episodes.rewards,
            jlsvi.rollout(agent, state, env, KEY).rewards,
        ),
        *(jlsvi.optimal_value(env), jlsvi.policy_value(agent, state, env)),
        *(seen.width(jnp.ones(2)), seen.solve(jnp.ones(2)), seen.sample(KEY), seen.log_det),
    ]


@pytest.mark.compiles
def test_results_come_in_the_callers_float_type():
    with jax.enable_x64(True):
        precise = every_result()
    for result, expected in zip(every_result(), precise, strict=True):
        assert (result.dtype, expected.dtype) == (np.float32, np.float64)
        assert jnp.argmax(result) == np.argmax(np.asarray(expected))
        assert_close(jax.jit(jnp.sum)(result), np.sum(np.asarray(expected)), 1e-6)
        assert_close(jax.grad(lambda x: jnp.sum(x**2))(result), 2 * np.asarray(expected), 1e-6)


def test_queries_can_be_differentiated_by_the_observation():
    agent, env = jlsvi.lsvi_ucb(0.3, 1.0, clip="none"), jlsvi.envs.point_mass(horizon=2)
    state, seen = agent.plan(jlsvi.run(agent, env, KEY, 5).state, KEY), jlsvi.Ellipsoid(2)
    for ask in lambda x: agent.q_values(state, 0, x)[0], seen.add(jnp.ones(2)).width:
        x, step = jnp.array([0.2, 0.3]), jnp.array([0.002, 0])
        slope = (ask(x + step) - ask(x - step)) / 0.004
        assert_close(jax.jit(jax.grad(ask))(x)[0], slope, 1e-2)


def test_any_tree_is_packed_bit_for_bit():
    packed = jlsvi.pack(mixed_tree())
    assert all(
        name.isidentifier() and x.dtype == np.uint32 and x.size for name, x in packed.items()
    )
    stored = pickle.loads(pickle.dumps(jax.jit(lambda x: x)(jax.tree.map(np.asarray, packed))))
    assert_identical(jlsvi.unpack(stored, mixed_tree()), mixed_tree())


@pytest.mark.compiles
def test_a_state_is_packed_and_unpacked_under_jit():
    agent, env = jlsvi.lsvi_ucb(memory=4), jlsvi.envs.point_mass(horizon=2)
    state, like = jlsvi.run(agent, env, KEY, 7).state, agent.init(env.spec)
    assert_identical(jax.jit(lambda state: jlsvi.unpack(jlsvi.pack(state), like))(state), state)
    with pytest.raises(ValueError, match="was packed as"):
        jlsvi.unpack(jlsvi.pack(state), jlsvi.lsvi_ucb(memory=6).init(env.spec))


def test_a_donated_state_is_updated_in_place():
    agent, env = jlsvi.lsvi_ucb(shared=True), jlsvi.envs.point_mass(horizon=2)
    observe, state = jax.jit(agent.observe_steps, donate_argnums=0), agent.init(env.spec, 100)
    expected, step = agent.init(env.spec, 100), (0, jnp.zeros(2), 1, 0.5, jnp.ones(2), False)
    address = state.data.memory.rows.unsafe_buffer_pointer()
    for _ in range(2):
        state, expected = observe(state, *step), agent.observe_steps(expected, *step)
    assert state.data.memory.rows.unsafe_buffer_pointer() == address
    chex.assert_trees_all_equal(jlsvi.pack(state), jlsvi.pack(expected))
