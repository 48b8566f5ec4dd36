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


def clip_bounds(
    clip: str, spec: Spec, discount: Array, stationary: bool = False
) -> tuple[Array, Array]:
    """The lowest and the highest value allowed at each step, `[H]`, or `[1]` if `stationary`."""
    if stationary:
        steps_left = horizon = 1 / (1 - discount[None])
    else:
        steps = (spec.horizon - indices(spec.horizon)).astype(spec.dtype)
        discounted = -jnp.expm1(steps * jnp.log(discount)) / jnp.where(
            discount < 1, 1 - discount, 1
        )
        steps_left = jnp.where(discount < 1, discounted, steps)
        horizon = jnp.full_like(steps_left, spec.horizon)
    unbounded, (low, high) = jnp.full_like(horizon, jnp.inf), spec.reward_range
    if clip != "range":
        return -unbounded, unbounded if clip == "none" else horizon
    # An episode may also end after this one step.
    outward = jnp.stack([-low, high])[:, None]
    below, above = jnp.maximum(outward, outward * steps_left[None])
    return -below, above


def masked(values: Array, allowed: Array | None) -> Array:
    """With the lowest finite number where an action is not allowed: 0 times it is still 0."""
    return values if allowed is None else jnp.where(allowed, values, jnp.finfo(values.dtype).min)


def tie_scale(stated_span: Array, reward_size: Array) -> Array:
    """The scale of the rewards, for `greedy_odds`."""
    return jnp.minimum(stated_span, MAX_STRETCH[reward_size.dtype.name] * reward_size)


def greedy_odds(
    scores: Array, clipped: Array, allowed: Array | None, reward_scale: Array, ties: str
) -> Array:
    """1 at each action along axis 0 that a greedy agent may take, and else 0."""
    # Clipping keeps the order, so the best unclipped score is among the best Q.
    values = masked(scores if ties == "score" else clipped, allowed)
    top = largest(values)
    slack = TIE_TOLERANCE[values.dtype.name] * jnp.maximum(jnp.abs(top), reward_scale)
    best = at_least(values, top - slack)
    if ties != "first":
        return best
    actions = indices(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    return best * (actions == first_true(best > 0)[None])


def draw_action(odds: Array, key: Array) -> Array:
    """An int32 action, with probabilities in proportion to `odds` `[A]`."""
    return pick(running_sums(odds), uniform(key, odds.dtype))
