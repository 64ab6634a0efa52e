"""Giving each pixel of the mask to its nearest spine, and summing over those regions."""

from functools import partial

import numba
import numpy as np

from ..maps import SkyMap
from ..spikes import blank_spikes
from ..tiling import Tile
from .networks import Strokes
from .skeleton import HALO

#: The background is taken within this many model pixels of the mask. The nearer half is left out,
#: since it holds the filament's own wings.
SURROUND = 6
SUMS = ("pixels", "probability", "background", "background_pixels", "edge", "blank")


def label_regions(
    sky: SkyMap, mask: SkyMap, probability: SkyMap, strokes: Strokes, scale: float, tile_size: int
) -> tuple[SkyMap, dict[str, np.ndarray]]:
    """Return the map of ids, which count from 1, and each filament's `SUMS`."""
    pieces = sky.tiles(tile_size, halo=round(HALO * scale))
    work = partial(_label_tile, sky, mask, probability, strokes, SURROUND * scale)
    ids, parts = sky.assemble_with(work, pieces, np.int32, label="labelling")
    sums = np.zeros((int(strokes.main.sum()), len(SUMS)))
    for present, part in parts:
        sums[present] += part
    return sky.derived(ids, "filament ids"), dict(zip(SUMS, sums.T, strict=True))


def _label_tile(
    sky: SkyMap, mask: SkyMap, probability: SkyMap, strokes: Strokes, surround: float, tile: Tile
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    (rows, columns), skeleton = tile.outer, strokes.skeleton
    turns = range(
        columns.start // sky.unique_shape[1], (columns.stop - 1) // sky.unique_shape[1] + 1
    )
    seeds = []
    for shift in (turn * sky.unique_shape[1] for turn in turns):
        limits = np.array([columns.start - shift, columns.stop - shift], skeleton.x.dtype)
        part = slice(*np.searchsorted(skeleton.x, limits))
        y, x, owner = skeleton.y[part], skeleton.x[part] + shift, strokes.owner[part]
        keep = (y >= rows.start) & (y < rows.stop) & (owner >= 0)
        seeds.append([y[keep] - rows.start, x[keep] - columns.start, owner[keep]])
    y, x, owner = np.concatenate(seeds, axis=1)
    present, local = np.unique(owner, return_inverse=True)
    inside = mask.block(tile.outer) > 0
    labels = np.zeros(inside.shape, np.int32)
    labels[y, x] = local + 1
    _spread(labels, inside, np.inf)
    ids = np.concatenate([[0], present + 1], dtype=np.int32)[labels[tile.inner]]
    _spread(labels, ~inside, surround / 2)
    wings = (labels > 0) & ~inside
    _spread(labels, ~inside, surround / 2)
    labels[wings] = 0
    values = sky.block(tile.outer)
    sums = _sum(
        labels,
        inside,
        blank_spikes(values),
        probability.block(tile.outer).astype(np.float32, copy=False),
        (tile.inner[0].start, tile.inner[0].stop),
        (tile.inner[1].start, tile.inner[1].stop),
        len(present),
    )
    return ids, (present, sums)


@numba.njit(cache=True, nogil=True)
def _spread(labels: np.ndarray, open_: np.ndarray, reach: float) -> None:
    """Grow the labels through the ``open_`` pixels, up to ``reach`` from where each began."""
    height, width = labels.shape
    queue = np.empty((labels.size, 4), np.int32)
    size = at = 0
    for y in range(height):
        for x in range(width):
            if labels[y, x]:
                queue[size, 0], queue[size, 1], queue[size, 2], queue[size, 3] = y, x, y, x
                size += 1
    while at < size:
        y, x, y0, x0 = queue[at, 0], queue[at, 1], queue[at, 2], queue[at, 3]
        at += 1
        for j in range(max(y - 1, 0), min(y + 2, height)):
            for i in range(max(x - 1, 0), min(x + 2, width)):
                if labels[j, i] == 0 and open_[j, i] and (j - y0) ** 2 + (i - x0) ** 2 <= reach**2:
                    labels[j, i] = labels[y, x]
                    queue[size, 0], queue[size, 1], queue[size, 2], queue[size, 3] = j, i, y0, x0
                    size += 1


@numba.njit(cache=True, nogil=True)
def _sum(
    labels: np.ndarray,
    inside: np.ndarray,
    values: np.ndarray,
    probability: np.ndarray,
    rows: tuple[int, int],
    columns: tuple[int, int],
    count: int,
) -> np.ndarray:
    height, width = labels.shape
    sums = np.zeros((count, len(SUMS)))
    for y in range(rows[0], rows[1]):
        for x in range(columns[0], columns[1]):
            k = labels[y, x] - 1
            if k < 0:
                continue
            if inside[y, x]:
                sums[k, 0] += 1
                sums[k, 1] += probability[y, x]
                # A tile has a halo except at the map's own edges.
                sums[k, 4] += min(y, x, height - 1 - y, width - 1 - x) < 2
                for j in range(max(y - 2, 0), min(y + 3, height)):
                    for i in range(max(x - 2, 0), min(x + 3, width)):
                        sums[k, 5] += np.isnan(values[j, i])
            elif not np.isnan(values[y, x]):
                sums[k, 2] += values[y, x]
                sums[k, 3] += 1
    return sums
