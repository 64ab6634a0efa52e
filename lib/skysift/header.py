"""What a FITS header says about coordinates, unit and beam. Nothing is made up.

Each reader returns its value, or None, with a sentence for the user on where it came from.
"""

import math
import re
import warnings
from typing import Any

import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.wcs import WCS
from astropy.wcs.utils import proj_plane_pixel_scales
from radio_beam import Beam

from .errors import InputError
from .units import format_unit, parse_unit

_AIPS_BEAM = re.compile(r"BMAJ\s*=\s*(\S+)\s+BMIN\s*=\s*(\S+)\s+BPA\s*=\s*(\S+)")
_PLACING = re.compile(r"(?:CRVAL|CRPIX|CDELT|CROTA)(\d)|(?:CD|PC|PV)(\d)_\d+|(?:LON|LAT)POLE")
_SYSTEMS = {"J2000": "FK5", "B1950": "FK4"}


def read_number(header: fits.Header, key: str, default: float) -> float:
    """Return a card's finite number, quoted or not, or the default if it is absent or empty."""
    value = header.get(key)
    if value is None or value == "":
        return default
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except TypeError, ValueError:
        pass
    raise InputError(f"The header's {key} = {value!r} must be a number.")


def read_texts(header: fits.Header, keys: tuple[str, ...]) -> dict[str, Any]:
    """Return those of these cards that have a value, as text."""
    return {key: str(header[key]) for key in keys if header.get(key) is not None}


def read_wcs(header: fits.Header, axes: list[int]) -> tuple[WCS | None, str]:
    """Return the celestial WCS of two FITS ``axes`` (numbered from 1, in pixel order)."""
    if not any(header.get(f"CTYPE{axis}") for axis in axes):
        return None, "none in the header: positions and sizes are in pixels"
    header = header.copy()
    for key in header["CUNIT*"]:  # Astropy picks the axes before it mends their units.
        if str(header[key]).upper().startswith("DEG"):
            header[key] = "deg"
    # Wcslib takes its default for a card that is not a plain number, and so moves the map.
    for key in set(header):
        if (match := _PLACING.fullmatch(key)) and int(match[1] or match[2] or axes[0]) in axes:
            if math.isnan(number := read_number(header, key, math.nan)):
                header.remove(key, remove_all=True)
            elif isinstance(header[key], str):
                header[key] = number
    if system := _SYSTEMS.get(header.get("RADESYS")):
        header["RADESYS"] = system
    try:
        with warnings.catch_warnings(action="ignore"):
            wcs = WCS(header, naxis=axes)
            if not wcs.has_celestial:
                kinds = " and ".join(repr(kind) for kind in wcs.wcs.ctype)
                return None, f"{kinds} are not sky axes: positions and sizes are in pixels"
            # Through a header, CD and CROTA become PC, and a CDELT that CD overrules is gone.
            wcs = WCS(wcs.to_header(relax=True))
            wcs.wcs.set()
    except (ValueError, MemoryError, TypeError, AttributeError) as error:
        reason = str(error).strip().splitlines()[-1]
        raise InputError(f"The header's sky coordinates (WCS) are invalid: {reason}") from None
    steps = ("CDELT{0}", "CD{0}_1", "CD{0}_2", "PC{0}_1", "PC{0}_2")
    if not all(any(key.format(axis) in header for key in steps) for axis in axes):
        return None, "no pixel size (CDELT or CD) in the header: positions and sizes are in pixels"
    if abs(wcs.wcs.equinox) > 1e4:
        raise InputError(f"The header's EQUINOX or EPOCH, {wcs.wcs.equinox:g}, is not a year.")
    with np.errstate(over="ignore"):
        sizes = proj_plane_pixel_scales(wcs)
    if not ((sizes > 1e-15) & (sizes <= 360)).all():
        raise InputError(
            f"The header's sky coordinates (WCS) are invalid: pixels of {sizes[0]:.3g} x "
            f"{sizes[1]:.3g} degrees."
        )
    return wcs, ", ".join(wcs.wcs.ctype)


def read_unit(
    header: fits.Header, override: Any = None
) -> tuple[u.UnitBase | None, float | None, str]:
    """Return the linear unit, and the base of the logarithm if the pixels are logarithmic."""
    text = header.get("BUNIT", "") if override is None else override
    if not str(text or "").strip():
        return None, None, "none in the header; give unit= to set one"
    try:
        unit, base = parse_unit(str(text))
    except ValueError, OverflowError:
        if override is not None:
            raise InputError(f"unit={override!r} is not a unit; try 'cm-2' or 'K km/s'.") from None
        return None, None, f"BUNIT {text!r} is not understood; give unit= to set one"
    origin = f"BUNIT {text!r}" if override is None else "given"
    note = f"{format_unit(unit) or 'dimensionless'} ({origin})"
    return unit, base, note + ("; logarithms are made linear on reading" if base else "")


def read_beam(
    header: fits.Header, override: Any = None, table: np.ndarray | None = None
) -> tuple[Beam | None, str]:
    """Return the beam given, else that of BMAJ, of a BEAMS ``table`` or of AIPS HISTORY cards."""
    if override is not None:
        beam = given_beam(override)
        return beam, f"{describe_beam(beam)} (given)"
    candidates: list[tuple[str, Any]] = []
    if "BMAJ" in header:
        major = header["BMAJ"]
        candidates.append(("BMAJ", (major, header.get("BMIN", major), header.get("BPA", 0))))
    if table is not None and len(rows := table[(table[:, :2] > 1e-12).all(axis=1)]):
        areas = rows[:, 0] * rows[:, 1]
        origin = f"median of the BEAMS table, whose areas span {np.ptp(areas) / areas.min():.1%}"
        candidates.append((origin, rows[np.argsort(areas)[len(rows) // 2]]))
    history = (_AIPS_BEAM.search(str(line)) for line in header.get("HISTORY", []))
    candidates += [("AIPS HISTORY", match.groups()) for match in history if match][::-1]
    for origin, values in candidates:
        try:
            major, minor, angle = (float(value) for value in values)
        except TypeError, ValueError:
            continue
        if 0 < major < 90 and 0 < minor < 90 and np.isfinite(angle):
            angle += 90 * (minor > major)
            angle = angle if abs(angle) <= 360 else angle % 180
            beam = Beam(max(major, minor) * u.deg, min(major, minor) * u.deg, angle * u.deg)
            return beam, f"{describe_beam(beam)} ({origin})"
    found = f"BMAJ = {header['BMAJ']!r} is not valid" if "BMAJ" in header else "none in the header"
    return None, f"{found}; give beam= to set one"


def given_beam(value: Any) -> Beam:
    """Return the beam that a user gave as a Beam, as angles or as text."""
    if isinstance(value, Beam):
        return value
    try:
        given = tuple(value.split(",")) if isinstance(value, str) else value
        parts = [u.Quantity(part) for part in (given if isinstance(given, tuple) else (given,))]
        if 0 < parts[0].to_value(u.deg) < 90:
            return Beam(*(part.to(u.deg) for part in parts))
    except TypeError, ValueError:
        pass
    raise InputError(
        f"beam={value!r} is not a beam; give its FWHM with a unit, such as '36 arcsec', "
        "or major, minor and angle, such as '30 arcsec, 20 arcsec, 45 deg'."
    )


def describe_beam(beam: Beam) -> str:
    """Return a beam in words."""
    major, minor = beam.major.to_value(u.arcsec), beam.minor.to_value(u.arcsec)
    if major == minor:
        return f"{major:.4g} arcsec"
    return f"{major:.4g} x {minor:.4g} arcsec at {beam.pa.to_value(u.deg):.4g} deg"


def make_header(wcs: WCS | None, unit: u.UnitBase | None, beam: Beam | None) -> fits.Header:
    """Return the cards for whichever of these is known."""
    header = fits.Header() if wcs is None else wcs.to_header(relax=True)
    if unit is not None:
        header["BUNIT"] = format_unit(unit)
    if beam is not None:
        header.update({key: float(value) for key, value in beam.to_header_keywords().items()})
    return header
