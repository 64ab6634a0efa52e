"""Coarser copies of a map, so that any view of it reads about as many pixels as it shows."""

import math
import mmap
import threading
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .arrays import Arranged, Box, LazyArray, box_shape
from .blanks import MapValues
from .cache import cached, file_state
from .fitsio import FitsArray
from .maps import SkyMap
from .scratch import ScratchFile
from .tiling import run_pieces

Statistic = Literal["max", "mean", "min"]
_Levels = tuple[mmap.mmap, dict[int, np.ndarray]]

#: A map with fewer pixels is reduced as it is read, at every level.
CACHE_FROM_PIXELS = 2**21
_BAND_PIXELS = 2**21
_RESIDENT_BYTES = 2**24
# Numba's fallback threading layer aborts if two threads run parallel loops at once.
_ONE_AT_A_TIME = threading.Lock()


def reduce_blocks(values: np.ndarray, level: int, statistic: Statistic) -> np.ndarray:
    """Return one value for each square of ``2**level`` pixels, ignoring NaN.

    Squares start at the first row and column, so the last ones may be incomplete.
    """
    if not level:
        return values
    if statistic != "mean":
        return _fold(values, level, np.fmax if statistic == "max" else np.fmin)
    dtype = _float_type(values)
    blank = np.isnan(values)
    if blank.any():
        counts = _fold(~blank, level, np.add, dtype)
        values = np.where(blank, 0, values)
    else:
        sides = (np.minimum(n - np.arange(0, n, 2**level), 2**level) for n in values.shape)
        counts = np.outer(*(side.astype(dtype) for side in sides))
    with np.errstate(invalid="ignore"):
        return _fold(values, level, np.add, dtype) / counts


def _fold(values: np.ndarray, level: int, join: np.ufunc, dtype: Any = None) -> np.ndarray:
    # Rows go first: they are contiguous, so most of the work is done by SIMD loops.
    for axis in (0, 1):
        for _ in range(level):
            lines = values.swapaxes(0, axis)
            pairs = len(lines) // 2
            shape = list(values.shape)
            shape[axis] -= pairs
            values = np.empty(shape, dtype or lines.dtype)
            out = values.swapaxes(0, axis)
            join(lines[: 2 * pairs : 2], lines[1::2], out=out[:pairs], dtype=values.dtype)
            out[pairs:] = lines[2 * pairs :]
    return values


def _halve(values: np.ndarray, statistic: Statistic) -> np.ndarray:
    """Return the next level, from Datashader. It compiles for seconds, so frames do without it."""
    import datashader
    import numba
    import xarray

    # Datashader takes a raster's resolution from its coordinates, so it needs two each way.
    shape = [-(-size // 2) for size in values.shape]
    height, width = (max(size, 2) for size in shape)
    padded = np.full((2 * height, 2 * width), np.nan, _float_type(values))
    padded[: values.shape[0], : values.shape[1]] = values
    centres = [(axis, np.arange(n) + 0.5) for axis, n in zip("yx", padded.shape, strict=True)]
    # One thread keeps up with reading, and on a busy machine it is several times faster than all.
    threads = numba.get_num_threads()
    with _ONE_AT_A_TIME:
        try:
            numba.set_num_threads(1)
            canvas = datashader.Canvas(width, height)
            coarse = canvas.raster(xarray.DataArray(padded, centres), agg=statistic)
        finally:
            numba.set_num_threads(threads)
    return coarse.to_numpy()[: shape[0], : shape[1]]


def _float_type(data: Any) -> np.dtype:
    return np.result_type(data.dtype, np.float32)


class Difference(LazyArray):
    """``first - second``, computed by the slice."""

    def __init__(self, first: Any, second: Any) -> None:
        self.first, self.second, self.shape = first, second, first.shape
        self.dtype = np.result_type(first.dtype, second.dtype, np.float32)

    def _read(self, box: Box) -> np.ndarray:
        return np.subtract(self.first[box], self.second[box], dtype=self.dtype)


class Pyramid:
    """A map at every power of two. Level 0 is the map; a pixel of level n stands for 4**n.

    Each statistic's levels are built when first needed. Those of a large file are kept in the
    cache folder, never beside the file. With ``stored=False`` nothing is built, and each read
    reduces the map's own pixels: that suits a cube's channel, which is seen once.
    """

    def __init__(self, sky: SkyMap, name: str = "map", *, stored: bool = True) -> None:
        self.sky, self.name = sky, name
        self.stored = stored and math.prod(sky.shape) >= CACHE_FROM_PIXELS
        self.top = max(math.ceil(math.log2(max(sky.unique_shape))), 1)
        self.dtype = _float_type(sky.data)
        self._levels: dict[Statistic, _Levels] = {}
        self._last: tuple[Box, np.ndarray] | None = None

    def shape(self, level: int) -> tuple[int, int]:
        """Return the rows and columns of a level. Columns that repeat the sky are left out."""
        height, width = self.sky.unique_shape
        return -(-height >> level), -(-width >> level)

    def read(self, level: int, box: Box, statistic: Statistic = "max") -> np.ndarray:
        """Return a box, in the pixels of a level up to `top`, that lies within that level."""
        if level == 0 or not self.stored:
            return self._reduce(level, box, statistic)
        self.build(statistic)
        mapping, levels = self._levels[statistic]
        values = levels[level][box].copy()
        # Otherwise every page that panning has touched would count as this process's memory.
        if levels[level].nbytes > _RESIDENT_BYTES and hasattr(mapping, "madvise"):
            mapping.madvise(mmap.MADV_DONTNEED)
        return values

    def _reduce(self, level: int, box: Box, statistic: Statistic) -> np.ndarray:
        rows, columns = (
            slice(side.start << level, min(side.stop << level, size))
            for side, size in zip(box, self.sky.unique_shape, strict=True)
        )
        parts = [
            reduce_blocks(self._block((band, columns)), level, statistic)
            for band in _bands(rows, columns, level)
        ]
        return (parts[0] if len(parts) == 1 else np.vstack(parts)).astype(self.dtype, copy=False)

    def _block(self, box: Box) -> np.ndarray:
        # A difference's frame asks for two statistics of the same pixels.
        if self._last is None or self._last[0] != box:
            self._last = box, self.sky.block(box)
        return self._last[1]

    def is_built(self, statistic: Statistic) -> bool:
        return statistic in self._levels or not self.stored

    def build(self, statistic: Statistic = "max") -> None:
        """Open the cached levels, or make them with a progress bar."""
        if self.is_built(statistic):
            return
        write, levels = partial(self._write, statistic), None
        if identity := _identify(self.sky.data):
            what = (identity[0], self.sky.unique_shape, statistic)
            levels = cached(what, identity[1], write, self._load)
        if levels is None:
            write((scratch := ScratchFile()).path)
            levels = self._load(scratch.path)
        self._levels[statistic] = levels

    def _load(self, path: Path) -> _Levels:
        shapes = {level: self.shape(level) for level in range(1, self.top + 1)}
        starts = np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1]
        # A mapping outlives its file, which another session may evict or replace at any time.
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        parts = np.split(np.frombuffer(mapping, self.dtype), starts)
        return mapping, {n: part.reshape(shapes[n]) for n, part in zip(shapes, parts, strict=True)}

    def _write(self, statistic: Statistic, path: Path) -> None:
        boxes = self._boxes(0)
        # In a notebook, tqdm first shows its label as HTML.
        label = "Caching " + self.name.replace("<", "(").replace(">", ")")
        with path.open("wb") as file, path.open("rb") as finer:
            for block in run_pieces(self.sky.block, boxes, label=label, local=True):
                file.write(_halve(block, statistic).tobytes())
            for level in range(1, self.top):
                file.flush()
                for shape in map(box_shape, self._boxes(level)):
                    block = np.fromfile(finer, self.dtype, math.prod(shape)).reshape(shape)
                    file.write(_halve(block, statistic).tobytes())

    def _boxes(self, level: int) -> list[Box]:
        rows, columns = (slice(0, size) for size in self.shape(level))
        return [(band, columns) for band in _bands(rows, columns, 2)]


def _bands(rows: slice, columns: slice, level: int) -> list[slice]:
    """Cut rows into bands that are small enough to read and hold whole pixels of ``level``."""
    count = max(_BAND_PIXELS // (columns.stop - columns.start) >> level, 1) << level
    return [slice(at, min(at + count, rows.stop)) for at in range(rows.start, rows.stop, count)]


def _identify(data: Any) -> tuple[tuple, tuple] | None:
    """Return which values these are and the state of their files; None if they have no file."""
    if isinstance(data, FitsArray):
        data[(slice(0, 1),) * data.ndim]  # Raises if the file has changed since it was opened.
        return (str(data.path.resolve()), data.hdu), file_state(data.path)
    how: object
    sources: list[Any]
    if isinstance(data, MapValues):
        how, sources = (data.stand_ins, data.base, data.inside), [data.source]
    elif isinstance(data, Arranged):
        how, sources = data.axes, [data.source]
    elif isinstance(data, Difference):
        how, sources = "minus", [data.first, data.second]
    else:
        return None
    known = [found for source in sources if (found := _identify(source))]
    if len(known) < len(sources):
        return None
    values, states = zip(*known, strict=True)
    return (how, *values), states
