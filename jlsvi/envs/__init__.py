"""Environments: bundled problems, and adapters for a user's own."""

import importlib
from typing import Any

from jlsvi.envs.bundled import combination_lock, deep_sea, random_linear, river_swim
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.envs.protocol import Environment, Model, Outcome
from jlsvi.envs.tables import finite, from_npz
from jlsvi.envs.toy_text import from_gymnasium

__all__ = [
    "Environment",
    "FiniteMDP",
    "Model",
    "Outcome",
    "combination_lock",
    "deep_sea",
    "finite",
    "from_gymnasium",
    "from_npz",
    "random_linear",
    "river_swim",
]

_LAZY = {
    "from_gymnax": "gymnax",
    "point_mass": "continuous",
    "continuous_linear": "continuous",
    "linear_mixture": "mixture",
    "wide_tree": "mixture",
    "hard_mixture": "mixture",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f"jlsvi.envs.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'jlsvi.envs' has no attribute {name!r}")
