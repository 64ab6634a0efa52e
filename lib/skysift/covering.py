"""Choosing the grid of a mosaic."""

import math

import numpy as np
from astropy import units as u
from astropy.wcs import WCS
from astropy.wcs.utils import proj_plane_pixel_scales

from .errors import InputError
from .geometry import lon_lat
from .maps import SkyMap
from .placement import empty_grid, extent

#: Within this latitude, in degrees, CAR pixels are square to 1.5%.
CAR_LATITUDE = 10.0
#: The widest field, in degrees, that stays in the projection of its first tile.
OWN_PROJECTION = 60.0
#: A grid of over `_LARGE` pixels may have at most this many times the tiles' area.
MAX_EMPTINESS = 200
_LARGE = 2**28


def covering_grid(tiles: list[SkyMap]) -> SkyMap:
    """Return an empty map that holds all the tiles, in the first one's frame and the finest pixels.

    Along the equator it is CAR, and the full circle is centred on longitude 180. A field far from
    the equator keeps the first tile's projection.
    """
    first = tiles[0].wcs
    sizes = [proj_plane_pixel_scales(tile.wcs).min() for tile in tiles]
    pixel = sizes[0] if sizes[0] < 1.001 * min(sizes) else min(sizes)
    height, width = tiles[0].shape
    centre = tiles[0].pixel_to_world(width // 2, height // 2).spherical
    grid = _car_grid(tiles, first, pixel, centre.lon.deg, centre.lat.deg)
    latitudes = lon_lat(grid.wcs, [grid.shape[1] // 2] * 2, [0, grid.shape[0] - 1])[1]
    if np.abs(latitudes).max() > CAR_LATITUDE and _compact(tiles):
        grid = _own_grid(tiles, first, pixel / sizes[0])
    held = sum(
        math.prod(tile.shape) * (size / pixel) ** 2 for tile, size in zip(tiles, sizes, strict=True)
    )
    if math.prod(grid.shape) > max(_LARGE, MAX_EMPTINESS * held):
        raise InputError(
            f"The tiles lie far apart: their mosaic would be {grid.shape[1]:,} x {grid.shape[0]:,} "
            "pixels and nearly all blank. Check their coordinates, or give the grid with like=."
        )
    return grid


def _car(frame: WCS, pixel: float, longitude: float, crpix: list[float]) -> WCS:
    wcs = WCS(naxis=2)
    kinds = (frame.wcs.ctype[axis] for axis in (frame.wcs.lng, frame.wcs.lat))
    wcs.wcs.ctype, wcs.wcs.cunit = [f"{kind[:4]}-CAR" for kind in kinds], ["deg", "deg"]
    wcs.wcs.radesys, wcs.wcs.equinox = frame.wcs.radesys, frame.wcs.equinox
    wcs.wcs.crval, wcs.wcs.crpix, wcs.wcs.cdelt = [longitude % 360, 0], crpix, [-pixel, pixel]
    wcs.wcs.set()
    return wcs


def _car_grid(tiles: list[SkyMap], frame: WCS, pixel: float, lon: float, lat: float) -> SkyMap:
    """Return the smallest CAR grid that holds the tiles and has a pixel centred at (lon, lat)."""
    turn = 360 / pixel
    middle, equator = round(turn) // 2, -lat / pixel
    circle = empty_grid(_car(frame, pixel, lon, [middle + 1, equator + 1]), (1, round(turn)))
    rows, columns = np.array([extent(tile, circle) for tile in tiles]).transpose(1, 0, 2)
    bottom = math.ceil(max(rows.min(), equator - turn / 4))
    height = math.floor(min(rows.max(), equator + turn / 4)) - bottom + 1
    left, width = _shortest_arc(columns, turn)
    if width >= round(turn) - 1:
        width, lon = round(turn), 180
    else:
        lon -= (left + (width - 1) / 2 - middle) * pixel
    wcs = _car(frame, pixel, lon, [(width + 1) / 2, equator + 1 - bottom])
    return empty_grid(wcs, (height, width))


def _shortest_arc(spans: np.ndarray, turn: float) -> tuple[int, int]:
    """Return the first column and the width of the shortest arc that holds all ``spans``."""
    lengths = np.diff(spans)[:, 0]
    if lengths.max() >= turn:
        return 0, round(turn)
    starts = spans[:, 0]
    reach = ((starts - starts[:, None]) % turn + lengths).max(axis=1)
    best = reach.argmin()
    # Counted from the first tile, whose pixels the grid shares.
    start = starts[0] - (starts[0] - starts[best]) % turn
    return math.ceil(start), math.floor(start + reach[best]) - math.ceil(start) + 1


def _compact(tiles: list[SkyMap]) -> bool:
    centre = tiles[0].pixel_to_world(tiles[0].shape[1] / 2, tiles[0].shape[0] / 2)
    meshes = (np.meshgrid(*(np.linspace(0, n - 1, 3) for n in t.shape[::-1])) for t in tiles)
    return all(
        (centre.separation(tile.pixel_to_world(*mesh)) < OWN_PROJECTION / 2 * u.deg).all()
        for tile, mesh in zip(tiles, meshes, strict=True)
    )


def _own_grid(tiles: list[SkyMap], first: WCS, scale: float) -> SkyMap:
    wcs = first.deepcopy()
    wcs.sip = None
    if wcs.wcs.has_cd():
        wcs.wcs.cd = wcs.wcs.cd * scale
    else:
        wcs.wcs.cdelt = wcs.wcs.cdelt * scale
    extents = np.array([extent(tile, empty_grid(wcs, (1, 1))) for tile in tiles])
    low, high = np.ceil(extents.min(axis=(0, 2))), np.floor(extents.max(axis=(0, 2)))
    wcs.wcs.crpix = wcs.wcs.crpix - low[::-1]
    return empty_grid(wcs, tuple(int(side) for side in high - low + 1))
