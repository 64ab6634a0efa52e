"""Linked panels on one view, with a strip of the whole map above them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh.models import Column, CrosshairTool, PanTool, Row, WheelZoomTool
from bokeh.models.annotations.geometry import Span

from .figures import GAP, LEFT, MARK, Picture
from .grid import Grid, View, Window
from .panels import Frame, Panel

_STRIP_HEIGHT = 36
_STRIP_FROM_ASPECT = 4
_FINEST_SCALE = 1 / 256
#: What all panels of a report may hold together, and the widest image that every browser draws.
REPORT_PIXELS, _WIDEST_IMAGE = 13_000_000, 16_384
#: The most in one panel. Reprojecting takes about 200 bytes a pixel.
_PANEL_PIXELS, _REPROJECTED_PIXELS = 4_500_000, 1_800_000


class Canvas:
    """The figures of some panels, and which part of the grid they show.

    Attributes
    ----------
    size : (int, int)
        Each panel's width and height in screen pixels.
    frames : list of Frame
        What the panels show now, on the pixels of ``window``.
    """

    def __init__(self, grid: Grid, panels: Sequence[Panel], width: int, tallest: int) -> None:
        self.grid, self.panels = grid, list(panels)
        count = len(panels)
        self.columns = columns = 1 if count == 1 else 2 if count in (2, 4) else 3
        rows = math.ceil(count / columns)
        self.size = ((width - LEFT) // columns - 2 * GAP, {1: tallest, 2: 240}.get(rows, 200))
        fitting = math.ceil(self.size[0] * grid.shape[0] / grid.shape[1])
        self.size = (self.size[0], min(self.size[1], max(fitting, 240)))
        self.whole = grid.scale_to_fit(grid.bounds, self.size)
        self.pictures = [self._picture(k) for k in range(count)]
        self._link()
        figures = [picture.figure for picture in self.pictures]
        parts = [Row(children=figures[at : at + columns]) for at in range(0, count, columns)]
        #: The last row, if it has room for another figure.
        self.spare = parts[-1] if count % columns else None
        self.strip: Picture | None = None
        if grid.shape[1] > _STRIP_FROM_ASPECT * grid.shape[0]:
            self.strip = self._strip(columns * (self.size[0] + 2 * GAP) - 2 * GAP)
            parts.insert(0, self.strip.figure)
        self.root = Column(children=[*parts])
        self.view = self.home()
        self.window = grid.window(self.view, self.size)
        self.frames: list[Frame] = []

    def _picture(self, index: int) -> Picture:
        below = index // self.columns == (len(self.panels) - 1) // self.columns
        picture = Picture(self.size, left=index % self.columns == 0, below=below, pen=(MARK, 1.5))
        picture.label_axes(self.grid)
        picture.figure.name = "panel"
        return picture

    def _link(self) -> None:
        first = self.pictures[0].figure
        ranges = (first.x_range, first.y_range)
        for side, step, count in zip(ranges, self.grid.step, self.size, strict=True):
            side.min_interval = _FINEST_SCALE * step * count
            side.max_interval = 1.25 * self.whole * step * count
        hair: dict[str, Any] = {"line_color": MARK, "line_alpha": 0.35}
        hairs = (Span(dimension="width", **hair), Span(dimension="height", **hair))
        for picture in self.pictures:
            zoom = WheelZoomTool(zoom_on_axis=False, speed=1 / 400)
            picture.figure.update(x_range=ranges[0], y_range=ranges[1])
            picture.figure.tools = [PanTool(), zoom, CrosshairTool(overlay=hairs)]
            picture.figure.toolbar.active_scroll = zoom

    def _strip(self, width: int) -> Picture:
        strip = Picture((width, _STRIP_HEIGHT), below=True, pen=(MARK, 2), labelled="none")
        strip.label_axes(self.grid)
        strip.look_at(self.grid.bounds)
        strip.figure.update(name="strip", min_border_left=LEFT, min_border_bottom=22)
        strip.figure.xaxis.axis_label = ""
        strip.figure.xaxis.ticker.update(desired_num_ticks=12)
        if self.grid.period:
            strip.figure.xaxis.ticker = np.arange(-720, 721, 30).tolist()
        strip.lines.name = "where"
        return strip

    def home(self) -> View:
        """Return the first view: all of the map, or of a long one its whole height."""
        x, y = self.grid.bounds.centre
        if self.strip is None:
            return self.grid.around(x, y, self.whole, self.size)
        x = self.grid.nearest_turn(0.0) if self.grid.period else x
        return self.grid.around(x, y, self.grid.shape[0] / self.size[1], self.size)

    def around(self, x: float, y: float, scale: float | None = None) -> View:
        """Return the view centred on a place, by default at the present zoom."""
        scale = scale or self.grid.scale_to_fit(self.view, self.size)
        return self.grid.around(x, y, min(max(scale, _FINEST_SCALE), 1.25 * self.whole), self.size)

    def restyle(self, *panels: Panel) -> None:
        """Redraw after a change to these panels, by default to all."""
        chosen = panels or self.panels
        for panel in chosen:
            panel.prepare()
            self.pictures[self.panels.index(panel)].colour(panel.palette(), panel.ramp)
        self.draw(*panels)
        if self.strip is not None and self.panels[0] in chosen:
            bounds = self.grid.bounds
            window = self.grid.window(bounds, (self.strip.figure.frame_width, 2**30))
            self.strip.show(self.panels[0], window)

    def show(self, view: View) -> None:
        self.view, window = view, self.grid.window(view, self.size)
        if window != self.window:
            self.window = window
            self.draw()

    def draw(self, *panels: Panel) -> None:
        """Render these panels, by default all, and hand the frames to their figures."""
        frames = dict(zip(self.panels, self.frames, strict=False))
        for panel, picture in zip(self.panels, self.pictures, strict=True):
            if not panels or panel in panels:
                frames[panel] = panel.render(self.window)
                picture.draw(frames[panel], self.window.extent, panel.caption)
        self.frames = list(frames.values())

    def highlight(self, paths: Sequence[tuple[Any, Any]]) -> None:
        """Draw polylines, given as (X, Y), on every panel in place of the last ones."""
        for picture in self.pictures:
            picture.lines.data = {"xs": [x for x, _ in paths], "ys": [y for _, y in paths]}

    def draw_whole(self) -> Window:
        """Hand the figures the whole map, as fine as a report has room for."""
        aligned = all(panel.layer.placement.aligned for panel in self.panels)
        room = min(
            REPORT_PIXELS / len(self.panels), _PANEL_PIXELS if aligned else _REPROJECTED_PIXELS
        )
        # Small maps go in enlarged, so that outlines stay thin.
        level = min(self.grid.window(self.grid.bounds, self.size).level, 0)
        height, width = self.grid.shape
        while height * width > room * 4.0**level or max(height, width) > _WIDEST_IMAGE * 2.0**level:
            level += 1
        window = self.grid.window_at(self.grid.bounds, level)
        for panel, picture in zip(self.panels, self.pictures, strict=True):
            frame = panel.render(window)
            if type(panel) is Panel:  # 64 shades look the same and compress better.
                frame = frame._replace(codes=np.where(frame.codes, frame.codes | 3, 0))
            picture.draw(frame, window.extent, panel.caption)
        return window
