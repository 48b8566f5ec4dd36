"""Whether what was learned under one spec means the same under another."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import float64_scope, indices

# A state may hold its features in float32.
TOLERANCE = 1e-4
# Functions are compared at the example observation, and this far from it.
OFFSETS = np.array([0, 0.0137, -0.291, 0.713], np.float32)

OTHER_FEATURES = (
    "the state was made with other features or masks than the environment's; start from init, or "
    "give the old episodes to jlsvi.fit"
)


@functools.partial(jax.jit, static_argnums=2)
def agree(old: Spec, new: Spec, everywhere: bool) -> Array:
    """Whether the features and masks are the same: `everywhere`, or else at a few states.

    A difference in sizes is an error.
    """
    sizes = operator.attrgetter("horizon", "num_states", "num_actions")
    if sizes(old) != sizes(new):
        raise ValueError(f"state is for (H, S, A) = {sizes(old)}, but env has {sizes(new)}")
    if _layout(old) != _layout(new):
        raise ValueError(OTHER_FEATURES)
    steps, probes = _probes(new, everywhere)
    found = [
        jax.tree.leaves(jax.vmap(jax.vmap(spec.site, (None, 0)), (0, None))(steps, probes)[:2])
        for spec in (old, new)
    ]
    with float64_scope():
        return jnp.stack([_are_close(*pair) for pair in zip(*found, strict=True)]).all()


def _layout(spec: Spec) -> Any:
    site = jax.eval_shape(spec.site, np.int32(0), spec.obs)
    return spec.features.form, jax.tree.map(np.shape, site)


def _probes(spec: Spec, everywhere: bool) -> tuple[Array, Any]:
    by_step = [x for x in (spec.features, spec.allowed) if x is not None and not x.stationary]
    steps = indices(spec.horizon if everywhere and by_step else 1)
    if spec.num_states:
        few = np.linspace(0, spec.num_states - 1, len(OFFSETS)).astype(np.int32)
        return steps, indices(spec.num_states) if everywhere else few

    @float64_scope()
    def around(example: Array) -> Array:
        offsets = np.multiply.outer(OFFSETS, np.cos(np.arange(example.size)).reshape(example.shape))
        return example[None] + offsets.astype(example.dtype) * (example.dtype.kind == "f")

    return steps, jax.tree.map(around, spec.obs)


def _are_close(old: Array, new: Array) -> Array:
    if old.dtype.kind != "f":
        return jnp.all(old == new)
    old, new = old.astype(np.float32), new.astype(np.float32)
    scale = jnp.max(jnp.abs(new), axis=(0, 1), keepdims=True)  # of each column
    return ~jnp.any(jnp.abs(old - new) > TOLERANCE * scale)
