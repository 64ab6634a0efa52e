"""Masks kept as one bit a voxel."""

from typing import Any

import numpy as np

from skysift.arrays import Box, LazyArray, new_array

from .memory import Budget, in_threads
from .simd import LANES, words_for


class BitMask(LazyArray):
    """A boolean cube. ``words[z, y]`` holds a row, with pixel 0 in the first word's lowest bit."""

    def __init__(self, shape: tuple[int, ...], budget: Budget) -> None:
        self.shape, self.dtype, self.budget = shape, np.dtype(bool), budget
        self.words = new_array((*shape[:2], words_for(shape[2])), "<i8", memory=budget.limit // 6)

    @property
    def count(self) -> int:
        """The number of marked voxels."""
        boxes = self.budget.slabs(self.words.shape)
        return sum(int(np.bitwise_count(self.words[box].view("u8")).sum()) for box in boxes)

    def _read(self, box: Box) -> np.ndarray:
        rows = np.ascontiguousarray(self.words[box[:2]]).view(np.uint8)
        return np.unpackbits(rows, axis=2, bitorder="little").view(bool)[..., box[2]]

    def add(self, values: Any) -> None:
        """Mark the voxels where another array is neither zero nor blank."""

        def pack(box: Box) -> np.ndarray:
            block = np.asarray(values[box])
            bits = np.packbits((block != 0) & (block == block), axis=2, bitorder="little")
            return np.pad(bits, [(0, 0), (0, 0), (0, -bits.shape[2] % 8)]).view("<i8")

        boxes = self.budget.slabs(self.shape)
        for box, words in zip(boxes, in_threads(pack, boxes), strict=True):
            self.words[box[:2]] |= words

    def mark(self, positions: np.ndarray) -> None:
        """Mark some voxels that lie close together, by their flat positions."""
        z, y, x = np.unravel_index(positions, self.shape)
        box = slice(z.min(), z.max() + 1), slice(y.min(), y.max() + 1)
        words = self.words[box]
        np.bitwise_or.at(words, (z - box[0].start, y - box[1].start, x // LANES), 1 << x % LANES)
        self.words[box] = words

    def positions(self, box: Box) -> np.ndarray:
        """Return the marked voxels of a box of whole rows, as flat positions within it."""
        words = np.ascontiguousarray(self.words[box[:2]])
        used = np.flatnonzero(words)
        bits = np.unpackbits(words.ravel()[used].view(np.uint8), bitorder="little")
        found = np.flatnonzero(bits.view(bool))
        row, word = np.divmod(used, words.shape[2])
        return (row * self.shape[2] + word * LANES)[found // LANES] + found % LANES
