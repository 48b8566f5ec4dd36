"""Folders that jlsvi 0.1.0 wrote. They are never regenerated: they stand for those of users."""

import json
import shutil
from pathlib import Path

import pytest
import xarray as xr

import jlsvi

DATA = Path(__file__).parent / "data"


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


def test_an_interrupted_sweep_continues(tmp_path):
    out = shutil.copytree(DATA / "sweep-format-1-interrupted", tmp_path / "copy")
    agent, grid = jlsvi.lsvi_ucb(0.3, 0.01), {"beta": [0.1, 0.3]}
    found = small_river(agent, grid=grid, out=out)
    assert found.cumulative_regret.sum() == pytest.approx(297.2228099999999, rel=1e-12)
    assert found.returns.sum() == pytest.approx(22.482499999999998, rel=1e-12)
    xr.testing.assert_allclose(found, small_river(agent, grid=grid), rtol=1e-12)
