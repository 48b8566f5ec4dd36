"""Builds a finite MDP from a user's tables."""

import inspect
import os
import zipfile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi import checks
from jlsvi.envs.dynamics import Listed
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.precision import float64_scope, floats
from jlsvi.spec import Spec

# Up to this many states, dense tables are as fast as lists of successors.
SMALL = 32


@float64_scope()
def finite(
    transitions: Any,
    rewards: Any,
    horizon: int,
    *,
    features: Any = None,
    start: Any = 0,
    transition_rewards: Any = None,
    reward_noise: Any = None,
    terminal: Any = None,
    reward_range: Any = None,
    max_successors: int | None = None,
) -> FiniteMDP:
    """An episodic MDP with S states and A actions. It works under `jit` and `vmap`.

    Args:
        transitions: Probabilities `[S,A,S]` or `[H,S,A,S]`.
        rewards: `[S,A]` or `[H,S,A]`.
        horizon: H.
        features: `[S,A,d]` or `[H,S,A,d]`, a feature map, or `None` for one-hot features.
        start: The first state, or its distribution `[S]`.
        transition_rewards: Paid on top of `rewards`, by next state: `[S]`, `[S,A,S]` or
            `[H,S,A,S]`.
        reward_noise: The standard deviation of Gaussian noise on each reward: a number, `[S,A]`
            or `[H,S,A]`. Agents see sampled rewards, and regret uses their means.
        terminal: The states that end an episode when it enters them: booleans `[S]`, or a list of
            indices. Their own rows of `transitions` may be all zero.
        reward_range: The lowest and highest reward before noise. By default, those of the tables.
        max_successors: The most next states of any state and action. It fixes shapes, so give it
            to keep traced tables sparse, or to stack MDPs of different sparsity. By default it is
            S for small or traced tables, and else the count found, rounded up to a power of 4.

    Example:
        >>> import jlsvi
        >>> stay_or_swap = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
        >>> env = jlsvi.envs.finite(stay_or_swap, [[0, 0], [1, 0]], horizon=5)
        >>> float(jlsvi.optimal_value(env))
        4.0
    """
    horizon = checks.count("horizon", horizon)
    transitions = checks.numbers("transitions", transitions)
    if transitions.ndim not in (3, 4) or not transitions.size:
        raise ValueError(f"transitions has shape {transitions.shape}; give [S,A,S] or [H,S,A,S]")
    states, actions = transitions.shape[-3:-1]
    by_action = {"[S,A]": (states, actions), "[H,S,A]": (horizon, states, actions)}
    by_outcome = {f"{name[:-1]},S]": (*shape, states) for name, shape in by_action.items()}

    def table(name: str, values: Any, shapes: dict[str, tuple[int, ...]], *tail: int) -> Any:
        values = checks.numbers(name, values)
        checks.shape(name, values, shapes)
        steps = horizon if values.ndim == 3 + len(tail) else 1
        return checks.library(values).broadcast_to(values, (steps, states, actions, *tail))

    checks.shape("transitions", transitions, by_outcome)
    is_terminal = terminal_mask(terminal, states)
    xp = checks.library(transitions, is_terminal)
    unused = is_terminal[None, :, None, None] & (transitions == 0).all(-1, keepdims=True).reshape(
        -1, states, actions, 1
    )
    filled = xp.where(unused.reshape(*transitions.shape[:-1], 1), np.arange(states) == 0, 0)
    transitions = checks.distribution("transitions", transitions + filled)
    transitions = transitions.reshape(-1, states, actions, states)
    paid = table("rewards", rewards, by_action)[..., None]
    if transition_rewards is not None:
        shapes = {"[S]": (states,), **by_outcome}
        paid = paid + table("transition_rewards", transition_rewards, shapes, states)
    noise = None
    if reward_noise is not None:
        noise = table("reward_noise", reward_noise, {"a number": (), **by_action})
        if not checks.is_traced(noise):
            checks.require("reward_noise", noise.min(), noise.min() >= 0, "zero or more")
    start = start_distribution(start, states)
    if not checks.is_traced(start, is_terminal) and start[is_terminal].any():
        raise ValueError("start includes a terminal state; start only where an episode can go on")

    next_states, ends = None, is_terminal.reshape(1, 1, 1, states)
    slots = _slots(transitions, max_successors)
    if slots < states:
        xp = checks.library(transitions, paid, is_terminal)
        next_states = xp.argsort(transitions == 0, axis=-1, stable=True)[..., :slots]
        overflows = xp.sum(transitions > 0, axis=-1, keepdims=True) > slots
        kept = xp.take_along_axis(transitions, next_states, -1)
        transitions, ends = xp.where(overflows, np.nan, kept), xp.asarray(is_terminal)[next_states]
        if paid.shape[-1] > 1:
            paid = xp.take_along_axis(paid, next_states, -1)
        paid = xp.where(overflows.any(), np.nan, paid)
    counts = ~is_terminal.reshape(1, states, 1, 1)
    return from_outcomes(
        transitions,
        next_states,
        paid,
        ends,
        horizon,
        start,
        features=features,
        noise=noise,
        reward_range=reward_range,
        reachable=counts,
    )


@float64_scope()
def from_outcomes(
    probabilities: Any,
    next_states: Any,
    rewards: Any,
    ends: Any,
    horizon: int,
    start: Any,
    *,
    features: Any = None,
    noise: Any = None,
    reward_range: Any = None,
    reachable: Any = True,
) -> FiniteMDP:
    """A finite MDP from checked lists of m outcomes, `[T,S,A,m]`, where T is 1 or H.

    Args:
        probabilities: Of each outcome.
        next_states: Where each leads, or `None` if outcome i is state i.
        rewards: What each pays; the last axis may be 1.
        ends: Whether each ends the episode; any axis may be 1.
        horizon: H.
        start: The distribution `[S]` of the first state.
        features: As for `finite`.
        noise: `[T,S,A]`.
        reward_range: As for `finite`.
        reachable: False for the states whose rewards are never paid.
    """
    _, states, actions, slots = probabilities.shape
    xp = checks.library(probabilities, rewards, reachable)
    possible = (probabilities > 0) & reachable
    low = xp.min(xp.where(possible, rewards, np.inf))
    high = xp.max(xp.where(possible, rewards, -np.inf))
    spec = Spec(
        horizon,
        actions,
        features,
        (low, high) if reward_range is None else reward_range,
        num_states=states,
        max_successors=slots,
        reward_noise=0.0 if noise is None else noise.max(),
    )
    if not checks.is_traced(low, spec.reward_range):
        margin = checks.PROBABILITY_TOLERANCE * spec.reward_scale
        if low < spec.reward_range[0] - margin or high > spec.reward_range[1] + margin:
            raise ValueError(f"reward_range must cover the rewards, from {low:g} to {high:g}")
    next_states = None if next_states is None else next_states.astype(np.int32)
    tables = (floats(probabilities), next_states, floats(rewards), ends, noise)
    return _assemble(spec, floats(start), *tables)


@jax.jit
def _assemble(spec: Spec, start: Array, *tables: Any) -> FiniteMDP:
    probabilities, next_states, rewards, ends, noise = tables
    is_fixed = rewards.shape[-1] == 1
    means = rewards[..., 0] if is_fixed else jnp.sum(probabilities * rewards, axis=-1)
    dynamics = Listed(probabilities, next_states, None if is_fixed else rewards, ends)
    noise = None if noise is None else noise.swapaxes(1, 2)
    return FiniteMDP(spec, dynamics, means.swapaxes(1, 2), start, noise)


def start_distribution(start: Any, states: int) -> Any:
    """`[S]`, from a state or a distribution."""
    start = checks.numbers("start", start)
    checks.shape("start", start, {"a state": (), "[S]": (states,)})
    if start.ndim:
        return checks.distribution("start", start)
    if not checks.is_traced(start):
        checks.index("start", start, states)
    return (start == np.arange(states)).astype(np.float64)


def terminal_mask(terminal: Any, states: int) -> Any:
    """Booleans `[S]`, from booleans, state indices or `None`."""
    xp = checks.library(terminal)
    terminal = xp.asarray([] if terminal is None else terminal)
    if terminal.dtype == bool:
        checks.shape("terminal", terminal, {"[S]": (states,)})
        return terminal
    if terminal.ndim > 1:
        raise ValueError(f"terminal has shape {terminal.shape}; give booleans [S] or state indices")
    # As indices, a vector of S zeros and ones could only be a mistake, or every state.
    if xp is np and terminal.shape == (states,) and states > 1 and np.isin(terminal, (0, 1)).all():
        return terminal == 1
    if xp is jnp and terminal.shape == (states,):
        return terminal != 0
    return xp.isin(np.arange(states), checks.index("terminal", terminal, states))


def _slots(transitions: Any, max_successors: int | None) -> int:
    """How many outcomes to list for each state and action."""
    states = transitions.shape[-1]
    found = None if checks.is_traced(transitions) else int((transitions > 0).sum(-1).max())
    if max_successors is not None:
        if checks.count("max_successors", max_successors) < (found or 0):
            raise ValueError(f"max_successors is {max_successors}; the transitions need {found}")
        return min(int(max_successors), states)
    if found is None or states <= SMALL:
        return states
    # Rounded up, so that similar MDPs have one shape and share a compiled program.
    slots = 4
    while slots < found:
        slots *= 4
    return slots if 4 * slots <= states else states


def from_npz(path: str | os.PathLike, horizon: int | None = None) -> FiniteMDP:
    """A finite MDP from a `.npz` file that holds the arguments of `finite` under their names.

    Args:
        path: The file. Pickled arrays are refused, since loading one can run code.
        horizon: Replaces the file's own.
    """
    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is not a .npz file; save it with numpy.savez")
        file.seek(0)
        arguments = {}
        with np.load(file, allow_pickle=False) as archive:
            for name in archive.files:
                checks.choice(f"array in {path}:", name, list(inspect.signature(finite).parameters))
                try:
                    arguments[name] = archive[name]
                except (ValueError, zipfile.BadZipFile) as error:
                    raise ValueError(
                        f"{name} in {path} is pickled or damaged ({error}); "
                        "save it as a plain numeric array, or leave it out"
                    ) from None
    if horizon is not None:
        arguments["horizon"] = horizon
    for name in ("transitions", "rewards", "horizon"):
        if name not in arguments:
            raise ValueError(f"{path} has no {name}; add it with numpy.savez(..., {name}=...)")
    for name in {"horizon", "max_successors"} & arguments.keys():
        size = checks.numbers(name, arguments[name])
        if size.size == 1:
            arguments[name] = int(size.item()) if size.item().is_integer() else size.item()
    return finite(**arguments)
