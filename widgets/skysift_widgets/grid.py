"""The coordinates that all panels of a viewer share.

Plots run left to right in ``X = -longitude`` and upwards in ``Y = latitude``, in degrees, so
longitude descends although no axis is inverted. Where that cannot work (no WCS, or a pole on the
map), X and Y are the first map's zero-based pixels.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.wcs.utils import wcs_to_celestial_frame

from skysift.maps import SkyMap

_HIGHEST_LATITUDE = 80
_FINEST_LEVEL = -10
_AXES = {
    "galactic": (("l", "b"), ("Galactic longitude (°)", "Galactic latitude (°)")),
    "icrs": (("RA", "Dec"), ("Right ascension, ICRS (°)", "Declination (°)")),
}


class View(NamedTuple):
    """A rectangle in plot coordinates."""

    left: float
    right: float
    bottom: float
    top: float

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.bottom + self.top) / 2

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom


@dataclass(frozen=True)
class Window:
    """The pixels of one frame, each ``2**level`` grid pixels wide.

    On a full circle the columns count on through further turns.
    """

    level: int
    rows: range
    columns: range
    extent: View

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def centres(self, samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the X of each column and the Y of each row, or of ``samples`` within each."""
        (height, width), box = (samples * size for size in self.shape), self.extent
        return (
            box.left + (np.arange(width) + 0.5) * box.width / width,
            box.bottom + (np.arange(height) + 0.5) * box.height / height,
        )


def has_sky(sky: SkyMap) -> bool:
    """Say whether a map's pixels have positions in a frame that astropy knows."""
    try:
        return sky.wcs is not None and wcs_to_celestial_frame(sky.wcs) is not None
    except ValueError:
        return False


def lon_lat(position: SkyCoord, frame: str) -> tuple[np.ndarray, np.ndarray]:
    """Return longitudes and latitudes in degrees."""
    place = position.transform_to(frame).represent_as("unitspherical")
    return place.lon.deg, place.lat.deg


def outline(sky: SkyMap) -> SkyCoord:
    """Return positions all over a map, out to the corners of its outermost pixels."""
    y, x = (np.linspace(-0.5, size - 0.5, 17) for size in sky.unique_shape)
    return sky.pixel_to_world(*np.meshgrid(x, y))


class Grid:
    """Square pixels in plot coordinates, as fine as those of ``sky`` and covering it.

    Attributes
    ----------
    native : bool
        Whether these are the map's own pixels.
    angular : bool
        Whether X and Y are degrees.
    step : (float, float)
        A pixel's size in X and Y.
    period : int or None
        The columns in 360 degrees, if the grid goes all the way round.
    """

    def __init__(self, sky: SkyMap, frame: str = "galactic") -> None:
        self.sky, self.frame, self.has_sky = sky, frame, has_sky(sky)
        self.native, self.angular = True, False
        self.period: int | None = None
        self.shape, self.origin, self.step = sky.unique_shape, (-0.5, -0.5), (1.0, 1.0)
        if self.has_sky and not self._adopt_plain(sky):
            self._cover(sky)
        self.names = _AXES[frame][0] if self.has_sky else ("x", "y")
        self.labels = _AXES[frame][1] if self.angular else ("x (pixel)", "y (pixel)")
        (x, y), (dx, dy), (height, width) = self.origin, self.step, self.shape
        self.bounds = View(x, x + (360 if self.period else width * dx), y, y + height * dy)

    def _adopt_plain(self, sky: SkyMap) -> bool:
        """Take the map's own pixels if they are already square steps in -l and b."""
        assert sky.wcs is not None
        wcs, matrix = sky.wcs.wcs, sky.wcs.pixel_scale_matrix
        dx, dy = -matrix[0, 0], matrix[1, 1]
        plain = self.frame == "galactic" and list(wcs.ctype) == ["GLON-CAR", "GLAT-CAR"]
        plain = plain and wcs.crval[1] == 0 and wcs.lonpole == 0 and wcs.latpole > 0
        if not plain or dy <= 0 or abs(dx / dy - 1) > 0.01 or matrix[0, 1] or matrix[1, 0]:
            return False
        self.angular, self.period, self.step = True, sky.period, (dx, dy)
        self.origin = (-wcs.crval[0] + (0.5 - wcs.crpix[0]) * dx, (0.5 - wcs.crpix[1]) * dy)
        return True

    def _cover(self, sky: SkyMap) -> None:
        lon, lat = lon_lat(outline(sky), self.frame)
        if not (np.abs(lat) < _HIGHEST_LATITUDE).all():
            return
        assert sky.pixel_size is not None
        x = -np.unwrap(np.unwrap(lon, period=360, axis=0), period=360, axis=1)
        dy = sky.pixel_size.min().to_value(u.deg)
        dx = dy / math.cos(math.radians(lat.mean()))
        width = math.ceil(np.ptp(x) / dx - 1e-6)
        if sky.period or width * dx >= 360:
            width = self.period = round(360 / dx)
            dx = 360 / width
        self.native, self.angular, self.origin = False, True, (x.min(), lat.min())
        self.shape, self.step = (math.ceil(np.ptp(lat) / dy - 1e-6), width), (dx, dy)

    def to_sky(self, x: Any, y: Any) -> SkyCoord:
        """Return the positions of plot coordinates. Past a pole they are NaN."""
        if not self.angular:
            return self.sky.pixel_to_world(x, y)
        lat = np.where(np.abs(y) <= 90, y, np.nan)
        return SkyCoord(-np.asarray(x), lat, unit=u.deg, frame=self.frame)

    def from_sky(self, position: SkyCoord, near: float | None = None) -> tuple[Any, Any]:
        """Return plot coordinates, in the turn of longitude closest to ``near`` or to the map."""
        if not self.angular:
            return self.sky.world_to_pixel(position)
        lon, lat = lon_lat(position, self.frame)
        return self.nearest_turn(-lon, near), lat

    def nearest_turn(self, x: Any, near: Any = None) -> Any:
        """Return the X, among those of the same longitude, closest to ``near`` or to the map."""
        if not self.angular:
            return x
        near = self.bounds.centre[0] if near is None else near
        return x - 360 * np.round((x - near) / 360)

    def describe(self, x: float, y: float) -> str:
        """Return a position as text, precise to a small part of a pixel."""
        if not self.has_sky:
            return f"x {x:.1f}  y {y:.1f}"
        lon, lat = (-x, y) if self.angular else lon_lat(self.to_sky(x, y), self.frame)
        assert self.sky.pixel_size is not None
        digits = max(math.ceil(1 - math.log10(self.sky.pixel_size.min().to_value(u.deg))), 1)
        lon = round(float(lon), digits) % 360
        return f"{self.names[0]} {lon:.{digits}f}°  {self.names[1]} {lat:+z.{digits}f}°"

    def around(self, x: float, y: float, scale: float, size: tuple[int, int]) -> View:
        """Return the view of ``size`` screen pixels, each ``scale`` grid pixels wide."""
        dx, dy = (scale * count * step / 2 for count, step in zip(size, self.step, strict=True))
        return View(x - dx, x + dx, y - dy, y + dy)

    def scale_to_fit(self, box: View, size: tuple[int, int]) -> float:
        """Return the grid pixels to a screen pixel at which ``box`` just fits."""
        return max(box.width / self.step[0] / size[0], box.height / self.step[1] / size[1])

    def window(self, view: View, size: tuple[int, int]) -> Window:
        """Return the frame for a view. Its pixels cover one to two of the screen's.

        With finer ones the browser would skip some, and thin filaments with them.
        """
        level = math.ceil(math.log2(self.scale_to_fit(view, size)) - 1e-6)
        return self.window_at(view, max(level, _FINEST_LEVEL))

    def window_at(self, view: View, level: int) -> Window:
        """Return the pixels of one level that cover a view."""
        (x0, y0), (dx, dy) = self.origin, (step * 2.0**level for step in self.step)
        # A turn need not be a whole number of pixels, so each starts afresh.
        count = math.ceil(self.period / 2.0**level) if self.period else 0

        def column(x: float) -> int:
            turn = math.floor((x - x0) / 360) if count else 0
            within = math.floor((x - x0 - 360 * turn) / dx)
            return turn * count + (min(max(within, 0), count - 1) if count else within)

        def edge(index: int) -> float:
            turn, within = divmod(index, count) if count else (0, index)
            return x0 + 360 * turn + within * dx

        columns = range(column(view.left + dx / 1e6), column(view.right - dx / 1e6) + 1)
        rows = range(
            math.floor((view.bottom - y0) / dy + 1e-6), math.floor((view.top - y0) / dy - 1e-6) + 1
        )
        extent = View(
            edge(columns.start), edge(columns.stop), y0 + rows.start * dy, y0 + rows.stop * dy
        )
        return Window(level, rows, columns, extent)
