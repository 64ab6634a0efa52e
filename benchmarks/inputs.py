"""Simulated inputs of a given size, each made once in a folder."""

from dataclasses import replace

import numpy as np
from filament_speed import make_plane
from hi_speed import simulate

import skysift
from skysift.arrays import LazyArray


class Repeated(LazyArray):
    """A tile repeated to any shape. With ``labels``, each copy's are that much above the last's."""

    def __init__(self, tile, shape, labels=0):
        self.tile, self.shape, self.labels = np.asarray(tile), shape, labels
        self.dtype = self.tile.dtype

    def _read(self, box):
        values, copy = self.tile, 0
        for axis, (side, size) in enumerate(zip(box, self.tile.shape, strict=True)):
            turn, at = np.divmod(np.arange(side.start, side.stop, side.step), size)
            values = values.take(at, axis)
            copy = np.add.outer(copy * -(-self.shape[axis] // size), turn) if self.labels else 0
        return values + (values > 0) * np.int32(self.labels * copy) if self.labels else values


def make_map(folder, width):
    """Return a map 1,800 pixels high."""
    if not (path := folder / f"plane-{width}.fits").exists():
        make_plane(folder, width)
    return path


def make_tiles(folder, width):
    """Return the pattern of overlapping tiles that make up `make_map`."""
    sky = skysift.read_map(make_map(folder, width))
    step = min(1200, width // 3)
    for x in range(0, width - 200, step):
        if not (tile := folder / f"tiles-{width}" / f"{x}.fits").exists():
            box = np.s_[:, x : x + step + 200]
            replace(sky, data=sky.data[box], wcs=sky.wcs[box]).write(tile)
    return tile.with_name("*.fits")


def make_cube(folder, shape):
    """Return a cube of noise and galaxies."""
    if not (path := folder / f"cube-{'x'.join(map(str, shape))}.fits").exists():
        simulate(path, *shape)
    return path
