"""An interferometer's noise: correlated over the beam, and perhaps between channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft

from ..boxes import box_around
from ..noise_correlation import noise_level, noise_voxels

_SLAB_VOXELS = 2**18  # Small enough to stay in the cache.


def gaussian_kernel(covariance: np.ndarray) -> np.ndarray:
    """Return a (y, x) Gaussian of peak 1 for a covariance in pixels along (x, y)."""
    rx, ry = np.ceil(4 * np.sqrt(np.diag(covariance))).astype(int)
    y, x = np.arange(-ry, ry + 1)[:, None], np.arange(-rx, rx + 1)
    (xx, xy), (_, yy) = np.linalg.inv(covariance)
    return np.exp(-0.5 * (xx * x**2 + 2 * xy * x * y + yy * y**2))


def root_kernel(correlation: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return the symmetric kernel, of odd `shape`, that gives white noise this autocorrelation."""
    size = [4 * length for length in correlation.shape]
    wrapped = np.zeros(size)
    wrapped[about_origin(correlation.shape)] = correlation
    # A measured correlation can imply slightly negative power.
    root = fft.irfftn(np.sqrt(np.maximum(fft.rfftn(wrapped).real, 0)), size)
    kernel = root[about_origin(shape)]
    return kernel / np.linalg.norm(kernel)


def about_origin(shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    """Index a box of odd shape about element zero of a periodic array."""
    return np.ix_(*(np.arange(length) - length // 2 for length in shape))


def pixel_kernel(beam: np.ndarray) -> np.ndarray:
    """Return the kernel that gives noise the beam of this covariance as its autocorrelation.

    It has half the beam's variance. Noise smoothed by the whole beam would let a finder gain by
    sharpening, which no interferometer allows.
    """
    return root_kernel(gaussian_kernel(beam), gaussian_kernel(beam / 2).shape)


def channel_kernel(lags: Sequence[float]) -> np.ndarray:
    """Return the spectral response, of sum 1, that correlates channels 1, 2, ... apart so."""
    kernel = root_kernel(np.array([*lags[::-1], 1, *lags]), [2 * len(lags) + 1])
    return kernel / kernel.sum()


def measure_channels(data: Any, labels: Any) -> tuple[float, ...]:
    """Measure the correlation of channels 1 to 3 apart, if there is any, leaving out continuum."""
    box = box_around([n // 2 for n in data.shape], (64, 48, 48), data.shape)
    values = np.asarray(data[box], float)
    values = np.where(noise_voxels(values, np.asarray(labels[box])), values, np.nan)
    # Differences are blind to continuum, and their medians to emission.
    steps = (values[lag:] - values[:-lag] for lag in (1, 2, 3, 5))
    *near, far = (noise_level(step[np.isfinite(step)]) ** 2 for step in steps)
    return tuple(max(1 - step / far, 0) for step in near) if 0 < near[0] < 0.9 * far else ()


def fill_with_noise(
    data: Any,
    level: np.ndarray,
    kernel: np.ndarray,
    response: np.ndarray,
    random: np.random.Generator,
    *,
    continuum_share: float = 0.0,
) -> None:
    """Overwrite `data` with noise of this (y, x) level, pixel kernel and channel response."""
    depth, height, width = data.shape
    padded = [fft.next_fast_len(n, True) for n in np.add((height, width), kernel.shape)]
    transfer = fft.rfft2(kernel.astype(np.float32), padded)
    weights = (response / np.linalg.norm(response)).astype(np.float32)

    def planes(count: int) -> np.ndarray:
        spectrum = fft.rfft2(random.standard_normal((count, *padded), np.float32))
        spectrum *= transfer
        return fft.irfft2(spectrum, padded, overwrite_x=True)[:, :height, :width] * level

    step = max(_SLAB_VOXELS // (height * width), 1)
    earlier = planes(len(weights) - 1)
    continuum = planes(1) * continuum_share**0.5 if continuum_share else None
    for start in range(0, depth, step):
        count = min(step, depth - start)
        block = planes(count)
        if len(earlier):
            both = np.concatenate([earlier, block])
            earlier = both[count:]
            block = np.sum([w * both[lag : lag + count] for lag, w in enumerate(weights)], axis=0)
        if continuum is not None:
            block = block * (1 - continuum_share) ** 0.5 + continuum
        data[start : start + count] = block
