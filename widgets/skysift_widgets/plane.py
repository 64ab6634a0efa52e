"""The viewer of maps and their filaments."""

from collections.abc import Iterable
from typing import Any

import ipywidgets as w
import numpy as np
from astropy import units as u
from astropy.table import Row
from bokeh import models

from skysift import filaments
from skysift.files import PathLike
from skysift.maps import SkyMap
from skysift.pyramid import Difference
from skysift.vetting import column_values, sky_positions

from .controls import sized
from .figures import BELOW, GAP, LEFT, Chart
from .grid import Grid, View
from .layers import Layer, Layers, same_pixels
from .panels import OutlinePanel, Panel, SignedPanel, Style, unit_text
from .plane_inputs import Result, collect
from .spines import Spines, polylines
from .stage import is_headless
from .viewer import WIDTH, Viewer

_COLUMNS = ["length", "width", "elongation", "contrast", "probability", "mass"]
_TABLE_HEIGHT, _PROFILE_WIDTH = 192, 230
_CLICK_REACH = 5  # Screen pixels.


class PlaneViewer(Viewer):
    """What `view_plane` returns.

    Attributes
    ----------
    first, second : ipywidgets.Dropdown
        The segmentation that is shown, and the one that is subtracted from it.
    threshold : ipywidgets.FloatSlider
    spines : ipywidgets.Checkbox
    """

    def __init__(self, items: Iterable[Any], width: int, decisions: PathLike | None = None) -> None:
        inputs = collect(items)
        self._results = inputs.results
        self._segmented = [result for result in inputs.results if result.probability]
        masks = [result.mask for result in inputs.results if result.mask]
        grid = Grid([*inputs.maps.values(), *masks][0])
        # A report reads each map about once, so a cache would only cost it time and disk.
        self._make = Layers(grid, stored=not is_headless())
        self._layers: dict[object, Layer] = {}
        panels = [self._map_panel(sky, title) for title, sky in inputs.maps.items()]
        if inputs.absorption and panels:
            panels[0].style.statistic = "min"
        self._probability = self._outline = self._difference = None
        if self._segmented:
            layer = self._layer(self._segmented[0].probability, "probability")
            self._probability = Panel(
                "Probability", layer, Style("linear", "viridis", limits=(0, 1))
            )
            panels.append(self._probability)
        if masks:
            layer = self._layer(self._segmented[0].mask if self._segmented else masks[0], "mask")
            backdrop = panels[0].layer if panels else layer
            style = Style(colours="gray", statistic=panels[0].style.statistic if panels else "max")
            self._outline = OutlinePanel("Mask", layer, style, backdrop=backdrop)
            panels.append(self._outline)
        if len(self._segmented) > 1:
            self._difference = SignedPanel("Difference", layer, Style("linear", limits=(-1, 1)))
            panels.append(self._difference)
        super().__init__(grid, panels, width)
        controls = self._segmentation_controls()
        self.canvas.restyle()
        self.assemble(controls, self._catalogue(width, decisions))
        if inputs.notes:
            self.say(" ".join(inputs.notes))

    def _layer(self, sky: Any, name: str) -> Layer:
        if sky not in self._layers:
            self._layers[sky] = self._make(sky, name)
        return self._layers[sky]

    def _map_panel(self, sky: SkyMap, title: str) -> Panel:
        layer = self._layer(sky, title)
        if "difference" in title.lower():
            return SignedPanel(title, layer, Style("linear", clip=0))
        flat = any(word in title.lower() for word in ("normali", "probability"))
        return Panel(title, layer, Style("linear", "bone") if flat else Style())

    def _segmentation_controls(self) -> list[w.Widget]:
        names = [(result.name, k) for k, result in enumerate(self._segmented)]
        self.first = w.Dropdown(options=names, **sized("Run", 125))
        self.second = w.Dropdown(options=names, **sized("minus", 130))
        tip = "Outline the probability at this level; at 0, the mask as it was made"
        self.threshold = w.FloatSlider(max=1, step=0.01, **sized("Threshold", 175, tip))
        self.spines = w.Checkbox(indent=False, **sized("Spines", 66))
        if self._difference:
            self.second.value = 1
        self._choose()
        for widget in (self.first, self.second, self.spines):
            widget.observe(self.acting(lambda _: self.restyle(*self._choose())), "value")
        self.threshold.observe(self.acting(self._set_threshold), "value")
        controls = [self.first, self.second] if self._difference else []
        if self._segmented:
            controls.append(self.threshold)
        if any(result.spines for result in self._results):
            controls.append(self.spines)
        return controls

    def _shown(self) -> Result | None:
        results = self._segmented or [result for result in self._results if result.mask]
        return results[self.first.value or 0] if results else None

    def _choose(self) -> list[Panel]:
        """Point the panels at the chosen segmentations, and return those panels."""
        first = self._shown()
        if first is None or self._outline is None:
            return []
        self._outline.layer, self._outline.spines = self._layer(first.mask, "mask"), None
        if self.spines.value and first.spines:
            self._outline.spines = Spines(first.spines(), self._outline.layer.placement)
        if self._probability:
            layer = self._layer(first.probability, "probability")
            self._probability.layer = self._outline.probability = layer
        if self._difference:
            self._subtract(self._difference, first, self._segmented[self.second.value])
        return [p for p in (self._probability, self._outline, self._difference) if p]

    def _subtract(self, panel: SignedPanel, first: Result, second: Result) -> None:
        ours, theirs = first.probability, second.probability
        assert ours is not None and theirs is not None
        panel.legend = f"Difference: {first.name} \N{MINUS SIGN} {second.name}"
        if not same_pixels(ours, theirs):
            panel.layer, panel.minus = (self._layer(sky, "probability") for sky in (ours, theirs))
            return
        if (ours, theirs) not in self._layers:
            sky = ours.derived(Difference(ours.data, theirs.data), "difference of probabilities")
            self._layers[ours, theirs] = self._make(sky, "difference")
        panel.layer, panel.minus = self._layers[ours, theirs], None

    def _set_threshold(self, change: dict[str, Any]) -> None:
        if self._outline:
            self._outline.threshold = change["new"] or None
            self.canvas.draw(self._outline)

    def _catalogue(self, width: int, decisions: PathLike | None) -> list[Any]:
        self._listed = [result for result in self._results if result.table is not None]
        if not self._listed:
            return []
        catalogs = {result.name: result.table for result in self._listed}
        places = np.hstack([self._places(table) for table in catalogs.values()])
        charted = not self._headless and any(r.spines and r.sky for r in self._listed)
        spare, self.profile = self.canvas.spare, None
        if charted:
            across, up = self.canvas.size
            size = (across - LEFT, up) if spare else (_PROFILE_WIDTH, _TABLE_HEIGHT - BELOW)
            self.profile = Chart(size)
            self.profile.clear("Click a filament for its profile")
        width -= LEFT + GAP + (charted and not spare) * (_PROFILE_WIDTH + LEFT + GAP)
        listing = self.list_sources(catalogs, places, _COLUMNS, (width, _TABLE_HEIGHT), decisions)
        listing.table.figure.margin = (GAP, 0, 0, LEFT)
        row = models.Row(children=[listing.table.figure])
        if self.profile is not None:
            (spare or row).children.append(self.profile.figure)
        return [row]

    def _places(self, table: Any) -> np.ndarray:
        pixel = self.grid.sky.pixel_size
        if (sky := sky_positions(table)) is not None and self.grid.has_sky and pixel is not None:
            lengths = column_values(table, "length", u.deg) / pixel.min().to_value(u.deg)
            return np.array([*self.grid.from_sky(sky), lengths])
        placement = self._layer(self.grid.sky, "map").placement
        x, y, lengths = (column_values(table, name, u.pix) for name in ("x", "y", "length"))
        return np.array([*placement.plot_coordinates(x, y), lengths])

    def source_at(self, x: float, y: float) -> int | None:
        assert self.listing is not None
        which = next((k for k, r in enumerate(self._listed) if r is self._shown()), 0)
        scale = self.grid.scale_to_fit(self.canvas.view, self.canvas.size)
        if (ids := self._listed[which].ids) is None or scale > 16:
            across, up, spans = self.listing.places
            offsets = np.array([self.grid.nearest_turn(across, x) - x, up - y])
            gaps = np.hypot(*offsets / np.array(self.grid.step)[:, None])
            near = np.flatnonzero(gaps < np.fmax(spans / 2, _CLICK_REACH * scale))
            return int(near[gaps[near].argmin()]) if near.size else None
        layer = self._layer(ids, "ids")
        view: View = self.grid.around(x, y, scale, (2 * _CLICK_REACH,) * 2)
        if (box := layer.placement.box(view)) is None:
            return None
        labels = layer.sky.block(box)
        rows, columns = np.nonzero(labels > 0)
        if not rows.size:
            return None
        at = layer.placement.plot_coordinates(columns + box[1].start, rows + box[0].start, x)
        nearest = np.hypot(at[0] - x, at[1] - y).argmin()
        return self.listing.row_of(int(labels[rows[nearest], columns[nearest]]), which)

    def show_source(self, which: int, row: Row) -> None:
        assert self.listing is not None
        result, near = self._listed[which], self.canvas.view.centre[0]
        if result in self._segmented:
            self.first.value = self._segmented.index(result)
        if result.spines is None or result.ids is None:
            x, y, span = self.listing.places[:, self.listing.row]
            ring = np.exp(2j * np.pi * np.linspace(0, 1, 41)) * np.fmax(span, 6) / 2
            x = self.grid.nearest_turn(x, near) + ring.real * self.grid.step[0]
            self.canvas.highlight([(x, y + ring.imag * self.grid.step[1])])
            return
        spines = result.spines()
        spines = spines[np.flatnonzero(np.asarray(spines["id"]) == row["id"])]
        x, y, starts = polylines(spines, self._layer(result.ids, "ids").placement, near)
        self.canvas.highlight(list(zip(*(np.split(v, starts[1:]) for v in (x, y)), strict=True)))
        if self.profile is not None and result.sky is not None:
            profile = filaments.radial_profile(result.sky, spines, int(row["id"]))
            offset, median, *band = (profile[n].value for n in ("offset", "median", "low", "high"))
            caption = f"Filament {row['id']}: median, quartiles{unit_text(result.sky.unit)}"
            label = f"Offset from the spine ({profile['offset'].unit})"
            self.profile.draw(offset, median, caption, label, band=(band[0], band[1]))


def view_plane(*items: Any, width: int = WIDTH) -> PlaneViewer:
    """Pan and zoom maps and segmentations of any size, in linked panels on Galactic axes.

    Parameters
    ----------
    items
        Run folders, FITS paths, maps, and what `filaments.segment` and `filaments.catalog`
        return, in any mixture. A dict names them: ``{"2MASS K": "k.fits"}``. The first map sets
        the view; those on other grids are reprojected onto it. Two segmentations or more add
        their difference.
    width : int
        Of the whole viewer, in screen pixels.

    Returns
    -------
    PlaneViewer
        A widget. Run headless, it displays as a picture and a map that pans without Python.
    """
    return PlaneViewer(items, width)
