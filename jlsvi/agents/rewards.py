"""How large the rewards are, as far as an agent has seen.

The stated range is a poor measure: it may be loose, or stretched by a penalty that any sensible
policy avoids.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jlsvi.core.spec import Spec
from jlsvi.kernels.reductions import largest, total

# Where gains are promised, costs count for at most this many times the largest gain.
COSTS_OVER_GAINS = 10.0


class RewardTally(NamedTuple):
    """What the size of the rewards follows from. It does not depend on their order."""

    extremes: Array  # [2], the highest reward, and minus the lowest
    inverse_sums: Array  # [2], Σ|r|^(−1/2) and Σ|r|^(−1) over the rewards that are not 0

    @classmethod
    def empty(cls, dtype: DTypeLike) -> "RewardTally":
        """Before any reward."""
        return cls(jnp.full(2, -jnp.inf, dtype), jnp.zeros(2, dtype))

    def added(self, rewards: Array, live: Array, continues: Array) -> "RewardTally":
        """With the rewards `[n]` that are `live`. The end of an episode counts as a reward of 0."""
        signed = jnp.stack([rewards, -rewards])
        signed = jnp.where(continues[None], signed, jnp.maximum(signed, 0))
        extremes = jax.vmap(largest)(jnp.where(live[None], signed, np.float32(-np.inf)))
        counts = live & (jnp.abs(rewards) > jnp.finfo(rewards.dtype).tiny ** 0.5)
        inverse = jnp.where(counts, 1 / jnp.abs(rewards), 0)
        sums = jax.vmap(total)(jnp.stack([jnp.sqrt(inverse), inverse]))
        return RewardTally(jnp.maximum(self.extremes, extremes), self.inverse_sums + sums)

    def size(self, spec: Spec) -> Array:
        """The best reward or else the usual cost, within the span of those seen; 0 if unknown."""
        best, high, (roots, inverses) = self.extremes[0], spec.reward_range[1], self.inverse_sums
        # In this mean of |r| a large reward has next to no weight, however often it was paid.
        usual = (roots / jnp.where(inverses > 0, inverses, 1)) ** 2
        usual = jnp.where(high > 0, jnp.minimum(usual, COSTS_OVER_GAINS * high), usual)
        size, span = jnp.maximum(best, usual), jnp.sum(self.extremes)
        return jnp.where(span > 0, jnp.minimum(size, span), size)

    def headroom(self, spec: Spec) -> Array:
        """How far the stated range goes beyond the best reward seen."""
        return jnp.clip(spec.reward_range[1] - self.extremes[0], 0, spec.reward_scale)
