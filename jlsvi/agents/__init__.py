"""The agents, and the names that the command line knows them by."""

from collections.abc import Callable

from jlsvi.agents.exploration import Exploration, Regression, Step
from jlsvi.agents.lsvi import LSVI
from jlsvi.agents.optimistic import action_bonus, lsvi_ucb
from jlsvi.agents.protocol import Agent
from jlsvi.agents.state import State

NAMED: dict[str, Callable[..., Agent]] = {
    "lsvi-ucb": lsvi_ucb,
    "action-bonus": action_bonus,
}

__all__ = [
    "LSVI",
    "NAMED",
    "Agent",
    "Exploration",
    "Regression",
    "State",
    "Step",
    "action_bonus",
    "lsvi_ucb",
]
