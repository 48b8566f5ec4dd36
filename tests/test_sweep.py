"""A sweep is many calls of `run`, however it is laid out and batched."""

import dataclasses
import json
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from helpers import assert_close
from sweep_job import Bandit, Trail, standard_sweep, tied_env

import jlsvi
from jlsvi.sweeps import allowance, hardware
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.hardware import Hardware, kernel_for
from jlsvi.sweeps.kernel import paused_shape


def assert_is_run(found, agent, env, seed, **options):
    """`found` has only the dimension `episode`."""
    ends = found.episode.values
    out = jlsvi.run(agent, env, jax.random.key(seed), int(ends[-1]), **options)
    windows = np.split(np.asarray(out.returns), ends[:-1])
    assert_close(found.returns, [window.mean() for window in windows])
    assert_close(found.cumulative_regret, np.cumsum(np.asarray(out.regret))[ends - 1])
    if out.diagnostics:
        np.testing.assert_array_equal(found.trail, np.asarray(out.diagnostics["trail"])[ends - 1])


def two_arms(first, second=0.5):
    return jlsvi.envs.finite(np.ones((1, 2, 1)), [[first, second]], 2)


def drawn_arms(key):
    return two_arms(float(jax.random.uniform(key)))


@pytest.mark.compiles
def test_each_seed_is_its_run_even_with_exact_ties():
    found = standard_sweep()
    assert found.cumulative_regret.dims == ("beta", "seed", "episode")
    assert found.status.dims == ("beta", "seed")
    assert found.episode.values.tolist() == [7, 14, 21, 28, 35, 42, 49, 56, 60]
    for beta in (0.1, 0.3):
        for seed in range(7):
            one = found.sel(beta=beta, seed=seed)
            assert_is_run(one, jlsvi.lsvi_ucb(beta), tied_env(), seed, diagnostics=Trail())


@pytest.mark.parametrize(
    "options", [{"batch_size": 1}, {"seeds": [6, 2, 0, 5, 3, 1, 4]}, {"log_every": 1}], ids=str
)
def test_batching_order_and_thinning_change_nothing(options):
    usual = standard_sweep()
    found = standard_sweep(**options).sel(seed=usual.seed, episode=usual.episode)
    np.testing.assert_array_equal(found.trail, usual.trail)
    assert_close(found.cumulative_regret, usual.cumulative_regret)


def test_new_numbers_compile_nothing(compilations):
    tables = tied_env()
    other = eqx.tree_at(lambda env: env.mean_rewards, tables, tables.mean_rewards[:, ::-1])
    jlsvi.sweep(jlsvi.lsvi_ucb(0.1, 0.1), tables, episodes=9, seeds=4)
    compilations.clear()
    grid = {"beta": [0.2, 1], "ridge": [1e-3, 1e-2]}
    found = jlsvi.sweep(jlsvi.lsvi_ucb(), other, episodes=9, seeds=[77], grid=grid, log_every=2)
    assert compilations == []
    assert np.isfinite(found.cumulative_regret).all()


def test_a_second_call_lowers_nothing_unless_jax_is_set_otherwise(monkeypatch):
    def main():
        return jlsvi.sweep(Bandit(), two_arms(0.3), episodes=12, seeds=2)

    usual = main()
    with jax.threefry_partitionable(False):
        assert_is_run(main().sel(seed=1), Bandit(), two_arms(0.3), 1)
    monkeypatch.delattr(jax.stages.Traced, "lower")
    xr.testing.assert_identical(main(), usual)


def test_a_users_agent_runs_past_one_log_buffer(x64):
    found = jlsvi.sweep(Bandit(), two_arms(0.3), episodes=700, seeds=[5, 2**31 - 1], log_every=2)
    for seed in found.seed.values.tolist():
        assert_is_run(found.sel(seed=seed), Bandit(), two_arms(0.3), seed)


@pytest.mark.compiles
def test_any_grid():
    agents = {"mine": Bandit(), "timid": Bandit(spread=0.1), "ucb": jlsvi.lsvi_ucb(0.3)}
    envs = {"left": two_arms(0.9), "right": two_arms(0.1)}
    grid = {"rate": [1, 0.25], "ties": ["first", "random"]}
    found = jlsvi.sweep(agents, envs, episodes=12, seeds=2, grid=grid)
    assert found.returns.dims == ("agent", "env", "rate", "ties", "seed", "episode")
    assert json.loads(found.unused) == {"mine": ["ties"], "timid": ["ties"], "ucb": ["rate"]}
    for index in np.ndindex(found.status.shape):
        one = found.isel(dict(zip(found.status.dims, index, strict=True)))
        name = one.agent.item()
        change = {"ties": one.ties.item()} if name == "ucb" else {"rate": one.rate.item()}
        agent = dataclasses.replace(agents[name], **change)
        assert_is_run(one, agent, envs[one.env.item()], one.seed.item())


@pytest.mark.parametrize("batch_size", [None, 2])
def test_each_seed_draws_one_environment_for_all_agents(batch_size):
    keys = []

    def draw(key):
        keys.append(int(jax.random.key_data(key)[1]))
        return drawn_arms(key)

    agents = {"slow": Bandit(0.1), "fast": Bandit(0.9)}
    found = jlsvi.sweep(agents, draw, episodes=12, seeds=5, batch_size=batch_size)
    assert sorted(keys) == [0, 1, 2, 3, 4]
    for name, agent in agents.items():
        for seed in range(5):
            env = drawn_arms(jax.random.key(seed))
            assert_is_run(found.sel(agent=name, seed=seed), agent, env, seed)


def test_every_seeds_environment_is_drawn_under_the_callers_settings():
    with jax.threefry_partitionable(False):
        found = jlsvi.sweep(Bandit(), drawn_arms, episodes=12, seeds=3)
        for seed in range(3):
            assert_is_run(found.sel(seed=seed), Bandit(), drawn_arms(jax.random.key(seed)), seed)


class Annealer(Bandit):
    """Keeps its rate in the `Spec` of its state, and lowers it there."""

    def init(self, spec, capacity):
        return eqx.tree_at(lambda x: x.reward_noise, spec, jnp.ones(())), super().init(spec, 0)

    def plan(self, state, key):
        return state[0], super().plan(state[1], key)

    def policy(self, state, h, obs):
        return Bandit(spread=state[0].reward_noise).policy(state[1], h, obs)

    def observe(self, state, episode):
        spec = eqx.tree_at(lambda x: x.reward_noise, state[0], replace_fn=lambda x: x / 2)
        return spec, super().observe(state[1], episode)


def test_a_spec_that_a_users_agent_changes_stays_changed():
    found = jlsvi.sweep(Annealer(), two_arms(0.3), episodes=12, seeds=4)
    for seed in range(4):
        assert_is_run(found.sel(seed=seed), Annealer(), two_arms(0.3), seed)


def test_our_agents_share_one_spec_in_a_batch():
    for agent in (jlsvi.lsvi_ucb(0.3, 0.1), jlsvi.ucrl_vtr()):
        (family,) = Design(agent, two_arms(0.3), 5, 2, None, True, 1, None).families
        assert paused_shape(family.blueprint).carry.state.spec is None


def test_a_float32_sweep_holds_no_float64():
    agent, env = jlsvi.lsvi_ucb(0.3, 0.1, dtype="float32"), jlsvi.astype(tied_env(), np.float32)
    design = Design(agent, env, 60, 4, None, True, 7, Trail())
    for lowered in kernel_for(design, design.families[0], Hardware.detect(), 2, False).lower():
        assert "f64" not in lowered.as_text()


@pytest.mark.slow
def test_long_float32_sums_are_as_good_as_float64s():
    env = jlsvi.astype(two_arms(0.3), np.float32)
    found = jlsvi.sweep(Bandit(), env, episodes=50_000, seeds=1, log_every=30_000)
    out = jlsvi.run(Bandit(), env, jax.random.key(0), 50_000)
    regret, returns = np.asarray(out.regret, np.float64), np.asarray(out.returns, np.float64)
    assert_close(found.cumulative_regret[0], np.cumsum(regret)[[29_999, -1]], 1e-12)
    assert_close(found.returns[0], [returns[:30_000].mean(), returns[30_000:].mean()], 1e-12)


class Coin(eqx.Module):
    """An environment with no model, and a key among its leaves."""

    spec: jlsvi.Spec
    salt: jax.Array

    def reset(self, key):
        return 0, jnp.zeros((), np.int32)

    def step(self, state, h, action, key):
        reward = jax.random.bernoulli(self.salt, 1.0) * action
        return jlsvi.envs.Outcome(state, jnp.zeros((), np.int32), reward)


def test_regret_is_left_out_where_it_is_unknown_or_unwanted():
    coin = Coin(jlsvi.Spec(2, 2, None, (0, 1), num_states=1), jax.random.key(1))
    assert "cumulative_regret" not in jlsvi.sweep(Bandit(), coin, episodes=12, seeds=2)
    both = jlsvi.sweep(Bandit(), {"coin": coin, "arms": two_arms(0.3)}, episodes=12, seeds=2)
    assert both.cumulative_regret.isnull().all(["seed", "episode"]).values.tolist() == [True, False]
    off = jlsvi.sweep(Bandit(), two_arms(0.3), episodes=12, seeds=2, regret=False)
    assert list(off) == ["returns", "status"]
    np.testing.assert_array_equal(off.returns, both.returns.sel(env="arms"))


def test_a_failed_run_is_reported_and_leaves_the_others_alone():
    grid = {"rate": [0.5, float("inf")]}
    with pytest.warns(RuntimeWarning, match="2 of 4 runs failed.*NaN or infinite"):
        found = jlsvi.sweep(Bandit(), two_arms(0.3), episodes=12, seeds=2, grid=grid)
    assert found.status.values.tolist() == [[0, 0], [1, 1]]
    assert found.returns[1].isnull().all()
    assert found.cumulative_regret[1].isnull().all()
    assert_is_run(found.sel(rate=0.5, seed=1), Bandit(), two_arms(0.3), 1)


def test_one_value_is_a_list_and_a_whole_number_is_a_real_one():
    def with_grid(grid):
        return jlsvi.sweep(Bandit(), two_arms(0.3), episodes=12, seeds=2, grid=grid)

    usual = with_grid({"rate": [1.0]})
    for same in (1, [1], np.ones(1, np.float32), range(1, 2), jnp.ones(())):
        xr.testing.assert_identical(with_grid({"rate": same}), usual)
    named = with_grid({"rate": {"eager": 1.0}})
    np.testing.assert_array_equal(named.returns.sel(rate="eager"), usual.returns.sel(rate=1))


def test_progress_is_quiet_off_a_terminal_unless_asked_for(capsys, monkeypatch):
    def shown(**options):
        jlsvi.sweep(Bandit(), two_arms(0.3), episodes=12, seeds=2, **options)
        out, err = capsys.readouterr()
        assert out == ""
        return err

    assert shown() == ""
    assert re.fullmatch(r"100% of 24 episodes, [\d,]+/s, 0:00:00 left\n", shown(progress=True))
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "100% of 24 episodes" in shown()
    assert shown(progress=False) == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"betta": [1]}}, "unknown grid key 'betta' .did you mean 'beta'"),
        ({"grid": {"beta": []}}, "is empty"),
        ({"grid": {"beta": [1, 1.0]}}, "holds a value twice"),
        ({"grid": {"beta": [[1, 2]]}}, "cannot label a dimension"),
        ({"grid": {"beta": [0.1, "big"]}}, "beta must hold real numbers"),
        ({"grid": {"ridge": [1, 0]}}, "ridge is 0, but must be positive"),
        ({"grid": {"clip": ["rnage"]}}, "did you mean 'range'"),
        ({"grid": [0.1]}, "grid must be a dict"),
        ({"grid": {"beta": range(400), "ridge": range(1, 400)}}, "at most 100,000"),
        ({"grid": {"beta": range(10**12)}}, "at most 100,000"),
        ({"seeds": 0}, "seeds must be an integer of at least 1"),
        ({"seeds": 2.5}, "seeds must be an integer"),
        ({"seeds": []}, "at least one integer"),
        ({"seeds": [1, -1]}, r"seeds\[1\] is -1"),
        ({"seeds": [2**31]}, "from 0 to 2147483647"),
        ({"seeds": [3, 3]}, "holds 3 twice"),
        ({"seeds": range(10**12)}, "at most 10,000,000"),
        ({"seeds": 10**6, "episodes": 10**8}, "results need 1,600,000.00 GB.*raise log_every"),
        ({"episodes": 2**31}, "episodes must be at most 2,147,483,647"),
        ({"log_every": 0}, "log_every must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"out": 3}, "out must be the path"),
        ({"agent": {"\udce9": Bandit(), r"\udce9": Bandit()}}, "agent holds a value twice"),
        ({"agent": {}}, "agent is empty"),
        ({"agent": [jlsvi.lsvi_ucb()]}, "give a dict"),
        ({"agent": jlsvi.lsvi_ucb}, "agent has no method init"),
        ({"agent": {"a": Bandit("fast")}}, r"agent\['a'\] must be a pytree.*holds a str"),
        ({"env": "river-swim"}, "env must be an environment"),
        ({"env": jlsvi.envs.river_swim}, "env is a function.*call it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_compiling(options, message, compilations, tmp_path):
    usual = {"agent": jlsvi.lsvi_ucb(0.3), "env": two_arms(0.3), "episodes": 5, "seeds": 2}
    jax.random.key(0)
    compilations.clear()
    with pytest.raises(ValueError, match=message) as caught:
        jlsvi.sweep(**usual | {"out": tmp_path / "out"} | options)
    assert "\n" not in str(caught.value)
    assert compilations == []
    assert not (tmp_path / "out").exists()


def test_drawn_environments_must_have_one_shape():
    def draw(key):
        return jlsvi.envs.finite(np.ones((1, 2, 1)), [[0, 1]], 2 + int(jax.random.key_data(key)[1]))

    with pytest.raises(ValueError, match="gave seed 1 other shapes"):
        jlsvi.sweep(Bandit(), draw, episodes=12, seeds=2)


def test_a_run_that_cannot_fit_is_refused_with_its_size(compilations):
    spec = jlsvi.Spec(1000, 2, None, (0, 1), num_states=100_000)
    env = Coin(spec, jax.random.key(0))
    compilations.clear()
    with pytest.raises(ValueError, match=r"one run needs 160,0\d\d.\d\d GB, but the device has"):
        jlsvi.sweep(jlsvi.lsvi_ucb(0.3), env, episodes=5, seeds=2)
    assert compilations == []


class Accelerator(Hardware):
    is_cpu = False


def planned(agent, env, seeds, kind=Hardware, memory=2**33, saves=False):
    design = Design(agent, env, 1000, seeds, None, True, 100, None)
    machine = kind(Hardware.detect().mesh, (1,), 2, host_bytes=memory, device_bytes=memory)
    (family,) = design.families
    kernel = kernel_for(design, family, machine, None, saves)
    return kernel.width, len(family.agent_leaves) in kernel.own


def test_batches_suit_the_device():
    agent, river = jlsvi.lsvi_ucb(0.3), jlsvi.envs.river_swim()
    large = jlsvi.envs.finite(np.full((100, 10, 100), 0.01), np.zeros((100, 10)), 10)
    continuous = Coin(jlsvi.Spec(2, 2, lambda x: x[None] * 1.0, (0, 1), obs=0), jax.random.key(0))
    assert planned(agent, river, 100_000) == (hardware.CPU_WIDTH, False)
    assert planned(agent, river, 64) == (32, False)
    assert planned(agent, large, 1000) == (1, False)
    assert planned(agent, continuous, 1000) == (1, False)
    assert planned(jlsvi.lsvi_ucb(0.3, switch=2), river, 1000) == (1, False)
    assert planned(agent, {"a": river, "b": river}, 256) == (128, False)
    assert planned(agent, dict.fromkeys(range(64), river), 4) == (128, True)
    assert planned(agent, river, 50_000, Accelerator) == (50_000, False)
    width, _ = planned(agent, large, 100_000, Accelerator, 2**36)
    assert 2**36 / 6 < width * 8e6 < 2**36 / 3
    assert planned(agent, large, 100_000, Accelerator, 2**36, saves=True)[0] * 8e6 < 2**31


def test_an_accelerator_that_does_not_state_its_memory_gets_modest_batches(monkeypatch):
    assert jax.devices("cpu")[0].memory_stats() is None
    monkeypatch.setattr(allowance, "memory_bytes", lambda: 2**36)
    with jax.default_device("cpu"):
        machine = Accelerator.detect()
    large = jlsvi.envs.finite(np.full((100, 10, 100), 0.01), np.zeros((100, 10)), 10)
    design = Design(jlsvi.lsvi_ucb(0.3, 0.1), large, 1000, 100_000, None, True, 100, None)
    assert 2**30 < kernel_for(design, design.families[0], machine, None, False).width * 8e6 < 2**31


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "1000", "cpu.max": "150000 100000"}),
        (
            "0::/job/step",
            {
                "job/memory.max": "1000",
                "job/cpu.max": "max 100000",
                "job/step/memory.max": "max",
                "job/step/cpu.max": "200000 100000",
            },
        ),
        (
            "4:memory:/job/step\n3:cpu,cpuacct:/hidden/job\n2:cpuset:/other\n0::/",
            {
                "memory/job/memory.limit_in_bytes": "1000",
                "memory/job/step/memory.limit_in_bytes": "9223372036854771712",
                "cpu/cpu.cfs_quota_us": "200000",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/hidden/cpu.cfs_quota_us": "-1",
                "cpu/hidden/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["v2", "nested", "v1"],
)
def test_the_limits_of_control_groups_are_found(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(allowance, "GROUPS", tmp_path)
    monkeypatch.setattr(allowance, "_limits", allowance._limits.__wrapped__)
    monkeypatch.setattr(allowance, "MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(64), raising=False)
    assert (allowance.cores(), allowance.memory_bytes()) == (2, 1000)


def test_a_batch_narrows_until_its_temporaries_fit(monkeypatch):
    usual = standard_sweep("bandit", batch_size=4, log_every=20)
    monkeypatch.setattr(allowance, "memory_bytes", lambda: 12_000)
    xr.testing.assert_allclose(
        standard_sweep("bandit", batch_size=4, log_every=20), usual, rtol=1e-12
    )
    monkeypatch.setattr(allowance, "memory_bytes", lambda: 3_000)
    with pytest.raises(ValueError, match="one run needs"):
        standard_sweep("bandit", batch_size=4, log_every=60)
