"""Where two masks differ, and how a mask compares with the catalogue that it learnt from."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table

from ...arrays import Box
from ...errors import InputError
from ...maps import SkyMap
from ...tiling import Tile, run_pieces
from ..labelling import BACKGROUND, FILAMENT, TrainingData
from ..segmentation import Segmentation
from .metrics import require_same_grid
from .pieces import piece_overlaps
from .tables import make_table

#: A profile gives one position to all pixels of a square cell; a map has about this many cells.
CELLS = 200_000


def difference(first: Segmentation, second: Segmentation) -> SkyMap:
    """Return 1 where only ``first`` flags a filament, -1 where only ``second`` does, else 0."""
    grid = first.mask
    require_same_grid(grid, second.mask)
    data = grid.assemble(partial(_subtract, grid, second.mask), grid.tiles(), np.int16)
    return grid.derived(data, "difference of two filament masks")


def _subtract(first: SkyMap, second: SkyMap, tile: Tile) -> np.ndarray:
    return first.block(tile.core).astype(np.int16) - second.block(tile.core)


def difference_profile(
    first: Segmentation, second: Segmentation, *, axis: str = "longitude", bins: int = 36
) -> Table:
    """Return the shares of the map that two masks flag, in bins of Galactic ``axis``.

    ``axis`` is ``"longitude"`` or ``"latitude"``; a map without coordinates is binned by column
    or row. The columns are the bin's middle, its ``pixels`` that are not blank, and the shares
    ``first``, ``second``, ``only_first`` and ``only_second``. Empty bins are left out.
    """
    if axis not in ("longitude", "latitude"):
        raise InputError(f"axis={axis!r} must be 'longitude' or 'latitude'.")
    grid = first.mask
    require_same_grid(grid, second.mask)
    cell = max(math.isqrt(math.prod(grid.shape) // CELLS), 1)
    work = partial(_cell_sums, first, second, cell)
    y, x, *sums = np.hstack(list(run_pieces(work, grid.tiles(cell * (1024 // cell + 1)))))
    position = None if grid.wcs is None else grid.pixel_to_world(x, y)
    if not isinstance(position, SkyCoord):
        name, place = ("x", x) if axis == "longitude" else ("y", y)
    else:
        position = position.galactic
        name, place = axis, position.b.deg if axis == "latitude" else _unbroken(position.l.deg)
    edges = np.histogram_bin_edges(place, bins)
    pixels, *flagged = (np.histogram(place, edges, weights=row)[0] for row in sums)
    middles = (edges[1:] + edges[:-1]) / 2
    rows = [(middles[k], n, *(row[k] / n for row in flagged)) for k, n in enumerate(pixels) if n]
    shares = dict.fromkeys(("first", "second", "only_first", "only_second"), float)
    table = make_table(rows, {name: float, "pixels": int} | shares)
    table[name].unit = u.deg if name == axis else u.pixel
    return table


def _unbroken(longitude: np.ndarray) -> np.ndarray:
    """Count from -180 degrees if that keeps a field across l = 0 in one piece."""
    signed = (longitude + 180) % 360 - 180
    return signed if np.ptp(signed) < np.ptp(longitude) - 1 else longitude


def _cell_sums(first: Segmentation, second: Segmentation, cell: int, tile: Tile) -> np.ndarray:
    """Return the row, the column and five counts for each cell that is not blank."""
    a, b = (seg.mask.block(tile.core) > 0 for seg in (first, second))
    valid = np.isfinite(first.probability.block(tile.core))
    sums = np.array([valid, a, b, a & ~b, b & ~a], np.int32)
    middles = []
    for axis, part in enumerate(tile.core, start=1):
        starts = np.arange(part.start, part.stop, cell)
        sums = np.add.reduceat(sums, starts - part.start, axis)
        middles.append((starts + np.minimum(starts + cell, part.stop) - 1) / 2)
    return np.vstack([np.meshgrid(*middles, indexing="ij"), sums])[:, sums[0] > 0]


def compare_with_catalogue(data: TrainingData, segs: Mapping[str, Segmentation]) -> Table:
    """Compare each mask with the filament labels.

    Returns
    -------
    Table
        ``regions`` counts the catalogue's connected regions, and ``recovered`` is the share of
        them that is at least half flagged. ``background`` is the share of the background labels
        flagged. The mask's pixels divide into those ``on_catalogue``, those ``around`` it (in a
        piece that touches it) and ``new`` ones, which make up ``new_pieces``.
    """
    catalogue = partial(_equals, data.classes, FILAMENT)
    rows = []
    for name, seg in segs.items():
        require_same_grid(data.sky, seg.mask)
        mask = partial(_equals, seg.mask, 1)
        listed, found = piece_overlaps(data.sky, catalogue, mask)
        area, known = piece_overlaps(data.sky, mask, catalogue)
        counts = run_pieces(partial(_background, data, seg), data.sky.tiles())
        labelled, false = np.sum(list(counts), axis=0)
        new = area[known == 0]
        parts = known.sum(), area.sum() - known.sum() - new.sum(), new.sum()
        recovered = _share((2 * found >= listed).sum(), len(listed))
        shares = (_share(part, area.sum()) for part in parts)
        rows.append((name, len(listed), recovered, _share(false, labelled), *shares, len(new)))
    names = ("recovered", "background", "on_catalogue", "around", "new")
    columns = {"model": str, "regions": int} | dict.fromkeys(names, float) | {"new_pieces": int}
    return make_table(rows, columns)


def _equals(image: SkyMap, value: int, box: Box) -> np.ndarray:
    return image.block(box) == value


def _background(data: TrainingData, seg: Segmentation, tile: Tile) -> np.ndarray:
    flags = seg.mask.block(tile.core)[data.classes.block(tile.core) == BACKGROUND]
    return np.array([len(flags), np.count_nonzero(flags)])


def _share(part: float, whole: float) -> float:
    return part / whole if whole else np.nan
