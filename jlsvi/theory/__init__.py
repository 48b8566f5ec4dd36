"""The regret theorem of LSVI-UCB, and its proof measured on real runs."""

from jlsvi.theory.bounds import agent, beta, dimension, regret_bound
from jlsvi.theory.linearity import Misspecification, misspecification

__all__ = ["Misspecification", "agent", "beta", "dimension", "misspecification", "regret_bound"]
