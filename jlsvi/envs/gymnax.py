"""Any gymnax environment with discrete actions."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi import checks
from jlsvi.envs.protocol import Outcome
from jlsvi.features import FeatureMap, fourier_basis, random_fourier
from jlsvi.precision import float64_scope
from jlsvi.pytree import Module
from jlsvi.sampling import uniform
from jlsvi.spec import Spec

# Spaces write "unbounded" as infinity, or as the largest float32.
UNBOUNDED = 1e30
# Random steps from which the sizes of observations are taken.
PROBE_STEPS = 2048
# Past this many entries, a small Fourier basis holds too few functions of each.
MAX_FOURIER_ENTRIES = 8

# The rewards that one step can pay, from the environment and its parameters. The range is their
# span. Where there is no bound, or several hits can add up in a step, there is no entry.
_REWARDS: dict[str, Callable[[Any, Any], Any]] = {
    "CartPole": lambda env, p: (0, 1),
    "MountainCar": lambda env, p: (-1, 0),
    "Acrobot": lambda env, p: (-1, 0),
    "Catch": lambda env, p: (-1, 1),
    "DeepSea": lambda env, p: (0, 1, -p.unscaled_move_cost / env.size),
    "DiscountingChain": lambda env, p: (0, 1, p.optimal_return),
    "MemoryChain": lambda env, p: (-1, 1),
    "MNISTBandit": lambda env, p: (-1, 1),
    "SimpleBandit": lambda env, p: (0, 1),
    "UmbrellaChain": lambda env, p: (-1, 1),
    "BernoulliBandit": lambda env, p: (0, 1),
    "FourRooms": lambda env, p: (0, 1),
    "FrozenLake": lambda env, p: tuple(env.reward_schedule),
    "MetaMaze": lambda env, p: (0, p.reward, p.punishment, p.reward + p.punishment),
    "Pong": lambda env, p: (0, 1),
    "Snake": lambda env, p: [p.reward_step + x for x in (0, p.reward_apple, p.reward_death)],
    "MinBreakout": lambda env, p: (0, 1),
    "MinFreeway": lambda env, p: (0, 1),
}


class Simulator(eqx.Module):
    """A gymnax environment and its parameters, which are leaves and so can be batched."""

    params: Any
    env: Any = eqx.field(static=True)
    # Several of gymnax's own environments fail with x64 on, and the rest draw other numbers.
    x64_off: bool = eqx.field(static=True)

    def __init__(self, id_or_env: Any, params: Any):
        env, paired, self.x64_off = id_or_env, None, isinstance(id_or_env, str)
        if isinstance(env, str):
            env = _make(env)
        elif isinstance(env, tuple) and len(env) == 2:
            env, paired = env
        if isinstance(env, type) or not hasattr(env, "default_params"):
            raise ValueError(f"id_or_env must be a gymnax environment or its name, not {env!r}")
        self.env = env
        with self.scope():
            params = next(x for x in (params, paired, env.default_params) if x is not None)
            self.params = jax.tree.map(jnp.asarray, params)

    def scope(self) -> contextlib.AbstractContextManager:
        """The x64 setting for every call into the environment."""
        return jax.enable_x64(False) if self.x64_off else contextlib.nullcontext()

    def reset(self, key: Array) -> tuple[Any, Any]:
        """The first state and observation."""
        with self.scope():
            obs, state = self.env.reset(key, self.params)
            # A scan would widen weakly typed leaves by its own x64 setting.
            return jax.tree.map(lambda x: jnp.asarray(x, jax.typeof(x).dtype), (state, obs))

    def step(self, state: Any, action: Array, key: Array) -> Outcome:
        """One step, with the true next observation where gymnax returns one from after a reset."""
        with self.scope():
            action = jnp.asarray(action, self.env.action_space(self.params).dtype)
            _, state, *results, info = self.env.step(key, state, action, self.params)
        return Outcome(state, info["final_observation"], *results)


class Gymnax(Module):
    """See `from_gymnax`."""

    spec: Spec
    simulator: Simulator

    def reset(self, key: Array) -> tuple[Any, Any]:
        """The first state and observation."""
        return self.simulator.reset(key)

    def step(self, state: Any, h: Array, action: Array, key: Array) -> Outcome:
        """One step. gymnax counts steps by itself."""
        return self.simulator.step(state, action, key)


def from_gymnax(
    id_or_env: Any,
    horizon: int,
    *,
    features: Any = None,
    reward_range: Any = None,
    params: Any = None,
) -> Gymnax:
    """A gymnax environment with discrete actions. It has no model, so runs have no regret.

    An episode ends at termination, at the environment's own time limit, or after `horizon` steps.
    Most of these problems do not depend on the step, and want an agent with `shared=True`.

    Args:
        id_or_env: A name for `gymnax.make`, an environment, or the pair that `make` returns.
            One given by name runs with x64 off, and an object with the program's setting.
        horizon: H.
        features: As for `Spec`. By default one-hot for discrete observations, a Fourier basis for
            up to 8 numbers, and random Fourier features for more.
        reward_range: The lowest and highest reward of one step. It is known for most of gymnax's
            own environments, and must be given for the rest.
        params: The environment's parameters, if not its defaults.

    Example:
        >>> import jlsvi
        >>> env = jlsvi.envs.from_gymnax("CartPole-v1", horizon=200)
        >>> env.spec.num_actions, env.spec.obs.shape
        (2, (4,))
    """
    spaces = checks.extra("gymnax").environments.spaces
    horizon = checks.count("horizon", horizon)
    simulator = Simulator(id_or_env, params)
    env, params = simulator.env, simulator.params
    with simulator.scope():
        actions, observations = env.action_space(params), env.observation_space(params)
    if not isinstance(actions, spaces.Discrete):
        raise ValueError(
            f"{env.name} has continuous or compound actions, but LSVI takes a maximum over "
            "finitely many; wrap it so that its action space is Discrete"
        )
    if reward_range is None:
        reward_range = _known_reward_range(env, params)
    if isinstance(observations, spaces.Discrete):
        spec = Spec(horizon, actions.n, features, reward_range, num_states=observations.n)
        return Gymnax(spec, simulator)
    if features is None:
        features = _default_features(observations, _random_play(simulator, int(actions.n)))
    _, obs = simulator.reset(jax.random.key(0))
    return Gymnax(Spec(horizon, actions.n, features, reward_range, obs=obs), simulator)


@functools.cache
def _make(name: str) -> Any:
    """One object for each name, since JAX compiles anew for each object."""
    gymnax = checks.extra("gymnax")
    checks.choice("gymnax environment", name, gymnax.registered_envs)
    with jax.enable_x64(False), jax.ensure_compile_time_eval():
        return gymnax.make(name)[0]


def _known_reward_range(env: Any, params: Any) -> tuple[Any, Any]:
    # A subclass or a wrapper may pay anything, so only gymnax's own classes are looked up.
    kind = type(env)
    known = kind.__module__.startswith("gymnax.") and kind.__name__ in _REWARDS
    noiseless = getattr(params, "deterministic", True)
    if not known or not (checks.is_traced(noiseless) or noiseless):
        raise ValueError(
            f"the rewards of {kind.__name__} are not known; give reward_range=(low, high), "
            "the lowest and highest reward of one step"
        )
    rewards = checks.numbers("rewards", _REWARDS[kind.__name__](env, params))
    xp = checks.library(rewards)
    with float64_scope():
        return xp.min(rewards), xp.max(rewards)


@functools.partial(jax.jit, static_argnums=1)
def _random_play(simulator: Simulator, num_actions: int) -> Any:
    """The observations `[PROBE_STEPS, ...]` that a random policy reaches, from a fixed key."""

    def one_step(state: Any, key: Array) -> tuple[Any, Any]:
        action = (num_actions * uniform(key, np.float32)).astype(np.int32)
        return simulator.step(state, action, key)[:2]

    keys = jax.random.split(jax.random.key(0), PROBE_STEPS + 1)
    return lax.scan(one_step, simulator.reset(keys[0])[0], keys[1:])[1]


def _stated_bounds(space: Any, part: Any) -> tuple[Any, Any]:
    """The bounds that a space states for a leaf of its observations."""
    if hasattr(space, "n"):
        return 0, space.n - 1
    return getattr(space, "low", -np.inf), getattr(space, "high", np.inf)


def _subspace(space: Any, path: tuple) -> Any:
    """The space of the leaf at `path`, or `None` if the space does not describe it."""
    for entry in path:
        name = getattr(entry, "key", getattr(entry, "idx", getattr(entry, "name", None)))
        try:
            space = space.spaces[name]
        except (AttributeError, LookupError, TypeError):
            return None
    return space


def _default_features(space: Any, seen: Any) -> FeatureMap:
    """Features scaled to the space's bounds, and to random play where it states none."""
    xp, lows, highs, columns = jnp if checks.is_traced(seen) else np, [], [], []
    for path, values in jax.tree.leaves_with_path(seen):
        values = xp.asarray(values, np.float32)
        stated = _stated_bounds(_subspace(space, path), values)
        low, high = (xp.broadcast_to(xp.asarray(x, np.float32), values.shape[1:]) for x in stated)
        lows.append(low.reshape(-1))
        highs.append(high.reshape(-1))
        columns.append(values.reshape(PROBE_STEPS, -1))
    low, high, values = xp.concatenate(lows), xp.concatenate(highs), xp.concatenate(columns, 1)
    middle, reach = values.mean(0), 4 * values.std(0)
    # Stated bounds are widened to what was seen, since some spaces state them wrongly.
    low = xp.minimum(xp.where(low > -UNBOUNDED, low, middle - reach), values.min(0))
    high = xp.maximum(xp.where(high < UNBOUNDED, high, middle + reach), values.max(0))
    high = xp.where(high > low, high, low + xp.maximum(1, xp.abs(low)))
    if len(low) <= MAX_FOURIER_ENTRIES:
        # 2ⁿ is about enough for every combination of the n entries.
        return fourier_basis(low, high, size=min(max(2 ** len(low), 32), 128), decay=1.5)
    spread = xp.sqrt(xp.sum(values.var(0) / (high - low) ** 2))
    return random_fourier(jax.random.key(0), (high - low) * xp.where(spread > 0, spread, 1), 128)
