"""The agent against the NumPy reference, on the same data and in closed loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of, table, taught

import jlsvi
from jlsvi.regression.memory import Replay
from jlsvi.regression.memory.statistics import Flows, Successors


@pytest.mark.parametrize("clip", ["range", "horizon", "none"])
@pytest.mark.parametrize("dim", [5, None], ids=["dense", "one-hot"])
def test_q_agrees_after_300_episodes(dim, clip):
    problem = reference.random_problem(0, 6, 3, dim, 4)
    episodes, spec = reference.random_episodes(problem, 300, 1), env_of(problem).spec
    for ridge, tolerance in (1.0, 1e-9), (reference.default_ridge(problem.features), 1e-6):
        beta = 3.0 if clip == "horizon" and dim else 0.7
        agent = jlsvi.lsvi_ucb(beta, None if np.ndim(ridge) else ridge, clip=clip)
        q, scores = reference.lsvi(problem, episodes, beta, ridge, clip=clip)
        assert np.mean(q == scores) >= 0.5
        assert_close(table(agent, taught(agent, spec, episodes)), q, tolerance)


SHAPES = [(1, 1, 1, 1), (3, 1, 2, 2), (2, 2, 7, 3), (4, 3, 1, 1), (5, 18, 3, 2), (1, 2, None, 3)]


@pytest.mark.parametrize(("states", "actions", "dim", "horizon"), SHAPES)
def test_q_agrees_at_extreme_shapes(states, actions, dim, horizon):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        problem = reference.random_problem(seed, states, actions, dim, horizon, ends=states > 2)
        problem = problem._replace(rewards=problem.rewards * 3 - rng.uniform(0, 4))
        episodes = reference.random_episodes(problem, rng.integers(30), seed)
        beta, ridge, discount = rng.uniform(0, 2), 10 ** rng.uniform(-2, 1), rng.uniform(0.5, 1)
        agent = jlsvi.lsvi_ucb(beta, ridge, discount=discount)
        expected, _ = reference.lsvi(problem, episodes, beta, ridge, discount=discount)
        assert_close(table(agent, taught(agent, env_of(problem).spec, episodes)), expected)


@pytest.mark.parametrize(
    ("dim", "ridge", "tolerance"), [(4, 1.0, 1e-9), (4, 1e-6, 1e-6), (None, 1e-6, 1e-9)]
)
def test_closed_loop_is_greedy_and_its_regret_is_exact(dim, ridge, tolerance):
    problem = reference.random_problem(2, 13, 3, dim, 4, successors=2, ends=True, varies=True)
    start = np.append(np.full(4, 0.25), np.zeros(9))
    env = env_of(problem, start=start, max_successors=2)
    out = jlsvi.run(jlsvi.lsvi_ucb(0.2, ridge), env, jax.random.key(3), 60, record=True)
    assert isinstance(out.state.data.memory, Flows if dim else Successors)
    episodes = list(zip(*jax.tree.map(np.asarray, out.episodes), strict=True))
    best, regret = reference.first_values(problem), np.asarray(out.regret)
    for k, episode in enumerate(episodes):
        _, scores = reference.lsvi(problem, episodes[:k], 0.2, ridge)
        for h, state, action in reference.transitions_of([episode])[:, :3].astype(int):
            assert_close(scores[h, state, action], scores[h, state].max(), tolerance)
        played = reference.first_values(problem, reference.greedy_policy(scores))
        assert_close(regret[k], (best - played)[episode[0][0]])
    assert_close(out.returns, [reference.transitions_of([e])[:, 3].sum() for e in episodes])
    assert int(out.status) == 0


def test_action_bonus_backs_up_no_bonus_but_acts_on_one():
    problem = reference.random_problem(4, 5, 3, 4, 3)
    episodes, agent = reference.random_episodes(problem, 20, 0), jlsvi.action_bonus(1.5, 0.5)
    q, scores = reference.lsvi(problem, episodes, 1.5, 0.5, backup=0)
    state = taught(agent, env_of(problem).spec, episodes)
    assert_close(table(agent, state), q)
    assert_close(table(agent, state, "policy"), reference.greedy_policy(scores))


def block_problem():
    """φ = e(a) ⊗ ψ(x), with episodes that terminate, are truncated, and have junk after that."""
    problem = reference.random_problem(5, 7, 3, 2, 4, ends=True)
    psi = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
    features = np.einsum("ab,sp->sabp", np.eye(3), psi).reshape(7, 3, 12)
    problem = problem._replace(features=np.broadcast_to(features, (4, 7, 3, 12)))
    cuts = np.random.default_rng(1).random((70, 4)) < 0.15
    episodes = [
        (*e, cut) for e, cut in zip(reference.random_episodes(problem, 70, 2), cuts, strict=True)
    ]
    return problem, psi, episodes


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("form", ["dense", "block"])
@pytest.mark.parametrize("memory", [Flows, Replay])
def test_every_gram_and_memory_form_agrees(memory, form, shared):
    problem, psi, episodes = block_problem()
    phi = problem.features[0].astype(np.float32)
    features = {
        "dense": jlsvi.features.state_action(lambda phi, x, a: phi[x, a], jnp.asarray(phi)),
        "block": jlsvi.features.per_action(lambda psi, x: psi[x], jnp.asarray(psi)),
    }[form]
    states = {"num_states": 7} if memory is Flows else {"obs": np.int32(0)}
    spec = jlsvi.Spec(4, 3, features, problem.reward_range, **states)
    agent = jlsvi.lsvi_ucb(0.4, 0.1, shared=shared, discount=0.9)
    expected, _ = reference.lsvi(problem, episodes, 0.4, 0.1, shared=shared, discount=0.9)
    everywhere = np.arange(7, dtype=np.int32)

    state = taught(agent, spec, episodes, capacity=70)
    assert isinstance(state.data.memory, memory)
    assert_close(table(agent, state, observations=everywhere), expected)

    rows = np.random.default_rng(0).permutation(reference.transitions_of(episodes))
    padded = np.vstack([rows, np.full((len(rows), 6), 1.0)]).reshape(2, -1, 6)
    h, obs, action, _, following, ended = np.moveaxis(padded.astype(np.int32), -1, 0)
    mask = np.broadcast_to([[True], [False]], h.shape)
    loose = agent.observe_steps(
        agent.init(spec, 70), h, obs, action, padded[..., 3], following, ended, mask
    )
    loose = agent.plan(loose, jax.random.key(0))
    assert_close(table(agent, loose, observations=everywhere), expected)
    assert (int(loose.episodes), int(loose.status), int(state.status)) == (70, 0, 0)


@pytest.mark.parametrize("successors", [2, None])
def test_shared_one_hot_agrees(successors):
    problem = reference.random_problem(6, 8, 2, None, 5, successors=successors, ends=True)
    episodes, agent = reference.random_episodes(problem, 25, 0), jlsvi.lsvi_ucb(0.3, 1, shared=True)
    state = taught(agent, env_of(problem, max_successors=successors).spec, episodes)
    assert_close(table(agent, state), reference.lsvi(problem, episodes, 0.3, 1, shared=True)[0])


def test_replay_is_chosen_for_many_states_and_agrees():
    problem = reference.random_problem(7, 50, 2, 3, 3, varies=True)
    episodes, agent = reference.random_episodes(problem, 12, 0), jlsvi.lsvi_ucb(0.3, 1e-3)
    state = taught(agent, env_of(problem).spec, episodes, capacity=12)
    assert isinstance(state.data.memory, Replay)
    assert_close(table(agent, state), reference.lsvi(problem, episodes, 0.3, 1e-3)[0])


@pytest.mark.parametrize("capacity", [None, 20], ids=["statistics", "replay"])
def test_plans_at_any_times_give_the_same_values(capacity):
    problem = reference.random_problem(7, 50, 2, 3, 3, varies=True)
    episodes, agent = reference.random_episodes(problem, 20, 0), jlsvi.lsvi_ucb(0.3, 1e-3)
    state, key = agent.init(env_of(problem).spec, capacity), jax.random.key(0)
    for k, plans in enumerate(np.random.default_rng(0).integers(3, size=20)):
        for _ in range(plans):
            state = agent.plan(state, key)
            assert_close(table(agent, state), reference.lsvi(problem, episodes[:k], 0.3, 1e-3)[0])
        before = table(agent, state)
        state = agent.observe(state, jlsvi.Episode(*episodes[k]))
        np.testing.assert_array_equal(table(agent, state), before)


@pytest.mark.parametrize(("dim", "capacity"), [(3, None), (3, 24), (None, None)])
def test_switch_plans_exactly_when_a_determinant_has_grown(dim, capacity):
    problem = reference.random_problem(8, 50 if dim else 2, 2, dim, 3)
    episodes = reference.random_episodes(problem, 24, 0)
    agent = jlsvi.lsvi_ucb(0.3, 1.0, switch=1.9)
    state, planned_at, last = agent.init(env_of(problem).spec, capacity), [], -np.inf
    gram = np.tile(np.eye(problem.features.shape[-1]), (3, 1, 1))
    for k, episode in enumerate(episodes):
        if np.any(np.linalg.slogdet(gram)[1] - last > np.log(1.9)):
            planned_at, last = [*planned_at, k], np.linalg.slogdet(gram)[1]
        state = agent.plan(state, jax.random.key(k))
        expected, _ = reference.lsvi(problem, episodes[: planned_at[-1]], 0.3, 1.0)
        assert_close(table(agent, state), expected)
        state = agent.observe(state, jlsvi.Episode(*episode))
        phi = problem.features[np.arange(3), episode[0][:-1], episode[1]]
        gram = gram + phi[:, :, None] * phi[:, None, :]
    assert 2 < int(state.plans) == len(planned_at) < 20


def test_run_grows_a_replay_memory_to_carry_on():
    problem = reference.random_problem(7, 200, 2, 3, 3)
    agent, env, key = jlsvi.lsvi_ucb(0.3, 1e-3), env_of(problem), jax.random.key(0)
    first = jlsvi.run(agent, env, key, 20, regret=False, record=True)
    second = jlsvi.run(agent, env, key, 20, regret=False, record=True, state=first.state)
    assert isinstance(second.state.data.memory, Replay)
    assert (int(second.status), int(second.state.episodes)) == (0, 40)
    parts = [jax.tree.map(np.asarray, out.episodes) for out in (first, second)]
    episodes = [episode for part in parts for episode in zip(*part, strict=True)]
    expected, _ = reference.lsvi(problem, episodes, 0.3, 1e-3)
    assert_close(table(agent, agent.plan(second.state, key)), expected)


def test_a_feature_map_that_reads_the_step_is_tabulated_for_each():
    class ByStep(jlsvi.features.FeatureMap):
        form = "block"

        def encode(self, h, obs, num_actions):
            return jnp.stack([1 + h, obs])

    assert_close(jlsvi.Spec(3, 2, ByStep(), (0, 1), num_states=3).encode(2, 1), [3, 1])
