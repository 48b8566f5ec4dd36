"""How well the default settings learn: `python -m benchmarks.learning [PART ...]`.

The ratio is mean regret over that of the best fixed β in hindsight. The late share is the part of
the regret that falls in the second half: 0.5 is no learning, and 0.29 is √K.
"""

import argparse
import secrets

import numpy as np

import jlsvi
from benchmarks import problems
from jlsvi.agents import NAMED

EPISODES = 10_000
BETAS, RIDGE = [0.03, 0.1, 0.3, 1.0, 2.0], 1e-6
# Below this, regret is a matter of a few first tries, and a ratio says nothing.
LEAST_REGRET = 10
VARIED = ["two coins", "linear bandit, noisy", "random MDP 6, noisy", "RiverSwim", "linear MDP"]


def curves(agent, env, seeds, log_every=EPISODES // 2, **grid):
    runs = jlsvi.sweep(
        agent, env, episodes=EPISODES, seeds=seeds, grid=grid or None, log_every=log_every
    )
    return runs.cumulative_regret


def regrets(agent, env, seeds, **grid):
    """Mean regret over the second half, and in all."""
    half, whole = curves(agent, env, seeds, **grid).mean("seed", skipna=False).values.T
    return whole - half, whole


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def against_hindsight(envs, options):
    row("Problem", "Best fixed", *(f"{name}: ratio, late share" for name in options.agents))
    scores = []
    for name, env in envs.items():
        fixed = regrets(jlsvi.lsvi_ucb(1.0, RIDGE), env, options.seeds, beta=BETAS)[1]
        best = max(fixed.min(), LEAST_REGRET)
        found = [regrets(NAMED[agent](), env, options.seeds) for agent in options.agents]
        scores.append([(whole / best, late / whole) for late, whole in found])
        row(name, f"{best:.0f}", *(f"{ratio:.2f}, {share:.2f}" for ratio, share in scores[-1]))
    row("Worst", "", *(f"{ratio:.2f}, {share:.2f}" for ratio, share in np.max(scores, axis=0)))
    means = np.exp(np.mean(np.log(np.array(scores)[..., 0]), axis=0))
    row("Geometric mean", "", *(f"{mean:.2f}" for mean in means))


def fixed(options):
    """The problems on which the constants were settled."""
    against_hindsight(problems.fixed(), options)


def fresh(options):
    """Problems drawn afresh."""
    for draw in options.draws or [secrets.randbelow(10**6) for _ in range(3)]:
        print(f"Draw {draw}")
        against_hindsight(problems.fresh(draw), options)


def usual_late(curve):
    """A median, since a seed that first meets a rare state late must still try its penalty once."""
    return float(curve.diff("episode").median())


def varied(options):
    """Changes that should not matter, as factors on regret; the last two are on late regret."""
    row("Problem", "Shared", "A column × 1e6", "× 1e-6", "Penalty of 1e6", "Range × 100")
    agent = jlsvi.lsvi_ucb()
    for name in VARIED:
        tables = problems.TABLES[name]()
        plain = curves(agent, tables.env(), options.seeds)
        whole = float(plain[..., -1].mean())
        factors = [regrets(jlsvi.lsvi_ucb(shared=True), tables.env(), options.seeds)[1] / whole]
        for other in (tables.with_units(1e6), tables.with_units(1e-6)):
            factors.append(regrets(agent, other.env(), options.seeds)[1] / whole)
        for other in (tables.with_penalty(1e6), tables.with_wider_range(100)):
            factors.append(
                usual_late(curves(agent, other.env(), options.seeds)) / usual_late(plain)
            )
        row(name, *(f"{factor:.2f}" for factor in factors))


def stuck(options):
    """The worst of 2,000 seeds, by its regret an episode over the last 1,000. The gap is 0.2."""
    for name in ("two coins", "sure arm and coin"):
        curve = curves(jlsvi.lsvi_ucb(), problems.TABLES[name]().env(), 2000, log_every=1000)
        row(name, f"{float(curve.diff('episode')[..., -1].max()) / 1000:.4f}")


def randomised(options):
    """Regret and late share of the agents that draw their weights, on the bandits."""
    agents = ("rlsvi", "lsvi-phe", "lmc-lsvi")
    row("Problem", *agents)
    drawn = problems.fresh(options.draws[0] if options.draws else secrets.randbelow(10**6))
    for name, env in (problems.fixed() | drawn).items():
        if env.spec.horizon == 1:
            found = [regrets(NAMED[agent](), env, options.seeds) for agent in agents]
            row(name, *(f"{whole:.0f}, {late / whole:.2f}" for late, whole in found))


PARTS = {part.__name__: part for part in (fixed, fresh, varied, stuck, randomised)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, default=64)
    parser.add_argument("--agents", nargs="+", default=["lsvi-ucb"], choices=NAMED)
    parser.add_argument("--draws", nargs="+", type=int, help="repeat these fresh draws")
    options = parser.parse_args()
    for name in options.parts or PARTS:
        print(f"\n{PARTS[name].__doc__}")
        PARTS[name](options)


if __name__ == "__main__":
    main()
