"""One step's ridge regression, as an exploration rule sees it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jlsvi.regression.gram import Gram

# This share of Σy² is never taken for noise. The root of a rounding error is large enough to break
# ties, and would make a run depend on its batch.
ROUNDING = {"float64": 1e-10, "float32": 1e-5}


class Regression(NamedTuple):
    """The regression of y = r + V(x') on φ. With T targets on one Λ, y is the first."""

    gram: Gram  # Λ, with `solve`, `whiten`, `colour` and `times`
    moments: tuple[Array, ...]  # Σφy for each target
    squares: Array | None  # Σy², if the rule `needs_residuals`
    transitions: Array  # how many
    matrix: Array | None  # Λ itself, for `gram.times`, if the rule `needs_matrix`
    later_notes: Any  # the rule's notes for step h + 1; its initial notes at the last step

    @property
    def moment(self) -> Array:
        """Σφy."""
        return self.moments[0]

    @property
    def solution(self) -> Array:
        """Λ⁻¹Σφy."""
        return self.gram.solve(self.moment)

    @property
    def solutions(self) -> Array:
        """That of each target, stacked."""
        return jnp.stack([self.gram.solve(moment) for moment in self.moments])

    @property
    def refined(self) -> Array:
        """`solutions`, without the pull of a default ridge. A huge weight would bias the others."""
        if self.gram.units is None:
            return self.solutions
        parts = map(self._fit_and_pull, self.moments)
        return jnp.stack([self.gram.colour(fit + pull) for fit, pull in parts])

    @property
    def spread(self) -> Array:
        """The deviation of y about the least-squares fit: √(Σ residuals² / (1 + freedom))."""
        if self.squares is None:
            raise ValueError("a rule that reads the spread must say that it needs_residuals")
        # The ridge's pull is taken out to second order, or a large weight would look like noise.
        fit, pull = self._fit_and_pull(self.moment)
        explained = jnp.sum(fit * (fit + pull) + pull**2)
        unexplained = self.squares * (1 - ROUNDING[fit.dtype.name]) - explained
        freedom = jnp.maximum(self.transitions.astype(fit.dtype) - self.gram.directions, 0)
        return jnp.sqrt(jnp.maximum(unexplained, 0) / (1 + freedom))

    def _fit_and_pull(self, moment: Array) -> tuple[Array, Array]:
        """Both whitened."""
        fit = self.gram.whiten(moment)
        return fit, self.gram.whiten(self.gram.ridge_times(self.gram.colour(fit)))
