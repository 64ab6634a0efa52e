"""What a step in pixels is on the sky."""

import numpy as np
from astropy.wcs import WCS
from numpy.typing import ArrayLike


def lon_lat(wcs: WCS, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return degrees in the frame of a celestial WCS, whichever of its axes is the longitude."""
    world = wcs.pixel_to_world_values(x, y)
    return world[wcs.wcs.lng] % 360, world[wcs.wcs.lat]


def pixel_axes(wcs: WCS | None, x: ArrayLike, y: ArrayLike) -> np.ndarray:
    """Return (n, 2, 2) matrices that turn pixel steps at (x, y) into arcsec east and north."""
    x, y = np.atleast_1d(x), np.atleast_1d(y)
    if wcs is None or not x.size:
        return np.full((len(x), 2, 2), np.nan)
    step = 1e-3
    lon, lat = np.radians(lon_lat(wcs, [x, x + step, x], [y, y, y + step]))
    turn = lon[1:] - lon[0]
    east = np.cos(lat[1:]) * np.sin(turn)
    north = np.cos(lat[0]) * np.sin(lat[1:]) - np.sin(lat[0]) * np.cos(lat[1:]) * np.cos(turn)
    return np.moveaxis(np.degrees([east, north]) * 3600 / step, 2, 0)
