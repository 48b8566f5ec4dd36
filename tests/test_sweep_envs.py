"""Environments that are made from grid values, or that call the host."""

import json

import equinox as eqx
import jax
import numpy as np
import pytest
import xarray as xr
from jax.experimental import io_callback
from sweep_job import Bandit
from test_sweep import assert_is_run, two_arms

import jlsvi


def drawn(key, second, scale=1.0):
    return two_arms(scale * float(jax.random.uniform(key)), second)


def test_a_grid_key_may_name_an_argument_of_env(tmp_path):
    envs = {
        "drawn": drawn,
        "by name": lambda second, key: drawn(key, second),
        "no key": lambda second: two_arms(0.3, second),
        "fixed": two_arms(0.3),
    }
    grid = {"second": [0.2, 0.7], "rate": [0.1, 0.9], "scale": [1.0, 0.5]}
    found = jlsvi.sweep({"a": Bandit()}, envs, episodes=12, seeds=2, grid=grid, out=tmp_path)
    assert found.status.dims == ("agent", "env", "second", "rate", "scale", "seed")
    assert json.loads(found.unused) == {"a": []}
    assert json.loads(found.unused_by_env)["fixed"] == ["second", "scale"]
    for index in np.ndindex(found.status.shape):
        one = found.isel(dict(zip(found.status.dims, index, strict=True)))
        key, second = jax.random.key(one.seed.item()), one.second.item()
        env = {
            "drawn": drawn(key, second, one.scale.item()),
            "by name": drawn(key, second),
            "no key": two_arms(0.3, second),
            "fixed": two_arms(0.3),
        }[one.env.item()]
        assert_is_run(one, Bandit(one.rate.item()), env, one.seed.item())
    xr.testing.assert_identical(jlsvi.load(tmp_path), found)


@pytest.mark.compiles
def test_a_size_stays_a_whole_number_and_changes_the_shapes():
    found = jlsvi.sweep(Bandit(), jlsvi.envs.deep_sea, grid={"size": [3, 2]}, episodes=5, seeds=2)
    assert found["size"].dtype.kind == "i"
    for size in (2, 3):
        env = jlsvi.envs.deep_sea(size, jax.random.key(1))
        assert_is_run(found.sel(size=size, seed=1), Bandit(), env, 1)


def test_an_agent_has_the_first_claim_on_a_key():
    options = {"grid": {"rate": [0.1]}, "episodes": 12, "seeds": 1}
    found = jlsvi.sweep(Bandit(), lambda key, rate=0.3: two_arms(rate), **options)
    assert_is_run(found.squeeze(), Bandit(0.1), two_arms(0.3), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"secnod": [1]}}, "did you mean 'second'"),
        ({"grid": {"scale": [1]}}, r"env\(scale=1\) is a function, but not of one key"),
        ({"grid": {"second": range(10_001)}}, "at most 10,000"),
        ({"env": lambda key, rate: None, "grid": {"rate": 1}}, "both an agent and env"),
        ({"coords": {"seed": ("second", [1])}}, "coords cannot hold 'seed'"),
        ({"coords": {"x": ("env", [1])}}, "dimension of coords"),
        ({"coords": {"x": ("second", [1, 2])}}, "one number for each second"),
        ({"coords": {"x": [1]}}, "must be a dimension and its numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_of_env_are_refused(options, message):
    usual = {"env": drawn, "grid": {"second": [0.2]}, "episodes": 5, "seeds": 1}
    with pytest.raises(ValueError, match=message):
        jlsvi.sweep(Bandit(), **usual | options)


class Corridor:
    """A simulator on the host with one state, which runs in step would spoil for each other."""

    def reset(self):
        self.place = 0
        return np.int32(0)

    def step(self, action):
        self.place += int(action)
        return np.float32(self.place)


class Hosted(eqx.Module):
    spec: jlsvi.Spec
    simulator: Corridor = eqx.field(static=True)
    ordered: bool = eqx.field(static=True)

    def reset(self, key):
        return 0, io_callback(self.simulator.reset, np.int32(0), ordered=self.ordered)

    def step(self, state, h, action, key):
        reward = io_callback(self.simulator.step, np.float32(0), action, ordered=self.ordered)
        return jlsvi.envs.Outcome(state, np.int32(0), reward)


@pytest.mark.parametrize("ordered", [True, False])
def test_an_environment_may_live_on_the_host(ordered, tmp_path):
    env = Hosted(jlsvi.Spec(3, 2, None, (0, 3), num_states=1), Corridor(), ordered)
    options = {"episodes": 20, "seeds": 4, "batch_size": 4, "out": tmp_path}
    found = jlsvi.sweep(Bandit(0.01), env, **options)
    for seed in range(4):
        expected = jlsvi.run(Bandit(0.01), env, jax.random.key(seed), 20).returns
        np.testing.assert_array_equal(found.returns.sel(seed=seed), expected)
    assert set(np.unique(found.returns)) == {0, 6}
    xr.testing.assert_identical(jlsvi.sweep(Bandit(0.01), env, **options), found)


@pytest.mark.compiles
def test_the_command_line_gives_sizes_as_numbers_along_env(command):
    options = "--size 3,2 --agent epsilon-greedy --seeds 2 --episodes 4 --out out"
    status, _, remarks = command(f"sweep deep-sea river-swim {options}")
    assert status == 0, remarks
    found = jlsvi.load("out")
    assert found.env.values.tolist() == ["deep-sea size=3", "deep-sea size=2", "river-swim"]
    assert found["size"].dims == ("env",)
    np.testing.assert_array_equal(found["size"], [3, 2, np.nan])


@pytest.mark.compiles
def test_an_environments_key_tells_problems_apart_and_not_agents(tmp_path):
    envs = {
        "river": jlsvi.envs.river_swim(3, 4),
        "sea": lambda key, size: jlsvi.envs.deep_sea(size, key),
    }
    agents = {"a": jlsvi.lsvi_ucb(0.1), "b": jlsvi.lsvi_ucb(1.0)}
    ds = jlsvi.sweep(agents, envs, grid={"size": [2, 3]}, episodes=30, seeds=2)
    table = jlsvi.results.aggregate(ds)
    assert (table.agent.tolist(), table.runs.tolist()) == (["a", "b"], [6, 6])
    assert table.improvement[0] == 0.5
    assert jlsvi.results.normalised(ds).env.values.tolist() == ["river", "sea size=2", "sea size=3"]
    assert "--" not in jlsvi.results.latex(jlsvi.summary(ds))
    assert "scaling.png" in [path.name for path in jlsvi.plot.save_figures(ds, tmp_path)]
