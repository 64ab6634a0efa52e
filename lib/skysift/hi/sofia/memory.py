"""How a search spends its memory: arrays derived by the slice, and the stored working cube."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from astropy import units as u

from skysift.arrays import Box, LazyArray, new_array, slabs
from skysift.errors import InputError
from skysift.tiling import run_pieces, tiles, worker_count

type MemoryLimit = float | str | u.Quantity | None

_SAMPLE_SIZE = 999_983

# For passes that fill a shared array, or do little but read.
in_threads = partial(run_pieces, local=True)


@dataclass(frozen=True)
class Budget:
    """Bytes for a search: half for the working cube, the rest for masks and pieces in hand."""

    limit: int = 1_500_000_000

    @classmethod
    def parse(cls, limit: MemoryLimit) -> Budget:
        if limit is None:
            return cls()
        try:
            size = u.Quantity(limit)
            count = int(size.value if size.unit == u.one else size.to_value(u.byte))
        except TypeError, ValueError, OverflowError:
            count = 0
        if count < 10_000:
            raise InputError(
                f"memory_limit={limit!r} should be a size such as '4 GB', or a number of bytes "
                "from 10,000 up."
            )
        return cls(count)

    @property
    def worker_bytes(self) -> int:
        return self.limit // (4 * worker_count())

    @property
    def piece_voxels(self) -> int:
        """The size of a piece of which a worker may make several copies."""
        return min(max(self.worker_bytes // 32, 2**12), 2**20)

    def slabs(self, shape: tuple[int, ...]) -> list[Box]:
        """Cut a cube into pieces of whole rows, in flat order."""
        return list(slabs(shape, max(self.piece_voxels, shape[2])))

    def channels(self, shape: tuple[int, ...]) -> list[Box]:
        """Cut a cube into pieces of whole channels."""
        return list(slabs(shape, max(self.piece_voxels, shape[1] * shape[2])))

    def spectra(self, shape: tuple[int, ...]) -> list[Box]:
        """Cut a cube into pieces of whole spectra."""
        # Each channel's part of a piece is a separate read, so these pieces are larger.
        count = max(min(self.worker_bytes // 16, 2**23) // shape[0], 1)
        return [tile.core for tile in tiles(shape, (shape[0], max(count // shape[2], 1), count))]


def budget_of(data: Any) -> Budget:
    """Return the budget that an array inherited from `precondition`, or the default."""
    return getattr(data, "budget", Budget())


class Derived(LazyArray):
    """Another array as float32, with infinities blank and ``change(block, box)`` made in place."""

    def __init__(
        self,
        source: Any,
        change: Callable[[np.ndarray, Box], object] | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.source, self.change, self.budget = source, change, budget or budget_of(source)
        self.shape, self.dtype = tuple(source.shape), np.dtype(np.float32)

    def _read(self, box: Box) -> np.ndarray:
        with np.errstate(all="ignore"):
            fresh = isinstance(self.source, LazyArray)
            block = self.source[box]
            if np.ma.isMaskedArray(block):
                block = np.ma.filled(block.astype(np.float32), np.nan)
            block = np.array(block, np.float32, order="C", copy=None if fresh else True)
            if not isinstance(self.source, Derived | Held) and np.isinf(block).any():
                block[np.isinf(block)] = np.nan
            if self.change is not None:
                self.change(block, box)
        return block


def as_floats(data: Any) -> Derived | Held:
    """Return an array whose slices are contiguous float32 without infinities."""
    return data if isinstance(data, Derived | Held) else Derived(data)


def divided(data: Any, divisor: Any) -> Derived:
    """Return ``data / divisor``, blank wherever that is not finite."""

    def divide(block: np.ndarray, box: Box) -> None:
        block /= divisor[box]
        if np.isinf(block).any():
            block[np.isinf(block)] = np.nan

    return Derived(data, divide)


def subtracted(data: Any, other: Any) -> Derived:
    """Return ``data - other``."""
    return Derived(data, lambda block, box: np.subtract(block, other[box], out=block))


def flat_start(box: Box, shape: tuple[int, ...]) -> int:
    """Return the flat position of a box's first voxel."""
    return int(np.ravel_multi_index(tuple(side.start for side in box), shape))


def sample_stride(shape: tuple[int, ...]) -> int:
    """Return the step between the voxels on which SoFiA measures a whole cube's noise."""
    stride = math.prod(shape) // _SAMPLE_SIZE
    return 1 if stride < 2 else stride - (stride % shape[2] == 0)


def _sample_and_store(data: Any, store: Any) -> np.ndarray:
    """Read a cube once, to return its `noise_sample` and to fill ``store`` unless that is None."""
    stride = sample_stride(data.shape)

    def read(box: Box) -> np.ndarray:
        block = data[box]
        if store is not None:
            store[box] = block
        first = (data.size - flat_start(box, data.shape)) % stride
        return block.ravel()[first::stride].copy()

    label = progress_label("Reading", data.shape)
    return np.concatenate(list(in_threads(read, data.budget.slabs(data.shape), label=label)))


def noise_sample(data: Any) -> np.ndarray:
    """Return the voxels on which SoFiA measures a whole cube's noise, in flat order."""
    return data.sample if isinstance(data, Held) else _sample_and_store(as_floats(data), None)


def progress_label(label: str, shape: tuple[int, ...]) -> str | None:
    """Return the label for a progress bar, if the cube is large enough to need one."""
    return label if math.prod(shape) > 2**27 else None


class Held(LazyArray):
    """A cube computed once and kept, in memory or a scratch file, for the passes that follow.

    Attributes
    ----------
    values : array
        The store itself, whose slices may be views.
    sample : numpy.ndarray
        See `noise_sample`.
    noise, flags
        The noise cube by which `precondition` divided it, and its automatic `Flags`, or None.
    """

    def __init__(self, data: Any, noise: Any = None, flags: Any = None) -> None:
        data = as_floats(data)
        self.shape, self.dtype, self.budget = data.shape, data.dtype, data.budget
        self.noise, self.flags = noise, flags
        self.values = new_array(self.shape, self.dtype, memory=self.budget.limit // 2)
        self.sample = _sample_and_store(data, self.values)

    def _read(self, box: Box) -> np.ndarray:
        block = self.values[box]
        return block.copy() if isinstance(self.values, np.ndarray) else block


def held(data: Any) -> Held:
    """Return a stored form of an array, which `precondition`'s result already is."""
    return data if isinstance(data, Held) else Held(data)
