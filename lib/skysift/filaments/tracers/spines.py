"""A catalogue's spines as lines in pixels."""

import numpy as np

from ...maps import SkyMap
from ..cataloguing import Catalog


def spine_lines(sky: SkyMap, found: Catalog, *, branches: bool = False) -> list[np.ndarray]:
    """Return the vertices ``(y, x)`` of each row's spine, unbroken at the longitude seam."""
    spines = found.spines if branches else found.spines[found.spines["branch"] == 0]
    if not len(spines):
        return []
    points = np.column_stack([spines["y"].value, spines["x"].value])
    starts = np.flatnonzero((np.diff(spines["id"]) != 0) | (np.diff(spines["branch"]) != 0)) + 1
    lines = np.split(points, starts)
    if sky.period:
        for line in lines:
            line[:, 1] = np.unwrap(line[:, 1], period=sky.period)
    return lines


def walk(line: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Cut a line into equal parts of about ``step``: their middles, directions and length."""
    along = np.concatenate([[0], np.hypot(*np.diff(line, axis=0).T).cumsum()])
    count = max(round(along[-1] / step), 1)
    at = np.linspace(0, along[-1], count + 1)
    ends = np.column_stack([np.interp(at, along, column) for column in line.T])
    moves = np.diff(ends, axis=0) + np.array([0, 1e-9])
    return (ends[:-1] + ends[1:]) / 2, moves / np.hypot(*moves.T)[:, None], along[-1] / count
