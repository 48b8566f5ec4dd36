"""What the backward pass needs from a memory of past transitions."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jlsvi.core.data import Steps, zero_unless
from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import dot
from jlsvi.regression.gram import Gram


class Valuation(NamedTuple):
    """One step's value function at N states."""

    widths: Array | None  # [A, N], brought up to date
    scores: Array  # [A, N], what the agent acts on, unclipped
    values: Array  # [N], what it backs up: v = γV


class Sums(NamedTuple):
    """The sums of a regression on y = r + v(x') that depend on the next step's values."""

    moment: Array  # Σφy, or a part of it
    squares: Array | None  # Σy² − Σr²

    @classmethod
    def of(cls, moment: Array, arrivals: Array | None, values: Array) -> "Sums":
        """From the moment, and the arrivals `[2, N]` at the states that have the values `[N]`."""
        if arrivals is None:
            return cls(moment, None)
        return cls(moment, dot(values, arrivals[0] * values + 2 * arrivals[1]))


def arrivals_of(steps: Steps) -> Array:
    """`[n, 2]`: what each step adds to the count and the reward total of its next state."""
    return zero_unless(steps.continues, jnp.stack([jnp.ones_like(steps.reward), steps.reward], 1))


# From the codes of N states and their cached widths, if any.
Valuer = Callable[[Any, Array | None], Valuation]


class Memory(eqx.Module):
    """Gives Σφ·V(x') for any value function V, over all that has been observed.

    Leading axes are D, the number of regressions: H, or 1 if all steps share one. The memory also
    knows at which states V is needed, and so lays out the cache of their widths.
    """

    # For each of those states, the count and the total reward of the transitions into it. They
    # give the regression's residuals, and are None unless the exploration rule needs those.
    arrivals: Array | None

    def has_room(self, steps: Steps) -> tuple[Array, Array]:
        """Which steps can be stored, and the status bits if a live one cannot."""
        return steps.live, jnp.zeros((), jnp.int32)

    def added(self, gram: Gram, steps: Steps) -> Self:
        """Stores steps that belong to different regressions."""
        raise NotImplementedError

    def blank_widths(self, spec: Spec) -> Array:
        """A cache of widths, not yet filled."""
        raise NotImplementedError

    def refresh(self, widths: Array, spec: Spec, gram: Gram) -> Array:
        """Computes the cache afresh."""
        raise NotImplementedError

    def admit(self, widths: Array, gram: Gram, drops: Array) -> Array:
        """Caches the newest states' widths as the rest are cached: from before `drops`."""
        return widths

    def lower_early(
        self, widths: Array, spec: Spec, gram: Gram, drops: Array
    ) -> tuple[Array, Array | None]:
        """The cache, and the drops that are left for the backward pass to apply to it."""
        return widths, drops

    def nothing_ahead(self, weights: Array) -> Any:
        """What `back_up` gives for V = 0. `weights` is any array like one step's weights."""
        raise NotImplementedError

    def sums(self, rewards: Array, ahead: Any, design: Array) -> Sums:
        """A regression's sums, from its Σφr and what `back_up` gave at the next step."""
        raise NotImplementedError

    def back_up(
        self, spec: Spec, gram: Gram, h: Array, value: Valuer, widths: Array | None, store: bool
    ) -> tuple[Any, Array | None, Array | None]:
        """Carries step h's value function to step h − 1.

        Args:
            spec: The problem.
            gram: Step h's Gram matrix.
            h: The step.
            value: Its value function.
            widths: The cache.
            store: Whether `value` changes the widths, which must then be written back.

        Returns:
            What `sums` needs at step h − 1; the cache; and the scores `[A, S]` of all states, if
            this memory values them all.
        """
        raise NotImplementedError
