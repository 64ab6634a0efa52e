"""Reading the places that users type."""

import re
import warnings

from astropy import units as u
from astropy.coordinates import SkyCoord

from skysift.errors import InputError

from .grid import Grid

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_PAIR = re.compile(rf"({_NUMBER})(?:\s+|(?=[-+]))({_NUMBER})")
_LABELS = {"galactic": r"^g(?=\d)|\b(?:l|b|glon|glat)(?![a-z])", "icrs": r"\b(?:ra|dec)(?![a-z])"}


def read_position(text: str, grid: Grid) -> tuple[float, float] | SkyCoord:
    """Return a sky position, or pixels if the grid has no sky. Names are never looked up.

    Two plain numbers are degrees in the viewer's frame, unless labelled ``l``, ``b``, ``ra`` or
    ``dec``. Sexagesimal text is ICRS, in hours and degrees.
    """
    words = text.strip().lower().replace("\u2212", "-")
    frame = next((name for name, label in _LABELS.items() if re.search(label, words)), grid.frame)
    if re.match(r"(b|glat|dec|y)(?![a-z])", words):
        raise InputError(f"{text!r} starts with the latitude; give the longitude first.")
    words = re.sub("|".join([*_LABELS.values(), r"\b[xy](?![a-z])|[=,;()]"]), " ", words).strip()
    pair = _PAIR.fullmatch(re.sub("°|deg", " ", words).strip())
    if pair and not grid.has_sky:
        return float(pair[1]), float(pair[2])
    try:
        with warnings.catch_warnings(action="error"):
            if pair:
                return SkyCoord(float(pair[1]), float(pair[2]), unit=u.deg, frame=frame)
            sexagesimal = re.search("[h:]", words) or len(words.split()) == 6
            if sexagesimal and grid.has_sky and not re.search(_LABELS["galactic"], text.lower()):
                return SkyCoord(words, unit=(u.hourangle, u.deg))
    except ValueError, Warning:
        pass
    example = "'30.5 -0.2', '18h47m 02d30m'" if grid.has_sky else "'120 45' (x and y)"
    raise InputError(f"{text!r} is not a position; give {example} or a catalogue id such as '12'.")
