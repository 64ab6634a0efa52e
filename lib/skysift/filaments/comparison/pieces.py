"""Connected pieces of a mask, joined across tiles and the longitude seam."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...arrays import Box
from ...maps import SkyMap
from ...tiling import Tile, run_pieces

#: Reads a box of a map as booleans.
Selection = Callable[[Box], np.ndarray]


def piece_overlaps(
    grid: SkyMap, mask: Selection, other: Selection, tile_size: int = 1024
) -> tuple[np.ndarray, np.ndarray]:
    """Return the area of each 8-connected piece of ``mask``, and how much of it is in ``other``."""
    work = partial(_tile_pieces, grid.unique_shape[1], mask, other)
    sums, places, owners, count = [], [], [], 0
    for tile_sums, place, owner in run_pieces(work, grid.tiles(tile_size, halo=1)):
        sums.append(tile_sums)
        places.append(place)
        owners.append(owner + count)
        count += tile_sums.shape[1]
    # Two tiles' pieces are one if they hold the same pixel.
    shared, pixel = np.unique(np.concatenate(places), return_inverse=True)
    links = (np.ones(len(pixel)), (np.concatenate(owners), count + pixel))
    graph = coo_array(links, shape=(count + len(shared),) * 2)
    piece = connected_components(graph, directed=False)[1][:count]
    area, overlap = (np.bincount(piece, row).astype(int) for row in np.hstack(sums))
    return area, overlap


def _tile_pieces(
    width: int, mask: Selection, other: Selection, tile: Tile
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each piece's two sums over the core, and the pixels that other tiles may also see."""
    labels, count = ndimage.label(mask(tile.outer), np.ones((3, 3)))
    core = labels[tile.inner]
    sums = [
        np.bincount(part, minlength=count + 1)[1:]
        for part in (core.ravel(), core[other(tile.core)])
    ]
    rim = labels > 0
    rim[2:-2, 2:-2] = False
    y, x = np.nonzero(rim)
    place = (y + tile.outer[0].start) * width + (x + tile.outer[1].start) % width
    return np.array(sums), place, labels[y, x] - 1
