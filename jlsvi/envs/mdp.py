"""An environment with finitely many states, which is also its own exact model."""

import jax
import jax.numpy as jnp
from jax import Array

from jlsvi.core.spec import Known, Spec
from jlsvi.envs.dynamics import Listed, LowRank
from jlsvi.envs.protocol import Outcome
from jlsvi.kernels.batching import at_step
from jlsvi.kernels.precision import float64_scope, indices, normal
from jlsvi.kernels.pytree import Module
from jlsvi.kernels.sampling import pick, running_totals, uniform


def _is_stationary(dynamics: Listed | LowRank) -> bool:
    tables = (dynamics.onward, dynamics.next_states) if isinstance(dynamics, Listed) else ()
    return all(len(table) == 1 for table in jax.tree.leaves(tables))


class FiniteMDP(Module):
    """A pytree of tables; build one with `jlsvi.envs.finite`. Observations are state indices.

    Example:
        >>> import jlsvi
        >>> transitions, rewards = jlsvi.envs.river_swim().tables()
        >>> transitions.shape, rewards.shape
        ((20, 6, 2, 6), (20, 6, 2))
    """

    spec: Spec
    dynamics: Listed | LowRank
    mean_rewards: Array  # [1 or H, A, S]
    start: Array  # [S]
    start_totals: Array  # [S]
    noise: Array | None  # [1 or H, A, S], the standard deviation of Gaussian reward noise

    @float64_scope()
    def __init__(
        self,
        spec: Spec,
        dynamics: Listed | LowRank,
        mean_rewards: Array,
        start: Array,
        noise: Array | None = None,
    ):
        self.spec = spec.knowing(Known(mean_rewards, _is_stationary(dynamics)))
        self.dynamics, self.mean_rewards = dynamics, mean_rewards
        self.start, self.start_totals, self.noise = start, running_totals(start), noise

    @jax.jit
    @float64_scope()
    def reset(self, key: Array) -> tuple[Array, Array]:
        """The first state, twice: it is also the observation."""
        state = pick(self.start_totals, uniform(key, self.start.dtype))
        return state, state

    @jax.jit
    @float64_scope()
    def step(self, state: Array, h: Array, action: Array, key: Array) -> Outcome:
        """Samples a transition."""
        next_state, reward, terminated = self.dynamics.sample(h, state, action, key)
        if reward is None:
            reward = at_step(self.mean_rewards, h, action, state)
        if self.noise is not None:
            reward += at_step(self.noise, h, action, state) * normal(key, (), reward.dtype)
        return Outcome(next_state, next_state, reward, terminated, jnp.zeros((), bool))

    @property
    def model(self) -> "FiniteMDP":
        """The expectations that exact regret is computed from."""
        return self

    @property
    def states(self) -> Array:
        """Every state."""
        return indices(self.start.shape[-1])

    def locate(self, obs: Array) -> Array:
        """A state is its own index."""
        return obs

    @float64_scope()
    def action_values(self, h: Array, values: Array) -> Array:
        """E[r + V(x')] at step `h`, `[A, S]`."""
        return at_step(self.mean_rewards, h) + self.dynamics.expect(h, values)

    @float64_scope()
    def tables(self) -> tuple[Array, Array]:
        """Dense transitions `[H,S,A,S]` and mean rewards `[H,S,A]`.

        A row of transitions falls short of 1 by the probability that the episode ends. An action
        that is not allowed has the reward −inf.
        """
        units = jnp.eye(len(self.start), dtype=self.start.dtype)

        def one_step(h: Array) -> tuple[Array, Array]:
            to_each = jax.vmap(lambda unit: self.dynamics.expect(h, unit))(units)
            rewards, allowed = at_step(self.mean_rewards, h), self.spec.all_sites(h).allowed
            return to_each.T, (
                rewards if allowed is None else jnp.where(allowed, rewards, -jnp.inf)
            ).T

        return jax.vmap(one_step)(indices(self.spec.horizon))
