"""Experiment files: what they build, the ways people save them, and their limits."""

import inspect

import equinox as eqx
import jax
import numpy as np
import pytest
from helpers import require_gymnax

import jlsvi
from jlsvi.cli import catalog, experiment
from jlsvi.sweeps.grid import arguments_of

FILE = """\
episodes = 1000
seeds = [3, 5]
env = ["river-swim"]

[grid]
beta = [0.5, 1.0]
ridge = [1.0]

[[agent]]
name = "lsvi-ucb"
clip = "none"
discount = 1.0

[[agent]]
name = "action-bonus"
label = "Algorithm 2"
shared = true
"""


@pytest.fixture
def build(tmp_path):
    def from_text(text, **arguments):
        path = tmp_path / "experiment.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return experiment.build(experiment.read(path), arguments, tmp_path)

    return from_text


def same(first, second):
    """Whether two pytrees have the same structure, types and values."""
    with jax.enable_x64(True):
        return bool(eqx.tree_equal(first, second, typematch=True))


def test_a_file_builds_what_python_would(build):
    built = build(FILE)
    expected = {
        "lsvi-ucb ridge=1 clip=none discount=1": jlsvi.lsvi_ucb(ridge=1.0, clip="none"),
        "Algorithm 2": jlsvi.action_bonus(ridge=1.0, shared=True),
    }
    assert same(built.agents, expected)
    assert same(built.envs, {"river-swim": jlsvi.envs.river_swim()})
    assert built.options == {
        "episodes": 1000,
        "seeds": [3, 5],
        "log_every": 1,
        "regret": True,
        "grid": {"beta": [0.5, 1.0]},
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("episodes", "\N{BYTE ORDER MARK}episodes"),
        ("\n", "\r\n"),
        ("1.0", "1"),
        ("1000", "1e3"),
        ("1000", '"1000"'),
        ("0.5", '"0.5"'),
        ("[1.0]", "1.0"),
        ('["river-swim"]', '"river-swim"'),
        ('["river-swim"]', '{ name = "RiverSwim" }'),
        ("lsvi-ucb", "lsvi_ucb"),
        ("lsvi-ucb", "LSVI-UCB"),
        ("none", "None"),
        ("true", '"Yes"'),
        ("[[agent]]", "[[Agents]]"),
        ("name", "Name"),
        ("beta", "BETA"),
        ('clip = "none"\ndiscount = 1.0', 'discount = 1.0\nclip = "none"'),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_experiment(build, old, new):
    assert old in FILE
    assert same(build(FILE.replace(old, new)), build(FILE))


def test_lists_multiply_only_the_entries_that_take_them(build):
    built = build("""
        env = [{ name = "river-swim", label = "river", num_states = [3, 4], horizon = 5 }]
        agent = ["lsvi-ucb", { name = "action-bonus", beta = 3 }]
        grid = { beta = [0.1, "default"], ridge = [1, 2] }
    """)
    assert built.options["grid"] == {"ridge": [1.0, 2.0]}
    expected = {
        "lsvi-ucb beta=0.1": jlsvi.lsvi_ucb(0.1),
        "lsvi-ucb beta=default": jlsvi.lsvi_ucb(),
        "action-bonus beta=3": jlsvi.action_bonus(3.0),
    }
    assert same(built.agents, expected)
    rivers = {f"river num_states={n}": jlsvi.envs.river_swim(n, 5) for n in (3, 4)}
    assert same(built.envs, rivers)


def test_an_environment_has_its_own_seed_or_is_drawn_for_each_run(build):
    seas = build("""
        [[env]]
        name = "deep-sea"
        size = 4
        env_seed = 7
        [[env]]
        name = "deep-sea"
        size = 4
        fresh_env = true
    """).envs
    fixed, drawn = seas.values()
    assert same(fixed, jlsvi.envs.deep_sea(4, jax.random.key(7)))
    assert same(drawn(jax.random.key(7)), fixed)
    assert not same(drawn(jax.random.key(8)), fixed)


def test_an_npz_is_found_beside_the_file(build, tmp_path):
    np.savez(tmp_path / "Two.npz", transitions=np.ones((1, 2, 1)), rewards=[[0, 2]], horizon=3)
    envs = build('env = { name = "Two.npz", horizon = [4, 5] }').envs
    values = {label: float(jlsvi.optimal_value(env)) for label, env in envs.items()}
    assert values == {"Two horizon=4": 8, "Two horizon=5": 10}


def test_gymnasium_takes_its_own_options_and_time_limit(build):
    text = 'env = { name = "Gymnasium:frozenlake-v1", is_slippery = "no", desc = ["SF", "HG"] }'
    (lake,) = build(text).envs.values()
    assert (lake.spec.horizon, lake.spec.num_states) == (100, 4)
    assert float(jlsvi.optimal_value(lake)) == 1


def test_gymnax_turns_shared_on_unless_told_otherwise(build):
    require_gymnax()
    text = 'env = { name = "gymnax:cartpole-v1", horizon = 5, reward_range = [0, 1] }'
    default, apart = build(text), build(text, shared=False)
    assert default.agents["lsvi-ucb"].shared
    assert "shared is on" in default.notes[0]
    assert not apart.agents["lsvi-ucb shared=False"].shared
    assert not apart.notes
    with pytest.raises(ValueError, match="set it"):
        build('env = ["gymnax:CartPole-v1", "river-swim"]')


def test_gymnax_takes_its_own_options_and_is_not_shared_where_timed(build):
    require_gymnax()
    built = build("""
        [[env]]
        name = "gymnax:DeepSea-bsuite"
        size = 3
        randomize_actions = "no"
        unscaled_move_cost = 0.3
        [[env]]
        name = "gymnax:UmbrellaChain-bsuite"
        chain_length = 4
    """)
    sea, chain = built.envs.values()
    assert (sea.spec.horizon, sea.spec.obs.shape, chain.spec.horizon) == (3, (3, 3), 4)
    assert not sea.simulator.params.randomize_actions
    assert float(sea.spec.reward_range[0]) == pytest.approx(-0.1)
    assert not built.agents["lsvi-ucb"].shared


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ('"gymnax:DeepSea-bsuite", size = 1e6', "size is 1e.06, but must be .* to 100"),
        ('"gymnax:MetaMaze-misc", maze_size = 4', "gymnax cannot use these arguments"),
        ('"gymnax:Catch-bsuite", max_steps_in_episode = 1e12', "gymnax cannot use these"),
        ('"gymnax:CartPole-v1", max_steps_in_episode = 1e9', "over the limit of 1,000,000"),
    ],
)
def test_bad_gymnax_options_are_named(build, env, message):
    require_gymnax()
    with pytest.raises(ValueError, match=message):
        build(f"env = {{ name = {env} }}")


@pytest.mark.parametrize("name", jlsvi.agents.NAMED)
def test_every_agent_can_be_named_and_each_of_its_arguments_swept(name):
    built = experiment.build({"env": "river-swim", "agent": name.upper().replace("-", "_")})
    assert same(built.agents, {name: jlsvi.agents.NAMED[name]()})
    assert catalog.agent(name).parameters.keys() <= arguments_of(built.agents[name]).keys()


@pytest.mark.parametrize("name", catalog.BUNDLED)
def test_every_bundled_environment_has_defaults(name):
    parameters = catalog.env(name).parameters.values()
    assert all(parameter.default is not inspect.Parameter.empty for parameter in parameters)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("episodes", "epsiodes", r"unknown key 'epsiodes' \(did you mean 'episodes'"),
        ("clip", "Clpi", r"lsvi-ucb: unknown key 'clpi' \(did you mean 'clip'"),
        ("beta", "bta", r"unknown grid key 'bta' \(did you mean 'beta'"),
        ("lsvi-ucb", "lsvi-ubc", "did you mean 'lsvi-ucb'"),
        ('"none"', '"nome"', "did you mean 'none'"),
        ("seeds", "Episodes", "episodes is given twice"),
        ("1000", "10.5", "episodes must be a whole number"),
        ("1000", "true", "episodes must be a whole number"),
        ("1000", "", "not valid TOML.*line 1"),
        ("0.5", '"0,5"', "beta must be a finite number"),
        ("0.5", "nan", "beta must be a finite number"),
        ("0.5", "[0.5]", "beta must be a finite number"),
        ("0.5", "1", "beta lists a value twice"),
        ("[1.0]", "[]", "ridge is an empty list"),
        ("[1.0]", "0", "ridge is 0, but must be positive"),
        ("true", "2", "shared must be true or false"),
        ('name = "lsvi-ucb"', "", "each agent needs one name"),
        ('env = ["river-swim"]', "", "no env is given"),
        ('"river-swim"', '"river-swim", "RiverSwim"', "two envs are called 'river-swim'"),
        ('"river-swim"', '{ name = "linear", env_seed = 1, fresh_env = true }', "leave env_seed"),
        ('"river-swim"', '"gymnasium:CliffWalking-v1"', "no default horizon"),
        ("name =", "ridge = 2\nname =", "ridge has no effect"),
        ("Algorithm 2", "x" * 101, "1 to 100 characters"),
        ("Algorithm 2", r"two\nlines", "one line"),
        ("[3, 5]", "[" * 5000, "not valid TOML"),
        ("[3, 5]", "5 #" + "x" * 100_000, "limit of 100,000 bytes"),
        ("[0.5, 1.0]", str(list(range(5001))), "10,002, over the limit of 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(build, old, new, message):
    assert old in FILE
    with pytest.raises(ValueError, match=message):
        build(FILE.replace(old, new))


def test_another_encoding_is_refused_with_the_cure(build):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        build(FILE.encode("utf-16"))
