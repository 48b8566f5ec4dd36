"""Environments: bundled problems, and adapters for a user's own."""

from jlsvi.envs.bundled import combination_lock, deep_sea, random_linear, river_swim
from jlsvi.envs.continuous import continuous_linear, point_mass
from jlsvi.envs.gymnax import from_gymnax
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.envs.mixture import hard_mixture, linear_mixture, wide_tree
from jlsvi.envs.npz import from_npz
from jlsvi.envs.protocol import Environment, Model, Outcome
from jlsvi.envs.tables import finite
from jlsvi.envs.toy_text import from_gymnasium

__all__ = [
    "Environment",
    "FiniteMDP",
    "Model",
    "Outcome",
    "combination_lock",
    "continuous_linear",
    "deep_sea",
    "finite",
    "from_gymnasium",
    "from_gymnax",
    "from_npz",
    "hard_mixture",
    "linear_mixture",
    "point_mass",
    "random_linear",
    "river_swim",
    "wide_tree",
]
