"""Adding vetted real galaxies to the truth that a V-Net learns from."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from skysift.arrays import slabs
from skysift.cubes import Cube
from skysift.errors import InputError
from skysift.hi.boxes import label_array
from skysift.hi.finding import Found
from skysift.hi.labels import labels_at
from skysift.hi.searching import flat_positions
from skysift.vetting import Decisions


def _voxels(labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat positions and the ids of the labelled voxels."""
    parts = []
    for box in slabs(labels.shape):
        block = np.asarray(labels[box])
        parts.append((flat_positions(block > 0, box, labels.shape), block[block > 0].astype(int)))
    positions, ids = map(np.concatenate, zip(*parts, strict=True))
    return positions, ids


def _verdicts(finds: Sequence[Found], vetted: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return which of each finder's detections were accepted, and which were rejected."""
    if isinstance(vetted, str | os.PathLike):
        vetted = Decisions(vetted)
    if isinstance(vetted, Decisions):
        if not vetted.path.is_file():
            raise InputError(f"{vetted.path} does not exist; it should hold vetting decisions.")
        words = [np.asarray(vetted.apply(found.catalog)["decision"]) for found in finds]
        return [(word == "accept", word == "reject") for word in words]
    flags = [np.asarray(accepted) for accepted in vetted]
    lengths = [(len(found),) for found in finds]
    if [f.shape for f in flags] != lengths or any(f.size and f.dtype != bool for f in flags):
        raise InputError(
            "vetted must be vetting decisions, their path, or one True or False for each "
            f"detection: arrays of the lengths {[len(found) for found in finds]}."
        )
    return [(f.astype(bool), np.zeros(len(f), bool)) for f in flags]


def add_real_sources(labels: Any, finds: Sequence[Found], vetted: Any) -> Cube:
    """Return the mocks' labels with the vetted real sources after them.

    A real source is the union of an accepted detection's mask and those of the other finders that
    overlap it and were not rejected. Detections that lie mostly on mocks add nothing.

    Parameters
    ----------
    labels : Cube, array or None
        The mocks inserted into the cube, if any. They keep their ids and their voxels.
    finds : list of Found
        The results of one or more finders on that cube.
    vetted : Decisions, path or list of arrays
        Decisions made in `skysift_widgets.vet`, or for each finder which detections are real.
    """
    if isinstance(finds, Found) or not finds or not all(isinstance(f, Found) for f in finds):
        raise InputError("finds must be a list of one or more results of hi.find.")
    cube = finds[0].cube
    nothing = np.empty(0, int)
    mocks, mock_ids = (nothing, nothing) if labels is None else _voxels(label_array(cube, labels))
    accepted, rejected = map(np.concatenate, zip(*_verdicts(finds, vetted), strict=True))
    parts, count = [], 0
    for found in finds:
        positions, ids = _voxels(label_array(cube, found.labels))
        parts.append((positions, count + np.searchsorted(found.catalog["id"], ids)))
        count += len(found)
    positions, rows = map(np.concatenate, zip(*parts, strict=True))

    on_mock = np.isin(positions, mocks)
    is_mock = 2 * np.bincount(rows, on_mock, count) > np.bincount(rows, minlength=count)
    usable = ~on_mock & ~(is_mock | rejected)[rows]
    seeds = positions[usable & accepted[rows]]
    joined = usable & np.isin(rows, rows[usable & np.isin(positions, seeds)])
    positions, first, columns = np.unique(positions[joined], return_index=True, return_inverse=True)
    rows = rows[joined]
    # Detections that share a voxel are one source.
    links = sparse.coo_array((np.ones(len(rows)), (rows, rows[first][columns])), (count, count))
    groups = sparse.csgraph.connected_components(links, directed=False)[1][rows[first]]
    real_ids = np.unique(groups, return_inverse=True)[1] + 1 + mock_ids.max(initial=0)
    everything = np.concatenate([mocks, positions]), np.concatenate([mock_ids, real_ids])
    return cube.label_cube(labels_at(cube.shape, *everything))
