"""Gymnasium's toy-text environments, read from their transition tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jlsvi.core import checks
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.envs.tables import from_outcomes, start_distribution
from jlsvi.envs.toy_text_trial import Listing, require_faithful


def from_gymnasium(
    id_or_env: Any, horizon: int, *, features: Any = None, **make_options: Any
) -> FiniteMDP:
    """FrozenLake, CliffWalking, Taxi, or any environment with a table `env.unwrapped.P`.

    Only the table and the start distribution are read, so `horizon` replaces any time limit. States
    and actions count from 0, whatever the `start` of their spaces. If the environment has wrappers
    or code of your own, a copy of it is played, and it is refused if it departs from the table.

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
    return from_outcomes(
        probabilities, next_states, rewards, ends, horizon, table.start, features=features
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
        lists = [[table[s][a] for a in _keys(table[s])] for s in keys]
    except KeyError as error:
        raise ValueError(f"P lacks the state or action {error}; number them in a row") from None
    states, actions = len(lists), max(map(len, lists))
    outcomes = np.zeros((states, actions, max(len(x) for row in lists for x in row), 4))
    for state, row in enumerate(lists):
        for action, listed in enumerate(row):
            shifted = np.reshape(listed, (-1, 4)) - [[0, keys.start, 0, 0]]
            outcomes[state, action, : len(listed)] = shifted
    probabilities, next_states, rewards, ends = np.moveaxis(checks.numbers("P", outcomes), -1, 0)
    return Listing(
        checks.distribution("P", probabilities),
        checks.index("the next states of P", next_states, states),
        rewards,
        ends != 0,
        start_distribution(start, states),
    )


def _keys(table: Any) -> range:
    """A `Discrete` space need not start at 0."""
    first = min(table) if isinstance(table, Mapping) else 0
    return range(first, first + len(table))
