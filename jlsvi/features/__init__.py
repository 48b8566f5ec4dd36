"""Feature maps: how observations become the vectors that an agent regresses on."""

from jlsvi.features.base import FeatureMap, OneHot, Table
from jlsvi.features.functions import per_action, state_action

__all__ = ["FeatureMap", "OneHot", "Table", "per_action", "state_action"]
