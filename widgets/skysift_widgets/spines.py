"""All the spines of a catalogue as pixels, since a browser cannot draw 250,000 lines."""

from typing import Any

import numpy as np
from astropy.table import Table

from .grid import Window
from .layers import Placement


def polylines(spines: Table, placement: Placement, near: float | None = None) -> Any:
    """Return the X and Y of every vertex, and the index at which each branch starts."""
    ids, branches = np.asarray(spines["id"]), np.asarray(spines["branch"])
    starts = np.flatnonzero((np.diff(ids, prepend=-1) != 0) | (np.diff(branches, prepend=-1) != 0))
    x, y = placement.plot_coordinates(np.asarray(spines["x"]), np.asarray(spines["y"]), near)
    # A branch that crosses the seam stays in the turn where it starts.
    firsts = np.repeat(x[starts], np.diff(starts, append=len(x)))
    return placement.grid.nearest_turn(x, firsts), y, starts


class Spines:
    """Rasterises the branches that a frame touches."""

    def __init__(self, spines: Table, placement: Placement) -> None:
        self.turns = placement.grid.period is not None
        self.x, self.y, self.starts = polylines(spines, placement)
        self.counts = np.diff(self.starts, append=len(self.x))
        ends = (np.minimum, np.maximum)
        self.boxes = [end.reduceat(v, self.starts) for v in (self.x, self.y) for end in ends]

    def rasterise(self, window: Window) -> np.ndarray:
        """Return which of a frame's pixels lie on a spine."""
        import datashader
        import pandas as pd

        (height, width), view = window.shape, window.extent
        left, right, bottom, top = self.boxes
        found = np.zeros(window.shape, bool)
        middle = 360 * round((view.centre[0] - left[0]) / 360) if len(left) else 0
        for shift in (middle - 360, middle, middle + 360) if self.turns else (0,):
            x_range, y_range = (view.left - shift, view.right - shift), (view.bottom, view.top)
            beside = (right >= x_range[0]) & (left <= x_range[1])
            near = np.flatnonzero(beside & (top >= y_range[0]) & (bottom <= y_range[1]))
            if not near.size:
                continue
            # One more point than each branch has: a NaN there lifts the pen.
            counts = self.counts[near] + 1
            stops = np.cumsum(counts)
            index = np.arange(stops[-1]) + np.repeat(self.starts[near] - stops + counts, counts)
            x, y = (values.take(index, mode="clip") for values in (self.x, self.y))
            x[stops - 1] = np.nan
            canvas = datashader.Canvas(width, height, x_range, y_range)
            found |= canvas.line(pd.DataFrame({"x": x, "y": y}), "x", "y").to_numpy()
        return found
