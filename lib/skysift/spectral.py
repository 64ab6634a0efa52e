"""The spectral axis of a cube: what its header meant, and conversions between its conventions."""

import math
import re
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from numpy.typing import ArrayLike

from .errors import InputError
from .header import read_number

LIGHT_SPEED = 299792.458 * u.km / u.s
HI_FREQUENCY = 1420405751.768 * u.Hz

# FITS spectral type: its catalogue column, its name in reports and its default unit.
_KINDS = {
    "FREQ": ("freq", "frequency", u.Hz),
    "VRAD": ("v_rad", "radio velocity", u.m / u.s),
    "VOPT": ("v_opt", "optical velocity", u.m / u.s),
    "VELO": ("v_app", "relativistic velocity", u.m / u.s),
    "WAVE": ("wave", "wavelength", u.m),
}
_DOPPLER = {"VRAD": u.doppler_radio, "VOPT": u.doppler_optical, "VELO": u.doppler_relativistic}
_ALGORITHM = re.compile(r"[FWV]2[FWV]|LOG")
# The letter that ends such an algorithm's code, for each type.
_SAMPLED = {"FREQ": "F", "VRAD": "F", "VOPT": "W", "WAVE": "W", "VELO": "V"}
_VELREF_FRAMES = ("LSRK", "BARYCENT", "TOPOCENT", "LSRD", "GEOCENTR", "SOURCE", "GALACTOC")
# Frames by their first letters, which covers the short forms in CTYPE and VELDEF too.
_FRAMES = {
    "LSRD": "LSRD",
    "LSD": "LSRD",
    "LSR": "LSRK",
    "HEL": "BARYCENT",
    "BAR": "BARYCENT",
    "OBS": "TOPOCENT",
    "TOP": "TOPOCENT",
    "GEO": "GEOCENTR",
    "GAL": "GALACTOC",
    "LOC": "LOCALGRP",
    "CMB": "CMBDIPOL",
    "SOU": "SOURCE",
}
_UNIT_SPELLINGS = {
    **{name.lower(): name for name in ("Hz", "kHz", "MHz", "GHz")},
    **dict.fromkeys(("ms-1", "m/sec", "meters/second"), "m/s"),
    **dict.fromkeys(("kms-1", "kms", "km/sec"), "km/s"),
}


@dataclass(frozen=True)
class SpectralAxis:
    """Where each channel lies. Channels are zero-based and may be fractional.

    Attributes
    ----------
    ctype : str
        The standard FITS type, such as ``FREQ``, ``VRAD`` or ``VOPT-F2W``.
    reference_channel : float
        The channel at which the axis has the value `reference` and the width `step`.
    reference, step : Quantity
        In the file's own unit. `step` is negative for a descending axis.
    rest_frequency : Quantity or None
    frame : str or None
        The standard of rest as a FITS ``SPECSYS`` value.
    """

    ctype: str
    reference_channel: float
    reference: u.Quantity
    step: u.Quantity
    rest_frequency: u.Quantity | None = None
    frame: str | None = None

    @property
    def kind(self) -> str:
        """FREQ, VRAD, VOPT, VELO or WAVE."""
        return self.ctype[:4]

    @property
    def column(self) -> str:
        """The catalogue's name for values along this axis."""
        return _KINDS[self.kind][0]

    @property
    def description(self) -> str:
        return _KINDS[self.kind][1]

    @property
    def unit(self) -> u.UnitBase:
        return self.reference.unit

    @property
    def is_velocity(self) -> bool:
        return self.kind in _DOPPLER

    @property
    def is_hi(self) -> bool:
        """Whether the rest frequency is that of the 21 cm line, to 2 km/s."""
        rest = self.rest_frequency
        return rest is not None and bool(abs(rest - HI_FREQUENCY) < 10 * u.kHz)

    def values(self, channels: ArrayLike) -> u.Quantity:
        """Return the axis's own coordinate, in the file's unit."""
        channels = np.asarray(channels, dtype=float)
        if self.ctype == self.kind:
            return self.reference + (channels - self.reference_channel) * self.step
        values = self._wcs.pixel_to_world_values(channels) if channels.size else channels
        values = np.where(np.isnan(channels), np.nan, values)
        return (values * _KINDS[self.kind][2]).to(self.unit)

    def widths(self, channels: ArrayLike) -> u.Quantity:
        """Return positive channel widths in the file's unit."""
        channels = np.asarray(channels, dtype=float)
        return abs(self.values(channels + 0.5) - self.values(channels - 0.5))

    def frequencies(self, channels: ArrayLike) -> u.Quantity:
        """Return frequencies: NaN for a velocity axis without a rest frequency."""
        frequencies, _ = self._frequencies_and_rest(channels)
        unknown = self.is_velocity and self.rest_frequency is None
        return frequencies * np.nan if unknown else frequencies

    def velocities(self, channels: ArrayLike, kind: str = "VOPT") -> u.Quantity:
        """Return VRAD, VOPT or VELO velocities in km/s: NaN if they need a rest frequency."""
        frequencies, rest = self._frequencies_and_rest(channels)
        if rest is None:
            return np.full(frequencies.shape, np.nan) * u.km / u.s
        return frequencies.to(u.km / u.s, _DOPPLER[kind](rest))

    def redshifts(self, channels: ArrayLike) -> np.ndarray:
        """Return redshifts in the axis's own frame."""
        return (self.velocities(channels) / LIGHT_SPEED).to_value(u.one)

    def rest_widths(self, channels: ArrayLike) -> u.Quantity:
        """Return the range of speed, in km/s, that a channel spans for gas emitting in it.

        It is positive where the velocity of recession grows with the channel number.
        """
        channels = np.asarray(channels, dtype=float)
        lower, upper = (self._frequencies_and_rest(channels + half)[0] for half in (-0.5, 0.5))
        return LIGHT_SPEED * np.log(lower / upper)

    def check(self, channels: int) -> None:
        """Raise unless so many channels all have a positive frequency and a width."""
        try:
            with warnings.catch_warnings(action="ignore"):
                ends = [0, channels - 1]
                widths, first = self.rest_widths(ends), self._frequencies_and_rest(ends)[0]
            if (np.isfinite(widths) & (widths != 0) & (first > 0)).all():
                return
        except ValueError:  # from wcslib
            pass
        raise InputError(
            f"The {self.description} axis, from {self.reference:g} in steps of {self.step:g}, "
            "is not physical; mend its cards, or pass spectral_unit= if the unit is wrong."
        )

    def starting_at(self, channel: int) -> SpectralAxis:
        """Return the axis of a cut-out whose first channel is `channel`."""
        return replace(self, reference_channel=self.reference_channel - channel)

    def in_si(self) -> SpectralAxis:
        """Return the same axis in Hz, m/s or m."""
        unit = _KINDS[self.kind][2]
        return replace(self, reference=self.reference.to(unit), step=self.step.to(unit))

    def cards(self, axis: int) -> dict[str, Any]:
        """Return the standard FITS cards that describe this as axis number `axis`."""
        cards = {
            f"CTYPE{axis}": self.ctype,
            f"CUNIT{axis}": self.unit.to_string("generic").replace(" ", ""),
            f"CRPIX{axis}": self.reference_channel + 1.0,
            f"CRVAL{axis}": float(self.reference.value),
            f"CDELT{axis}": float(self.step.to_value(self.unit)),
        }
        if self.rest_frequency is not None:
            cards["RESTFRQ"] = float(self.rest_frequency.to_value(u.Hz))
        if self.frame is not None:
            cards["SPECSYS"] = self.frame
        return cards

    @cached_property
    def _wcs(self) -> WCS:
        # wcslib wants a rest frequency even where, as between velocities, it cancels out.
        return WCS(fits.Header({"RESTFRQ": 1e9} | self.in_si().cards(1)))

    def _frequencies_and_rest(self, channels: ArrayLike) -> tuple[u.Quantity, u.Quantity | None]:
        values, rest = self.values(channels), self.rest_frequency
        if not self.is_velocity:
            return values.to(u.Hz, u.spectral()), rest
        # Ratios of frequencies follow from velocities whatever the line, so any rest value serves.
        rest = 1 * u.Hz if rest is None else rest
        return values.to(u.Hz, _DOPPLER[self.kind](rest)), rest


def is_spectral(ctype: str) -> bool:
    """Say whether a CTYPE names a spectral axis."""
    return ctype.strip().upper()[:4] in (*_KINDS, "FELO")


def read_spectral_axis(
    header: fits.Header,
    axis: int,
    *,
    rest_frequency: u.Quantity | float | str | None = None,
    spectral_unit: u.UnitBase | str | None = None,
    convention: str | None = None,
    frame: str | None = None,
) -> tuple[SpectralAxis, list[str]]:
    """Interpret FITS axis number `axis`, returning it with notes on what had to be assumed.

    The keyword arguments replace what the header says; `skysift.read_cube` describes them.
    """
    notes: list[str] = []
    name, _, suffix = str(header[f"CTYPE{axis}"]).strip().upper().partition("-")
    suffix = suffix.strip("-")
    ctype = _standard_type(header, name, suffix, convention, notes)

    scale = _number(header, f"CDELT{axis}")
    rotation = _number(
        header, f"PC{axis}_{axis}", f"PC{axis:02}_{axis:02}", f"PC{axis:03}{axis:03}"
    )
    step = _number(header, f"CD{axis}_{axis}") if rotation is None else None
    if not step and scale:
        step = scale * (1.0 if rotation is None else rotation)
    reference = _number(header, f"CRVAL{axis}")
    if not step or reference is None:
        raise InputError(
            f"The spectral axis needs a number in CRVAL{axis} and a non-zero CDELT{axis}; "
            f"the header has {header.get(f'CRVAL{axis}')!r} and {header.get(f'CDELT{axis}')!r}."
        )

    written = spectral_unit or str(header.get(f"CUNIT{axis}") or "").strip()
    unit = _KINDS[ctype[:4]][2]
    if written:
        unit = _parse_unit(written, unit, name)
    else:
        _refuse_unlikely_default(ctype, reference, step, axis)
        notes.append(f"No CUNIT{axis}: the spectral axis is taken to be in {unit}.")

    spectral = SpectralAxis(
        ctype=ctype,
        reference_channel=read_number(header, f"CRPIX{axis}", 0.0) - 1,
        reference=reference * unit,
        step=step * unit,
        rest_frequency=_rest_frequency(header, rest_frequency, notes),
        frame=_frame(header, axis, suffix, frame, notes),
    )
    return spectral, notes


def _number(header: fits.Header, *keys: str) -> float | None:
    """Return the first of these cards that holds a finite number, quoted or not."""
    for key in keys:
        try:
            value = float(header[key])
        except KeyError, TypeError, ValueError:
            continue
        if math.isfinite(value):
            return value
    return None


def _standard_type(
    header: fits.Header, name: str, suffix: str, convention: str | None, notes: list[str]
) -> str:
    """Translate the dialects of AIPS, MIRIAD, GIPSY and CLASS into a standard CTYPE."""
    conventions = {"RADI": "VRAD", "OPTI": "VOPT", "RELA": "VELO"}
    if convention is not None:
        if convention not in ("radio", "optical", "relativistic"):
            raise InputError(
                f"convention={convention!r} must be 'radio', 'optical' or 'relativistic'."
            )
        if name[:4] in ("FREQ", "WAVE"):
            raise InputError(f"convention= is for velocity axes, and this one is {name}.")
    if name[:4] == "FELO":
        name, suffix = "VOPT", "F2W"
    if convention is not None and conventions[convention[:4].upper()] != name:
        return conventions[convention[:4].upper()]
    if suffix in ("TAB", "GRI", "GRA"):
        raise InputError(f"{name}-{suffix} axes are not supported; regrid to even channels.")
    if _ALGORITHM.fullmatch(suffix):
        if suffix != "LOG" and not suffix[0] != suffix[2] == _SAMPLED[name[:4]]:
            raise InputError(f"{name}-{suffix} is not a spectral axis of the FITS standard.")
        return f"{name[:4]}-{suffix}"
    if name[:4] != "VELO" or convention is not None:
        return name[:4]

    # Before the standard, VELO stood for any velocity, and another card named the convention.
    stated = conventions.get(str(header.get("VELDEF", "")).upper()[:4])
    velref = _number(header, "VELREF") or 0
    if stated:
        return stated
    if velref >= 256:
        return "VRAD"
    if name == "VELO" and not suffix and ("SPECSYS" in header or not velref):
        return "VELO"
    if velref:
        return "VOPT"
    notes.append(
        "The header does not name its velocity convention: taken as radio, which AIPS, MIRIAD "
        "and CLASS mean by this axis type. Pass convention= if it is another."
    )
    return "VRAD"


def _parse_unit(written: u.UnitBase | str, expected: u.UnitBase, name: str) -> u.UnitBase:
    if isinstance(written, str):
        lower = written.lower()
        written = _UNIT_SPELLINGS.get(lower.replace(" ", ""), lower.replace("angs", "Angs"))
    unit = u.Unit(written, parse_strict="silent")
    if not unit.is_equivalent(expected):
        raise InputError(
            f"The {name} axis has the unit {str(written)!r}, which does not convert to "
            f"{expected}; pass spectral_unit=."
        )
    return unit


def _refuse_unlikely_default(ctype: str, reference: float, step: float, axis: int) -> None:
    """Stop where the standard's default unit would probably be wrong by 1,000 times or more."""
    if ctype[:4] in _DOPPLER and abs(step) < 30:
        raise InputError(
            f"CUNIT{axis} is missing, and channels {abs(step):g} wide may be in km/s or m/s; "
            "pass spectral_unit='km/s' or 'm/s'."
        )
    if ctype[:4] == "FREQ" and reference < 1e6:
        raise InputError(
            f"CUNIT{axis} is missing, and a frequency of {reference:g} is too low to be in Hz; "
            "pass spectral_unit='MHz' or 'GHz'."
        )


def _rest_frequency(
    header: fits.Header, given: u.Quantity | float | str | None, notes: list[str]
) -> u.Quantity | None:
    if given is not None:
        if isinstance(given, str) and given.upper().replace(" ", "") == "HI":
            return HI_FREQUENCY
        try:
            rest = u.Quantity(given).to(u.Hz, u.spectral())
        except TypeError, ValueError:
            rest = None
        if rest is None or not 0 < rest.value < np.inf:
            raise InputError(
                f"rest_frequency={given!r} must be 'HI' or have a unit, as in '115.271 GHz'."
            )
        return rest
    for key in ("RESTFRQ", "RESTFREQ", "FREQ0"):
        value = _number(header, key)
        if value is not None and 1e6 <= value < 1e30:
            return value * u.Hz
        if value:
            notes.append(f"{key} = {value:g} cannot be a rest frequency in Hz and is not used.")
    wavelength = _number(header, "RESTWAV")
    if wavelength is not None and 1e-20 < wavelength < 1e3:
        return (wavelength * u.m).to(u.Hz, u.spectral())
    notes.append(
        "No rest frequency, so the line is unknown and there are no H I masses. "
        "Pass rest_frequency='HI' for the 21 cm line, or such as '115.271 GHz'."
    )
    return None


def _frame(
    header: fits.Header, axis: int, suffix: str, given: str | None, notes: list[str]
) -> str | None:
    def known(text: object) -> str | None:
        text = str(text).strip().upper()
        return next((frame for start, frame in _FRAMES.items() if text.startswith(start)), None)

    if given is not None:
        if known(given) is None:
            choices = ", ".join(sorted(set(_FRAMES.values())))
            raise InputError(f"frame={given!r} must be one of {choices}.")
        return known(given)
    velref = int(_number(header, "VELREF") or 0) % 256
    candidates = [
        header.get("SPECSYS"),
        header.get(f"SPECSYS{axis}"),
        _VELREF_FRAMES[velref - 1] if 1 <= velref <= len(_VELREF_FRAMES) else None,
        # GIPSY's FREQ-OHEL names the frame of a reference velocity; frequencies are as observed.
        "TOPOCENT" if suffix in ("OHEL", "OLSR", "RHEL", "RLSR") else suffix,
        str(header.get("VELDEF", "")).partition("-")[2],
        "LSRK" if "VELO-LSR" in header else None,
    ]
    frame = next(filter(None, map(known, candidates)), None)
    if frame is None:
        notes.append(
            "No standard of rest: redshifts are treated as barycentric, which is right to "
            "30 km/s for observed or LSR values. Pass frame= to state it."
        )
    return frame
