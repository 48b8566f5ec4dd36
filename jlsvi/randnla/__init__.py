"""Randomised linear algebra. Every routine works under `jit` and `vmap`, with x64 on or off."""

from jlsvi.randnla.features import low_rank_features, with_low_rank_features
from jlsvi.randnla.least_squares import Solution, lstsq
from jlsvi.randnla.low_rank import SVD, svd
from jlsvi.randnla.product import matmul

__all__ = [
    "SVD",
    "Solution",
    "low_rank_features",
    "lstsq",
    "matmul",
    "svd",
    "with_low_rank_features",
]
