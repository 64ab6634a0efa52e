"""Figures of labels and folds. Each reads a bounded number of pixels, but for the counts."""

from typing import Any

import numpy as np
from astropy.table import QTable
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...drawing import new_figure, unit_label
from ...maps import SkyMap
from ..plots import BLANK, WIDTH, backdrop, close_up, show_map
from .data import AREA, BACKGROUND, FILAMENT
from .folds import along_longitude, area_counts, area_folds, fold_balance
from .zones import Zones

COLOURS = {"background": "#2f7ed8", "filament": "#ff5a36"}
_EXCLUDED = "#222222"


def _palette(count: int) -> list[Any]:
    colours = colormaps["tab10" if count <= 10 else "tab20"]
    return [colours(n % colours.N) for n in range(count)]


def _show_numbers(sky: SkyMap, title: str, colours: list[Any], names: dict[int, str]) -> Figure:
    """Draw a map of whole numbers, ``n`` in ``colours[n]``, with a legend of ``names``."""
    figure = show_map(sky, title, linear=True)
    figure.set_figheight(figure.get_figheight() + 0.3)
    style = {"cmap": ListedColormap(colours), "norm": Normalize(-0.5, len(colours) - 0.5)}
    for axes in figure.axes:
        axes.images[0].set(interpolation="nearest", **style)
        axes.child_axes[0].set_visible(False)  # the colour bar
    handles = [Patch(color=colours[n], label=name) for n, name in names.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=10, frameon=False)
    return figure


def show_footprint(footprint: SkyMap) -> Figure:
    """Draw how many tiles cover each pixel."""
    names = dict(enumerate(["no tile", "one", "two", "more"]))
    return _show_numbers(footprint, "Footprint", [BLANK, "#ffe9a8", "#e69f00", "#8c4a00"], names)


def show_zones(zones: Zones) -> Figure:
    """Draw each zone in a colour of its own."""
    names = dict(enumerate(["excluded or blank", *(zones.names if len(zones.names) < 6 else [])]))
    return _show_numbers(zones.ids, "Zones", [_EXCLUDED, *_palette(len(zones.names))], names)


def show_folds(folds: SkyMap) -> Figure:
    """Draw the test areas of each fold."""
    k = area_folds(folds).max()
    names = {n: f"fold {n}" for n in range(1, min(k, 20) + 1)}
    return _show_numbers(folds, folds.facts.get("content", "Folds"), [BLANK, *_palette(k)], names)


def show_thresholds(thresholds: QTable) -> Figure:
    """Draw each zone's threshold, and the shares of it that the two classes take."""
    figure = new_figure(WIDTH, 3)
    levels, shares = figure.subplots(1, 2)
    numbers = np.arange(1, len(thresholds) + 1)
    levels.plot(numbers, np.asarray(thresholds["threshold"]), "o", color=COLOURS["background"])
    levels.set(xlabel="zone", ylabel="threshold" + unit_label(thresholds["threshold"].unit))
    _paired_bars(shares, numbers, thresholds)
    shares.set(xlabel="zone", ylabel="share of the zone (%)")
    levels.locator_params(axis="x", integer=True, min_n_ticks=1)
    return figure


def _paired_bars(axes: Any, numbers: np.ndarray, table: QTable) -> None:
    for shift, (name, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
        axes.bar(numbers + shift, 100 * table[f"{name}_share"], 0.4, color=colour, label=name)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.margins(y=0.25)
    axes.legend(frameon=False, ncols=2, loc="upper center", fontsize="small")


def show_classes(normalized: SkyMap, classes: SkyMap) -> Figure:
    """Tint the labelled pixels of the normalised map; for a large map, of its busiest part."""
    box, where = close_up(classes)
    figure, axes = backdrop(normalized, box, f"Labels on the normalised map{where}")
    colours = ListedColormap(list(COLOURS.values()))
    labelled = np.ma.masked_less(classes.block(box), BACKGROUND)
    axes.imshow(labelled, cmap=colours, vmin=BACKGROUND, vmax=FILAMENT, alpha=0.55, origin="lower")
    handles = [Patch(color=colour, label=name) for name, colour in COLOURS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)
    return figure


def show_balance(classes: SkyMap, splits: dict[str, SkyMap]) -> Figure:
    """For each way of folding, draw the folds' shares of each class, and of each longitude."""
    figure = new_figure(WIDTH, 2.8 * len(splits))
    rows = figure.subplots(len(splits), 2, squeeze=False, sharey="col")
    labelled = along_longitude(classes, area_counts(classes).sum(axis=0) > 0)
    for (bars, lines), (name, folds) in zip(rows, splits.items(), strict=True):
        balance = fold_balance(classes, folds)
        _paired_bars(bars, np.asarray(balance["fold"]), balance)
        title = f"{name}: shares differ by up to {100 * balance.meta['spread']:.1f} points"
        bars.set(xlabel="fold", ylabel="share of the class (%)")
        bars.set_title(title, fontsize="medium")
        _draw_longitudes(lines, folds, labelled * along_longitude(classes, area_folds(folds)))
    return figure


def _draw_longitudes(axes: Any, folds: SkyMap, table: np.ndarray) -> None:
    """Draw how many labelled areas each fold has along the map; ``table`` is 0 on the others."""
    k, columns = table.max(), table.shape[1]
    starts = np.linspace(0, columns, int(np.clip(columns // 4, min(columns, 8), 36)) + 1).astype(
        int
    )
    edges, label = starts * AREA - 0.5, "x (pixel)"
    if folds.wcs is not None:
        along = folds.wcs.wcs.lng
        place = [np.full(len(edges), side / 2) for side in folds.shape[::-1]]
        place[along] = edges.clip(0, folds.unique_shape[::-1][along] - 1)
        edges = np.unwrap(folds.pixel_to_world(*place).spherical.lon.deg, period=360)
        label = "longitude (deg)"
        axes.xaxis.set_major_formatter(lambda at, _: f"{at % 360:g}")
    for fold, colour in enumerate(_palette(k), start=1):
        held = np.add.reduceat((table == fold).sum(axis=0), starts[:-1])
        axes.stairs(held, edges, color=colour, linewidth=1.5, alpha=0.8)
    axes.set(xlabel=label, ylabel="labelled areas of each fold", xlim=edges[[0, -1]])
