"""Standards of rest, and distances from a user's table or from redshift."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable

from ..cubes import Cube
from ..errors import InputError
from ..spectral import LIGHT_SPEED
from ..usertables import UserTable

# Below this, a galaxy's own motion rivals the Hubble flow.
HUBBLE_FLOW_LIMIT = 1000 * u.km / u.s
# The Galaxy's disc and nearly all of its high-velocity clouds lie within this LSR speed.
MILKY_WAY_LIMIT = 400 * u.km / u.s


def _towards(longitude_deg: Any, latitude_deg: Any) -> np.ndarray:
    lon, lat = np.radians(longitude_deg), np.radians(latitude_deg)
    return np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


# The Sun's velocity in each FITS standard of rest: km/s on Galactic axes. The CMB's is Planck's.
_SOLAR_MOTION = {
    "LSRK": 20.0 * _towards(56.16, 22.77),
    "LSRD": np.array([9.0, 12.0, 7.0]),
    "GALACTOC": np.array([9.0, 232.0, 7.0]),
    "LOCALGRP": np.array([0.0, 300.0, 0.0]),
    "CMBDIPOL": 369.82 * _towards(264.021, 48.253),
}


def change_frame(
    redshifts: np.ndarray, galactic: SkyCoord | None, frame: str | None, target: str
) -> np.ndarray:
    """Move redshifts to another standard of rest; NaN where that cannot be done.

    Frames that move with the Earth, and unknown ones, count as barycentric.
    """
    motion = _SOLAR_MOTION.get(target, np.zeros(3)) - _SOLAR_MOTION.get(frame or "", np.zeros(3))
    if frame == "SOURCE" or (galactic is None and motion.any()):
        return np.full(len(redshifts), np.nan)
    if galactic is None:
        return redshifts
    along = motion @ _towards(galactic.l.deg, galactic.b.deg)
    return (1 + redshifts) / (1 - along / LIGHT_SPEED.value) - 1


def flow_redshifts(cube: Cube, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the CMB-frame redshifts of voxels; NaN where they cannot give a distance."""
    if cube.spectral is None:
        return np.full(len(z), np.nan)
    sky = None if cube.celestial is None else cube.celestial.pixel_to_world(x, y).galactic
    redshifts = change_frame(cube.spectral.redshifts(z), sky, cube.spectral.frame, "CMBDIPOL")
    return np.where(redshifts * LIGHT_SPEED < HUBBLE_FLOW_LIMIT, np.nan, redshifts)


def hubble_distances(redshifts: np.ndarray, cosmology: Any = None) -> tuple[u.Quantity, str]:
    """Return luminosity distances, NaN for NaN, and a description of the cosmology.

    `cosmology` is one of astropy's or its name. The default is flat, with H0 = 70 km/s/Mpc and
    a matter density of 0.3.
    """
    distances = np.full(len(redshifts), np.nan)
    known = np.isfinite(redshifts)
    if cosmology is None:
        # Importing astropy.cosmology takes a fifth of a cubelet's whole run; this integral is all
        # that the default needs.
        nodes, weights = np.polynomial.legendre.leggauss(32)
        z = redshifts[known]
        expansion = np.sqrt(0.3 * (1 + np.outer(z, nodes + 1) / 2) ** 3 + 0.7)
        distances[known] = LIGHT_SPEED.value / 70 * (1 + z) * z / 2 * (1 / expansion @ weights)
        return distances * u.Mpc, "flat Lambda CDM, H0 = 70 km/s/Mpc, Om0 = 0.3"

    import astropy.cosmology as models

    if isinstance(cosmology, str) and cosmology in models.available:
        cosmology = getattr(models, cosmology)
    if not isinstance(cosmology, models.FLRW):
        raise InputError(
            f"cosmology={cosmology!r} must be an astropy cosmology or one of "
            f"{', '.join(models.available)}."
        )
    if known.any():
        distances[known] = cosmology.luminosity_distance(redshifts[known]).to_value(u.Mpc)
    return distances * u.Mpc, str(cosmology)


def check_cosmology(cosmology: Any) -> None:
    """Raise now if `hubble_distances` would refuse this cosmology."""
    hubble_distances(np.empty(0), cosmology)


def read_distances(distances: Any) -> QTable | u.Quantity | None:
    """Check a user's distances: one Quantity, or a table or its path.

    A table needs ``distance`` (Mpc unless it has a unit) and either ``id`` or ``ra`` and ``dec``
    (ICRS: degrees, or sexagesimal with RA in hours). It may have ``velocity`` (cz in km/s).
    Rows without a distance are dropped.
    """
    if distances is None:
        return None
    if isinstance(distances, u.Quantity):
        if not (distances.isscalar and distances.unit.is_equivalent(u.Mpc) and distances.value > 0):
            raise InputError(f"distances={distances} must be one positive length, or a table.")
        return distances.to(u.Mpc)
    table = UserTable(distances, "distance table")
    by_position = table.has("ra", "dec")
    if not (table.has("distance") and (by_position or table.has("id"))):
        raise table.lacks("the column distance and either ra and dec, or id")
    result = QTable({"distance": table.numbers("distance", u.Mpc)})
    if by_position:
        result["ra"], result["dec"] = table.angles("ra", u.hourangle), table.angles("dec")
    else:
        result["id"] = table.numbers("id", u.one).value
    if table.has("velocity"):
        result["velocity"] = table.numbers("velocity", u.km / u.s)
    result = result[~np.isnan(result["distance"])]
    if (wrong := (result["distance"] <= 0) | np.isinf(result["distance"])).any():
        found = result["distance"][wrong][0]
        raise InputError(f"The distance table holds {found}; distances must be positive.")
    if not by_position:
        ids, counts = np.unique(result["id"], return_counts=True)
        if (counts > 1).any():
            raise InputError(f"The distance table lists id {ids[counts > 1][0]:g} more than once.")
    if by_position and not (np.isfinite(result["ra"]) & (abs(result["dec"]) <= 90 * u.deg)).all():
        raise InputError("Each row of the distance table needs an ra, and a dec within 90 degrees.")
    return result


def match_distances(cube: Cube, catalog: QTable, given: QTable | u.Quantity | None) -> u.Quantity:
    """Return the distance that the user gave for each source, or NaN.

    A position goes to one source: the nearest of those whose box holds it and, if the row has a
    velocity, spans that to within 200 km/s. A source with several rows takes the nearest.
    """
    matched = np.full(len(catalog), np.nan) * u.Mpc
    if given is None or not len(catalog):
        return matched
    if isinstance(given, u.Quantity):
        matched[:] = given
        return matched
    if "id" in given.colnames:
        by_id = dict(zip(given["id"].tolist(), given["distance"].value, strict=True))
        return [by_id.get(label, np.nan) for label in catalog["id"].tolist()] * u.Mpc
    if cube.celestial is None:
        raise InputError(
            "The cube has no sky coordinates, so the distance table needs an id column."
        )

    pixels = np.array(cube.celestial.world_to_pixel(SkyCoord(given["ra"], given["dec"])))
    centres = np.array([catalog["x"], catalog["y"]])
    lower = np.array([catalog["x_min"], catalog["y_min"]]) - 0.5
    upper = np.array([catalog["x_max"], catalog["y_max"]]) + 0.5
    speeds = np.full(len(given), np.nan)
    spans = np.full((2, len(catalog)), np.nan)
    if "velocity" in given.colnames and cube.spectral is not None:
        speeds = given["velocity"].value
        ends = cube.spectral.velocities([catalog["z_min"], catalog["z_max"]])
        spans = np.sort(ends.value, axis=0)

    nearest = np.full(len(catalog), np.inf)
    on_cube = (lower.min(axis=1) <= pixels.T) & (upper.max(axis=1) >= pixels.T)
    for row in np.flatnonzero(on_cube.all(axis=1)):
        pixel = pixels[:, row, None]
        outside = ((pixel < lower) | (pixel > upper)).any(axis=0)
        outside |= (speeds[row] < spans[0] - 200) | (speeds[row] > spans[1] + 200)
        offsets = np.where(outside, np.inf, np.nan_to_num(np.hypot(*(centres - pixel)), nan=np.inf))
        source = offsets.argmin()
        if offsets[source] < nearest[source]:
            nearest[source], matched[source] = offsets[source], given["distance"][row]
    return matched
