"""Growing each detection's mask for as long as its flux keeps rising."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u

from skysift.arrays import Box
from skysift.cubes import Cube
from skysift.hi.boxes import grow
from skysift.hi.labels import SparseLabels, find_runs
from skysift.hi.pixel_measures import BLANKS, NEIGHBOUR
from skysift.tiling import Tile

from .detections import Detections
from .memory import as_floats, budget_of
from .parfile import SettingsLike, as_settings

# Given a block's own and free voxels and the most steps, returns the step that first reaches each.
Steps = Callable[[np.ndarray, np.ndarray, int], np.ndarray]


def _spectral_steps(own: np.ndarray, free: np.ndarray, most: int) -> np.ndarray:
    """Spread along z, one channel a step, stopping at whatever is not free."""
    steps, front = np.zeros(own.shape, np.int32), own
    for step in range(1, most + 1):
        reached = np.zeros_like(own)
        reached[1:] = front[:-1]
        reached[:-1] |= front[1:]
        reached &= ~own & (steps == 0)
        steps[reached] = step
        front = reached & free
    return steps


def _spatial_steps(own: np.ndarray, free: np.ndarray, most: int) -> np.ndarray:
    """Return the radius of the smallest disc around a voxel of the source that covers each one."""
    from scipy.ndimage import distance_transform_edt

    steps = np.zeros(own.shape, np.int32)
    used = own.any(axis=(1, 2))
    steps[used] = np.ceil(distance_transform_edt(~own[used], sampling=(most + 1, 1, 1)))
    return np.where(steps <= most, steps, 0)


class _Growth:
    """The linker's labels, and the runs that each detection has gained since."""

    def __init__(self, data: Any, labels: SparseLabels) -> None:
        self.data, self.labels = as_floats(data), labels
        self.boxes = labels.boxes.copy()
        self.gains: dict[int, list[SparseLabels]] = {}

    def _owners(self, box: Box) -> np.ndarray:
        owners = self.labels[box]
        low, high = np.array([(side.start, side.stop) for side in box]).T
        near = ((self.boxes[..., 0] < high) & (self.boxes[..., 1] > low)).all(axis=1)
        for index in np.flatnonzero(near).tolist():
            for gain in self.gains.get(index, []):
                owners += gain[box] * (index + 1)
        return owners

    def propose(self, index: int, steps: Steps, margins: tuple[int, int, int]) -> list[np.ndarray]:
        """Return the flat position, step, value and obstacle flag of each voxel within reach."""
        box = grow(
            tuple(slice(*side) for side in self.boxes[index].tolist()), margins, self.data.shape
        )
        shape, budget = tuple(side.stop - side.start for side in box), budget_of(self.data)
        found = []
        for part in budget.spectra(shape) if margins[0] else budget.channels(shape):
            part = Tile(part, tuple(slice(-side.start, 0) for side in box)).inner
            owners = self._owners(part)
            if not (own := owners == index + 1).any():
                continue
            values = self.data[part]
            obstacles = np.where(owners > 0, NEIGHBOUR, np.where(np.isnan(values), BLANKS, 0))
            reached = steps(own, obstacles == 0, max(margins))
            at = np.nonzero(reached)
            place = tuple(along + side.start for along, side in zip(at, part, strict=True))
            positions = np.ravel_multi_index(place, self.data.shape)
            found.append((positions, reached[at], values[at], obstacles[at]))
        positions, *columns = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(positions, kind="stable")
        return [column[order] for column in (positions, *columns)]

    def take(self, index: int, positions: np.ndarray) -> None:
        if len(positions):
            starts, lengths = find_runs(positions, self.data.shape[2])
            gain = SparseLabels(self.data.shape, starts, lengths, np.ones(len(starts), np.int32))
            self.gains.setdefault(index, []).append(gain)
            self.boxes[index, :, 0] = np.minimum(self.boxes[index, :, 0], gain.boxes[0, :, 0])
            self.boxes[index, :, 1] = np.maximum(self.boxes[index, :, 1], gain.boxes[0, :, 1])

    def result(self) -> SparseLabels:
        parts = [(self.labels.starts, self.labels.lengths, self.labels.ids)]
        for index, gains in self.gains.items():
            parts += [(gain.starts, gain.lengths, gain.ids * (index + 1)) for gain in gains]
        starts, lengths, ids = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(starts)
        return SparseLabels(self.data.shape, starts[order], lengths[order], ids[order])


def dilate(cube: Cube, detections: Detections, settings: SettingsLike = None) -> Detections:
    """Grow each detection along z, then all of them across the sky, into unlabelled voxels.

    A step is taken if it raises the flux by more than ``dilation.threshold`` times the flux so far.
    As in SoFiA, that is a true fraction only if the working cube has been divided by its noise.
    """
    settings = as_settings(settings, "dilation.enable")
    if not settings["dilation.enable"]:
        return detections
    threshold, table = settings["dilation.threshold"], detections.table.copy()
    growth = _Growth(cube.data, detections.labels.data)
    signs, fluxes = np.where(table["f_sum"] < 0, -1, 1), abs(np.array(table["f_sum"]))
    # Gains are counted in Jy, so that a cube in mJy grows as the same cube in Jy does.
    usual = (unit for unit in (u.Jy / u.beam, u.Jy / u.pix, u.K) if unit.is_equivalent(cube.unit))
    scale = 1.0 if cube.unit is None else cube.unit.to(next(usual, cube.unit))
    along = min(settings["dilation.iterationsZ"], len(cube))
    across = min(settings["dilation.iterationsXY"], sum(cube.shape[1:]))
    for steps, margins in ((_spectral_steps, (along, 0, 0)), (_spatial_steps, (0, across, across))):
        for index in range(len(table) if max(margins) else 0):
            positions, reached, values, obstacles = growth.propose(index, steps, margins)
            free, taken = obstacles == 0, 0
            gains = np.bincount(reached[free], values[free], max(margins) + 1)[1:]
            for gain in gains * signs[index] * scale:
                if threshold >= 0 and not gain > threshold * fluxes[index]:
                    break
                fluxes[index] += gain
                taken += 1
            growth.take(index, positions[free & (reached <= taken)])
            table["flag"][index] |= np.bitwise_or.reduce(obstacles[reached <= taken])
    return replace(detections, labels=detections.labels.with_data(growth.result()), table=table)
