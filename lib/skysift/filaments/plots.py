"""Figures of a map, its mask and its catalogue. Each reads a bounded number of pixels."""

import math
from typing import Any

import numpy as np
from astropy.table import QTable, Table
from astropy.visualization import AsinhStretch, ImageNormalize, LinearStretch
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ..arrays import Box
from ..drawing import draw_map, new_figure, unit_label
from ..maps import SkyMap
from .cataloguing import Catalog
from .columns import FLAGS
from .cutouts import cut_out
from .profiles import radial_profile
from .segmentation import Segmentation

WIDTH = 12.0  # inches
CLOSE_UP = (1000, 1400)
_SHOWN_PIXELS = 1500
BLANK = "#b9c7d6"
GREY = colormaps["gray"].with_extremes(bad=BLANK)


def map_style(values: np.ndarray, colours: str, linear: bool = False) -> dict[str, Any]:
    """Return the colours and the scale, asinh unless ``linear``, that `draw_map` takes."""
    shown = values[np.isfinite(values)].astype(float)
    low, high = np.percentile(shown, [0.5, 99.8]) if shown.size else (0, 1)
    stretch = LinearStretch() if linear else AsinhStretch(0.2)
    norm = ImageNormalize(vmin=low, vmax=high if high > low else low + 1, stretch=stretch)
    return {"norm": norm, "cmap": colormaps[colours].with_extremes(bad=BLANK)}


def panel_height(shape: tuple[int, ...], width: float = WIDTH) -> float:
    """Return the inches that a map of ``shape`` needs, with its title and labels."""
    return min(0.85 * width * shape[0] / shape[1], 10) + 0.9


def show_map(
    sky: SkyMap, title: str = "Map", *, colours: str = "inferno", linear: bool = False
) -> Figure:
    """Draw a whole map, on an asinh scale unless ``linear``. A long strip is folded into rows."""
    height, width = sky.shape
    count = min(max(round(math.sqrt(width / height / 2)), 1), 8)
    span = math.ceil(width / count)
    step = math.ceil(max(span, height) / _SHOWN_PIXELS)
    rows = slice(0, height, step)
    parts = [cut_out(sky, (rows, slice(x, x + span, step))) for x in range(0, width, span)]
    style = map_style(np.hstack([part.data for part in parts]), colours, linear)
    figure = new_figure(WIDTH, len(parts) * panel_height((height, span)))
    grid = figure.add_gridspec(len(parts))
    for k, part in enumerate(parts):
        axes = draw_map(figure, grid[k], part, title, **style)
        if sky.wcs is None and step > 1:
            axes.set(xlabel=f"x / {step}", ylabel=f"y / {step}")
    return figure


def _window(sky: SkyMap, centre: Any, size: tuple[int, int]) -> Box:
    box = []
    for at, wanted, length, wraps in zip(
        centre, size, sky.unique_shape, (0, sky.period), strict=True
    ):
        wanted = min(wanted, length)
        start = int(at) - wanted // 2
        start = start if wraps else min(max(start, 0), length - wanted)
        box.append(slice(start, start + wanted))
    return tuple(box)


def close_up(mask: SkyMap) -> tuple[Box, str]:
    """Return the whole map if it is small, else the part where most is flagged."""
    step = max(math.isqrt(mask.shape[0] * mask.shape[1] // 10**5), 1)
    y, x = np.nonzero(mask.data[::step, ::step])
    cells, counts = np.unique(np.array([y, x]).T * step // CLOSE_UP, axis=0, return_counts=True)
    centre = (cells[counts.argmax()] + 0.5) * CLOSE_UP if len(y) else np.divide(mask.shape, 2)
    if max(mask.shape) <= _SHOWN_PIXELS:
        return (slice(0, mask.shape[0]), slice(0, mask.unique_shape[1])), ""
    rows, columns = box = _window(mask, centre, CLOSE_UP)
    return (
        box,
        f" in x = {columns.start:,} to {columns.stop:,}, y = {rows.start:,} to {rows.stop:,}",
    )


def backdrop(normalized: SkyMap, box: Box, title: str) -> tuple[Figure, Any]:
    """Return a figure of a box of the normalised map in grey, and its axes, to draw on."""
    part = cut_out(normalized, box)
    figure = new_figure(WIDTH, panel_height(part.shape, 1.1 * WIDTH))
    axes = draw_map(figure, figure.add_gridspec()[0], part, title, bar=False, cmap=GREY)
    if normalized.wcs is None:
        _label_pixels(axes, box)
    return figure, axes


def _label_pixels(axes: Any, box: Box) -> None:
    for axis, part in zip((axes.yaxis, axes.xaxis), box, strict=True):
        axis.set_major_formatter(lambda at, _, start=part.start: f"{at + start:g}")


def show_mask(normalized: SkyMap, seg: Segmentation) -> Figure:
    """Outline the mask on the normalised map; for a large map, on its busiest part."""
    box, where = close_up(seg.mask)
    figure, axes = backdrop(normalized, box, f"Mask on the normalised map{where}")
    if (mask := seg.mask.block(box)).any():
        axes.contour(mask, [0.5], colors="#ff5a36", linewidths=0.7)
    return figure


def draw_spines(
    axes: Any, sky: SkyMap, spines: QTable, box: Box, colour: str | None = None
) -> None:
    """Draw the spines in ``box`` on its axes, by default each in a colour of its own."""
    x, y = spines["x"].value - box[1].start, spines["y"].value - box[0].start
    x = x % sky.period if sky.period else x
    ids, branch = np.asarray(spines["id"]), np.asarray(spines["branch"])
    inside = (
        (x > -1) & (x < box[1].stop - box[1].start) & (y > -1) & (y < box[0].stop - box[0].start)
    )
    joined = (np.diff(ids) == 0) & (np.diff(branch) == 0) & (abs(np.diff(x)) < sky.shape[1] / 2)
    k = np.flatnonzero(joined & inside[:-1] & inside[1:])
    segments = np.stack([np.column_stack([x[at], y[at]]) for at in (k, k + 1)], axis=1)
    colours = colour or colormaps["hsv"](ids[k] * 0.618 % 1)
    lines = LineCollection(list(segments), colors=colours, linewidths=np.where(branch[k], 0.6, 1.5))
    axes.add_collection(lines, autolim=False)


def show_spines(normalized: SkyMap, found: Catalog) -> Figure:
    """Draw each filament in a colour of its own, with thin lines for its branches."""
    box, where = close_up(found.ids)
    figure, axes = backdrop(normalized, box, f"Spines and branches{where}")
    draw_spines(axes, normalized, found.spines, box)
    return figure


def show_distributions(table: QTable) -> Figure:
    """Draw histograms of the elongated filaments' length, width, contrast and orientation."""
    rows = table[~table["flag_low_aspect"]]
    figure = new_figure(WIDTH, 2.8)
    figure.suptitle(f"{len(rows):,} filaments with an elongation above 3", fontsize="medium")
    names = ["length", "width", "contrast", "orientation"]
    for axes, name in zip(figure.subplots(1, 4), names, strict=True):
        values = abs(rows[name].value)
        values = np.maximum(values[np.isfinite(values)], 0.01)
        if name == "orientation":
            axes.hist(values, np.arange(0, 181, 15))
        elif len(values):
            axes.hist(values, np.geomspace(values.min() / 1.2, values.max() * 1.2, 25))
            axes.set_xscale("log")
            axes.tick_params(which="minor", labelbottom=False)
            axes.xaxis.set_major_locator(
                LogLocator(subs=(1, 2, 5) if values.max() < 30 * values.min() else (1,))
            )
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel(name + unit_label(table[name].unit))
    return figure


def longest(table: QTable, count: int = 10) -> Table:
    """Return the main columns of the longest filaments, rounded for reading."""
    rows = Table(table[np.argsort(-table["length"].value, kind="stable")[:count]])
    place = ["lon", "lat"] if table.meta.get("frame") else ["x", "y"]
    names = [
        "length",
        "width",
        "orientation",
        "contrast",
        "excess",
        "line_mass",
        "mass",
        "probability",
    ]
    short = rows["id", *place, *(name for name in names if name in rows.colnames)]
    for name in short.colnames[1:]:
        short[name].format = ".4f" if name in ("lon", "lat") else ".4g"
    short["flags"] = np.array([", ".join(f[5:] for f in FLAGS if row[f]) for row in rows], str)
    return short


def show_examples(sky: SkyMap, found: Catalog, count: int = 4) -> Figure:
    """Draw the longest filaments, each above its radial profile."""
    ids = longest(found.table, count)["id"]
    figure = new_figure(WIDTH, 5.6 if len(ids) else 0.5)
    if not len(ids):
        figure.suptitle("No filament was found", fontsize="medium")
    grid = figure.add_gridspec(2, count, height_ratios=[3, 2])
    for k, number in enumerate(ids):
        spine = found.spines[found.spines["id"] == number]
        x = np.unwrap(spine["x"].value, period=sky.period) if sky.period else spine["x"].value
        y = spine["y"].value
        side = int(min(1.2 * max(np.ptp(x), np.ptp(y)) + 20, _SHOWN_PIXELS))
        box = _window(sky, ((y.min() + y.max()) / 2, (x.min() + x.max()) / 2), (side, side))
        part = cut_out(sky, box)
        axes = draw_map(
            figure,
            grid[0, k],
            part,
            f"Filament {number}",
            bar=False,
            **map_style(part.data, "gray"),
        )
        if sky.wcs is None:
            _label_pixels(axes, box)
        draw_spines(axes, sky, spine, box, "#ff5a36")
        profile = radial_profile(sky, spine, number)
        offset, median, low, high = (column.value for column in profile.columns.values())
        axes = figure.add_subplot(grid[1, k])
        axes.fill_between(offset, low, high, alpha=0.25, label="quartiles")
        axes.plot(offset, median, label="median")
        axes.set_xlabel("offset" + unit_label(profile["offset"].unit))
        if k == 0:
            axes.set_ylabel("map" + unit_label(sky.unit))
            axes.legend(fontsize="small", frameon=False)
    return figure
