"""Smooth features made of cosines: a Fourier basis, and random Fourier features."""

import heapq
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.features.vectors import Basis, Box, as_vector, checked_size
from jlsvi.kernels.precision import dot, float64_scope, floats, normal


class Cosines(Basis):
    """ψ = amplitudes · cos(frequencies·u + phases)."""

    frequencies: Array  # [p, n]
    phases: Array  # [p]
    amplitudes: Array  # [p]

    def functions(self, point: Array) -> Array:
        return self.amplitudes * jnp.cos(dot(self.frequencies, point) + self.phases)


class FourierBasis(Cosines):
    """See `fourier_basis`."""

    def units(self, dtype: np.dtype) -> float:
        # The length is 1, but at the ridge that suits exact features, early fits swing wildly
        # between the visited states. This raises it to 1e-3, from 1e-6 or in float32 from 1e-4.
        return (1e3 if dtype == np.float64 else 10) ** 0.5


def smoothest_waves(dim: int, size: int) -> np.ndarray:
    """The `size` shortest vectors of `dim` whole numbers from 0, as `[size, dim]`."""
    # A vector is the sorted tuple of its axes, each as often as its entry, so zeros cost nothing.
    # Each has one parent that is no longer, so a heap meets them all, shortest first.
    waves = np.zeros((size, dim))
    frontier: list[tuple[int, tuple[int, ...]]] = [(1, (0,))]
    for wave in waves[1:]:
        _, axes = heapq.heappop(frontier)
        np.add.at(wave, list(axes), 1)
        last = axes[-1]
        children = [(*axes, last), (*axes, last + 1)]
        if axes.count(last) == 1:
            children.append((*axes[:-1], last + 1))
        for child in children:
            if child[-1] < dim:
                heapq.heappush(frontier, (sum(map(child.count, child)), child))
    return waves


def fourier_basis(low: Any, high: Any, size: int = 32, *, decay: Any = 0.0) -> FourierBasis:
    """The `size` smoothest functions cos(π c·u), where c holds whole numbers from 0.

    u is the observation, scaled to [0, 1] by its bounds and clipped there. The first function is
    the constant. The longest feature vector, at `low`, has length 1. An agent's default ridge is
    1e-3 with this basis.

    Args:
        low: The lowest observation: a pytree with its structure and shapes, or a flat list.
        high: The highest.
        size: Features for each action.
        decay: Amplitudes fall as (1 + ‖c‖²)^(−decay/2), so the ridge prefers smooth functions.

    Example:
        >>> import jax.numpy as jnp, jlsvi
        >>> psi = jlsvi.features.fourier_basis([-1.2, -0.07], [0.6, 0.07], size=16)
        >>> psi(jnp.array([-0.5, 0.0])).shape
        (16,)
    """
    box = Box.between(low, high)
    waves = smoothest_waves(len(box.low), checked_size(checks.count("size", size), "lower size"))
    decay = checks.non_negative("decay", decay)
    with float64_scope():
        decay = decay if checks.is_traced(decay) else np.asarray(decay)  # NumPy compiles nothing
        power = (1 + np.sum(waves**2, axis=1)) ** -decay
        amplitudes = (power / power.sum()) ** 0.5
    return FourierBasis(box, floats(np.pi * waves), floats(np.zeros(size)), floats(amplitudes))


def random_fourier(key: Array, length_scales: Any, size: int = 64) -> Cosines:
    """Random features of length 1, with E⟨ψ(x), ψ(y)⟩ = exp(−½‖(x − y) / length_scales‖²).

    They need no bounds, and suit observations with many entries.

    Args:
        key: A JAX random key.
        length_scales: For each entry of the observation, the distance over which values change:
            a pytree with its structure and shapes, or a flat list.
        size: Features for each action. It is even: each frequency gives a cosine and a sine.

    Example:
        >>> import jax, jax.numpy as jnp, jlsvi
        >>> psi = jlsvi.features.random_fourier(jax.random.key(0), {"x": [0.5, 0.5], "angle": 2})
        >>> psi({"x": jnp.zeros(2), "angle": 1.0}).shape
        (64,)
    """
    scales = as_vector("length_scales", length_scales)
    if not checks.is_traced(scales):
        checks.require("length_scales", scales, scales > 0, "positive")
    if checked_size(checks.count("size", size), "lower size") % 2:
        raise ValueError(f"size must be even, since features come in pairs, not {size}")
    with float64_scope():
        draws = normal(checks.key("key", key), (size // 2, len(scales)), np.float64)
        frequencies = jax.lax.concatenate([draws, draws], 0)
    box = Box(floats(np.zeros(len(scales))), floats(scales))
    phases, amplitudes = np.repeat([0, -np.pi / 2], size // 2), np.full(size, np.sqrt(2 / size))
    return Cosines(box, frequencies, floats(phases), floats(amplitudes), clips=False)
