"""A cube in units of its own noise, as the max-tree and the V-Net search it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.stats import sigma_clipped_stats
from scipy import ndimage

from ..arrays import Box, LazyArray, within
from ..errors import InputError
from .boxes import grow
from .noise_correlation import NoiseCorrelation, measure_correlation, noise_level, noise_voxels
from .sofia.estimators import FLUX_RANGES, STATISTICS, estimate_rows
from .sofia.memory import Budget, Derived
from .sofia.noise import by_channel, by_spectrum

# Emission is positive, so the negative values tell the noise even inside a galaxy.
_ESTIMATOR = STATISTICS["mad"], FLUX_RANGES["negative"]
_SAMPLE_REACH = 32


@dataclass(frozen=True)
class Levelled:
    """A cube whose noise has a mean of 0 and an rms of 1 everywhere.

    Attributes
    ----------
    data : Derived
        The values, computed by the slice. Blanks stay NaN.
    samples : list of (array, array)
        A few blocks of it, each with a mask of its voxels that are free of sources.
    """

    data: Derived
    correlation: NoiseCorrelation
    samples: list[tuple[np.ndarray, np.ndarray]]


def _steadied(estimates: np.ndarray, window: int) -> np.ndarray:
    """Return the running median of noise estimates, or their own value where it is clearly more."""
    unknown = ~(estimates > 0)
    nearest = ndimage.distance_transform_edt(unknown, return_distances=False, return_indices=True)
    smooth = estimates[tuple(nearest)]
    for axis in range(smooth.ndim):
        smooth = ndimage.median_filter(smooth, window | 1, mode="mirror", axes=axis)
    excess = estimates / smooth - 1
    return np.where(excess > 4 * noise_level(excess[~unknown]), estimates, smooth)


class _Emission(LazyArray):
    """Marks the surroundings of whatever stands out of a levelled cube once it is smoothed."""

    def __init__(self, data: Derived) -> None:
        self.data, self.shape, self.dtype = data, data.shape, np.dtype(bool)

    def _read(self, box: Box) -> np.ndarray:
        outer = grow(box, (4, 4, 4), self.shape)
        smooth = ndimage.gaussian_filter(np.nan_to_num(self.data[outer]), 2, mode="constant")
        bright = smooth > 4 * noise_level(smooth[smooth < 0])
        return ndimage.maximum_filter(bright, 7)[within(box, outer)]


def _sample_boxes(covered: np.ndarray, shape: tuple[int, ...]) -> list[Box]:
    """Choose up to four blocks among the pixels that hold data."""
    inland = ndimage.distance_transform_cdt(np.pad(covered, 1))[1:-1, 1:-1]
    places = np.argwhere(inland >= min(inland.max(), _SAMPLE_REACH))
    centres = places[[len(places) // 4, 3 * len(places) // 4]].tolist()
    channels = {shape[0] // 4, 3 * shape[0] // 4} if shape[0] > 64 else {shape[0] // 2}
    points = sorted({(z, y, x) for z in channels for y, x in centres})
    return [grow(tuple(slice(at, at) for at in p), [_SAMPLE_REACH] * 3, shape) for p in points]


def _rough_background(data: Derived) -> float:
    steps = [
        max(length // count, 1) for length, count in zip(data.shape, (32, 64, 64), strict=True)
    ]
    sample = data[tuple(slice(step // 2, None, step) for step in steps)].astype(float)
    sample = sample[np.isfinite(sample)]
    if not sample.size or sample.min() == 0:  # All that a masked or model cube holds is emission.
        return 0.0
    return float(sigma_clipped_stats(sample[sample != 0], sigma=2.5, maxiters=None)[1])


def _rescaled(data: Derived, offset: float, *noises: np.ndarray) -> Derived:
    divisors = [np.broadcast_to(noise, data.shape) for noise in noises]

    def change(block: np.ndarray, box: Box) -> None:
        # Exact zeros are padding, and would otherwise be mistaken for very quiet noise.
        np.subtract(block, offset, out=block, where=block != 0)
        for divisor in divisors:
            block /= divisor[box]

    return Derived(data, change)


def level(values: Any, budget: Budget | None = None) -> Levelled | None:
    """Subtract the background, and divide by the noise of each spectrum and then of each channel.

    Returns None for a cube that is blank or constant.
    """
    raw = Derived(values, budget=budget)
    offset = _rough_background(raw)

    def noise_and_peak(spectra: np.ndarray) -> np.ndarray:
        noise = estimate_rows(spectra, *_ESTIMATOR, skip=0)
        return np.column_stack([noise, np.fmax.reduce(spectra, axis=1)])

    pixel_noise, peaks = by_spectrum(_rescaled(raw, offset), noise_and_peak)
    covered = pixel_noise > 0
    if not covered.any():
        if (peaks > 0).any():
            raise InputError(
                "The cube has no values below its background, so its noise cannot be measured; "
                "search the cube as observed, not a masked or noise-free one."
            )
        return None
    # Fewer channels need more pixels for the same accuracy of about 2%.
    pixel_noise = _steadied(pixel_noise, int(min(600 / len(raw) ** 0.5, 101)))
    channel_noise = by_channel(_rescaled(raw, offset, pixel_noise), *_ESTIMATOR).ravel()
    data = _rescaled(raw, offset, pixel_noise, _steadied(channel_noise, 31)[:, None, None])

    boxes, emission = _sample_boxes(covered, raw.shape), _Emission(data)
    samples = [(block := data[box], noise_voxels(block, emission[box])) for box in boxes]
    free = np.concatenate([block[usable] for block, usable in samples])
    background = float(free.clip(-5, 5).mean(dtype=float)) if free.size else 0.0
    data = _rescaled(data, background)
    samples = [(block - background, usable) for block, usable in samples]
    return Levelled(data, measure_correlation(data, emission, boxes), samples)
