"""Simulated inputs of a given size, each made once in a folder."""

from dataclasses import replace

import numpy as np
from filament_speed import make_plane
from hi_speed import simulate

import skysift


def make_map(folder, width):
    """Return a map 1,800 pixels high."""
    if not (path := folder / f"plane-{width}.fits").exists():
        make_plane(folder, width)
    return path


def make_tiles(folder, width):
    """Return the pattern of overlapping tiles that make up `make_map`."""
    sky = skysift.read_map(make_map(folder, width))
    for x in range(0, width - 200, 1200):
        if not (tile := folder / f"tiles-{width}" / f"{x}.fits").exists():
            box = np.s_[:, x : x + 1400]
            replace(sky, data=sky.data[box], wcs=sky.wcs[box]).write(tile)
    return tile.with_name("*.fits")


def make_cube(folder, shape):
    """Return a cube of noise and galaxies."""
    if not (path := folder / f"cube-{'x'.join(map(str, shape))}.fits").exists():
        simulate(path, *shape)
    return path
