"""From a sweep's dataset to tables and statistics."""

from jlsvi.results.across import aggregate, normalised, profiles
from jlsvi.results.scaling import exponents
from jlsvi.results.tables import summary, write_csv
from jlsvi.results.tex import latex
from jlsvi.results.tuning import Tuning, tune

__all__ = [
    "Tuning",
    "aggregate",
    "exponents",
    "latex",
    "normalised",
    "profiles",
    "summary",
    "tune",
    "write_csv",
]
