"""Dealing a map's areas out to folds (Berthelot et al. 2024, Appendix A)."""

from functools import partial

import numpy as np
from astropy.table import QTable

from ...errors import InputError
from ...maps import SkyMap, as_map
from ...tiling import Tile, run_pieces
from .data import AREA, BACKGROUND, FILAMENT

#: How many random deals `balanced_folds` chooses among.
DEALS = 200


def balanced_folds(classes: SkyMap, *, k: int = 5, seed: int = 0) -> SkyMap:
    """Return the fold, from 1 to ``k``, in which each 64-pixel area is test data.

    Each column of areas starts at a random fold and takes the folds in turn, so every fold has a
    share of every longitude. Of `DEALS` such deals, the one that shares out both classes most
    evenly is kept. A map too small to give every fold both classes is refused.
    """
    classes = as_map(classes)
    counts = along_longitude(classes, area_counts(classes))
    _check_count(k, counts[0].size, "areas")
    _, rows, columns = counts.shape
    # What a column gives to the fold that comes n-th in its turn.
    turns = np.stack([counts[:, n::k].sum(axis=1) for n in range(k)], axis=-1)

    def shares(starts: np.ndarray) -> np.ndarray:
        place = (np.arange(k) - starts[:, None]) % k
        return np.take_along_axis(turns, place[None], axis=2).sum(axis=1)

    def unevenness(starts: np.ndarray) -> tuple[int, float]:
        held = shares(starts)
        return int((held == 0).sum()), (held.std(axis=1) / np.maximum(held.mean(axis=1), 1)).sum()

    starts = min(np.random.default_rng(seed).integers(k, size=(DEALS, columns)), key=unevenness)
    for name, held, total in zip(("background", "filament"), shares(starts), counts, strict=True):
        if not held.all():
            raise InputError(
                f"{k} folds cannot all have {name} labels: {np.count_nonzero(total)} of the "
                f"{total.size} areas of {AREA} pixels have any. Label more, or use fewer folds."
            )
    table = (starts + np.arange(rows)[:, None]) % k + 1
    return _paint(classes, table, f"{k} longitude-balanced folds (seed {seed})")


def band_folds(classes: SkyMap, *, k: int = 5) -> SkyMap:
    """Return the naive folds: ``k`` bands of longitude, of equal width in whole areas."""
    classes = as_map(classes)
    areas = np.empty([-(-side // AREA) for side in classes.unique_shape], bool)
    rows, columns = along_longitude(classes, areas).shape
    _check_count(k, columns, "columns of areas")
    table = np.broadcast_to(np.arange(columns) * k // columns + 1, (rows, columns))
    return _paint(classes, table, f"{k} naive bands of longitude")


def both_splits(classes: SkyMap, *, needed: str, k: int = 5, seed: int = 0) -> dict[str, SkyMap]:
    """Return the ``"balanced"`` folds and the ``"bands"``, to compare them.

    The one that is not ``needed`` is left out if the map is too small for it.
    """
    ways = {"balanced": partial(balanced_folds, seed=seed), "bands": partial(band_folds)}
    splits = {}
    for name, deal in ways.items():
        try:
            splits[name] = deal(classes, k=k)
        except InputError:
            if name == needed:
                raise
    return splits


def fold_balance(classes: SkyMap, folds: SkyMap) -> QTable:
    """Return each fold's labelled pixels.

    ``meta["spread"]`` is the largest difference between two folds' shares of one class.
    """
    counts, table = area_counts(classes), area_folds(folds)
    numbers = np.arange(1, table.max() + 1)
    held = np.array([counts[:, table == number].sum(axis=1) for number in numbers]).T
    shares = held / np.maximum(held.sum(axis=1, keepdims=True), 1)
    balance = QTable(
        [numbers, *held, *shares],
        names=["fold", "background", "filament", "background_share", "filament_share"],
        meta={"spread": float(np.ptp(shares, axis=1).max())},
    )
    balance["background_share"].format = balance["filament_share"].format = ".4f"
    return balance


def area_counts(classes: SkyMap) -> np.ndarray:
    """Return the background and filament pixels of every area, with shape (2, rows, columns)."""
    counts = np.zeros((2, *(-(-side // AREA) for side in classes.unique_shape)), np.int64)
    pieces = classes.tiles(32 * AREA)
    for tile, part in zip(pieces, run_pieces(partial(_count, classes), pieces), strict=True):
        counts[:, *(slice(s.start // AREA, -(-s.stop // AREA)) for s in tile.core)] = part
    return counts


def area_folds(folds: SkyMap) -> np.ndarray:
    """Return the fold of every area."""
    return np.asarray(folds.data[::AREA, : folds.unique_shape[1] : AREA], int)


def _count(classes: SkyMap, tile: Tile) -> np.ndarray:
    block = classes.block(tile.core)
    block = np.pad(block, [(0, -side % AREA) for side in block.shape])
    squares = block.reshape(len(block) // AREA, AREA, -1, AREA)
    return np.array([(squares == kind).sum(axis=(1, 3)) for kind in (BACKGROUND, FILAMENT)])


def along_longitude(sky: SkyMap, table: np.ndarray) -> np.ndarray:
    """Swap the last two axes if the map has its longitude along y."""
    return table.swapaxes(-1, -2) if sky.wcs is not None and sky.wcs.wcs.lng == 1 else table


def _check_count(k: int, available: int, what: str) -> None:
    if not 2 <= k <= 255:
        raise InputError(f"k={k} folds is not possible; give from 2 to 255.")
    if k > available:
        raise InputError(
            f"The map has {available} {what} of {AREA} pixels, too few for {k} folds; use fewer."
        )


def _paint(classes: SkyMap, table: np.ndarray, content: str) -> SkyMap:
    work = partial(_paint_tile, along_longitude(classes, table).astype(np.uint8))
    return classes.derived(classes.assemble(work, classes.tiles(), np.uint8), content)


def _paint_tile(table: np.ndarray, tile: Tile) -> np.ndarray:
    rows, columns = (np.arange(part.start, part.stop) // AREA for part in tile.core)
    return table[rows][:, columns]
