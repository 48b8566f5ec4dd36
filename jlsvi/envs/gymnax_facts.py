"""What the source of gymnax's own environments says of them, and their interface does not."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Facts(NamedTuple):
    """Functions take the environment and its parameters."""

    # The rewards that one step can pay; None if they are unbounded or several can add up.
    rewards: Callable[[Any, Any], Any] | None = None
    # The step at which every episode has terminated.
    length: Callable[[Any, Any], Any] | None = None
    # Whether what an action does is decided by the step. Features must then tell the steps apart.
    is_timed: bool = False
    # Whether that is so even for one and the same observation.
    steps_differ: bool = False


FACTS = {
    "CartPole": Facts(lambda env, p: (0, 1)),
    "MountainCar": Facts(lambda env, p: (-1, 0)),
    "Acrobot": Facts(lambda env, p: (-1, 0)),
    "Catch": Facts(lambda env, p: (-1, 1), lambda env, p: env.rows - 1),
    "DeepSea": Facts(
        lambda env, p: (0, 1, -p.unscaled_move_cost / env.size),
        lambda env, p: env.size,
        is_timed=True,
    ),
    "DiscountingChain": Facts(lambda env, p: (0, 1, p.optimal_return), is_timed=True),
    # Its observation lags by a step, so the first two steps look alike and lead on differently.
    "MemoryChain": Facts(
        lambda env, p: (-1, 1), lambda env, p: p.memory_length + 1, is_timed=True, steps_differ=True
    ),
    "MNISTBandit": Facts(lambda env, p: (-1, 1), lambda env, p: 1),
    "SimpleBandit": Facts(lambda env, p: (0, 1), lambda env, p: 1),
    "UmbrellaChain": Facts(lambda env, p: (-1, 1), lambda env, p: p.chain_length, is_timed=True),
    "BernoulliBandit": Facts(lambda env, p: (0, 1)),
    "FourRooms": Facts(lambda env, p: (0, 1)),
    "FrozenLake": Facts(lambda env, p: tuple(env.reward_schedule)),
    "MetaMaze": Facts(lambda env, p: (0, p.reward, p.punishment, p.reward + p.punishment)),
    "Pong": Facts(lambda env, p: (0, 1)),
    "Snake": Facts(lambda env, p: [p.reward_step + x for x in (0, p.reward_apple, p.reward_death)]),
    "MinBreakout": Facts(lambda env, p: (0, 1)),
    "MinFreeway": Facts(lambda env, p: (0, 1)),
}


def is_stock(env: Any) -> bool:
    """Whether it is one of gymnax's own. A subclass or a wrapper may do anything."""
    return type(env).__module__.startswith("gymnax.environments.")


def facts_of(env: Any) -> Facts:
    """What is known of an environment, which may be nothing."""
    return FACTS.get(type(env).__name__, Facts()) if is_stock(env) else Facts()
