"""Maps as a viewer reads them: one frame at a time, from any grid onto the viewer's."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u

from skysift.arrays import Box, LazyArray, box_shape
from skysift.errors import InputError
from skysift.maps import SkyMap, centre_reference
from skysift.pyramid import Pyramid, Statistic, reduce_blocks

from .grid import Grid, View, Window, has_sky, outline

_MESH = 8  # Frame pixels between the positions that go through the WCS.


def same_pixels(first: SkyMap, second: SkyMap) -> bool:
    """Say whether two maps' pixels coincide. A map without a WCS goes by its shape."""
    if first.shape != second.shape:
        return False
    if first.wcs is second.wcs or not has_sky(first) or not has_sky(second):
        return True
    assert first.wcs is not None and second.wcs is not None
    if first.wcs.wcs.compare(second.wcs.wcs, tolerance=1e-11):
        return True
    y, x = np.meshgrid(*(np.array([0.1, 0.5, 0.8]) * size for size in first.unique_shape))
    offsets = np.subtract(second.world_to_pixel(first.pixel_to_world(x, y)), (x, y))
    return bool((np.abs(offsets) < 0.01).all())


class Placement:
    """Where the pixels of a map, and of all maps on its grid, fall in a viewer.

    ``corner`` is the (x, y) in the viewer's first map of a cut-out that has no WCS.
    """

    def __init__(
        self, grid: Grid, sky: SkyMap, name: str, corner: tuple[int, int] | None = None
    ) -> None:
        first = same_pixels(grid.sky, sky)
        self.grid, self.sky = grid, grid.sky if first else sky
        self.aligned, self.corner = first and grid.native, corner or (0, 0)
        self._by_wcs = grid.has_sky and has_sky(self.sky)
        if not (first or self._by_wcs or corner):
            lacking = name if grid.has_sky else "The first map"
            raise InputError(
                f"{lacking} has no sky coordinates, and the maps differ in shape "
                f"({sky.shape} and {grid.sky.shape}), so they cannot be laid over each other."
            )
        self._last: tuple[Window, Any] | None = None
        self._footprint = grid.bounds if first else self._find_footprint()

    def _find_footprint(self) -> View | None:
        if not self._by_wcs or self.sky.period:
            return None
        x, y = self.grid.from_sky(outline(self.sky))
        x = self.grid.nearest_turn(x, x[8, 8])
        if not np.isfinite(x + y).all() or (self.grid.angular and np.ptp(x) > 90):
            return None
        dx, dy = np.ptp(x) / 20, np.ptp(y) / 20
        return View(x.min() - dx, x.max() + dx, y.min() - dy, y.max() + dy)

    def locate(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Return the map's zero-based pixel coordinates of plot coordinates."""
        grid = self.grid
        if self._by_wcs and not self.aligned:
            return self.sky.world_to_pixel(grid.to_sky(x, y))
        return (
            (grid.nearest_turn(x) - grid.origin[0]) / grid.step[0] - 0.5 - self.corner[0],
            (y - grid.origin[1]) / grid.step[1] - 0.5 - self.corner[1],
        )

    def plot_coordinates(self, x: Any, y: Any, near: float | None = None) -> tuple[Any, Any]:
        """Return the plot coordinates of the map's pixels; the inverse of `locate`."""
        grid = self.grid
        if self._by_wcs and not self.aligned:
            return grid.from_sky(self.sky.pixel_to_world(x, y), near)
        left = grid.origin[0] + (x + self.corner[0] + 0.5) * grid.step[0]
        up = grid.origin[1] + (y + self.corner[1] + 0.5) * grid.step[1]
        return grid.nearest_turn(left, near), up

    def _locate_mesh(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return (2, y, x) pixel coordinates, counting on past the seam of a full circle."""
        places = np.array(self.locate(*np.meshgrid(x, y)), float)
        if self.sky.period and np.isfinite(places).all():
            for axis in (0, 1):
                places[0] = np.unwrap(places[0], period=self.sky.period, axis=axis)
        return places

    def _locate_frame(self, x: np.ndarray, y: np.ndarray, tolerance: float) -> np.ndarray:
        """Interpolate on a mesh where the projection is smooth enough, else do every pixel."""
        if min(len(x), len(y)) <= 2 * _MESH:
            return self._locate_mesh(x, y)
        nodes = [np.linspace(0, len(a) - 1, len(a) // _MESH + 1) for a in (x, y)]
        places = self._locate_mesh(
            *(np.interp(at, np.arange(len(a)), a) for at, a in zip(nodes, (x, y), strict=True))
        )
        even = np.ptp(np.diff(x)) < abs(x[1] - x[0]) / 2
        bends = (np.abs(np.diff(places, 2, axis)).max() / 8 for axis in (1, 2))
        if not even or not all(bend < tolerance for bend in bends):
            return self._locate_mesh(x, y)
        for axis, count in ((2, len(x)), (1, len(y))):
            at = np.linspace(0, places.shape[axis] - 1, count)
            before = np.minimum(at.astype(int), places.shape[axis] - 2)
            part = (at - before)[:, None] if axis == 1 else at - before
            places = places.take(before, axis) + np.diff(places, 1, axis).take(before, axis) * part
        return places

    def lookup(self, window: Window, top: int) -> tuple[int, range, range, np.ndarray] | None:
        """Return a level, a box of it, and each frame pixel's flat index there (-1 off the map).

        Above level 0 there are two samples each way. None means that the map is out of view.
        """
        if self._last is None or self._last[0] != window:
            self._last = window, self._lookup(window, top)
        return self._last[1]

    def _lookup(self, window: Window, top: int) -> Any:
        scale = 2.0**window.level
        if self.grid.sky.pixel_size is not None and self.sky.pixel_size is not None:
            scale *= (self.grid.sky.pixel_size.min() / self.sky.pixel_size.min()).to_value(u.one)
        level = min(max(math.ceil(math.log2(scale) - 0.01), 0), top)
        # Single samples of a rotated grid step over pixels, and a coarse one may be a source.
        x, y = window.centres(2 if level else 1)
        columns, rows = np.arange(len(x)), np.arange(len(y))
        if box := self._footprint:
            near = self.grid.nearest_turn(x, box.centre[0])
            columns = columns[(near >= box.left) & (near <= box.right)]
            rows = rows[(y >= box.bottom) & (y <= box.top)]
        if not columns.size or not rows.size:
            return None
        at_x, at_y = self._locate_frame(x[columns], y[rows], scale / 10) + 0.5
        height, width = self.sky.unique_shape
        inside = (at_y >= 0) & (at_y < height)
        inside &= np.isfinite(at_x) if self.sky.period else (at_x >= 0) & (at_x < width)
        if not inside.any():
            return None
        turn, within = np.divmod(np.floor(at_x[inside]).astype(int), width)
        i, j = at_y[inside].astype(int) >> level, turn * -(-width >> level) + (within >> level)
        spans = range(i.min(), i.max() + 1), range(j.min(), j.max() + 1)
        part = np.full(inside.shape, -1)
        part[inside] = (i - spans[0].start) * len(spans[1]) + j - spans[1].start
        index = np.full((len(y), len(x)), -1)
        index[rows[0] : rows[-1] + 1, columns] = part
        return level, *spans, index

    def box(self, view: View) -> Box | None:
        """Return the pixels that a view touches; columns may run past a full circle's ends."""
        if footprint := None if self.sky.period else self._footprint:
            shift = (
                self.grid.nearest_turn(footprint.centre[0], view.centre[0]) - footprint.centre[0]
            )
            left, right = footprint.left + shift, footprint.right + shift
            view = View(
                max(view.left, left),
                min(view.right, right),
                max(view.bottom, footprint.bottom),
                min(view.top, footprint.top),
            )
        if view.width <= 0 or view.height <= 0:
            return None
        places = self._locate_mesh(*(np.linspace(*ends, 17) for ends in (view[:2], view[2:])))
        if not np.isfinite(places).any():
            return None
        sides = []
        for at, size, wraps in zip(
            places[::-1], self.sky.unique_shape, (None, self.sky.period), strict=True
        ):
            start, stop = math.floor(np.nanmin(at) + 0.501), math.floor(np.nanmax(at) + 1.499)
            low, high = (start, start + size) if wraps else (0, size)
            sides.append(slice(max(start, low), min(stop, high)))
        return tuple(sides) if all(side.start < side.stop for side in sides) else None


class _Block(LazyArray):
    def __init__(self, sky: SkyMap, box: Box) -> None:
        self.sky, self.box = sky, box
        self.shape, self.dtype = box_shape(box), sky.data.dtype

    def _read(self, box: Box) -> np.ndarray:
        moved = zip(box, self.box, strict=True)
        block = self.sky.block(
            tuple(slice(s.start + at.start, s.stop + at.start) for s, at in moved)
        )
        return np.array(block[:: box[0].step, :: box[1].step])


class Layer:
    """A map in a viewer. Values are never interpolated: each frame pixel takes the nearest."""

    def __init__(self, sky: SkyMap, name: str, placement: Placement, *, stored: bool = True):
        if sky.wcs is None:
            sky = replace(sky, wcs=placement.sky.wcs)
        self.sky, self.name, self.placement = sky, name, placement
        self.pyramid = Pyramid(sky, name, stored=stored)
        self._last: tuple[Window, Statistic, np.ndarray] | None = None

    def sample(self, window: Window, statistic: Statistic) -> np.ndarray:
        """Return a frame's values, NaN off the map. Panels share the array: do not change it."""
        if self._last is None or self._last[:2] != (window, statistic):
            read = self._cut if self.placement.aligned else self._reproject
            self._last = window, statistic, read(window, statistic)
        return self._last[2]

    def _cut(self, window: Window, statistic: Statistic) -> np.ndarray:
        level = min(max(window.level, 0), self.pyramid.top)
        finer, sides = max(level - window.level, 0), (window.rows, window.columns)
        rows, columns = (range(s.start >> finer, ((s.stop - 1) >> finer) + 1) for s in sides)
        values = self._read(level, rows, columns, statistic)
        for axis in (1, 0) if finer else ():
            index = np.arange(sides[axis].start, sides[axis].stop) >> finer
            values = values.take(index - index[0], axis)
        return values

    def _reproject(self, window: Window, statistic: Statistic) -> np.ndarray:
        found = self.placement.lookup(window, self.pyramid.top)
        if found is None:
            return np.full(window.shape, np.nan, np.float32)
        level, rows, columns, index = found
        values = self._read(level, rows, columns, statistic)
        values = np.where(index < 0, np.nan, values.ravel().take(index))
        return reduce_blocks(values, min(level, 1), statistic)

    def _read(self, level: int, rows: range, columns: range, statistic: Statistic) -> np.ndarray:
        height, width = self.pyramid.shape(level)
        out = np.full((len(rows), len(columns)), np.nan, self.pyramid.dtype)
        y0, y1 = max(rows.start, 0), min(rows.stop, height)
        turns = range(columns.start // width, (columns.stop - 1) // width + 1)
        for turn in turns if self.sky.period else [0]:
            start = columns.start - turn * width
            x0, x1 = max(start, 0), min(start + len(columns), width)
            if y0 < y1 and x0 < x1:
                values = self.pyramid.read(level, (slice(y0, y1), slice(x0, x1)), statistic)
                out[y0 - rows.start : y1 - rows.start, x0 - start : x1 - start] = values
        return out

    def pixel(self, x: float, y: float) -> tuple[int, int] | None:
        """Return the (row, column) under plot coordinates, or None off the map."""
        column, row = np.floor(np.add(self.placement.locate(x, y), 0.5))
        height, width = self.sky.unique_shape
        column = column % width if self.sky.period else column
        return (int(row), int(column)) if 0 <= row < height and 0 <= column < width else None

    def value(self, x: float, y: float) -> float:
        """Return the map's own value under plot coordinates, whatever the zoom."""
        if (at := self.pixel(x, y)) is None:
            return math.nan
        return float(self.sky.block(tuple(slice(k, k + 1) for k in at))[0, 0])

    def cutout(self, view: View) -> SkyMap:
        """Return the map's own pixels in a view, lazily and with their WCS."""
        if (box := self.placement.box(view)) is None:
            raise InputError(f"No part of {self.name} is in view.")
        data, wcs = _Block(self.sky, box), self.sky.wcs
        if wcs is not None:
            wcs = wcs.deepcopy()
            wcs.wcs.crpix -= [side.start for side in box[::-1]]
            centre_reference(wcs, data.shape[1])
        return replace(self.sky, data=data, wcs=wcs)


class Layers:
    """Makes the layers of one viewer, so that maps on the same pixels are placed only once.

    ``stored`` is as for `Pyramid`.
    """

    def __init__(self, grid: Grid, *, stored: bool) -> None:
        self.grid, self.stored = grid, stored
        self._placements: list[Placement] = []

    def __call__(self, sky: SkyMap, name: str) -> Layer:
        placement = next((p for p in self._placements if same_pixels(p.sky, sky)), None)
        if placement is None:
            self._placements.append(placement := Placement(self.grid, sky, name))
        return Layer(sky, name, placement, stored=self.stored)
