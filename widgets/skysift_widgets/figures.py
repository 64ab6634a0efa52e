"""The viewers' figures. HoloViews builds each once; after that only its data sources change."""

from typing import Any, Literal

import holoviews as hv
import holoviews.plotting.bokeh
import numpy as np
import pandas  # noqa: F401  (HoloViews would import it while the first viewer is awaited.)
from bokeh.models import ColumnDataSource, CustomJSTickFormatter, Image, MultiLine, Range1d, Text

from .grid import Grid, View, Window
from .panels import Frame, Panel

BACKGROUND = "#1b2029"
INK = "#80868f"  # Legible on JupyterLab's light and dark themes.
ACCENT = "#2f8fe8"
MARK = "#ffffff"
#: Screen pixels for a figure's axes on its left and below, and for the gap on other sides.
LEFT, BELOW, GAP = 62, 42, 3
_BAR = 80
_ON_SCREEN: dict[str, Any] = {"x_range_name": "screen", "y_range_name": "screen"}
_SHORT = """
const size = Math.abs(tick)
return size && (size >= 1e5 || size < 1e-3) ? tick.toExponential(1) : `${+tick.toPrecision(6)}`
"""
_LONGITUDE = """
const step = ticks.length > 1 ? Math.abs(ticks[1] - ticks[0]) : 1
const digits = Math.max(0, Math.ceil(-Math.log10(step) - 1e-6))
return (((Number((-tick).toFixed(digits)) % 360) + 360) % 360).toFixed(digits)
"""


def _render(element: Any, size: tuple[int, int], left: bool, below: bool) -> Any:
    """Return a bare Bokeh figure whose frame has this size, with axes on the sides named."""
    options = {"frame_width": size[0], "frame_height": size[1], "toolbar": None, "title": ""}
    figure = hv.render(element.opts(backend="bokeh", **options), backend="bokeh")
    figure.update(output_backend="canvas", border_fill_color=None, outline_line_color=None)
    figure.update(
        title=None, width=None, height=None, sizing_mode=None, tools=[], lod_threshold=None
    )
    figure.update(min_border_left=LEFT if left else GAP, min_border_right=GAP)
    figure.update(min_border_bottom=BELOW if below else GAP, min_border_top=GAP)
    figure.toolbar.update(active_drag="auto", active_scroll="auto", logo=None)
    for axis, shown in ((figure.xaxis[0], below), (figure.yaxis[0], left)):
        axis.update(visible=shown, axis_line_color=None, minor_tick_line_color=None)
        axis.update(major_tick_line_color=INK, major_tick_in=0, major_tick_out=3)
        axis.update(major_label_text_color=INK, major_label_text_font_size="11px")
        axis.update(axis_label_text_color=INK, axis_label_text_font_size="11px", axis_label="")
        axis.update(axis_label_text_font_style="normal", axis_label_standoff=3)
        axis.ticker.desired_num_ticks = 3 if min(size) < 200 else 5
    # Every model costs time to send and to build in the browser, and these are never seen.
    figure.center = []
    for item in figure.renderers:
        item.update(selection_glyph=None, nonselection_glyph=None, muted_glyph=None)
    figure.extra_x_ranges = {"screen": Range1d(start=0, end=size[0])}
    figure.extra_y_ranges = {"screen": Range1d(start=0, end=size[1])}
    return figure


def _write(
    figure: Any, source: ColumnDataSource, column: str, x: int, y: int, **style: Any
) -> None:
    """Show a column as text. Glyphs, unlike titles, never take it for HTML or TeX."""
    style = {"text_font_size": "11px", "text_color": "white", "text_baseline": "middle"} | style
    style["padding"] = (1, 4)
    figure.add_glyph(source, Text(x=x, y=y, text=column, **style), **_ON_SCREEN)


def number(value: float) -> str:
    """Return a colour bar's end as short text."""
    return (
        "" if np.isnan(value) else f"{value:.3g}" if not 1e3 <= abs(value) < 1e6 else f"{value:.0f}"
    )


class Picture:
    """A figure that shows frames, with a caption and a colour bar inside it.

    ``lines`` is a data source of polylines, ``xs`` and ``ys``, drawn on top with ``pen``, a colour
    and a width.
    """

    def __init__(
        self,
        size: tuple[int, int],
        *,
        left: bool = False,
        below: bool = False,
        pen: tuple[str, float] | None = None,
        labelled: Literal["all", "caption", "none"] = "all",
    ) -> None:
        # Indexing the palette in the browser sends a quarter of the bytes that RGBA would.
        colours = {"backend": "bokeh", "clim": (-0.5, 255.5), "cmap": ["black", "white"]}
        self.figure = _render(
            hv.Image(np.zeros((2, 2), np.uint8)).opts(**colours), size, left, below
        )
        self.figure.background_fill_color = BACKGROUND
        self.source = self.figure.renderers[0].data_source
        self.lines = ColumnDataSource({"xs": [], "ys": []})
        if pen:
            stroke = MultiLine(xs="xs", ys="ys", line_color=pen[0], line_width=pen[1])
            self.figure.add_glyph(self.lines, stroke)
        self._mapper = self.figure.renderers[0].glyph.color_mapper
        self._ramp = ColumnDataSource({"image": []})
        self.clear()
        if labelled == "none":
            return
        width, height = size
        shade = {
            "background_fill_color": "black",
            "background_fill_alpha": 0.75,
            "border_radius": 3,
        }
        _write(self.figure, self.source, "caption", 4, height - 12, **shade)
        if labelled == "caption":
            return
        bar = _BAR if width > 300 else 24
        right = width - 58
        shade["text_font_size"] = "10px"
        _write(self.figure, self.source, "low", right - bar - 2, 11, text_align="right", **shade)
        _write(self.figure, self.source, "high", right + 2, 11, **shade)
        ramp = Image(image="image", x=right - bar, y=7, dw=bar, dh=8, color_mapper=self._mapper)
        self.figure.add_glyph(self._ramp, ramp, **_ON_SCREEN)

    def colour(self, palette: np.ndarray, ramp: np.ndarray) -> None:
        self._mapper.palette = ["#" + bytes(entry).hex() for entry in palette]
        self._ramp.data = {"image": [ramp[None]]}

    def draw(self, frame: Frame, extent: View, caption: str = "") -> None:
        place = {"x": extent.left, "y": extent.bottom, "dw": extent.width, "dh": extent.height}
        row = {name: float(value) for name, value in place.items()}
        texts = {"caption": caption, "low": number(frame.low), "high": number(frame.high)}
        self.source.data = {
            name: [value] for name, value in {"image": frame.codes, **row, **texts}.items()
        }

    def clear(self, caption: str = "") -> None:
        self.draw(Frame(np.zeros((1, 1), np.uint8), np.nan, np.nan), View(0, 1, 0, 1), caption)
        for source in (self._ramp, self.lines):
            source.data = {name: [] for name in source.data}

    def show(self, panel: Panel, window: Window, caption: str | None = None) -> None:
        """Draw a panel that this picture has not shown before."""
        self.colour(panel.palette(), panel.ramp)
        self.draw(panel.render(window), window.extent, caption or panel.caption)

    def look_at(self, view: View) -> None:
        self.figure.x_range.update(start=view.left, end=view.right)
        self.figure.y_range.update(start=view.bottom, end=view.top)

    def label_axes(self, grid: Grid) -> None:
        self.figure.xaxis.axis_label, self.figure.yaxis.axis_label = grid.labels
        if grid.angular:
            self.figure.xaxis.formatter = CustomJSTickFormatter(code=_LONGITUDE)


def _path(colour: str) -> Any:
    """Return an element whose data source takes lists ``xs`` and ``ys`` of polylines."""
    return hv.Path([np.zeros((2, 2))]).opts(backend="bokeh", color=colour, line_width=1)


class Chart:
    """A curve with a shaded band, a fainter second curve, and a vertical mark."""

    def __init__(self, size: tuple[int, int]) -> None:
        band = hv.Area(([0, 1], [0, 0], [0, 0]), vdims=["low", "high"])
        parts = [
            band.opts(backend="bokeh", color=ACCENT, alpha=0.2, line_alpha=0),
            _path(INK),
            hv.Curve([0, 0]).opts(backend="bokeh", color=ACCENT, line_width=1.5),
            _path("#ff6923"),
        ]
        self.figure = _render(hv.Overlay(parts), size, left=True, below=True)
        self.figure.update(background_fill_color=INK, background_fill_alpha=0.08)
        self.figure.yaxis.formatter = CustomJSTickFormatter(code=_SHORT)
        self._band, self._faint, self.source, self._mark = (
            item.data_source for item in self.figure.renderers
        )
        self._marked: float | None = None
        self.text = ColumnDataSource({"caption": [""]})
        _write(self.figure, self.text, "caption", 2, size[1] - 10, text_color=INK)
        self.clear()

    def clear(self, caption: str = "") -> None:
        self.draw(np.empty(0), np.empty(0), caption)
        self.mark(None)

    def draw(
        self,
        x: np.ndarray,
        y: np.ndarray,
        caption: str,
        label: str | None = None,
        *,
        band: tuple[np.ndarray, np.ndarray] | None = None,
        faint: np.ndarray | None = None,
    ) -> None:
        self.source.data = {"x": x, "y": y}
        self._faint.data = {"xs": [], "ys": []} if faint is None else {"xs": [x], "ys": [faint]}
        edge = {"x": np.empty(0), "y": np.empty(0)}
        if band is not None:
            known = np.isfinite(band[0] + band[1])
            edge = {
                "x": np.r_[x[known], x[known][::-1]],
                "y": np.r_[band[0][known], band[1][known][::-1]],
            }
        self._band.data = edge
        self.text.data = {"caption": [caption]}
        if label is not None:
            self.figure.xaxis.axis_label = label
        values = np.r_[y, edge["y"], [] if faint is None else faint]
        values = values[np.isfinite(values)]
        if len(x) > 1:
            self.figure.x_range.update(start=float(x.min()), end=float(x.max()))
        if values.size:
            low, span = float(values.min()), float(np.ptp(values)) or 1.0
            self.figure.y_range.update(start=low - 0.05 * span, end=low + 1.25 * span)
            self.mark(self._marked)

    def mark(self, x: float | None) -> None:
        self._marked, ends = x, [self.figure.y_range.start, self.figure.y_range.end]
        self._mark.data = {"xs": [], "ys": []} if x is None else {"xs": [[x, x]], "ys": [ends]}
