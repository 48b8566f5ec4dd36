"""Every agent, form and interface over many shapes, beside direct JAX and beside a floor.

The floor is the longer of two times on this machine's measured ceilings: that of the multiply-adds
that the algorithm needs, and that of moving its state once an episode. Some shapes are drawn at
random, so that nothing is tuned to them. Direct JAX is always LSVI-UCB.
"""

import argparse
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from rich.console import Console
from rich.progress import track

import jlsvi
from benchmarks import interfaces
from benchmarks.timing import bandwidth, machine, on_cores, report, timed
from benchmarks.workloads import BETA
from jlsvi.agents import NAMED
from jlsvi.regression.memory import Replay

# Direct JAX is left out where its buffers would not fit in this many bytes.
DIRECT_LIMIT = 2e9


class Cell(NamedTuple):
    form: str  # dense or one-hot features; block or knots over continuous states; or a mixture
    states: int
    actions: int
    dim: int  # of φ
    horizon: int
    episodes: int
    seeds: int
    interface: str = "sweep"
    agent: str = "lsvi-ucb"
    variant: str = ""  # a key of VARIANTS


# The agent's arguments in each variant. Where they leave β open, `lsvi_ucb` has a fixed one.
VARIANTS = {
    "": {},
    "default bonus": {"beta": None},
    "masks": {},
    "memory=256": {"memory": 256},
    "stationary": {"stationary": True, "discount": 0.9},
    "stationary, memory=256": {"stationary": True, "discount": 0.9, "memory": 256},
}

FIXED_CELLS = [
    Cell("dense", 10, 2, 4, 5, 100, 1, "run"),
    Cell("dense", 10, 2, 4, 5, 100, 10_000),
    Cell("dense", 10, 2, 4, 5, 100, 1),
    Cell("dense", 100, 2, 16, 2, 1000, 1, "own_loop"),
    Cell("dense", 20, 4, 16, 5, 100_000, 1, "run"),
    Cell("dense", 50, 4, 16, 200, 1000, 2),
    Cell("dense", 100, 5, 128, 5, 1000, 2),
    Cell("dense", 100, 4, 1024, 2, 1000, 1, "run"),
    Cell("dense", 1000, 4, 16, 5, 500, 2),
    Cell("dense", 10_000, 4, 16, 5, 500, 2),
    Cell("dense", 200, 5, 32, 10, 2000, 128, "command"),
    Cell("one-hot", 8, 2, 16, 20, 1000, 256),
    Cell("one-hot", 100, 2, 200, 50, 1000, 1, "own_loop"),
    Cell("one-hot", 10_000, 2, 20_000, 20, 100, 1, "run"),
    Cell("knots", 0, 3, 6, 10, 500, 1, "run"),
    Cell("block", 0, 3, 48, 10, 1000, 2),
    Cell("block", 0, 3, 384, 5, 1000, 1, "run"),
    *(Cell("dense", 40, 5, 16, 8, 1000, 16, agent=name) for name in NAMED),
    Cell("mixture", 40, 5, 16, 8, 1000, 16, agent="ucrl-vtr"),
    Cell("dense", 40, 5, 16, 8, 1000, 16, "run", variant="default bonus"),
    Cell("dense", 40, 5, 16, 8, 1000, 16, "sweep", variant="masks"),
    Cell("dense", 40, 5, 16, 8, 1000, 16, "own_loop", variant="stationary"),
    Cell("block", 0, 3, 48, 10, 5000, 1, "run", variant="memory=256"),
    Cell("block", 0, 3, 48, 10, 5000, 1, "own_loop", variant="stationary, memory=256"),
    Cell("dense", 2000, 4, 16, 5, 5000, 8, "command", variant="memory=256"),
]


def random_cell(rng):
    def between(low, high):
        return int(np.exp(rng.uniform(np.log(low), np.log(high))))

    form = str(rng.choice(["dense", "dense", "one-hot", "block"]))
    states, actions, dim = between(5, 500), between(2, 20), between(4, 96)
    shapes = {"dense": (states, actions, dim), "one-hot": (states, 2, 2 * states)}
    sizes = between(2, 30), between(100, 2000), between(1, 16)
    interface = str(rng.choice(["run", "sweep", "own_loop"]))
    bounded = ["memory=256", "stationary, memory=256"]
    variants = ["", "default bonus", *(bounded if form == "block" else ["masks", "stationary"])]
    shape = shapes.get(form, (0, 3, 3 * dim))
    return Cell(form, *shape, *sizes, interface, variant=str(rng.choice(variants)))


def with_masks(env):
    """The same problem, with about a third of the actions not allowed."""
    transitions, rewards = (np.asarray(table)[0] for table in env.tables())
    allowed = np.random.default_rng(1).random(rewards.shape) > 0.33
    allowed[:, 0] = True
    features, horizon = env.spec.features, env.spec.horizon
    return jlsvi.envs.finite(transitions, rewards, horizon, features=features, allowed=allowed)


def environment(cell):
    if cell.form == "one-hot":
        return jlsvi.envs.river_swim(cell.states, cell.horizon)
    if cell.form == "block":
        features = jlsvi.features.fourier_basis([-1, -1], [1, 1], size=cell.dim // 3)
        return jlsvi.envs.point_mass(cell.horizon, features=features)
    if cell.form == "knots":
        return jlsvi.envs.continuous_linear(jax.random.key(1), *cell[2:5])
    if cell.form == "mixture":  # Its features are for direct JAX, which then also has d weights.
        rng, pairs = np.random.default_rng(1), (cell.states, cell.actions)
        kernels = rng.dirichlet(np.ones(cell.states), (cell.dim, *pairs))
        theta, features = rng.dirichlet(np.ones(cell.dim)), rng.dirichlet(np.ones(cell.dim), pairs)
        rewards = rng.random(pairs)
        return jlsvi.envs.linear_mixture(kernels, theta, rewards, cell.horizon, features=features)
    return jlsvi.envs.random_linear(jax.random.key(1), *cell[1:5])


@functools.cache
def ceilings():
    """Multiply-adds a second in a large matrix product, and bytes a second in a pass over 8 MB."""
    with jax.enable_x64(True):
        product = timed(lambda x: x @ x, jnp.ones((1024, 1024)), budget=0.5).seconds
    return 1024**3 / product, bandwidth(2**20)


def floor_rate(cell, replays):
    """Episodes a second that LSVI-UCB cannot beat here."""
    _, states, actions, dim, horizon, episodes, *_ = cell
    if cell.form == "one-hot":
        work, numbers = 6 * dim, 7 * dim
    else:
        valued = episodes / 2 if replays else states
        row = dim // actions if cell.form == "block" else dim
        stored = dim if cell.form != "block" and replays else 0
        work = valued * (2 * actions + 1) * row + 2 * dim * row + 4 * row**2
        numbers = valued * (2 * actions + row + actions * stored) + dim * row + 2 * row**2
    multiply_adds, moved = ceilings()
    return 1 / (horizon * max(work / multiply_adds, 8 * numbers / moved))


def measure(cell):
    env, (episodes, seeds) = environment(cell), cell[5:7]
    env = with_masks(env) if cell.variant == "masks" else env
    settings = ({"beta": BETA} if cell.agent == "lsvi-ucb" else {}) | VARIANTS[cell.variant]
    agent = NAMED[cell.agent](**settings)
    if cell.interface == "command":
        names = ("num-states", "num-actions", "dim", "horizon")
        given = dict(zip(names, cell[1:5], strict=True)) | settings
        words = ["linear", *(f"--{name}={value}" for name, value in given.items())]
        rate = interfaces.through_command(words, episodes, seeds)
    else:
        rate = getattr(interfaces, f"through_{cell.interface}")(agent, env, episodes, seeds)
    ours = rate.episodes_per_second

    against_direct = "does not fit"
    buffer = cell.horizon * episodes * cell.actions * cell.dim
    if 8 * (buffer + cell.horizon * cell.dim**2) < DIRECT_LIMIT:
        # Enough episodes that clearing its buffers does not count against it.
        played = int(np.clip(1e10 // (buffer * (cell.dim + 50)), 12, episodes))
        # vmap helps it only on the smallest problems.
        batches = {1, min(seeds, 64)} if buffer < 1e5 else {1}
        best = max(interfaces.through_direct(env, episodes, n, played)[0] for n in batches)
        against_direct = f"{ours / best:,.1f}×"
    state = jax.eval_shape(lambda: agent.init(env.spec, episodes))
    replays = hasattr(state, "data") and isinstance(state.data.memory, Replay)
    has_floor = cell.agent == "lsvi-ucb" and not VARIANTS[cell.variant].keys() - {"beta"}
    share = f"{ours / floor_rate(cell, replays):.0%}" if has_floor else ""
    form = ", ".join(filter(None, [cell.form, "replay" * replays, cell.variant]))
    sizes = [f"{size:,}" if size else "∞" for size in cell[1:7]]
    return [cell.agent, form, *sizes, cell.interface, f"{ours:,.0f}", against_direct, share]


def measure_all(cells):
    shown = track(cells, "Measuring", console=Console(stderr=True), auto_refresh=False)
    return [measure(cell) for cell in shown], ceilings()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--random", type=int, default=4, help="how many shapes to draw")
    parser.add_argument("--only", type=int, nargs="*", help="the numbers of fixed cells to run")
    options = parser.parse_args()
    rng = np.random.default_rng()
    cells = FIXED_CELLS if options.only is None else [FIXED_CELLS[i] for i in options.only]
    cells = cells + [random_cell(rng) for _ in range(options.random)]
    rows, (multiply_adds, moved) = on_cores(1, measure_all, cells)
    print(on_cores(None, machine))
    print(f"One core: {multiply_adds / 1e9:.1f} G multiply-adds/s, {moved / 1e9:.1f} GB/s")
    columns = ["agent", "form", "S", "A", "d", "H", "K", "seeds", "through", "episodes/s"]
    report("One core, regret off", [*columns, "direct JAX", "of floor"], rows)


if __name__ == "__main__":
    main()
