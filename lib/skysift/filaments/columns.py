"""The catalogue's columns as observed: from measurements in pixels to angles on the sky."""

import numpy as np
from astropy import units as u
from astropy.table import QTable

from ..arrays import slabs
from ..geometry import lon_lat, pixel_axes
from ..maps import SkyMap
from .networks import Strokes
from .profiles import Profiles
from .regions import SURROUND

MIN_ELONGATION = 3
DESCRIPTIONS = {
    "id": "Number of the filament, as in the map of ids",
    "branch": "0 on the spine, else the number of the branch",
    "lon": "Longitude in the map's frame",
    "lat": "Latitude in the map's frame",
    "x": "Column, from 0",
    "y": "Row, from 0",
    "length": "Length of the spine",
    "width": "FWHM with the beam taken out; half the beam, as an upper limit, if unresolved",
    "width_err": "Standard error of width",
    "fwhm": "FWHM as observed, beam included",
    "orientation": "Angle of the long axis, from north through east (no WCS: +y through -x)",
    "elongation": "Length over observed FWHM",
    "curvature": "Mean absolute change of direction along the spine",
    "contrast": "Crest over background, minus 1; blank unless the background is positive",
    "contrast_err": "Standard error of contrast",
    "background": "Mean of the map 3 to 6 model pixels outside the mask, less the filament's wings",
    "excess": "Height of the crest above its fitted background",
    "excess_err": "Standard error of excess",
    "area": "Area in the mask, branches included",
    "branches": "Number of side branches",
    "branch_length": "Their summed length",
    "probability": "Mean probability in the mask",
    "column_density": "Column density of the crest, background subtracted",
    "column_density_err": "Standard error of column_density",
    "distance": "Distance as given",
    "length_pc": "Length at that distance",
    "width_pc": "Width at that distance",
    "width_pc_err": "Standard error of width_pc, without that of the distance",
    "line_mass": "Mean mass per length along the spine, background subtracted",
    "line_mass_err": "Standard error of line_mass, without that of the distance",
    "mass": "Line mass times length, without branches",
    "mass_err": "Standard error of mass, without that of the distance",
    "flag_edge": "Comes within 2 pixels of the map's edge",
    "flag_blank": "Comes within 2 pixels of a blank",
    "flag_unresolved": "Narrower than half the beam",
    "flag_low_aspect": "Elongation of 3 or less",
    "flag_no_profile": "No ridge could be fitted, so width and excess are blank",
}
FLAGS = [name for name in DESCRIPTIONS if name.startswith("flag_")]
_NO_WCS_AXES = np.array([[-1.0, 0.0], [0.0, 1.0]])


def _positions(sky: SkyMap, y: np.ndarray, x: np.ndarray) -> dict[str, u.Quantity]:
    """Return coordinates to a hundredth of a pixel, which keeps the files short."""
    x, y = ((x + 0.5) % sky.period - 0.5 if sky.period else x).round(2), y.round(2)
    lon, lat = world = np.full((2, len(x)), np.nan)
    if sky.wcs is not None:
        for (rows,) in slabs(x.shape, 2**16):  # A WCS makes a dozen copies of what it is given.
            world[:, rows] = np.round(lon_lat(sky.wcs, sky.within_turn(x[rows]), y[rows]), 8)
    return {"lon": lon << u.deg, "lat": lat << u.deg, "x": x << u.pix, "y": y << u.pix}


def spine_table(sky: SkyMap, strokes: Strokes, profiles: Profiles) -> QTable:
    """Return the vertices of all strokes, by filament and then by branch."""
    order = np.lexsort((~strokes.main, strokes.filament))
    branch = np.empty(len(order), np.int32)
    owners = strokes.filament[order]
    branch[order] = np.arange(len(order)) - np.searchsorted(owners, owners)
    rows = np.argsort(np.argsort(order)[profiles.stroke], kind="stable")
    stroke = profiles.stroke[rows]
    columns = {"id": strokes.filament[stroke] + 1, "branch": branch[stroke]}
    return QTable(columns | _positions(sky, *profiles.vertices[rows].T), copy=False)


def observed_columns(
    sky: SkyMap,
    strokes: Strokes,
    profiles: Profiles,
    sums: dict[str, np.ndarray],
    sign: int,
    scale: float,
) -> tuple[dict[str, np.ndarray], tuple[u.Quantity, u.Quantity]]:
    """Return the columns, and the excess integrated across each spine with its error."""
    main = np.flatnonzero(strokes.main)[np.argsort(strokes.filament[strokes.main])]
    fit = {name: values[main] for name, values in profiles.values.items()}
    angle, value = u.pix if sky.wcs is None else u.arcsec, sky.unit or u.one
    x, y = profiles.values["x"], profiles.values["y"]
    axes = pixel_axes(sky.wcs, sky.within_turn(x), y)
    if sky.wcs is None:
        axes[:] = _NO_WCS_AXES
    along = _angle_per_pixel(axes, profiles)
    lengths = profiles.values["length"] * along
    pixel_area = np.abs(np.linalg.det(np.nan_to_num(axes[main])))
    across = pixel_area / along[main]
    east, north = np.einsum("nij,jn->in", axes[main], [np.cos(fit["angle"]), np.sin(fit["angle"])])
    orientation = np.arctan2(east, north)
    fwhm, length = fit["fwhm"] * across, lengths[main]
    width, unresolved = _deconvolve(sky, fwhm, orientation)
    with np.errstate(divide="ignore", invalid="ignore"):
        # A wide filament's own wings reach into the ring where its background is taken.
        run = np.bincount(strokes.filament, profiles.values["length"]) + fit["fwhm"] / 2
        ring = sums["pixels"] / run / 2 + 0.75 * SURROUND * scale
        wings = np.nan_to_num(fit["excess"] * 0.5 ** (2 * ring / fit["fwhm"]) ** 2)
        background = sums["background"] / sums["background_pixels"] - sign * wings
        positive = np.where(background > 0, background, np.nan)
        mask_width = np.minimum(sums["pixels"] / fit["length"], np.sqrt(sums["pixels"])) * across
        elongation = length / np.where(np.isnan(fwhm), mask_width, fwhm)
        curvature = np.nan_to_num(np.degrees(fit["turning"]) / length)
        probability = sums["probability"] / sums["pixels"]
    side = strokes.filament[~strokes.main]
    columns = {
        "id": np.arange(1, len(main) + 1, dtype=np.int32),
        **_positions(sky, fit["y"], fit["x"]),
        "length": length * angle,
        "width": width * angle,
        "width_err": np.where(unresolved, np.nan, fit["fwhm_err"] * across * fwhm / width) * angle,
        "fwhm": fwhm * angle,
        "orientation": np.degrees(orientation).round(3) % 180 * u.deg,
        "elongation": elongation * u.one,
        "curvature": curvature * u.deg / angle,
        "contrast": (sign * fit["crest"] / positive - 1) * u.one,
        "contrast_err": fit["excess_err"] / positive * u.one,
        "background": background * value,
        "excess": sign * fit["excess"] * value,
        "excess_err": fit["excess_err"] * value,
        "area": sums["pixels"] * pixel_area * angle**2,
        "branches": np.bincount(side, minlength=len(main)).astype(np.int32),
        "branch_length": np.bincount(side, lengths[~strokes.main], len(main)) * angle,
        "probability": probability * u.one,
        "flag_edge": sums["edge"] > 0,
        "flag_blank": sums["blank"] > 0,
        "flag_unresolved": unresolved,
        "flag_low_aspect": ~(elongation > MIN_ELONGATION),
        "flag_no_profile": np.isnan(fwhm),
    }
    return columns, (fit["area"] * across * angle, fit["area_err"] * across * angle)


def _angle_per_pixel(axes: np.ndarray, profiles: Profiles) -> np.ndarray:
    """Return the angle that a pixel of each stroke's length spans; pixels need not be square."""
    within = np.flatnonzero(np.diff(profiles.stroke) == 0)
    stroke = profiles.stroke[within]
    dy, dx = (profiles.vertices[within + 1] - profiles.vertices[within]).T + 1e-9
    east, north = (axes[stroke, k, 0] * dx + axes[stroke, k, 1] * dy for k in range(2))
    on_sky = np.bincount(stroke, np.hypot(east, north), len(axes))
    return on_sky / np.bincount(stroke, np.hypot(dx, dy), len(axes))


def _deconvolve(
    sky: SkyMap, fwhm: np.ndarray, orientation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the width without the beam's extent across the spine, and where it is a limit."""
    if sky.beam is None or sky.wcs is None:
        return fwhm, np.zeros(len(fwhm), bool)
    major, minor = (axis.to_value(u.arcsec) for axis in (sky.beam.major, sky.beam.minor))
    turn = orientation - sky.beam.pa.to_value(u.rad)
    beam = np.hypot(major * np.sin(turn), minor * np.cos(turn))
    square = fwhm**2 - beam**2
    return np.sqrt(np.maximum(square, beam**2 / 4)), square < beam**2 / 4
