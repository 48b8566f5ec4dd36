"""The JAX settings of a process that the command line owns. The library itself changes none."""

import collections
import glob
import os
import re
from pathlib import Path

import jax

from jlsvi.core import checks

# JAX's own threshold of a second would skip the many small programs that make an environment.
_MIN_COMPILE_SECONDS = 0.0
_UNREADABLE_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '(.+?)':")

# The files that a GPU's driver makes, and what JAX needs to use that GPU.
GPU_FILES = {
    "/dev/nvidia[0-9]*": "pip install 'jlsvi[cuda]' for CUDA 13 or 'jlsvi[cuda12]' for CUDA 12, "
    "and check the driver and CUDA_VISIBLE_DEVICES",
    "/dev/kfd": "install JAX's ROCm plugin",
}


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


def evict_unreadable(warning: str) -> bool:
    """Removes the entry of the cache that JAX warns of, if this is that warning, and says whether.

    JAX goes on to compile the program, but never writes over an entry. Its warning names only the
    function, so that function's other entries go too.
    """
    found = _UNREADABLE_ENTRY.match(warning)
    if not found:
        return False
    folder = Path(jax.config.values["jax_compilation_cache_dir"])
    entries = list(folder.glob(f"{glob.escape(found[1])}-*-cache"))
    try:
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)


def join(
    distributed: bool, coordinator: str | None, processes: int | None, process_id: int | None
) -> None:
    """Joins the other processes of a launch on several hosts, if this is one."""
    # JAX's service would catch SIGTERM for a checkpointer that is not there, and do nothing.
    jax.config.update("jax_enable_preemption_service", False)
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


def devices_in_words() -> str:
    """The devices of all processes, and any GPU of this host that JAX cannot use."""
    kinds = collections.Counter(device.device_kind for device in jax.devices())
    words = " and ".join(f"{count} x {kind}" for kind, count in kinds.items())
    if jax.process_count() > 1:
        words = f"{words}, in {jax.process_count()} processes"
    if jax.default_backend() == "cpu" and not jax.config.values["jax_platforms"]:
        for pattern, cure in GPU_FILES.items():
            if glob.glob(pattern):
                return f"{words}. A GPU is present, but JAX cannot use it; {cure}"
    return words


def is_first() -> bool:
    """Whether this is the process that prints and draws."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0
