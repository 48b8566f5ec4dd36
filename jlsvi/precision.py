"""What an exploration rule needs to stay in float64 while x64 is off."""

from jlsvi.kernels.precision import dot, first_true, normal

__all__ = ["dot", "first_true", "normal"]
