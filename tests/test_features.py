import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close

import jlsvi
from jlsvi import features
from jlsvi.features.fourier import smoothest_waves
from jlsvi.regression.ridge import RELATIVE_RIDGE

KEY = jax.random.key(0)
LOW, HIGH = np.array([-1.2, 0.1]), np.array([0.6, 0.3])
POINTS = np.random.default_rng(0).uniform(1.2 * LOW - 0.2 * HIGH, 1.2 * HIGH - 0.2 * LOW, (200, 2))
POINTS = POINTS.astype(np.float32)
UNIT = np.clip((POINTS - LOW) / (HIGH - LOW), 0, 1)

MAKERS = {
    "fourier": lambda low, high: features.fourier_basis(low, high, 12, decay=1),
    "random": lambda low, high: features.random_fourier(KEY, high, 12),
    "radial": lambda low, high: features.radial_basis(low, high, 3),
    "tiles": lambda low, high: features.tile_coding(low, high, 3, 2),
}
every_basis = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def values(basis, points=POINTS):
    # vmap around jit is the order in which float64 is most easily lost.
    return np.asarray(jax.vmap(jax.jit(basis))(points))


@pytest.mark.parametrize(("dim", "size"), [(1, 5), (2, 40), (3, 60), (5, 120)])
def test_waves_are_the_shortest(dim, size):
    waves = smoothest_waves(dim, size)
    lengths = sorted(np.dot(c, c) for c in itertools.product(range(8 - dim // 2), repeat=dim))
    assert len(np.unique(waves, axis=0)) == size
    assert list(np.sum(waves**2, axis=1)) == lengths[:size]


@pytest.mark.parametrize("decay", [0, 1.5])
def test_fourier_basis_by_formula(decay):
    waves = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [2, 0], [0, 2]])
    amplitudes = (1 + np.sum(waves**2, axis=1)) ** (-decay / 2)
    expected = np.cos(np.pi * UNIT @ waves.T) * amplitudes / np.linalg.norm(amplitudes)
    assert_close(values(features.fourier_basis(LOW, HIGH, 6, decay=decay)), expected, 1e-13)


def test_random_features_approach_the_gaussian_kernel():
    scales = (HIGH - LOW) / 3
    psi = values(features.random_fourier(KEY, scales, 4096))
    kernel = np.exp(-0.5 * np.sum(((POINTS[:, None] - POINTS) / scales) ** 2, axis=-1))
    assert_close(psi @ psi.T, kernel, 5 / np.sqrt(4096))


def test_radial_basis_by_formula():
    centres = np.array(list(itertools.product(np.linspace(0, 1, 4), repeat=2)))
    bumps = np.exp(-0.5 * np.sum((UNIT[:, None] - centres) ** 2, axis=-1) / (0.7 / 3) ** 2)
    expected = bumps / np.linalg.norm(bumps, axis=1, keepdims=True)
    assert_close(values(features.radial_basis(LOW, HIGH, 4, width=0.7)), expected, 1e-13)
    assert np.isfinite(values(features.radial_basis(LOW, HIGH, 4, width=1e-3))).all()


def test_tile_coding_by_loops():
    expected = np.zeros((len(UNIT), 4, 3, 3))
    for (i, point), tiling in itertools.product(enumerate(UNIT), range(4)):
        shift = (tiling * np.array([1, 3]) % 4 + 0.5) / 4
        expected[i, tiling, *np.floor(2 * point + shift).astype(int)] = 0.5
    assert_close(values(features.tile_coding(LOW, HIGH, 3, 4)), expected.reshape(len(UNIT), -1), 0)


@every_basis
def test_the_longest_feature_vector_has_length_one(make, x64):
    psi = values(make(LOW, HIGH))
    assert psi.dtype == np.float64
    assert_close(np.linalg.norm(psi, axis=1).max(), 1, 1e-13)


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.compiles
def test_the_default_ridge(name, dtype):
    spec = jlsvi.Spec(2, 2, MAKERS[name](LOW, HIGH), (0, 1), obs=POINTS[0]).astype(dtype)
    agent = jlsvi.lsvi_ucb(dtype=dtype)
    widths = np.asarray(agent.widths(agent.plan(agent.init(spec, 1), KEY), 0, POINTS[0]))
    ridge = np.sum(np.asarray(spec.features(POINTS[0])) ** 2) / widths[0] ** 2
    expected = 1e-3 if name == "fourier" else RELATIVE_RIDGE[dtype]
    assert_close(np.asarray(ridge) / expected, 1, 1e-6)


@every_basis
def test_a_broken_observation_is_not_hidden(make):
    broken = POINTS.copy()
    broken[:2, 0] = np.nan, np.inf
    assert np.isnan(values(make(LOW, HIGH), broken)[:2]).all()


@every_basis
def test_any_pytree_is_read_as_its_entries(make):
    def nested(x):
        return {"b": (x[..., 1:2, None],), "a": x[..., 0]}

    psi = values(make(nested(LOW), nested(HIGH)), nested(POINTS))
    assert_close(psi, values(make(LOW, HIGH)), 0)


@every_basis
def test_a_basis_can_be_built_under_vmap(make):
    def at_a_point(high):
        return make(LOW, high)(POINTS[0])

    highs = np.float32([[1, 2], [3, 1]])
    assert_close(jax.jit(jax.vmap(at_a_point))(highs), [at_a_point(high) for high in highs], 1e-13)


@every_basis
def test_a_float32_agent_gets_float32_features(make):
    spec = jlsvi.Spec(2, 2, make(LOW, HIGH), (0, 1), obs=POINTS[0]).astype(np.float32)
    assert jax.eval_shape(spec.features, POINTS[0]).dtype == np.float32


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: features.fourier_basis([0, -np.inf], [1, 1]), "low is -inf, but must be finite"),
        (lambda: features.fourier_basis([0, 1], [1, 1]), r"high\[1\] is 1, but must be above low"),
        (lambda: features.fourier_basis([0], [1, 1]), "high has shape"),
        (lambda: features.fourier_basis([], []), "low is empty"),
        (lambda: features.fourier_basis(0, 1, 10**9), "over 4096 features"),
        (lambda: features.fourier_basis(0, 1)(np.zeros(3)), "has 3 entries"),
        (lambda: features.random_fourier(KEY, [1, 0]), "must be positive"),
        (lambda: features.random_fourier(KEY, 1, 7), "even"),
        (lambda: features.random_fourier(0, 1), "key must be one key"),
        (lambda: features.radial_basis(np.zeros(30), np.ones(30)), "coarser grid"),
        (lambda: features.radial_basis(0, 1, width=0), "width is 0"),
        (lambda: features.tile_coding(np.zeros(30), np.ones(30)), "coarser grid"),
        (lambda: features.tile_coding(0, 1, tiles=1), "tiles must be"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def equinox_encoder():
    net = eqx.nn.MLP(2, 4, 8, 1, activation=jnp.tanh, key=KEY)
    return features.per_action(net), net


def linen_encoder():
    linen = pytest.importorskip("flax.linen")
    net = linen.Dense(4, bias_init=linen.initializers.ones)
    variables = net.init(KEY, POINTS[0])
    return features.per_action(net.apply, variables), lambda x: net.apply(variables, x)


def nnx_encoder():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # 0.12.12 fails on jax 0.12
    net = nnx.Linear(2, 4, rngs=nnx.Rngs(0))
    return features.per_action(net), net


@pytest.mark.parametrize("encoder", [equinox_encoder, linen_encoder, nnx_encoder])
def test_a_frozen_network_gives_its_ridge_regression(encoder):
    psi, net = encoder()
    agent, rewards = jlsvi.lsvi_ucb(0.0, 0.5, clip="none"), UNIT[:, 0]
    state = agent.init(jlsvi.Spec(1, 1, psi, (0, 1), obs=POINTS[0]), len(POINTS))
    none = np.zeros(len(POINTS), int)
    state = agent.plan(agent.observe_steps(state, 0, POINTS, none, rewards, POINTS, none), KEY)
    rows = np.asarray(jax.vmap(net)(POINTS), np.float64)
    weights = np.linalg.solve(rows.T @ rows + 0.5 * np.eye(4), rows.T @ rewards)
    assert_close(agent.q_values(state, 0, POINTS[0]), rows[:1] @ weights, 1e-5)
    # The network's parameters are leaves of the state, in their own dtype.
    assert {leaf.dtype.name for leaf in jax.tree.leaves(state.spec.features)} == {"float32"}


def test_new_network_parameters_compile_nothing(compilations):
    def initial(seed):
        net = eqx.nn.Linear(2, 3, key=jax.random.key(seed))
        return jlsvi.lsvi_ucb().init(jlsvi.Spec(2, 2, net, (0, 1), obs=POINTS[0]), 3)

    initial(0)
    assert compilations
    compilations.clear()
    initial(1)
    assert not compilations


def test_a_tables_first_widths_do_not_grow_with_its_dimension():
    features = np.random.default_rng(0).normal(size=(4, 2, 50)) * np.geomspace(1e-3, 1e3, 50)
    agent = jlsvi.lsvi_ucb(1.0)
    state = agent.plan(agent.init(jlsvi.Spec(1, 2, features, (0, 1))), jax.random.key(0))
    assert_close(max(np.max(np.asarray(agent.widths(state, 0, x))) for x in range(4)), 1e3)
