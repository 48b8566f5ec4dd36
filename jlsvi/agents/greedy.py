"""From action values to a policy: clipping, and ties that rounding cannot decide."""

import jax.numpy as jnp
from jax import Array

from jlsvi.core.spec import Spec
from jlsvi.kernels.precision import first_true, indices
from jlsvi.kernels.reductions import at_least, largest, running_sums
from jlsvi.kernels.sampling import pick, uniform

CLIPS = ("range", "horizon", "none")
TIES = ("score", "random", "first")

# Values tie when they differ by less than this share of the best value, or of the reward scale.
TIE_TOLERANCE = {"float64": 1e-9, "float32": 1e-5}
# A penalty or a loose range stretches that scale to at most this many times the rewards' size.
MAX_STRETCH = {"float64": 1e3, "float32": 10.0}


def clip_bounds(clip: str, spec: Spec, discount: Array) -> tuple[Array, Array]:
    """The lowest and the highest value allowed at each step, `[H]`."""
    unbounded = jnp.full(spec.horizon, jnp.inf, spec.dtype)
    if clip == "none":
        return -unbounded, unbounded
    if clip == "horizon":
        return -unbounded, jnp.full_like(unbounded, spec.horizon)
    steps_left = jnp.cumsum(discount ** indices(spec.horizon).astype(spec.dtype))[::-1]
    low, high = spec.reward_range
    # An episode may also end after this one step.
    return jnp.minimum(low, low * steps_left), jnp.maximum(high, high * steps_left)


def tie_scale(stated_span: Array, reward_size: Array) -> Array:
    """The scale of the rewards, for `best_actions`."""
    return jnp.minimum(stated_span, MAX_STRETCH[reward_size.dtype.name] * reward_size)


def best_actions(values: Array, reward_scale: Array, first: bool = False) -> Array:
    """1 at each of the best actions along axis 0, or only at the first of them, and else 0."""
    top = largest(values)
    slack = TIE_TOLERANCE[values.dtype.name] * jnp.maximum(jnp.abs(top), reward_scale)
    best = at_least(values, top - slack)
    if not first:
        return best
    actions = indices(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    return best * (actions == first_true(best > 0)[None])


def draw_action(odds: Array, key: Array) -> Array:
    """An int32 action, with probabilities in proportion to `odds` `[A]`."""
    return pick(running_sums(odds), uniform(key, odds.dtype))
