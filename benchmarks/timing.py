"""How every benchmark measures and reports."""

import multiprocessing
import os
import platform
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
from rich import box
from rich.console import Console
from rich.table import Table


class Timing(NamedTuple):
    compile_seconds: float
    seconds: float  # the fastest call, compilation excluded
    bytes: int  # XLA's buffers for one call: arguments, results and temporaries


def best_seconds(call, budget=3.0, most=7):
    """The fastest of up to `most` calls. No new call starts once `budget` seconds have gone."""
    times = []
    while len(times) < most and sum(times) < budget:
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return min(times)


def timed(function, *arguments, budget=3.0):
    """Traces, compiles and runs a JAX function."""
    start = time.perf_counter()
    compiled = jax.jit(function).lower(*arguments).compile()
    compile_seconds = time.perf_counter() - start
    memory = compiled.memory_analysis()
    size = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return Timing(compile_seconds, best_seconds(lambda: compiled(*arguments), budget), size)


def peak_bytes():
    """The most memory that this process has held."""
    unit = 1 if platform.system() == "Darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def on_cores(cores, function, *arguments):
    """Calls a module-level function in a new process that may use only that many cores.

    Thread pools are sized when a library starts, so the limit has to come before the imports.
    """
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result = pool.submit(function, *arguments)
            os.sched_setaffinity(0, allowed)
            return result.result()
    finally:
        os.sched_setaffinity(0, allowed)


def machine():
    """One line on where the figures come from."""
    names = [x for x in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in x]
    processor = names[0].partition(":")[2].strip() if names else platform.machine()
    cores, device = len(os.sched_getaffinity(0)), jax.devices()[0].device_kind
    versions = f"Python {platform.python_version()}, jax {jax.__version__}"
    return f"{processor}, {cores} cores; device {device}; {versions}"


def bandwidth(numbers):
    """Bytes read and written a second, in passes over this many float64 numbers."""
    with jax.enable_x64(True):
        vector = jax.numpy.ones(numbers)
        passes = timed(lambda x: jax.lax.fori_loop(0, 50, lambda _, x: x + 1, x), vector)
    return 50 * 2 * vector.nbytes / passes.seconds


def markdown(title, columns, rows):
    """A table that can be pasted into the docs."""
    table = Table(*columns, title=title, title_justify="left", box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(width=160, markup=False, color_system=None)
    with console.capture() as captured:
        console.print(table)
    return captured.get()


def report(title, columns, rows):
    print(markdown(title, columns, rows), flush=True)
