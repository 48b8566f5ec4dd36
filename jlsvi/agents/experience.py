"""How far learning has come, in the terms that size every default's exploration."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jlsvi.agents.exploration import Step
from jlsvi.regression.solving import Regression

# After this many episodes for each direction, half of the stated range's promise is still believed.
ROUNDS_TO_DOUBT = 3.0
# A promise of up to this many times the rewards seen is believed for ever.
LASTING_PROMISE = 2.0


class Experience(NamedTuple):
    """Of one step's regression."""

    directions: Array  # m, at least 1
    visits: Array  # n, 1 + the transitions for each direction
    stake: Array  # R, what one step may pay


def experience(regression: Regression, step: Step) -> Experience:
    """A reward that is stated but has never been seen counts for less and less."""
    directions = jnp.maximum(regression.gram.directions, 1)
    rounds = step.episodes.astype(directions.dtype) / directions
    believed = LASTING_PROMISE * step.reward_size + step.headroom / (1 + rounds / ROUNDS_TO_DOUBT)
    stake = step.reward_size + jnp.minimum(step.headroom, believed)
    return Experience(directions, 1 + rounds * step.pooled, stake)
