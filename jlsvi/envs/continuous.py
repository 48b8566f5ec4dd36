"""Two problems with continuous states. Their states are float32, whatever the x64 setting."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.core.feature_maps import Form, column_units
from jlsvi.core.spec import Spec
from jlsvi.envs.protocol import Outcome
from jlsvi.features import FeatureMap, fourier_basis
from jlsvi.kernels.precision import dot, float64_scope, floats, indices
from jlsvi.kernels.pytree import Module
from jlsvi.kernels.sampling import pick, running_totals, uniform


def _tent_noise(key: Array, dtype: Any) -> Array:
    """A draw from the triangular density on (−1, 1). It leaves the key's stream 0 unused."""
    return uniform(key, dtype, stream=1) - uniform(key, dtype, stream=2)


def _tents(position: Array, count: int) -> Array:
    """`[count, ...]`: tent i is 1 at position i, and 0 from a distance of 1."""
    peaks = indices(count).astype(position.dtype).reshape(-1, *[1] * position.ndim)
    return jnp.maximum(1 - jnp.abs(position[None] - peaks), 0)


class PointMass(Module):
    """See `point_mass`."""

    spec: Spec
    noise: Array

    def reset(self, key: Array) -> tuple[Array, Array]:
        """At rest, between −0.8 and −0.6."""
        position = 0.2 * uniform(key, np.float32) - 0.8
        state = jnp.stack([position, jnp.zeros_like(position)])
        return state, state

    def step(self, state: Array, h: Array, action: Array, key: Array) -> Outcome:
        """Pushes, moves, and pays for the new position."""
        gust = floats(self.noise, np.float32) * _tent_noise(key, np.float32)
        push = jnp.asarray(action - 1, np.float32)
        velocity = jnp.clip(0.9 * state[1] + 0.25 * push + gust, -1, 1)
        position = jnp.clip(state[0] + 0.25 * velocity, -1, 1)
        reward = jnp.maximum(1 - (2 * position - 1) ** 2, 0)
        state = jnp.stack([position, velocity])
        return Outcome(state, state, reward)


def point_mass(horizon: int = 20, *, noise: Any = 0.1, features: Any = None) -> PointMass:
    """A mass on a line, which must travel to 0.5 and brake there. It has no model, so no regret.

    The observation is (position, velocity), each in [−1, 1]. Actions 0, 1 and 2 push left, coast
    and push right. A step pays 1 at position 0.5, falling to nothing at 0 and at 1.

    Args:
        horizon: H.
        noise: The largest random change of the velocity in one step.
        features: By default a Fourier basis with 32 functions for each action.

    Example:
        >>> import jax, jlsvi
        >>> agent = jlsvi.lsvi_ucb(beta=0.3, shared=True)
        >>> out = jlsvi.run(agent, jlsvi.envs.point_mass(), jax.random.key(0), episodes=60)
        >>> bool(jax.device_get(out.returns)[-10:].mean() > 10)
        True
    """
    if features is None:
        features = fourier_basis([-1, -1], [1, 1], size=32)
    spec = Spec(horizon, 3, features, (0, 1), obs=np.zeros(2, np.float32))
    return PointMass(spec, checks.non_negative("noise", noise))


class Interpolated(FeatureMap):
    """Features of x in [0, 1] that run in straight lines between J equally spaced knots."""

    at_knots: Array  # [d, A, J]
    form: Form = eqx.field(default="dense", static=True, kw_only=True)

    def shares(self, x: Array) -> Array:
        """The weight `[J, ...]` of each knot."""
        knots = self.at_knots.shape[-1]
        return _tents(floats(x, self.at_knots.dtype) * (knots - 1), knots)

    @float64_scope()
    def encode(self, h: Array, obs: Array, num_actions: int) -> Array:
        return dot(self.at_knots, self.shares(obs))

    def units(self, dtype: np.dtype) -> Array:
        return column_units(self.at_knots, axis=0)


class ContinuousLinear(Module):
    """See `continuous_linear`. It is its own model, on the start and the quadrature nodes."""

    spec: Spec
    phi: Interpolated
    theta: Array  # [d]
    nodes: int = eqx.field(static=True)

    def reset(self, key: Array) -> tuple[Array, Array]:
        """The middle of the interval."""
        state = jnp.full((), 0.5, np.float32)
        return state, state

    @jax.jit
    @float64_scope()
    def step(self, state: Array, h: Array, action: Array, key: Array) -> Outcome:
        """Picks density i with probability φ_i(x, a), and draws the next state from it."""
        phi = self.phi.encode(h, state, self.spec.num_actions)[:, action]
        chosen = pick(running_totals(phi), uniform(key, phi.dtype))
        state = ((chosen + 1 + _tent_noise(key, phi.dtype)) / (len(phi) + 1)).astype(np.float32)
        return Outcome(state, state, dot(phi, self.theta))

    @property
    def model(self) -> "ContinuousLinear":
        """The expectations that regret is computed from."""
        return self

    @property
    def states(self) -> Array:
        """The start, and then the midpoints of `nodes` equal cells."""
        index = indices(self.nodes + 1).astype(np.float32)
        return jnp.where(index > 0, (index - 0.5) / self.nodes, 0.5)

    @property
    @float64_scope()
    def start(self) -> Array:
        """All weight on the first of `states`."""
        return (indices(self.nodes + 1) == 0).astype(self.theta.dtype)

    def locate(self, obs: Array) -> Array:
        """Every episode starts at the first of `states`."""
        return jnp.zeros((), np.int32)

    @float64_scope()
    def action_values(self, h: Array, values: Array) -> Array:
        """⟨φ, θ + ∫V dμ⟩, `[A, N]`, with the integrals by the midpoint rule."""
        dim, states = len(self.theta), self.states.astype(self.theta.dtype)
        densities = _tents(states[1:] * (dim + 1) - 1, dim)
        weights = self.theta + dot(densities, values[1:]) / jnp.sum(densities, axis=1)
        return dot(dot(weights, self.phi.at_knots), self.phi.shares(states))


def continuous_linear(
    key: Array,
    num_actions: int = 3,
    dim: int = 6,
    horizon: int = 10,
    *,
    knots: int = 5,
    nodes: int = 4096,
    features: Any = None,
) -> ContinuousLinear:
    """A true linear MDP on [0, 1]: P(·|x, a) = Σ φ_i(x, a)·μ_i and r = ⟨φ, θ⟩, from x = 0.5.

    The μ_i are d overlapping triangular densities. φ(x, a) is a random point of the simplex at
    each knot, and runs in a straight line between knots. θ is uniform in [0, 1]^d.

    Args:
        key: Draws φ and θ.
        num_actions: A.
        dim: d.
        horizon: H.
        knots: More of them make φ, and the best action, change faster with x.
        nodes: Points of the quadrature that gives regret. Its cost is in proportion to them.
        features: What the agent is given in place of the true φ.

    Example:
        >>> import jax, jlsvi
        >>> env = jlsvi.envs.continuous_linear(jax.random.key(0))
        >>> out = jlsvi.run(jlsvi.lsvi_ucb(beta=0.3), env, jax.random.key(0), episodes=100)
        >>> regret = jax.device_get(out.regret)
        >>> bool(regret[-10:].sum() < regret[:10].sum() / 4)
        True
    """
    dim, knots = checks.count("dim", dim), checks.count("knots", knots, minimum=2)
    shape = (dim, checks.count("num_actions", num_actions), knots)
    nodes = checks.count("nodes", nodes, minimum=dim + 1)
    checks.room(math.prod(shape), "dim, num_actions or knots")
    checks.room(nodes * max(dim * shape[1], knots), "nodes, dim, num_actions or knots")
    phi_key, theta_key = jax.random.split(checks.key("key", key))
    logits = jax.random.normal(phi_key, shape, np.float32)
    theta = jax.random.uniform(theta_key, (dim,), np.float32)
    with float64_scope():
        # The factor brings φ near the corners of the simplex, so that actions differ.
        phi = Interpolated(jax.nn.softmax(2 * floats(logits), axis=0))
    given = phi if features is None else features
    spec = Spec(horizon, num_actions, given, (0, 1), obs=np.float32(0.5))
    return ContinuousLinear(spec, phi, floats(theta), nodes)
