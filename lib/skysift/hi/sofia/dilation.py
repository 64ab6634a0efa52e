"""Growing each detection's mask for as long as its flux keeps rising."""

from dataclasses import replace
from typing import Any

import numpy as np

from skysift.arrays import box_shape
from skysift.cubes import Cube
from skysift.hi.boxes import grow
from skysift.hi.labels import SparseLabels, find_runs
from skysift.hi.physical import usual_value
from skysift.hi.pixel_measures import BLANKS, NEIGHBOUR

from .detections import Detections
from .masks import BitMask
from .memory import as_floats
from .parfile import SettingsLike, as_settings
from .simd import LANES, kernel

_FAR = 2**30


@kernel
def _spectral_steps(steps: np.ndarray, obstacles: np.ndarray) -> None:
    """Count the channels from the source (step 0) to each voxel, without passing an obstacle."""
    depth, height, width = steps.shape
    for direction in (1, -1):
        for k in range(1, depth):
            z = k if direction > 0 else depth - 1 - k
            for y in range(height):
                for x in range(width):
                    before = steps[z - direction, y, x]
                    if before == 0 or not obstacles[z - direction, y, x]:
                        steps[z, y, x] = min(steps[z, y, x], before + 1)


@kernel
def _spatial_steps(steps: np.ndarray, most: int, gaps: np.ndarray) -> None:
    """Find the smallest disc, up to radius ``most``, that reaches each voxel from the source."""
    depth, height, width = steps.shape
    for z in range(depth):
        for y in range(height):
            gap = most + 1
            for x in range(width):
                gaps[y, x] = gap = 0 if steps[z, y, x] == 0 else min(gap + 1, most + 1)
            for x in range(width - 1, -1, -1):
                gaps[y, x] = gap = min(gap + 1, gaps[y, x])
        for y in range(height):
            for other in range(max(y - most, 0), min(y + most + 1, height)):
                for x in range(width):
                    steps[z, y, x] = min(steps[z, y, x], gaps[other, x] ** 2 + (other - y) ** 2)
            for x in range(width):
                steps[z, y, x] = np.ceil(np.sqrt(steps[z, y, x]))


@kernel
def _survey(
    values: np.ndarray,
    taken: np.ndarray,
    runs: np.ndarray,
    corner: tuple[int, int, int],
    shape: tuple[int, int, int],
    steps: np.ndarray,
    obstacles: np.ndarray,
) -> None:
    """Put 0 in ``steps`` on a source's runs, and flag the voxels that cannot be taken."""
    depth, height, width = values.shape
    for k in range(runs.shape[1]):
        row, start = divmod(runs[0, k], shape[2])
        z, y = row // shape[1] - corner[0], row % shape[1] - corner[1]
        if 0 <= z < depth and 0 <= y < height:
            for x in range(max(start - corner[2], 0), min(start + runs[1, k] - corner[2], width)):
                steps[z, y, x] = 0
    for z in range(depth):
        for y in range(height):
            for x in range(width):
                word, bit = divmod(x + corner[2], LANES)
                blank = BLANKS if np.isnan(values[z, y, x]) else 0
                obstacles[z, y, x] = NEIGHBOUR if taken[z, y, word] >> bit & 1 else blank


class _Growth:
    """Each detection's runs, as (starts, lengths), and a mask of all of them together."""

    def __init__(self, data: Any, labels: SparseLabels) -> None:
        self.data, self.boxes = as_floats(data), [labels.box(k) for k in range(len(labels.boxes))]
        order = np.argsort(labels.ids, kind="stable")
        runs = np.stack([labels.starts, labels.lengths])[:, order]
        ends = np.cumsum(np.bincount(labels.ids))[1:-1]
        self.runs = [part.copy() for part in np.split(runs, ends, axis=1)]
        self.taken = BitMask(self.data.shape, self.data.budget)
        self.taken.add(labels)

    def propose(self, index: int, along: int, across: int) -> list[np.ndarray]:
        """Return the flat position, step, value and obstacle flag of each voxel within reach."""
        shape, budget, found = self.data.shape, self.data.budget, []
        box = self.boxes[index] = grow(self.boxes[index], (along, across, across), shape)
        size = box_shape(box)
        for piece in budget.spectra(size) if along else budget.channels(size):
            part = tuple(
                slice(whole.start + side.start, whole.start + side.stop)
                for side, whole in zip(piece, box, strict=True)
            )
            values, taken = self.data[part], np.ascontiguousarray(self.taken.words[part[:2]])
            steps, obstacles = np.full(values.shape, _FAR, "i4"), np.empty(values.shape, "u1")
            corner = tuple(side.start for side in part)
            _survey(values, taken, self.runs[index], corner, shape, steps, obstacles)
            if along:
                _spectral_steps(steps, obstacles)
            else:
                _spatial_steps(steps, across, np.empty(values.shape[1:], "i4"))
            near = (steps > 0) & (steps <= along + across)
            z, y, x = np.ogrid[part]
            positions = ((z * shape[1] + y) * shape[2] + x)[near]
            found.append((positions, steps[near], values[near], obstacles[near]))
        return list(map(np.concatenate, zip(*found, strict=True)))

    def take(self, index: int, positions: np.ndarray) -> None:
        if len(positions):
            runs = np.stack(find_runs(np.sort(positions), self.data.shape[2]))
            self.runs[index] = np.hstack([self.runs[index], runs])
            self.taken.mark(positions)

    def result(self) -> SparseLabels:
        starts, lengths = np.hstack(self.runs)
        ids = np.repeat(np.arange(1, len(self.runs) + 1), [runs.shape[1] for runs in self.runs])
        order = np.argsort(starts)
        return SparseLabels(self.data.shape, starts[order], lengths[order], ids[order])


def dilate(cube: Cube, detections: Detections, settings: SettingsLike = None) -> Detections:
    """Grow each detection along z, then all of them across the sky, into unlabelled voxels.

    A step is taken if it raises the flux by more than ``dilation.threshold`` times the flux so far.
    As in SoFiA, that is a true fraction only if the working cube has been divided by its noise.
    """
    settings = as_settings(settings, "dilation.enable")
    if not (settings["dilation.enable"] and len(detections)):
        return detections
    threshold, table = settings["dilation.threshold"], detections.table.copy()
    growth = _Growth(cube.data, detections.labels.data)
    signs, fluxes = np.where(table["f_sum"] < 0, -1, 1), abs(np.array(table["f_sum"]))
    # Gains are counted in Jy, so that a cube in mJy grows as the same cube in Jy does.
    scale = usual_value(cube).value
    flags = np.asarray(table["flag"])
    along = min(settings["dilation.iterationsZ"], len(cube))
    across = min(settings["dilation.iterationsXY"], sum(cube.shape[1:]), 2**14)
    for margins in ((along, 0), (0, across)):
        for index in range(len(table) if max(margins) else 0):
            positions, reached, values, obstacles = growth.propose(index, *margins)
            free, taken = obstacles == 0, 0
            gains = np.bincount(reached[free], values[free], max(margins) + 1)[1:]
            for gain in gains * signs[index] * scale:
                if threshold >= 0 and not gain > threshold * fluxes[index]:
                    break
                fluxes[index] += gain
                taken += 1
            growth.take(index, positions[free & (reached <= taken)])
            flags[index] |= np.bitwise_or.reduce(obstacles[reached <= taken])
    return replace(detections, labels=detections.labels.with_data(growth.result()), table=table)
