"""The protocol of an exploration rule: how a ridge regression becomes action values."""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
from jax import Array

from jlsvi.gram import Gram


class Step(NamedTuple):
    """Where in the learning a rule is being applied. It is the same in planning and in acting."""

    h: Array  # from 0
    horizon: int
    episodes: Array  # how many had been observed when the plan was made
    key: Array  # one for each plan and step
    reward_scale: Array  # the span of one step's reward
    notes: Any  # what `Exploration.weights` returned for this step


class Regression(NamedTuple):
    """One step's ridge regression of y = r + V(x') on φ."""

    gram: Gram  # Λ, with `solve`, `whiten` and `colour`
    moment: Array  # Σφy

    @property
    def solution(self) -> Array:
        """Λ⁻¹Σφy."""
        return self.gram.solve(self.moment)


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

    # A rule that never reads `width` can say so, and is then given zeros.
    needs_widths: ClassVar[bool] = True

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
