"""The viewer of cubes and their sources."""

from collections.abc import Iterable
from typing import Any

import ipywidgets as w
import numpy as np
from astropy.table import Row
from bokeh import models

from skysift import hi
from skysift.arrays import box_between
from skysift.cubes import Window
from skysift.files import PathLike
from skysift.maps import SkyMap
from skysift.vetting import column_values, plausible

from .controls import sized
from .cube_inputs import Finder, collect, spectral_axis
from .figures import BELOW, GAP, LEFT, Chart
from .gallery import Gallery
from .grid import Grid
from .layers import Layer, Placement
from .optical import read_optical
from .panels import OUTLINE_COLOURS, OutlinePanel, Panel, Style, unit_text
from .viewer import WIDTH, Viewer

_COLUMNS = ["v_opt", "snr", "w50_kms", "flux_jykms", "hi_mass", "rel"]
_TABLE_HEIGHT, _SPECTRUM_WIDTH = 170, 260


def _plane(data: Any, channel: int) -> Any:
    """Return one channel of a cube without reading it; zeros if the cube does not reach it."""
    if not 0 <= channel < data.shape[0]:
        return np.broadcast_to(np.uint8(0), data.shape[1:])
    box = (slice(channel, channel + 1), *(slice(0, size) for size in data.shape[1:]))
    return Window(data, box).arranged([1, 2])


def _limits(data: Any) -> tuple[float, float] | None:
    """Return colour limits for all channels, from a sample: the noise, and well above it."""
    depth, height, width = data.shape
    picked = data[:: max(depth // 16, 1), :: max(height // 48, 1), :: max(width // 128, 1)]
    picked = picked[np.isfinite(picked) & (picked != 0)]
    if not picked.size:
        return None
    low, middle, high = np.percentile(picked, [1, 50, 99.9]).tolist()
    return low, max(high, middle + 3 * (middle - low))


class CubeViewer(Viewer):
    """What `view_cube` returns.

    Attributes
    ----------
    channel : ipywidgets.IntSlider
    spectrum : Chart
        That of the pixel under the cursor.
    """

    def __init__(
        self, items: Iterable[Any], optical: Any, width: int, decisions: PathLike | None = None
    ) -> None:
        optical = read_optical(optical)
        self.cube, self.finders = cube, finders = collect(items)
        self._along, self._axis, self._unit = spectral_axis(cube)
        first = cube.sky_map(_plane(cube.data, 0), "channel", cube.unit)
        galactic = cube.celestial is not None and cube.celestial.wcs.lngtyp == "GLON"
        grid = Grid(first, "galactic" if galactic else "icrs")
        self._placement = Placement(grid, first, "cube")
        self._placements = [self._place(finder) for finder in finders]
        layer = Layer(first, "channel", self._placement, stored=False)
        style = Style("linear", "bone" if finders else "inferno", 0.3, _limits(cube.data), "mean")
        self._panels: list[Panel] = [
            OutlinePanel(finder.name, layer, style, backdrop=layer, colour=colour, filled=False)
            for finder, colour in zip(finders, OUTLINE_COLOURS * len(finders), strict=False)
        ] or [Panel("Channel", layer, style)]
        super().__init__(grid, [*self._panels, *self._overview()], width, tallest=300)
        self.channel = w.IntSlider(len(cube) // 2, max=len(cube) - 1, **sized("Channel", 420))
        self._load(self.channel.value)
        below = self._lower_half(optical, width, decisions)
        self.channel.observe(self.acting(self._change_channel), "value")
        self.canvas.restyle()
        if self.listing is not None and len(finders[0].table):
            strongest = np.nan_to_num(column_values(finders[0].table, "snr")).argmax()
            self.listing.select(int(strongest), move=False)
        self.assemble([self.channel], below)

    def _place(self, finder: Finder) -> Placement:
        if finder.cube.shape[1:] == self.cube.shape[1:]:
            return self._placement
        sky = finder.cube.sky_map(_plane(finder.labels, 0), "labels")
        return Placement(
            self._placement.grid, sky, finder.name, (finder.corner[2], finder.corner[1])
        )

    def _overview(self) -> list[Panel]:
        """Return moment 0 of the first finder's sources, which shows where they all are."""
        if not self.finders:
            return []
        finder = self.finders[0]
        sky = finder.mom0 or hi.moment_maps(finder.cube, finder.labels).mom0
        layer = Layer(sky, "moment 0", self._placements[0], stored=False)
        return [Panel("Moment 0", layer, Style(clip=0))]

    def _lower_half(self, optical: SkyMap | str | None, width: int, decisions: Any) -> list[Any]:
        across = _SPECTRUM_WIDTH if self.finders else width - LEFT - 2 * GAP
        self.spectrum = Chart((across, _TABLE_HEIGHT - BELOW))
        self._show_spectrum(*self.grid.bounds.centre)
        if not self.finders:
            return [self.spectrum.figure]
        self.gallery = Gallery(self.grid, self.finders, optical, width)
        catalogs = {finder.name: finder.table for finder in self.finders}
        places = np.hstack([self._places(k) for k in range(len(self.finders))])
        passes = np.concatenate([plausible(f.table, f.cube) for f in self.finders])
        size = (width - 2 * (LEFT + GAP) - across, _TABLE_HEIGHT)
        table = self.list_sources(catalogs, places, _COLUMNS, size, decisions, passes).table.figure
        table.margin = (GAP, 0, 0, LEFT)
        return [
            models.Row(children=[table, self.spectrum.figure]),
            *(row.figure for row in self.gallery.rows),
        ]

    def _places(self, which: int) -> np.ndarray:
        """Return the X and Y of the middle of each source's box, and its size in pixels."""
        table = self.finders[which].table
        low, high = (
            np.array([column_values(table, f"{axis}_{end}") for axis in "xy"])
            for end in ("min", "max")
        )
        x, y = self._placements[which].plot_coordinates(*(low + high) / 2)
        return np.array([x, y, (high - low).max(axis=0) + 1])

    def _load(self, channel: int) -> None:
        cube = self.cube
        sky = cube.sky_map(_plane(cube.data, channel), "channel", cube.unit)
        self._layer = Layer(sky, "the channel", self._placement, stored=False)
        where = f"{self._along[channel]:.6g} {self._unit}" if self._unit else f"channel {channel}"
        for k, panel in enumerate(self._panels):
            panel.layer = self._layer
            panel.legend = f"{panel.title}, {where}{unit_text(cube.unit)}"
            if isinstance(panel, OutlinePanel):
                finder = self.finders[k]
                mask = finder.cube.sky_map(_plane(finder.labels, channel - finder.corner[0]), "ids")
                panel.backdrop = self._layer
                panel.layer = Layer(mask, "the mask", self._placements[k], stored=False)

    def _change_channel(self, change: dict[str, Any]) -> None:
        self._load(change["new"])
        self.canvas.draw(*self._panels)
        self.spectrum.mark(float(self._along[change["new"]]))

    def _values(self, x: float, y: float) -> dict[str, float]:
        return {"Value": self._layer.value(x, y)} | {
            panel.title + (" id" if isinstance(panel, OutlinePanel) else ""): panel.value(x, y)
            for panel in self.canvas.panels
            if self.finders
        }

    def hover(self, x: float, y: float) -> None:
        with self.changing():
            super().hover(x, y)
            self._show_spectrum(x, y)

    def _show_spectrum(self, x: float, y: float) -> None:
        if (pixel := self._layer.pixel(x, y)) is not None:
            values = np.asarray(self.cube.data[:, pixel[0], pixel[1]], float)
            caption = f"Pixel x {pixel[1]}, y {pixel[0]}{unit_text(self.cube.unit)}"
            label = f"{self._axis} ({self._unit})" if self._unit else self._axis
            self.spectrum.draw(self._along, values, caption, label)
            self.spectrum.mark(float(self._along[self.channel.value]))

    def source_at(self, x: float, y: float) -> int | None:
        """Return the source on this sight line whose voxels are closest to the channel shown."""
        assert self.listing is not None
        for which, finder in enumerate(self.finders):
            if (pixel := self._panels[which].layer.pixel(x, y)) is None:
                continue
            labels = np.asarray(finder.labels[:, pixel[0], pixel[1]])
            if (channels := np.flatnonzero(labels > 0)).size:
                nearest = channels[abs(channels + finder.corner[0] - self.channel.value).argmin()]
                return self.listing.row_of(int(labels[nearest]), which)
        return None

    def _counterpart(self, finder: Finder, row: Row, other: Finder) -> Row | None:
        """Return the source of ``other`` that shares most voxels with this one."""
        if other is finder:
            return row
        shift = np.subtract(finder.corner, other.corner)
        start = np.maximum([int(row[f"{axis}_min"]) for axis in "zyx"], -shift)
        stop = np.minimum([int(row[f"{axis}_max"]) + 1 for axis in "zyx"], other.cube.shape - shift)
        if (stop <= start).any():
            return None
        inside = finder.labels[box_between(start, stop)] == row["id"]
        theirs = other.labels[box_between(start + shift, stop + shift)][inside]
        labels, counts = np.unique(theirs[theirs > 0], return_counts=True)
        if not labels.size:
            return None
        found = np.flatnonzero(other.table["id"] == labels[counts.argmax()])
        return other.table[found[0]] if found.size else None

    def show_source(self, which: int, row: Row) -> None:
        assert self.listing is not None
        finder = self.finders[which]
        sources = [self._counterpart(finder, row, other) for other in self.finders]
        rows = [
            self.listing.row_of(int(s["id"]), k) for k, s in enumerate(sources) if s is not None
        ]
        x, y, span = self.listing.places[:, self.listing.row]
        self.channel.value = int(row["z_peak"]) + finder.corner[0]
        box = self.grid.around(x, y, span + 6, (1, 1))
        self.canvas.highlight([(np.array(box)[[0, 1, 1, 0, 0]], np.array(box)[[2, 2, 3, 3, 2]])])
        self._show_spectrum(*self._placements[which].plot_coordinates(row["x_peak"], row["y_peak"]))
        if trouble := self.gallery.show(sources, x, y, self.listing.places[2, rows].max()):
            self.say(trouble, error=True)


def view_cube(*items: Any, optical: Any = None, width: int = WIDTH) -> CubeViewer:
    """Step through a cube's channels, and see its sources as one or more finders see them.

    Parameters
    ----------
    items
        A cube or its path, then label cubes, results of `hi.find` or run folders. A result or a
        run brings its own cube. A dict names them: ``{"SoFiA": found, "survey": "mask.fits"}``.
    optical : path, SkyMap or "panstarrs", optional
        The image behind a source's contours. Only ``"panstarrs"`` uses the network: it sends the
        position of each selected source to the CDS.
    width : int
        Of the whole viewer, in screen pixels.

    Returns
    -------
    CubeViewer
        A widget. Run headless, it displays as a picture and a map that pans without Python.
    """
    return CubeViewer(items, optical, width)
