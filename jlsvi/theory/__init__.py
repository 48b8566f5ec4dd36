"""The regret theorem of LSVI-UCB, and its proof measured on real runs."""

from jlsvi.theory.bounds import agent, beta, dimension, regret_bound
from jlsvi.theory.diagnostics import Diagnostics
from jlsvi.theory.linearity import Misspecification, misspecification
from jlsvi.theory.reports import Report, check
from jlsvi.theory.statements import STATEMENTS, Assumption

__all__ = [
    "STATEMENTS",
    "Assumption",
    "Diagnostics",
    "Misspecification",
    "Report",
    "agent",
    "beta",
    "check",
    "dimension",
    "misspecification",
    "regret_bound",
]
