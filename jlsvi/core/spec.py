"""All that an agent knows of a problem."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jlsvi.core import checks
from jlsvi.core.feature_functions import Function, from_callable, per_action
from jlsvi.core.feature_maps import FeatureMap, OneHot, Sites, Table
from jlsvi.kernels.precision import astype, float64_scope, floats, indices


class Known(eqx.Module):
    """What a model-based agent is told of a finite MDP. LSVI agents never read it."""

    rewards: Array  # [1 or H, A, S], the means
    stationary: bool = eqx.field(static=True)  # whether every step has the same dynamics
    kernels: Array | None = None  # [1 or H, d, A, S, S], if P is a mixture Σθ_j·P_j of them
    norm_bound: Array | None = None  # B ≥ ‖θ‖, given with the kernels


class Spec(eqx.Module):
    """The sizes, features and reward range of a problem.

    Args:
        horizon: Steps in an episode, H.
        num_actions: A.
        features: `None` for one-hot, a table `[S,A,d]` or `[H,S,A,d]`, a function ψ(x) or
            φ(x, a), or a map from `jlsvi.features`.
        reward_range: The lowest and highest reward of one step, before `reward_noise`.
        num_states: S, if observations are the indices of finitely many states.
        obs: An example observation, any pytree of arrays, if they are not.
        max_successors: The most next states that a state and action can have. With one-hot
            features it makes time and memory linear in S.
        reward_noise: The standard deviation of any noise on the rewards. It widens the band
            outside which a reward counts as a fault, and the defaults allow for that much noise.
        high_is_paid: Whether some step is known to pay the top of `reward_range`. The defaults then
            never come to doubt it, however rare it is. `envs.finite` fills it in.
        known: The mean rewards and any kernels, for `ucrl_vtr`. Finite environments fill it in.
        steps_differ: Whether the dynamics or rewards are known to depend on the step. If so, agents
            with `shared=True` are refused.
        allowed: Which actions may be taken: booleans `[S,A]` or `[H,S,A]`, or a function from an
            observation to booleans `[A]`. Only a terminal state may allow none.

    Example:
        >>> import jlsvi
        >>> jlsvi.Spec(20, 2, None, (0, 1), num_states=6).num_states
        6
    """

    horizon: int = eqx.field(static=True)
    num_actions: int = eqx.field(static=True)
    features: FeatureMap
    reward_range: tuple[Array, Array]
    num_states: int | None = eqx.field(static=True)
    obs: Any
    max_successors: int | None = eqx.field(static=True)
    reward_noise: Array
    high_is_paid: Array
    known: Known | None
    steps_differ: bool = eqx.field(static=True)
    allowed: FeatureMap | None  # its code is the mask [A]

    def __init__(
        self,
        horizon: int,
        num_actions: int,
        features: Any,
        reward_range: Any,
        *,
        num_states: int | None = None,
        obs: Any = None,
        max_successors: int | None = None,
        reward_noise: Any = 0.0,
        known: Known | None = None,
        steps_differ: bool = False,
        allowed: Any = None,
        high_is_paid: Any = False,
    ):
        self.known, self.steps_differ = known, bool(steps_differ)
        self.horizon = checks.horizon(horizon)
        self.num_actions = checks.count("num_actions", num_actions)
        self.reward_range = _reward_range(reward_range)
        self.reward_noise = checks.non_negative("reward_noise", reward_noise)
        checks.shape("high_is_paid", high_is_paid, {"one flag": ()})
        self.high_is_paid = jax.device_put(checks.library(high_is_paid).asarray(high_is_paid, bool))
        self.max_successors = (
            None if max_successors is None else checks.count("max_successors", max_successors)
        )
        if num_states is not None:
            num_states = checks.count("num_states", num_states)
        self.features = feature_map(features, self.horizon, num_states, self.num_actions)
        if isinstance(self.features, Table):
            num_states = self.features.by_state.shape[1]
        self.num_states = num_states
        if num_states is None and obs is None:
            raise ValueError("give obs, an example observation, or num_states if they are indices")
        self.obs = jnp.zeros((), np.int32) if num_states else _example(obs)
        jax.eval_shape(lambda: self.features.encode(indices(1)[0], self.obs, self.num_actions))
        self.allowed = None if allowed is None else self._mask(allowed)

    def _mask(self, allowed: Any) -> FeatureMap:
        actions, states = self.num_actions, self.num_states
        if callable(allowed):
            mask = per_action(allowed)
            example = jax.eval_shape(lambda: mask.encode(indices(1)[0], self.obs, actions))
            checks.shape("the result of allowed", example, {"[A]": (actions,)})
            if states is None:
                return mask
            allowed = jax.vmap(allowed)(indices(states))
        if states is None:
            raise ValueError("allowed must be a function of the observation, or give num_states")
        shapes = {"[S,A]": (states, actions), "[H,S,A]": (self.horizon, states, actions)}
        table = (
            checks.joined(allowed)
            if checks.is_traced(allowed)
            else checks.flags("allowed", allowed)
        )
        checks.shape("allowed", table, shapes)
        return Table(jnp.asarray(table, bool).reshape(-1, states, actions), "block")

    @property
    def dtype(self) -> np.dtype:
        """The type of its numbers: float64, unless `jlsvi.astype` has lowered them."""
        return self.reward_noise.dtype

    @property
    @float64_scope()
    def reward_scale(self) -> Array:
        """The span of the rewards and of the 0 that follows an episode's end; 1 if all are 0."""
        low, high = self.reward_range
        span = jnp.maximum(high, 0) - jnp.minimum(low, 0)
        return jnp.where(span > 0, span, 1)

    def knowing(self, known: Known | None) -> "Spec":
        """The same problem, with `known` replaced."""
        return eqx.tree_at(lambda spec: spec.known, self, known, is_leaf=lambda node: node is None)

    def astype(self, dtype: DTypeLike) -> "Spec":
        """With its numbers in `dtype`. Observations and a user's network keep their own types."""
        networks = self.features.arrays if isinstance(self.features, Function) else None
        theirs = (self.obs, self.allowed, networks)
        kept = {id(leaf) for leaf in jax.tree.leaves(theirs)}
        return jax.tree.map(lambda leaf: leaf if id(leaf) in kept else astype(leaf, dtype), self)

    def encode(self, h: Any, obs: Any) -> Array:
        """The feature code of one observation; a user's function runs with their x64 setting."""
        code = self.features.encode(h, obs, self.num_actions)
        return code if self.features.form == "one_hot" else floats(code, self.dtype)

    def all_codes(self, h: Array) -> Any:
        """The codes of all states at step `h`, if they are finitely many."""
        assert isinstance(self.features, OneHot | Table)
        return self.features.all_codes(h)

    def allowed_at(self, h: Any, obs: Any) -> Array | None:
        """The mask `[A]` of one observation, if the problem has masks."""
        if self.allowed is None:
            return None
        return self.allowed.encode(h, obs, self.num_actions).astype(bool)

    def site(self, h: Any, obs: Any) -> Sites:
        """One observation, ready to be valued."""
        return Sites(self.encode(h, obs), or_any(self.allowed_at(h, obs)), obs)

    def all_sites(self, h: Array) -> Sites:
        """All states at step `h`, if they are finitely many."""
        allowed = self.allowed.all_codes(h) if isinstance(self.allowed, Table) else None
        return Sites(self.all_codes(h), or_any(allowed), indices(self.num_states or 0))

    def contains(self, h: Array, obs: Any) -> Array:
        """Whether the step is in range, and the observation too if it is a state index."""
        inside = (h >= 0) & (h < self.horizon)
        return inside & (obs >= 0) & (obs < self.num_states) if self.num_states else inside

    def check_sharing(self) -> None:
        """Refuses `shared=True` where the steps are known to differ."""
        if self.steps_differ:
            raise ValueError(
                "shared=True pools the data of all steps, but this problem's dynamics or rewards "
                "depend on the step; use shared=False"
            )
        for name, table in ("features", self.features), ("allowed", self.allowed):
            if isinstance(table, Table) and not table.stationary:
                raise ValueError(
                    f"shared=True needs the same {name} at every step; leave their axis H out"
                )

    def check_obs(self, name: str, obs: Any, leading: tuple[int, ...], where: Any = True) -> Any:
        """Observations with `leading` axes, as arrays like the example."""
        if self.num_states:
            checks.shape(name, obs, {"state indices": leading})
            return checks.index(name, obs, self.num_states, where)
        parts = [checks.joined(part) for part in self.obs_parts(name, obs)]
        for part, example in zip(parts, jax.tree.leaves(self.obs), strict=True):
            checks.shape(name, part, {"the example's": (*leading, *example.shape)})
        arrays = [part if hasattr(part, "dtype") else jnp.asarray(part) for part in parts]
        return jax.tree.unflatten(jax.tree.structure(self.obs), arrays)

    def obs_parts(self, name: str, obs: Any) -> list:
        """What stands in `obs` for each array of the example observation."""
        structure: Any = jax.tree.structure(self.obs)
        try:
            return structure.flatten_up_to(obs)
        except ValueError:
            raise ValueError(f"{name} must have the example's structure, {structure}") from None


def or_any(allowed: Array | None) -> Array | None:
    """A mask `[A, ...]` in which a terminal state, which may allow no action, allows them all."""
    return None if allowed is None else allowed | ~jnp.any(allowed, axis=0, keepdims=True)


def _example(obs: Any) -> Any:
    """A list of numbers is one array, and not a pytree of scalars."""

    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(np.ndim(x) == 0 for x in jax.tree.leaves(node))

    return jax.tree.map(jnp.asarray, obs, is_leaf=is_numbers)


def _reward_range(pair: Any) -> tuple[Array, Array]:
    bounds = checks.numbers("reward_range", pair)
    checks.shape("reward_range", bounds, {"(low, high)": (2,)})
    if not checks.is_traced(bounds) and bounds[0] > bounds[1]:
        raise ValueError(f"reward_range is ({bounds[0]:g}, {bounds[1]:g}); put the lowest first")
    with float64_scope():
        return floats(bounds[0]), floats(bounds[1])


def feature_map(features: Any, horizon: int, num_states: int | None, actions: int) -> FeatureMap:
    """A map from any form of `features`. With finitely many states it is tabulated."""
    if features is None or isinstance(features, OneHot):
        if num_states is None:
            raise ValueError("one-hot features need num_states; give it, or give features")
        return OneHot()
    if not isinstance(features, FeatureMap):
        if not callable(features):
            return _table(checks.numbers("features", features), horizon, num_states, actions)
        features = from_callable(features)
    if isinstance(features, Table):
        tables, states, *code = features.by_state.shape
        fits = (
            tables in (1, horizon) and num_states in (None, states) and code[1:] in ([], [actions])
        )
        if not fits:
            raise ValueError("features is the Table of a problem with other sizes; give [S,A,d]")
    if num_states is None or isinstance(features, Table):
        return features
    codes = jax.vmap(lambda h, state: features.encode(h, state, actions), (None, 0))
    steps = indices(1 if features.stationary else horizon)
    with_steps = jax.vmap(codes, (0, None))(steps, indices(num_states))
    return Table(floats(checks.numbers("features", with_steps)), features.form)


@float64_scope()
def _table(table: Any, horizon: int, num_states: int | None, num_actions: int) -> Table:
    states = num_states or (table.shape[-3] if table.ndim > 2 else 1)
    one_step = (states, num_actions, max(table.shape[-1] if table.ndim > 2 else 1, 1))
    checks.shape("features", table, {"[S,A,d]": one_step, "[H,S,A,d]": (horizon, *one_step)})
    return Table(floats(table.reshape(-1, *one_step).swapaxes(-1, -2)), "dense")
