"""Figures of the CO's noise and velocities, and of the CO beside the dust."""

from typing import Any

import numpy as np
from astropy import units as u
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...arrays import Box
from ...drawing import draw_map, new_figure, unit_label
from ...maps import SkyMap
from ..cutouts import cut_out
from ..plots import BLANK, GREY, WIDTH, backdrop, close_up, draw_spines, longest, panel_height
from ..segmentation import Segmentation
from .agreement import CLASSES, Agreement
from .spectra import SpectrumReader, tracks_of
from .surveys import Survey
from .velocities import Velocities

CO, DUST, BOTH, REJECTED = "#ff5a36", "#2f9be8", "#222222", "#ffd23f"


def _outline(axes: Any, mask: np.ndarray, colour: str) -> None:
    if mask.any():
        axes.contour(mask, [0.5], colors=colour, linewidths=1)


def show_rejected(normalized: SkyMap, before: Segmentation, after: Segmentation) -> Figure:
    """Outline the mask that is kept, and what was rejected as noise."""
    box, where = close_up(before.mask)
    title = f"Mask (red) and what was rejected as noise (yellow){where}"
    figure, axes = backdrop(normalized, box, title)
    kept = after.mask.block(box) > 0
    _outline(axes, (before.mask.block(box) > 0) & ~kept, REJECTED)
    _outline(axes, kept, CO)
    return figure


def _shared_close_up(agreement: Agreement) -> tuple[Box, str]:
    """The dust's filaments lie only where there is dust, which may be a small part of the CO."""
    return close_up(agreement.dust.ids if len(agreement.dust.table) else agreement.co.ids)


def show_tracers(co: SkyMap, dust: SkyMap, agreement: Agreement) -> Figure:
    """Draw the two normalised maps, each with its own mask, as the paper's Fig. 18 does."""
    box, where = _shared_close_up(agreement)
    parts = [cut_out(sky, box) for sky in (co, dust)]
    height, width = parts[0].shape
    rows, columns = (2, 1) if width > 1.5 * height else (1, 2)
    figure = new_figure(WIDTH, rows * panel_height((height, width), WIDTH / columns))
    grid = figure.add_gridspec(rows, columns)
    tracers = ("CO", agreement.co, CO), ("Dust", agreement.dust, DUST)
    for k, (part, (name, found, colour)) in enumerate(zip(parts, tracers, strict=True)):
        title = f"{name}, normalised, and its mask{where}"
        axes = draw_map(figure, grid[k], part, title, bar=False, cmap=GREY)
        _outline(axes, found.ids.block(box) > 0, colour)
    return figure


def show_overlap(agreement: Agreement) -> Figure:
    """Colour each pixel by the masks that hold it."""
    box, where = _shared_close_up(agreement)
    part, colours = cut_out(agreement.overlap, box), ["white", CO, DUST, BOTH]
    figure = new_figure(WIDTH, panel_height(part.shape, 1.1 * WIDTH) + 0.3)
    style = {"cmap": ListedColormap(colours).with_extremes(bad=BLANK), "norm": Normalize(-0.5, 3.5)}
    place, title = figure.add_gridspec()[0], f"The two masks{where}"
    draw_map(figure, place, part, title, bar=False, interpolation="nearest", **style)
    keys = [Patch(color=colour, label=name) for colour, name in zip(colours, CLASSES, strict=True)]
    figure.legend(handles=keys[1:], loc="outside lower center", ncols=3, frameon=False)
    return figure


def show_velocities(normalized: SkyMap, velocities: Velocities) -> Figure:
    """Colour each stretch by its velocity, and draw the incoherent filaments' spines in pink."""
    found, stretches = velocities.catalog, velocities.stretches
    box, where = close_up(found.ids)
    title = f"Velocity of each stretch; incoherent filaments have pink spines{where}"
    figure, axes = backdrop(normalized, box, title)
    broken = np.isin(
        found.spines["id"], found.table["id"][found.table["coherence"] == "incoherent"]
    )
    for chosen, colour in ((~broken, "#5b7c99"), (broken, "#ff4fd8")):
        draw_spines(axes, normalized, found.spines[chosen], box, colour)
    x, y = stretches["x"].value - box[1].start, stretches["y"].value - box[0].start
    x = x % normalized.period if normalized.period else x
    height, width = (side.stop - side.start for side in box)
    speeds = stretches["velocity"].value
    if (shown := (x > -1) & (x < width) & (y > -1) & (y < height) & np.isfinite(speeds)).any():
        axes.autoscale(False)
        size = np.clip(8000 / max(width, height), 8, 60)
        dots = axes.scatter(x[shown], y[shown], size, speeds[shown], cmap="turbo", zorder=3)
        figure.colorbar(dots, cax=axes.inset_axes((1.02, 0, 0.02, 1)), label="velocity (km/s)")
    return figure


def show_position_velocity(sky: SkyMap, velocities: Velocities, survey: Survey) -> Figure:
    """Draw the spectra along the longest filaments: coherent ones, and up to two incoherent."""
    table = velocities.catalog.table
    broken = longest(table[table["coherence"] == "incoherent"], 2)["id"]
    ids = [*longest(table[table["coherence"] == "coherent"], 4 - len(broken))["id"], *broken]
    figure = new_figure(WIDTH, 3.6 if ids else 0.5)
    title = "Spectra on the spine less those beside it; dots are on the chain, crosses are not"
    figure.suptitle(title if ids else "No filament could be tested", fontsize="medium")
    reader, tracks = SpectrumReader(sky, survey), tracks_of(sky, velocities.catalog)
    for k, number in enumerate(ids):
        row = int(np.flatnonzero(table["id"] == number)[0])
        (spectra,) = reader([tracks[row]])
        own = velocities.stretches[velocities.stretches["id"] == number]
        offsets, speeds = own["offset"].value, own["velocity"].value
        axes, top = figure.add_subplot(1, 4, k + 1), spectra.excess.max()
        style: dict[str, Any] = {"cmap": "inferno", "vmin": -0.15 * top, "vmax": top}
        axes.pcolormesh(offsets, reader.velocities, spectra.excess.T, shading="nearest", **style)
        for chosen, mark in ((own["chained"], "o"), (~own["chained"], "x")):
            axes.plot(offsets[chosen], speeds[chosen], mark, color="#4de3ff", markersize=4)
        margin = 5 * table["line_width"][row].to_value(u.km / u.s)
        limits = np.nanmin(speeds) - margin, np.nanmax(speeds) + margin
        axes.set_ylim(*np.clip(limits, *reader.velocities[[0, -1]]))
        axes.set_title(f"Filament {number}: {table['coherence'][row]}", fontsize="medium")
        axes.set_xlabel("along the spine" + unit_label(own["offset"].unit))
        axes.set_ylabel("" if k else "velocity (km/s)")
    return figure
