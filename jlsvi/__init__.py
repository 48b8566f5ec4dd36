"""Exact, fast LSVI-UCB and its relatives for linear MDPs."""

import importlib
from typing import Any

from jlsvi import envs, features
from jlsvi.agents import (
    LSVI,
    Agent,
    Exploration,
    action_bonus,
    epsilon_greedy,
    lmc_lsvi,
    lsvi_phe,
    lsvi_ucb,
    pevi,
    rlsvi,
)
from jlsvi.batching import stack
from jlsvi.data import Episode
from jlsvi.precision import astype
from jlsvi.regret import optimal_value, policy_value
from jlsvi.runner import Run, rollout, run
from jlsvi.spec import Spec
from jlsvi.status import Status

lsvi = LSVI

__all__ = [
    "LSVI",
    "Agent",
    "Episode",
    "Exploration",
    "Run",
    "Spec",
    "Status",
    "action_bonus",
    "astype",
    "envs",
    "epsilon_greedy",
    "features",
    "lmc_lsvi",
    "lsvi",
    "lsvi_phe",
    "lsvi_ucb",
    "optimal_value",
    "pevi",
    "policy_value",
    "rlsvi",
    "rollout",
    "run",
    "stack",
]

_LAZY = {
    "fit": "jlsvi.offline",
    "sweep": "jlsvi.sweeps",
    "load": "jlsvi.sweeps",
    "summary": "jlsvi.results",
    "save_state": "jlsvi.saving",
    "load_state": "jlsvi.saving",
    "ucrl_vtr": "jlsvi.agents.vtr",
}


def __getattr__(name: str) -> Any:
    """Imports the heavier parts only when they are used."""
    if name in ("plot", "randnla", "theory"):
        return importlib.import_module(f"jlsvi.{name}")
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'jlsvi' has no attribute {name!r}")
