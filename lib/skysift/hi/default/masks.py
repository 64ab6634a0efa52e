"""Masks: a V-Net outlines the emission around each candidate, in a box that grows to hold it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.morphology import reconstruction
from skimage.segmentation import watershed

from skysift.arrays import Box, box_shape
from skysift.hi.boxes import grow
from skysift.tiling import Tile, tiles

from .filters import convolve, gaussian
from .networks import Networks
from .noise import Correlation
from .working import Working

#: The network's inputs are the cube, the cube smoothed by these (spectral, sky) widths, and a hint.
_SMOOTHING = ((1.0, 1.2), (2.0, 2.8))
INPUTS = len(_SMOOTHING) + 2
_EDGE = -0.5  # The log odds at a mask's edge.
_OUTSIDE = -4.0
_MARGIN = np.array([4, 6, 6])
_MOST_VOXELS = 2**25  # A box stops growing here; other candidates then cover what lies beyond.
#: Peaks are separate sources if the emission between them falls by this factor, to no less than
#: this S/N.
_CONTRAST, _FLOOR = 5.0, 2.5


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
    fields = [values, *(smoothed(values, correlation, widths) for widths in _SMOOTHING)]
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
        shared = tuple(
            slice(max(a.start, b.start), min(a.stop, b.stop))
            for a, b in zip(box, self.box, strict=True)
        )
        if all(side.start < side.stop for side in shared):
            out[Tile(shared, box).inner] = self.odds[Tile(shared, self.box).inner]
        return out

    def holds(self, places: np.ndarray) -> np.ndarray:
        """Say which of (..., 3) places lie in the emission."""
        at = np.rint(places).astype(int) - [side.start for side in self.box]
        nearest = np.clip(at, 0, np.array(self.odds.shape) - 1)
        return (at == nearest).all(axis=-1) & (self.odds[*np.moveaxis(nearest, -1, 0)] > 0)

    def only(self, wanted: np.ndarray) -> "Outline":
        """Keep some of the emission, in a box with a rim of two voxels."""
        inner = grow(ndimage.find_objects(wanted.view(np.int8))[0], (2, 2, 2), wanted.shape)
        box = tuple(
            slice(side.start + part.start, side.start + part.stop)
            for side, part in zip(self.box, inner, strict=True)
        )
        odds = self.odds[inner]
        # Mirroring the odds of other emission puts the boundary half-way between the two.
        return Outline(box, np.where(wanted[inner], odds, -abs(odds)))

    def joined(self, other: "Outline") -> "Outline":
        box = tuple(
            slice(min(a.start, b.start), max(a.stop, b.stop))
            for a, b in zip(self.box, other.box, strict=True)
        )
        return Outline(box, np.maximum(self.within(box), other.within(box)))


def _odds(working: Working, networks: Networks, box: Box, pointer: np.ndarray) -> np.ndarray:
    values, odds = working.data[box], np.empty(box_shape(box), np.float32)
    for tile in tiles(odds.shape, 128, 16):
        inputs = network_inputs(values[tile.outer], working.correlation, pointer[tile.outer])
        odds[tile.core] = networks.mask(inputs)[tile.inner] - _EDGE
    return odds


def _outline(
    working: Working, networks: Networks, centre: np.ndarray, covariance: np.ndarray
) -> Outline:
    """Return the connected emission that best overlaps a candidate."""
    shape, covariance = np.array(working.data.shape), covariance + working.beam
    centre = np.clip(centre, 0, shape - 1)
    reach = np.ceil((2.5 * np.sqrt(np.diag(covariance)) + _MARGIN) / 4) * 4
    low, high = (np.rint(centre + side * reach).astype(int) for side in (-1, 1))
    while True:
        low, high = np.maximum(low, 0), np.minimum(high, shape)
        box = tuple(map(slice, low.tolist(), high.tolist()))
        pointer = hint(box, centre, covariance)
        odds = _odds(working, networks, box, pointer)
        if not np.any(odds[pointer > 0.3] > 0):
            odds = np.log(pointer / (0.3 * pointer.max()))
        regions = ndimage.label(odds > 0)[0]
        best = int(np.bincount(regions.ravel(), pointer.ravel())[1:].argmax()) + 1
        start, stop = np.transpose(
            [(s.start, s.stop) for s in ndimage.find_objects(regions)[best - 1]]
        )
        size = high - low
        before, after = (start < 3) & (low > 0), (stop > size - 3) & (high < shape)
        step = size // 16 * 8 + 8
        larger = size + step * before + step * after
        if not (before | after).any() or math.prod(larger.tolist()) > _MOST_VOXELS:
            return Outline(box, odds).only(regions == best)
        low, high = low - step * before, high + step * after


def _separate(working: Working, outline: Outline) -> Iterator[Outline]:
    """Part galaxies that only a faint bridge joins."""
    inside = outline.odds > 0
    snr = smoothed(working.data[outline.box], working.correlation, _SMOOTHING[0])
    heights = np.where(inside, np.maximum(snr, _FLOOR), _FLOOR)
    tops = (heights == ndimage.maximum_filter(heights, 3)) & (heights > _CONTRAST * _FLOOR)
    count = np.count_nonzero(tops)
    if count > 1:
        lowered = heights / _CONTRAST
        tops &= reconstruction(lowered, heights) <= lowered
        markers, count = ndimage.label(tops, np.ones((3, 3, 3)))
    if count < 2:
        yield outline
        return
    parts = watershed(-snr, markers, mask=inside)
    for label in range(1, count + 1):
        yield outline.only(parts == label)


def outline_sources(
    working: Working, networks: Networks, centres: np.ndarray, covariances: np.ndarray
) -> list[tuple[Outline, list[int]]]:
    """Outline candidates, best first. Return each source with the candidates that belong to it."""
    sources: dict[int, tuple[Outline, list[int]]] = {}
    limits = np.zeros((len(centres), 3, 2))  # Of each source's box, in the row of its key.
    for row, (centre, covariance) in enumerate(zip(centres, covariances, strict=True)):
        near = ((limits[..., 0] <= centre) & (centre < limits[..., 1])).all(axis=1)
        owner = next((key for key in np.flatnonzero(near) if sources[key][0].holds(centre)), None)
        if owner is not None:
            sources[owner][1].append(row)
            continue
        outline, rows = _outline(working, networks, centre, covariance), [row]
        low, high = np.transpose([(side.start, side.stop) for side in outline.box])
        for key in np.flatnonzero(((limits[..., 0] < high) & (low < limits[..., 1])).all(axis=1)):
            if np.any(np.minimum(outline.odds, sources[key][0].within(outline.box)) > 0):
                other, others = sources.pop(key)
                outline, rows, limits[key] = outline.joined(other), rows + others, 0
        sources[row] = outline, rows
        limits[row] = [(side.start, side.stop) for side in outline.box]
    return [
        (part, [row for row in rows if part is outline or part.holds(centres[row])] or rows)
        for outline, rows in sources.values()
        for part in _separate(working, outline)
    ]
