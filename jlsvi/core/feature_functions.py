"""Feature maps made from a user's function or network."""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.core.feature_maps import FeatureMap, Form
from jlsvi.kernels.precision import indices


class Function(FeatureMap):
    """A callable, split into the arrays that it holds and the rest."""

    arrays: Any
    stated_norm: Array | None
    skeleton: Any = eqx.field(static=True)
    form: Form = eqx.field(static=True)

    def __init__(self, function: Callable, params: tuple, norm: Any, form: Form):
        if not callable(function):
            raise ValueError(f"a feature function must be callable, not {type(function).__name__}")
        self.arrays, rest = eqx.partition((function, params), eqx.is_array)
        leaves, structure = jax.tree.flatten(rest)
        self.skeleton = (structure, tuple(leaves))
        self.stated_norm = None if norm is None else checks.positive("norm", norm)
        self.form = form

    @property
    def stationary(self) -> bool:
        return True

    def encode(self, h: Array, obs: Any, num_actions: int) -> Array:
        function, params = eqx.combine(self.arrays, jax.tree.unflatten(*self.skeleton))

        def vector(*action: Array) -> Array:
            features = jnp.asarray(function(*params, obs, *action))
            if features.ndim != 1 or not features.size:
                raise ValueError(
                    f"the feature function returned shape {features.shape} for one observation, "
                    "but must return a vector [d]; flatten its result"
                )
            return features

        if self.form == "block":
            return vector()
        return jax.vmap(vector, out_axes=1)(indices(num_actions))

    def units(self, dtype: np.dtype) -> Array | None:
        return self.stated_norm


def state_action(phi: Callable, *params: Any, norm: Any = None) -> FeatureMap:
    """Features `phi(*params, obs, action) -> [d]`, with one dense Gram matrix.

    Args:
        phi: A JAX function, or a pytree that can be called, such as an Equinox module.
        params: Pytrees passed first, such as a Flax module's variables.
        norm: The usual length of a feature vector, to give every column the same default ridge,
            1e-6·norm². By default each column's size is measured on the data.

    Example:
        >>> import jax.numpy as jnp, jlsvi
        >>> features = jlsvi.features.state_action(lambda obs, a: jnp.append(a * obs, 1.0))
        >>> jlsvi.theory.dimension(jlsvi.envs.point_mass(features=features))
        3
    """
    return Function(phi, params, norm, "dense")


def per_action(psi: Callable, *params: Any, norm: Any = None) -> FeatureMap:
    """Features e(action) ⊗ `psi(*params, obs)`, with one Gram block for each action.

    The arguments are those of `state_action`.

    Example:
        >>> import jax.numpy as jnp, jlsvi
        >>> features = jlsvi.features.per_action(lambda obs: jnp.append(obs, 1.0))
        >>> jlsvi.theory.dimension(jlsvi.envs.point_mass(features=features))
        9
    """
    return Function(psi, params, norm, "block")


def from_callable(function: Callable) -> FeatureMap:
    """Reads a function of one argument as ψ(x), and one of two as φ(x, a)."""
    required = [
        p
        for p in inspect.signature(function).parameters.values()
        if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    if len(required) not in (1, 2):
        raise ValueError(
            "features must take (obs) or (obs, action); for any other signature wrap it in "
            "jlsvi.features.per_action or jlsvi.features.state_action"
        )
    return per_action(function) if len(required) == 1 else state_action(function)
