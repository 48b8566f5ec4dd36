"""What a sweep costs beyond its compiled kernel, and how it grows with seeds and cores.

Run it as `python -m benchmarks.sweeps`. `--full` runs the 100,000 seeds, which takes minutes.
"""

import argparse
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

import jlsvi
from benchmarks.timing import best_seconds, machine, on_cores, peak_bytes, report
from jlsvi.kernels.precision import float64_scope
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.hardware import Hardware, kernel_for

LOG_EVERY = 100


def kernel_rate(agent, env, episodes, seeds):
    """Episodes a second of bare `jit(vmap(run))`, in the sweep's batches and on as many threads."""
    design, hardware = Design(agent, env, episodes, seeds, None, True, 1, None), Hardware.detect()
    width = kernel_for(design, design.families[0], hardware, None, True).width
    keys = jax.vmap(jax.random.key)(np.arange(width, dtype=np.int32))

    @jax.jit
    def batch(agent, env, keys):
        out = jax.vmap(lambda key: jlsvi.run(agent, env, key, episodes))(keys)
        with float64_scope():
            return out.regret.sum(axis=1), out.returns.sum(axis=1), out.status

    def one_batch(_):
        return jax.block_until_ready(batch(agent, env, keys))

    one_batch(0)
    with ThreadPoolExecutor(hardware.threads) as pool:
        seconds = best_seconds(lambda: list(pool.map(one_batch, range(2 * hardware.threads))))
    return 2 * hardware.threads * width * episodes / seconds


def saved_sweeps(episodes, counts):
    """The kernel's rate, and for each count of seeds a sweep's seconds and the peak memory."""
    agent, env = jlsvi.lsvi_ucb(0.3), jlsvi.envs.river_swim()

    def seconds_of(seeds):
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            options = {"log_every": LOG_EVERY, "out": out, "progress": False}
            jlsvi.sweep(agent, env, episodes=episodes, seeds=seeds, **options)
            return time.perf_counter() - start

    cold = seconds_of(counts[0])
    measured = [(seconds_of(seeds), peak_bytes()) for seeds in counts]
    return kernel_rate(agent, env, episodes, counts[-1]), cold - measured[0][0], measured


def linear_rate(episodes, seeds):
    """Episodes a second of a sweep on the `linear` workload, with regret off."""
    agent, env = jlsvi.lsvi_ucb(0.3), jlsvi.envs.random_linear(jax.random.key(0))

    def sweep():
        jlsvi.sweep(agent, env, episodes=episodes, seeds=seeds, regret=False, progress=False)

    sweep()
    return seeds * episodes / best_seconds(sweep)


def call_seconds():
    """Of a whole sweep that plays one episode of one seed."""
    agent, env = jlsvi.lsvi_ucb(0.3), jlsvi.envs.random_linear(jax.random.key(0), 10, 2, 4, 5)

    def sweep():
        jlsvi.sweep(agent, env, episodes=1, seeds=1, regret=False, progress=False)

    sweep()
    return best_seconds(sweep, most=60)


def growth_costs(episodes, seeds):
    """CPU seconds of a sweep of ten β, of adding one, and of doubling the ten's episodes."""
    agent, env = jlsvi.lsvi_ucb(0.3), jlsvi.envs.river_swim()
    betas = np.geomspace(0.05, 2, 11).tolist()

    def seconds_of(out, betas, episodes):
        start = time.process_time()
        options = {"seeds": seeds, "log_every": LOG_EVERY, "out": out, "progress": False}
        jlsvi.sweep(agent, env, episodes=episodes, grid={"beta": betas}, **options)
        return time.process_time() - start

    def measured():
        with tempfile.TemporaryDirectory() as home:
            first = seconds_of(f"{home}/wider", betas[:10], episodes)
            shutil.copytree(f"{home}/wider", f"{home}/longer")
            wider = seconds_of(f"{home}/wider", betas, episodes)
            return first, wider, seconds_of(f"{home}/longer", betas[:10], 2 * episodes)

    measured()  # compiles
    return np.min([measured() for _ in range(9)], axis=0).tolist()


def report_growth(episodes, seeds=64):
    seconds = on_cores(1, growth_costs, episodes, seeds)
    steps = ("ten values of β", "one more β", "twice the episodes")
    rows = [(x, f"{t:.2f}", f"{t / seconds[0]:.0%}") for x, t in zip(steps, seconds, strict=True)]
    title = f"A folder that grows: RiverSwim, K={episodes}, {seeds} seeds, one core, best of 9"
    report(title, ("asked for", "CPU seconds", "of the first"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true", help="only check that it runs")
    size.add_argument("--full", action="store_true", help="10,000 and 100,000 seeds")
    parser.add_argument("--growth", action="store_true", help="only the folder that grows")
    options = parser.parse_args()
    episodes = 10 if options.quick else 1000
    counts = (10_000, 100_000) if options.full else (768, 7680)
    print(machine())
    report_growth(episodes)
    if options.growth:
        return

    print(f"A sweep of one episode takes {1000 * on_cores(1, call_seconds):.1f} ms.")
    cores = Hardware.detect().cores
    kernel, first_call, measured = on_cores(cores, saved_sweeps, episodes, counts)
    rows = [
        (
            f"{seeds:,}",
            f"{seconds:.1f}",
            f"{seconds / measured[0][0]:.1f}×",
            f"{seeds * episodes / seconds:,.0f}",
            f"{seeds * episodes / seconds / kernel:.0%}",
            f"{peak / 1e6:,.0f}",
        )
        for seeds, (seconds, peak) in zip(counts, measured, strict=True)
    ]
    columns = ("seeds", "seconds", "growth", "episodes/s", "of the kernel", "peak MB")
    report(f"RiverSwim, K={episodes}, log_every={LOG_EVERY}, saved", columns, rows)
    print(f"The kernel does {kernel:,.0f} episodes/s. A first call adds {first_call:.1f} s.")

    rates = {n: on_cores(n, linear_rate, episodes, 64) for n in sorted({1, min(2, cores)})}
    rows = [(n, f"{rate:,.0f}", f"{rate / rates[1]:.2f}×") for n, rate in rates.items()]
    report(f"linear, 64 seeds, K={episodes}, regret off", ("cores", "episodes/s", "gain"), rows)


if __name__ == "__main__":
    main()
