"""What a feature map is, and the two kinds for finitely many states.

A map turns an observation into a *code*, the least that fixes φ(x, a) for every action. Its `form`
says how to read the code, and picks the form of the Gram matrix:

    form       code                       weights
    "dense"    φ(x, ·), [d, A]            [d]
    "block"    ψ(x), [p]; φ = e(a) ⊗ ψ    [A, p]
    "one_hot"  the state's index          [A, S]

Codes of many states are stacked along a last axis, so that one matrix product values them all.
"""

from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlsvi.kernels.batching import read
from jlsvi.kernels.precision import float64_scope
from jlsvi.kernels.pytree import Module

Form = Literal["dense", "block", "one_hot"]


class Sites(NamedTuple):
    """States at which values are needed. Many run along the last axis of each array."""

    code: Any
    allowed: Array | None  # [A, N], with at least one action for each; None if all always are
    obs: Any  # None if a memory has not kept them


class FeatureMap(Module):
    """Base class of feature maps. They are pytrees, so their arrays can be batched.

    Example:
        >>> import jax.numpy as jnp, jlsvi
        >>> class Line(jlsvi.features.FeatureMap):
        ...     form = "block"
        ...     def encode(self, h, obs, num_actions):
        ...         return jnp.array([1.0, obs])
        >>> jlsvi.theory.dimension(jlsvi.Spec(5, 3, Line(), (0, 1), obs=0.0))
        6
    """

    form: eqx.AbstractVar[Form]

    @property
    def stationary(self) -> bool:
        """Whether every step is known to have the same features."""
        return False

    def encode(self, h: Array, obs: Any, num_actions: int) -> Array:
        """The code of one observation at step `h`."""
        raise NotImplementedError

    def units(self, dtype: np.dtype) -> ArrayLike | None:
        """The size of each column, or of all, for the default ridge; `None` if not known."""
        return None


@float64_scope()
def column_units(table: Array, axis: int) -> Array:
    """The largest size of each feature along `axis`, all stretched until no φ is longer than 1.

    Without the stretch, first widths would grow with d, and outrun what the cache can lower.
    """
    others = tuple(i for i in range(table.ndim) if i != axis)
    sizes = jnp.max(jnp.abs(table), axis=others, keepdims=True)
    sizes = jnp.where(sizes > 0, sizes, 1)
    return sizes.ravel() * jnp.sqrt(jnp.max(jnp.sum((table / sizes) ** 2, axis), initial=1))


class OneHot(FeatureMap):
    """One feature for each state and action: the tabular case.

    Example:
        >>> import jlsvi
        >>> jlsvi.theory.dimension(jlsvi.Spec(5, 3, jlsvi.features.OneHot(), (0, 1), num_states=4))
        12
    """

    form: Form = eqx.field(default="one_hot", static=True)

    @property
    def stationary(self) -> bool:
        return True

    def encode(self, h: Array, obs: Array, num_actions: int) -> Array:
        return obs

    def units(self, dtype: np.dtype) -> float:
        return 1.0

    def all_codes(self, h: Array) -> slice:
        """The codes of all states."""
        return slice(None)


class Table(FeatureMap):
    """The codes of all states, in the two layouts that acting and planning read fastest.

    Example:
        >>> import jlsvi, numpy as np
        >>> table = jlsvi.envs.river_swim(features=np.ones((6, 2, 4))).spec.features
        >>> isinstance(table, jlsvi.features.Table), table.by_state.shape
        (True, (1, 6, 4, 2))
    """

    by_state: Array  # [1 or H, S, *code]
    by_feature: Array  # [1 or H, *code, S]
    form: Form = eqx.field(static=True)

    @float64_scope()
    def __init__(self, by_state: Array, form: Form):
        self.by_state = by_state
        self.by_feature = jnp.moveaxis(by_state, 1, -1)
        self.form = form

    @property
    def stationary(self) -> bool:
        return self.by_state.shape[0] == 1

    def encode(self, h: Array, obs: Array, num_actions: int) -> Array:
        last = self.by_state.shape[0] - 1
        return read(self.by_state, (jnp.minimum(h, last) if last else 0, obs))

    def units(self, dtype: np.dtype) -> Array:
        return column_units(self.by_feature, axis=1)

    def all_codes(self, h: Array) -> Array:
        """The codes of all states at step `h`."""
        return self.by_feature[0] if self.stationary else read(self.by_feature, h)
