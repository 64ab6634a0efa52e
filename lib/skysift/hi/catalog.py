"""The catalogue of a label cube."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from ..cubes import Cube
from ..geometry import lon_lat, pixel_axes
from .boxes import Source, find_boxes, label_array
from .distances import read_distances
from .noise_correlation import measure_correlation
from .physical import jansky_per_value, physical_columns, usual_value
from .pixel_measures import MEASURES, measure_source

CATALOG_VERSION = 1

# SoFiA's columns in its order, up to the world coordinates, which depend on the cube's axes.
PIXEL_COLUMNS = (
    *("name", "id", "x", "y", "z", "x_min", "x_max", "y_min", "y_max", "z_min", "z_max", "n_pix"),
    *("f_min", "f_max", "f_sum", "rel", "flag", "fill", "mean", "std", "skew", "kurt", "rms"),
    *("w20", "w50", "wm50", "ell_maj", "ell_min", "ell_pa", "ell3s_maj", "ell3s_min", "ell3s_pa"),
    *("kin_pa", "err_x", "err_y", "err_z", "err_f_sum"),
)
_INTEGERS = {"id", "n_pix", "flag"} | {
    f"{a}_{end}" for a in "xyz" for end in ("min", "max", "peak")
}


def measure(
    cube: Cube,
    labels: Any,
    *,
    distances: Any = None,
    cosmology: Any = None,
    physical: bool = True,
    prefix: str = "SoFiA",
    reliability: ArrayLike | None = None,
    flags: ArrayLike | None = None,
) -> QTable:
    """Measure every source of a label cube, whichever program made it.

    Parameters
    ----------
    cube : Cube
        The original data, not a noise-scaled copy.
    labels : Cube, path or array
        Whole numbers on the cube's (channel, y, x) grid, 0 where there is no source.
    distances : table, path or Quantity, optional
        Known distances, which win over redshifts. A table has ``distance`` (Mpc) and either
        ``id`` or ``ra`` and ``dec``, and optionally ``velocity`` (km/s). One Quantity applies to
        every source.
    cosmology : astropy cosmology or its name, optional
        The default is flat, with H0 = 70 km/s/Mpc and a matter density of 0.3.
    physical : bool
        If false, ``f_sum`` is the plain sum of voxel values and widths are in channels.
    prefix : str
        Starts each source's name.
    reliability, flags : array, optional
        A finder's values for ``rel``, and bits to add to ``flag``, indexed by ``id - 1``.

    Returns
    -------
    QTable
        One row a label, in ascending ``id``: SoFiA's columns, then physical ones. Values that
        the header or the data leave undefined are NaN, and ``meta["notes"]`` says why.
    """
    labels = label_array(cube, labels)
    distances = read_distances(distances)
    boxes = find_boxes(labels)
    values = np.empty((len(boxes), len(MEASURES)))
    noise = {}
    if boxes:
        correlation = measure_correlation(cube.data, labels, list(boxes.values()))
        noise = {"noise_pixels": correlation.pixels, "noise_channels": correlation.channels}
        # Waking BLAS threads for each tiny product can cost 100 times the product itself.
        with threadpool_limits(1, "blas"):
            for row, (label, box) in zip(values, boxes.items(), strict=True):
                measured = measure_source(Source(cube.data, labels, label, box), correlation)
                row[:] = [measured[name] for name in MEASURES]
    pixel = QTable(
        values, names=MEASURES, dtype=[int if n in _INTEGERS else float for n in MEASURES]
    )

    index = np.asarray(pixel["id"]) - 1
    pixel["rel"] = (
        np.full(len(index), np.nan) if reliability is None else np.take(reliability, index)
    )
    if flags is not None:
        pixel["flag"] |= np.take(flags, index).astype(int)
    sky = _positions(cube, pixel["x"], pixel["y"])
    pixel["name"] = _names(prefix, pixel["id"].tolist(), sky)

    table = _sofia_columns(cube, pixel, physical)
    table["voxel_sum"] = pixel["f_sum"] * usual_value(cube)
    extra = physical_columns(cube, pixel, sky, distances, cosmology)
    table.add_columns([extra[name] for name in extra.colnames if name not in table.colnames])
    table.meta = {"version": CATALOG_VERSION, **_frames(cube, sky), **extra.meta, **noise}
    table.meta["notes"] = _notes(cube, table)
    return table


def world_columns(cube: Cube) -> list[str]:
    """Return the names under which SoFiA lists positions along this cube's axes."""
    names = []
    if cube.celestial is not None:
        kind = cube.celestial.wcs.lngtyp
        names += {"RA": ["ra", "dec"], "GLON": ["l", "b"]}.get(kind, ["lon", "lat"])
    return names if cube.spectral is None else [*names, cube.spectral.column]


def _sofia_columns(cube: Cube, pixel: QTable, physical: bool) -> QTable:
    z = np.asarray(pixel["z"])
    value = summed = usual_value(cube)
    width = 1 * u.pix
    if physical:
        janskys = jansky_per_value(cube, z, pixel_axes(cube.celestial, pixel["x"], pixel["y"]))
        if cube.spectral is not None:
            width = cube.spectral.widths(z)
            summed = value if janskys is None else janskys * u.Jy * width
    scales = {
        **dict.fromkeys(("f_min", "f_max", "mean", "std", "rms"), value),
        **dict.fromkeys(("f_sum", "err_f_sum"), summed),
        **dict.fromkeys(("w20", "w50", "wm50"), width),
        **dict.fromkeys(("ell_maj", "ell_min", "ell3s_maj", "ell3s_min"), u.pix),
        **dict.fromkeys(("err_x", "err_y", "err_z"), u.pix),
        **dict.fromkeys(("ell_pa", "ell3s_pa", "kin_pa"), u.deg),
    }
    columns = {
        name: np.asarray(pixel[name]) * scales[name] if name in scales else pixel[name]
        for name in PIXEL_COLUMNS
    }
    for suffix in ("", "_peak"):
        x, y, z = (np.asarray(pixel[axis + suffix]) for axis in "xyz")
        if suffix:
            columns |= {"x_peak": x, "y_peak": y, "z_peak": z}
        world = []
        if cube.celestial is not None:
            world += [angle * u.deg for angle in lon_lat(cube.celestial, x, y)]
        if cube.spectral is not None:
            world.append(cube.spectral.values(z))
        columns |= {name + suffix: at for name, at in zip(world_columns(cube), world, strict=True)}
    return QTable(columns)


def _positions(cube: Cube, x: ArrayLike, y: ArrayLike) -> SkyCoord | None:
    if cube.celestial is None:
        return None
    sky = cube.celestial.pixel_to_world(np.asarray(x), np.asarray(y))
    return sky if isinstance(sky, SkyCoord) else None


def _names(prefix: str, ids: list[int], sky: SkyCoord | None) -> np.ndarray:
    names = [f"{prefix}-{label:04d}" for label in ids]
    if sky is None:
        return np.array(names, dtype=str)
    frame = sky.frame.name
    if frame not in ("galactic", "icrs", "fk5", "fk4", "fk4noeterms"):
        sky, frame = sky.icrs, "icrs"
    epoch = "B" if frame != "galactic" and frame != "icrs" and sky.equinox.jyear < 1999.9 else "J"
    place = sky.spherical
    for row, (lon, lat) in enumerate(zip(place.lon.deg, place.lat.deg, strict=True)):
        if not np.isfinite(lon + lat):
            continue
        if frame == "galactic":
            names[row] = f"{prefix} G{lon:08.4f}{lat:+08.4f}"
            continue
        # WALLABY's names stop at whole seconds.
        decimals = (0, 0) if prefix == "WALLABY" else (2, 1)
        hours, degrees = map(_sexagesimal, (lon / 15, abs(lat)), decimals, strict=True)
        names[row] = f"{prefix} {epoch}{hours}{'-' if lat < 0 else '+'}{degrees}"
    return np.array(names, dtype=str)


def _sexagesimal(value: float, decimals: int) -> str:
    seconds = round(value * 3600, decimals) if decimals else int(value * 3600)
    minutes, seconds = divmod(seconds, 60)
    whole, minutes = divmod(int(minutes), 60)
    return f"{whole:02d}{minutes:02d}{seconds:0{3 + decimals if decimals else 2}.{decimals}f}"


def _frames(cube: Cube, sky: SkyCoord | None) -> dict[str, Any]:
    """Record what the world coordinates mean."""
    meta: dict[str, Any] = {}
    if sky is not None:
        equinox = getattr(sky.frame, "equinox", None)
        meta["sky_frame"] = sky.frame.name + ("" if equinox is None else f" {equinox}")
    if cube.spectral is not None:
        rest = cube.spectral.rest_frequency
        meta["spectral_axis"] = cube.spectral.description
        meta["spectral_frame"] = cube.spectral.frame or "unknown"
        meta["rest_frequency_hz"] = None if rest is None else float(rest.to_value(u.Hz))
    return meta


def _notes(cube: Cube, table: QTable) -> list[str]:
    """Say why columns are blank, and what would fill them."""
    notes = []
    if jansky_per_value(cube, [0], pixel_axes(cube.celestial, 0, 0)) is None:
        if cube.unit is None:
            lacking = "The cube has no unit (pass unit= to read_cube)"
        elif cube.unit.is_equivalent(u.Jy):
            lacking = (
                f"{cube.unit} may be per beam or per pixel "
                f"(pass unit='{cube.unit}/beam' or '{cube.unit}/pixel' to read_cube)"
            )
        elif cube.celestial is None:
            lacking = "The size of the pixels is unknown"
        elif cube.unit.is_equivalent(u.Jy / u.beam):
            lacking = "The cube's beam is unknown (pass beam= to read_cube)"
        else:
            lacking = f"The header does not allow {cube.unit} to be turned into Jy"
        notes.append(f"{lacking}: f_sum is the sum of voxel values; there are no fluxes or masses.")
    if cube.celestial is None:
        notes.append("The cube has no sky coordinates: positions and sizes are in pixels.")
    if cube.spectral is None:
        notes.append("The cube has no spectral coordinates: widths are in channels.")
    elif cube.spectral.rest_frequency is None:
        notes.append("No H I masses: the line is unknown (pass rest_frequency='HI' to read_cube).")
    elif not cube.spectral.is_hi:
        rest = cube.spectral.rest_frequency.to(u.MHz)
        notes.append(f"No H I masses: the rest frequency, {rest:.3f}, is not that of H I.")
    if cube.spectral is not None and cube.spectral.frame in ("TOPOCENT", "GEOCENTR"):
        notes.append(
            f"The spectral axis is {cube.spectral.frame}: redshifts keep the Earth's motion, "
            "up to 30 km/s."
        )
    too_near = np.count_nonzero(table["nearby"] & (table["distance_from"] == "none"))
    if too_near:
        notes.append(
            f"{too_near} of {len(table)} sources recede at under 1,000 km/s, too slowly for a "
            "redshift distance: pass distances= to get their masses and sizes."
        )
    return notes
