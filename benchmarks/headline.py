"""jlsvi beside direct JAX: compile time, episodes per second and memory.

Every row runs in a process of its own, on one core unless it says otherwise.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import jlsvi
from benchmarks import interfaces
from benchmarks.timing import machine, on_cores, peak_bytes, report
from benchmarks.workloads import BETA, RIDGE, WORKLOADS

ENVS = {name: make for name, (make, _) in WORKLOADS.items()} | {
    "river-100": lambda: jlsvi.envs.river_swim(100),
    "river-1000": lambda: jlsvi.envs.river_swim(1000),
    "river-10000": lambda: jlsvi.envs.river_swim(10_000),
    "taxi": lambda: jlsvi.envs.from_gymnasium("Taxi-v4", 50),
}
FIXED = {"beta": BETA}
SWITCH = {"beta": BETA, "switch": 2.0}


def row(interface, env, episodes, seeds, agent=FIXED, name="lsvi-ucb", **options):
    return interface, env, episodes, seeds, name, agent, options


# title: {label: (what to measure, the label of the row to compare it with, cores)}
TABLES = {
    "linear": {
        "direct JAX": (row("direct", "linear", 1000, 1), None, 1),
        "sweep": (row("sweep", "linear", 1000, 48), "direct JAX", 1),
        "run, vmap over 12 seeds": (row("run", "linear", 1000, 12), "direct JAX", 1),
        "run, one seed": (row("run", "linear", 1000, 1), "direct JAX", 1),
        "own loop, 12 seeds": (row("own_loop", "linear", 1000, 12), "run, vmap over 12 seeds", 1),
        "sweep, exact regret": (row("sweep", "linear", 1000, 48, regret=True), "sweep", 1),
        "sweep, default bonus": (row("sweep", "linear", 1000, 48, {}), "sweep", 1),
        "sweep, two cores": (row("sweep", "linear", 1000, 96), "sweep", 2),
        "run, K=10,000": (row("run", "linear", 10_000, 12), "run, vmap over 12 seeds", 1),
    },
    "continuous": {
        "direct JAX": (row("direct", "continuous", 500, 1, played=200), None, 1),
        "sweep": (row("sweep", "continuous", 500, 8), "direct JAX", 1),
        "run": (row("run", "continuous", 500, 1), "direct JAX", 1),
        "own loop": (row("own_loop", "continuous", 500, 1), "run", 1),
        "run, K=2,000": (row("run", "continuous", 2000, 1), "run", 1),
    },
    "switch": {
        "sweep, K=5,000": (row("sweep", "continuous", 5000, 8), None, 2),
        "with switch=2.0": (row("sweep", "continuous", 5000, 8, SWITCH), "sweep, K=5,000", 2),
    },
    "tabular": {
        "RiverSwim, 128 seeds": (row("run", "river-swim", 1000, 128, regret=True), None, 1),
        "S=100": (row("run", "river-100", 1000, 1), None, 1),
        "S=1,000": (row("run", "river-1000", 1000, 1), "S=100", 1),
        "S=10,000": (row("run", "river-10000", 100, 1), "S=1,000", 1),
        "Taxi, H=50": (row("run", "taxi", 300, 1), None, 1),
    },
    "agents": {
        name: (row("run", "linear", 1000, 12, {}, name), "lsvi-ucb", 1)
        for name in jlsvi.agents.NAMED
        if name != "ucrl-vtr"
    },
}


def measure(interface, env, episodes, seeds, name, settings, options):
    arguments = ENVS[env](), episodes, seeds
    if interface != "direct":
        arguments = jlsvi.agents.NAMED[name](**settings), *arguments
    return *getattr(interfaces, f"through_{interface}")(*arguments, **options), peak_bytes()


def measure_rlberry(python, episodes):
    env = ENVS["linear"]()
    transitions, rewards = (np.asarray(table)[0] for table in env.tables())
    features = np.asarray(env.spec.features.by_state)[0].swapaxes(1, 2)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "linear.npz")
        np.savez(path, transitions=transitions, rewards=rewards, features=features, horizon=10)
        command = [python, Path(__file__).with_name("rlberry_agent.py"), path, str(episodes)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=folder).stdout
    rate, compiling, peak = json.loads(printed.splitlines()[-1])
    return rate, compiling, None, peak


def cells(label, measured, other, rates):
    rate, compiling, size, peak = measured
    return [
        label,
        f"{rate:,.0f}",
        "" if other in (None, label) else f"{rate / rates[other]:.3g}× {other}",
        "" if compiling is None else f"{compiling:.1f}",
        "" if size is None else f"{size / 1e6:.2f}",
        f"{peak / 1e6:,.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--rlberry", type=Path, metavar="PYTHON", help="see rlberry_agent.py")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no table is called {unknown.pop()}")
    print(on_cores(None, machine), f"; β={BETA}, and ridge {RIDGE} for direct JAX", sep="")
    columns = ["", "episodes/s", "ratio", "compile s", "MB a seed", "process peak MB"]
    for title in options.tables or TABLES:
        rates, rows = {}, []
        for label, (what, other, cores) in TABLES[title].items():
            measured = on_cores(cores, measure, *what)
            rates[label] = measured[0]
            rows.append(cells(label, measured, other, rates))
        if title == "linear" and options.rlberry:
            measured = on_cores(1, measure_rlberry, options.rlberry.absolute(), 100)
            rows.append(cells("rlberry, K=100", measured, "direct JAX", rates))
        report(title, columns, rows)
