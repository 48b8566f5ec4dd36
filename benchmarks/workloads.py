"""The named problems that the figures in the docs refer to."""

import jax
import numpy as np

import jlsvi

BETA, RIDGE = 0.3, 1e-3

# name: (a function that makes the environment, episodes)
WORKLOADS = {
    "linear": (lambda: jlsvi.envs.random_linear(jax.random.key(0), 100, 10, 16, 10), 1000),
    "continuous": (lambda: jlsvi.envs.point_mass(), 500),
    "river-swim": (lambda: jlsvi.envs.river_swim(), 1000),
}


def seed_keys(count):
    return jax.vmap(jax.random.key)(np.arange(count, dtype=np.uint32))
