"""The noise between a cube's sources: its level, and how neighbouring voxels share it."""

import math
from typing import Any

import numpy as np
from scipy import fft

from ..arrays import Box, box_between

MAD_TO_SIGMA = 1.482602218505602

# Blocks of this shape are sampled; correlations are followed for at most half their length.
_BLOCK = (64, 64, 64)
_FEWEST_SAMPLES = 100


def noise_voxels(data: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Mark unlabelled voxels that hold a measurement. Exact zeros are padding, not noise."""
    return ~(labels > 0) & np.isfinite(data) & (data != 0)


def noise_level(values: np.ndarray) -> float:
    """Return the robust standard deviation about zero of finite values, or 0 if there are none."""
    if not values.size:
        return 0.0
    middle = values.size // 2
    sizes = np.abs(values).ravel()
    sizes.partition(middle)
    below = sizes[middle] if values.size % 2 else sizes[:middle].max()
    return MAD_TO_SIGMA * (float(below) + float(sizes[middle])) / 2


class NoiseCorrelation:
    """How much more the noise of a sum is than that of independent voxels.

    The usual correlations (the beam, spectral smoothing, residual continuum) are a product of one
    function an axis, which even a small cube measures well. Ripples and stripes are not, so the
    full autocorrelation is consulted too, and believed where its excess is beyond chance.

    Parameters
    ----------
    full : array
        The autocorrelation along (z, y, x), with lag zero in the middle.
    samples : float
        The number of voxels that it was measured from.
    """

    def __init__(self, full: np.ndarray, samples: float) -> None:
        self.full, self.samples = full, samples
        z, y, x = (length // 2 for length in full.shape)
        # Beyond the first lag that is not positive, estimates are mostly chance.
        along_z = full[z:, y, x][np.logical_and.accumulate(full[z:, y, x] > 0)]
        # A Gaussian falls to 0.1 at 2.1 sigma, so half as far again holds nearly all of it.
        ry, rx = (
            min(int(1.5 * np.logical_and.accumulate(cut > 0.1).sum()), len(cut) - 1)
            for cut in (full[z, y:, x], full[z, y, x:])
        )
        core = full[z, y - ry : y + ry + 1, x - rx : x + rx + 1]
        # A cut one way and a sum the other keep the area of a tilted beam.
        along_x = core.sum(axis=0)[rx:]
        self.lags = (along_z, core[ry:, rx], along_x / along_x[0])

    @property
    def pixels(self) -> float:
        """The pixels that share one independent value; about the beam's area."""
        return float(math.prod(2 * lags.sum() - 1 for lags in self.lags[1:]))

    @property
    def channels(self) -> float:
        """The channels that share one independent value; 8/3 after Hanning smoothing."""
        return float(2 * self.lags[0].sum() - 1)

    def inflation(self, shape: tuple[int, ...], count: int, mask: np.ndarray | None) -> float:
        """Return the factor on the variance of a sum over `count` voxels in a box of this shape.

        Without their `mask`, they are taken to fill a smaller box of the same proportions.
        """
        sides = np.maximum(np.array(shape) * (count / math.prod(shape)) ** (1 / 3), 1)
        expected, measured, volume = 1.0, self.full, 1.0
        for side, lags in zip(sides, self.lags, strict=True):
            middle = len(measured) // 2
            reach = min(int(side), middle)
            overlap = 1 - abs(np.arange(-reach, reach + 1)) / side
            expected *= 2 * overlap[reach:][: len(lags)] @ lags[: reach + 1] - 1
            measured = np.tensordot(overlap, measured[middle - reach : middle + reach + 1], 1)
            volume *= overlap @ overlap + 2 * lags[1:] @ lags[1:]
        chance = math.sqrt(2 * volume / self.samples)
        excess = float(measured) / max(expected, 1)
        usual = expected if mask is None else self._over_mask(mask) / count
        return max(usual, 1) * (excess if excess > 1 + 2 * chance else 1)

    def _over_mask(self, mask: np.ndarray) -> float:
        """Sum the correlation over all pairs of a mask's voxels."""
        z, y, x = (
            np.append(lags, 0).astype(np.float32).take(abs(at[:, None] - at), mode="clip")
            for lags, at in zip(self.lags, map(np.arange, mask.shape), strict=True)
        )
        weights = mask.astype(np.float32)
        spread = y @ (weights.reshape(-1, len(x)) @ x).reshape(mask.shape)
        return float(np.vdot(z @ spread.reshape(len(z), -1), weights))


def measure_correlation(data: Any, labels: Any, sources: list[Box]) -> NoiseCorrelation:
    """Measure the correlation in the unlabelled voxels around a few of the sources.

    It is measured, not taken from the header, so it needs no beam.
    """
    size = [min(most, length) for most, length in zip(_BLOCK, data.shape, strict=True)]
    # Padding keeps lags of up to half a block from wrapping round.
    padded = [fft.next_fast_len(length + length // 2, real=True) for length in size]
    power: Any = 0
    for block in _blocks(data.shape, size, sources):
        values = np.asarray(data[block])
        usable = noise_voxels(values, np.asarray(labels[block]))
        values = values / (noise_level(values[usable]) or 1)
        usable &= abs(values) < 5
        pair = np.stack([np.where(usable, values, 0), usable], dtype=np.float32)
        power = power + abs(fft.rfftn(pair, padded)) ** 2
    sums = fft.irfftn(power, padded)
    if sums[1, 0, 0, 0] < _FEWEST_SAMPLES:
        return NoiseCorrelation(np.ones((1, 1, 1)), 1)
    lags = np.ix_(*(np.arange(-(length // 2), length // 2 + 1) for length in size))
    products, pairs = (part[lags].astype(np.float64) for part in sums)
    variance = sums[0, 0, 0, 0] / sums[1, 0, 0, 0]
    full = np.where(pairs >= _FEWEST_SAMPLES, products, 0) / np.maximum(pairs, 1) / variance
    return NoiseCorrelation(full, min(float(sums[1, 0, 0, 0]), math.prod(data.shape)))


def _blocks(shape: tuple[int, ...], size: list[int], sources: list[Box]) -> list[Box]:
    """Choose blocks at the places of two sources, the same ones if the channels are reversed."""
    centres = sorted({((y.start + y.stop) // 2, (x.start + x.stop) // 2) for _, y, x in sources})
    first = (shape[0] - size[0]) // 4
    corners = {
        (z, *np.clip(np.subtract(centre, np.array(size[1:]) // 2), 0, np.subtract(shape, size)[1:]))
        for centre in (centres[len(centres) // 4], centres[3 * len(centres) // 4])
        for z in (first, shape[0] - size[0] - first)
    }
    return [box_between(corner, np.add(corner, size)) for corner in sorted(corners)]
