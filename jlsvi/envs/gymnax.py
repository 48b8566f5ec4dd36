"""Any gymnax environment with discrete actions."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.core import checks
from jlsvi.core.spec import Spec
from jlsvi.envs.gymnax_facts import facts_of
from jlsvi.envs.gymnax_simulator import Simulator, resolve
from jlsvi.envs.protocol import Outcome
from jlsvi.features import FeatureMap, fourier_basis, random_fourier
from jlsvi.kernels.precision import float64_scope
from jlsvi.kernels.pytree import Module
from jlsvi.kernels.sampling import uniform

# Spaces write "unbounded" as infinity, or as the largest float32.
UNBOUNDED = 1e30
# Random steps from which the sizes of observations are taken.
PROBE_STEPS = 2048
# Past this many entries, a small Fourier basis holds too few functions of each.
MAX_FOURIER_ENTRIES = 8


class Gymnax(Module):
    """See `from_gymnax`."""

    spec: Spec
    simulator: Simulator

    def reset(self, key: Array) -> tuple[Any, Any]:
        """The first state and observation."""
        return self.simulator.reset(key)

    def step(self, state: Any, h: Array, action: Array, key: Array) -> Outcome:
        """One step. gymnax counts steps by itself."""
        outcome = self.simulator.step(state, action, key)
        # An episode that is cut short earns nothing in its remaining steps.
        is_cut_short = jnp.logical_and(outcome.truncated, h + 1 < self.spec.horizon)
        return outcome._replace(terminated=jnp.logical_or(outcome.terminated, is_cut_short))


def from_gymnax(
    id_or_env: Any,
    horizon: int | None = None,
    *,
    features: Any = None,
    reward_range: Any = None,
    params: Any = None,
    **options: Any,
) -> Gymnax:
    """A gymnax environment with discrete actions. It has no model, so runs have no regret.

    Most of these problems do not depend on the step, and want an agent with `shared=True`.

    Args:
        id_or_env: A name for `gymnax.make`, an environment, or the pair that `make` returns.
            One given by name runs with x64 off, and an object with the program's setting.
        horizon: H, which is lowered to the environment's time limit if that comes first. By
            default, the length of the longest episode.
        features: As for `Spec`. By default one-hot for discrete observations, a Fourier basis for
            up to 8 numbers, and random Fourier features for more.
        reward_range: The lowest and highest reward of one step. It is known for most of gymnax's
            own environments, and must be given for the rest.
        params: The environment's parameters, if not its defaults.
        **options: Single parameters, such as `max_steps_in_episode=40`, and with a name also the
            arguments of `gymnax.make`, such as `size=20`.

    Example:
        >>> import jlsvi
        >>> env = jlsvi.envs.from_gymnax("CartPole-v1", horizon=200)
        >>> env.spec.num_actions, env.spec.obs.shape
        (2, (4,))
    """
    spaces = checks.extra("gymnax").environments.spaces
    env, params = resolve(id_or_env, params, options)
    simulator = Simulator(env, params, x64_off=isinstance(id_or_env, str))
    with simulator.scope():
        actions = env.action_space(simulator.params)
        observations = env.observation_space(simulator.params)
    if not isinstance(actions, spaces.Discrete):
        raise ValueError(
            f"{env.name} has continuous or compound actions, but LSVI takes a maximum over "
            "finitely many; wrap it so that its action space is Discrete"
        )
    simulator.require_one_kind_of_observation()
    horizon = _horizon(horizon, simulator, params)
    if reward_range is None:
        reward_range = _known_reward_range(env, simulator.params)
    if isinstance(observations, spaces.Discrete):
        seen = {"num_states": observations.n}
    else:
        seen = {"obs": simulator.reset(jax.random.key(0))[1]}
        if features is None:
            features = _default_features(observations, _random_play(simulator, int(actions.n)))
    steps_differ = facts_of(env).steps_differ
    spec = Spec(horizon, actions.n, features, reward_range, steps_differ=steps_differ, **seen)
    return Gymnax(spec, simulator)


def _horizon(given: int | None, simulator: Simulator, params: Any) -> int:
    """`params` are as the user gave them, since under `jit` the simulator's are all traced."""
    length_of = facts_of(simulator.env).length
    length = _steps(length_of and length_of(simulator.env, params))
    limit = _steps(params.max_steps_in_episode if simulator.keeps_time_limit() else None)
    if given is None and min(length, limit) == math.inf:
        raise ValueError("the length of this environment's episodes is not known; give horizon")
    horizon = min(length, limit) if given is None else checks.count("horizon", given)
    return checks.horizon(horizon if length <= limit else min(horizon, limit))


def _steps(count: Any) -> Any:
    """A number of steps, or infinity if it is not known."""
    is_known = count is not None and not checks.is_traced(count) and np.isfinite(count)
    return math.ceil(float(count)) if is_known else math.inf


def _known_reward_range(env: Any, params: Any) -> tuple[Any, Any]:
    paid, noiseless = facts_of(env).rewards, getattr(params, "deterministic", True)
    if paid is None or not (checks.is_traced(noiseless) or noiseless):
        raise ValueError(
            f"the rewards of {type(env).__name__} are not known; give reward_range=(low, high), "
            "the lowest and highest reward of one step"
        )
    rewards = checks.numbers("rewards", paid(env, params))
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


def _stated_bounds(space: Any) -> tuple[Any, Any]:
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
        stated = _stated_bounds(_subspace(space, path))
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
