"""Label cubes kept as runs of voxels, so that their size follows the sources and not the cube."""

import numpy as np

from ..arrays import Box, LazyArray, box_shape


def expand_runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return every integer of the runs ``start, start + 1, ...``, one run after another."""
    before = np.cumsum(lengths) - lengths
    return np.repeat(starts - before, lengths) + np.arange(lengths.sum())


def find_runs(positions: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and lengths of the runs that ascending flat positions form in rows."""
    first = np.flatnonzero((np.diff(positions, prepend=-2) != 1) | (positions % width == 0))
    return positions[first], np.diff(first, append=len(positions)).astype(np.int32)


class SparseLabels(LazyArray):
    """A (channel, y, x) array of labels from 1 up, and 0 elsewhere. A slice costs only its size.

    Parameters
    ----------
    starts, lengths, ids
        Runs along x that do not overlap or leave their row, in ascending flat position.

    Attributes
    ----------
    boxes : numpy.ndarray
        (labels, 3, 2): each label's start and stop along each axis.
    """

    def __init__(
        self, shape: tuple[int, ...], starts: np.ndarray, lengths: np.ndarray, ids: np.ndarray
    ) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(np.int32)
        self.starts, self.lengths, self.ids = starts, lengths, ids.astype(np.int32, copy=False)
        self.boxes = np.zeros((self.ids.max(initial=0), 3, 2), np.int64)
        self.boxes[:, :, 0] = self.shape
        index, rest = self.ids - 1, starts
        for axis in (2, 1, 0):
            rest, low = np.divmod(rest, self.shape[axis])
            np.minimum.at(self.boxes[:, axis, 0], index, low)
            np.maximum.at(self.boxes[:, axis, 1], index, low + (lengths if axis == 2 else 1))

    @property
    def counts(self) -> np.ndarray:
        """The number of voxels of each label."""
        return np.bincount(self.ids - 1, self.lengths, len(self.boxes)).astype(np.int64)

    def box(self, index: int) -> Box:
        """Return the slices that enclose the label ``index + 1``."""
        return tuple(slice(*limits) for limits in self.boxes[index].tolist())

    def select(self, wanted: np.ndarray) -> SparseLabels:
        """Keep the labels where ``wanted`` is true, renumbered in order."""
        kept = wanted[self.ids - 1]
        ids = np.cumsum(wanted, dtype=np.int32)[self.ids[kept] - 1]
        return SparseLabels(self.shape, self.starts[kept], self.lengths[kept], ids)

    def placed(self, shape: tuple[int, ...], origin: list[int]) -> SparseLabels:
        """Return the same labels within a larger cube, starting at ``origin``."""
        place = np.unravel_index(self.starts, self.shape)
        moved = tuple(at + shift for at, shift in zip(place, origin, strict=True))
        starts = np.asarray(np.ravel_multi_index(moved, shape))
        return SparseLabels(shape, starts, self.lengths, self.ids)

    def _read(self, box: Box) -> np.ndarray:
        (zs, ys, xs), (_, ny, nx) = box, self.shape
        out = np.zeros(box_shape(box), self.dtype)
        planes = np.arange(zs.start, zs.stop, zs.step) * ny
        first, last = np.searchsorted(
            self.starts, (planes + np.array([[ys.start], [ys.stop]])) * nx
        )
        runs = expand_runs(first, last - first)
        row, x = np.divmod(self.starts[runs], nx)
        z, y = np.divmod(row, ny)
        y, between = np.divmod(y - ys.start, ys.step)
        # The columns of `out` at which each run starts and stops, rounding up.
        low = np.maximum(-((xs.start - x) // xs.step), 0)
        high = np.minimum(-((xs.start - x - self.lengths[runs]) // xs.step), out.shape[2])
        lengths = np.where(between, 0, np.maximum(high - low, 0))
        starts = ((z - zs.start) // zs.step * out.shape[1] + y) * out.shape[2] + low
        out.ravel()[expand_runs(starts, lengths)] = np.repeat(self.ids[runs], lengths)
        return out


def labels_at(shape: tuple[int, ...], positions: np.ndarray, ids: np.ndarray) -> SparseLabels:
    """Return the label cube that has these ids at these distinct flat positions."""
    order = np.lexsort((positions, ids))
    # Setting the labels a whole cube apart keeps a run from passing from one to another.
    size = int(np.prod(shape))
    starts, lengths = find_runs(positions[order] + ids[order].astype(np.int64) * size, shape[2])
    run_ids, starts = np.divmod(starts, size)
    order = np.argsort(starts)
    return SparseLabels(shape, starts[order], lengths[order], run_ids[order])
