"""The values of one tile on a box of another grid, by reproject, and how much each should count."""

from typing import Any

import numba
import numpy as np
from astropy.wcs import WCS
from astropy.wcs.wcsapi import BaseWCSWrapper, HighLevelWCSWrapper

from .arrays import Box
from .placement import Placement
from .spikes import blank_spikes

#: A tile's weight rises over this many pixels from its edges and blanks.
FEATHER = 32
#: The FWHM, in pixels, of the Gaussian with which `average` weighs: reproject's default.
AVERAGING_FWHM = 0.65 * 2.3548
_SPIKE_WEIGHT = 1e-12


class _SourcePixels(BaseWCSWrapper):
    """A WCS whose world is the pixels of a source block: its own, or those under ``placement``.

    Given two of these, reproject needs no sky coordinates, which are most of its cost.
    """

    axis_correlation_matrix = np.ones((2, 2), bool)

    def __init__(self, placement: Placement | None = None, box: Box = ()) -> None:
        super().__init__(WCS(naxis=2))
        self.placement, self.box = placement, box

    def pixel_to_world_values(self, x: Any, y: Any) -> tuple[Any, Any]:
        if self.placement is None:
            return x, y
        y, x = self.placement.locate(y, x)
        return x - self.box[1].start, y - self.box[0].start

    def world_to_pixel_values(self, x: Any, y: Any) -> tuple[Any, Any]:
        return x, y


def _reproject(kind: str, block: np.ndarray, placement: Placement, box: Box, **how: Any) -> Any:
    import reproject  # It takes a second, which labels and aligned tiles do not need.

    return {"interp": reproject.reproject_interp, "adaptive": reproject.reproject_adaptive}[kind](
        (block, HighLevelWCSWrapper(_SourcePixels())),
        HighLevelWCSWrapper(_SourcePixels(placement, box)),
        shape_out=placement.shape,
        roundtrip_coords=False,
        return_footprint=False,
        **how,
    )


def _read(placement: Placement, halo: int) -> tuple[np.ndarray, Box]:
    box = placement.source_box(halo)
    return placement.source.block(box).astype(np.float64), box


def interpolate(placement: Placement, *, keep_spikes: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return values on a cubic spline, which does not widen the beam, and their weights.

    With ``keep_spikes``, a failed fit moves to the nearest pixel and does not make the spline
    ring. It then counts only where no other tile has a value.
    """
    block, box = _read(placement, FEATHER + 2)
    usable = blank_spikes(block) if keep_spikes else block
    filled, depth = _fill_blanks(usable)
    if not depth.any():
        return np.zeros(placement.shape), np.zeros(placement.shape)
    spikes = np.isnan(usable) & ~np.isnan(block)
    weights = placement.nearest(np.where(spikes, _SPIKE_WEIGHT, depth), box)
    if placement.aligned:
        return placement.nearest(block, box), weights
    # The rim keeps the outer half of the outermost pixels within reproject's bounds.
    rim = tuple(slice(part.start - 1, part.stop + 1) for part in box)
    values = _reproject("interp", np.pad(filled, 1, "edge"), placement, rim, order=3)
    if spikes.any():
        values = np.where(weights == _SPIKE_WEIGHT, placement.nearest(block, box), values)
    return values, weights


def average(placement: Placement) -> tuple[np.ndarray, np.ndarray]:
    """Return values averaged over about one of the new, larger pixels, and their weights."""
    step = np.sqrt(np.nanmedian(placement.areas[placement.inside]))
    block, box = _read(placement, max(FEATHER, int(4 * step)) + 2)
    weights = placement.nearest(_fill_blanks(block)[1].astype(float), box)
    options = {"boundary_mode": "ignore", "bad_value_mode": "ignore"}
    values = _reproject("adaptive", block, placement, box, **options)
    return values, np.where(np.isnan(values), 0, weights)


@numba.njit(cache=True, nogil=True)
def _fill_blanks(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the block with each blank given its nearest value, and each value's depth.

    The depth is the number of steps to a blank or past the block's edge, at most `FEATHER`.
    """
    height, width = block.shape
    filled = block.copy()
    depth = np.zeros((height + 2, width + 2), np.int32)
    away = np.full((height + 2, width + 2), height + width, np.int32)
    for y in range(height):
        for x in range(width):
            if not np.isnan(block[y, x]):
                depth[y + 1, x + 1], away[y + 1, x + 1] = FEATHER, 0
    for step in (1, -1):
        for j in range(height):
            y = j + 1 if step == 1 else height - j
            for i in range(width):
                x = i + 1 if step == 1 else width - i
                if depth[y, x]:
                    depth[y, x] = min(depth[y, x], depth[y - step, x] + 1, depth[y, x - step] + 1)
                    continue
                for v, u in ((y - step, x), (y, x - step)):
                    if away[v, u] + 1 < away[y, x]:
                        away[y, x], filled[y - 1, x - 1] = away[v, u] + 1, filled[v - 1, u - 1]
    return filled, depth[1:-1, 1:-1]
