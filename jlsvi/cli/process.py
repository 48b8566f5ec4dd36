"""The JAX settings of a process that the command line owns. The library itself changes none."""

import os
from pathlib import Path

import jax

from jlsvi import checks

# JAX's own threshold of a second would skip the many small programs that make an environment.
_MIN_COMPILE_SECONDS = 0.0


def use_cache(enabled: bool) -> None:
    """Keeps compiled programs between commands, in the user's cache folder unless JAX has one."""
    if not enabled:
        jax.config.update("jax_enable_compilation_cache", False)
        return
    config = jax.config.values
    if config["jax_enable_compilation_cache"] and not config["jax_compilation_cache_dir"]:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jlsvi")
        try:
            # Private, since JAX runs what it finds there.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return  # A cluster's home folder can be read-only, and the cache only saves time.
        jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_COMPILE_SECONDS)


def join(
    distributed: bool, coordinator: str | None, processes: int | None, process_id: int | None
) -> None:
    """Joins the other processes of a launch on several hosts, if this is one."""
    by_hand = (coordinator, processes, process_id)
    if by_hand != (None, None, None):
        if None in by_hand:
            raise ValueError("give all of --coordinator, --processes and --process-id, or none")
        checks.index("--process-id", process_id, checks.count("--processes", processes))
        jax.distributed.initialize(*by_hand, cluster_detection_method="deactivate")
    elif distributed:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise ValueError(
                f"--distributed found no cluster ({error}); launch with srun or mpirun, or give "
                "--coordinator, --processes and --process-id"
            ) from None


def is_first() -> bool:
    """Whether this is the process that prints and draws."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0
