"""The optical image behind a galaxy's contours."""

import functools
import os
import warnings
from typing import Any

import numpy as np
from astropy import units as u
from astropy.coordinates import Angle, Latitude, Longitude, SkyCoord
from astropy.wcs import WCS

from skysift.errors import InputError
from skysift.maps import SkyMap, read_map

from .grid import has_sky

PAN_STARRS = "panstarrs"
_SURVEY, _PIXELS = "CDS/P/PanSTARRS/DR1/r", 300


def read_optical(optical: Any) -> SkyMap | str | None:
    """Check the ``optical`` argument, and return a map, `PAN_STARRS` or None."""
    if isinstance(optical, str) and optical.lower().replace("-", "") == PAN_STARRS:
        return PAN_STARRS
    if isinstance(optical, str | os.PathLike):
        optical = read_map(optical)
    if optical is not None and not (isinstance(optical, SkyMap) and has_sky(optical)):
        raise InputError("optical= must be a FITS image with sky coordinates, or 'panstarrs'.")
    return optical


def pan_starrs(centre: SkyCoord, size: u.Quantity) -> SkyMap:
    """Return an r-band image from the hips2fits service of the CDS. This uses the network."""
    centre = centre.icrs
    return _fetch(*(round(float(v.to_value(u.deg)), 5) for v in (centre.ra, centre.dec, size)))


@functools.lru_cache(64)
def _fetch(ra: float, dec: float, size: float) -> SkyMap:
    from astroquery.hips2fits import hips2fits

    place = {"ra": Longitude(ra, u.deg), "dec": Latitude(dec, u.deg), "fov": Angle(size, u.deg)}
    try:
        with warnings.catch_warnings(action="ignore"):
            image = hips2fits.query(
                hips=_SURVEY, width=_PIXELS, height=_PIXELS, projection="TAN", **place
            )[0]
            sky = SkyMap(np.asarray(image.data, np.float32), WCS(image.header).celestial)
    # Astroquery reports the service's own refusals as AttributeError.
    except (OSError, AttributeError, ValueError) as error:
        raise InputError(f"Pan-STARRS could not be fetched ({type(error).__name__}).") from None
    if not np.isfinite(sky.data).any():
        raise InputError("Pan-STARRS does not cover this position.")
    return sky
