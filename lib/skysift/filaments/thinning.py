"""Thinning a mask to lines that follow the map's crests, not the middle of the outline."""

import numba
import numpy as np
from skimage.morphology import skeletonize

# The eight neighbours, going round; even ones share a side.
_DY, _DX = (0, 1, 1, 1, 0, -1, -1, -1), (1, 1, 0, -1, -1, -1, 0, 1)


def _count_runs() -> np.ndarray:
    """Return, for each pattern of neighbours, how many lines would part there (Yokoi's number)."""
    empty = 1 - (np.arange(256)[:, None] >> np.arange(10) % 8 & 1)
    return (empty[:, 0:8:2] * (1 - empty[:, 1:9:2] * empty[:, 2:10:2])).sum(axis=1)


_RUNS = _count_runs()


def thin(mask: np.ndarray, relief: np.ndarray) -> np.ndarray:
    """Return lines that keep the mask's holes and tips, along the highest ``relief`` between."""
    image = np.pad(mask, 1).astype(np.uint8)
    steps = np.array(_DY) * image.shape[1] + _DX
    order = np.flatnonzero(image)[np.argsort(relief[mask], kind="stable")]
    _erode(image.ravel(), np.pad(skeletonize(mask), 1).ravel(), order, steps)
    return image[1:-1, 1:-1] > 0


@numba.njit(cache=True, nogil=True)
def _erode(image: np.ndarray, middle: np.ndarray, order: np.ndarray, steps: np.ndarray) -> None:
    """Clear pixels in ``order`` unless that breaks a line, or they are tips of ``middle``."""
    waiting = np.zeros(len(image), np.bool_)
    stack = np.empty(len(order) + 1, np.int64)
    for first in order:
        if middle[first]:
            count = 0
            for step in steps:
                count += middle[first + step]
            if count < 2:
                continue
        stack[0], size = first, 1
        while size:
            size -= 1
            at, pattern = stack[size], 0
            for k in range(8):
                pattern |= image[at + steps[k]] << k
            if _RUNS[pattern] != 1:
                waiting[at] = True
                continue
            image[at] = 0
            for step in steps:  # Lower pixels that had to stay may now be free to go.
                if waiting[at + step]:
                    waiting[at + step], stack[size] = False, at + step
                    size += 1
