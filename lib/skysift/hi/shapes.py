"""Ellipses and kinematic axes in pixels. Angles are degrees anticlockwise from +y."""

import math

import numpy as np


def ellipse(dx: np.ndarray, dy: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """Return twice the major and minor standard deviations of weighted offsets, and the angle."""
    total = weights.sum()
    if total <= 0:
        return np.nan, np.nan, np.nan
    along_x, along_y = weights * dx, weights * dy
    xx, yy, xy = along_x @ dx / total, along_y @ dy / total, along_x @ dy / total
    spread = math.hypot(xx - yy, 2 * xy)
    angle = math.degrees(0.5 * math.atan2(2 * xy, xx - yy)) % 180 - 90
    return math.sqrt(2 * (xx + yy + spread)), math.sqrt(2 * max(xx + yy - spread, 0)), angle


def kinematic_angles(
    flux: np.ndarray, x_moment: np.ndarray, y_moment: np.ndarray
) -> tuple[float, float]:
    """Fit a line to the centroids of a source's channels and point it towards higher channels.

    The arguments hold, for each channel of the source's box, the flux of its bright voxels and
    the sums of that flux times x and y.

    Returns
    -------
    by_halves : float
        Pointed as SoFiA does, by comparing the two halves of the box. -1 if there is no line.
    by_gradient : float
        Pointed by the weighted gradient, so that reversing the channels turns it by exactly
        180 degrees. NaN if there is no line.
    """
    channels = np.flatnonzero(flux > 0)
    if len(channels) < 2:
        return -1.0, np.nan
    flux_there = flux[channels]
    weights = (flux_there / flux_there.max()) ** 2
    x, y = x_moment[channels] / flux_there, y_moment[channels] / flux_there
    dx, dy = x - weights @ x / weights.sum(), y - weights @ y / weights.sum()
    angle = ellipse(dx, dy, weights)[2]
    along = dy * math.cos(math.radians(angle)) - dx * math.sin(math.radians(angle))

    lower = channels < (len(flux) + 1) // 2
    if lower.any() and not lower.all():
        rise = along[~lower].mean() - along[lower].mean()
    else:
        rise = along[-1] - along[0]
    gradient = (weights * along) @ channels
    return (angle + 180 * (rise < 0)) % 360, (angle + 180 * (gradient < 0)) % 360
