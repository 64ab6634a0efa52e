"""The working cube: binned to the scales that the networks know, and divided by its noise."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from skysift.arrays import Box, LazyArray, new_array, slabs
from skysift.cubes import Cube
from skysift.errors import InputError
from skysift.hi.sofia.memory import Budget, in_threads, progress_label
from skysift.hi.sofia.simd import kernel

from .noise import LAG, Correlation, NoiseLevel, block_levels, sample_boxes

SMALLEST_SIDE = 8
#: Binning leaves at least so many pixels across the beam, and channels at most so wide.
BEAM_PIXELS, CHANNEL_KMS = 2.4, 17.0
_ASSUMED_KMS = 8.0
_GLARING = 1e3  # In sigma. The scorer knows lone voxels only up to this.
_NEIGHBOURS = ((0, 1, 0), (1, 0, 1), (0, 1, 0))
_FEWEST_CELLS = 16  # Binning stops short of leaving fewer along an axis.


@kernel
def _add_binned(planes: np.ndarray, channels: int, pixels: int, out: np.ndarray) -> None:
    row, weight = np.zeros(planes.shape[2], np.float32), np.float32(1 / (channels * pixels**2))
    for z in range(len(planes)):
        for y in range(planes.shape[1]):
            values, total = planes[z, y], out[z // channels, y // pixels]
            target = total if pixels == 1 else row
            for x in range(len(values)):
                target[x] += weight * values[x] if abs(values[x]) < np.inf else np.float32(0)
            if pixels > 1:
                for x in range(len(row)):
                    total[x // pixels] += row[x]
                row[:] = 0


@dataclass(frozen=True)
class Grid:
    """How a cube is binned. Working channels ascend in frequency whichever way the cube's do."""

    cube_shape: tuple[int, ...]
    channels: int = 1
    pixels: int = 1
    reverse: bool = False
    channel_kms: float = _ASSUMED_KMS  # Of a working channel.

    @property
    def steps(self) -> np.ndarray:
        return np.array([self.channels, self.pixels, self.pixels])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((-(-np.array(self.cube_shape) // self.steps)).tolist())

    def cube_box(self, box: Box) -> Box:
        """Return the cube's voxels that make up a box of the binned cube."""
        z, y, x = (
            slice(side.start * step, min(side.stop * step, length))
            for side, step, length in zip(box, self.steps.tolist(), self.cube_shape, strict=True)
        )
        if self.reverse:
            z = slice(self.cube_shape[0] - z.stop, self.cube_shape[0] - z.start)
        return z, y, x

    def unbin(self, values: np.ndarray, box: Box, part: Box) -> np.ndarray:
        """Interpolate the values of a box of the binned cube at a part of its `cube_box`."""
        for axis, (side, wanted, step) in enumerate(zip(box, part, self.steps, strict=True)):
            at = np.arange(wanted.start, wanted.stop)
            at = self.cube_shape[0] - 1 - at if self.reverse and axis == 0 else at
            at = np.clip((at + 0.5) / step - 0.5 - side.start, 0, values.shape[axis] - 1)
            low, high = (values.take(end(at).astype(int), axis) for end in (np.floor, np.ceil))
            values = low + (high - low) * (at % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        return values

    def read(self, data: Any, box: Box) -> np.ndarray:
        """Return a box of the binned cube, with 0 for blanks."""
        planes = np.asarray(data[self.cube_box(box)])[:: -1 if self.reverse else 1]
        with np.errstate(over="ignore"):
            planes = np.require(planes, np.float32, ["C", "W"])
        out = np.zeros(-(-np.array(planes.shape) // self.steps), np.float32)
        _add_binned(planes, self.channels, self.pixels, out)
        return out


def choose_grid(cube: Cube) -> tuple[Grid, list[str]]:
    """Take the binning from the header, or from the noise if it has no beam. Also return notes."""
    if min(cube.shape) < SMALLEST_SIDE:
        raise InputError(
            f"A cube of {cube.shape} is too small to show its noise: the default finder needs "
            f"{SMALLEST_SIDE} or more along each axis. Use method='sofia'."
        )
    notes, depth = [], cube.shape[0]
    step = math.nan if cube.spectral is None else cube.spectral.rest_widths((depth - 1) / 2).value
    if not abs(step) > 0:
        step = -_ASSUMED_KMS
        notes.append(f"The channel width is unknown; the search assumed {_ASSUMED_KMS:g} km/s.")
    if cube.beam_pixels is None:
        plain = Grid(cube.shape, reverse=bool(step > 0))
        boxes = sample_boxes(cube.shape, np.ones((depth, 1, 1), bool))
        middle = tuple(slice(max(n // 2 - 64, 0), n // 2 + 64) for n in cube.shape[1:])
        sample = np.concatenate([plain.read(cube.data, (box[0], *middle)) for box in boxes])
        beam = Correlation.measure(sample, [(slice(None),)], reach=24).beam_width
        notes.append(f"The beam is unknown; the noise suggests a width of {beam:.1f} pixels.")
    else:
        beam = math.sqrt(cube.beam_pixels / 1.133)
    channels = max(min(int(CHANNEL_KMS / abs(step)), depth // _FEWEST_CELLS), 1)
    pixels = max(min(int(beam / BEAM_PIXELS), min(cube.shape[1:]) // _FEWEST_CELLS), 1)
    return Grid(cube.shape, channels, pixels, bool(step > 0), float(abs(step)) * channels), notes


class _Scaled(LazyArray):
    """A stored cube over its noise."""

    def __init__(self, stored: Any, level: NoiseLevel) -> None:
        self.stored, self.level = stored, level
        self.shape, self.dtype = stored.shape, stored.dtype

    def _read(self, box: Box) -> np.ndarray:
        block = self.stored[box]
        block = block.copy() if isinstance(self.stored, np.ndarray) else block
        with np.errstate(over="ignore"):
            self.level.divide(block, box)
        for z in np.flatnonzero(np.maximum(block.max((1, 2)), -block.min((1, 2))) > _GLARING):
            # No beam leaves a pixel so far above its neighbours, so such a one is corrupt.
            sizes = abs(block[z])
            beside = ndimage.maximum_filter(sizes, footprint=_NEIGHBOURS, mode="constant")
            block[z, (sizes > _GLARING) & (sizes / 50 > beside)] = 0
            # The cap keeps the squares of other corrupt values finite.
            np.clip(block[z], -1e5, 1e5, out=block[z])
        return block


@dataclass(frozen=True)
class Working:
    """The cube in which sources are sought.

    Attributes
    ----------
    data : array
        In units of the local noise, with 0 for blanks.
    voxels : float
        How many of them hold noise.
    """

    data: Any
    grid: Grid
    correlation: Correlation
    voxels: float
    budget: Budget
    notes: tuple[str, ...]

    @property
    def beam(self) -> np.ndarray:
        """The (3, 3) covariance, in voxels, that the telescope adds to a source."""
        sky = self.correlation.sky
        lags = np.indices(sky.shape).reshape(2, -1).T - np.array(sky.shape) // 2
        covariance = np.eye(3) / 6
        covariance[1:, 1:] += lags.T * (sky.ravel() / sky.sum()) @ lags
        return covariance


def prepare(cube: Cube, budget: Budget) -> Working:
    """Read a cube once, to bin it and to measure its noise."""
    grid, notes = choose_grid(cube)
    stored = new_array(grid.shape, np.float32, memory=budget.limit // 3)

    def store(box: Box) -> tuple[np.ndarray, np.ndarray]:
        stored[box] = planes = grid.read(cube.data, box)
        signs = np.sign(planes[:, ::7, ::3])
        return block_levels(planes), np.array([np.sum(signs == sign) for sign in (-1, 0, 1)])

    size = max(2**21 // math.prod(grid.steps.tolist()), math.prod(grid.shape[1:]))
    label = progress_label("Reading", cube.shape)
    parts, counts = zip(*in_threads(store, slabs(grid.shape, size), label=label), strict=True)
    levels, (negative, zero, positive) = np.concatenate(parts), np.sum(counts, axis=0)
    usable = np.isfinite(levels)
    if not usable.any():
        notes.append("The cube is blank or constant, so nothing was searched.")
        white = Correlation(np.ones(1), np.ones((1, 1)))
        return Working(stored, grid, white, 0, budget, tuple(notes))
    if negative < 0.01 * positive:
        cause = "has no noise, as in a model or a masked cube" if zero > positive else "is offset"
        raise InputError(
            f"The cube has almost no negative values, so it {cause}; the default finder needs "
            "noise about zero. Subtract any continuum, or use method='sofia' with a threshold."
        )
    level = NoiseLevel(levels)
    data = _Scaled(stored, level)
    correlation = Correlation.measure(data, sample_boxes(grid.shape, usable))
    # Pixels that share some of their noise differ by less.
    shared = correlation.between(np.array([[0, 0], [0, LAG]]))[0, 1]
    level.channels /= math.sqrt(1 - min(shared, 0.9))
    return Working(data, grid, correlation, usable.mean() * data.size, budget, tuple(notes))
