"""Builds a finite MDP from a user's tables."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.core.spec import Spec
from jlsvi.envs import masks, sparse
from jlsvi.envs.dynamics import Listed
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.envs.transitions import is_seen_to_vary, outcomes, read
from jlsvi.kernels.precision import float64_scope, floats


@float64_scope()
def finite(
    transitions: Any,
    rewards: Any,
    horizon: int,
    *,
    layout: str = "SAS",
    features: Any = None,
    start: Any = 0,
    transition_rewards: Any = None,
    reward_noise: Any = None,
    terminal: Any = None,
    reward_range: Any = None,
    max_successors: int | None = None,
    steps_differ: bool = False,
    allowed: Any = None,
) -> FiniteMDP:
    """An episodic MDP with S states and A actions. It works under `jit` and `vmap`.

    Args:
        transitions: Probabilities `[S,A,S]` or `[H,S,A,S]`, or a list of SciPy sparse matrices
            `[S,S]`, one for each action, which stay sparse.
        rewards: `[S,A]` or `[H,S,A]`. −inf means that the action is not allowed.
        horizon: H.
        layout: `"ASS"` reads dense `transitions` and `transition_rewards` as `[A,S,S]` or
            `[H,A,S,S]`, as the MDP toolboxes store them. It is never guessed: where S = A and both
            would fit, the state is taken to come first.
        features: `[S,A,d]` or `[H,S,A,d]`, a feature map, or `None` for one-hot features.
        start: The first state, or its distribution `[S]`.
        transition_rewards: Paid on top of `rewards`, by next state: `[S]`, or in any form of
            `transitions`.
        reward_noise: The standard deviation of Gaussian noise on each reward: a number, `[S,A]`
            or `[H,S,A]`. Agents see sampled rewards, and regret uses their means.
        terminal: The states that end an episode when it enters them: booleans `[S]`, or a list of
            indices. Their own rows of `transitions` may be all zero.
        reward_range: The lowest and highest reward before noise. By default, those of the tables.
        max_successors: The most next states of any state and action. It fixes shapes, so give it
            to keep traced tables sparse, or to stack MDPs of different sparsity. By default it is
            S for small or traced tables, and else the count found, rounded up to a power of 4.
        steps_differ: Marks the MDP as depending on the step, as it is anyway if its tables are seen
            to. The mark is static, so give it to stack MDPs of which only some do.
        allowed: Which actions may be taken: booleans `[S,A]` or `[H,S,A]`, or a function from a
            state to `[A]`. Only a terminal state may allow none. The transitions of an action that
            is not allowed may be all zero. Traced rewards need it, as their −inf cannot be seen.

    Example:
        >>> import jlsvi
        >>> stay_or_swap = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
        >>> env = jlsvi.envs.finite(stay_or_swap, [[0, 0], [1, 0]], horizon=5)
        >>> float(jlsvi.optimal_value(env))
        4.0
    """
    table, sizes = read(transitions, checks.horizon(horizon), layout)
    horizon, states, actions, _ = sizes
    is_terminal = terminal_mask(terminal, states)
    rewards, allowed = masks.separated(rewards, allowed, sizes, is_terminal)
    is_used = ~is_terminal.reshape(1, states, 1) & (True if allowed is None else allowed)
    listed = outcomes(table, sizes, is_used, max_successors)

    def by_action(name: str, values: Any, shapes: dict[str, tuple[int, ...]]) -> Any:
        values = values if sparse.is_sparse(values) else checks.numbers(name, values)
        checks.shape(name, values, shapes)
        values = checks.numbers(name, values.toarray()) if sparse.is_sparse(values) else values
        steps = horizon if values.ndim == 3 else 1
        return checks.library(values).broadcast_to(values, (steps, states, actions))

    paid = by_action("rewards", rewards, sizes.by_action)[..., None]
    if transition_rewards is not None:
        on_top = listed.paid("transition_rewards", transition_rewards, sizes)
        if len(paid) > max(len(on_top), len(listed.probabilities)):
            checks.room(paid.size * on_top.shape[-1], "horizon, or give rewards as [S,A]")
        paid = paid + on_top
    steps_differ = steps_differ or listed.steps_differ or is_seen_to_vary(paid)
    if listed.next_states is not None and checks.is_traced(listed.probabilities):
        paid = jnp.where(jnp.isnan(listed.probabilities).any(), np.nan, paid)  # sets the status
    noise = None
    if reward_noise is not None:
        noise = by_action("reward_noise", reward_noise, {"a number": (), **sizes.by_action})
        if not checks.is_traced(noise):
            checks.require("reward_noise", noise.min(), noise.min() >= 0, "zero or more")
    start = start_distribution(start, states)
    if not checks.is_traced(start, is_terminal) and start[is_terminal].any():
        raise ValueError("start includes a terminal state; start only where an episode can go on")
    return from_outcomes(
        listed.probabilities,
        listed.next_states,
        paid,
        listed.of_next_state(is_terminal),
        horizon,
        start,
        features=features,
        noise=noise,
        reward_range=reward_range,
        reachable=is_used[..., None],
        steps_differ=steps_differ,
        allowed=allowed,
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
    steps_differ: bool = False,
    allowed: Any = None,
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
        reachable: False for the states and actions whose rewards are never paid.
        steps_differ: As for `Spec`.
        allowed: `[T,S,A]`.
    """
    _, states, actions, slots = probabilities.shape
    xp = checks.library(probabilities, rewards, reachable)
    possible = reachable if rewards.shape[-1] == 1 else (probabilities > 0) & reachable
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
        high_is_paid=reward_range is None,
        steps_differ=steps_differ,
        allowed=allowed[0] if allowed is not None and len(allowed) == 1 else allowed,
    )
    if not checks.is_traced(low, spec.reward_range):
        least, most = map(float, spec.reward_range)
        margin = checks.PROBABILITY_TOLERANCE * (np.ptp([least, 0, most]) or 1)
        if low < least - margin or high > most + margin:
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
