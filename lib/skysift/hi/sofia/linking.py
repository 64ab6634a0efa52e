"""Joining marked voxels into detections. The work is done on runs along x, not on the cube."""

from functools import partial
from typing import Any

import numpy as np
from astropy.table import Table

from skysift.arrays import Box
from skysift.cubes import Cube
from skysift.errors import InputError
from skysift.hi.labels import SparseLabels, expand_runs, find_runs

from .detections import Detections
from .masks import BitMask
from .memory import Held, flat_start, held, in_threads
from .noise import measure_noise
from .parfile import SettingsLike, as_settings
from .settings import SofiaSettings
from .simd import kernel


def neighbourhood(shape: tuple[int, ...], settings: SofiaSettings) -> np.ndarray:
    """Return rows of (dz, dy, reach): in the row that far off, neighbours lie within that reach."""
    along, across = settings["linker.radiusZ"], settings["linker.radiusXY"]
    most_z, most_y = min(along, shape[0]), min(across, shape[1])
    dz, dy = np.mgrid[-most_z : most_z + 1, -most_y : most_y + 1].reshape(2, -1)
    if along == 0 or across == 0:
        return np.column_stack([dz, dy, np.full(len(dz), across)])
    left = (float(across) ** 2 * (float(along) ** 2 - dz**2)) / float(along) ** 2 - dy**2
    return np.column_stack([dz, dy, np.sqrt(abs(left))]).astype(np.int64)[left >= 0]


@kernel
def _root(parents: np.ndarray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def _join(
    starts: np.ndarray,
    lengths: np.ndarray,
    rows: np.ndarray,
    ny: int,
    nx: int,
    offsets: np.ndarray,
    parents: np.ndarray,
) -> None:
    """Point each run at the last run of its group. ``rows`` has each row's first run."""
    for row in range(len(rows) - 1):
        for k in range(len(offsets) if rows[row] < rows[row + 1] else 0):
            other, reach = row + offsets[k, 0] * ny + offsets[k, 1], offsets[k, 2]
            if other < 0 or not 0 <= row % ny + offsets[k, 1] < ny:
                continue
            first, end, shift = rows[other], rows[other + 1], (other - row) * nx
            for run in range(rows[row], rows[row + 1]):
                low = starts[run] + shift - reach
                while first < end and starts[first] + lengths[first] <= low:
                    first += 1
                near = first
                while near < end and starts[near] < low + lengths[run] + 2 * reach:
                    a, b = _root(parents, run), _root(parents, near)
                    parents[min(a, b)] = max(a, b)
                    near += 1
    for run in range(len(parents) - 1, -1, -1):
        parents[run] = parents[parents[run]]


def _marked_runs(
    data: Held, mask: BitMask, settings: SofiaSettings, box: Box
) -> tuple[np.ndarray, np.ndarray]:
    positions = mask.positions(box)
    if len(positions):
        values = data.values[box].ravel()[positions]
        positions = positions[values >= (0 if settings["linker.positivity"] else -np.inf)]
    # With no spatial radius, even neighbours along x are not linked.
    width = data.shape[2] if settings["linker.radiusXY"] else 1
    return find_runs(positions + flat_start(box, data.shape), width)


def join_runs(
    shape: tuple[int, ...], starts: np.ndarray, lengths: np.ndarray, offsets: np.ndarray
) -> SparseLabels:
    """Label the groups that ascending runs along x form. ``offsets`` is a `neighbourhood`."""
    nz, ny, nx = shape
    parents, rows = np.arange(len(starts)), np.searchsorted(starts, np.arange(nz * ny + 1) * nx)
    _join(starts, lengths, rows, ny, nx, offsets[: len(offsets) // 2 + 1], parents)
    # Groups are numbered from the end of the cube.
    ids = np.cumsum((parents == np.arange(len(starts)))[::-1], dtype=np.int32)[::-1][parents]
    return SparseLabels(shape, starts, lengths, ids)


def _groups(data: Held, mask: BitMask, settings: SofiaSettings) -> SparseLabels:
    parts = in_threads(partial(_marked_runs, data, mask, settings), data.budget.slabs(data.shape))
    starts, lengths = map(np.concatenate, zip(*parts, strict=True))
    return join_runs(data.shape, starts, lengths, neighbourhood(data.shape, settings))


def _within(values: np.ndarray, settings: SofiaSettings, name: str) -> np.ndarray:
    low, high = settings[f"linker.min{name}"], settings[f"linker.max{name}"] or np.inf
    return (values >= low) & (values <= high)


def _run_sums(data: Held, labels: SparseLabels, box: Box) -> Any:
    """Return the group, and the first four power sums and the extremes, of each run in a box."""
    start = flat_start(box, data.shape)
    stop = start + (box[0].stop - box[0].start) * (box[1].stop - box[1].start) * data.shape[2]
    runs = slice(*np.searchsorted(labels.starts, [start, stop]))
    if runs.start == runs.stop:
        return None
    lengths = labels.lengths[runs]
    values = data.values[box].ravel()[expand_runs(labels.starts[runs] - start, lengths)]
    values, first = values.astype(np.float64), np.cumsum(lengths) - lengths
    squares = values * values
    sums = [np.add.reduceat(v, first) for v in (values, squares, squares * values, squares**2)]
    extremes = np.minimum.reduceat(values, first), np.maximum.reduceat(values, first)
    return labels.ids[runs] - 1, sums, extremes


def _describe(data: Held, labels: SparseLabels, noise: float) -> Table:
    counts, extents = labels.counts, np.diff(labels.boxes)[..., 0]
    totals = np.zeros((4, len(counts)))
    low, high = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
    results = in_threads(partial(_run_sums, data, labels), data.budget.slabs(data.shape))
    for index, sums, extremes in filter(None, results):
        # Adding run by run makes the sums independent of how the cube was cut.
        for total, part in zip(totals, sums, strict=True):
            np.add.at(total, index, part)
        np.minimum.at(low, index, extremes[0])
        np.maximum.at(high, index, extremes[1])
    mean, second, third, fourth = totals / counts
    variance = np.maximum(second - mean**2, 0)
    with np.errstate(all="ignore"):
        columns = {
            "id": np.arange(1, len(counts) + 1),
            "n_pix": counts,
            "chan": extents[:, 0],
            "fill": counts / extents.prod(axis=1),
            "f_min": low / noise,
            "f_max": high / noise,
            "f_sum": totals[0] / noise,
            "mean": mean / noise,
            "std": np.sqrt(variance * counts / (counts - 1)) / noise,
            "skew": (third - 3 * mean * second + 2 * mean**3) / variance**1.5,
            "kurt": (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
            - 3,
            "rel": np.full(len(counts), np.nan),
            "flag": np.zeros(len(counts), int),
        }
    return Table(columns, copy=False)


def link(cube: Cube, mask: Any, settings: SettingsLike = None) -> Detections:
    """Join marked voxels that lie within the ``linker`` radii, and drop groups of the wrong size.

    Parameters
    ----------
    cube : Cube
        The working cube.
    mask : Cube or array
        On the same grid; any value but zero marks a voxel.
    settings
        Groups with a negative sum, which `assess_reliability` needs, are kept only under
        ``reliability.enable`` or ``linker.keepNegative``.
    """
    settings = as_settings(settings)
    if not settings["linker.enable"]:
        raise InputError(
            "linker.enable = false leaves no sources to list; for the unlinked mask, call "
            "hi.sofia.find_voxels."
        )
    data, marks = held(cube.data), mask.data if isinstance(mask, Cube) else mask
    if tuple(marks.shape) != data.shape:
        raise InputError(f"A mask of shape {marks.shape} does not fit a cube of {data.shape}.")
    if not isinstance(marks, BitMask):
        given, marks = marks, BitMask(data.shape, data.budget)
        marks.add(given)
    labels = _groups(data, marks, settings)
    counts, extents = labels.counts, np.diff(labels.boxes)[..., 0]
    labels = labels.select(
        _within(extents[:, 0], settings, "SizeZ")
        & _within(extents[:, 1:], settings, "SizeXY").all(axis=1)
        & _within(counts, settings, "Pixels")
        & _within(counts / extents.prod(axis=1), settings, "Fill")
    )
    noise = measure_noise(cube.with_data(data))
    table = _describe(data, labels, noise if noise > 0 else 1.0)
    linked = Detections(cube.label_cube(labels), table, cube.label_cube(marks), labels)
    if settings["reliability.enable"] or settings["linker.keepNegative"]:
        return linked
    return linked.select(table["f_sum"] >= 0)
