"""Smooth one piece of a cube a few channels at a time, so that the work stays in the cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from .simd import (
    LANES,
    aligned,
    at_least,
    choose,
    first_bits,
    kernel,
    load,
    load_some,
    lowest_bit,
    multiply_add,
    splat,
    store,
    words_for,
)

_STEP_VOXELS = 300_000
_ROW_BATCH = 8
#: The fewest channels that are read and averaged at once.
LEAST_STEP = 4


@cache
def box_passes(fwhm: float) -> tuple[int, int]:
    """Return how many times, and at what radius, SoFiA applies a boxcar to imitate a Gaussian."""
    variance = fwhm**2 / (8 * np.log(2))
    radii = {n: np.sqrt(3 * variance / n + 0.25) - 0.5 for n in range(3, 7)}
    passes = min(radii, key=lambda n: abs(radii[n] - round(radii[n])))
    return passes, int(radii[passes] + 0.5)


@dataclass(frozen=True)
class Kernel:
    """A spatial FWHM in pixels and a spectral width in channels; zero means no smoothing."""

    xy: float = 0
    z: int = 0

    @property
    def reach_xy(self) -> int:
        passes, radius = box_passes(self.xy)
        return passes * radius

    @property
    def reach_z(self) -> int:
        return self.z // 2


@cache
def _taps(fwhm: float, length: int) -> np.ndarray:
    """Return, for each pixel of an axis, the weights of its neighbours.

    Each boxcar pass loses what it spreads past an edge, so pixels near one have their own weights.
    """
    passes, radius = box_passes(fwhm)
    reach = passes * radius
    size = min(length, 2 * reach + 1)
    pixels = np.arange(size)
    box = (abs(pixels - pixels[:, None]) <= radius) / (2 * radius + 1)
    matrix = np.pad(np.linalg.matrix_power(box, passes), [(0, 0), (reach, reach)])
    taps = matrix[pixels[:, None], pixels[:, None] + np.arange(2 * reach + 1)]
    return np.repeat(taps, np.where(pixels == size // 2, length - size + 1, 1), 0).astype("f4")


@kernel
def _smooth_plane(
    plane: np.ndarray,
    marks: np.ndarray,
    level: float,
    top: int,
    x_taps: np.ndarray,
    y_taps: np.ndarray,
    line: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    known: np.ndarray,
) -> None:
    """Replace marked voxels, zero the blanks and smooth along x and y.

    ``out`` starts at row ``top`` of ``plane``. ``known`` receives a bit for each non-blank pixel.
    ``line`` and ``rows`` are work space: one padded row, and a ring of rows smoothed along x.
    """
    height, nx = plane.shape
    count, words = known.shape
    taps, pitch, ring = len(x_taps), out.shape[1], len(rows)
    reach = taps // 2
    pad = (len(line) - pitch) // 2
    ready = 0
    for batch in range(0, count, _ROW_BATCH):
        batch_end = min(batch + _ROW_BATCH, count)
        while ready < min(top + batch_end + reach, height):
            target, start = (line, pad) if reach else (out.reshape(-1), ready * pitch)
            for w in range(words):
                vector = load_some(plane, ready * nx + w * LANES, nx - w * LANES)
                valid = at_least(vector, vector)
                if valid != first_bits(LANES):
                    vector = choose(valid, vector, splat(0))
                store(target, start + w * LANES, vector)
                if top <= ready < top + count:
                    known[ready - top, w] = valid
                marked = marks[ready, w] & valid if level >= 0 else 0
                while marked:
                    x = w * LANES + lowest_bit(marked)
                    target[start + x] = -level if plane[ready, x] < 0 else level
                    marked &= marked - 1
            for x in range(0, nx if reach else 0, LANES):
                total = splat(0)
                if x >= reach and x + LANES + reach <= nx:
                    for t in range(taps):
                        values = load(line, pad + x + t - reach)
                        total = multiply_add(values, splat(x_taps[t, x]), total)
                else:
                    for t in range(taps):
                        values = load(line, pad + x + t - reach)
                        total = multiply_add(values, load(x_taps, t * pitch + x), total)
                store(rows, (ready & (ring - 1)) * pitch + x, total)
            ready += 1
        for x in range(0, nx if reach else 0, LANES):
            for y in range(batch, batch_end):
                first = top + y - reach
                total = splat(0)
                for t in range(max(-first, 0), min(taps, height - first)):
                    values = load(rows, ((first + t) & (ring - 1)) * pitch + x)
                    total = multiply_add(values, splat(y_taps[y, np.uint64(t)]), total)
                store(out, y * pitch + x, total)


@kernel
def _smooth_spectra(
    planes: np.ndarray, known: np.ndarray, first: int, nz: int, reach: int, out: np.ndarray
) -> None:
    """Average a ring of planes along z, for the channels from ``first``, and restore the blanks."""
    ring, count, pitch = planes.shape
    weight = splat(1 / (2 * reach + 1))
    for y in range(count):
        for z in range(first, first + len(out)):
            low, high = max(z - reach, 0), min(z + reach + 1, nz)
            low_slot, centre = low % ring, z % ring
            for w in range(known.shape[2]):
                position = y * pitch + w * LANES
                total, slot = splat(0), low_slot
                for _ in range(high - low):
                    total = multiply_add(
                        load(planes, slot * count * pitch + position), weight, total
                    )
                    slot = slot + 1 if slot + 1 < ring else 0
                if known[centre, y, w] != first_bits(LANES):
                    total = choose(known[centre, y, w], total, splat(np.nan))
                store(out, (z - first) * count * pitch + position, total)


def smooth_piece(
    data: Any, marks: Any, level: float, smoothing: Kernel, zs: slice, ys: slice
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the first channel and the smoothed values of successive slabs of ``data[zs, ys]``.

    Voxels with a bit in ``marks`` first become ``level`` with their own sign, unless it is
    negative. Rows are padded with NaN, and each slab overwrites the one before. Every sum is
    taken in a fixed order, so the values do not depend on how the cube is cut into pieces.
    """
    nz, ny, nx = data.shape
    reach, reach_z = smoothing.reach_xy, smoothing.reach_z
    count, words = ys.stop - ys.start, words_for(nx)
    # One spare cache line keeps the rows of a 1024-pixel plane out of a single cache set.
    pitch = words * LANES + 16
    step = min(max(_STEP_VOXELS // (count * pitch), LEAST_STEP), zs.stop - zs.start)
    band = slice(max(ys.start - reach, 0), min(ys.stop + reach, ny))

    x_taps = aligned(2 * reach + 1, pitch)
    x_taps[:, :nx] = _taps(smoothing.xy, nx).T
    y_taps = _taps(smoothing.xy, ny)[ys]
    line = aligned(pitch + 2 * words_for(reach) * LANES)
    rows = aligned(1 << (2 * reach + _ROW_BATCH - 1).bit_length(), pitch)
    ring = min(2 * reach_z + step, nz)
    planes, out = aligned(ring, count, pitch), aligned(step, count, pitch)
    out[..., words * LANES :] = np.nan
    known = np.empty((ring, count, words), np.int64)

    ready = max(zs.start - reach_z, 0)
    for first in range(zs.start, zs.stop, step):
        last = min(first + step, zs.stop)
        while ready < min(last + reach_z, nz):
            taken = slice(ready, min(ready + step, last + reach_z, nz))
            for plane, bits in zip(data[taken, band], marks[taken, band], strict=True):
                slot = ready % ring
                _smooth_plane(
                    plane, bits, level, ys.start - band.start,
                    x_taps, y_taps, line, rows, planes[slot], known[slot],
                )  # fmt: skip
                ready += 1
        _smooth_spectra(planes, known, first, nz, reach_z, out[: last - first])
        yield first, out[: last - first]
