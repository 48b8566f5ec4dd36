"""Draws the figures of docs/theory.md, and prints the numbers in them.

Run it from the repository's root: python scripts/story.py [--only FIGURE] [--out DIR] [--quick]
"""

import argparse
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import jlsvi
from jlsvi import theory
from jlsvi.results import estimates
from jlsvi.results.scaling import power_law

# The powers of K, d and H in √(d³H³Tι²), with T = KH and ι left aside.
BOUND_EXPONENTS = {"K": 0.5, "d": 1.5, "H": 2.0}
STATES, ACTIONS = 50, 5
ALGORITHM_2_BETAS = [0.03, 0.3, 3.0, 30.0]
CONSTANTS = [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 1.0]


class Sizes(NamedTuple):
    """How much to run. Each dimension is tried at the second horizon, and the other way round."""

    episodes: int = 4000
    seeds: int = 16
    dims: tuple[int, ...] = (4, 8, 16, 32)
    horizons: tuple[int, ...] = (5, 10, 20, 40)
    seas: tuple[int, ...] = (5, 10, 15, 20)


QUICK = Sizes(episodes=100, seeds=2, dims=(2, 3), horizons=(2, 3), seas=(3,))


def sweep(agent, env, sizes, **options):
    """A sweep that keeps 100 points of each curve."""
    budget = {"episodes": sizes.episodes, "seeds": sizes.seeds, "log_every": sizes.episodes // 100}
    return jlsvi.sweep(agent, env, **budget, **options)


def final_regret(dataset):
    return dataset.cumulative_regret.isel(episode=-1)


def new_figure(panels):
    figure = Figure(figsize=(3.8 * panels, 3.4), layout="constrained")
    return figure, figure.subplots(1, panels)


def draw_means(ax, x, by_seed, label, style="o-"):
    """The means of `[x, seed]` with their band. Returns the means."""
    band = estimates.interval(np.asarray(by_seed), 0.95)
    (line,) = ax.plot(x, band.mean, style, markersize=4, label=label)
    ax.fill_between(x, band.low, band.high, color=line.get_color(), alpha=0.2, linewidth=0)
    return band.mean


def scaling(sizes):
    """The default agent's regret on random linear MDPs, against K, d and H."""

    @functools.cache
    def regret(dim, horizon):
        def env(key):
            return jlsvi.envs.random_linear(key, STATES, ACTIONS, dim, horizon)

        return sweep(jlsvi.lsvi_ucb(), env, sizes).cumulative_regret.transpose("episode", "seed")

    dim, horizon = sizes.dims[1], sizes.horizons[1]
    late = regret(dim, horizon).sel(episode=slice(sizes.episodes // 10, None))
    series = {
        "K": (late.episode.values, late.values),
        "d": (sizes.dims, [regret(d, horizon)[-1] for d in sizes.dims]),
        "H": (sizes.horizons, [regret(dim, H)[-1] for H in sizes.horizons]),
    }
    figure, axes = new_figure(3)
    for ax, (name, (x, by_seed)) in zip(axes, series.items(), strict=True):
        x, bound = np.asarray(x), BOUND_EXPONENTS[name]
        means = draw_means(ax, x, by_seed, "measured", "-" if name == "K" else "o")
        if name == "K":
            exponent, scale = power_law(x, means)
        else:
            exponent, log_scale = np.polyfit(np.log(x), np.log(means), 1)
            scale = np.exp(log_scale)
        ax.plot(x, scale * x**exponent, ":", color="black", label=f"fit: {name}^{exponent:.2f}")
        ax.plot(x, means[0] * (x / x[0]) ** bound, "--", label=f"the bound's slope: {bound:g}")
        ax.set(xscale="log", yscale="log", xlabel=name)
        ticks = np.geomspace(x[0], x[-1], 2).round().astype(int) if name == "K" else x
        ax.set_xticks(ticks, map(str, ticks))
        ax.set_xticks([], minor=True)
        ax.legend(fontsize="small")
        print(f"regret against {name}: exponent {exponent:.2f}, the bound's {bound:g}")
    axes[0].set_ylabel("cumulative regret")
    figure.suptitle(f"Random linear MDPs, around K = {sizes.episodes}, d = {dim}, H = {horizon}")
    bound = theory.regret_bound(dim, horizon, sizes.episodes)
    print(f"regret {float(late[-1].mean()):.1f}; the bound, without its constant, {bound:.2g}")
    return figure


def deep_sea(sizes):
    """Algorithm 1 at its default, against Algorithm 2 at its best β for each size."""
    runs = {"Algorithm 1, default": [], "Algorithm 2, best β": []}
    for size in sizes.seas:
        env = functools.partial(jlsvi.envs.deep_sea, size)
        first = sweep(jlsvi.lsvi_ucb(), env, sizes)
        second = sweep(jlsvi.action_bonus(1.0), env, sizes, grid={"beta": ALGORITHM_2_BETAS})
        best = second.isel(beta=np.argmin(final_regret(second).mean("seed").values))
        for found, dataset in zip(runs.values(), (first, best), strict=True):
            found.append(dataset)
    figure, (left, right) = new_figure(2)
    for label, datasets in runs.items():
        means = draw_means(left, sizes.seas, [final_regret(x) for x in datasets], label)
        # The treasure is the only way to a mean return above one half.
        solved = [float((x.returns[:, -10:].mean("episode") > 0.5).mean()) for x in datasets]
        right.plot(sizes.seas, solved, "o-", markersize=4, label=label)
        print(f"DeepSea {sizes.seas}, {label}: regret {means.round()}, solved {solved}")
    left.set(xlabel="size", ylabel=f"regret after {sizes.episodes} episodes", xticks=sizes.seas)
    right.set(xlabel="size", ylabel="share of seeds that solve it", xticks=sizes.seas)
    right.legend(fontsize="small", loc="lower left")
    figure.suptitle("DeepSea: the bonus has to be backed up")
    return figure


def beta_against_default(sizes):
    """The theorem's agent at several c, and the default agent, on RiverSwim."""
    env = jlsvi.envs.river_swim()
    beta = theory.beta(theory.dimension(env), env.spec.horizon, sizes.episodes)
    grid = {"beta": [c * beta for c in CONSTANTS]}
    theorem = sweep(theory.agent(env, sizes.episodes), env, sizes, grid=grid)
    default = sweep(jlsvi.lsvi_ucb(), env, sizes)

    figure, (left, right) = new_figure(2)
    means = draw_means(right, CONSTANTS, final_regret(theorem), "the theorem's agent")
    best, level = np.argmin(means), float(final_regret(default).mean())
    curves = {
        f"theorem, c = 1 (β = {beta:.0f})": theorem.isel(beta=-1),
        f"theorem, best c = {CONSTANTS[best]:g}": theorem.isel(beta=best),
        "default": default,
    }
    for label, dataset in curves.items():
        regret = draw_means(left, dataset.episode.values, dataset.cumulative_regret.T, label, "-")
        print(f"RiverSwim, {label}: regret {regret[-1]:.0f}")
    right.axhline(level, color=left.lines[-1].get_color(), label="default")
    left.set(xlabel="episode", ylabel="cumulative regret")
    right.set(xscale="log", yscale="log", xlabel="c", ylabel="regret at the end")
    for ax in (left, right):
        ax.legend(fontsize="small")
    figure.suptitle("RiverSwim: the theorem's β against the default")
    return figure


FIGURES = {draw.__name__: draw for draw in (scaling, deep_sea, beta_against_default)}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=FIGURES, help="draw just this figure")
    parser.add_argument("--out", type=Path, help="the folder to draw in (default: docs/figures)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    options = parser.parse_args(arguments)
    if options.quick and options.out is None:
        parser.error("--quick needs --out, so that it does not replace the figures of the docs")
    out = options.out or Path(__file__).parents[1] / "docs" / "figures"
    out.mkdir(parents=True, exist_ok=True)
    for name in [options.only] if options.only else FIGURES:
        figure = FIGURES[name](QUICK if options.quick else Sizes())
        figure.savefig(out / f"theory_{name}.png", dpi=80)


if __name__ == "__main__":
    main()
