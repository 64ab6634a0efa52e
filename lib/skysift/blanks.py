"""Turning a map's stored numbers into its values: stand-in blanks, infinities and logarithms."""

from typing import Any

import numpy as np

from .arrays import Box, LazyArray, slabs

STAND_INS = (0.0, -1.0, -99.0, -999.0, -9999.0, -32768.0)
SOLID = 7  # Where 0 is also a real level, only squares this wide are blank.
_FULL_SCAN_PIXELS = 2**24
FRAME, FRAME_STEP = 4, 15  # A frame's greatest depth, and its step over those further in.


def _solid(flags: np.ndarray, side: int) -> np.ndarray:
    """Return whether each ``side``-pixel square, by its first corner, is wholly flagged."""
    for _ in range(2):
        count = max(len(flags) - side + 1, 0)
        flags = np.logical_and.reduce([flags[k : k + count] for k in range(side)]).T
    return flags


def find_stand_ins(data: Any) -> dict[float, bool]:
    """Return the `STAND_INS` that fill whole areas, and whether each is also a real level.

    Measured values never fill a 3 x 3 square exactly, unless they are quantised. A large map is
    sampled in bands of three rows, at most 64 rows apart.
    """
    height, width = data.shape
    if height * width <= _FULL_SCAN_PIXELS:
        boxes = [(slice(max(y.start - 2, 0), y.stop), x) for y, x in slabs(data.shape)]
    else:
        boxes = [(slice(y, y + 3), slice(None)) for y in (*range(0, height, 64), height - 3)]
    solid: set[float] = set()
    samples = []
    for box in boxes:
        block = data[box]
        samples.append(block.ravel()[:: max(block.size * len(boxes) // 2**19, 1)].copy())
        low = np.fmin.reduce(block, axis=None)
        solid |= {
            v for v in STAND_INS if v >= low and v not in solid and _solid(block == v, 3).any()
        }
    if not solid:
        return {}
    sample = np.concatenate(samples).astype(np.float64)
    levels, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    if len(levels) == 2:  # a mask
        return {}
    return {value: _is_level(value, levels, counts) for value in sorted(solid)}


def _is_level(value: float, levels: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether the data are quantised, with a well-filled level one step from ``value``."""
    counts, levels = counts[levels != value], levels[levels != value]
    if len(levels) < 2:
        return False
    nearest, second = np.argsort(np.abs(levels - value))[:2]
    step = abs(levels[second] - levels[nearest])
    return bool(counts[nearest] >= 5 and abs(levels[nearest] - value) <= 1.5 * step)


def find_frame(data: Any) -> Box | None:
    """Return the map inside its frame, if it has one: outer lines that a filter left untreated.

    They end in a step, along most of an edge, that is far steeper than any beam allows.
    """
    lines = 2 * FRAME + 1
    if min(data.shape) < 4 * lines or data.dtype.kind != "f":
        return None
    edges = data[:lines], data[-lines:][::-1], data[:, :lines].T, data[:, -lines:].T[::-1]
    depths = []
    for edge in edges:
        usable = np.isfinite(edge).all(axis=0)
        steps = abs(np.diff(edge[:, usable] / np.float64(2), axis=0))
        usual = np.median(steps, axis=1) if usable.mean() > 0.5 else np.zeros(len(steps))
        inner = [usual[k + 1 :] for k in range(FRAME)]
        cut = [k + 1 for k, at in enumerate(inner) if at.all() and usual[k] / FRAME_STEP > at.max()]
        depths.append(max(cut, default=0))
    inside = (slice(depths[2 * k], data.shape[k] - depths[2 * k + 1]) for k in range(2))
    return tuple(inside) if any(depths) else None


class MapValues(LazyArray):
    """A lazy map in which logarithms are undone.

    Infinities, ``stand_ins`` and whatever lies outside the box ``inside`` are NaN.
    """

    def __init__(
        self,
        source: Any,
        stand_ins: dict[float, bool],
        base: float | None,
        inside: Box | None = None,
    ) -> None:
        self.source, self.stand_ins, self.base, self.inside = source, stand_ins, base, inside
        self.shape, self.dtype = source.shape, source.dtype
        if stand_ins or base:
            self.dtype = np.result_type(source.dtype, np.float64 if base else np.float32)

    def _read(self, box: Box) -> np.ndarray:
        values = self._values(box)
        for axis, (part, kept) in enumerate(zip(box, self.inside or (), strict=False)):
            at = np.arange(part.start, part.stop, part.step)
            values.swapaxes(0, axis)[(at < kept.start) | (at >= kept.stop)] = np.nan
        return values

    def _values(self, box: Box) -> np.ndarray:
        if any(self.stand_ins.values()):
            y0, x0 = (max(part.start - SOLID, 0) for part in box)
            block = self._convert(self.source[y0 : box[0].stop + SOLID, x0 : box[1].stop + SOLID])
            return block[
                tuple(
                    slice(p.start - at, p.stop - at, p.step)
                    for p, at in zip(box, (y0, x0), strict=True)
                )
            ]
        return self._convert(self.source[box])

    def _convert(self, stored: np.ndarray) -> np.ndarray:
        values = stored.astype(self.dtype, copy=False)
        if self.dtype.kind != "f":
            return values
        for value, also_real in self.stand_ins.items():
            flags = values == value
            if also_real:
                corners = np.pad(_solid(flags, SOLID), SOLID - 1)
                flags = ~_solid(~corners, SOLID) if min(flags.shape) >= SOLID else flags & False
            values[flags] = np.nan
        values[np.isinf(values)] = np.nan
        if self.base:
            with np.errstate(over="ignore"):
                values = self.base**values
            values[np.isinf(values)] = np.nan
        return values
