"""`jlsvi.tune`, on a stand-in for `sweep` whose regret is known, and once for real."""

import collections
import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import fail, synthetic

import jlsvi
from jlsvi.cli import experiment
from jlsvi.results import scaling
from jlsvi.results.tuning import FIRST_SEED
from jlsvi.sweeps.grid import arguments_of

Problem = collections.namedtuple("Problem", ["best", "size"])
BETAS = [0.1, 1.0, 10.0, 100.0, 1000.0]
FILE = """\
seeds = 4
episodes = 20
env = ["river-swim", "deep-sea"]

[tune]
seeds = 3
episodes = 10
per_env = true
grid.ridge = [0.5]

[[agent]]
name = "lsvi-ucb"
tune.beta = [0.1, 1, 10, 100]

[[agent]]
name = "rlsvi"
tune.sigma = [1, 10]
"""


@pytest.fixture
def sweeps(monkeypatch):
    """Its calls. An environment stands for (the best β or σ, the size of its regret)."""
    calls = []

    def sweep(agents, envs, *, seeds, episodes, **options):
        seeds = np.arange(seeds) if isinstance(seeds, int) else seeds
        calls.append({"agents": agents, "seeds": list(seeds), "episodes": episodes})
        named = envs if isinstance(envs, dict) else {"": envs}
        ds = synthetic(len(seeds), [episodes], agent=list(agents), env=list(named))
        for label, agent in agents.items():
            key = "beta" if "beta" in arguments_of(agent) else "sigma"
            value = np.asarray(getattr(agent.exploration, key) or 1.0)
            for name, env in named.items():
                best, size = env if isinstance(env, tuple) else (env.spec.horizon / 10, 1)
                ds.cumulative_regret.loc[label, name] = size * (1 + np.log10(value / best) ** 2)
            if value == 0.5:
                fail(ds, agent=label, seed=0)
        ds = ds.assign_coords(seed=seeds)
        return ds if isinstance(envs, dict) else ds.isel(env=0, drop=True)

    monkeypatch.setattr("jlsvi.sweeps.sweep", sweep)
    return calls


def beta(agent):
    return float(agent.exploration.beta)


def tune(env=(1, 1), grid=None, agents=None, **options):
    agents = agents or {"ucb": jlsvi.lsvi_ucb()}
    grid = {"beta": BETAS} if grid is None else grid
    env = env if isinstance(env, dict) else Problem(*env)
    return jlsvi.tune(agents, env, grid=grid, **{"episodes": 5, "seeds": 2} | options)


def test_each_agent_has_its_own_grid_and_shares_the_rest(sweeps):
    agents = {"a": jlsvi.lsvi_ucb(), "b": jlsvi.lsvi_ucb(), "c": jlsvi.rlsvi()}
    grid = {"beta": BETAS, "b": {"beta": [3, 7, 50]}, "c": {"sigma": [2, 9, 70]}, "ridge": 2}
    tuning = tune((10, 1), grid, agents)
    assert [beta(tuning.agents[label]) for label in "ab"] == [10, 7]
    assert float(tuning.agents["c"].exploration.sigma) == 9
    assert {float(agent.ridge) for agent in tuning.agents.values()} == {2}
    assert tuning.dataset.sizes["agent"] == len(tuning.table) == 11
    chosen = tuning.table.query("chosen")
    assert chosen[["agent", "beta", "sigma"]].fillna(0).values.tolist() == [
        ["a", 10, 0],
        ["b", 7, 0],
        ["c", 0, 9],
    ]
    assert chosen["mean"].tolist() == pytest.approx(1 + np.log10([1, 0.7, 0.9]) ** 2)


def test_one_setting_for_all_is_not_that_of_the_largest_regret(sweeps):
    envs = {"huge": (100, 1e6), "x": (1, 1), "y": (1, 1), "z": (1, 1), "w": (1, 1), "v": (1, 1)}
    assert beta(tune(envs).agents["ucb"]) == 1
    each = tune(envs, per_env=True).agents
    assert {env: beta(x["ucb"]) for env, x in each.items()} == {k: x[0] for k, x in envs.items()}


def test_a_setting_with_a_failed_run_loses(sweeps):
    tuning = tune((0.5, 1), {"beta": [0.01, 0.5, 1, 10]}, jlsvi.lsvi_ucb())
    assert beta(tuning.agents) == 1
    assert tuning.table.failed.tolist() == [0, 1, 0, 0]
    with pytest.raises(ValueError, match="every run of ucb failed"):
        tune(grid={"beta": [0.5]}, seeds=1)


def test_a_best_value_at_an_edge_is_pointed_out(sweeps):
    envs = {"x": (1e-3, 1), "y": (1, 1), "z": (1e-3, 1)}
    with pytest.warns(UserWarning, match="ucb on x; z lies at the edge.*beta=0.1 is the lowest"):
        tuning = tune(envs, {"beta": [10, 0.1, 1]}, per_env=True)
    assert tuning.table.query("edge != ''").env.tolist() == ["x", "z"]


@pytest.mark.parametrize("per_env", [False, True])
def test_evaluation_is_of_the_chosen_agents_on_other_seeds(sweeps, per_env):
    tuning = tune({"x": (1, 1), "y": (100, 1)}, per_env=per_env)
    ds = tuning.evaluate(3, episodes=7)
    assert sweeps[0]["seeds"] == [FIRST_SEED, FIRST_SEED + 1]
    assert dict(ds.cumulative_regret.sizes) == {"agent": 1, "env": 2, "seed": 3, "episode": 1}
    assert (ds.agent.item(), ds.env.values.tolist(), ds.episode.item()) == ("ucb", ["x", "y"], 7)
    assert (ds.cumulative_regret == (1 if per_env else 2)).all()
    assert json.loads(ds.attrs["tuned"]) == tuning.labels
    with pytest.raises(ValueError, match="seed 1000000001 would serve for both"):
        tuning.evaluate([5, FIRST_SEED + 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"ubc": {"beta": [1]}}}, "did you mean 'ucb'"),
        ({"grid": {"ucb": {"bta": [1]}}}, "ucb: unknown grid key 'bta'"),
        ({"grid": {"ucb": [1, 2]}}, "must be that agent's own grid"),
        ({"grid": {"beta": [1, -1]}}, "beta is -1"),
        ({"grid": {}}, "nothing to tune"),
        ({"grid": [1]}, "grid must be a dict"),
        ({"grid": {"beta": range(400), "ridge": range(1, 400)}}, "at most 100,000"),
        ({"metric": "regert"}, "did you mean 'regret'"),
        ({"metric": "regret", "regret": False}, "regret is off"),
        ({"seeds": 0}, "seeds must be"),
        ({"out": Path(__file__).parent}, "holds something else"),
    ],
)
def test_bad_input_is_named_before_any_run(sweeps, options, message):
    with pytest.raises(ValueError, match=message):
        tune(**options)
    assert not sweeps


def test_a_file_tunes_and_then_reports_other_seeds(command, sweeps, monkeypatch):
    monkeypatch.setattr(jlsvi.plot, "save_figures", lambda *_, **__: [])
    Path("e.toml").write_text(FILE)
    Path("out/tuning").mkdir(parents=True)  # which the stand-in does not make
    status, output, remarks = command("sweep e.toml --out out")
    assert status == 0
    tuning, *evaluations = sweeps
    assert (len(tuning["agents"]), len(tuning["seeds"]), tuning["episodes"]) == (6, 3, 10)
    for call in evaluations:
        assert list(call["agents"]) == ["lsvi-ucb, beta=1, ridge=0.5", "rlsvi, ridge=0.5, sigma=1"]
        assert (call["seeds"], call["episodes"]) == ([0, 1, 2, 3], 20)
    assert "rlsvi on river-swim; deep-sea lies at the edge" in remarks
    assert "tuning: 10 episodes, 3 seeds of its own" in output
    assert Path("out/tuning.csv").read_text().count("True") == 4
    assert "river-swim: cumulative regret, 20 episodes, 4 seeds" in output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("per_env", "per_evn", "tune: unknown key 'per_evn' (did you mean 'per_env'"),
        ("true", "3", "tune: per_env must be true or false"),
        ("seeds = 3", "seeds = 0", "tune: seeds must be an integer"),
        ("seeds = 3", "seeds = [9, 2]", "tune.seeds and seeds: seed 2 would serve for both"),
        ("seeds = 3", "seeds = [9, 9]", "tune.seeds and seeds: seeds holds 9 twice"),
        ("episodes = 10", "episodes = 1.5", "tune: episodes must be a whole number"),
        ("episodes = 10", 'metric = "rgret"', "tune: unknown metric 'rgret'"),
        ("[tune]", 'regret = false\n[tune]\nmetric = "regret"', "tune: metric is regret, but"),
        ("grid.ridge", "grid.size", "tune.grid: unknown key 'size'"),
        ("grid.ridge", "grid.beta", "tune.grid: beta has no effect"),
        ("[0.5]", "[]", "tune.grid: ridge is an empty list"),
        ("[tune]", "grid.ridge = 1\n[tune]", "tune.grid: ridge is also given outside tune"),
        ("tune.beta", "tune.bta", "lsvi-ucb: tune: unknown key 'bta'"),
        ("tune.beta", "beta = 1\ntune.beta", "lsvi-ucb: tune: beta is also given outside"),
        ("tune.sigma", "tune", "rlsvi: tune: expected a table"),
        ("[1, 10]", "[1, -10]", "tune: rlsvi: sigma is -10"),
        ("[1, 10]", str(list(range(5000))), "over the limit of 10,000"),
        ('"deep-sea"', '{name = "deep-sea", tune.size = 3}', "deep-sea: unknown key 'tune'"),
        (FILE, 'env = "linear"\n[tune]', "tune has nothing to try"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_a_file_names_its_key_before_anything_is_compiled(
    command, compilations, old, new, message
):
    Path("e.toml").write_text(FILE.replace(old, new))
    jlsvi.lsvi_ucb(1.0, 1.0), compilations.clear()
    status, _, remarks = command("sweep e.toml")
    assert (status, compilations) == (2, [])
    assert message in remarks


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the best setting")
def test_real_runs_are_those_of_plain_sweeps_and_are_saved(tmp_path):
    def river(key, size):
        return jlsvi.envs.river_swim(3, 4)

    envs = {"sized": river, "plain": lambda key: river(key, 0)}
    options = {"episodes": 30, "batch_size": 1, "log_every": 10}
    grid = {"beta": [0.0, 0.1, 50.0], "size": [1, 2]}
    agent = jlsvi.lsvi_ucb()
    tuning = jlsvi.tune(agent, envs, grid=grid, seeds=2, per_env=True, out=tmp_path, **options)
    assert list(tuning.agents) == ["sized, size=1", "sized, size=2", "plain"]
    assert len(tuning.table) == 9
    ds = tuning.evaluate(2)
    assert ds.returns.dims == ("env", "size", "seed", "episode")
    plain = jlsvi.sweep(tuning.agents["plain"], envs["plain"], seeds=2, **options)
    xr.testing.assert_allclose(ds.sel(env="plain", size=2, drop=True), plain)
    xr.testing.assert_identical(jlsvi.load(tmp_path), ds)
    assert len(jlsvi.summary(ds)) == 3
    grid["beta"].append(0.03)
    wider = jlsvi.tune(agent, envs, grid=grid, seeds=2, per_env=True, out=tmp_path, **options)
    xr.testing.assert_equal(wider.dataset.isel(agent=slice(3)), tuning.dataset)
    assert wider.evaluate(3).sizes["seed"] == jlsvi.load(tmp_path).sizes["seed"] == 3


def test_the_worked_study_has_a_family_for_each_size_and_is_quoted_as_it_is():
    root = Path(__file__).parents[1]
    built = experiment.build(experiment.read(root / "scripts/study.toml"))
    ds = synthetic(env=list(built.envs)).assign_coords(built.options["coords"])
    assert scaling.laws(ds) == [("episode", [1]), ("dim", [0, 1, 2]), ("horizon", [1, 3, 4])]
    quoted = (root / "docs/study.md").read_text("utf-8").split("```toml\n")[1].split("```")[0]
    written = (root / "scripts/study.toml").read_text("utf-8")
    assert all(table in written for table in quoted.split("\n\n"))
