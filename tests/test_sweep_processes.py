"""Sweeps in processes of their own: on several devices and hosts, and killed."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import sweep_job
import xarray as xr
from helpers import assert_close
from sweep_job import standard_sweep
from sweep_watch import contents

import jlsvi

pytestmark = pytest.mark.slow

# JLSVI_TEST_KILLS=20 makes the thorough check.
KILLS = int(os.environ.get("JLSVI_TEST_KILLS", "3"))


@pytest.fixture
def launch(tmp_path_factory):
    started = []
    cache = tmp_path_factory.getbasetemp() / "sweep-programs"

    def start(devices=1, **options):
        environment = os.environ | {
            "PYTHONPATH": str(Path(jlsvi.__file__).parents[1]),
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "JAX_COMPILATION_CACHE_DIR": str(cache),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        command = [sys.executable, sweep_job.__file__, json.dumps(options, default=str)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, env=environment, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def finish(process, code=0):
    errors = process.communicate(timeout=600)[1]
    assert process.returncode == code, errors
    return errors


def wait_for_episode(process, episode):
    """Returns how far the first batch to report had come."""
    reports = (int(line) for line in process.stdout if line.strip().isdigit())
    first = next(reports, None)
    assert first is not None, process.stderr.read()
    while first < episode and next(reports) < episode:
        pass
    return first


def two_hosts(launch, **options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def own(process):
        return {k: v[process] if isinstance(v, tuple) else v for k, v in options.items()}

    return [launch(host={"port": port, "process": i}, **own(i)) for i in range(2)]


def assert_same_runs(found, expected):
    np.testing.assert_array_equal(found.trail, expected.trail)
    assert_close(found.cumulative_regret, expected.cumulative_regret)
    assert_close(found.returns, expected.returns)


def test_four_devices_stop_on_sigterm_and_give_the_same_runs(launch, tmp_path):
    out, copy = tmp_path / "out", tmp_path / "copy.nc"
    first = launch(devices=4, out=out, pause=0.2, checkpoint_seconds=1000)
    wait_for_episode(first, 3)
    first.send_signal(signal.SIGTERM)
    errors = finish(first, 128 + signal.SIGTERM)
    assert "stopped by SIGTERM; its work is saved" in errors
    assert "Traceback" not in errors
    second = launch(devices=4, out=out, pause=1e-4, copy=copy)
    assert wait_for_episode(second, 1) > 3
    finish(second)
    assert xr.load_dataset(copy).devices == 4
    assert_same_runs(jlsvi.load(out), standard_sweep())
    parts = contents(out / "parts")
    standard_sweep(out=out)
    assert contents(out / "parts") == parts  # one device gives the same stamps


def test_devices_play_small_cells_side_by_side(launch, tmp_path):
    process = launch(devices=8, small_cells=tmp_path / "copy.nc")
    printed, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    assert sorted(printed.splitlines()) == ["[0, 1]", "[2, 3]", "[4, 5]", "[6, 7]"]
    xr.testing.assert_allclose(jlsvi.load(tmp_path / "copy.nc"), sweep_job.small_cells(), 1e-12)


def test_two_hosts_survive_a_lost_peer_and_give_the_same_runs(launch, tmp_path):
    out, copies = tmp_path / "out", (tmp_path / "0.nc", tmp_path / "1.nc")
    leader, peer = two_hosts(launch, out=out, batch_size=3, pause=0.2)
    wait_for_episode(peer, 3)
    peer.kill()
    assert any("another process of this sweep was lost" in line for line in leader.stderr)
    leader.kill()
    leader.wait()
    assert list(out.glob("checkpoints/*.npz"))
    for process in two_hosts(launch, out=out, batch_size=3, copy=copies):
        finish(process)
    assert_same_runs(jlsvi.load(out), standard_sweep())
    for copy in copies:
        assert xr.load_dataset(copy).devices == 2
        xr.testing.assert_equal(xr.load_dataset(copy), jlsvi.load(out))


def test_hosts_with_different_numbers_of_devices_share_the_work(launch, tmp_path):
    options = {"agent": "bandit", "out": tmp_path, "devices": (1, 2), "batch_size": 2}
    small, large = two_hosts(launch, pause=0.2, **options)
    wait_for_episode(large, 3)
    small.send_signal(signal.SIGTERM)
    for process in (small, large):
        finish(process, 128 + signal.SIGTERM)
    assert {len(np.load(path)["seed"]) for path in tmp_path.glob("checkpoints/*")} == {2, 4}
    for process in two_hosts(launch, **options):
        finish(process)
    assert_same_runs(jlsvi.load(tmp_path), standard_sweep("bandit"))


def test_hosts_that_are_asked_for_different_sweeps_refuse(launch):
    for process in two_hosts(launch, agent="bandit", seeds=(7, 8)):
        assert "the processes disagree" in finish(process, 1)


def test_sigkill_at_random_moments_changes_nothing(launch, tmp_path):
    moments = random.Random(0)
    options = {"episodes": 30 * KILLS, "batch_size": 3}
    for _ in range(KILLS):
        process = launch(out=tmp_path, pause=0.01, **options)
        wait_for_episode(process, 1)
        time.sleep(moments.uniform(0, 0.5))
        process.kill()
        finish(process, -signal.SIGKILL)
    assert list(tmp_path.glob("*/*.npz"))
    xr.testing.assert_identical(standard_sweep(out=tmp_path, **options), standard_sweep(**options))
    assert not list(tmp_path.rglob("*.part")) + list(tmp_path.rglob("*.damaged"))


def test_a_result_that_the_disk_refuses_leaves_the_old_one(launch, tmp_path):
    before = standard_sweep("bandit", out=tmp_path, seeds=2, batch_size=4)
    errors = finish(launch(agent="bandit", out=tmp_path, batch_size=4, largest_file=12_000), 1)
    assert "File too large; what is saved is intact" in errors
    xr.testing.assert_identical(jlsvi.load(tmp_path), before)
