"""Gymnasium's toy-text environments, read from their transition tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jlsvi.core import checks
from jlsvi.envs.masks import require_a_way_on
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.envs.tables import from_outcomes, start_distribution
from jlsvi.envs.toy_text_trial import Listing, require_faithful


def from_gymnasium(
    id_or_env: Any, horizon: int, *, features: Any = None, **make_options: Any
) -> FiniteMDP:
    """FrozenLake, CliffWalking, Taxi, or any environment with a table `env.unwrapped.P`.

    Only the table and the start distribution are read, so `horizon` replaces any time limit. States
    and actions count from 0, whatever the `start` of their spaces. An action that a state does not
    list is not allowed there. If the environment has wrappers or code of your own, a copy of it is
    played, and it is refused if it departs from the table.

    Args:
        id_or_env: A name for `gymnasium.make`, or an environment.
        horizon: H.
        features: As for `finite`.
        **make_options: Passed to `gymnasium.make`, such as `is_slippery=False`.

    Example:
        >>> import jlsvi
        >>> lake = jlsvi.envs.from_gymnasium("FrozenLake-v1", 20, is_slippery=False)
        >>> float(jlsvi.optimal_value(lake))
        1.0
    """
    gymnasium = checks.extra("gymnasium")
    horizon = checks.horizon(horizon)
    env = id_or_env
    if isinstance(env, str):
        try:
            env = gymnasium.make(env, **make_options)
        except (gymnasium.error.Error, DeprecationWarning) as error:
            raise ValueError(f"gymnasium cannot make {id_or_env!r}: {error}") from None
    elif make_options:
        raise ValueError(f"{', '.join(make_options)} can be given only with an environment's name")
    if not hasattr(env, "unwrapped"):
        raise ValueError(f"id_or_env must be a Gymnasium environment or its name, not {env!r}")
    if getattr(env.unwrapped, "fickle_passenger", False):
        raise ValueError("Taxi's table leaves out the fickle passenger; use fickle_passenger=False")
    table = _table(env.unwrapped)
    require_faithful(env, table, horizon)
    probabilities, next_states, rewards, ends = (part[None] for part in table[:4])
    allowed = None if table.allowed.all() else table.allowed[None]
    return from_outcomes(
        *(probabilities, next_states, rewards, ends, horizon, table.start),
        features=features,
        reachable=table.allowed[None, ..., None],
        allowed=allowed,
    )


def _table(env: Any) -> Listing:
    table, start = (getattr(env, name, None) for name in ("P", "initial_state_distrib"))
    if table is None or start is None:
        raise ValueError(
            f"{env} has no transition table P with an initial_state_distrib; use a "
            "toy-text environment, from_gymnax, or your own loop"
        )
    keys = _keys(table)
    try:
        rows = [table[s] for s in keys]
    except KeyError as error:
        raise ValueError(f"P lacks the state {error}; number them in a row") from None
    rows = [row if isinstance(row, Mapping) else dict(enumerate(row)) for row in rows]
    named = {action for row in rows for action in row}
    first = min(int(getattr(getattr(env, "action_space", None), "start", min(named))), *named)
    first = first if isinstance(table[keys.start], Mapping) else 0
    states, actions = len(rows), max(named) - first + 1
    longest = max(len(listed) for row in rows for listed in row.values())
    outcomes, allowed = np.zeros((states, actions, longest, 4)), np.zeros((states, actions), bool)
    for state, row in enumerate(rows):
        for action, listed in row.items():
            shifted = np.reshape(listed, (-1, 4)) - [[0, keys.start, 0, 0]]
            outcomes[state, action - first, : len(listed)] = shifted
            allowed[state, action - first] = len(listed) > 0
    outcomes[~allowed, 0, 0] = 1
    probabilities, next_states, rewards, ends = np.moveaxis(checks.numbers("P", outcomes), -1, 0)
    next_states = checks.index("the next states of P", next_states, states)
    start, goes_on = start_distribution(start, states), (probabilities > 0) & (ends == 0)
    is_entered = np.isin(np.arange(states), next_states[goes_on & allowed[..., None]]) | (start > 0)
    require_a_way_on(allowed[None], is_terminal=~is_entered)
    probabilities = checks.distribution("P", probabilities)
    return Listing(probabilities, next_states, rewards, ends != 0, start, allowed)


def _keys(table: Any) -> range:
    """A `Discrete` space need not start at 0."""
    first = min(table) if isinstance(table, Mapping) else 0
    return range(first, first + len(table))
