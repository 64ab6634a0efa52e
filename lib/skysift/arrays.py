"""Arrays that are read by the slice, and scratch arrays for results larger than memory."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from .clusters import CLUSTER
from .errors import InputError
from .scratch import ScratchFile

#: A result larger than this goes to a scratch file in the system's temporary folder (TMPDIR).
IN_MEMORY_BYTES = 128 * 2**20
_SENT_BYTES = 2**20  # A cluster reads a larger array from its file, and is not sent it.
_SKIPPABLE_BYTES = 8192  # Reading across a gap this long costs about as much as a seek.
_RUN_BYTES = 16 * 2**20

Box = tuple[slice, ...]


class LazyArray(NDArrayOperatorsMixin):
    """Slices like a NumPy array, but reads only what is asked for. Subclasses give `_read`."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def _read(self, box: Box) -> np.ndarray:
        """Return a new array for one non-empty ascending slice per axis."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy {self.dtype} array of shape {self.shape}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(item, LazyArray) for item in options.get("out", ())):
            return NotImplemented
        loaded = (item[...] if isinstance(item, LazyArray) else item for item in inputs)
        return getattr(ufunc, method)(*loaded, **options)

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if not all(part is ... or isinstance(part, int | np.integer | slice) for part in parts):
            return self[...][key]
        box, after = self._resolve(parts)
        shape = box_shape(box)
        return (self._read(box) if all(shape) else np.empty(shape, self.dtype))[after]

    def _resolve(self, parts: tuple) -> tuple[Box, tuple]:
        """Split an index into ascending slices, and the index that reverses or drops axes."""
        at = parts.index(...) if ... in parts else len(parts)
        given = [part for part in parts if part is not ...]
        if len(given) > self.ndim:
            raise IndexError(f"{len(given)} indices for an array of shape {self.shape}")
        given[at:at] = [slice(None)] * (self.ndim - len(given))
        box: list[slice] = []
        after: list[int | slice] = []
        for part, size in zip(given, self.shape, strict=True):
            picked = range(size)[part]
            if isinstance(picked, int):
                picked = range(picked, picked + 1)
                after.append(0)
            else:
                after.append(slice(None, None, 1 if picked.step > 0 else -1))
                picked = picked if picked.step > 0 else picked[::-1]
            box.append(slice(picked[0], picked[-1] + 1, picked.step) if picked else slice(0, 0, 1))
        return tuple(box), tuple(after)

    def arranged(self, axes: tuple[int, ...] | list[int]) -> LazyArray:
        """Return a view with these axes, in this order. Other axes are taken at index 0."""
        return self if tuple(axes) == tuple(range(self.ndim)) else Arranged(self, tuple(axes))


def box_shape(box: Box) -> tuple[int, ...]:
    """Return the shape that slices with explicit bounds select."""
    return tuple(len(range(part.start, part.stop, part.step or 1)) for part in box)


def box_between(low: ArrayLike, high: ArrayLike) -> Box:
    """Return the slices that start at one corner and stop at another."""
    return tuple(map(slice, np.asarray(low).tolist(), np.asarray(high).tolist(), strict=True))


def intersect(first: Box, second: Box) -> Box | None:
    """Return what two boxes share."""
    box = tuple(
        slice(max(a.start, b.start), min(a.stop, b.stop))
        for a, b in zip(first, second, strict=True)
    )
    return box if all(part.start < part.stop for part in box) else None


def within(box: Box, outer: Box) -> Box:
    """Return ``box`` counted from the corner of ``outer``."""
    return tuple(
        slice(part.start - at.start, part.stop - at.start)
        for part, at in zip(box, outer, strict=True)
    )


class Arranged(LazyArray):
    """What `LazyArray.arranged` returns."""

    def __init__(self, source: LazyArray, axes: tuple[int, ...]) -> None:
        self.source, self.axes = source, axes
        self.shape, self.dtype = tuple(source.shape[axis] for axis in axes), source.dtype

    def _read(self, box: Box) -> np.ndarray:
        wanted = dict(zip(self.axes, box, strict=True))
        block = self.source[tuple(wanted.get(axis, 0) for axis in range(self.source.ndim))]
        return np.ascontiguousarray(block.transpose(np.argsort(np.argsort(self.axes))))


class FileArray(LazyArray):
    """A C-ordered array in a file. It is read, not mapped, so no pages stay resident."""

    def __init__(self, path: Path, shape: tuple[int, ...], stored: DTypeLike, offset: int = 0):
        self.path, self.shape, self.offset = path, shape, offset
        self.stored = np.dtype(stored)
        self.dtype = self.stored.newbyteorder("=")
        self._strides = [self.stored.itemsize * math.prod(shape[k + 1 :]) for k in range(self.ndim)]
        self._stamp: tuple[int, int] | None = _stamp(path.stat())

    def _runs(self, box: Box, skippable: int) -> tuple[int, list[int], Iterator[tuple[Any, int]]]:
        """Cover ``box`` with equal runs of bytes: their length, strides, indices and offsets."""
        shape = box_shape(box)
        steps = [part.step * stride for part, stride in zip(box, self._strides, strict=True)]
        outer, length = self.ndim, self.stored.itemsize
        while outer:
            longer = length + (shape[outer - 1] - 1) * steps[outer - 1]
            too_far = steps[outer - 1] - length > skippable
            if longer > length and (too_far or (longer > _RUN_BYTES and outer < self.ndim)):
                break
            outer, length = outer - 1, longer
        start = self.offset + sum(p.start * s for p, s in zip(box, self._strides, strict=True))
        indices = itertools.product(*map(range, shape[:outer]))
        offsets = itertools.product(
            *(range(0, n * step, step) for n, step in zip(shape[:outer], steps, strict=False))
        )
        places = ((index, start + sum(at)) for index, at in zip(indices, offsets, strict=True))
        return length, steps[outer:], places

    def _read(self, box: Box) -> np.ndarray:
        out = np.empty(box_shape(box), self.dtype)
        length, strides, places = self._runs(box, _SKIPPABLE_BYTES)
        buffer = np.empty(length, np.uint8)
        run = np.ndarray(out.shape[out.ndim - len(strides) :], self.stored, buffer, 0, strides)
        direct = run.flags.c_contiguous and self.stored.isnative and bool(strides)
        with self.path.open("rb", buffering=0) as file:
            if self._stamp not in (None, _stamp(os.fstat(file.fileno()))):
                raise InputError(f"{self.path} has changed since it was opened; read it again.")
            for index, offset in places:
                file.seek(offset)
                if file.readinto(out[index].data if direct else buffer.data) != length:
                    raise InputError(f"{self.path} is truncated: it ends inside its pixels.")
                if not direct:
                    out[index] = run
        return out


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class ScratchArray(FileArray):
    """A zero-filled array in a scratch file. Threads may assign to separate slices at once."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._file = ScratchFile(math.prod(shape) * np.dtype(dtype).itemsize)
        super().__init__(self._file.path, shape, dtype)
        self._stamp = None

    def __setitem__(self, key: Any, values: Any) -> None:
        box, after = self._resolve(key if isinstance(key, tuple) else (key,))
        block = np.empty(box_shape(box), self.dtype)
        block[after] = values
        if block.size:
            with self.path.open("r+b") as file:
                for index, offset in self._runs(box, skippable=0)[2]:
                    file.seek(offset)
                    file.write(block[index].data)


def new_array(
    shape: tuple[int, ...], dtype: DTypeLike, *, memory: int | None = None
) -> np.ndarray | ScratchArray:
    """Return zeros: in memory up to ``memory`` bytes (default 128 MiB), else in a scratch file."""
    limit = IN_MEMORY_BYTES if memory is None else memory
    limit = limit if CLUSTER.get() is None else min(limit, _SENT_BYTES)
    if math.prod(shape) * np.dtype(dtype).itemsize <= limit:
        return np.zeros(shape, dtype)
    return ScratchArray(shape, dtype)


def slabs(shape: tuple[int, ...], pixels: int = 2**21) -> Iterator[Box]:
    """Yield boxes of about ``pixels`` elements that cover ``shape`` in C order."""
    axis = next(k for k in range(len(shape)) if math.prod(shape[k + 1 :]) <= pixels)
    count = pixels // max(math.prod(shape[axis + 1 :]), 1)
    inner = tuple(slice(0, size) for size in shape[axis + 1 :])
    for index in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], count):
            outer = (slice(k, k + 1) for k in index)
            yield (*outer, slice(start, min(start + count, shape[axis])), *inner)
