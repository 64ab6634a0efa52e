"""What the network is fed: a levelled cube, sampled about as its training cubes were."""

import math
from typing import Any

import numpy as np

from skysift.arrays import Box, LazyArray, box_shape
from skysift.cubes import Cube
from skysift.hi.levelling import Levelled, level
from skysift.hi.sofia.memory import Derived, budget_of

#: Finer sampling than this, in pixels a beam and km/s a channel, is binned.
MOST_PIXELS, NARROWEST_KMS = 48.0, 3.5


def compressed(levelled: np.ndarray) -> np.ndarray:
    """Return values that are linear in the noise and logarithmic far above it. Blanks become 0."""
    return np.nan_to_num(3 * np.arcsinh(levelled / 3), copy=False)


class Binned(LazyArray):
    """The means of the known values in cells of ``factors`` voxels; the last may be smaller."""

    def __init__(self, source: Any, factors: tuple[int, ...]) -> None:
        self.source, self.factors, self.budget = source, factors, budget_of(source)
        self.shape = tuple(-(-n // f) for n, f in zip(source.shape, factors, strict=True))
        self.dtype = np.dtype(np.float32)

    def _read(self, box: Box) -> np.ndarray:
        (depth, *across), (z, *sides) = self.factors, box
        fine = [slice(s.start * f, s.stop * f) for s, f in zip(sides, across, strict=True)]
        out = np.empty(box_shape(box), self.dtype)
        for plane, channel in zip(out, range(z.start, z.stop, z.step), strict=True):
            block = self.source[channel * depth : (channel + 1) * depth, *fine]
            cells = np.stack([np.nan_to_num(block), ~np.isnan(block)], dtype=np.float32).sum(1)
            for axis, (factor, side) in enumerate(zip(across, sides, strict=True), 1):
                cells = np.add.reduceat(cells, range(0, cells.shape[axis], factor), axis)
                cells = cells.take(range(0, cells.shape[axis], side.step), axis)
            plane[:] = cells[0] / np.where(cells[1], cells[1], np.nan)
        return out


def resampled(cube: Cube, levelled: Levelled) -> tuple[Derived, tuple[int, ...]]:
    """Return the levelled values, binned where they are finely sampled, and the factors used."""
    across = math.ceil(math.sqrt(levelled.correlation.pixels / MOST_PIXELS))
    width = math.nan if cube.spectral is None else abs(cube.spectral.rest_widths(0).value)
    along = math.ceil(NARROWEST_KMS / width) if width > 0 else 1
    factors = max(min(along, len(cube) // 16), 1), across, across
    binned = level(Binned(levelled.data, factors)) if max(factors) > 1 else None
    return (levelled.data, (1, 1, 1)) if binned is None else (binned.data, factors)
