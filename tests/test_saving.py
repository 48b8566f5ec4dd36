"""Saving and loading."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, table

import jlsvi
from jlsvi.kernels.precision import floats
from jlsvi.running import saving

STORED = Path(__file__).parent / "states"
KEY = jax.random.key(0)
THIRD = 1 / 3  # lost in float32


def mixed_tree():
    return {
        "float64": floats([THIRD, np.inf, -0.0, np.nan]),
        "float32": jnp.ones((2, 0, 3), np.float32),
        "bfloat16": jnp.asarray(THIRD, jnp.bfloat16),
        "keys": [KEY, jax.random.split(jax.random.key(1, impl="rbg"), 3)],
        "a/b": (np.arange(3), None, jnp.asarray([True, False])),
        "a": {"b": np.float64(THIRD)},
    }


def assert_identical(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        if jax.dtypes.issubdtype(one.dtype, jax.dtypes.prng_key):
            one, other = jax.random.key_data(one), jax.random.key_data(other)
        assert np.asarray(one).tobytes() == np.asarray(other).tobytes()


@pytest.mark.parametrize("abstract", [False, True])
def test_any_tree_comes_back_bit_for_bit(tmp_path, x64, abstract):
    like = tree = mixed_tree()
    if abstract:
        like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)
    jlsvi.save_state(tmp_path / "new" / "tree", tree)
    assert os.listdir(tmp_path / "new") == ["tree"]
    loaded = jlsvi.load_state(tmp_path / "new" / "tree", like)
    assert_identical(loaded, tree)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(loaded))


def test_python_numbers_and_a_bare_leaf(tmp_path):
    for tree, like in [((THIRD, 2, True), (0.0, 0, False)), (THIRD, 0.0)]:
        jlsvi.save_state(tmp_path / "x", tree)
        assert repr(jlsvi.load_state(tmp_path / "x", like)) == repr(tree)


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ({"a": np.zeros(2), "b": np.zeros(1)}, r"\['b'\] is expected but was not saved"),
        ({}, r"\['a'\] was saved but is not expected"),
        ({"a": np.zeros(3)}, r"\['a'\] was saved as float64\[2\] but is expected as float64\[3\]"),
        ({"a": jnp.zeros(2)}, r"expected as float32\[2\]"),
    ],
)
def test_a_mismatch_is_named(tmp_path, like, message):
    jlsvi.save_state(tmp_path / "x", {"a": np.zeros(2)})
    with pytest.raises(ValueError, match=f"does not fit like: .*{message}"):
        jlsvi.load_state(tmp_path / "x", like)


def test_what_cannot_be_saved_is_refused(tmp_path):
    for leaf in ("text", print):
        with pytest.raises(ValueError, match=r"\['f'\] is not an array of numbers"):
            jlsvi.save_state(tmp_path / "x", {"f": leaf})
    with pytest.raises(ValueError, match="traced"):
        jax.jit(lambda x: jlsvi.save_state(tmp_path / "x", x))(1.0)
    assert not os.listdir(tmp_path)


def test_damage_to_any_byte_is_refused_or_harmless(tmp_path):
    tree, path = {"a": floats([THIRD, 2.0])}, tmp_path / "x"
    jlsvi.save_state(path, tree)
    whole, refused = path.read_bytes(), 0
    for i in range(len(whole)):
        for damaged in (whole[:i], whole[:i] + bytes([whole[i] ^ 0x41]) + whole[i + 1 :]):
            path.write_bytes(damaged)
            try:
                loaded = jlsvi.load_state(path, tree)
            except ValueError as error:
                refused += str(path) in str(error)
            else:
                assert_identical(loaded, tree)
    assert refused > 1.5 * len(whole)


def test_foreign_files_are_refused(tmp_path):
    path = tmp_path / "x.npz"
    np.savez(path, a=1)
    with pytest.raises(ValueError, match="not written by"):
        jlsvi.load_state(path, {})
    np.savez(path, **{saving.FORMAT_ENTRY: saving.FORMAT + 1})
    with pytest.raises(ValueError, match="upgrade"):
        jlsvi.load_state(path, {})
    with pytest.raises(FileNotFoundError):
        jlsvi.load_state(tmp_path / "absent", {})


def test_loading_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "ran",)

    entries = {saving.FORMAT_ENTRY: saving.FORMAT, "[0]": np.array([MakesAFolder()])}
    np.savez(tmp_path / "x.npz", **entries)
    with pytest.raises(ValueError, match="not a saved state"):
        jlsvi.load_state(tmp_path / "x.npz", [np.zeros(1)])
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(file, **entries):
        file.write(b"half")
        raise OSError("no space left")

    jlsvi.save_state(tmp_path / "x", [1.0])
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        jlsvi.save_state(tmp_path / "x", [2.0])
    assert os.listdir(tmp_path) == ["x"]
    assert jlsvi.load_state(tmp_path / "x", [0.0]) == [1.0]


# A small problem with replay, block Gram matrices and a pytree of feature parameters.
AGENT, CAPACITY = jlsvi.lsvi_ucb(beta=0.5, ridge=0.1), 4
PROBES = np.linspace(-1, 1, 5, dtype=np.float32)


def powers(params, x):
    return params["scale"] * jnp.stack([jnp.ones_like(x), x, x * x])


def fresh_state():
    features = jlsvi.features.per_action(powers, {"scale": np.float32(0.5)})
    return AGENT.init(jlsvi.Spec(3, 2, features, (0, 1), obs=np.float32(0)), CAPACITY)


def after(state, episodes):
    for k in episodes:
        obs = np.float32([k - 2, 1, -k, 3]) / 4
        episode = jlsvi.Episode(obs, (k + np.arange(3)) % 2, np.array([THIRD, k / 4, 1]))
        state = AGENT.plan(AGENT.observe(state, episode), KEY)
    return state


def test_a_loaded_state_carries_on_exactly(tmp_path):
    halfway = after(fresh_state(), range(2))
    jlsvi.save_state(tmp_path / "x", halfway)
    loaded = jlsvi.load_state(tmp_path / "x", jax.eval_shape(fresh_state))
    assert_identical(after(loaded, range(2, 4)), after(halfway, range(2, 4)))


def test_a_batch_of_states(tmp_path):
    batch = jlsvi.stack([after(fresh_state(), range(k)) for k in (1, 2)])
    jlsvi.save_state(tmp_path / "x", batch)
    assert_identical(jlsvi.load_state(tmp_path / "x", jlsvi.stack([fresh_state()] * 2)), batch)


def test_a_format_1_state_with_feature_parameters_loads_and_carries_on():
    expected = table(AGENT, after(fresh_state(), range(4)), "scores", PROBES)
    loaded = jlsvi.load_state(STORED / "format-1.npz", fresh_state())
    assert_close(table(AGENT, after(loaded, range(2, 4)), "scores", PROBES), expected)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.compiles
def test_a_state_that_run_has_grown_loads_by_its_total_of_episodes(shared, tmp_path):
    agent, env, key = jlsvi.lsvi_ucb(shared=shared), jlsvi.envs.point_mass(3), jax.random.key(0)
    grown = jlsvi.run(agent, env, key, 30, state=jlsvi.run(agent, env, key, 10).state).state
    jlsvi.save_state(tmp_path / "grown.npz", grown)
    loaded = jlsvi.load_state(tmp_path / "grown.npz", like=agent.init(env.spec, 40))
    whole = jlsvi.run(agent, env, key, 40).state
    found, expected = (agent.scores(agent.plan(x, key), 0, np.zeros(2)) for x in (loaded, whole))
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_grown_state_of_format_1_loads():
    features = jlsvi.features.fourier_basis([-1, -1], [1, 1], size=4)
    agent, spec = jlsvi.lsvi_ucb(0.3, 0.01), jlsvi.envs.point_mass(2, features=features).spec
    path = Path(__file__).parent / "data" / "state-format-1-grown.npz"
    planned = agent.plan(jlsvi.load_state(path, agent.init(spec, 40)), jax.random.key(0))
    expected = [0.859218226099393, 1.1406277989313065, 0.9692374348256207]
    np.testing.assert_allclose(agent.scores(planned, 0, np.zeros(2)), expected, rtol=1e-9)
