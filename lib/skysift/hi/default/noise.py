"""The noise of the working cube: its level from place to place, and its correlation.

Both come from differences between nearby voxels, in which galaxies, continuum and ripples
largely cancel, so a cube that emission fills is measured as well as an empty one.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import fft, ndimage

from skysift.arrays import Box, box_between
from skysift.hi.noise_correlation import noise_level
from skysift.hi.sofia.simd import kernel

from .filters import HALVING

#: The side of the squares in which the level is measured, and the distance of the pixels compared.
BLOCK, LAG = 16, 4
_CHUNK = 128  # The fewest channels that share one map of the level, if the cube has so many.
_SAMPLE = (48, 96, 96)


@kernel
def _sum_differences(planes: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> None:
    width = planes.shape[2] - LAG
    for z in range(len(planes)):
        for y in range(planes.shape[1]):
            left, right = planes[z, y], planes[z, y, LAG:]
            total, count = sums[z, y // BLOCK], counts[z, y // BLOCK]
            for x in range(width):
                used = np.float32((left[x] != 0) & (right[x] != 0) & (left[x] != right[x]))
                total[x] += used * abs(left[x] - right[x])
                count[x] += used


def block_levels(planes: np.ndarray) -> np.ndarray:
    """Return the noise in each square of each plane, or NaN if too little of it is not zero."""
    depth, height, width = planes.shape
    rows, columns = -(-height // BLOCK), -(-width // BLOCK)
    both = np.zeros((2, depth, rows, columns * BLOCK), np.float32)
    _sum_differences(planes, both[0], both[1])
    sums, counts = both.reshape(2, depth, rows, columns, BLOCK).sum(axis=-1)
    enough = counts >= min(BLOCK, height) * min(BLOCK, width - LAG) / 4
    return np.where(enough, sums, np.nan) / np.maximum(counts, 1) * math.sqrt(math.pi) / 2


def _shrunk(values: np.ndarray, towards: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Keep only as much of each departure from ``towards`` as is beyond chance."""
    excess = values / towards - 1
    return towards * (1 + excess**3 / (excess**2 + (2 * errors) ** 2 + 1e-12))


def _filled(values: np.ndarray) -> np.ndarray:
    """Give each NaN its nearest value."""
    blank = np.isnan(values)
    if blank.all():
        return np.ones_like(values)
    nearest = ndimage.distance_transform_edt(blank, return_distances=False, return_indices=True)
    return values[tuple(nearest)]


def _factors(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit levels with a value for each channel times a map, ignoring squares that stand out."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        channel = np.nanmedian(levels, axis=(1, 2), keepdims=True)
        sky = np.nanmedian(levels / channel, axis=0, keepdims=True)
        channel = np.nanmedian(levels / sky, axis=(1, 2), keepdims=True)
        ratios = levels / (channel * sky)
        scatter = 1.5 * np.nanmedian(abs(ratios - 1))
        ratios[~(ratios <= 1 + 3 * scatter)] = np.nan
        gain = np.nanmean(ratios, axis=(1, 2), keepdims=True)
        channel = _filled((channel * gain).ravel())
        sky = _filled((sky * np.nanmean(ratios / gain, axis=0))[0])
    used = np.isfinite(ratios)
    errors = [np.nan_to_num(scatter) / np.sqrt(used.sum(axis=a) + 0.1) for a in ((1, 2), 0)]
    channel = _shrunk(channel, ndimage.median_filter(channel, 15, mode="reflect"), errors[0])
    return channel, _shrunk(sky, ndimage.gaussian_filter(sky, 1, mode="nearest"), errors[1])


class NoiseLevel:
    """The noise at every voxel: a value for each channel times a map for each part of the band."""

    def __init__(self, levels: np.ndarray) -> None:
        parts = np.array_split(levels, max(len(levels) // _CHUNK, 1))
        channels, self.maps = zip(*(_factors(part.astype(float)) for part in parts), strict=True)
        self.channels = np.concatenate(channels)
        self.part = np.repeat(np.arange(len(parts)), [len(part) for part in parts])

    def divide(self, block: np.ndarray, box: Box) -> None:
        """Divide the values of a box by their noise, in place."""
        z, y, x = (np.arange(side.start, side.stop, side.step) for side in box)
        rows, columns = (
            np.maximum(1 - abs(np.clip(at, 0, count - 1)[:, None] - np.arange(count)), 0)
            for at, count in zip(
                ((y + 0.5) / BLOCK - 0.5, (x - LAG / 2 + 0.5) / BLOCK - 0.5),
                self.maps[0].shape,
                strict=True,
            )
        )
        block /= self.channels[z, None, None].astype(np.float32)
        for part in np.unique(self.part[z]):
            first, last = np.searchsorted(self.part[z], [part, part + 1])
            block[first:last] /= (rows @ self.maps[part] @ columns.T).astype(np.float32)


@dataclass(frozen=True)
class Correlation:
    """The noise's autocovariance as a spectral times a sky factor, with lag 0 in the middles."""

    spectral: np.ndarray
    sky: np.ndarray

    @property
    def beam_width(self) -> float:
        """The FWHM of a round Gaussian with the area of the sky factor."""
        return math.sqrt(self.sky.sum() / self.sky.max() / 1.133)

    def filtered(self, taps: np.ndarray, *, sky: bool, step: int = 1) -> Correlation:
        """Return that of the cube after `convolve` along the sky's axes or the spectral one."""
        twice = np.convolve(taps, taps).astype(float)
        result = np.pad(self.sky if sky else self.spectral, len(taps) - 1)
        for axis in range(result.ndim):
            result = ndimage.convolve1d(result, twice, axis, mode="constant")
        result = result[tuple(slice(side // 2 % step, None, step) for side in result.shape)]
        return Correlation(self.spectral, result) if sky else Correlation(result, self.sky)

    def halved(self, *, sky: bool) -> Correlation:
        """Return that of the pyramid's next level."""
        return self.filtered(HALVING, sky=sky, step=2)

    @property
    def sigma(self) -> float:
        return math.sqrt(self.spectral.max() * self.sky.max())

    @property
    def cell_volume(self) -> float:
        """The cells that share one independent value."""
        return float(self.spectral.sum() * self.sky.sum()) / self.sigma**2

    def between(self, places: np.ndarray) -> np.ndarray:
        """Return the covariance matrix of (n, 1) channels or (n, 2) pixels."""
        table = self.spectral if places.shape[1] == 1 else self.sky
        table = np.pad(table, np.ptp(places))
        lags = places[:, None] - places + np.array(table.shape) // 2
        return table[tuple(np.moveaxis(lags, -1, 0))]

    @classmethod
    def measure(cls, data: Any, boxes: list[Box], *, reach: int = 7) -> Self:
        """Measure it in boxes of a cube whose blanks are 0, scaled to a variance of 1."""
        spectral, sky = np.zeros((2, 9)), np.zeros((2, 2 * reach + 1, 2 * reach + 1))
        for box in boxes:
            values = data[box]
            values = values / (noise_level(values[values != 0]) or 1)
            bright = ndimage.maximum_filter(abs(values) > 4.5, 3)
            values[bright | (values == 0)] = np.nan
            sky += _lag_sums(values[1:] - values[:-1], (1, 2), reach)
            spectral += _lag_sums(values[:, :, 2:] - values[:, :, :-2], (0,), 4)
        return cls(_core(*spectral), _core(*sky))


def _lag_sums(values: np.ndarray, axes: tuple[int, ...], reach: int) -> np.ndarray:
    """Return the sums of products, and the numbers of pairs, at each lag along ``axes``."""
    known = np.isfinite(values)
    pair = np.stack([np.where(known, values, 0), known], dtype=np.float32)
    sizes = [fft.next_fast_len(values.shape[axis] + reach, real=True) for axis in axes]
    along = [axis + 1 for axis in axes]
    power = abs(fft.rfftn(pair, sizes, along)) ** 2
    power = power.sum(axis=tuple({1, 2, 3} - set(along)))
    lags = np.ix_(*[np.arange(-reach, reach + 1)] * len(axes))
    return fft.irfftn(power, sizes)[:, *lags]


def _core(products: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the peak of an autocorrelation, out to where chance takes over."""
    middle = tuple(side // 2 for side in products.shape)
    values = np.where(pairs > 20, products, 0) / np.maximum(pairs, 1)
    if not values[middle] > 0:
        return np.ones((1,) * products.ndim)
    values = np.minimum(values / values[middle], 1)
    regions = ndimage.label(values > 0.025)[0]
    return np.where(regions == regions[middle], values, 0)


def sample_boxes(shape: tuple[int, ...], usable: np.ndarray) -> list[Box]:
    """Choose a few boxes along the band that hold data; ``usable`` marks squares that do."""
    places = np.argwhere(usable)
    parts = np.array_split(places, min(-(-shape[0] // _SAMPLE[0]), 3, len(places)))
    boxes = []
    for part in parts:
        centre = part[abs(part - np.median(part, axis=0)).sum(axis=1).argmin()]
        centre = (centre + 0.5) * (1, BLOCK, BLOCK) - np.array(_SAMPLE) / 2
        corner = np.clip(centre, 0, np.maximum(np.subtract(shape, _SAMPLE), 0)).astype(int)
        boxes.append(box_between(corner, corner + _SAMPLE))
    return boxes
