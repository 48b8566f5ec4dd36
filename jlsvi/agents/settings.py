"""The options of an LSVI agent."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jlsvi.agents.exploration import Exploration
from jlsvi.agents.greedy import CLIPS, TIES
from jlsvi.core import checks
from jlsvi.kernels.precision import astype, floats
from jlsvi.kernels.pytree import Module

# A merge holds the distances between all pairs of states.
MAX_MEMORY = 8192


class Settings(Module):
    """See `jlsvi.lsvi`."""

    exploration: Exploration
    ridge: Array | None
    clip: str = eqx.field(static=True)
    ties: str = eqx.field(static=True)
    shared: bool = eqx.field(static=True)
    discount: Array
    switch: Array | None
    dtype: str = eqx.field(static=True)
    memory: int | None = eqx.field(static=True)
    stationary: bool = eqx.field(static=True)
    iterations: int | None = eqx.field(static=True)

    def __init__(
        self,
        exploration: Exploration,
        ridge: ArrayLike | None = None,
        *,
        clip: str = "range",
        ties: str = "score",
        shared: bool = False,
        discount: ArrayLike = 1.0,
        switch: ArrayLike | None = None,
        dtype: DTypeLike = np.float64,
        memory: int | None = None,
        stationary: bool = False,
        iterations: int | None = None,
    ):
        if not isinstance(exploration, Exploration):
            raise ValueError("exploration must be an instance of a subclass of jlsvi.Exploration")
        self.clip = checks.choice("clip", clip, CLIPS)
        self.ties = checks.choice("ties", ties, TIES)
        self.stationary = checks.flag("stationary", stationary)
        self.shared = checks.flag("shared", shared) or self.stationary
        name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        self.dtype = checks.choice("dtype", name, ("float64", "float32"))
        self.memory = None if memory is None else checks.count("memory", memory, minimum=2)
        if (self.memory or 0) > MAX_MEMORY:
            raise ValueError(f"memory is {memory}, over the limit of {MAX_MEMORY}; lower it")
        self.iterations = None if iterations is None else checks.count("iterations", iterations)
        if iterations is not None and not stationary:
            raise ValueError("iterations is an option of stationary agents; give stationary=True")
        discount = checks.fraction("discount", discount)
        if stationary:
            checks.number("discount", discount, lambda x: x < 1, "below 1 with stationary=True")
        if switch is not None:
            switch = checks.number("switch", switch, lambda x: x >= 1, "at least 1, or None")
        # A Python float would be rounded to float32 on its way into a `jit` with x64 off.
        rule: Any = jax.tree.map(lambda x: floats(x) if isinstance(x, float) else x, exploration)
        ridge = None if ridge is None else checks.positive("ridge", ridge)
        self.exploration, self.ridge, self.discount, self.switch = astype(
            (rule, ridge, discount, switch), self.dtype
        )
