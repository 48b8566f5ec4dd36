import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(params=[False, True], ids=["x64-off", "x64-on"])
def x64(request):
    """Runs a test under each of the host's settings. Other tests leave x64 off, as users do."""
    with jax.enable_x64(request.param):
        yield request.param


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
