"""The central tests once more, compiled as for users and without conftest's short cuts."""

import os
import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    "test",
    [
        "test_exactness.py::test_closed_loop_is_greedy_and_its_regret_is_exact",
        "test_exactness.py::test_every_gram_and_memory_form_agrees",
        "test_sweep.py::test_batching_order_and_thinning_change_nothing",
        "test_bulk.py::test_blocks_are_as_accurate_as_rank_one_updates",
    ],
)
def test_with_no_flags(test, request):
    command = [sys.executable, "-m", "pytest", "-q", request.path.parent / test]
    done = subprocess.run(
        command, env=os.environ | {"XLA_FLAGS": ""}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
