"""A viewer's panels as a figure for print."""

import io
import math
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from .canvas import Canvas
from .panels import STRETCHES, Frame, Panel, SignedPanel

FIGURE_FORMATS = (".png", ".pdf", ".svg", ".eps", ".jpg")


def thumbnail(canvas: Canvas) -> bytes:
    """Return the first panel as a PNG, for readers of a notebook that was saved while live."""
    image = Image.fromarray(canvas.frames[0].codes[::-1])
    image.putpalette(canvas.panels[0].palette().tobytes(), "RGBA")
    image.save(out := io.BytesIO(), "png", compress_level=1)
    return out.getvalue()


def draw_figure(canvas: Canvas, dpi: int) -> Figure:
    """Draw the view again, ten inches wide and as finely as this resolution can show."""
    grid, view, columns = canvas.grid, canvas.view, canvas.columns
    width, height = canvas.size
    rows = math.ceil(len(canvas.panels) / columns)
    # Margins are set in inches, since an automatic layout would draw everything twice.
    left, below, between, above = 0.8, 0.55, 0.85, 0.35
    across = (10 - left) / columns - between
    up = across * height / width
    size = np.array([10, below + rows * (up + above)])
    figure = Figure((size[0], size[1]), dpi)
    shown, bounds = view, grid.bounds
    # Empty sky to both sides of a lone map is left out.
    lone = all(panel.layer.placement.sky is grid.sky for panel in canvas.panels)
    if lone and not grid.period and view.left < bounds.left and bounds.right < view.right:
        shown = view._replace(left=bounds.left, right=bounds.right)
    window = grid.window(view, (int(across * dpi), int(up * dpi)))
    if window.level < 0 and dpi > 200:  # Outlines are one frame pixel wide: keep them printable.
        window = grid.window_at(view, window.level + 1)
    for index, panel in enumerate(canvas.panels):
        row, column = divmod(index, columns)
        corner = np.array(
            [left + column * (across + between), below + (rows - 1 - row) * (up + above)]
        )
        axes = figure.add_axes((*(corner / size), *((across, up) / size)))
        frame = panel.render(window)
        colours = panel.palette()[frame.codes]
        axes.imshow(
            colours, origin="lower", extent=window.extent, aspect="auto", interpolation="none"
        )
        axes.set(xlim=shown[:2], ylim=shown[2:])
        axes.set_aspect(grid.step[0] / grid.step[1], anchor="E")
        axes.set_title(panel.caption, loc="left", size=9, parse_math=False)
        last = index + columns >= len(canvas.panels)
        axes.tick_params(labelsize=8, labelbottom=last, labelleft=column == 0)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.set_xlabel(grid.labels[0] * last, size=9)
        axes.set_ylabel(grid.labels[1] * (column == 0), size=9)
        if grid.angular:
            axes.xaxis.set_major_formatter(lambda x, _: f"{round(-x, 7) % 360:.9g}")
        bar = figure.add_axes(
            (*((corner + np.array([across + 0.05, 0])) / size), *((0.1, up) / size))
        )
        _colour_bar(bar, panel, frame)
    return figure


def _colour_bar(axes: Any, panel: Panel, frame: Frame) -> None:
    if not frame.low < frame.high:
        axes.set_visible(False)
        return
    colours = ListedColormap(panel.palette()[panel.ramp] / 255)
    bar = axes.figure.colorbar(ScalarMappable(Normalize(0, 1), colours), cax=axes)
    # Even steps along the bar, each moved to a value with few digits.
    parts, stretch = np.linspace(0, 1, 10_001), STRETCHES[panel.style.stretch]
    places = stretch(parts)
    if isinstance(panel, SignedPanel):
        places = 0.5 + np.sign(parts - 0.5) * stretch(abs(2 * parts - 1)) / 2
    values = frame.low + parts * (frame.high - frame.low)
    wanted = np.interp([0.02, 0.27, 0.5, 0.73, 0.98], places, values)
    steps = 10 ** np.floor(np.log10(np.gradient(wanted) / 2))
    ticks = np.unique(np.round(wanted / steps) * steps + 0.0)
    ticks = ticks[(ticks >= frame.low) & (ticks <= frame.high)]
    bar.set_ticks(np.interp(ticks, values, places), labels=[f"{t:.9g}" for t in ticks], size=7)
