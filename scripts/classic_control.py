"""How well default settings learn gymnax's classic-control tasks, and at what cost."""

import argparse
import time

import jax
import numpy as np

import jlsvi

TASKS = ["CartPole-v1", "MountainCar-v0", "Acrobot-v1"]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--horizon", type=int, default=200)
    parser.add_argument("--beta", type=float)
    parser.add_argument("--switch", type=float)
    parser.add_argument("--memory", type=int)
    options = parser.parse_args(arguments)
    agent = jlsvi.lsvi_ucb(options.beta, shared=True, switch=options.switch, memory=options.memory)
    first = options.episodes * 4 // 5

    for task in options.tasks:
        env, means = jlsvi.envs.from_gymnax(task, options.horizon), []
        print(f"{task}: mean return over episodes {first + 1} to {options.episodes}")
        for seed in range(options.seeds):
            started = time.process_time()
            out = jlsvi.run(agent, env, jax.random.key(seed), options.episodes)
            means.append(np.asarray(out.returns)[first:].mean())
            seconds, status = time.process_time() - started, jlsvi.Status(int(out.status))
            cost = f"{seconds:.1f} CPU-seconds" + (" with compilation" if seed == 0 else "")
            print(f"  seed {seed}: {means[-1]:7.1f}  ({status.explain()}, {cost})", flush=True)
        print(f"  median: {np.median(means):7.1f}")


if __name__ == "__main__":
    main()
