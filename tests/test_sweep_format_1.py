"""Folders that jlsvi 0.1.0 wrote. They are never regenerated: they stand for those of users."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from sweep_watch import Watch, contents

import jlsvi
from jlsvi.sweeps import format_1, replay

DATA = Path(__file__).parent / "data"
pytestmark = pytest.mark.filterwarnings("ignore:.*other library versions")


def small_river(agent, **options):
    usual = {"episodes": 40, "log_every": 6, "seeds": 4, "batch_size": 2}
    return jlsvi.sweep(agent, jlsvi.envs.river_swim(3, 4), **usual | options)


def test_a_finished_folder_opens():
    saved = jlsvi.load(DATA / "sweep-format-1")
    assert dict(saved.returns.sizes) == {"agent": 2, "beta": 2, "seed": 3, "episode": 4}
    assert saved.agent.values.tolist() == ["lsvi-ucb", "action-bonus"]
    assert saved.episode.values.tolist() == [30, 60, 90, 100]
    assert not saved.status.any()
    assert saved.cumulative_regret.sum() == pytest.approx(8057.365968779855, rel=1e-12)
    assert json.loads(saved.unused) == {"lsvi-ucb": [], "action-bonus": []}


def test_a_folder_made_with_the_defaults_opens():
    saved = jlsvi.load(DATA / "sweep-format-1-defaults")
    assert saved.cumulative_regret.sum() == pytest.approx(86.14611624999996, rel=1e-12)
    assert saved.returns.sum() == pytest.approx(5.134166666666667, rel=1e-12)


def test_a_result_says_which_grid_keys_an_agent_lacked():
    saved = jlsvi.load(DATA / "result-format-1-unused.nc")
    assert json.loads(saved.unused) == {"ucb": ["epsilon"], "greedy": ["beta"]}


@pytest.fixture
def interrupted(tmp_path):
    """Six finished runs, and two that have played 21 of their 40 episodes."""
    return shutil.copytree(DATA / "sweep-format-1-interrupted", tmp_path / "copy")


def numeric(out=None, **options):
    return small_river(jlsvi.lsvi_ucb(0.3, 0.01, **options), grid={"beta": [0.1, 0.3]}, out=out)


def test_an_interrupted_sweep_continues(interrupted, monkeypatch):
    monkeypatch.setattr(replay, "SAMPLED_SEEDS", 1)
    watch = Watch(monkeypatch)
    found = numeric(interrupted)
    assert watch.played == 3 * 40 + 19  # a seed of each cell and of the checkpoint; then the other
    assert found.cumulative_regret.sum() == pytest.approx(297.2228099999999, rel=1e-12)
    assert found.returns.sum() == pytest.approx(22.482499999999998, rel=1e-12)
    assert json.loads((interrupted / "sweep.json").read_text())["jlsvi_format"] == 2
    watch.counts.clear()
    xr.testing.assert_identical(numeric(interrupted), found)
    assert watch.played == 0
    xr.testing.assert_allclose(found, numeric(), rtol=1e-12)


def test_other_settings_are_refused_by_name(interrupted):
    with pytest.raises(ValueError, match=r"agent.switch is None there but 2.0 here"):
        numeric(interrupted, switch=2)


def test_what_the_configuration_left_out_is_found_by_replay(interrupted):
    (interrupted / ".sweep.lock").touch()
    before = contents(interrupted)
    with jax.threefry_partitionable(False), pytest.raises(ValueError, match="is played again"):
        numeric(interrupted)
    assert contents(interrupted) == before


def test_a_part_that_was_copied_in_is_refused(interrupted, monkeypatch):
    monkeypatch.setattr(replay, "SAMPLED_SEEDS", 1)
    other = dict(np.load(min(DATA.glob("sweep-format-1-defaults/parts/*"))))
    np.savez(interrupted / "parts" / "copied.npz", **other | {"seeds": other["seeds"] + 10})
    with pytest.raises(ValueError, match=r"seed 10 .* in parts/copied.npz has other"):
        numeric(interrupted)


@pytest.mark.parametrize("agent", [jlsvi.lsvi_ucb, lambda: jlsvi.lsvi_ucb(0.3, 0.01)])
def test_a_folder_made_with_the_defaults_is_never_continued(agent, tmp_path):
    out = shutil.copytree(DATA / "sweep-format-1-defaults", tmp_path / "copy")
    before = contents(out)
    with pytest.raises(ValueError, match=r"default means has changed.*jlsvi.load.*a new out"):
        small_river(agent(), out=out)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("Bonus", "beta"),
        ("Penalty", "beta"),
        ("ActionBonus", "beta"),
        ("Gaussian", "ridge"),
        ("Bonus", "ridge"),
    ],
)
def test_a_changed_default_is_found_in_any_cell(kind, name):
    agent = {"agent.inner.ties": "score", "agent.inner.exploration": kind, "agent.inner": "LSVI"}
    paths = ["agent.inner.ridge", f"agent.inner.exploration.{name.replace('ridge', 'beta')}"]
    numbers = {"grid": [], **agent, **dict.fromkeys(paths, 0.5)}
    assert format_1.manifest({"configuration": numbers}, {}, Path())
    in_grid = {"grid": [name], f"grid[{name!r}]": [0.5, "nan"], f"grid[{name!r}][0]": 0.5}
    left_out = {path: x for path, x in numbers.items() if not path.endswith(name)}
    for configuration in (numbers | in_grid, left_out):
        with pytest.raises(ValueError, match=f"written with {name}=None"):
            format_1.manifest({"configuration": configuration}, {}, Path())
