"""Cutting patches out of a map and scaling each from 0 to 1."""

import numba
import numpy as np
import torch

from .settings import PATCH


@numba.njit(cache=True, nogil=True)
def turned(image: np.ndarray, turn: int) -> np.ndarray:
    """Return a copy of ``image`` in one of its eight orientations."""
    view = image[:: 1 - 2 * (turn & 1), :: 1 - (turn & 2)]
    return view.T.copy() if turn & 4 else view.copy()


def at_least_a_patch(block: np.ndarray) -> np.ndarray:
    """Return ``block``, with blanks added if a patch would not fit in it."""
    lacking = [(0, max(PATCH - side, 0)) for side in block.shape]
    return np.pad(block, lacking, constant_values=np.nan) if np.any(lacking) else block


@numba.njit(cache=True, nogil=True)
def _fill_blanks(patch: np.ndarray) -> None:
    """Give each blank the mean of its neighbours, working inwards, so that no edge appears."""
    queued = np.isfinite(patch)
    queue = np.empty(patch.size, np.int64)
    known = np.flatnonzero(queued)
    queue[: len(known)], end = known, len(known)
    for place in range(patch.size):
        y, x = divmod(queue[place], PATCH)
        total, count = 0.0, 0
        for j in range(max(y - 1, 0), min(y + 2, PATCH)):
            for i in range(max(x - 1, 0), min(x + 2, PATCH)):
                if np.isfinite(patch[j, i]):
                    total, count = total + patch[j, i], count + 1
                elif not queued[j, i]:
                    queued[j, i], queue[end], end = True, j * PATCH + i, end + 1
        if place >= len(known):
            patch[y, x] = total / count


@numba.njit(cache=True, nogil=True)
def scale_patch(patch: np.ndarray, out: np.ndarray, rounding: float) -> bool:
    """Write ``(x - min) / (max - min)`` to ``out``; if the patch is flat, zeros, and say False."""
    low, high, blanks = np.inf, -np.inf, False
    for y in range(PATCH):
        for x in range(PATCH):
            value = patch[y, x]
            if np.isfinite(value):
                low, high = min(low, value), max(high, value)
            else:
                blanks = True
    if not high - low > 4 * rounding * max(abs(low), abs(high)):
        out[:] = 0
        return False
    scale = 1 / (high - low)
    for y in range(PATCH):
        for x in range(PATCH):
            out[y, x] = (patch[y, x] - low) * scale
    if blanks:
        _fill_blanks(out)
    return True


@numba.njit(cache=True, nogil=True)
def scaled_patches(
    block: np.ndarray, corners: np.ndarray, rounding: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled patches at these ``(y, x)`` corners, and which of them are not flat."""
    patches = np.empty((len(corners), PATCH, PATCH), np.float32)
    varied = np.empty(len(corners), np.bool_)
    for k, (y, x) in enumerate(corners):
        varied[k] = scale_patch(block[y : y + PATCH, x : x + PATCH], patches[k], rounding)
    return patches, varied


def network_input(patches: np.ndarray, codes: np.ndarray | None) -> torch.Tensor:
    """Return ``(n, y, x)`` patches with their ``(n, 2)`` position codes, if any, as channels."""
    inputs = np.empty((*patches.shape, 1 if codes is None else 3), np.float32)
    inputs[..., 0] = patches
    if codes is not None:
        for k in range(2):
            inputs[..., 1 + k] = codes[:, k, None, None]
    return torch.from_numpy(inputs).permute(0, 3, 1, 2)
