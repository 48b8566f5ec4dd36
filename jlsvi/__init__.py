"""Exact, fast LSVI-UCB and its relatives for linear MDPs."""

import importlib
from typing import TYPE_CHECKING, Any

from jlsvi import envs, features, precision
from jlsvi.agents import (
    LSVI,
    Agent,
    Bonus,
    Exploration,
    action_bonus,
    epsilon_greedy,
    lmc_lsvi,
    lsvi_phe,
    lsvi_ucb,
    lsvi_ucb_plus,
    pevi,
    reward_free,
    rlsvi,
    ucrl_vtr,
)
from jlsvi.core.episodes import Episode
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status
from jlsvi.kernels.batching import stack
from jlsvi.kernels.precision import astype
from jlsvi.regression.ellipsoid import Ellipsoid
from jlsvi.running.packing import pack, unpack
from jlsvi.running.regret import optimal_value, policy_value
from jlsvi.running.rollouts import rollout
from jlsvi.running.runner import Run, run
from jlsvi.running.saving import load_state, save_state

if TYPE_CHECKING:
    from jlsvi import plot, randnla, results, theory
    from jlsvi.results import exponents, summary, tune
    from jlsvi.running.offline import fit
    from jlsvi.sweeps import load, sweep

lsvi = LSVI

__all__ = [
    "LSVI",
    "Agent",
    "Bonus",
    "Ellipsoid",
    "Episode",
    "Exploration",
    "Run",
    "Spec",
    "Status",
    "action_bonus",
    "astype",
    "envs",
    "epsilon_greedy",
    "exponents",
    "features",
    "fit",
    "lmc_lsvi",
    "load",
    "load_state",
    "lsvi",
    "lsvi_phe",
    "lsvi_ucb",
    "lsvi_ucb_plus",
    "optimal_value",
    "pack",
    "pevi",
    "plot",
    "policy_value",
    "precision",
    "randnla",
    "results",
    "reward_free",
    "rlsvi",
    "rollout",
    "run",
    "save_state",
    "stack",
    "summary",
    "sweep",
    "theory",
    "tune",
    "ucrl_vtr",
    "unpack",
]

# These need xarray, matplotlib or SciPy, or are seldom used, so they are imported on first use.
_LAZY_MODULES = ("plot", "randnla", "results", "theory")
_LAZY_NAMES = {
    "exponents": "results",
    "fit": "running.offline",
    "load": "sweeps",
    "summary": "results",
    "sweep": "sweeps",
    "tune": "results",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"jlsvi.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"jlsvi.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'jlsvi' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
