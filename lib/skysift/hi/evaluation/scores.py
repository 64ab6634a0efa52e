"""Detections paired with true sources, and the scores that follow (Barkai et al. 2023)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from astropy.table import QTable, vstack
from numpy.typing import ArrayLike

from ...errors import InputError
from ...images import Summarised

TRUE_TYPES = ("mock", "real")


@dataclass(frozen=True, eq=False, repr=False)
class Matches(Summarised):
    """One finder's detections, each paired with at most one true source.

    Attributes
    ----------
    detections : QTable
        ``id``, ``true_id`` (0 for none), the voxel counts ``volume``, ``true_volume``,
        ``overlap`` and ``box_volume``, ``iou`` and ``type``. That is ``mock`` or ``real`` for a
        match and ``false`` for none. Two types count neither way: ``fragment``, a further piece
        of a matched source, and ``before``, which was there before the mocks were inserted.
    sources : QTable
        The true sources, with ``id`` and ``type``.
    """

    detections: QTable
    sources: QTable

    @property
    def is_true(self) -> np.ndarray:
        """Whether each detection is a match."""
        return np.isin(self.detections["type"], TRUE_TYPES)

    @property
    def is_false(self) -> np.ndarray:
        return np.asarray(self.detections["type"]) == "false"

    @property
    def truth(self) -> QTable:
        """The true sources, with ``found`` and their ``detection_id``."""
        pairs = self.detections[self.is_true]
        partners = dict(zip(pairs["true_id"].tolist(), pairs["id"].tolist(), strict=True))
        table = self.sources.copy()
        table["detection_id"] = np.array([partners.get(i, 0) for i in table["id"].tolist()], int)
        table["found"] = table["detection_id"] > 0
        return table

    def keep(self, wanted: ArrayLike) -> Matches:
        """Return the matches of a cut catalogue, given one truth value for each detection."""
        return Matches(self.detections[_flags(wanted, self.detections, "detection")], self.sources)

    def among(self, wanted: ArrayLike) -> Matches:
        """Count only these true sources, and leave out the detections of the others."""
        sources = self.sources[_flags(wanted, self.sources, "true source")]
        ids = self.detections["true_id"]
        return Matches(self.detections[(ids == 0) | np.isin(ids, sources["id"])], sources)

    def best_cut(self, values: ArrayLike, *, purity: float) -> tuple[float, Matches]:
        """Find the cut on one value a detection that keeps most sources at this purity or more.

        Returns the lowest value kept (infinite if no cut is pure enough), and what is kept.
        """
        values = np.nan_to_num(np.asarray(values, float), nan=-np.inf)
        order = np.argsort(-values)
        true, false = np.cumsum(self.is_true[order]), np.cumsum(self.is_false[order])
        ranked = values[order]
        last_of_equals = np.append(ranked[1:], -np.inf) < ranked
        counts = true * (last_of_equals & (true >= purity * (true + false)))
        cut = float(ranked[counts.argmax()]) if counts.any() else math.inf
        return cut, self.keep(values >= cut)

    def scores(self) -> dict[str, float]:
        """Return counts and scores. Those that nothing defines are NaN; no match scores 0."""
        pairs = self.detections[self.is_true]
        found, false, sources = len(pairs), int(self.is_false.sum()), len(self.sources)
        overlap, volume, true_volume, box = (
            np.asarray(pairs[name], float)
            for name in ("overlap", "volume", "true_volume", "box_volume")
        )
        under = _ratio(np.sum((true_volume - overlap) * overlap / (true_volume * box)), found)
        over = _ratio(np.sum((volume - overlap) * overlap / (volume * box)), found)
        f_score = _ratio(2 * found, sources + found + false) if sources else math.nan
        return {
            "sources": sources,
            "found": found,
            "false": false,
            "fragments": int(np.sum(self.detections["type"] == "fragment")),
            "completeness": _ratio(found, sources),
            "purity": _ratio(found, found + false),
            "f_score": f_score,
            "under_merging": under,
            "over_merging": over,
            "volume_score": 1 - math.hypot(under, over),
            "combined": math.cbrt((1 - under) * (1 - over) * f_score) if found else f_score,
            "iou": float(np.median(pairs["iou"])) if found else math.nan,
        }

    def summary(self) -> dict[str, object]:
        return {name: round(value, 3) for name, value in self.scores().items()}


def pool(parts: Sequence[Matches]) -> Matches:
    """Join the matches of several cubes. ``id`` and ``true_id`` are shifted to stay unique."""
    detections, sources, first_detection, first_source = [], [], 0, 0
    for part in parts:
        found, true = part.detections.copy(), part.sources.copy()
        found["id"] += first_detection
        found["true_id"][found["true_id"] > 0] += first_source
        true["id"] += first_source
        first_detection = np.asarray(found["id"]).max(initial=first_detection)
        first_source = np.asarray(true["id"]).max(initial=first_source)
        detections.append(found)
        sources.append(true)
    return Matches(*(vstack(t, metadata_conflicts="silent") for t in (detections, sources)))


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def _flags(wanted: ArrayLike, table: QTable, row: str) -> np.ndarray:
    flags = np.asarray(wanted)
    if flags.shape != (len(table),) or (flags.size and flags.dtype != bool):
        raise InputError(
            f"Expected True or False for each {row} ({len(table)}), not {flags.size} {flags.dtype}."
        )
    return flags.astype(bool)
