"""Labelled cubes, stored as the network sees them, and batches of patches cut from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from skysift.arrays import box_between, new_array, slabs
from skysift.cubes import Cube
from skysift.errors import InputError
from skysift.hi.boxes import find_boxes, label_array
from skysift.hi.levelling import level
from skysift.hi.sofia.memory import Derived
from skysift.training import Batch

from .inputs import Binned, compressed, resampled

#: The share of patches that are cut around a source; the others lie anywhere.
_ON_SOURCES = 0.7
#: A patch counts in the loss in inverse proportion to its marked voxels plus these, so that one
#: giant does not outweigh the faint galaxies beside it in a batch.
_USUAL_VOLUME = 3000
_IN_MEMORY_BYTES = 2**30


@dataclass(frozen=True)
class _Stored:
    values: Any
    truth: Any
    boxes: np.ndarray


def _store(cube: Cube, labels: Any, memory: int) -> _Stored:
    labels = label_array(cube, labels)
    levelled = level(cube.data)
    if levelled is None:
        raise InputError("A training cube is blank or constant; leave it out.")
    data, factors = resampled(cube, levelled)
    marked: Any = Derived(labels, lambda block, _: np.greater(block, 0, out=block))
    marked = Binned(marked, factors) if max(factors) > 1 else marked
    values = new_array(data.shape, np.float16, memory=2 * memory // 3)
    truth = new_array(data.shape, bool, memory=memory // 3)
    for box in slabs(data.shape):
        block = data[box]
        values[box], truth[box] = compressed(block), (marked[box] >= 0.5) & ~np.isnan(block)
    boxes = [[[side.start, side.stop] for side in box] for box in find_boxes(labels).values()]
    return _Stored(values, truth, np.reshape(boxes, (-1, 3, 2)) / np.array(factors)[:, None])


class Patches:
    """Random patches of ``(cube, labels)`` pairs, flipped along any axis and turned on the sky."""

    def __init__(self, examples: Iterable[tuple[Cube, Any]], shape: tuple[int, ...]) -> None:
        self.shape, self.cubes, room = np.array(shape), [], _IN_MEMORY_BYTES
        for example in examples:
            if not isinstance(example, tuple | list) or len(example) != 2:
                raise InputError(
                    f"Give a list of (cube, labels) pairs; one item is a {type(example).__name__}."
                )
            self.cubes.append(_store(*example, max(room, 0)))
            room -= 3 * self.cubes[-1].values.size
        self.sources = [(cube, box) for cube in self.cubes for box in cube.boxes]
        if not self.sources:
            raise InputError("The labels mark no source, so there is nothing to learn from.")
        sizes = np.array([cube.values.size for cube in self.cubes])
        self.shares = sizes / sizes.sum()

    def _patch(self, random: np.random.Generator) -> np.ndarray:
        if random.random() < _ON_SOURCES:
            cube, box = self.sources[random.integers(len(self.sources))]
            middle = random.uniform(*box.T) + random.uniform(-0.3, 0.3, 3) * self.shape
        else:
            cube = self.cubes[random.choice(len(self.cubes), p=self.shares)]
            middle = random.uniform(0, cube.values.shape)
        last = np.maximum(cube.values.shape - self.shape, 0)
        start = np.clip(middle - self.shape // 2, 0, last).astype(int)
        box = box_between(start, start + self.shape)
        cut = np.stack([cube.values[box], cube.truth[box]], dtype=np.float32)
        patch = np.zeros((2, *self.shape), np.float32)
        patch[tuple(map(slice, cut.shape))] = cut
        patch = np.flip(patch, tuple(1 + np.flatnonzero(random.random(3) < 0.5)))
        square = self.shape[1] == self.shape[2]
        return patch.swapaxes(2, 3) if square and random.random() < 0.5 else patch

    def batch(self, step: int, *, size: int, seed: int) -> Batch:
        """Return the batch of one step, which depends on nothing else."""
        random = np.random.default_rng([seed, step])
        patches = torch.from_numpy(np.stack([self._patch(random) for _ in range(size)]))
        values, truth = patches[:, :1], patches[:, 1:]
        weights = _USUAL_VOLUME / (_USUAL_VOLUME + truth.sum((2, 3, 4), keepdim=True))
        return values, truth, weights
