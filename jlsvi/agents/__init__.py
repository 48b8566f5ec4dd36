"""The agents, and the names that the command line knows them by."""

from collections.abc import Callable

from jlsvi.agents.bonuses import action_bonus, lsvi_ucb, pevi
from jlsvi.agents.exploration import Exploration, Regression, Step
from jlsvi.agents.lsvi import LSVI
from jlsvi.agents.protocol import Agent
from jlsvi.agents.randomised import epsilon_greedy, lmc_lsvi, lsvi_phe, rlsvi
from jlsvi.agents.state import State
from jlsvi.agents.vtr import ucrl_vtr

NAMED: dict[str, Callable[..., Agent]] = {
    "lsvi-ucb": lsvi_ucb,
    "action-bonus": action_bonus,
    "epsilon-greedy": epsilon_greedy,
    "rlsvi": rlsvi,
    "lsvi-phe": lsvi_phe,
    "lmc-lsvi": lmc_lsvi,
    "pevi": pevi,
    "ucrl-vtr": ucrl_vtr,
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
    "epsilon_greedy",
    "lmc_lsvi",
    "lsvi_phe",
    "lsvi_ucb",
    "pevi",
    "rlsvi",
    "ucrl_vtr",
]
