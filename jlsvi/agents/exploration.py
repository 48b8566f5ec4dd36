"""The protocol of an exploration rule: how a ridge regression becomes action values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jlsvi.kernels.precision import NAN
from jlsvi.kernels.reductions import largest
from jlsvi.regression.solving import Regression


class Step(NamedTuple):
    """Where in the learning a rule is being applied. It is the same in planning and in acting.

    The second group of fields is about the states at hand, which `weights` has none of.
    """

    h: Array  # from 0
    horizon: Any  # H; for a stationary agent, 1/(1 − γ)
    discount: Array
    episodes: Array  # how many had been observed when the plan was made
    pooled: Any  # how many steps of an episode feed the regression: 1, or H if they share it
    key: Array  # one for each plan and step
    reward_scale: Array  # the span of one step's reward, as stated
    reward_noise: Array  # the largest deviation of a reward's noise, as stated
    reward_size: Array  # the best reward seen, or the usual cost; a penalty does not change it
    headroom: Array  # how far the stated range goes beyond the best reward seen
    high_is_paid: Array  # whether its top is known to be a real reward
    low: Array  # the bounds of the clip
    high: Array
    notes: Any  # what `Exploration.weights` returned for this step
    table: Any  # what `Exploration.table` returned for it, at the states at hand

    fits: Any = None  # [M, A, N], the prediction of each weight vector
    width: Any = None  # [A, N]
    sites: Any = None
    written_out: Callable[[Any], Array] | None = None  # from codes to φ

    @property
    def obs(self) -> Any:
        """The observations. Many run along the last axis of each array."""
        if self.sites.obs is None:
            raise ValueError("a rule that reads obs must say that it needs_observations")
        return self.sites.obs

    @property
    def allowed(self) -> Array:
        """Which actions may be taken, `[A, N]`."""
        mask = self.sites.allowed
        return jnp.ones(self.fits.shape[1:], bool) if mask is None else mask

    @property
    def features(self) -> Array:
        """φ, `[d, A, N]`, in the order of the flattened weights."""
        assert self.written_out is not None
        return self.written_out(self.sites.code)

    def clip(self, values: Array) -> Array:
        """Keeps values within the step's bounds. An overflow becomes NaN, and so is reported."""
        return jnp.where(jnp.isfinite(values), jnp.clip(values, self.low, self.high), NAN)


class Exploration(eqx.Module):
    """Base class of exploration rules, for `jlsvi.lsvi`. Override any of the methods.

    A rule is a pytree: its fields can be swept and batched. The base rule is plain greedy LSVI.
    Arrays over actions are `[A]` for one state and `[A, N]` for many, and one state's result must
    not depend on which other states come with it.

    Example:
        >>> import jax.numpy as jnp, jlsvi
        >>> class Growing(jlsvi.Exploration):
        ...     beta: float
        ...     def values(self, fit, width, step):
        ...         q = fit + self.beta * jnp.sqrt(jnp.log(2.0 + step.episodes)) * width
        ...         return q, q
        >>> agent = jlsvi.lsvi(Growing(0.1))
    """

    @property
    def needs_widths(self) -> bool:
        """Whether `values` reads the width. If not, it gets zeros, which is faster."""
        return True

    @property
    def needs_residuals(self) -> bool:
        """Whether `weights` reads `regression.spread`."""
        return False

    @property
    def needs_matrix(self) -> bool:
        """Whether `weights` reads `regression.matrix`."""
        return False

    @property
    def needs_observations(self) -> bool:
        """Whether any method reads `step.obs`."""
        return False

    @property
    def targets(self) -> tuple[bool, ...]:
        """For each regression on the one Λ, whether its target is r + γV(x') or just γV(x')."""
        return (True,)

    def initial_notes(self, weights: Array) -> Any:
        """One step's notes before the first plan, given zeros in the shape of its weights."""
        return None

    def weights(self, regression: Regression, step: Step) -> tuple[Array, Any]:
        """M weight vectors, stacked, and notes: any pytree of arrays to keep for this step.

        `step.notes` holds the notes of the previous plan. The `fit` that other methods receive is
        the largest of the M predictions or, with several `targets`, the first.
        """
        return regression.solutions, None

    def initial_table(self, zeros: Array) -> Any:
        """One step's table before the first plan, given zeros `[A, S]`: arrays that end in S."""
        return None

    def table(self, fit: Array, width: Array, step: Step) -> Any:
        """This plan's table, at all states. `step.table` is that of the previous plan."""
        return step.table

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        """Q to back up and the scores to act on, both before the agent clips them.

        `fit` is ⟨w, φ⟩ and `width` is √(φᵀΛ⁻¹φ).
        """
        return fit, fit

    def state_values(self, q: Array, step: Step) -> Array | tuple[Array, ...]:
        """V, from the Q of `values`, or one for each of the `targets`. The first is then clipped.

        An action that is not allowed has the lowest finite number as its Q.
        """
        return largest(q)

    def odds(self, best: Array, scores: Array, step: Step) -> Array:
        """Numbers in proportion to the probabilities of the actions; those not allowed get 0.

        `scores` are the values to act on, and `best` is 1 at the greedy actions and else 0.
        """
        return best

    def transition_weights(self, fit: Array, width: Array, step: Step) -> Array | None:
        """The weight `[A]` that a transition has for ever in the regression, by its action.

        It is asked as the transition is observed. `fit` is from the last plan, and `width` from Λ
        as it stands. `None` means that all count once.
        """
        return None
