"""Parts that the sweep tests share, and a sweep to run as a process: `python sweep_job.py JSON`."""

import json
import os
import resource
import sys
import threading
import time
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jlsvi


class Tally(NamedTuple):
    values: jax.Array
    key: jax.Array
    paid: float


class Bandit(eqx.Module):
    """A user's own agent, quick to compile. Its state holds a key and a Python number."""

    rate: float = 0.5
    spread: float = 1.0

    def init(self, spec, capacity):
        return Tally(jnp.zeros(spec.num_actions, np.float32), jax.random.key(0), 0)

    def plan(self, state, key):
        return state._replace(key=key)

    def policy(self, state, h, obs):
        noise = jax.random.uniform(state.key, state.values.shape, np.float32)
        scores = state.values + self.spread * noise
        return (scores == scores.max()).astype(np.float32)

    def act(self, state, h, obs, key):
        return jnp.argmax(self.policy(state, h, obs))

    def observe(self, state, episode):
        first, reward = episode.actions[0], episode.rewards[0].astype(np.float32)
        error = reward - state.values[first]
        values = state.values.at[first].add(self.rate * error)
        return Tally(values, state.key, state.paid + reward)


class Trail(eqx.Module):
    """Diagnostics: a hash of every state and action so far, and a figure of the agent's state."""

    def start(self, agent, env, state):
        return jnp.zeros((), np.uint32)

    def measure(self, memory, agent, env, planned, episode, observed):
        for part in (*episode.obs, *episode.actions):
            memory = memory * np.uint32(1_000_003) + part.astype(np.uint32)
        figure = observed.paid if isinstance(observed, Tally) else observed.data.gram.log_det[0]
        return memory, {"trail": memory, "figure": figure}


def tied_env():
    """Dense features in which actions 0 and 1 are the same, so that they always tie exactly."""
    rng = np.random.default_rng(0)
    features = rng.dirichlet(np.ones(4), (5, 3))
    features[:, 1] = features[:, 0]
    transitions, rewards = features @ rng.dirichlet(np.ones(5), 4), features @ rng.random(4)
    return jlsvi.envs.finite(transitions, rewards, 3, features=features)


def standard_sweep(agent="lsvi", **options):
    """Seven seeds and two settings, which neither four devices nor two hosts' batches divide."""
    agent, grid = {
        "lsvi": (jlsvi.lsvi_ucb(0.3), {"beta": [0.1, 0.3]}),
        "bandit": (Bandit(), {"rate": [0.1, 0.5]}),
    }[agent]
    usual = {"episodes": 60, "seeds": 7, "grid": grid, "log_every": 7, "diagnostics": Trail()}
    return jlsvi.sweep(agent, tied_env(), **usual | options)


def small_cells():
    """Four environments of different shapes, so that each needs a program of its own."""

    def arms(horizon):
        return jlsvi.envs.finite(np.ones((1, 2, 1)), [[0.3, 0.5]], horizon)

    return jlsvi.sweep(Bandit(), arms, grid={"horizon": [1, 2, 3, 4]}, episodes=9, seeds=3)


def play_small_cells(copy):
    """Prints each batch's devices. None may begin until all four are ready to."""
    from jlsvi.sweeps import batches

    play, all_four = batches.Batch.play, threading.Barrier(4, timeout=60)

    def together(batch):
        if not batch.played:
            all_four.wait()
            devices = sorted(device.id for device in batch._paused.carry.status.devices())
            os.write(1, f"{devices}\n".encode())
        return play(batch)

    batches.Batch.play = together
    small_cells().to_netcdf(copy, engine="h5netcdf")


def main(options):
    if "small_cells" in options:
        return play_small_cells(options["small_cells"])
    if host := options.pop("host", None):
        address, process = f"127.0.0.1:{host['port']}", host["process"]
        jax.distributed.initialize(
            address,
            2,
            process,
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
            shutdown_timeout_seconds=20,
        )
    from jlsvi.sweeps import archive, batches, workers

    if pause := options.pop("pause", None):
        # One episode a call, slowly, with a save after each: any moment is one mid-run.
        play = batches.Batch.play
        batches.STRETCH_SECONDS = archive.PART_SECONDS = 0
        workers.CHECKPOINT_SECONDS = options.pop("checkpoint_seconds", 0)

        def slowly(batch):
            for leaf in jax.tree.leaves(batch._paused):  # whether it is fresh or resumed
                rows = [len(shard.data) for shard in leaf.addressable_shards]
                assert rows == [batch.program.kernel.width] * jax.local_device_count()
            time.sleep(pause)
            played = play(batch)
            os.write(1, f"{batch.played}\n".encode())
            return played

        batches.Batch.play = slowly
    if largest := options.pop("largest_file", None):
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))
    copy = options.pop("copy", None)
    dataset = standard_sweep(**options)
    if copy:
        dataset.assign_attrs(devices=jax.device_count()).to_netcdf(copy, engine="h5netcdf")


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
