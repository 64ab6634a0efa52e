"""The paper's four scores and the share flagged, fold by fold, over a map of any size."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
from astropy.table import Table

from ...errors import InputError
from ...maps import SkyMap
from ...tiling import Tile, run_pieces
from ..labelling import BACKGROUND, FILAMENT, TrainingData
from ..segmentation import Segmentation
from .similarity import BLOCK, local_similarity

METRICS = ("dsc", "map", "auc", "mssim", "flagged")
TILE_SIZE = 512
_CHUNK = 2**20


class Ranked(NamedTuple):
    """The scores of one fold's labelled pixels, each class in ascending order."""

    filament: np.ndarray
    background: np.ndarray


def ranking_scores(ranked: Ranked) -> tuple[float, float]:
    """Return the average precision and the area under the ROC curve; NaN if a class is empty.

    Both are means over the filament pixels, of the precision at that pixel's score and of the
    share of the background below it, so they need no curve in memory.
    """
    filament, background = ranked
    if not (len(filament) and len(background)):
        return np.nan, np.nan
    precision = below = 0.0
    for start in range(0, len(filament), _CHUNK):
        cuts = filament[start : start + _CHUNK]
        true = len(filament) - filament.searchsorted(cuts)
        lower = background.searchsorted(cuts)
        precision += (true / (true + len(background) - lower)).sum()
        below += (lower + background.searchsorted(cuts, "right")).sum() / 2
    return precision / len(filament), below / len(filament) / len(background)


def require_same_grid(first: SkyMap, *others: SkyMap) -> None:
    """Raise unless all maps have the shape of ``first``."""
    for other in others:
        if other.shape != first.shape:
            raise InputError(
                f"Maps of shapes {first.shape} and {other.shape} cannot be compared; "
                "segment the map that the labels belong to."
            )


def rank_by_fold(
    data: TrainingData, score: SkyMap, tile_size: int = TILE_SIZE
) -> dict[int, Ranked]:
    """Collect and sort ``score`` on the labelled pixels. Only these values are held in memory."""
    require_same_grid(data.sky, score)
    parts: dict[tuple[int, int], list[np.ndarray]] = defaultdict(list)
    for found in run_pieces(partial(_labelled, data, score), data.sky.tiles(tile_size)):
        for key, values in found.items():
            parts[key].append(values)

    def joined(fold: int, label: int) -> np.ndarray:
        values = np.concatenate(parts.pop((fold, label)))
        values.sort()
        return values

    folds = sorted({fold for fold, _ in parts})
    return {fold: Ranked(joined(fold, FILAMENT), joined(fold, BACKGROUND)) for fold in folds}


def _labelled(data: TrainingData, score: SkyMap, tile: Tile) -> dict[tuple[int, int], np.ndarray]:
    values, classes, folds = (item.block(tile.core) for item in (score, data.classes, data.folds))
    usable = np.isfinite(values) & (folds > 0)
    found = {}
    for fold in np.flatnonzero(np.bincount(folds[usable].astype(np.uint8))):
        inside = usable & (folds == fold)
        for label in (FILAMENT, BACKGROUND):
            found[int(fold), label] = values[inside & (classes == label)]
    return found


def score_folds(
    data: TrainingData, seg: Segmentation, normalized: SkyMap, *, tile_size: int = TILE_SIZE
) -> Table:
    """Score a held-out segmentation in each fold's test areas.

    Returns
    -------
    Table
        One row a fold. ``dsc`` (of the mask), ``map`` and ``auc`` (of the probability) use the
        labelled pixels. ``mssim`` compares the mask with ``normalized`` in 7-pixel blocks, and
        ``flagged`` is the mask's share; these two use all pixels that are not blank. A score that
        a fold cannot have, for want of a class, is NaN.
    """
    require_same_grid(data.sky, seg.mask, normalized)
    ranked = rank_by_fold(data, seg.probability, tile_size)
    pieces = data.sky.tiles(tile_size, halo=BLOCK.radius)
    totals = sum(run_pieces(partial(_count, data, seg, normalized), pieces, label="scoring"))
    rows = []
    for fold, classes in ranked.items():
        pixels, flagged, true, false, windows, similarity = np.asarray(totals)[:, fold]
        filament, background = map(len, classes)
        dsc = 2 * true / (true + false + filament) if filament else np.nan
        mssim = similarity / windows if windows else np.nan
        scores = dsc, *ranking_scores(classes), mssim, flagged / pixels
        rows.append((fold, *scores, filament, background))
    if not rows:
        raise InputError("The segmentation is blank in every fold, so there is nothing to score.")
    return Table(rows=rows, names=["fold", *METRICS, "filament_pixels", "background_pixels"])


def _count(data: TrainingData, seg: Segmentation, normalized: SkyMap, tile: Tile) -> np.ndarray:
    """Return six sums for each of the 256 possible folds."""
    mask = seg.mask.block(tile.outer) > 0
    local = local_similarity(normalized.block(tile.outer), mask)[tile.inner]
    valid = np.isfinite(seg.probability.block(tile.core))
    classes, folds = data.classes.block(tile.core), data.folds.block(tile.core)
    flagged, whole = mask[tile.inner] & valid, np.isfinite(local) & valid
    kinds = (
        valid,
        flagged,
        flagged & (classes == FILAMENT),
        flagged & (classes == BACKGROUND),
        whole,
    )
    counts = [np.bincount(folds[kind].astype(np.uint8), minlength=256) for kind in kinds]
    return np.array([*counts, np.bincount(folds[whole].astype(np.uint8), local[whole], 256)])
