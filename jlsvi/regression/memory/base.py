"""What the backward pass needs from a memory of past transitions."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jlsvi.core.feature_maps import Sites
from jlsvi.core.samples import Samples, zero_unless
from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import dot
from jlsvi.regression.gram import Gram

type Flag = Array | bool
type Visit[T] = Callable[[Array, Sites, T], T]  # a page's number, its states, and the carry


class Sums(NamedTuple):
    """The sums of a regression on y = r + v(x') that depend on the next step's values."""

    moment: Array  # Σφy, or a part of it
    squares: Any  # Σy² − Σr², or None

    @classmethod
    def of(cls, moment: Array, arrivals: Array | None, values: Array) -> "Sums":
        """From the moment, and the arrivals `[2, N]` at the states that have the values `[N]`."""
        if arrivals is None:
            return cls(moment, None)
        return cls(moment, dot(values, arrivals[0] * values + 2 * arrivals[1]))


def arrivals_of(samples: Samples) -> Array:
    """`[n, 2]`: what each sample adds to the count and the reward total of its next state."""
    both = jnp.stack([jnp.ones_like(samples.reward), samples.reward], 1)
    return zero_unless(samples.continues, samples.weighted(both))


class Memory(eqx.Module):
    """Gives Σφ·V(x') for any value function V, over all that has been observed.

    Leading axes are D, the number of regressions: H, or 1 if all steps share one. The states at
    which V is needed lie in *pages* of C. Their values are gathered, page by page, into whatever
    `sums` needs at the step before.
    """

    # Whether each step has one page, with all of the finitely many states.
    lists_every_state: ClassVar[bool] = False

    # For each state, the count and the total reward of the transitions into it. They give the
    # regression's residuals, and may be None unless the exploration rule needs those.
    arrivals: Array | None

    def added(self, gram: Gram, samples: Samples) -> tuple[Self, Array, Array]:
        """The memory with the samples; which of them had room; and the status bits if not all."""
        raise NotImplementedError

    def pages(self) -> tuple[int, int]:
        """How many pages there are, and C."""
        raise NotImplementedError

    def each_page[T](self, spec: Spec, h: Array, needed: Flag, body: Visit[T], carry: T) -> T:
        """Folds over the pages in use that step `h` values. It may skip them unless `needed`."""
        raise NotImplementedError

    def nothing_ahead(self, weights: Array) -> Any:
        """What is gathered of V = 0. `weights` is any array like one step's weights."""
        raise NotImplementedError

    def gathered(self, ahead: Any, gram: Gram, page: Array, values: Array) -> Any:
        """`ahead`, with the values `[C]` of one more page."""
        raise NotImplementedError

    def sums(self, rewards: Array, ahead: Any, design: Array) -> Sums:
        """A regression's sums, from its Σφr and what was gathered at the next step."""
        raise NotImplementedError

    def rearranged_since(self, earlier: Self) -> Array | bool:
        """Whether some state may have changed its place."""
        return False

    def with_room_for(self, more: int, capacity: int) -> Self:
        """Grown to at least `capacity`, if some regression is known to lack room for `more`."""
        return self
