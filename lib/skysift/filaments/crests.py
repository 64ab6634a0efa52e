"""Compiled work on one spine: smoothing it, moving it to the crest, and cutting across it."""

import numba
import numpy as np

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")


@kernel
def even_steps(points: np.ndarray, step: float) -> tuple[np.ndarray, float]:
    """Return at least two points about ``step`` apart along a line, and the line's length."""
    run = np.zeros(len(points))
    for k in range(1, len(points)):
        run[k] = run[k - 1] + np.hypot(
            points[k, 0] - points[k - 1, 0], points[k, 1] - points[k - 1, 1]
        )
    out = np.empty((max(round(run[-1] / step), 1) + 1, 2))
    at = 0
    for k in range(len(out)):
        wanted = run[-1] * k / (len(out) - 1)
        while at < len(run) - 2 and run[at + 1] < wanted:
            at += 1
        after = min(at + 1, len(run) - 1)
        share = (wanted - run[at]) / max(run[after] - run[at], 1e-9)
        for axis in range(2):
            out[k, axis] = points[at, axis] + share * (points[after, axis] - points[at, axis])
    return out, run[-1]


@kernel
def smooth_line(points: np.ndarray, sigma: float) -> np.ndarray:
    """Return a line smoothed by local straight-line fits, which do not draw its ends in."""
    out = np.empty_like(points)
    reach = int(3 * sigma)
    taps = np.empty(reach + 1)
    for k in range(reach + 1):
        taps[k] = np.exp(-0.5 * (k / sigma) ** 2)
    for k in range(len(points)):
        for axis in range(2):
            s0 = s1 = s2 = v0 = v1 = 0.0
            for d in range(max(-reach, -k), min(reach + 1, len(points) - k)):
                w, value = taps[abs(d)], points[k + d, axis]
                s0, s1, s2 = s0 + w, s1 + w * d, s2 + w * d * d
                v0, v1 = v0 + w * value, v1 + w * d * value
            out[k, axis] = (v0 * s2 - v1 * s1) / (s0 * s2 - s1 * s1)
    return out


@kernel
def _normal(spine: np.ndarray, k: int) -> tuple[float, float]:
    before, after = max(k - 1, 0), min(k + 1, len(spine) - 1)
    dy, dx = spine[after, 0] - spine[before, 0], spine[after, 1] - spine[before, 1]
    size = np.hypot(dy, dx)
    return (dx / size, -dy / size) if size > 1e-6 else (1.0, 0.0)


@kernel
def extend_tips(spine: np.ndarray, distance: float) -> None:
    """Move the first and last point outwards along the line."""
    for k, outwards in ((0, -distance), (len(spine) - 1, distance)):
        ny, nx = _normal(spine, k)
        spine[k, 0], spine[k, 1] = spine[k, 0] - outwards * nx, spine[k, 1] + outwards * ny


@kernel
def cut_across(block: np.ndarray, spine: np.ndarray, step: float, count: int) -> np.ndarray:
    """Return samples ``step`` apart across the spine, shaped ``(2 * count + 1, points)``."""
    cuts = np.empty((2 * count + 1, len(spine)))
    for k in range(len(spine)):
        ny, nx = _normal(spine, k)
        for r in range(2 * count + 1):
            y, x = spine[k, 0] + (r - count) * step * ny, spine[k, 1] + (r - count) * step * nx
            if 0 <= y < block.shape[0] - 1 and 0 <= x < block.shape[1] - 1:
                j, i = int(y), int(x)
                low = block[j, i] + (x - i) * (block[j, i + 1] - block[j, i])
                high = block[j + 1, i] + (x - i) * (block[j + 1, i + 1] - block[j + 1, i])
                cuts[r, k] = low + (y - j) * (high - low)
            else:
                cuts[r, k] = np.nan
    return cuts


@kernel
def peak_offset(left: float, middle: float, right: float) -> float:
    """Return where the parabola through three values peaks, in steps from the middle one."""
    bend = 2 * middle - left - right
    return (right - left) / (2 * bend) if bend > 0 else 0.0


@kernel
def move_to_crest(block: np.ndarray, spine: np.ndarray, scale: float) -> np.ndarray:
    """Move each point sideways, by up to two model pixels, to where the map peaks nearby."""
    cuts = cut_across(block, spine, scale, 5)
    ridge = np.empty(5)
    moved = np.empty_like(spine)
    for k in range(len(spine)):
        best = 2
        for r in range(5):
            ridge[r] = 0.0
            for j in range(max(k - 3, 0), min(k + 4, len(spine))):
                ridge[r] += 2 * cuts[r + 3, j] - cuts[r, j] - cuts[r + 6, j]
        for r in range(5):
            best = r if ridge[r] > ridge[best] else best
        shift = best - 2.0
        if 0 < best < 4:
            shift += peak_offset(ridge[best - 1], ridge[best], ridge[best + 1])
        ny, nx = _normal(spine, k)
        moved[k, 0], moved[k, 1] = (
            spine[k, 0] + shift * scale * ny,
            spine[k, 1] + shift * scale * nx,
        )
    return moved


@kernel
def turning(spine: np.ndarray) -> float:
    """Return the sum of the absolute changes of direction along a line, in radians."""
    total = 0.0
    for k in range(1, len(spine) - 1):
        ay, ax = spine[k, 0] - spine[k - 1, 0], spine[k, 1] - spine[k - 1, 1]
        by, bx = spine[k + 1, 0] - spine[k, 0], spine[k + 1, 1] - spine[k, 1]
        total += abs(np.arctan2(ax * by - ay * bx, ax * bx + ay * by))
    return total
