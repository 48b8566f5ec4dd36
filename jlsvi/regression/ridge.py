"""The default ridge, which gives each feature column a λ of its own, in that column's units."""

import jax.numpy as jnp
from jax import Array

from jlsvi.core.samples import Samples
from jlsvi.core.spec import Spec

# λ over the squared size of a column. An untried action's value is β·‖φ‖/√λ, so the textbook
# λ = 1 is not optimistic at any β small enough to learn with.
RELATIVE_RIDGE = {"float64": 1e-6, "float32": 1e-4}
# Measured sizes are rounded to a power of this, so that they seldom change, and do not depend on
# the order of the data. The least keeps 1/λ far from overflow.
SIZE_STEP = 16.0
LEAST_SIZE = {"float64": SIZE_STEP**-10, "float32": SIZE_STEP**-7}


def first_units(spec: Spec, example: Array) -> Array:
    """The size of each column before any data, given the code of the example observation."""
    known = spec.features.units(spec.dtype)
    if known is None:
        return _measured(example[None])
    return jnp.broadcast_to(jnp.asarray(known, spec.dtype), example.shape[:1] or (1,))


def units_in(samples: Samples, ridge: Array) -> Array:
    """The size of each column in these samples, as the `units` of a Λ that has this `ridge`."""
    samples = samples.only(samples.live)
    sizes = jnp.maximum(_measured(samples.here.code), _measured(samples.next.code))
    return sizes * jnp.sqrt(RELATIVE_RIDGE[ridge.dtype.name] / ridge)


def _measured(codes: Array) -> Array:
    largest = jnp.max(jnp.abs(codes), axis=(0, *range(2, codes.ndim)), initial=0)
    power = jnp.round(
        jnp.log(jnp.maximum(largest, LEAST_SIZE[codes.dtype.name])) / jnp.log(SIZE_STEP)
    )
    return SIZE_STEP**power
