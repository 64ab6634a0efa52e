"""What a distilled network sees of a map: each pixel as the patches around it scale it."""

import numba
import numpy as np

from ..filters import over_windows
from .minmax import at_least_a_patch
from .settings import PATCH

_HALF = PATCH // 2


class MinMaxFeatures:
    """The normalised map, taken apart by the quadrant in which a patch lies from the pixel."""

    channels = 5
    reach = PATCH - 1

    def __call__(self, block: np.ndarray, rounding: float = 1e-7) -> np.ndarray:
        """Return ``(y, x, 5)``: the mean, three contrasts between quadrants, and the coverage.

        The coverage falls from 1 towards the map's edges, and is 0 on blanks.
        """
        height, width = block.shape
        block = at_least_a_patch(block)
        low, high = (over_windows(pick, block, (PATCH, PATCH)) for pick in (np.fmin, np.fmax))
        sums = [
            over_windows(np.add, terms, (_HALF, _HALF)) for terms in _terms(low, high, rounding)
        ]
        return _features(block, *sums)[:height, :width]


@numba.njit(cache=True, nogil=True)
def _terms(
    low: np.ndarray, high: np.ndarray, rounding: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return ``1 / range``, ``min / range`` and 1 for each patch, with a margin of zeros."""
    shape = (low.shape[0] + 2 * (PATCH - 1), low.shape[1] + 2 * (PATCH - 1))
    scales, shifts, counts = np.zeros(shape), np.zeros(shape), np.zeros(shape, np.int16)
    for y in range(low.shape[0]):
        for x in range(low.shape[1]):
            span, at = high[y, x] - low[y, x], (y + PATCH - 1, x + PATCH - 1)
            if span > 4 * rounding * max(abs(low[y, x]), abs(high[y, x])):
                scales[at], shifts[at], counts[at] = 1 / span, low[y, x] / span, 1
    return scales, shifts, counts


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _features(
    block: np.ndarray, scales: np.ndarray, shifts: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    out = np.zeros((*block.shape, 5), np.float32)
    sums, sizes = np.empty(4), np.empty(4)
    for y in range(block.shape[0]):
        for x in range(block.shape[1]):
            for k in range(4):
                at = (y + _HALF * (k >> 1), x + _HALF * (k & 1))
                sums[k], sizes[k] = block[y, x] * scales[at] - shifts[at], counts[at]
            count = sizes[0] + sizes[1] + sizes[2] + sizes[3]
            mean = (sums[0] + sums[1] + sums[2] + sums[3]) / count
            if np.isfinite(mean):
                a, b = sums[0] - mean * sizes[0], sums[1] - mean * sizes[1]
                c, d = sums[2] - mean * sizes[2], sums[3] - mean * sizes[3]
                out[y, x, 0] = 8 * (mean - 0.35)
                out[y, x, 1] = 8 * (a + b - c - d) / count
                out[y, x, 2] = 8 * (a - b + c - d) / count
                out[y, x, 3] = 16 * (a - b - c + d) / count
                out[y, x, 4] = count / PATCH**2
    return out
