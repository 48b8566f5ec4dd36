"""Many runs at once: batched, sharded, saved and resumable."""

from jlsvi.sweeps.main import sweep
from jlsvi.sweeps.outcome import load

__all__ = ["load", "sweep"]
