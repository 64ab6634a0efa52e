"""Matplotlib figures of maps on sky axes."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from astropy import units as u
from matplotlib.figure import Figure

from .maps import SkyMap
from .units import format_unit

_AXIS_NAMES = {"GLON": "Galactic longitude", "GLAT": "Galactic latitude", "DEC": "Dec"}


def new_figure(width: float, height: float) -> Figure:
    """Return a figure, sized in inches, that a notebook shows once, as the value of its cell."""
    figure = plt.figure(figsize=(width, height), layout="constrained")
    plt.close(figure)
    return figure


def unit_label(unit: u.UnitBase | None) -> str:
    """Return the bracket that follows a quantity's name on an axis."""
    if unit is None or unit == u.one:
        return ""
    return " (" + format_unit(unit).replace("km s-1", "km/s").replace(".", " ") + ")"


def draw_map(
    figure: Figure, place: Any, sky: SkyMap, title: str, *, bar: bool = True, **style: Any
) -> Any:
    """Draw a map with sky axes and a colour bar, and return the axes. ``style`` is for imshow."""
    values = np.asarray(sky.data, dtype=float)
    axes: Any = figure.add_subplot(place, projection=sky.wcs)
    if "norm" not in style and (shown := values[np.isfinite(values)]).size:
        style = dict(zip(("vmin", "vmax"), np.percentile(shown, [0.5, 99.8]), strict=True)) | style
    image = axes.imshow(values, origin="lower", **style)
    if bar:
        figure.colorbar(
            image,
            cax=axes.inset_axes((1.02, 0, min(0.04 * len(values) / values.shape[1], 0.04), 1)),
        )
    axes.set_title(title + (unit_label(sky.unit) if bar else ""), fontsize="medium")
    if sky.wcs is None:
        axes.set(xlabel="x (pixel)", ylabel="y (pixel)")
        return axes
    for coordinate, kind in zip(axes.coords, sky.wcs.wcs.ctype, strict=False):
        name = kind[:4].rstrip("-")
        coordinate.set_axislabel(_AXIS_NAMES.get(name, name))
        coordinate.set_ticks(number=4)
        coordinate.set_ticklabel(size="small", exclude_overlapping=True)
    return axes
