"""Pairing detections with true sources by their brightest voxels."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from astropy.table import QTable

from ...arrays import Box, box_shape
from ..boxes import channel_runs, find_boxes, label_array
from ..mocks.truth import SimulatedCube
from .scores import Matches


class _Region(NamedTuple):
    """A label's voxels, and the labels of another cube that lie under them."""

    volume: int
    peak: float
    under_peak: int
    overlaps: Counter[int]


def match(found: Any, truth: SimulatedCube, *, before: Any = None, real: Any = None) -> Matches:
    """Pair a finder's detections one to one with the galaxies of a simulated or injected cube.

    A detection can match a source if its brightest voxel lies in the source's mask, or if it holds
    the source's brightest voxel. Brighter sources choose first, each the detection that
    overlaps it most.

    Parameters
    ----------
    found : Found, or labels as a Cube, path or array
    truth : SimulatedCube
        From `mocks.simulate` or `mocks.insert`.
    before : Found or labels, optional
        What was detected before the mocks were inserted. An unmatched detection that overlaps it
        is never counted as false.
    real : Found or labels, optional
        Known real sources, which join the truth with ``type`` real and ids after the mocks'.
    """
    cube = truth.cube
    labels = _labels(cube, found)
    boxes = find_boxes(labels)
    mocks = truth.galaxies.copy()
    mocks["type"] = np.full(len(mocks), "mock")
    sources = mocks
    # A mock's brightest voxel is known without noise.
    layers = [("mock", truth.labels.data, truth.model.data, 0)]
    if real is not None:
        layers.append(("real", _labels(cube, real), cube.data, len(mocks)))

    volumes, candidates = {}, []
    for kind, true_labels, brightness, first in layers:
        theirs = _regions(true_labels, find_boxes(true_labels), brightness, labels)
        ours = _regions(labels, boxes, cube.data, true_labels)
        volumes = {label: region.volume for label, region in ours.items()}
        pairs = {(region.under_peak, label) for label, region in ours.items()}
        pairs |= {(label, region.under_peak) for label, region in theirs.items()}
        candidates += [
            (theirs[t].peak, theirs[t].overlaps[d], t + first, d, theirs[t].volume, kind)
            for t, d in pairs
            if t and d
        ]
        if kind == "real":
            sources = _with_real(mocks, np.array(list(theirs), int) + first)

    paired: dict[int, tuple[str, int, int, int]] = {}
    taken = set()
    candidates.sort(reverse=True)
    for _, overlap, true_id, label, true_volume, kind in candidates:
        if label not in paired and true_id not in taken:
            paired[label] = (kind, true_id, true_volume, overlap)
            taken.add(true_id)
    for _, overlap, true_id, label, true_volume, _ in candidates:
        paired.setdefault(label, ("fragment", true_id, true_volume, overlap))
    if before is not None:
        unpaired = {label: box for label, box in boxes.items() if label not in paired}
        for label, region in _regions(labels, unpaired, cube.data, _labels(cube, before)).items():
            if region.overlaps[0] < region.volume:
                paired[label] = ("before", 0, 0, 0)

    rows = [
        (label, *paired.get(label, ("false", 0, 0, 0)), volumes[label], math.prod(box_shape(box)))
        for label, box in boxes.items()
    ]
    return Matches(detection_table(rows), sources)


def detection_table(rows: list[tuple]) -> QTable:
    """Make `Matches.detections` from rows of its columns, in the order named here."""
    names = ("id", "type", "true_id", "true_volume", "overlap", "volume", "box_volume")
    table = QTable(rows=rows or None, names=names, dtype=[int, "U8", *[int] * 5])
    union = table["volume"] + table["true_volume"] - table["overlap"]
    table["iou"] = table["overlap"] / np.maximum(union, 1)
    return table


def _labels(cube: Any, found: Any) -> Any:
    return label_array(cube, getattr(found, "labels", found))


def _with_real(mocks: QTable, ids: np.ndarray) -> QTable:
    """Append the real sources, with NaN or "" for what is known only of mocks."""
    real, columns = {"id": ids, "type": np.full(len(ids), "real")}, {}
    for name, column in mocks.columns.items():
        blank = np.full(len(ids), "" if column.dtype.kind == "U" else np.nan)
        columns[name] = np.concatenate([np.asarray(column), real.get(name, blank)])
    return QTable(columns, units=[column.unit for column in mocks.columns.values()])


def _regions(labels: Any, boxes: dict[int, Box], values: Any, others: Any) -> dict[int, _Region]:
    regions = {}
    for label, box in boxes.items():
        volume, peak, under_peak, overlaps = 0, -math.inf, 0, Counter[int]()
        for run in channel_runs(box):
            inside = np.asarray(labels[run]) == label
            if not inside.any():
                continue
            brightness = np.nan_to_num(np.asarray(values[run])[inside], nan=-math.inf)
            under = np.nan_to_num(np.asarray(others[run])[inside]).astype(int)
            ids, counts = np.unique(under, return_counts=True)
            overlaps.update(dict(zip(ids.tolist(), counts.tolist(), strict=True)))
            volume += len(under)
            if brightness.max() > peak:
                peak, under_peak = float(brightness.max()), int(under[brightness.argmax()])
        regions[label] = _Region(volume, peak, under_peak, overlaps)
    return regions
