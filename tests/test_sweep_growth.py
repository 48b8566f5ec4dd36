"""A folder that has grown, in any order, holds what one fresh sweep gives."""

import contextlib
import json
import os
import random
import shutil

import numpy as np
import pytest
import xarray as xr
from sweep_job import Bandit, Trail, standard_sweep
from sweep_watch import Watch, contents
from test_sweep import drawn_arms, two_arms
from test_sweep_format_1 import DATA, small_river

import jlsvi
from jlsvi.sweeps import archive, batches, growth, replay, workers

# JLSVI_TEST_GROWTH=20 tries that many histories.
HISTORIES = int(os.environ.get("JLSVI_TEST_GROWTH", "3"))


class Planner(Bandit):
    """It explores more in a longer run, as `ucrl_vtr` does."""

    def init(self, spec, capacity):
        return super().init(spec, capacity)._replace(values=np.float32([capacity / 16, 0]))


@pytest.fixture
def watch(monkeypatch):
    return Watch(monkeypatch)


def bandits(out=None, agent=None, **options):
    usual = {"episodes": 10, "seeds": 2, "log_every": 4, "grid": {"rate": [0.1, 0.5]}}
    return jlsvi.sweep(agent or Bandit(), two_arms(0.3), out=out, **usual | options)


def assert_same(found, fresh):
    xr.testing.assert_allclose(found, fresh, rtol=1e-12, atol=1e-12)
    assert found.attrs == fresh.attrs


@pytest.mark.filterwarnings("ignore:.*(now leaves out|played again from the start)")
@pytest.mark.parametrize("history", range(HISTORIES))
@pytest.mark.compiles
def test_any_history_of_requests_and_kills_gives_fresh_sweeps(
    history, tmp_path, watch, monkeypatch
):
    chance = random.Random(history)
    agents = {"a": Bandit(), "b": Bandit(spread=0.25), "planner": Planner()}
    envs = {"left": two_arms(0.9), "right": two_arms(0.1), "drawn": drawn_arms}
    monkeypatch.setattr(workers, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(archive, "PART_SECONDS", 0)

    def some(things):
        return chance.sample(list(things), chance.randint(1, len(things)))

    def killed(self, only_if_due=False, flush=archive.Archive.flush):
        """As after SIGKILL, nothing is saved on the way out."""
        if only_if_due:
            flush(self, True)

    for _ in range(6):
        asked = {
            "agent": {name: agents[name] for name in some(agents)},
            "env": {name: envs[name] for name in some(envs)},
            "grid": {"rate": some([0.1, 0.5, 0.9])},
            "seeds": some(range(3)),
            "episodes": chance.choice([3, 8, 10]),
            "keep_states": chance.choice([None, None, False]),
            "log_every": 4,
            "batch_size": 1,
        }
        watch.limit, watch.action = watch.played + chance.randint(0, 60), lambda: 1 / 0
        with monkeypatch.context() as patch, contextlib.suppress(ZeroDivisionError):
            patch.setattr(archive.Archive, "flush", killed)
            jlsvi.sweep(**asked, out=tmp_path)
        watch.action = None
        if chance.random() < 0.75:
            xr.testing.assert_identical(jlsvi.sweep(**asked, out=tmp_path), jlsvi.sweep(**asked))
            watch.counts.clear()
            again = jlsvi.sweep(**asked, out=tmp_path)
            xr.testing.assert_identical(jlsvi.load(tmp_path), again)
            assert watch.played == 0


def test_only_what_is_missing_is_played(tmp_path, watch):
    agents, asked = {"a": Bandit()}, {}
    for change, episodes in [
        ({}, 4 * 10),
        ({"grid": {"rate": [0.9, 0.5, 0.1]}}, 2 * 10),
        ({"seeds": 3}, 3 * 10),
        ({"episodes": 21}, 9 * 11),
        ({"agent": agents | {"b": Bandit(spread=0.5)}}, 9 * 21),
    ]:
        asked = {"agent": agents} | asked | change
        watch.counts.clear()
        found = bandits(tmp_path, **asked)
        assert watch.played == episodes
    assert_same(found, bandits(**asked))


@pytest.mark.slow
def test_lsvi_goes_on_from_its_last_state_bit_for_bit(tmp_path, watch):
    standard_sweep(out=tmp_path, episodes=31)
    found = standard_sweep(out=tmp_path)
    assert watch.played == 14 * 60
    xr.testing.assert_identical(found, standard_sweep())


def test_what_is_added_gets_batches_of_its_own_size(tmp_path, monkeypatch):
    bandits(tmp_path, seeds=8, batch_size=16)
    widths, begin = set(), batches.Batch.__init__
    monkeypatch.setattr(
        batches.Batch, "__init__", lambda *x: widths.add(x[1].kernel.width) or begin(*x)
    )
    bandits(tmp_path, seeds=9, batch_size=16)
    assert widths == {2}


@pytest.mark.parametrize("options", [{"keep_states": False}, {"limit": 100}, {"agent": Planner()}])
def test_runs_that_cannot_go_on_are_played_again_and_it_says_so(
    options, tmp_path, watch, monkeypatch
):
    options = dict(options)
    monkeypatch.setattr(growth, "STATE_BYTES", options.pop("limit", growth.STATE_BYTES))
    bandits(tmp_path, **options)
    with pytest.warns(UserWarning, match="4 runs .* are played again from the start"):
        found = bandits(tmp_path, episodes=21, **options)
    assert watch.played == 4 * (10 + 21)
    assert_same(found, bandits(episodes=21, **options))


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (jlsvi.ucrl_vtr, lambda: jlsvi.envs.river_swim(3, 4)),
        (lambda: jlsvi.lsvi_ucb(0.3), lambda: jlsvi.envs.point_mass(horizon=3)),
    ],
    ids=["a radius", "a replay memory"],
)
@pytest.mark.compiles
def test_our_agents_that_depend_on_the_length_are_lengthened_exactly(agent, env, tmp_path):
    jlsvi.sweep(agent(), env(), episodes=4, seeds=1, out=tmp_path)
    with pytest.warns(UserWarning, match="played again"):
        found = jlsvi.sweep(agent(), env(), episodes=9, seeds=1, out=tmp_path)
    xr.testing.assert_identical(found, jlsvi.sweep(agent(), env(), episodes=9, seeds=1))


def test_asking_for_less_plays_nothing_and_deletes_nothing(tmp_path, watch):
    whole = bandits(tmp_path)
    parts = contents(tmp_path / "parts")
    with pytest.warns(UserWarning, match="1 values of rate and 1 seeds and 2 episodes"):
        less = bandits(tmp_path, episodes=8, seeds=[1], grid={"rate": [0.5]})
    xr.testing.assert_equal(less, whole.sel(rate=[0.5], seed=[1], episode=[4, 8]))
    (earlier,) = tmp_path.glob("result-*.nc")
    xr.testing.assert_identical(jlsvi.load(earlier), whole)
    xr.testing.assert_identical(bandits(tmp_path), whole)
    assert (watch.played, contents(tmp_path / "parts")) == (4 * 10, parts)


@pytest.mark.filterwarnings("ignore:.*(now leaves out|played again from the start)")
def test_a_run_that_fails_late_is_healthy_in_a_shorter_sweep(tmp_path):
    grid = {"rate": [1e6]}
    with pytest.warns(RuntimeWarning, match="runs failed"):
        bandits(tmp_path, grid=grid, episodes=21)
    found = bandits(tmp_path, grid=grid, episodes=4)
    assert not found.status.any()
    assert_same(found, bandits(grid=grid, episodes=4))


def test_a_cell_that_gets_other_labels_is_not_played_again(tmp_path, watch):
    bandits(tmp_path, Bandit(0.5), grid=None)
    for seeds in (2, 3, 3):
        found = bandits(tmp_path, {"a": Bandit()}, seeds=seeds)
    assert watch.played == 6 * 10
    assert_same(found, bandits(agent={"a": Bandit()}, seeds=3))


class Timid(Bandit):
    def policy(self, state, h, obs):
        return Bandit(spread=0.01).policy(state, h, obs)


@pytest.mark.filterwarnings("ignore:.*now leaves out")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": {"a": Bandit(spread=2.0)}}, r"agent\['a'\].spread is 1.0 there but 2.0"),
        ({"agent": {"a": Bandit(spread=2.0)}, "grid": {"rate": {"new": 0.3}}}, "spread is 1.0"),
        ({"grid": {"rate": {"new": 0.1, "slow": 0.2}}}, r"at 'slow'\) is 0.1 there but 0.2"),
        ({"agent": {"a": Timid()}}, "when it is played again"),
        ({"agent": {"a": Timid()}, "episodes": 21}, "when it is played again"),
        ({"diagnostics": Trail(), "episodes": 21}, "logs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_label_whose_meaning_changed_is_refused(options, message, tmp_path):
    usual = {"agent": {"a": Bandit()}, "grid": {"rate": {"slow": 0.1}}}
    bandits(tmp_path, **usual)
    bandits(tmp_path, {"b": Bandit(spread=0.5)}, grid={"rate": {"fast": 0.9}})
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"holds another sweep: .*{message}"):
        bandits(tmp_path, **usual | options)
    assert contents(tmp_path) == before


def test_an_edit_that_shows_only_later_gets_no_stored_state(tmp_path):
    class Counting(Bandit):
        def observe(self, state, episode):
            return super().observe(state, episode)._replace(paid=state.paid + 1.0)

        def policy(self, state, h, obs):
            return Bandit(spread=1.0 * (state.paid < 12)).policy(state, h, obs)

    class Ahead(Counting):
        def init(self, spec, capacity):
            return super().init(spec, capacity)._replace(paid=2.0)

    bandits(tmp_path, Counting())
    with pytest.warns(UserWarning, match="played again from the start"):
        found = bandits(tmp_path, Ahead(), episodes=21)
    assert_same(found, bandits(agent=Ahead(), episodes=21))


@pytest.mark.filterwarnings("ignore:.*(now leaves out|played again|other library versions)")
@pytest.mark.compiles
def test_a_folder_of_format_1_grows(tmp_path, watch, monkeypatch):
    monkeypatch.setattr(replay, "SAMPLED_SEEDS", 1)
    out = shutil.copytree(DATA / "sweep-format-1-interrupted", tmp_path / "copy")

    def main(betas, **options):
        watch.counts.clear()
        return small_river(jlsvi.lsvi_ucb(0.3, 0.01), grid={"beta": betas}, **options)

    main([1.0, 0.1], out=out)
    assert watch.played == (1 + 4) * 40  # a sample of the old cell, and the new one
    found = main([0.3, 1.0, 0.1], out=out)
    assert watch.played == 2 * 40 + 19  # the same of the part and the checkpoint, and the rest
    xr.testing.assert_allclose(found, main([0.3, 1.0, 0.1]), rtol=1e-12)
    found = main([0.3, 1.0], out=out, episodes=50)
    xr.testing.assert_allclose(found, main([0.3, 1.0], episodes=50), rtol=1e-12)
    assert json.loads((out / "sweep.json").read_text())["jlsvi_format"] == 2


@pytest.mark.filterwarnings("ignore:.*(now leaves out|other library versions)")
@pytest.mark.compiles
def test_a_folder_of_format_1_takes_a_new_agent(tmp_path):
    out = shutil.copytree(DATA / "sweep-format-1-interrupted", tmp_path / "copy")
    agents = {"new": jlsvi.lsvi_ucb(0.3, 0.01)}
    xr.testing.assert_equal(small_river(agents, out=out), small_river(agents))


def test_a_running_sweep_shows_what_is_finished(tmp_path, watch, monkeypatch):
    monkeypatch.setattr(archive, "PART_SECONDS", 0)
    monkeypatch.setattr("jlsvi.sweeps.allowance.cores", lambda: 1)
    options = {"batch_size": 1, "coords": {"x": ("rate", [1, np.nan])}}
    watch.crash(5, lambda: bandits(tmp_path, seeds=1, **options))
    with pytest.raises(ValueError, match="has finished 0 of its 2 runs"):
        jlsvi.load(tmp_path, partial=True)
    first, seen = bandits(tmp_path, seeds=1, **options), []

    def look():
        xr.testing.assert_identical(jlsvi.load(tmp_path), first)
        with pytest.warns(UserWarning, match="has finished 3 of its 6 runs"):
            seen.append(jlsvi.load(tmp_path, partial=True))

    watch.limit, watch.action = watch.played + 15, look
    whole = bandits(tmp_path, seeds=3, **options)
    is_finished = xr.DataArray([[True, True, False], [True, False, False]], dims=["rate", "seed"])
    expected = whole.where(is_finished).assign(status=whole.status)
    xr.testing.assert_identical(seen[0], expected.assign_attrs(finished_runs=3, total_runs=6))
    xr.testing.assert_identical(jlsvi.load(tmp_path, partial=True), whole)


def test_jlsvi_plot_shows_an_unfinished_sweep(command, tmp_path, watch, monkeypatch):
    monkeypatch.setattr(archive, "PART_SECONDS", 0)
    monkeypatch.setattr("jlsvi.sweeps.allowance.cores", lambda: 1)
    watch.crash(25, lambda: bandits(tmp_path / "out", seeds=3, batch_size=1))
    with pytest.warns(UserWarning, match="has finished 2 of its 6 runs"):
        table = jlsvi.summary(jlsvi.load("out", partial=True))
    assert table[["runs", "failed"]].values.tolist() == [[2, 0], [0, 0]]
    status, _, remarks = command("plot out")
    assert status == 0, remarks
    assert "has finished 2 of its 6 runs" in remarks
    assert (tmp_path / "out" / "regret.png").exists()
