"""Linear mixture environments, and what finite environments tell a model-based agent."""

import equinox as eqx
import jax
import numpy as np
import pytest
from helpers import assert_close

import jlsvi
from jlsvi import envs

KEY = jax.random.key(0)


def convex_mixture(*steps):
    rng = np.random.default_rng(0)
    kernels = rng.dirichlet(np.ones(4), (*steps, 3, 4, 2))
    return kernels, rng.dirichlet(np.ones(3)), rng.random((4, 2))


@pytest.mark.parametrize("steps", [(), (5,)])
def test_transitions_are_the_mixture_and_the_spec_holds_the_kernels(steps):
    kernels, theta, rewards = convex_mixture(*steps)
    env = envs.linear_mixture(kernels, theta, rewards, 5, terminal=[3])
    mixed = np.einsum("d,...dsat->...sat", theta, kernels) * [1, 1, 1, 0]
    assert_close(env.tables()[0], np.broadcast_to(mixed, (5, 4, 2, 4)), 1e-14)
    known = env.spec.known
    assert_close(np.einsum("d,hdast->hsat", theta, known.kernels), mixed.reshape(-1, 4, 2, 4))
    assert (known.stationary, float(known.norm_bound)) == (not steps, 1.0)


@pytest.mark.parametrize(
    ("make", "stationary"),
    [
        (envs.river_swim, True),
        (envs.wide_tree, True),
        (lambda: envs.random_linear(KEY), True),
        (lambda: envs.deep_sea(3, KEY), False),
    ],
)
def test_finite_environments_tell_their_mean_rewards(make, stationary):
    env = make()
    np.testing.assert_array_equal(env.spec.known.rewards, env.mean_rewards)
    assert env.spec.known.stationary is stationary
    assert env.spec.known.kernels is None


def test_lsvi_never_reads_what_is_known():
    env = envs.hard_mixture(KEY, 3, 3)
    spoilt = jax.tree.map(lambda x: jlsvi.astype(np.full(x.shape, np.nan), x.dtype), env.spec.known)
    blind = eqx.tree_at(lambda env: env.spec, env, env.spec.knowing(spoilt))
    first, second = (jlsvi.run(jlsvi.lsvi_ucb(0.3), x, KEY, 20) for x in (env, blind))
    np.testing.assert_array_equal(first.regret, second.regret)
    assert second.status == 0


def test_wide_tree():
    env = envs.wide_tree()
    transitions, rewards = (np.asarray(table)[0] for table in env.tables())
    assert (env.spec.num_states, env.spec.horizon) == (15, 2)
    assert_close(transitions[0], np.eye(15)[1:3])
    assert_close(transitions[1:3, :, 3:].reshape(4, 12), np.kron(np.eye(4), np.ones(3) / 3))
    assert np.argwhere(rewards).tolist() == [[1, 0], [1, 1]]
    assert float(jlsvi.optimal_value(env)) == pytest.approx(1)


@pytest.mark.parametrize("gap", [0.01, 1 / 15])
def test_hard_mixture_has_its_jumps_and_its_optimal_value(gap):
    env = envs.hard_mixture(KEY, dim=4, horizon=5, gap=gap)
    transitions = np.asarray(env.tables()[0])[0]
    jumps = transitions[0, :, 6]
    assert_close(np.sort(jumps), 0.2 + gap * np.array([-3, -1, -1, -1, 1, 1, 1, 3]))
    assert_close(transitions[2, :, 3], 1 - jumps)
    best = 0.2 + 3 * gap
    value = sum(1 - (1 - best) ** h for h in range(5))
    assert float(jlsvi.optimal_value(env)) == pytest.approx(value, abs=1e-12)
    assert float(env.spec.known.norm_bound) == pytest.approx(np.sqrt(1 + 3 * gap**2))


def test_hard_mixture_can_be_drawn_under_vmap_of_jit():
    def transitions(key):
        return envs.hard_mixture(key, 4, 3).tables()[0]

    keys = jax.random.split(KEY, 4)
    batch = np.asarray(jax.vmap(jax.jit(transitions))(keys))
    assert batch.dtype == np.float64
    assert len({table.tobytes() for table in batch}) > 1
    assert_close(batch[1], transitions(keys[1]), 1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, t, r: envs.linear_mixture(k[0], t, r, 5), "kernels has shape"),
        (lambda k, t, r: envs.linear_mixture(k[..., :3], t, r, 5), "kernels has shape"),
        (lambda k, t, r: envs.linear_mixture(k, t[:2], r, 5), "theta has shape"),
        (lambda k, t, r: envs.linear_mixture(k, 2 * t, r, 5), "sum of the mixture of kernels"),
        (lambda k, t, r: envs.linear_mixture(k, [9, -8, 0], r, 5), "mixture of kernels.*negative"),
        (lambda k, t, r: envs.linear_mixture(k, t, r, 5, norm_bound=0.1), "at least ‖theta‖"),
        (lambda k, t, r: envs.linear_mixture(k, t, r, 5, layout="ASS"), "leave layout out"),
        (lambda *_: envs.wide_tree(0), "leaves must be"),
        (lambda *_: envs.hard_mixture(KEY, gap=0.5), "gap is 0.5"),
        (lambda *_: envs.hard_mixture(KEY, dim=40), "lower either"),
        (lambda *_: envs.hard_mixture(0), "key must be"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(*convex_mixture())


def test_only_an_action_that_is_not_allowed_may_lead_nowhere():
    kernels, rewards = [[[[1], [0]]]], [[1.0, 2.0]]
    env = envs.linear_mixture(kernels, [1], rewards, 3, allowed=[[True, False]])
    assert_close(jlsvi.optimal_value(env), 3)
    with pytest.raises(ValueError, match="the sum of transitions"):
        envs.linear_mixture(kernels, [1], rewards, 3)
