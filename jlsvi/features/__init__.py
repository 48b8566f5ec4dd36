"""Feature maps: how observations become the vectors that an agent regresses on."""

from jlsvi.core.feature_functions import per_action, state_action
from jlsvi.core.feature_maps import FeatureMap, OneHot, Table
from jlsvi.features.fourier import fourier_basis, random_fourier
from jlsvi.features.grids import radial_basis, tile_coding

__all__ = [
    "FeatureMap",
    "OneHot",
    "Table",
    "fourier_basis",
    "per_action",
    "radial_basis",
    "random_fourier",
    "state_action",
    "tile_coding",
]
