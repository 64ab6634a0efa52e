"""Neighbourhood filters for blocks of a map, in which NaN marks a blank."""

import numba
import numpy as np

RIM = 3


def gaussian_taps(sigma: float, radius: int) -> np.ndarray:
    """Return a Gaussian of unit sum, sampled from ``-radius`` to ``radius``."""
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return taps / taps.sum()


@numba.njit(cache=True, nogil=True, fastmath=True)
def _correlate(image: np.ndarray, taps: np.ndarray, lead: int) -> np.ndarray:
    height, width = image.shape
    out = np.zeros((height, width), image.dtype)
    line = np.zeros(width + len(taps), image.dtype)
    inner = line[lead : lead + width]
    for y in range(height):
        inner[:] = 0
        for k in range(max(0, lead - y), min(len(taps), height + lead - y)):
            tap, source = taps[k], image[y + k - lead]
            for x in range(width):
                inner[x] += tap * source[x]
        row = out[y]
        for k in range(len(taps)):
            tap, source = taps[k], line[k : k + width]
            for x in range(width):
                row[x] += tap * source[x]
    return out


def correlate(image: np.ndarray, taps: np.ndarray, lead: int | None = None) -> np.ndarray:
    """Apply ``taps`` along both axes, with zeros outside; tap ``lead`` lies on the pixel.

    Each sum is taken afresh. A running sum would carry the rounding error of one very bright
    pixel along the whole row, and make the result depend on where a tile starts.
    """
    lead = len(taps) // 2 if lead is None else lead
    return _correlate(np.ascontiguousarray(image), taps.astype(image.dtype), lead)


def local_mean(image: np.ndarray, valid: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Return the mean of the valid pixels, weighted by ``taps``; 0 where there are none."""
    total = correlate(np.where(valid, image, 0), taps)
    weight = correlate(valid.astype(image.dtype), taps)
    total /= np.maximum(weight, 1e-30, out=weight)
    return total


def over_windows(combine: np.ufunc, image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the sum, minimum or maximum of every window that fits, by its first corner.

    Windows are doubled in length, which takes log2(size) passes and keeps no running sum.
    """
    for side in size:
        count = len(image) - side + 1
        result, covered, length = None, 0, 1
        while covered < side:
            if side & length:
                part = image[covered : covered + count]
                result, covered = (
                    part if result is None else combine(result, part),
                    covered + length,
                )
            if covered < side:
                image, length = combine(image[:-length], image[length:]), 2 * length
        image = np.asarray(result).T
    return image


def without_rims(probability: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return the probability, which within `RIM` pixels of an edge may not exceed that further in.

    A slope that ends at an edge looks like half a ridge. Filaments that run off the edge stay, and
    so do islands that are too thin to have an inside.
    """

    def around(combine: np.ufunc, image: np.ndarray) -> np.ndarray:
        return over_windows(combine, np.pad(image, RIM), (2 * RIM + 1, 2 * RIM + 1))

    inside = around(np.logical_and, valid)
    highest = around(np.maximum, probability * inside)
    return np.where(around(np.logical_or, inside), np.minimum(probability, highest), probability)
