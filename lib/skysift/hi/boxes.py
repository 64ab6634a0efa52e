"""Finding the sources of a label cube and reading their voxels in bounded memory."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Box, box_shape, slabs, within
from ..cubes import Cube, read_companion
from ..errors import InputError
from ..files import PathLike
from ..tiling import run_pieces

# The most voxels read at once, unless one channel holds more.
SLAB_VOXELS = 2**21


def grow(box: Box, margins: Sequence[int], shape: tuple[int, ...]) -> Box:
    """Widen a box on every side, without leaving a cube of this shape."""
    return tuple(
        slice(max(side.start - margin, 0), min(side.stop + margin, length))
        for side, margin, length in zip(box, margins, shape, strict=True)
    )


def box_around(voxel: Sequence[int], margins: Sequence[int], shape: tuple[int, ...]) -> Box:
    """Return the box within these margins of a voxel, without leaving a cube of this shape."""
    return grow(tuple(slice(at, at + 1) for at in voxel), margins, shape)


def channel_runs(box: Box) -> Iterator[Box]:
    """Cut a box into runs of whole channels that are small enough to read."""
    z, y, x = box
    depth = max(SLAB_VOXELS // math.prod(box_shape(box)[1:]), 1)
    for start in range(z.start, z.stop, depth):
        yield slice(start, min(start + depth, z.stop)), y, x


def check_cube(cube: Any) -> None:
    """Refuse anything but a `Cube`, such as its path or its array."""
    if not isinstance(cube, Cube):
        raise InputError(f"Expected a Cube from skysift.read_cube, not {type(cube).__name__}.")


def label_array(cube: Cube, labels: Any) -> Any:
    """Return the sliceable array of a label cube, path or array that lies on the cube's grid."""
    check_cube(cube)
    if isinstance(labels, str | os.PathLike):
        labels = read_companion(labels, cube)
    array = labels.data if isinstance(labels, Cube) else labels
    if tuple(getattr(array, "shape", ())) != cube.shape:
        raise InputError(
            f"The labels have the shape {getattr(array, 'shape', None)} and the cube "
            f"{cube.shape}; they must be on the same (channel, y, x) grid."
        )
    if isinstance(labels, Cube) and not cube.same_grid(labels):
        raise InputError(
            "The labels' coordinates differ from the cube's by more than half a voxel; "
            "pass labels.data if the voxels do correspond."
        )
    return array.filled(0) if np.ma.isMaskedArray(array) else array


def input_files(cube: Cube, labels: Any) -> list[PathLike]:
    """Return the files that the cube and its labels were read from."""
    own = [labels] if isinstance(labels, str | os.PathLike) else getattr(labels, "sources", ())
    return [*cube.sources, *own]


def find_boxes(labels: Any) -> dict[int, Box]:
    """Return the bounding box of every label, in ascending order of label."""
    if hasattr(labels, "boxes"):  # The finders' own labels know them already.
        ids, limits = np.arange(1, len(labels.boxes) + 1), labels.boxes
    else:
        parts = run_pieces(partial(_scan, labels), slabs(labels.shape, SLAB_VOXELS), local=True)
        ids, limits = _enclose(*map(np.concatenate, zip(*parts, strict=True)))
    return {
        label: (slice(*z), slice(*y), slice(*x))
        for label, (z, y, x) in zip(ids.tolist(), limits.tolist(), strict=True)
    }


def _scan(labels: Any, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels of a slab and their (n, 3, 2) limits, working on runs along x."""
    slab = np.asarray(labels[box])
    places = np.flatnonzero(slab != 0)
    values = slab.ravel()[places]
    if slab.dtype.kind == "f":
        places, values = places[~np.isnan(values)], values[~np.isnan(values)]
    if not places.size:
        return np.empty(0, np.int64), np.empty((0, 3, 2), np.int64)
    starts_run = places % slab.shape[2] == 0
    starts_run[0] = True
    starts_run[1:] |= (np.diff(places) != 1) | (values[1:] != values[:-1])
    first = np.flatnonzero(starts_run)
    ids = values[first]
    wrong = (ids < 0) | np.isinf(ids) | (ids != np.floor(ids))
    if wrong.any():
        raise InputError(
            f"Labels must be whole numbers, 0 for no source, but these hold {ids[wrong][0]:g}."
        )
    lower = np.stack(np.unravel_index(places[first], slab.shape), axis=1)
    lower += [side.start for side in box]
    upper = lower + 1
    upper[:, 2] += np.diff(first, append=len(places)) - 1
    return _enclose(ids.astype(np.int64), np.stack([lower, upper], axis=2))


def _enclose(ids: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge the limits that share a label."""
    order = np.argsort(ids)
    unique, first = np.unique(ids[order], return_index=True)
    lower = np.minimum.reduceat(limits[order, :, 0], first)
    upper = np.maximum.reduceat(limits[order, :, 1], first)
    return unique, np.stack([lower, upper], axis=2)


class Voxels(NamedTuple):
    """Some of a source's non-blank voxels, placed relative to its box."""

    z: np.ndarray
    y: np.ndarray
    x: np.ndarray
    values: np.ndarray


class Slab(NamedTuple):
    """Some channels of a source's box, read with a rim of one voxel where the cube has one."""

    data: np.ndarray
    labels: np.ndarray
    inner: Box  # The part without the rim.
    mask: np.ndarray  # The source's non-blank voxels in that part.
    voxels: Voxels


@dataclass
class Source:
    """One label of a cube. A small one is read once; a huge one is read again on each pass."""

    data: Any
    labels: Any
    id: int
    box: Box

    def __post_init__(self) -> None:
        self.shape = box_shape(self.box)
        parts = list(channel_runs(self.box))
        self.whole = self._read(parts[0]) if len(parts) == 1 else None

    def __iter__(self) -> Iterator[Slab]:
        return map(self._read, channel_runs(self.box)) if self.whole is None else iter([self.whole])

    def _read(self, part: Box) -> Slab:
        outer = grow(part, (1, 1, 1), self.data.shape)
        data, labels = np.asarray(self.data[outer]), np.asarray(self.labels[outer])
        inner = within(part, outer)
        mask = (labels[inner] == self.id) & np.isfinite(data[inner])
        z, y, x = np.unravel_index(np.flatnonzero(mask), mask.shape)
        z = z + (part[0].start - self.box[0].start)
        voxels = Voxels(z, y, x, data[inner][mask].astype(np.float64))
        return Slab(data, labels, inner, mask, voxels)
