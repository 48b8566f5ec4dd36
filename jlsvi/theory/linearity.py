"""How far a finite MDP is from being linear in its features."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jlsvi.core import checks
from jlsvi.core.spec import Spec
from jlsvi.envs import FiniteMDP
from jlsvi.features import Table
from jlsvi.kernels.batching import at_step
from jlsvi.kernels.precision import dot, float64_scope, indices
from jlsvi.running.regret import model_of

# How many next states' columns of P are fitted at once; no S × S table is formed.
COLUMNS = 64


class Misspecification(NamedTuple):
    """The errors of the least-squares fits r ≈ ⟨φ, θ⟩ and P ≈ ⟨φ, μ⟩, at their worst h, x and a.

    Example:
        >>> import jlsvi
        >>> jlsvi.theory.misspecification(jlsvi.envs.river_swim()).is_linear
        True
    """

    transitions: Any  # Σ |P(x'|x, a) − ⟨φ, μ(x')⟩| over x'
    rewards: Any  # |r − ⟨φ, θ⟩|, as a share of the span of the rewards
    feature_norm: Any  # the theorem assumes ‖φ‖ ≤ 1,
    theta_norm: Any  # ‖θ‖ ≤ √d,
    mu_norm: Any  # and ‖Σ |μ(x')|‖ ≤ √d

    @property
    def zeta(self) -> Any:
        """The misspecification: the larger of the two errors."""
        return max(self.transitions, self.rewards)

    @property
    def is_linear(self) -> Any:
        """Whether both errors are no more than the rounding of tables typed to six digits."""
        tolerance = checks.PROBABILITY_TOLERANCE
        return (self.transitions <= tolerance) & (self.rewards <= tolerance)


class Span(NamedTuple):
    """The tables `[A, S]` that ⟨w, φ⟩ can express. T is H, or 1 if features ignore the step."""

    basis: Array  # [T, N, r], orthonormal or zero columns; N is A·S, or S for each action's block
    to_weights: Array  # [T, r, p]
    allowed: Array | None  # [T, A, S]; other entries of a table count as 0

    @classmethod
    def of(cls, features: Table, allowed: Array | None) -> "Span":
        """By the singular value decomposition of the feature table."""
        table = features.by_feature
        if allowed is not None:
            if features.form == "block":  # the actions no longer have the same states
                each = jnp.eye(allowed.shape[1], dtype=table.dtype)[None, :, None, :, None]
                table = (each * table[:, None, :, None]).reshape(len(table), -1, *allowed.shape[1:])
            table = table * allowed[:, None]
        table = table.reshape(*table.shape[:2], -1)
        left, sizes, right = jnp.linalg.svd(table, full_matrices=False)
        counts = sizes > max(table.shape[1:]) * jnp.finfo(table.dtype).eps * sizes[:, :1]
        inverses = jnp.where(counts, 1 / sizes, 0)[..., None]
        return cls(
            jnp.where(counts[:, None], right.swapaxes(1, 2), 0),
            inverses * left.swapaxes(1, 2),
            allowed,
        )

    def fit(self, h: Array, table: Array) -> tuple[Array, Array]:
        """The shortest least-squares weights of a table, and what they leave of it."""
        basis, table = at_step(self.basis, h), _only(self.allowed, h, table)
        coordinates = dot(table.reshape(-1, len(basis)), basis)
        residual = table - dot(coordinates, basis, (1, 1)).reshape(table.shape)
        return dot(coordinates, at_step(self.to_weights, h)), residual


class Everything(NamedTuple):
    """The span of one-hot features."""

    allowed: Array | None

    def fit(self, h: Array, table: Array) -> tuple[Array, Array]:
        """A table is its own weights."""
        return _only(self.allowed, h, table), jnp.zeros_like(table)


def _only(allowed: Array | None, h: Array, table: Array) -> Array:
    return table if allowed is None else jnp.where(at_step(allowed, h), table, 0)


def span_of(model: FiniteMDP) -> Span | Everything:
    """The span of the model's features."""
    features, allowed = model.spec.features, getattr(model.spec.allowed, "by_feature", None)
    return Span.of(features, allowed) if isinstance(features, Table) else Everything(allowed)


def finite_model(env: Any) -> FiniteMDP:
    """The tables of an environment whose observations are state indices."""
    model = model_of(env)
    if not isinstance(model, FiniteMDP) or not env.spec.num_states:
        raise ValueError(
            "env has no finite model to compute expectations from; "
            "use an environment with tables, such as one from jlsvi.envs.finite"
        )
    return model


def _distinct_steps(spec: Spec) -> int:
    """1 if dynamics and features are the same at every step, and else H."""
    same_features = all(x is None or x.stationary for x in (spec.features, spec.allowed))
    return 1 if same_features and spec.known and spec.known.stationary else spec.horizon


def length(weights: Array) -> Array:
    """The Euclidean length of weights of any shape."""
    return jnp.sqrt(jnp.sum(weights**2))


def measure_fit(model: FiniteMDP, span: Span | Everything) -> Misspecification:
    """`misspecification` as arrays, for use while tracing."""
    spec, states = model.spec, model.states

    def columns(h: Array, first: Array) -> tuple[Array, Array]:
        next_states = first + indices(min(COLUMNS, len(states)))
        units = (next_states[:, None] == states[None, :]).astype(spec.dtype)
        mu, residual = jax.vmap(lambda unit: span.fit(h, model.dynamics.expect(h, unit)))(units)
        return jnp.sum(jnp.abs(mu), axis=0), jnp.sum(jnp.abs(residual), axis=0)

    def fit_transitions(h: Array) -> tuple[Array, Array]:
        if isinstance(span, Everything):  # μ is P itself, so the rows' totals are enough
            totals = model.dynamics.expect(h, jnp.ones_like(model.start))
            return length(span.fit(h, totals)[0]), jnp.zeros((), spec.dtype)

        def add(sums: tuple, first: Array) -> tuple[tuple, None]:
            return jax.tree.map(jnp.add, sums, columns(h, first)), None

        zeros = span.fit(h, jnp.zeros_like(model.mean_rewards[0]))
        (mu, residual), _ = lax.scan(add, zeros, states[::COLUMNS])
        return length(mu), jnp.max(residual)

    def fit_rewards(h: Array) -> tuple[Array, Array]:
        theta, residual = span.fit(h, at_step(model.mean_rewards, h))
        return length(theta), jnp.max(jnp.abs(residual)) / spec.reward_scale

    mu_norm, transitions = lax.map(fit_transitions, indices(_distinct_steps(spec)))
    theta_norm, rewards = jax.vmap(fit_rewards)(indices(spec.horizon))
    feature_norm = jnp.ones((), spec.dtype)
    if isinstance(spec.features, Table):
        feature_norm = jnp.sqrt(jnp.sum(spec.features.by_feature**2, axis=1))
    return Misspecification(
        *map(jnp.max, (transitions, rewards, feature_norm, theta_norm, mu_norm))
    )


@jax.jit
@float64_scope()
def _measure(model: FiniteMDP) -> Misspecification:
    return measure_fit(model, span_of(model))


def misspecification(env: Any) -> Misspecification:
    """Tests whether a finite MDP is linear in its features, and says by how much it is not.

    At each step, the rewards and each next state's probability are fitted by least squares over
    all states and actions. `zeta` is the worst error of those fits. It is zero exactly for a linear
    MDP, and otherwise at least the error of the best possible θ and μ. It takes O(S²Ad) time for
    each step that has tables of its own, and O(SAd) memory.

    Example:
        >>> import jax, jlsvi, numpy as np
        >>> jlsvi.theory.misspecification(jlsvi.envs.random_linear(jax.random.key(0))).is_linear
        True
        >>> blind = jlsvi.envs.river_swim(features=np.ones((6, 2, 1)))
        >>> round(jlsvi.theory.misspecification(blind).zeta, 2)
        1.67
    """
    return Misspecification(*map(float, _measure(finite_model(env))))
