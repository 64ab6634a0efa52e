"""Statistics in windows on a grid, and the map that SoFiA interpolates between them."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skysift.arrays import Box, LazyArray, box_shape
from skysift.tiling import run_pieces, tiles, worker_count

from .estimators import estimate_windows
from .memory import as_floats, progress_label
from .settings import SofiaSettings
from .simd import LANES, kernel

_BLOCK_VOXELS = 2**24


@dataclass(frozen=True)
class _Axis:
    length: int
    window: int
    step: int

    @property
    def nodes(self) -> np.ndarray:
        count = -(-self.length // self.step)
        return (self.length - self.step * (count - 1)) // 2 + self.step * np.arange(count)

    @property
    def windows(self) -> np.ndarray:
        """Each node's start and stop."""
        reach = self.window // 2
        return np.clip(self.nodes[:, None] + [-reach, reach + 1], 0, self.length)


def _axes(shape: tuple[int, ...], settings: SofiaSettings, section: str) -> list[_Axis]:
    axes = []
    for length, name in zip(shape, ("Z", "XY", "XY"), strict=True):
        key = f"{section}.window{name}"
        window = (settings[key] or SofiaSettings()[key]) | 1
        axes.append(_Axis(length, window, (settings[f"{section}.grid{name}"] or window // 2) | 1))
    return axes


def _estimate_block(data: Any, statistic: int, side: int, spans: list[np.ndarray]) -> np.ndarray:
    """Return the statistic in every window that combines one span from each axis."""
    block = data[tuple(slice(span[0, 0], span[-1, 1]) for span in spans)]
    counts = [len(span) for span in spans]
    index = np.indices(counts).reshape(3, -1)
    windows = np.stack([s[i] - s[0, 0] for s, i in zip(spans, index, strict=True)], axis=1)
    largest = math.prod(int(np.diff(span).max()) for span in spans)
    buffer, spare = np.empty((2, largest + LANES), np.float32)
    results = np.empty(len(windows))
    estimate_windows(block, windows, statistic, side, -1, buffer, spare, results)
    return results.reshape(counts)


def _estimate_nodes(data: Any, axes: list[_Axis], statistic: int, side: int) -> np.ndarray:
    # Windows overlap, so a block takes in as many as fit: first along x, then y, then z.
    room = min(data.budget.worker_bytes // 8, _BLOCK_VOXELS, data.size // (2 * worker_count()))
    sizes, counts = [min(axis.window, axis.length) for axis in axes], [1, 1, 1]
    window = math.prod(sizes)
    for k in (2, 1, 0):
        longest = room * sizes[k] // math.prod(sizes)
        counts[k] = max((longest - sizes[k]) // axes[k].step, 0) + 1
        sizes[k] = min(sizes[k] + (counts[k] - 1) * axes[k].step, axes[k].length)
    nodes = np.empty([len(axis.nodes) for axis in axes], np.float32)
    places = [tile.core for tile in tiles(nodes.shape, counts)]
    spans = [[axis.windows[cut] for axis, cut in zip(axes, p, strict=True)] for p in places]
    fitting = data.budget.limit // (8 * (math.prod(sizes) + 2 * window))
    results = run_pieces(
        partial(_estimate_block, data, statistic, side),
        spans,
        label=progress_label("Local statistics", data.shape),
        workers=min(max(fitting, 1), worker_count()),
    )
    for place, result in zip(places, results, strict=True):
        nodes[place] = result
    return nodes


@kernel
def _fill_rows(
    cells: np.ndarray,
    lines: np.ndarray,
    joined: np.ndarray,
    first: int,
    step: int,
    left: int,
    out: np.ndarray,
) -> None:
    """Fill rows that start at pixel ``left`` from their values at the nodes along x.

    Pixels take their cell's value, except between two known ``lines`` values in a joined row.
    """
    count, width = lines.shape[1], out.shape[1]
    for row in range(len(out)):
        target = out[row]
        for i in range(count):
            node, value = first + i * step - left, cells[row, i]
            low, high = max(node - step // 2, 0), max(min(node + step // 2 + 1, width), 0)
            for x in range(np.uint64(low), np.uint64(high)):
                target[x] = value
        for i in range(count if joined[row] else 0):
            node, value = first + i * step - left, lines[row, i]
            slope = (lines[row, i + 1] - value) / np.float32(step) if i + 1 < count else np.nan
            stop = node + 1 if np.isnan(slope) else node + step
            rise = np.float32(0 if np.isnan(slope) else slope)
            for x in range(np.uint64(max(node, 0)), np.uint64(max(min(stop, width), 0))):
                target[x] = value + rise * np.float32(np.int32(x) - np.int32(node))


def _between(values: np.ndarray, axis: _Axis, places: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Interpolate along the first axis between known nodes; elsewhere return ``other``."""
    nodes = axis.nodes
    below = np.clip((places - nodes[0]) // axis.step, 0, len(nodes) - 1)
    above = np.minimum(below + (places > nodes[below]), len(nodes) - 1)
    share = ((places - nodes[below]) / axis.step).astype(np.float32)[:, None, None]
    result = values[below] + share * (values[above] - values[below])
    outside = (places < nodes[0]) | (places > nodes[-1])
    return np.where(np.isnan(result) | outside[:, None, None], other, result)


class GridMap(LazyArray):
    """A cube's local statistic, on the windows and grid of one section of the settings."""

    def __init__(
        self, data: Any, settings: SofiaSettings, section: str, statistic: int, side: int
    ) -> None:
        self.shape, self.dtype = tuple(data.shape), np.dtype(np.float32)
        self.axes = _axes(self.shape, settings, section)
        self.interpolate = settings[f"{section}.interpolate"]
        self.nodes = _estimate_nodes(as_floats(data), self.axes, statistic, side)

    def _read(self, box: Box) -> np.ndarray:
        along_z, along_y, along_x = self.axes
        z, y = (np.arange(side.start, side.stop, side.step) for side in box[:2])
        planes = self.nodes[(z - along_z.nodes[0] + along_z.step // 2) // along_z.step]
        cells = lines = planes[:, (y - along_y.nodes[0] + along_y.step // 2) // along_y.step]
        if self.interpolate:
            planes = _between(self.nodes, along_z, z, planes)
            lines = _between(planes.swapaxes(0, 1), along_y, y, cells.swapaxes(0, 1)).swapaxes(0, 1)
        joined = (y >= along_y.nodes[0]) & (y <= along_y.nodes[-1]) & self.interpolate
        out = np.empty((len(z) * len(y), box[2].stop - box[2].start), self.dtype)
        cells, lines = (np.ascontiguousarray(a).reshape(len(out), -1) for a in (cells, lines))
        first, step = int(along_x.nodes[0]), along_x.step
        _fill_rows(cells, lines, np.tile(joined, len(z)), first, step, box[2].start, out)
        return out[:, :: box[2].step].reshape(box_shape(box))
