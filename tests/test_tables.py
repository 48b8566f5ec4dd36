"""The forms in which a user's tables come, and what is learned from them about the steps."""

import tracemalloc

import jax
import numpy as np
import pytest
import reference
from helpers import assert_close
from scipy import sparse

import jlsvi
from jlsvi import envs

KEY = jax.random.key(0)
SHARED = jlsvi.lsvi_ucb(0.3, 1.0, shared=True)


def problem_of(states, actions=2, **options):
    """Transitions and rewards on transitions `[H,S,A,S]`, and rewards `[H,S,A]`."""
    problem = reference.random_problem(0, states, actions, 1, 3, successors=3, **options)
    on_top = np.random.default_rng(0).normal(size=problem.transitions.shape)
    return problem.transitions.copy(), on_top, problem.rewards.copy()


def assert_same(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    jax.tree.map(lambda a, b: assert_close(a, b, 1e-15), first.tables(), second.tables())


@pytest.mark.parametrize(("states", "actions"), [(40, 2), (3, 3)])
@pytest.mark.parametrize("steps", [0, slice(None)])
@pytest.mark.compiles
def test_actions_may_come_first(states, actions, steps):
    transitions, on_top, rewards = (x[steps] for x in problem_of(states, actions, varies=True))
    transitions[..., 1, :, :] = 0
    expected = envs.finite(transitions, rewards, 3, transition_rewards=on_top, terminal=[1])
    transitions, on_top = transitions.swapaxes(-3, -2), on_top.swapaxes(-3, -2)
    options = {"transition_rewards": on_top, "terminal": [1], "layout": "ASS"}
    assert_same(envs.finite(transitions, rewards, 3, **options), expected)


@pytest.mark.parametrize("states", [3, 40])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.lil_matrix])
def test_sparse_matrices_give_the_dense_mdp(states, kind):
    transitions, on_top, rewards = (x[0] for x in problem_of(states))
    transitions[1] = 0
    expected = envs.finite(transitions, rewards, 3, transition_rewards=on_top, terminal=[1])
    transitions, on_top = ([kind(x[:, a]) for a in range(2)] for x in (transitions, on_top))
    boxed = np.empty(2, object)  # as the MDP toolboxes hold them
    boxed[:] = transitions
    for given in transitions, boxed, [transitions[0], transitions[1].toarray()]:
        env = envs.finite(given, kind(rewards), 3, transition_rewards=on_top, terminal=[1])
        assert_same(env, expected)


def test_repeated_sparse_entries_add_up_and_the_users_matrix_stays():
    stay = sparse.csr_array(([0.5, 0.0, 0.5, 1.0], [0, 1, 0, 1], [0, 3, 4]), shape=(2, 2))
    env = envs.finite([stay], [[1], [0]], 4, max_successors=1)
    assert (float(jlsvi.optimal_value(env)), stay.nnz) == (4, 4)


def test_many_sparse_states_stay_sparse():
    states = 100_000
    rows = np.repeat(np.arange(states), 4)
    leaps = [(rows + stride * np.tile([1, 2, 3, 4], states)) % states for stride in (1, 10)]
    matrices = [sparse.coo_array((np.full(len(rows), 0.25), (rows, to))) for to in leaps]
    tracemalloc.start()
    env = envs.finite(matrices, np.zeros((states, 2)), 2, transition_rewards=np.arange(states))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak + sum(leaf.nbytes for leaf in jax.tree.leaves(env)) < 1e8
    assert_close(jlsvi.optimal_value(env), 25 + 50)


P, R = np.full((2, 3, 2), 0.5), np.zeros((2, 3))
EYE = sparse.eye_array(2)


@pytest.mark.parametrize(
    ("transitions", "options", "message"),
    [
        (P.swapaxes(0, 1), {}, r'if it is \[A,S,S\], give layout="ASS"'),
        ([np.eye(2)] * 3, {}, 'give layout="ASS"'),
        (P, {"layout": "ASS"}, 'give layout="SAS"'),
        (P, {"layout": "SSA"}, "unknown layout"),
        ([np.eye(2), np.eye(2), np.diag([1, 2])], {"layout": "ASS"}, r"transitions\[2, 1\] is 2"),
        ([EYE, EYE, 2 * EYE], {}, r"sum of transitions\[2, 0\] is 2"),
        ([EYE, EYE, -EYE], {}, "least of transitions is -1"),
        ([EYE, EYE, np.nan * EYE], {}, "is nan"),
        ([EYE, EYE, sparse.eye_array(3)], {}, r"transitions\[2\] has shape \(3, 3\)"),
        (EYE, {}, "one sparse matrix"),
        (P, {"transition_rewards": [EYE]}, "must be 3 matrices of 2 rows"),
    ],
)
def test_a_wrong_form_is_named(transitions, options, message):
    with pytest.raises(ValueError, match=message):
        envs.finite(transitions, R, 2, **options)


def test_an_npz_may_capitalise_its_names_and_hold_a_layout(tmp_path):
    transitions, _, rewards = (x[0] for x in problem_of(3))
    arrays = {"Transitions": transitions.swapaxes(0, 1), "REWARDS": rewards, "layout": "ASS"}
    np.savez_compressed(tmp_path / "mdp.npz", **arrays)
    assert_same(envs.from_npz(tmp_path / "mdp.npz", 3), envs.finite(transitions, rewards, 3))


def one_table_varies(name):
    tables = dict(
        zip(("transitions", "transition_rewards", "rewards"), problem_of(40), strict=True)
    )
    tables["transition_rewards"][:] = tables["transition_rewards"][0]
    if name:
        tables[name][2, 5] = np.roll(tables[name][2, 5], 1, axis=-1)
    return envs.finite(**tables, horizon=3)


@pytest.mark.parametrize(
    "make",
    [
        envs.combination_lock,
        lambda: envs.deep_sea(3, KEY),
        lambda: jax.jit(lambda key: envs.deep_sea(3, key))(KEY),
        lambda: one_table_varies("transitions"),
        lambda: one_table_varies("rewards"),
        lambda: one_table_varies("transition_rewards"),
        lambda: envs.linear_mixture(problem_of(3, varies=True)[0][:, None], [1], R.T, 3),
    ],
)
def test_sharing_is_refused_where_the_steps_differ(make):
    with pytest.raises(ValueError, match="depend on the step; use shared=False"):
        jlsvi.run(SHARED, make(), KEY, 2)


@pytest.mark.compiles
def test_equal_or_traced_steps_may_share():
    river = envs.river_swim(3, 4)
    spelled_out = envs.finite(*river.tables(), 4)
    traced = jax.jit(lambda tables: envs.finite(*tables, 4))(river.tables())
    for env in spelled_out, traced, one_table_varies(None), envs.deep_sea(1, KEY):
        env.spec.check_sharing()
    assert jlsvi.run(SHARED, spelled_out, KEY, 5).status == 0


def test_marked_mdps_stack_whether_or_not_their_steps_differ():
    transitions, _, rewards = problem_of(3)
    varied = rewards * np.reshape([1, 1, 0], (3, 1, 1))
    pair = [envs.finite(transitions, x, 3, steps_differ=True) for x in (rewards, varied)]
    assert jlsvi.stack(pair).spec.steps_differ
