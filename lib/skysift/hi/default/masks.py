"""Masks: a V-Net outlines the emission around each candidate, in a box that grows to hold it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from skysift.arrays import Box, box_between, box_shape, intersect, within
from skysift.hi.boxes import grow
from skysift.tiling import tiles

from .filters import box_limits, convolve, gaussian
from .networks import Networks
from .noise import Correlation
from .working import Working

#: The network's inputs are the cube, the cube smoothed by these (spectral, sky) widths, and a hint.
SMOOTHING = ((1.0, 1.2), (2.0, 2.8), (4.5, 1.2))
INPUTS = len(SMOOTHING) + 2
_EDGE = -0.9  # The log odds at a mask's edge.
_OUTSIDE = -4.0
_MARGIN = np.array([4, 6, 6])
_MOST_VOXELS = 2**25  # A box stops growing here; other candidates then cover what lies beyond.
#: The least half sides of a box. A candidate may be only one horn of a wide line.
_REACH, _OWN_REACH = (20, 8, 8), (24, 16, 16)


def smoothed(
    values: np.ndarray, correlation: Correlation, widths: tuple[float, float]
) -> np.ndarray:
    """Return the S/N of part of the working cube under a Gaussian of (spectral, sky) widths."""
    along, across = map(gaussian, widths)
    sigma = correlation.filtered(along, sky=False).filtered(across, sky=True).sigma
    return convolve(convolve(values, along, (0,)), across, (1, 2)) / np.float32(sigma)


def hint(box: Box, centre: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return a Gaussian of peak 1 that tells the network where a candidate is."""
    z, y, x = ((at - c).astype(np.float32) for at, c in zip(np.ogrid[box], centre, strict=True))
    (zz, zy, zx), (_, yy, yx), (_, _, xx) = np.linalg.inv(covariance).tolist()
    squares = (zz * z + 2 * zy * y) * z + 2 * zx * z * x + (yy * y * y + (2 * yx * y + xx * x) * x)
    return np.exp(-0.5 * np.minimum(squares, 60))


def network_inputs(values: np.ndarray, correlation: Correlation, pointer: np.ndarray) -> np.ndarray:
    """Stack the network's `INPUTS` for part of the working cube and a `hint`."""
    fields = [values, *(smoothed(values, correlation, widths) for widths in SMOOTHING)]
    squeezed = np.arcsinh(np.clip(fields, -200, 200) / 3) * 2
    return np.concatenate([squeezed, 3 * np.sqrt(pointer)[None]])


@dataclass(frozen=True)
class Outline:
    """Emission in a box of the working cube: positive ``odds`` mark it."""

    box: Box
    odds: np.ndarray

    def within(self, box: Box) -> np.ndarray:
        """Return the odds in any other box."""
        out = np.full(box_shape(box), _OUTSIDE, np.float32)
        if shared := intersect(box, self.box):
            out[within(shared, box)] = self.odds[within(shared, self.box)]
        return out

    def holds(self, places: np.ndarray) -> np.ndarray:
        """Say which of (..., 3) places lie in the emission."""
        at = np.rint(places).astype(int) - [side.start for side in self.box]
        nearest = np.clip(at, 0, np.array(self.odds.shape) - 1)
        return (at == nearest).all(axis=-1) & (self.odds[*np.moveaxis(nearest, -1, 0)] > 0)

    def shared(self, other: Outline) -> int:
        """Count the voxels that both mark."""
        return int(np.count_nonzero(np.minimum(self.odds, other.within(self.box)) > 0))

    def only(self, wanted: np.ndarray) -> Outline:
        """Keep some of the emission, in a box with a rim of two voxels."""
        inner = grow(ndimage.find_objects(wanted.view(np.int8))[0], (2, 2, 2), wanted.shape)
        box = tuple(
            slice(side.start + part.start, side.start + part.stop)
            for side, part in zip(self.box, inner, strict=True)
        )
        odds = self.odds[inner]
        # Mirroring the odds of other emission puts the boundary half-way between the two.
        return Outline(box, np.where(wanted[inner], odds, -abs(odds)))

    def joined(self, other: Outline) -> Outline:
        box = tuple(
            slice(min(a.start, b.start), max(a.stop, b.stop))
            for a, b in zip(self.box, other.box, strict=True)
        )
        return Outline(box, np.maximum(self.within(box), other.within(box)))


def _odds(
    working: Working, networks: Networks, box: Box, pointer: np.ndarray, own: bool
) -> np.ndarray:
    values, odds = working.data[box], np.empty(box_shape(box), np.float32)
    for tile in tiles(odds.shape, 128, 16):
        inputs = network_inputs(values[tile.outer], working.correlation, pointer[tile.outer])
        odds[tile.core] = networks.mask(inputs)[int(own)][tile.inner] - _EDGE
    return odds


def outline_at(
    working: Working,
    networks: Networks,
    centre: np.ndarray,
    covariance: np.ndarray,
    *,
    own: bool = False,
) -> Outline:
    """Return the connected emission that best overlaps a candidate.

    With ``own``, it leaves out other galaxies, and goes no further than the network can tell them
    apart.
    """
    shape, covariance = np.array(working.data.shape), covariance + working.beam
    centre = np.clip(centre, 0, shape - 1)
    reach = np.ceil((2.5 * np.sqrt(np.diag(covariance)) + _MARGIN) / 4) * 4
    reach = np.maximum(reach, _OWN_REACH if own else _REACH)
    low, high = (np.rint(centre + side * reach).astype(int) for side in (-1, 1))
    while True:
        low, high = np.maximum(low, 0), np.minimum(high, shape)
        box = box_between(low, high)
        pointer = hint(box, centre, covariance)
        odds = _odds(working, networks, box, pointer, own)
        if not np.any(odds[pointer > 0.3] > 0):
            odds = np.log(pointer / (0.3 * pointer.max()))
        regions = ndimage.label(odds > 0)[0]
        best = int(np.bincount(regions.ravel(), pointer.ravel())[1:].argmax()) + 1
        start, stop = box_limits(ndimage.find_objects(regions)[best - 1])
        size = high - low
        before, after = (start < 3) & (low > 0), (stop > size - 3) & (high < shape)
        step = size // 16 * 8 + 8
        larger = size + step * before + step * after
        if own or not (before | after).any() or math.prod(larger.tolist()) > _MOST_VOXELS:
            return Outline(box, odds).only(regions == best)
        low, high = low - step * before, high + step * after
