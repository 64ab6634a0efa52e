"""Blanking the failed fits of a map, which would otherwise spread into their surroundings."""

import numba
import numpy as np

SPIKE_RATIO = 50.0


@numba.njit(cache=True, nogil=True)
def blank_spikes(image: np.ndarray) -> np.ndarray:
    """Return a float64 copy in which failed fits, up to 2 x 2 pixels, are blank.

    A pixel is a spike when it stands clear of the ring of pixels two steps away by more than
    `SPIKE_RATIO` times that ring's range. A point source sampled at two pixels a beam reaches 16.
    """
    height, width = image.shape
    out = image.astype(np.float64)
    for y in range(height):
        for x in range(width):
            value = out[y, x]
            if np.isnan(value):
                continue
            if 2 <= x < width - 2:
                left, right = np.float64(image[y, x - 2]), np.float64(image[y, x + 2])
                if abs(value - left) <= SPIKE_RATIO * abs(left - right):
                    continue
            low, high, count = np.inf, -np.inf, 0
            for j in range(max(y - 2, 0), min(y + 3, height)):
                for i in range(max(x - 2, 0), min(x + 3, width)):
                    if max(abs(j - y), abs(i - x)) == 2 and not np.isnan(image[j, i]):
                        low, high, count = min(low, image[j, i]), max(high, image[j, i]), count + 1
            if count >= 5 and max(value - high, low - value) > SPIKE_RATIO * (high - low):
                out[y, x] = np.nan
    return out
