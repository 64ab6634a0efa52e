"""Separable filters, the pyramid that they build, and peaks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skysift.arrays import Box, LazyArray
from skysift.hi.sofia.simd import kernel

#: Cell i of a halved axis is centred on cell 2i of the finer one.
HALVING = np.array([0.25, 0.5, 0.25], np.float32)


def box_limits(box: Box) -> np.ndarray:
    """Return a box's starts and its stops."""
    return np.transpose([(side.start, side.stop) for side in box])


def gaussian(sigma: float) -> np.ndarray:
    """Return the taps of a Gaussian whose sum is 1."""
    reach = int(2.3 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)


@kernel
def _add_scaled(total: np.ndarray, values: np.ndarray, weight: float) -> None:
    for k in range(len(total)):
        total[k] += weight * values[k]


@kernel
def _across_rows(data: np.ndarray, taps: np.ndarray, step: int, out: np.ndarray) -> None:
    for block in range(len(data)):
        for row in range(out.shape[1]):
            first = row * step - len(taps) // 2
            for k in range(max(-first, 0), min(len(taps), data.shape[1] - first)):
                _add_scaled(out[block, row], data[block, first + k], taps[k])


@kernel
def _along_rows(data: np.ndarray, taps: np.ndarray, out: np.ndarray) -> None:
    width = data.shape[1]
    for row in range(len(data)):
        for k in range(len(taps)):
            shift = k - len(taps) // 2
            low, high = max(-shift, 0), min(width - shift, width)
            if low < high:
                _add_scaled(out[row, low:high], data[row, low + shift : high + shift], taps[k])


def convolve(data: np.ndarray, taps: np.ndarray, axes: Sequence[int], step: int = 1) -> np.ndarray:
    """Filter a float32 cube along each of ``axes`` and keep every ``step``-th cell.

    Beyond its edges the cube is zero.
    """
    for axis in axes:
        data, (depth, height, width) = np.ascontiguousarray(data), data.shape
        if axis == 2:
            out = np.zeros_like(data)
            _along_rows(data.reshape(-1, width), taps, out.reshape(-1, width))
            data = out[:, :, ::step]
            continue
        shape = [depth, height, width]
        shape[axis] = -(-shape[axis] // step)
        out, rows = np.zeros(shape, np.float32), (1, -1, height * width) if axis == 0 else None
        _across_rows(data.reshape(rows or data.shape), taps, step, out.reshape(rows or shape))
        data = out
    return np.ascontiguousarray(data)


class Halved(LazyArray):
    """A cube with half as many cells along y and x. Only slices without steps can be read."""

    def __init__(self, source: Any) -> None:
        depth, height, width = source.shape
        self.source, self.dtype = source, source.dtype
        self.shape = (depth, -(-height // 2), -(-width // 2))

    def _read(self, box: Box) -> np.ndarray:
        z, y, x = box
        wide = (slice(max(2 * side.start - 2, 0), 2 * side.stop) for side in (y, x))
        halved = convolve(self.source[z, *wide], HALVING, (1, 2), 2)
        return halved[:, min(y.start, 1) :, min(x.start, 1) :]


@kernel
def _peaks(field: np.ndarray, limits: np.ndarray, places: np.ndarray) -> int:
    count, width = 0, field.shape[2]
    for z in range(field.shape[0]):
        plane = field[z].ravel()
        for at in range(len(plane)):
            value = plane[at]
            if abs(value) <= limits[z]:
                continue
            y, x = divmod(at, width)
            highest = True
            for k in range(max(z - 1, 0), min(z + 2, field.shape[0])):
                for j in range(max(y - 1, 0), min(y + 2, field.shape[1])):
                    for i in range(max(x - 1, 0), min(x + 2, width)):
                        highest &= field[k, j, i] * value <= value * value
            if highest and count < len(places):
                places[count] = z * len(plane) + at
                count += 1
    return count


def peaks(field: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return (n, 3) places of the maxima above each plane's limit, and minima below minus that."""
    places = np.empty(field.size // 8 + 8, np.int64)
    count = _peaks(field, limits.astype(np.float32), places)
    return np.column_stack(np.unravel_index(places[:count], field.shape))


def gather(data: np.ndarray, places: np.ndarray, reach: Sequence[int]) -> np.ndarray:
    """Return the cut-out around each of (n, 3) places, with zeros beyond the cube."""
    out = np.zeros((len(places), *(2 * side + 1 for side in reach)), np.float32)
    _gather(data, np.ascontiguousarray(places - reach), out)
    return out


@kernel
def _gather(data: np.ndarray, corners: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(out)):
        z, y, x = corners[n]
        for k in range(max(-z, 0), min(out.shape[1], data.shape[0] - z)):
            for j in range(max(-y, 0), min(out.shape[2], data.shape[1] - y)):
                for i in range(max(-x, 0), min(out.shape[3], data.shape[2] - x)):
                    out[n, k, j, i] = data[z + k, y + j, x + i]
