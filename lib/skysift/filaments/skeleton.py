"""The one-pixel-wide skeleton of a mask, as a sparse graph that spans tiles and the seam."""

from dataclasses import dataclass
from functools import partial

import numba
import numpy as np

from ..maps import SkyMap
from ..spikes import blank_spikes
from ..tiling import Tile, run_pieces
from .filters import gaussian_taps, local_mean
from .segmentation import SIGNS, Segmentation
from .thinning import thin

#: In model pixels. A tile sees this much of its neighbours, enough for masks twice as wide.
HALO = 64
_RELIEF = (1.0, 5.0)  # Crests are those of the map between these two Gaussian sigmas.
_SIDES = (4, 7)  # How far from the skeleton its sides are sampled.


@dataclass(frozen=True)
class Skeleton:
    """Pixels sorted by column, then row.

    ``height`` is how far each stands above its sides, times the square of its probability, so
    that a certain filament is told from a doubtful ridge that continues it.
    """

    y: np.ndarray
    x: np.ndarray
    height: np.ndarray
    period: int | None

    def __getitem__(self, keep: np.ndarray) -> Skeleton:
        return Skeleton(self.y[keep], self.x[keep], self.height[keep], self.period)

    def chains(self) -> Chains:
        """Cut the graph at its ends and junctions."""
        width = self.period or int(self.x.max(initial=0)) + 3
        columns = np.searchsorted(self.x, np.arange(width + 1))
        return Chains(*_trace(_link(self.y, self.x, columns)))


@dataclass(frozen=True)
class Chains:
    """Chain ``k`` is the pixels ``pixels[starts[k]:starts[k + 1]]``, junctions included."""

    pixels: np.ndarray
    starts: np.ndarray
    degree: np.ndarray  #: How many neighbours each pixel of the skeleton has.

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def ends(self) -> np.ndarray:
        """The first and last pixel of each chain, shaped ``(n, 2)``."""
        return self.pixels[np.column_stack([self.starts[:-1], self.starts[1:] - 1])]


def find_skeleton(sky: SkyMap, seg: Segmentation, scale: float, tile_size: int) -> Skeleton:
    """Thin the mask tile by tile. ``scale`` is the size of a model pixel."""
    pieces = sky.tiles(tile_size, halo=round(HALO * scale))
    work = partial(_thin, sky, seg, scale)
    y, x, height = map(
        np.concatenate, zip(*run_pieces(work, pieces, label="thinning"), strict=True)
    )
    return Skeleton(y, x, height, sky.period)[np.argsort(x, kind="stable")]


def _thin(
    sky: SkyMap, seg: Segmentation, scale: float, tile: Tile
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    block = SIGNS[seg.polarity] * blank_spikes(sky.block(tile.outer))
    valid = np.isfinite(block)
    fine, broad = (
        local_mean(block, valid, gaussian_taps(sigma * scale, round(2.5 * sigma * scale)))
        for sigma in _RELIEF
    )
    y, x = np.nonzero(thin(seg.mask.block(tile.outer) > 0, fine - broad)[tile.inner])
    rows, columns = y + tile.inner[0].start, x + tile.inner[1].start
    height = np.zeros(len(y))
    for step in np.outer(_SIDES, np.exp(1j * np.pi / 4 * np.arange(4))).ravel() * scale:
        dy, dx = round(step.imag), round(step.real)
        left, right = (
            block[
                (rows + k * dy).clip(0, len(block) - 1),
                (columns + k * dx).clip(0, block.shape[1] - 1),
            ]
            for k in (-1, 1)
        )
        height = np.fmax(height, block[rows, columns] - (left + right) / 2)
    height *= seg.probability.block(tile.core)[y, x] ** 2
    y, x = ((at + part.start).astype(np.int32) for at, part in zip((y, x), tile.core, strict=True))
    return y, x, height


@numba.njit(cache=True, nogil=True)
def _link(y: np.ndarray, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return each pixel's neighbours, then -1. A corner counts only if no side leads to it."""
    neighbours = np.full((len(y), 4), -1, np.int32)
    near = np.empty((3, 3), np.int32)
    for k in range(len(y)):
        near[:] = -1
        for i in range(3):
            column = (x[k] + i - 1) % (len(columns) - 1)
            first, last = columns[column], columns[column + 1]
            at = first + np.searchsorted(y[first:last], y[k] - 1)
            while at < last and y[at] <= y[k] + 1:
                near[y[at] - y[k] + 1, i] = at
                at += 1
        count = 0
        for j in range(3):
            for i in range(3):
                side = (i == 1) != (j == 1)
                corner = i != 1 and j != 1 and near[1, i] < 0 and near[j, 1] < 0
                if near[j, i] >= 0 and (side or corner):
                    neighbours[k, count] = near[j, i]
                    count += 1
    return neighbours


@numba.njit(cache=True, nogil=True)
def _trace(neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    degree = np.zeros(len(neighbours), np.int8)
    room = 0
    for k in range(len(neighbours)):
        for slot in range(4):
            degree[k] += neighbours[k, slot] >= 0
        room += 1 if degree[k] == 2 else max(degree[k], 1)
    pixels, starts = np.empty(room, np.int32), np.zeros(room + 1, np.int64)
    seen = np.zeros(len(neighbours), np.bool_)
    size = count = 0
    for rings in (False, True):  # What the first round leaves are rings without a junction.
        for first in range(len(neighbours)):
            if (degree[first] == 2) != rings or seen[first]:
                continue
            seen[first] = rings
            for slot in range(1 if rings else max(degree[first], 1)):
                before, at = first, neighbours[first, slot]
                if at >= 0 and (seen[at] or (degree[at] != 2 and at < first)):
                    continue
                pixels[size] = first
                size += 1
                while at >= 0 and not seen[at]:
                    pixels[size] = at
                    size += 1
                    if degree[at] != 2:
                        break
                    seen[at] = True
                    before, at = at, neighbours[at, 0] + neighbours[at, 1] - before
                count += 1
                starts[count] = size
    return pixels[:size].copy(), starts[: count + 1].copy(), degree
