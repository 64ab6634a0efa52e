"""Line widths of an integrated spectrum, in channels."""

import numpy as np


def width_at(spectrum: np.ndarray, level: float) -> float:
    """Return the distance between the outermost crossings of `level`, or NaN if none is above."""
    reached = np.flatnonzero(spectrum >= level)
    if level <= 0 or not reached.size:
        return np.nan
    first, last = reached[0], reached[-1]
    width = float(last - first)
    if first > 0:
        width += (spectrum[first] - level) / (spectrum[first] - spectrum[first - 1])
    if last < len(spectrum) - 1:
        width += (spectrum[last] - level) / (spectrum[last] - spectrum[last + 1])
    return width


def mean_level(spectrum: np.ndarray) -> float:
    """Return the mean height of the part that holds the central 90% of the flux."""
    total = spectrum.sum()
    if total <= 0:
        return np.nan

    def trimmed(inwards: np.ndarray) -> float:
        gathered = np.cumsum(inwards)
        channel = np.argmax(gathered >= 0.05 * total)
        return channel - (gathered[channel] - 0.05 * total) / inwards[channel]

    interval = len(spectrum) - 1 - trimmed(spectrum) - trimmed(spectrum[::-1])
    return 0.9 * total / interval if interval > 0 else np.nan


def line_widths(spectrum: np.ndarray) -> dict[str, float]:
    """Return the widths at 20% and 50% of the peak and at 50% of the mean level."""
    peak = spectrum.max()
    return {
        "w20": width_at(spectrum, 0.2 * peak),
        "w50": width_at(spectrum, 0.5 * peak),
        "wm50": width_at(spectrum, 0.5 * mean_level(spectrum)),
    }
