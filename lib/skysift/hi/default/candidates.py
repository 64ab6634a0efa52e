"""Candidates: peaks of either sign in a pyramid of matched filters, and what describes them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from skysift.arrays import Box, new_array, slabs
from skysift.hi.noise_correlation import noise_level
from skysift.hi.sofia.memory import in_threads, progress_label
from skysift.tiling import Tile, run_pieces, tiles, worker_count

from . import surroundings
from .filters import HALVING, Halved, box_limits, convolve, gather, gaussian, peaks
from .noise import Correlation
from .templates import COARSE, FINE, Fit
from .working import Working

SKY_LEVELS, BAND_LEVELS = 4, 4
_SKY_TAPS = gaussian(0.8)
#: Each spectral filter's level and taps, from the narrowest line to the widest.
_LINES = [(0, gaussian(0.8)), *((level, gaussian(1.8)) for level in range(BAND_LEVELS))]
_TILE, _HALO = (384, 128, 256), (64, surroundings.SKY_REACH, surroundings.SKY_REACH)
_WORKER_BYTES = 400_000_000
_BATCH = 256
_DOUBTFUL = (4.0, 8.0)  # The S/N of candidates that get a second, finer fit.


@dataclass(frozen=True)
class Candidates:
    """One row a candidate. Places are in voxels of the working cube.

    Attributes
    ----------
    sign : numpy.ndarray
        1, or -1 for those of the cube with its sign flipped.
    snr : numpy.ndarray
        That of the best-fitting disc.
    centre, covariance : numpy.ndarray
        (n, 3) and (n, 3, 3): where the fitting discs put the emission, before the beam.
    features : numpy.ndarray
        The scoring network's input.
    """

    sign: np.ndarray
    snr: np.ndarray
    centre: np.ndarray
    covariance: np.ndarray
    features: np.ndarray

    def __len__(self) -> int:
        return len(self.sign)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        if not parts:
            return cls(*(np.empty((0, *shape)) for shape in ((), (), (3,), (3, 3), (0,))))
        return cls(*(np.concatenate([getattr(p, c.name) for p in parts]) for c in fields(cls)))


def _threshold(sky_level: int, line: int) -> float:
    """Large filters have few independent places, and lose more of a rotating disc."""
    return max(4.35 - 0.27 * sky_level - 0.1 * line, 3.5)


def _measured_gain(field: np.ndarray, correlation: Correlation) -> float:
    """Return the noise of a filtered cube over what its correlation predicts."""
    inner = field[tuple(slice(2, -2) if side > 8 else slice(None) for side in field.shape)]
    step = math.ceil((inner.size / 2**17) ** (1 / 3))
    sample = inner[::step, ::step, ::step]
    sample = sample[sample != 0]
    below = sample[sample < 0]
    # Emission raises only the first of these.
    gain = min(noise_level(sample), 1.03 * noise_level(below)) / correlation.sigma
    independent = len(below) * min(step**3 / correlation.cell_volume, 1)
    return max(gain, 0.5) ** (independent / (independent + 40))


def _disturbance(field: np.ndarray) -> np.ndarray:
    """Return each plane's rms on its quieter side of zero, which only interference raises."""
    step = math.ceil(math.sqrt(field[0].size / 2**11))
    sample = field[:, ::step, ::step].reshape(len(field), -1)
    squares = [np.vecdot(side, side) for side in (np.maximum(sample, 0), np.minimum(sample, 0))]
    return np.sqrt(2 * np.minimum(*squares) / np.maximum(np.count_nonzero(sample, axis=1), 1))


class _Level:
    """One level of the pyramid on the sky, searched tile by tile."""

    def __init__(self, working: Working, number: int, data: Any, correlation: Correlation) -> None:
        self.working, self.number, self.data = working, number, data
        self.correlations = [correlation]
        for _ in range(BAND_LEVELS - 1):
            self.correlations.append(self.correlations[-1].halved(sky=False))
        self.filters = [COARSE.filters(correlation) for correlation in self.correlations]
        self.fine_filters = [FINE.filters(correlation) for correlation in self.correlations[:-1]]
        self.smoothed = [
            self.correlations[level].filtered(_SKY_TAPS, sky=True).filtered(taps, sky=False)
            for level, taps in _LINES
        ]

    def tiles(self) -> list[Tile]:
        """Cut the level evenly, at channels where every spectral level has a cell."""
        shape = np.array(self.data.shape)
        sizes = np.ceil(shape / np.ceil(shape / _TILE) / 8).astype(int) * 8
        return tiles(self.data.shape, sizes.tolist(), _HALO)

    def search(self, tile: Tile) -> list[Candidates]:
        cells = [self.data[tile.outer]]
        smooth = [convolve(cells[0], _SKY_TAPS, (1, 2))]
        for pyramid in (cells, smooth):
            for _ in range(BAND_LEVELS - 1):
                pyramid.append(convolve(pyramid[-1], HALVING, (0,), 2))
        snrs, gains = [], []
        for (level, taps), correlation in zip(_LINES, self.smoothed, strict=True):
            snrs.append(convolve(smooth[level], taps, (0,)))
            gains.append(_measured_gain(snrs[-1], correlation))
            snrs[-1] *= np.float32(1 / (gains[-1] * correlation.sigma))
        del smooth

        found, origin = [], np.array([side.start for side in tile.outer])
        for line in range(len(_LINES)):
            disturbance = _disturbance(snrs[line])
            places = self._peaks(snrs, line, disturbance, tile.inner)
            for first in range(0, len(places), _BATCH):
                some = places[first : first + _BATCH]
                found.append(
                    self._describe(cells, snrs, line, some, gains[line], disturbance, origin)
                )
        return found

    def _peaks(
        self, snrs: list[np.ndarray], line: int, disturbance: np.ndarray, core: Box
    ) -> np.ndarray:
        """Return a filter's peaks in the core, but for those that a neighbouring filter beats."""
        threshold, step = _threshold(self.number, line), 2 ** _LINES[line][0]
        places = peaks(snrs[line], threshold * np.maximum(disturbance / 1.3, 1))
        start, stop = box_limits(core)
        fine = places * (step, 1, 1)
        places = places[((fine >= start) & (fine < stop)).all(axis=1)]
        z, y, x = places.T
        values = snrs[line][z, y, x]
        best = np.ones(len(places), bool)
        for other in {max(line - 1, 0), min(line + 1, len(_LINES) - 1)} - {line}:
            rival = snrs[other][z * step // 2 ** _LINES[other][0], y, x] * np.sign(values)
            best &= abs(values) - threshold >= rival - _threshold(self.number, other)
        return places[best]

    def _refined(
        self, cells: list[np.ndarray], level: int, places: np.ndarray, scales: np.ndarray, fit: Fit
    ) -> np.ndarray:
        """Return the best and overall S/N, from finer channels where that could decide the case."""
        strength = np.column_stack([fit.snr, fit.overall])
        if level:
            rows = np.flatnonzero((fit.snr > _DOUBTFUL[0]) & (fit.snr < _DOUBTFUL[1]))
            centres = np.rint((places + fit.centre)[rows] * (2, 1, 1)).astype(int)
            cutouts = gather(cells[level - 1], centres, FINE.reach) * scales[rows, None, None, None]
            fine = FINE.fit(cutouts, self.fine_filters[level - 1])
            strength[rows] = np.column_stack([fine.snr, fine.overall])
        return strength

    def _describe(
        self,
        cells: list[np.ndarray],
        snrs: list[np.ndarray],
        line: int,
        places: np.ndarray,
        gain: float,
        disturbance: np.ndarray,
        origin: np.ndarray,
    ) -> Candidates:
        level, (z, y, x) = _LINES[line][0], places.T
        values = snrs[line][z, y, x]
        sign = np.sign(values)
        cutouts = gather(cells[level], places, COARSE.reach) * (sign / gain)[:, None, None, None]
        fit = COARSE.fit(cutouts, self.filters[level])
        patches = gather(snrs[line], places, (0, *_HALO[1:])) * sign[:, None, None, None]
        around = [
            surroundings.in_cutout(cutouts / self.correlations[level].sigma),
            surroundings.in_plane(patches),
            disturbance[z, None],
        ]
        for snr, (other, _) in zip(snrs[1:], _LINES[1:], strict=True):
            ratio = 2.0 ** (level - other)
            spectra = snr[:, y, x].T * sign[:, None]
            around.append(surroundings.along_band(spectra, z * ratio, 4 * ratio + 2.5))

        correlation, grid = self.working.correlation, self.working.grid
        setting = [
            *(np.arange(SKY_LEVELS) == self.number),
            *(np.arange(len(_LINES)) == line),
            math.log(np.clip(correlation.beam_width, 1, 5)),
            math.log(np.clip(grid.channel_kms, 8, 30)),
            min(correlation.spectral.sum(), 2.7),
        ]
        fine = self._refined(cells, level, places, sign / gain, fit)
        strength = np.column_stack([abs(values), fit.snr, fit.overall, fine])
        features = [
            np.tile(setting, (len(places), 1)),
            np.arcsinh(np.minimum(strength, 300) - 5),
            np.arcsinh((fit.evidence - fit.total[:, None]) / 3),
            np.arcsinh(np.hstack(around).clip(-300, 300)),
        ]
        size = 2 ** np.array([level, self.number, self.number])
        centre = (places + fit.centre) * size + origin * (1, size[1], size[2])
        covariance = fit.covariance * np.outer(size, size)
        return Candidates(sign, fit.snr, centre, covariance, np.hstack(features, dtype=np.float32))


def _levels(working: Working) -> Iterator[_Level]:
    data, correlation = working.data, working.correlation
    for number in range(SKY_LEVELS):
        if number:
            halved, correlation = Halved(data), correlation.halved(sky=True)
            data = new_array(halved.shape, np.float32, memory=working.budget.limit // 8)
            boxes = list(slabs(halved.shape, max(2**19, math.prod(halved.shape[1:]))))
            for box, values in zip(boxes, in_threads(halved.__getitem__, boxes), strict=True):
                data[box] = values
        yield _Level(working, number, data, correlation)


def find_candidates(working: Working) -> Candidates:
    """Search a working cube, and the same cube with its sign flipped."""
    workers = max(min(worker_count(), working.budget.limit // _WORKER_BYTES), 1)
    found: list[Candidates] = []
    with threadpool_limits(1, "blas"):
        for level in _levels(working) if working.voxels else ():
            label = progress_label("Searching", level.data.shape)
            for part in run_pieces(level.search, level.tiles(), label=label, workers=workers):
                found += part
    return Candidates.join(found)
