"""Feature maps that read an observation, any pytree of arrays, as one vector of numbers."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.core.feature_maps import FeatureMap, Form
from jlsvi.kernels.precision import NAN, float64_scope, floats

# A grid grows exponentially with the observation, and one Gram block of this size is 134 MB.
MAX_SIZE = 4096


@float64_scope()
def as_vector(name: str, tree: Any) -> Any:
    """The finite numbers of a pytree, in the order of its leaves."""
    parts = [checks.numbers(name, leaf).reshape(-1) for leaf in jax.tree.leaves(tree)]
    if not sum(part.size for part in parts):
        raise ValueError(f"{name} is empty; give a number for each entry of the observation")
    return checks.library(parts).concatenate(parts)


def checked_size(size: int, cure: str) -> int:
    """Refuses more features than an agent could use, before any are built."""
    if size > MAX_SIZE:
        raise ValueError(f"this would make over {MAX_SIZE} features for each action; {cure}")
    return size


class Box(eqx.Module):
    """A shift and a scale for each entry of the observation."""

    low: Array  # [n]
    span: Array  # [n]

    @classmethod
    @float64_scope()
    def between(cls, low: Any, high: Any) -> "Box":
        """From bounds in the structure of an observation."""
        low, high = as_vector("low", low), as_vector("high", high)
        checks.shape("high", high, {"that of low": low.shape})
        if not checks.is_traced(low, high):
            checks.require("high", high, high > low, "above low")
        return cls(floats(low), floats(high - low))

    def scaled(self, obs: Any) -> Array:
        """The observation's entries `[n]`, which are 0 at `low` and 1 at `high`."""
        parts = [floats(leaf, self.low.dtype).reshape(-1) for leaf in jax.tree.leaves(obs)]
        vector = jnp.concatenate(parts)
        if vector.shape != self.low.shape:
            raise ValueError(
                f"an observation has {vector.size} entries, but the features were made for "
                f"{self.low.size}; give their bounds or scales one number for each entry"
            )
        return (vector - self.low) / self.span


class Basis(FeatureMap):
    """Fixed functions ψ(x) of unit length, or nearly, with one Gram block for each action."""

    box: Box
    form: Form = eqx.field(default="block", static=True, kw_only=True)
    clips: bool = eqx.field(default=True, static=True, kw_only=True)

    def functions(self, point: Array) -> Array:
        """ψ `[p]` at a scaled observation `[n]`."""
        raise NotImplementedError

    @float64_scope()
    def __call__(self, obs: Any) -> Array:
        """ψ `[p]` at one observation."""
        point = self.box.scaled(obs)
        psi = self.functions(jnp.clip(point, 0, 1) if self.clips else point)
        # Clipping or rounding would hide a broken observation from the agent's status.
        return jnp.where(jnp.isfinite(point).all(), psi, NAN)

    @property
    def stationary(self) -> bool:
        return True

    def encode(self, h: Array, obs: Any, num_actions: int) -> Array:
        return self(obs)

    def units(self, dtype: np.dtype) -> float:
        return 1.0  # the box has taken the observation's units out
