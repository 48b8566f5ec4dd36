"""Two ways to hold the transitions of a finite MDP.

Each can `sample` one, and `expect` V(x'), `[A, S]`, which counts as 0 where the episode ends.
Tables lead with an axis T, which is H, or 1 if they are the same at every step.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jlsvi.kernels.batching import at_step, look_up
from jlsvi.kernels.precision import dot
from jlsvi.kernels.reductions import weighted_sum
from jlsvi.kernels.sampling import pick, running_totals, uniform


class Draw(NamedTuple):
    """One sampled transition."""

    next_state: Array
    reward: Array | None  # None if it is always the mean
    terminated: Array


class Listed(eqx.Module):
    """m outcomes for each state and action. A next state may be listed more than once."""

    totals: Array  # [T, m, A, S], running totals of the probabilities
    onward: Array  # [T, m, A, S], the probability, or 0 if the outcome ends the episode
    next_states: Array | None  # [T, m, A, S], or None if outcome i is state i
    rewards: Array | None  # [T, m, A, S]

    def __init__(self, probabilities: Array, next_states: Any, rewards: Any, ends: Any):
        """Takes tables `[T, S, A, m]`."""
        tables = (running_totals(probabilities), jnp.where(ends, 0, probabilities))
        self.totals, self.onward, self.next_states, self.rewards = jax.tree.map(
            lambda table: table.swapaxes(1, 3), (*tables, next_states, rewards)
        )

    def sample(self, h: Array, state: Array, action: Array, key: Array) -> Draw:
        totals = at_step(self.totals, h, slice(None), action, state)
        outcome = pick(totals, uniform(key, totals.dtype))
        where = (h, outcome, action, state)
        return Draw(
            next_state=outcome if self.next_states is None else at_step(self.next_states, *where),
            reward=None if self.rewards is None else at_step(self.rewards, *where),
            terminated=at_step(self.onward, *where) == 0,
        )

    def expect(self, h: Array, values: Array) -> Array:
        onward = at_step(self.onward, h)
        if self.next_states is None:
            return dot(values, onward)
        return weighted_sum(onward, look_up(values, at_step(self.next_states, h)))


class LowRank(eqx.Module):
    """P(·|x, a) = Σ φ_i(x, a)·μ_i, a mixture of d distributions. No S × S table is formed."""

    shares: Array  # [d, A, S]
    components: Array  # [d, S]
    share_totals: Array  # [A, S, d]
    component_totals: Array  # [d, S]

    def __init__(self, shares: Array, components: Array):
        self.shares, self.components = shares, components
        self.share_totals = running_totals(jnp.moveaxis(shares, 0, -1))
        self.component_totals = running_totals(components)

    def sample(self, h: Array, state: Array, action: Array, key: Array) -> Draw:
        dtype = self.shares.dtype
        component = pick(self.share_totals, uniform(key, dtype), action, state)
        next_state = pick(self.component_totals, uniform(key, dtype, stream=1), component)
        return Draw(next_state, None, jnp.zeros((), bool))

    def expect(self, h: Array, values: Array) -> Array:
        return dot(dot(values, self.components, (0, 1)), self.shares)
