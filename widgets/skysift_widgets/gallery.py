"""One source as each finder sees it: a row of small figures for every finder."""

from typing import Any

import contourpy
import numpy as np
from astropy import units as u
from astropy.table import Row
from bokeh import models

from skysift import hi
from skysift.errors import InputError
from skysift.maps import SkyMap

from .cube_inputs import Finder, spectral_axis
from .figures import BELOW, GAP, LEFT, Chart, Picture
from .grid import Grid, View, Window
from .layers import Layer, Placement
from .optical import PAN_STARRS, pan_starrs
from .panels import OUTLINE_COLOURS, Frame, Panel, Style, unit_text

#: Contours of moment 0, as shares of its peak.
CONTOURS = (0.05, 0.15, 0.35, 0.65)


def _contours(x: np.ndarray, y: np.ndarray, values: np.ndarray, levels: Any) -> dict[str, list]:
    paths: list[Any] = []
    if min(values.shape) > 1:
        generator = contourpy.contour_generator(x, y, values, line_type="Separate")
        paths = [path for level in levels for path in generator.lines(level)]
    return {
        "xs": [path[:, 0].copy() for path in paths],
        "ys": [path[:, 1].copy() for path in paths],
    }


class SourceRow:
    """Contours on the optical image, moments 0 to 2, the spectrum and the major-axis cut."""

    def __init__(self, finder: Finder, colour: str, side: int) -> None:
        self.finder, size = finder, (side, side)
        self.optical = Picture(size, pen=(colour, 1.2), labelled="caption")
        self.optical.figure.min_border_left = LEFT
        self.moments = [Picture(size) for _ in range(3)]
        low = (side - LEFT // 2, side - BELOW + GAP)
        self.spectrum = Chart(low)
        self.cut = Picture(low, left=True, below=True, pen=(colour, 1), labelled="caption")
        self.parts: list[Any] = [self.optical, *self.moments, self.spectrum, self.cut]
        self.figure = models.Row(*(part.figure for part in self.parts))
        self.clear("select a source")

    def clear(self, reason: str) -> None:
        for part in self.parts:
            part.clear()
        self.optical.clear(f"{self.finder.name}: {reason}")

    def show(self, row: Row, grid: Grid, view: View, window: Window, behind: Panel | None) -> None:
        finder = self.finder
        source = hi.source_products(finder.cube, finder.labels, row)
        moments = source.moments
        _, y, x = np.add(source.origin, finder.corner).tolist()
        placement = Placement(grid, moments.mom0, finder.name, (x, y))
        total = np.where(moments.channels.data > 0, moments.mom0.data, np.nan)
        maps = (moments.mom0.derived(total, "", moments.mom0.unit), moments.mom1, moments.mom2)
        styles = [
            Style("linear", name, 1, statistic="mean")
            for name in ("inferno", "coolwarm", "viridis")
        ]
        for order, (picture, sky, style) in enumerate(zip(self.moments, maps, styles, strict=True)):
            title = f"Moment {order}"
            picture.show(Panel(title, Layer(sky, title, placement, stored=False), style), window)
            picture.look_at(view)

        caption = f"{finder.name} {row['id']}"
        if behind is None:
            self.optical.clear(caption)
        else:
            self.optical.show(behind, window, f"{caption} on {behind.title}")
        self.optical.look_at(view)
        total = np.pad(np.nan_to_num(total), 1)
        rows, columns = np.indices(total.shape) - 1
        places = placement.plot_coordinates(columns, rows, view.centre[0])
        levels = np.multiply(CONTOURS, total.max()) if total.max() > 0 else ()
        self.optical.lines.data = _contours(*places, total, levels)

        along, name, unit = spectral_axis(source.cube)
        label, spectrum = unit or name, source.spectrum
        caption = "Spectrum" + unit_text(spectrum["f_sum"].unit)
        faint = spectrum["f_aperture"].value
        self.spectrum.draw(along, spectrum["f_sum"].value, caption, label, faint=faint)
        self._show_cut(source.pv, along, label)

    def _show_cut(self, cut: Any, along: np.ndarray, label: str) -> None:
        order = np.argsort(along)
        offsets, along, values = cut.offsets.value, along[order], np.asarray(cut.data)[order]
        sides = [(v[0], v[-1], np.ptp(v) / max(len(v) - 1, 1) / 2 or 0.5) for v in (offsets, along)]
        extent = View(*(end for a, b, half in sides for end in (a - half, b + half)))
        style = Style("linear", "bone")
        low, high = style.limits_of(values)
        self.cut.colour(style.palette(), Panel.ramp)
        self.cut.draw(Frame(style.shade(values, low, high, 255), low, high), extent, "Major axis")
        self.cut.lines.data = _contours(offsets, along, cut.mask[order].astype(float), [0.5])
        self.cut.look_at(extent)
        self.cut.figure.xaxis.axis_label = f"Offset ({cut.offsets.unit})"
        self.cut.figure.yaxis.axis_label = label


class Gallery:
    """The rows of all finders, on the same patch of sky."""

    def __init__(
        self, grid: Grid, finders: list[Finder], optical: SkyMap | str | None, width: int
    ) -> None:
        self.grid, self.optical = grid, optical
        if optical is not None and not grid.has_sky:
            raise InputError("The cube has no sky coordinates, so optical= cannot be placed.")
        self.side = (width - 2 * LEFT) // 6 - 2 * GAP + 1
        self.rows = [
            SourceRow(finder, OUTLINE_COLOURS[k % len(OUTLINE_COLOURS)], self.side)
            for k, finder in enumerate(finders)
        ]

    def show(self, sources: list[Row | None], x: float, y: float, span: float) -> str | None:
        """Show each finder's row for the source at (X, Y). Return what went wrong, if anything."""
        size = (self.side, self.side)
        view = self.grid.around(x, y, (1.2 * span + 8) / self.side, size)
        window, behind, trouble = self.grid.window(view, size), None, None
        try:
            behind = self._behind(view)
        except InputError as error:
            trouble = str(error)
        for row, source in zip(self.rows, sources, strict=True):
            if source is None:
                row.clear("not found")
            else:
                row.show(source, self.grid, view, window, behind)
        return trouble

    def _behind(self, view: View) -> Panel | None:
        sky, title = self.optical, "optical"
        if sky == PAN_STARRS:
            centre = self.grid.to_sky(*view.centre)
            reach = centre.separation(self.grid.to_sky(view.left, view.top))
            sky, title = pan_starrs(centre, 2 * reach.to(u.deg)), "Pan-STARRS"
        if not isinstance(sky, SkyMap):
            return None
        layer = Layer(sky, title, Placement(self.grid, sky, title), stored=False)
        if layer.pixel(*view.centre) is None:
            raise InputError("The optical image does not cover this source.")
        return Panel(title, layer, Style(colours="gray", statistic="mean"))
