import gc
import os
import shlex
from pathlib import Path
from unittest import mock

import jax
import pytest
from helpers import has_gymnax

from jlsvi.cli import main, process
from jlsvi.kernels import devices, precision

# Most of the tests' time is compilation. These cut it to a third; jax 0.12 ignores the second.
SHORT_CUTS = (
    "--xla_backend_optimization_level=1 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
)
IN_HASTE = os.environ.setdefault("XLA_FLAGS", SHORT_CUTS) == SHORT_CUTS
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_disable_most_optimizations", IN_HASTE)
gc.set_threshold(50_000)  # tracing makes many objects that live long
MAPS, MAX_MAPS = Path("/proc/self/maps"), 35_000
CPU_OPTIONS = devices.COMPILER_OPTIONS.pop("cpu")
optimised = jax.make_user_context(None)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("compiles"):
            item.add_marker(pytest.mark.slow)
        if item.name == "jlsvi.envs.gymnax.from_gymnax":
            item.add_marker(pytest.mark.skipif(not has_gymnax(), reason="needs gymnax 1.1"))


@pytest.fixture(autouse=True)
def few_memory_maps():
    """Each compiled kernel maps pages of its own, and Linux allows a process only 65,530 maps."""
    yield
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > MAX_MAPS:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def optimised_if_slow(request, monkeypatch):
    """Most tests spend their time compiling, so only the slow ones get LLVM's optimiser."""
    is_slow = request.node.get_closest_marker("slow") is not None
    wanted = not IN_HASTE or (is_slow and not request.node.get_closest_marker("compiles"))
    if wanted:
        monkeypatch.setitem(devices.COMPILER_OPTIONS, "cpu", CPU_OPTIONS)
    jax.config.update("jax_disable_most_optimizations", not wanted)
    with optimised(wanted or None):  # The two kinds round differently, so they share no program.
        yield
    jax.config.update("jax_disable_most_optimizations", IN_HASTE)


@pytest.fixture(autouse=True)
def unrounded_results(request, monkeypatch):
    """Results stay float64, so that tests see whether the arithmetic does with x64 off.

    Examples, and the tests marked `rounded`, get them as users do.
    """
    if not (
        request.node.get_closest_marker("rounded") or isinstance(request.node, pytest.DoctestItem)
    ):
        monkeypatch.setattr(precision, "caller_has_x64", lambda: True)


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs a command in an empty folder, and gives its exit status, output and remarks."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "use_cache", mock.Mock())  # it would outlive the test
    monkeypatch.setattr(jax.distributed, "initialize", mock.Mock())
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


@pytest.fixture(params=[False, True], ids=["x64-off", "x64-on"])
def x64(request):
    """Runs a test under each of the host's settings. Other tests leave x64 off, as users do."""
    with jax.enable_x64(request.param):
        yield request.param


@pytest.fixture(params=["cpu", "gpu"])
def arranged(request):
    """Runs a test with programs arranged for each kind of device."""
    with devices.arranged_for(request.param):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one entry for each program that XLA compiles."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
