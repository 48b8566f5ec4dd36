"""What tuning and the tables cost on 100,000 runs, once they are played. The target is 10 s."""

import argparse
import time
import warnings
from unittest import mock

import numpy as np
import xarray as xr

import jlsvi
from benchmarks import timing

POINTS = 100
# Settings, environments and seeds.
SHAPES = [(100, 10, 100), (2, 2, 25_000), (2_500, 4, 10)]


def dataset(agents, envs, seeds):
    """Random curves, in the form of a sweep's."""
    dims = ["agent", "env", "seed", "episode"]
    returns = np.random.default_rng(0).random((len(agents), envs, seeds, POINTS))
    variables = {
        "cumulative_regret": (dims, np.cumsum(1 - returns, axis=-1)),
        "returns": (dims, returns),
        "status": (dims[:-1], np.zeros(returns.shape[:-1], np.int32)),
    }
    labels = [agents, [f"env {i}" for i in range(envs)], range(seeds), range(1, POINTS + 1)]
    return xr.Dataset(variables, dict(zip(dims, labels, strict=True)))


def measure(settings, envs, seeds):
    """The seconds of each call."""
    betas = np.arange(1.0, settings + 1)
    ds = dataset([f"beta={beta:g}" for beta in betas], envs, seeds)

    def tune():
        options = {"grid": {"beta": betas}, "episodes": POINTS, "seeds": seeds, "per_env": True}
        with mock.patch("jlsvi.sweeps.sweep", return_value=ds), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the grid's edges
            return jlsvi.tune(jlsvi.lsvi_ucb(), dict.fromkeys(ds.env.values), **options).table

    calls = {
        "tune": tune,
        "exponents": lambda: jlsvi.exponents(ds),
        "summary": lambda: jlsvi.summary(ds),
        "summary in LaTeX": lambda: jlsvi.results.latex(jlsvi.summary(ds)),
        "aggregate": lambda: jlsvi.results.aggregate(ds),
    }
    seconds = {}
    for name, call in calls.items():
        start = time.perf_counter()
        call()
        seconds[name] = time.perf_counter() - start
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few runs, to see that it works")
    shapes = [(3, 2, 4)] if parser.parse_args().quick else SHAPES
    found = [measure(*shape) for shape in shapes]
    rows = [
        [" × ".join(f"{size:,}" for size in shape), *(f"{x:.1f}" for x in seconds.values())]
        for shape, seconds in zip(shapes, found, strict=True)
    ]
    print(timing.machine())
    columns = ["settings × environments × seeds", *found[0]]
    timing.report(f"Seconds, with {POINTS} logged points a run", columns, rows)


if __name__ == "__main__":
    main()
