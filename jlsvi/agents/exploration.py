"""The protocol of an exploration rule: how a ridge regression becomes action values."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jlsvi.regression.gram import Gram


class Step(NamedTuple):
    """Where in the learning a rule is being applied. It is the same in planning and in acting."""

    h: Array  # from 0
    horizon: int
    episodes: Array  # how many had been observed when the plan was made
    key: Array  # one for each plan and step
    reward_scale: Array  # the span of one step's reward, as stated
    reward_size: Array  # the best reward seen, or the usual cost; a penalty does not change it
    headroom: Array  # how far the stated range goes beyond the best reward seen
    notes: Any  # what `Exploration.weights` returned for this step


class Residuals(NamedTuple):
    """The sums from which a regression's residuals follow."""

    squares: Array  # of the targets
    freedom: Array  # the number of transitions, less the effective number of weights


class Regression(NamedTuple):
    """One step's ridge regression of y = r + V(x') on φ."""

    gram: Gram  # Λ, with `solve`, `whiten`, `colour` and `times`
    moment: Array  # Σφy
    directions: Array  # d − trace(λΛ⁻¹), the number of weights that the data have fixed
    pooled_steps: int  # how many steps of an episode feed it: 1, or H if they share a design
    later_notes: Any  # the rule's notes for step h + 1; its initial notes at the last step
    residuals: Residuals | None  # if the rule `needs_residuals`
    matrix: Array | None  # Λ itself, for `gram.times`, if the rule `needs_matrix`

    @property
    def solution(self) -> Array:
        """Λ⁻¹Σφy."""
        return self.gram.solve(self.moment)

    @property
    def refined(self) -> Array:
        """`solution`, without the pull of a default ridge. A huge weight would bias the others."""
        if self.gram.units is None:
            return self.solution
        fit, pull = self._whitened_fit_and_pull()
        return self.gram.colour(fit + pull)

    def _whitened_fit_and_pull(self) -> tuple[Array, Array]:
        fit = self.gram.whiten(self.moment)
        return fit, self.gram.whiten(self.gram.ridge_times(self.gram.colour(fit)))

    @property
    def spread(self) -> Array:
        """The deviation of y about the least-squares fit: √(Σ residuals² / (1 + freedom))."""
        if self.residuals is None:
            raise ValueError("a rule that reads the spread must say that it needs_residuals")
        # The ridge's pull is taken out to second order, or a large weight would look like noise.
        fit, pull = self._whitened_fit_and_pull()
        unexplained = self.residuals.squares - jnp.sum(fit * (fit + pull) + pull**2)
        return jnp.sqrt(jnp.maximum(unexplained, 0) / (1 + self.residuals.freedom))


class Exploration(eqx.Module):
    """Base class of exploration rules, for `jlsvi.lsvi`. Override any of the methods.

    A rule is a pytree: its fields can be swept and batched. The base rule is plain greedy LSVI.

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

    def initial_notes(self, weights: Array) -> Any:
        """One step's notes before the first plan, given zeros in the shape of its weights."""
        return None

    def weights(self, regression: Regression, step: Step) -> tuple[Array, Any]:
        """M weight vectors, stacked, and notes: any pytree of arrays to keep for this step.

        `step.notes` holds the notes of the previous plan. The `fit` that `values` receives is the
        largest of the M predictions.
        """
        return regression.solution[None], None

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        """The values to back up and the values to act on, both before the agent clips them.

        `fit` is ⟨w, φ⟩ and `width` is √(φᵀΛ⁻¹φ), both `[A]` or `[A, N]`. One state's result must
        not depend on which other states come with it.
        """
        return fit, fit

    def odds(self, best: Array, scores: Array, step: Step) -> Array:
        """Numbers in proportion to the probabilities of the actions, which run along axis 0.

        `scores` are the values to act on, and `best` is 1 at the greedy actions and else 0.
        """
        return best
