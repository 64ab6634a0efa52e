"""Where the pixels of one map lie on the grid of another."""

import math
import threading
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from astropy.wcs import WCS

from .arrays import Box
from .maps import SkyMap

#: Positions between the nodes of a lattice are right to this share of a pixel.
TOLERANCE = 0.003
_ROUNDING = 0.5 + TOLERANCE  # Grids half a pixel apart must round the same way everywhere.
_SPACINGS = (32, 8, 1)
_OUTLINE_NODES = 17
_WCSLIB = threading.Lock()  # A WCS object must not be used by two threads at once.


def empty_grid(wcs: WCS | None, shape: tuple[int, ...]) -> SkyMap:
    """Return a map of zeros that takes no memory."""
    return SkyMap(np.broadcast_to(np.uint8(0), shape), wcs)


def turn_of(sky: SkyMap) -> float:
    """Return the exact columns in 360 degrees of a full-circle map, and 0 for any other."""
    return 360 / abs(sky.wcs.pixel_scale_matrix[0, 0]) if sky.wcs and sky.period else 0.0


def _transform(start: SkyMap, end: SkyMap, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return ``(y, x)`` in ``end`` of a mesh of pixels of ``start``, with no jump at a seam."""
    with _WCSLIB:
        x, y = end.world_to_pixel(start.pixel_to_world(*np.meshgrid(columns, rows)))
        turn = turn_of(end)
    if turn and np.isfinite(middle := x[len(rows) // 2, len(columns) // 2]):
        x = x - turn * np.round((x - middle) / turn)
    return np.array([y, x])


def _bend(nodes: np.ndarray) -> np.ndarray:
    """Return the largest second difference of y and of x, which is NaN if a node is."""
    return np.add(*(np.abs(np.diff(nodes, 2, axis=axis)).max(axis=(1, 2)) for axis in (1, 2)))


def extent(sky: SkyMap, grid: SkyMap) -> np.ndarray:
    """Return the rows and columns of ``grid`` that ``sky`` lies between, as (2, 2) floats.

    They may pass the grid's ends. They are infinite if part of ``sky`` has no place on it.
    """
    rows, columns = (np.linspace(-0.5, side - 0.5, _OUTLINE_NODES) for side in sky.unique_shape)
    nodes = _transform(sky, grid, rows, columns)
    if np.isnan(nodes).any():
        return np.array([[-np.inf, np.inf]] * 2)
    margin = _bend(nodes)
    return np.column_stack([nodes.min(axis=(1, 2)) - margin, nodes.max(axis=(1, 2)) + margin])


def covered_boxes(sky: SkyMap, grid: SkyMap) -> list[Box]:
    """Return the boxes of ``grid`` outside which ``sky`` has nothing: two across a seam."""
    (bottom, top), (left, right) = extent(sky, grid)
    height, width = grid.unique_shape
    spans = [(left, right)]
    if turn := turn_of(grid):
        whole = right - left > turn - 4
        spans = [(0, width)] if whole else [(left + n, right + n) for n in (-turn, 0, turn)]

    def cut(low: float, high: float, size: int) -> slice:
        return slice(math.floor(np.clip(low, 0, size)), math.ceil(np.clip(high + 1, 0, size)))

    boxes = [(cut(bottom, top, height), cut(*span, width)) for span in spans]
    return [box for box in boxes if all(part.start < part.stop for part in box)]


@dataclass(frozen=True)
class Placement:
    """A box of a grid, and where its pixels lie in a source map.

    Sky coordinates are slow, so they are worked out only at ``nodes``, every ``spacing`` pixels.
    The source is taken to reach ``margin`` of a pixel past its edges.
    """

    source: SkyMap
    box: Box
    nodes: np.ndarray
    spacing: int
    margin: float

    def locate(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the source's ``(y, x)`` at pixels counted from the corner of the box."""
        found = _between(self.nodes, self.spacing, np.ravel(y), np.ravel(x))
        if period := self.source.period:  # A map wraps after a whole number of columns.
            turn = turn_of(self.source)
            found[1] -= np.floor((found[1] + 0.5) / turn) * (turn - period)
        return found.reshape(2, *np.shape(y))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.box)

    @cached_property
    def positions(self) -> np.ndarray:
        """The source's ``(y, x)`` at every pixel of the box."""
        return self.locate(*np.indices(self.shape, float))

    @cached_property
    def _sides(self) -> tuple[int | None, ...]:
        return self.source.shape[0], None if self.source.period else self.source.shape[1]

    @cached_property
    def _nearest(self) -> np.ndarray:
        found = np.floor(self.positions + _ROUNDING)
        for index, side in zip(found, self._sides, strict=True):
            if side is not None:
                index.clip(0, side - 1, out=index)
        return found

    @cached_property
    def inside(self) -> np.ndarray:
        """Whether each pixel's centre lies on the source."""
        inside = np.ones(self.shape, bool)
        for at, side in zip(self.positions, self._sides, strict=True):
            if side is not None:
                inside &= (at >= -_ROUNDING - self.margin) & (at < side - _ROUNDING + self.margin)
        return inside

    @cached_property
    def areas(self) -> np.ndarray:
        """The area of each pixel, in pixels of the source."""
        down, along = np.diff(self.nodes, axis=1), np.diff(self.nodes, axis=2)
        down, along = down[:, :, 1:] + down[:, :, :-1], along[:, 1:] + along[:, :-1]
        cells = np.abs(down[0] * along[1] - down[1] * along[0]) / (2 * self.spacing) ** 2
        rows, columns = (np.arange(side) // self.spacing for side in self.shape)
        return cells[rows][:, columns]

    @property
    def aligned(self) -> bool:
        """Whether the two maps have the same pixels here."""
        spacing = np.abs(np.diff(self.nodes[:, 0, :2])).sum()
        centred = np.abs(self.nodes - self.nodes.round()).max() < TOLERANCE
        return bool(centred and abs(spacing - self.spacing) < 0.5 and not self._over_seam)

    @property
    def _over_seam(self) -> bool:
        x, period = self.nodes[1], self.source.period
        return bool(period and (x.min() < -0.5 or x.max() > period - 0.5 + self.spacing))

    def source_box(self, halo: int = 0) -> Box:
        """Return the part of the source under the box, and ``halo`` pixels around it."""
        box = []
        for index, limit in zip(self._nearest, self._sides, strict=True):
            low = int(index.min(where=self.inside, initial=np.inf)) - halo
            high = int(index.max(where=self.inside, initial=-np.inf)) + halo + 1
            box.append(slice(low, high) if limit is None else slice(max(low, 0), min(high, limit)))
        return tuple(box)

    def nearest(self, values: np.ndarray, box: Box) -> np.ndarray:
        """Return the nearest of ``values``, which cover ``box`` of the source; 0 outside it."""
        y, x = self._nearest
        flat = (y - box[0].start) * values.shape[1] + (x - box[1].start)
        return np.where(self.inside, values.take(np.where(self.inside, flat, 0).astype(int)), 0)


def place(source: SkyMap, grid: SkyMap, box: Box, margin: float = 0.0) -> Placement | None:
    """Return where a box of ``grid`` lies in ``source``, or None if it lies outside."""
    for spacing in _SPACINGS:
        rows, columns = (
            part.start + spacing * np.arange(max((part.stop - part.start - 1) // spacing + 2, 3))
            for part in box
        )
        nodes = _transform(grid, source, rows, columns)
        if _bend(nodes).max() / 8 < TOLERANCE:
            break
    placement = Placement(source, box, nodes, spacing, margin)
    return placement if placement.inside.any() else None


@numba.njit(cache=True, nogil=True)
def _between(nodes: np.ndarray, spacing: int, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Interpolate both planes of ``nodes`` bilinearly, and extrapolate past them."""
    out = np.empty((2, len(y)))
    scale = 1 / spacing
    for n in range(len(y)):
        v, u = y[n] * scale, x[n] * scale
        j, i = min(max(int(v), 0), nodes.shape[1] - 2), min(max(int(u), 0), nodes.shape[2] - 2)
        v, u = v - j, u - i
        for axis in range(2):
            if u == 0 and v == 0:  # The next node may have no coordinates.
                out[axis, n] = nodes[axis, j, i]
                continue
            low = nodes[axis, j, i] * (1 - u) + nodes[axis, j, i + 1] * u
            high = nodes[axis, j + 1, i] * (1 - u) + nodes[axis, j + 1, i + 1] * u
            out[axis, n] = low * (1 - v) + high * v
    return out
