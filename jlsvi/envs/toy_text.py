"""Gymnasium's toy-text environments, read from their transition tables."""

from typing import Any

import numpy as np

from jlsvi import checks
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.envs.tables import from_outcomes, start_distribution


def from_gymnasium(
    id_or_env: Any, horizon: int, *, features: Any = None, **make_options: Any
) -> FiniteMDP:
    """FrozenLake, CliffWalking, Taxi, or any environment with a table `env.unwrapped.P`.

    Only the table and the start distribution are read, so `horizon` replaces any time limit.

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
    horizon = checks.count("horizon", horizon)
    env = id_or_env
    if isinstance(env, str):
        try:
            env = gymnasium.make(env, **make_options)
        except (gymnasium.error.Error, DeprecationWarning) as error:
            raise ValueError(f"gymnasium cannot make {id_or_env!r}: {error}") from None
    elif make_options:
        raise ValueError(f"{', '.join(make_options)} can be given only with an environment's name")
    _refuse_hidden_changes(gymnasium, env)
    table, start = (getattr(env.unwrapped, name, None) for name in ("P", "initial_state_distrib"))
    if table is None or start is None:
        raise ValueError(
            f"{env.unwrapped} has no transition table P with an initial_state_distrib; use a "
            "toy-text environment, from_gymnax, or your own loop"
        )

    states, actions = len(table), len(table[0])
    lists = [[table[s][a] for a in range(actions)] for s in range(states)]
    outcomes = np.zeros((1, states, actions, max(len(x) for row in lists for x in row), 4))
    for state, action in np.ndindex(states, actions):
        listed = lists[state][action]
        outcomes[0, state, action, : len(listed)] = np.reshape(listed, (-1, 4))
    probabilities, next_states, rewards, ends = np.moveaxis(checks.numbers("P", outcomes), -1, 0)
    return from_outcomes(
        checks.distribution("P", probabilities[0])[None],
        checks.index("the next states of P", next_states, states),
        rewards,
        ends != 0,
        horizon,
        start_distribution(start, states),
        features=features,
    )


def _refuse_hidden_changes(gymnasium: Any, env: Any) -> None:
    """Refuses an environment that does not behave as its table says."""
    if getattr(env.unwrapped, "fickle_passenger", False):
        raise ValueError("Taxi's table leaves out the fickle passenger; use fickle_passenger=False")
    altering = (gymnasium.RewardWrapper, gymnasium.ActionWrapper)
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, altering):
            raise ValueError(
                f"the table does not include the wrapper {type(env).__name__}; "
                "pass env.unwrapped, or build the changed tables with jlsvi.envs.finite"
            )
        env = env.env
