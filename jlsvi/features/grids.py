"""Local features on a grid: radial bases and tile coding. They suit a few dimensions."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.features.vectors import Basis, Box, checked_size
from jlsvi.kernels.precision import floats, indices

_CURE = "use a coarser grid, fourier_basis or random_fourier"


class Radial(Basis):
    """Gaussian bumps, scaled together to length 1."""

    centres: Array  # [p, n], in grid spacings
    width: Array
    points: int = eqx.field(static=True)

    def functions(self, point: Array) -> Array:
        gaps = self.centres - point[None] * (self.points - 1)
        squared = jnp.sum(gaps**2, axis=1) / self.width**2
        return jnp.sqrt(jax.nn.softmax(-squared))  # never 0/0, however narrow the bumps


class Tiles(Basis):
    """One active tile in each of T shifted grids."""

    offsets: Array  # [T, n], in tiles
    tiles: int = eqx.field(static=True)

    def functions(self, point: Array) -> Array:
        tilings, dim = self.offsets.shape
        cells = jnp.floor(point[None] * (self.tiles - 1) + self.offsets).astype(np.int32)
        strides = self.tiles ** np.arange(dim, dtype=np.int32)[None, ::-1]
        active = jnp.sum(cells * strides, axis=1, dtype=np.int32)
        hits = active[:, None] == indices(self.tiles**dim)[None]
        return hits.reshape(-1).astype(point.dtype) * tilings**-0.5


def radial_basis(low: Any, high: Any, points: int = 5, *, width: Any = 1.0) -> Radial:
    """Gaussian bumps on a grid from `low` to `high`: pointsⁿ features, scaled to length 1.

    Args:
        low: The lowest observation, as for `fourier_basis`. Observations are clipped to the box.
        high: The highest.
        points: Centres along each of the n entries of the observation.
        width: The standard deviation of a bump, in grid spacings.

    Example:
        >>> import jax.numpy as jnp, jlsvi
        >>> jlsvi.features.radial_basis([0, 0], [1, 1], points=4)(jnp.zeros(2)).shape
        (16,)
    """
    box, points = Box.between(low, high), checks.count("points", points, minimum=2)
    dim = len(box.low)
    size = checked_size(points**dim, _CURE)
    centres = np.indices((points,) * dim).reshape(dim, size).T
    return Radial(box, floats(centres), checks.positive("width", width), points)


def tile_coding(low: Any, high: Any, tiles: int = 4, tilings: int = 4) -> Tiles:
    """Overlapping grids with one active tile each: tilings · tilesⁿ features, of length 1.

    Tiling t is shifted by t·(1, 3, 5, …)/tilings of a tile, which avoids diagonal artefacts.

    Args:
        low: The lowest observation, as for `fourier_basis`. Observations are clipped to the box.
        high: The highest.
        tiles: Tiles along each of the n entries. The box is one tile shorter, to leave room for
            the shifts.
        tilings: The number of grids; a power of two spreads the shifts evenly.

    Example:
        >>> import jax.numpy as jnp, jlsvi
        >>> psi = jlsvi.features.tile_coding([0, 0], [1, 1], tiles=3, tilings=4)(jnp.zeros(2))
        >>> psi.shape, int(jnp.count_nonzero(psi))
        ((36,), 4)
    """
    box, tiles = Box.between(low, high), checks.count("tiles", tiles, minimum=2)
    tilings, dim = checks.count("tilings", tilings), len(box.low)
    checked_size(tilings * tiles**dim, _CURE)
    shifts = np.arange(tilings)[:, None] * (2 * np.arange(dim) + 1) % tilings
    return Tiles(box, floats((shifts + 0.5) / tilings), tiles)
