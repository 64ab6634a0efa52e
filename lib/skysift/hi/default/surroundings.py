"""What lies around a candidate, as numbers for the scoring network.

A galaxy ends: beyond it, its sight line and its channels hold only noise. Artefacts go on along
the band or across the sky, and mostly have troughs beside their crests. All fields here are in
S/N, with 0 for blanks, and candidates are positive.
"""

import math

import numpy as np

#: The half side of the patch of sky that `in_plane` takes.
SKY_REACH = 16

_Y, _X = np.mgrid[-SKY_REACH : SKY_REACH + 1, -SKY_REACH : SKY_REACH + 1].reshape(2, -1)
_RADII = np.hypot(_Y, _X)
_RINGS = [np.flatnonzero((a < _RADII) & (b >= _RADII)) for a, b in ((2, 5), (5, 9), (9, 16))]
_ANGLES = np.arange(32)[:, None] * np.pi / 16
_ALONG = _X * np.cos(_ANGLES) + _Y * np.sin(_ANGLES)
_ACROSS = _Y * np.cos(_ANGLES) - _X * np.sin(_ANGLES)
_RAYS = np.maximum(1 - abs(_ACROSS) / 1.2, 0) * (_ALONG > 4.5) * (_RADII <= SKY_REACH)
_RAYS = (_RAYS / _RAYS.sum(axis=1, keepdims=True)).T.astype(np.float32)


def _summary(values: np.ndarray) -> list[np.ndarray]:
    """Return each row's rms on either side of zero, its extremes, and its share of blanks."""
    known = np.count_nonzero(values, axis=1)
    above, below = np.maximum(values, 0), np.minimum(values, 0)
    # A few imagined samples of plain noise stand in where a row has none.
    sides = [np.sqrt((2 * np.vecdot(side, side) + 4) / (known + 4)) for side in (above, below)]
    return [*sides, above.max(axis=1), -below.min(axis=1), np.log1p(known) / 4]


def in_plane(patches: np.ndarray) -> np.ndarray:
    """Describe the rings around the middle of each patch, and the rays that leave it."""
    patches = patches.reshape(len(patches), len(_RADII))
    columns = [value for ring in _RINGS for value in _summary(patches[:, ring])]
    rays = patches @ _RAYS
    one, other = np.split(rays, 2, axis=1)
    columns += [rays.max(axis=1), (one + other).max(axis=1), np.minimum(one, other).max(axis=1)]
    return np.column_stack([*columns, rays.mean(axis=1)])


def along_band(spectra: np.ndarray, middle: np.ndarray, gap: float) -> np.ndarray:
    """Describe each spectrum further than ``gap`` cells from its ``middle``: near, and anywhere."""
    offsets = np.arange(spectra.shape[1]) - middle[:, None]
    outside = np.where(abs(offsets) > gap, spectra, 0)
    near = np.where(abs(offsets) <= 3 * gap, outside, 0)
    flanks = [
        side.sum(axis=1) / (np.count_nonzero(side, axis=1) + 1)
        for side in (np.where(offsets < 0, near, 0), np.where(offsets > 0, near, 0))
    ]
    return np.column_stack(
        [*_summary(outside), *_summary(near)[:2], np.minimum(*flanks), np.maximum(*flanks)]
    )


def in_cutout(cutouts: np.ndarray) -> np.ndarray:
    """Describe unsmoothed cut-outs: their values, and how rough they are along each axis."""
    rows = cutouts.reshape(len(cutouts), math.prod(cutouts.shape[1:]))
    z, y, x = (side // 2 for side in cutouts.shape[1:])
    core = cutouts[:, z - 2 : z + 3, y - 2 : y + 3, x - 2 : x + 3]
    spectral, *sky = (
        np.sqrt(np.mean(np.diff(core, 2, axis) ** 2, axis=(1, 2, 3)) / 6) for axis in (1, 2, 3)
    )
    sight_lines = abs(np.diff(cutouts[:, :, y - 1 : y + 2, x - 1 : x + 2], axis=1))
    return np.column_stack(
        [*_summary(rows), spectral, np.hypot(*sky), sight_lines.mean(axis=(1, 2, 3))]
    )
