"""The plain threshold: a cut on the map's values, fitted to the labels of the other folds."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...errors import InputError
from ...tiling import Tile
from ..labelling import TrainingData
from ..segmentation import Segmentation
from .metrics import rank_by_fold

#: Cuts are tried at up to this many filament values of each fold, evenly spaced in rank.
_CANDIDATES = 10_000


@dataclass(frozen=True)
class Threshold:
    """Flags pixels at or above a cut. ``cuts[f]`` was fitted without fold ``f``."""

    cuts: np.ndarray

    @classmethod
    def fit(cls, data: TrainingData) -> Threshold:
        """Find, for each fold, the cut with the best DSC on all the other folds."""
        ranked = rank_by_fold(data, data.sky)
        if sum(len(fold.filament) > 0 for fold in ranked.values()) < 2:
            raise InputError("A comparison needs filament labels in at least two folds.")
        samples = [f.filament[:: len(f.filament) // _CANDIDATES + 1] for f in ranked.values()]
        tried = np.unique(np.concatenate(samples))
        # By fold, class and cut: the pixels flagged. The cut at -inf counts them all.
        levels = np.concatenate([[-np.inf], tried], dtype=tried.dtype)
        flagged = np.zeros((data.k + 1, 2, len(levels)), np.int64)
        for number, fold in ranked.items():
            flagged[number] = [len(values) - values.searchsorted(levels) for values in fold]
        true, false = np.moveaxis(flagged.sum(axis=0) - flagged, 1, 0)
        dsc = 2 * true / (true + false + true[:, :1])
        return cls(tried[dsc[:, 1:].argmax(axis=1)])

    def __call__(self, data: TrainingData) -> Segmentation:
        """Return the mask, with the map itself as the score by which pixels are ranked."""
        mask = data.sky.assemble(partial(self._mask, data), data.sky.tiles(), np.uint8)
        facts = {"model": "plain threshold"}
        return Segmentation(data.sky, data.sky.derived(mask, "filament mask"), facts=facts)

    def _mask(self, data: TrainingData, tile: Tile) -> np.ndarray:
        return data.sky.block(tile.core) >= self.cuts[data.folds.block(tile.core).astype(np.uint8)]
