"""The examples in scripts/ run, and their agents learn."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import require_gymnax

pytestmark = [pytest.mark.slow, pytest.mark.rounded]

SCRIPTS = Path(__file__).parents[1] / "scripts"


@pytest.fixture
def script(monkeypatch, capsys):
    """Runs a script as a program, and gives its variables and what it printed."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        variables = runpy.run_path(str(SCRIPTS / name), run_name="__main__")
        printed = capsys.readouterr().out
        assert "status" not in printed or "status: healthy" in printed
        return variables, printed

    return run


def test_parallel_gymnax(script):
    require_gymnax()
    variables, _ = script("parallel_gymnax.py")
    falls, state = np.asarray(variables["falls"]), variables["state"]
    assert falls[-3:].sum() < falls[0] / 4
    assert state.data.memory.sizes.tolist() == [64 * 10 * 25]


def test_frozen_network(script):
    returns = script("frozen_network.py")[0]["returns"]
    assert returns[-20:].mean() > 13  # about 15 is the most there is


def test_gymnasium_loop(script):
    pytest.importorskip("gymnasium")
    returns = script("gymnasium_loop.py")[0]["returns"]
    assert np.mean(returns[-10:]) > 90  # of 100; about 22 at random


def test_classic_control(script):
    require_gymnax()
    _, printed = script("classic_control.py", "MountainCar-v0", "--seeds=1", "--episodes=30")
    assert "healthy" in printed
    assert float(re.findall(r"median: *(\S+)", printed)[0]) > -170  # −200 at random


def test_policy_optimisation(script):
    assert script("policy_optimisation.py", "2000")[0]["late"].max() < 0.1
    assert len((SCRIPTS / "policy_optimisation.py").read_text().splitlines()) <= 60


def test_tic_tac_toe(script):
    variables, _ = script("tic_tac_toe.py")
    assert variables["learned"] > variables["baseline"] + 0.5


def test_ppo_with_bonus(script):
    variables, _ = script("ppo_with_bonus.py")
    assert variables["curious"].mean() > variables["plain"].mean() + 0.4


def test_endless_cartpole(script):
    require_gymnax()
    assert script("endless_cartpole.py", "3e5")[0]["lengths"][-1] > 400
