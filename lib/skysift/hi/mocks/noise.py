"""An interferometer's noise: correlated over the beam, and perhaps between channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft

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
    root = fft.irfftn(np.sqrt(abs(fft.rfftn(correlation, size))), size)
    kernel = root[np.ix_(*(np.arange(length) - length // 2 for length in shape))]
    return kernel / np.linalg.norm(kernel)


def channel_kernel(lags: Sequence[float]) -> np.ndarray:
    """Return the spectral response, of sum 1, that correlates channels 1, 2, ... apart so."""
    kernel = root_kernel(np.array([*lags[::-1], 1, *lags]), [2 * len(lags) + 1])
    return kernel / kernel.sum()


def fill_with_noise(
    data: Any,
    level: np.ndarray,
    beam: np.ndarray,
    response: np.ndarray,
    random: np.random.Generator,
) -> None:
    """Overwrite `data` with noise of this (y, x) level, beam covariance and channel response."""
    depth, height, width = data.shape
    # The beam is the noise's autocorrelation, so the kernel has half its variance. Noise smoothed
    # by the whole beam would let a finder gain by sharpening.
    kernel = root_kernel(gaussian_kernel(beam), gaussian_kernel(beam / 2).shape)
    padded = [fft.next_fast_len(n, True) for n in np.add((height, width), kernel.shape)]
    transfer = fft.rfft2(kernel.astype(np.float32), padded)
    weights = (response / np.linalg.norm(response)).astype(np.float32)

    def planes(count: int) -> np.ndarray:
        spectrum = fft.rfft2(random.standard_normal((count, *padded), np.float32))
        spectrum *= transfer
        return fft.irfft2(spectrum, padded, overwrite_x=True)[:, :height, :width] * level

    step = max(_SLAB_VOXELS // (height * width), 1)
    earlier = planes(len(weights) - 1)
    for start in range(0, depth, step):
        count = min(step, depth - start)
        block = planes(count)
        if len(earlier):
            both = np.concatenate([earlier, block])
            earlier = both[count:]
            block = np.sum([w * both[lag : lag + count] for lag, w in enumerate(weights)], axis=0)
        data[start : start + count] = block
