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
# All of it is believed for about this many episodes, or a rare win could be given up unseen.
TRIAL_EPISODES = 400.0


class Experience(NamedTuple):
    """Of one step's regression."""

    directions: Array  # m, at least 1
    visits: Array  # n, 1 + the transitions for each direction
    stake: Array  # R, what one step may pay


def experience(regression: Regression, step: Step) -> Experience:
    """A stated reward that has never been seen, and may not exist, counts for less and less."""
    directions = jnp.maximum(regression.gram.directions, 1)
    episodes = step.episodes.astype(directions.dtype)
    rounds = episodes / directions
    doubt = jnp.minimum(rounds / ROUNDS_TO_DOUBT, (episodes / TRIAL_EPISODES) ** 3)
    believed = LASTING_PROMISE * step.reward_size + step.headroom / (1 + ~step.high_is_paid * doubt)
    stake = step.reward_size + jnp.minimum(step.headroom, believed)
    return Experience(directions, 1 + rounds * step.pooled, stake)
