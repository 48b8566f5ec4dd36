"""Many runs at once: batched, sharded, saved and resumable."""

from jlsvi.sweeps.dataset import load
from jlsvi.sweeps.main import sweep

__all__ = ["load", "sweep"]
