"""Reducing each spectrum of many cubes to one number, a few rows at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...arrays import IN_MEMORY_BYTES, Box, new_array, slabs
from ...cubes import Cube
from ...tiling import run_pieces

_SPECTRA = 2**16  # in one piece

#: Is given a cube's voxels, the weight of each channel and a box of the sky.
Reducer = Callable[[Any, np.ndarray, Box], np.ndarray]


def collapse(
    reducer: Reducer, cubes: Sequence[Cube], weights: Sequence[np.ndarray], *, label: str
) -> list[Any]:
    """Return the pixels of one map for each cube."""
    memory = IN_MEMORY_BYTES // len(cubes)
    maps = [new_array(cube.shape[1:], np.float32, memory=memory) for cube in cubes]
    pieces = [(n, box) for n, data in enumerate(maps) for box in slabs(data.shape, _SPECTRA)]
    work = partial(_reduce, reducer, [cube.data for cube in cubes], weights)
    for (n, box), values in zip(pieces, run_pieces(work, pieces, label=label), strict=True):
        maps[n][box] = values
    return maps


def _reduce(
    reducer: Reducer, voxels: list[Any], weights: Sequence[np.ndarray], piece: tuple[int, Box]
) -> np.ndarray:
    number, box = piece
    return reducer(voxels[number], weights[number], box).astype(np.float32)
