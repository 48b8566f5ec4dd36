"""The agents, and the names that the command line knows them by."""

from collections.abc import Callable

from jlsvi.agents.bonuses import Bonus, action_bonus, lsvi_ucb, pevi
from jlsvi.agents.exploration import Exploration, Step
from jlsvi.agents.lsvi import LSVI
from jlsvi.agents.plus import lsvi_ucb_plus
from jlsvi.agents.protocol import Abilities, Agent
from jlsvi.agents.randomised import epsilon_greedy, lmc_lsvi, lsvi_phe, rlsvi
from jlsvi.agents.rewardless import reward_free
from jlsvi.agents.state import State
from jlsvi.agents.vtr import ucrl_vtr
from jlsvi.regression.solving import Regression

NAMED: dict[str, Callable[..., Agent]] = {
    "lsvi-ucb": lsvi_ucb,
    "lsvi-ucb-plus": lsvi_ucb_plus,
    "action-bonus": action_bonus,
    "epsilon-greedy": epsilon_greedy,
    "rlsvi": rlsvi,
    "lsvi-phe": lsvi_phe,
    "lmc-lsvi": lmc_lsvi,
    "pevi": pevi,
    "reward-free": reward_free,
    "ucrl-vtr": ucrl_vtr,
}

__all__ = [
    "LSVI",
    "NAMED",
    "Abilities",
    "Agent",
    "Bonus",
    "Exploration",
    "Regression",
    "State",
    "Step",
    "action_bonus",
    "epsilon_greedy",
    "lmc_lsvi",
    "lsvi_phe",
    "lsvi_ucb",
    "lsvi_ucb_plus",
    "pevi",
    "reward_free",
    "rlsvi",
    "ucrl_vtr",
]
