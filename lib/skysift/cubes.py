"""Spectral cubes: reading them with axes (channel, y, x), whatever the file's order."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.wcs import WCS
from astropy.wcs.utils import proj_plane_pixel_area
from numpy.typing import ArrayLike

from .arrays import Box, LazyArray, box_shape
from .blanks import MapValues, find_stand_ins
from .errors import InputError
from .files import PathLike
from .fitsio import FitsArray, open_image
from .header import given_beam, make_header, read_beam, read_number, read_texts, read_unit, read_wcs
from .images import Image
from .maps import ONLY_NAN_CARD, SkyMap, describe_geometry
from .spectral import SpectralAxis, is_spectral, read_spectral_axis

_STOKES: dict[float, str] = {1: "I", 2: "Q", 3: "U", 4: "V"} | {
    -code: name for code, name in enumerate(("RR", "LL", "RL", "LR", "XX", "YY", "XY", "YX"), 1)
}


class Window(LazyArray):
    """A box of another array, which is read only when this one is."""

    def __init__(self, source: Any, box: Box) -> None:
        self.source, self.origin = source, [side.start for side in box]
        self.shape, self.dtype = box_shape(box), source.dtype

    def _read(self, box: Box) -> np.ndarray:
        moved = zip(box, self.origin, strict=True)
        block = self.source[tuple(slice(s.start + at, s.stop + at, s.step) for s, at in moved)]
        return block.copy() if isinstance(self.source, np.ndarray) else block


@dataclass(frozen=True, eq=False, repr=False)
class Cube(Image):
    """A cube with axes ``(channel, y, x)``. See `read_cube`, or use ``Cube(array, wcs, unit)``.

    Attributes
    ----------
    spectral : SpectralAxis or None
        The channels' coordinates in the file's own convention and unit. `wcs` has them in SI.
    beam_scales : numpy.ndarray or None
        Each channel's beam area over that of `beam`, if the file lists a beam for each.
    """

    spectral: SpectralAxis | None = field(default=None, kw_only=True)
    beam_scales: np.ndarray | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if len(self.data.shape) != 3:
            raise InputError(f"A cube has three axes; this array has shape {self.data.shape}.")
        values, unit = self.data, self.unit
        if isinstance(values, u.Quantity):
            values, unit = values.value, values.unit if unit is None else unit
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
        if not isinstance(unit, u.UnitBase | None):
            unit, base, _ = read_unit(fits.Header(), unit)
            values = MapValues(np.asarray(values, float), {}, base) if base else values
        object.__setattr__(self, "data", values)
        object.__setattr__(self, "unit", unit)
        if self.beam is not None:
            object.__setattr__(self, "beam", given_beam(self.beam))
        if self.wcs is not None:
            object.__setattr__(self, "wcs", _three_axes(self.wcs))
        if self.spectral is None and self.wcs is not None and self.wcs.wcs.spec == 2:
            object.__setattr__(self, "spectral", read_spectral_axis(self.wcs.to_header(), 3)[0])

    def __len__(self) -> int:
        return self.shape[0]

    @cached_property
    def celestial(self) -> WCS | None:
        """The WCS of one channel."""
        return self.wcs.sub([1, 2]) if self.wcs is not None and self.wcs.has_celestial else None

    @cached_property
    def beam_pixels(self) -> float | None:
        """The beam's area in pixels."""
        if self.beam is None or self.celestial is None:
            return None
        return float(self.beam.sr.to_value(u.deg**2) / proj_plane_pixel_area(self.celestial))

    def beam_areas(self, channels: ArrayLike) -> np.ndarray | None:
        """Return the beam's area in pixels in these channels."""
        if self.beam_pixels is None:
            return None
        scales = np.ones(1) if self.beam_scales is None else self.beam_scales
        places = np.asarray(channels, dtype=float)
        return self.beam_pixels * np.interp(places, np.arange(len(scales)), scales)

    def make_header(self) -> fits.Header:
        header = make_header(self.celestial, self.unit, self.beam)
        header.remove("WCSAXES", ignore_missing=True)
        header.update({} if self.spectral is None else self.spectral.cards(3))
        header.update(self.cards)
        return header

    def cutout(self, box: Box) -> Cube:
        """Return the part that three slices select, without reading it."""
        parts = [range(length)[side] for side, length in zip(box, self.shape, strict=False)]
        if len(box) != 3 or not all(isinstance(p, range) and p and p.step == 1 for p in parts):
            raise InputError(
                f"{box} must be three slices, without steps, that overlap a cube of {self.shape}."
            )
        box = tuple(slice(part.start, part.stop) for part in parts)
        wcs = None if self.wcs is None else self.wcs.deepcopy()
        if wcs is not None:
            wcs.wcs.crpix -= [side.start for side in box[::-1]]
        limits = ", ".join(f"{a} {p[0]}-{p[-1]}" for a, p in zip("zyx", parts, strict=True))
        kept = {key: text for key, text in self.facts.items() if key not in ("centre", "band")}
        return replace(
            self,
            data=Window(self.data, box),
            wcs=wcs,
            spectral=None if self.spectral is None else self.spectral.starting_at(box[0].start),
            beam_scales=None if self.beam_scales is None else self.beam_scales[box[0]],
            facts=kept | {"cut-out": limits},
        )

    def with_data(self, data: Any, unit: Any = ...) -> Cube:
        """Return other values on the same grid, in the same unit unless one is given."""
        if tuple(data.shape) != self.shape:
            raise InputError(f"An array of shape {data.shape} does not fit a cube of {self.shape}.")
        if unit is ...:
            return replace(self, data=data)
        facts = {key: text for key, text in self.facts.items() if key != "unit"}
        return replace(self, data=data, unit=unit, facts=facts)

    def label_cube(self, labels: Any) -> Cube:
        """Return source labels on the same grid."""
        facts = {"content": "source labels; 0 is no source"}
        return replace(self.with_data(labels, None), facts=facts, cards=self.cards | ONLY_NAN_CARD)

    def sky_map(self, data: Any, content: str, unit: u.UnitBase | None = None) -> SkyMap:
        """Return a map on the grid of the channels; ``content`` says what it shows."""
        grid = SkyMap(data, self.celestial, None, self.beam, cards=self.cards, sources=self.sources)
        return grid.derived(data, content, unit)

    def same_grid(self, other: Cube) -> bool:
        """Say whether the voxels coincide, as far as both cubes have comparable coordinates."""
        if self.shape != other.shape:
            return False
        z, y, x = (np.array([0, length - 1]) for length in self.shape)
        offsets = [np.zeros(2)]
        if self.celestial is not None and other.celestial is not None:
            world = other.celestial.pixel_to_world_values(x, y)
            offsets += list(np.subtract(self.celestial.world_to_pixel_values(*world), (x, y)))
        ours, theirs = self.spectral, other.spectral
        if ours is not None and theirs is not None:
            if ours.kind == theirs.kind:
                offsets.append(((ours.values(z) - theirs.values(z)) / ours.step).to_value(u.one))
            # Programs convert between kinds of axis only roughly, but they keep the direction.
            elif (ours.rest_widths(0) * theirs.rest_widths(0)).value < 0:
                return False
        return not (np.abs(offsets) > 0.5).any()


def read_cube(
    path: PathLike,
    *,
    hdu: int | str | None = None,
    beam: Any = None,
    unit: Any = None,
    blank: float | str | None = "auto",
    stokes: str | None = None,
    rest_frequency: u.Quantity | str | None = None,
    spectral_unit: u.UnitBase | str | None = None,
    convention: str | None = None,
    frame: str | None = None,
) -> Cube:
    """Open a FITS cube without loading it. Its repr lists what was read and what was assumed.

    Parameters
    ----------
    hdu, beam, unit
        As for `read_map`.
    blank : float, "auto" or None
        A value that marks blanks besides NaN. ``"auto"`` takes 0, -1, -99, -999, -9999 or -32768
        for one if it fills whole areas of a cube that holds noise.
    stokes : str, optional
        The plane to read where the file has several. The default is I.
    rest_frequency : Quantity or str, optional
        For example ``"HI"`` or ``"115.271 GHz"``.
    spectral_unit : Unit or str, optional
        Replaces the spectral axis's CUNIT.
    convention : {"radio", "optical", "relativistic"}, optional
        What the velocities of a velocity axis mean.
    frame : str, optional
        The standard of rest, such as ``"BARYCENT"`` or ``"LSRK"``.
    """
    spectral = {"rest_frequency": rest_frequency, "convention": convention, "frame": frame}
    pixels, header = open_image(path, hdu)
    return _cube_of_image(
        pixels, header, blank, stokes, unit, beam, spectral_unit=spectral_unit, **spectral
    )


def _cube_of_image(
    pixels: FitsArray,
    header: fits.Header,
    blank: float | str | None = None,
    stokes: str | None = None,
    unit: Any = None,
    beam: Any = None,
    **spectral_options: Any,
) -> Cube:
    axes, stokes_axis = _cube_axes(header, pixels.shape, str(pixels.path))
    facts = {"file": f"{pixels.path} (HDU {pixels.hdu})"}
    data: LazyArray = pixels
    table = pixels.beams
    if stokes_axis is not None:
        index, facts["Stokes"] = _stokes_plane(header, stokes_axis, stokes)
        box = [slice(0, length) for length in pixels.shape]
        box[-stokes_axis] = slice(index, index + 1)
        data = Window(pixels, tuple(box)) if index else pixels
    data = data.arranged([pixels.ndim - axis for axis in axes[::-1]])
    cube = make_cube(
        data,
        header,
        axes=axes,
        facts=facts,
        beam=beam,
        beam_table=table,
        unit=unit,
        **spectral_options,
    )

    if blank == "auto":
        stand_ins = [] if header.get("NANBLANK") else _find_stand_ins(data)
    else:
        stand_ins = [] if blank is None else [_blank_value(blank)]
    cube.facts["blanks"] = " and ".join(["NaN", *(f"{value:g}" for value in stand_ins)])
    if stand_ins and blank == "auto":
        cube.facts["blanks"] += " (it fills whole areas; give blank=None if it is a real value)"
    base = read_unit(header, unit)[1]
    if stand_ins or base:
        data = MapValues(data, dict.fromkeys(stand_ins, False), base)
    return replace(cube, data=data, sources=(pixels.path,))


def read_companion(path: PathLike, cube: Cube) -> Cube:
    """Open a mask, noise or gain cube that belongs to `cube`. Its zeros are values.

    One that copies the cube's channel step has the cube's spectral unit, which may be an override.
    """
    pixels, header = open_image(path)
    axis = _cube_axes(header, pixels.shape, str(pixels.path))[0][2]
    steps = [header.get(f"CDELT{axis}"), header.get(f"CD{axis}_{axis}")]
    own = cube.spectral
    unit = own.unit if own is not None and own.step.value in steps else None
    return _cube_of_image(pixels, header, spectral_unit=unit)


def make_cube(
    data: Any,
    header: fits.Header,
    *,
    facts: dict[str, str],
    axes: tuple[int, ...] = (1, 2, 3),
    beam: Any = None,
    beam_table: np.ndarray | None = None,
    unit: Any = None,
    **spectral_options: Any,
) -> Cube:
    """Join (channel, y, x) data to the header whose FITS ``axes`` are its x, y and channel."""
    facts = dict(facts)
    celestial, facts["coordinates"] = read_wcs(_sky_header(header, axes[2]), list(axes[:2]))
    unit, _, facts["unit"] = read_unit(header, unit)
    beam, facts["beam"] = read_beam(header, beam, beam_table)
    facts |= describe_geometry(SkyMap(np.broadcast_to(0, data.shape[1:]), celestial, unit, beam))
    if str(header.get("CELLSCAL", "")).strip() == "1/F":
        facts["cell scaling"] = "1/F in the header; every channel is given the stated pixel size"

    spectral = None
    written = str(header.get(f"CTYPE{axes[2]}", "")).strip()
    if is_spectral(written):
        spectral, notes = read_spectral_axis(header, axes[2], **spectral_options)
        spectral.check(data.shape[0])
        facts |= _describe_spectral(spectral, written, data.shape[0])
        facts |= {"assumed": " ".join(notes)} if notes else {}
    else:
        facts["spectral axis"] = f"CTYPE{axes[2]} = {written!r} is not known: it is in channels"

    scales = None
    if beam is not None and beam_table is not None and "BEAMS" in facts["beam"]:
        scales = _beam_scales(beam_table, beam, data.shape[0])
    cards = read_texts(header, ("OBJECT", "TELESCOP", "INSTRUME"))
    wcs = _join(celestial, spectral)
    return Cube(
        data, wcs, unit, beam, facts=facts, cards=cards, spectral=spectral, beam_scales=scales
    )


def _blank_value(blank: float | str) -> float:
    try:
        return float(blank)
    except TypeError, ValueError:
        raise InputError(f"blank={blank!r} must be a number, 'auto' or None.") from None


def _three_axes(wcs: Any) -> WCS | None:
    """Return the x, y and channel axes of a WCS that may have a Stokes axis, or only the sky's."""
    if not isinstance(wcs, WCS):
        raise InputError(f"A cube's wcs must be an astropy WCS, not {type(wcs).__name__}.")
    if wcs.wcs.spec in (0, 1) or max(wcs.wcs.lng, wcs.wcs.lat) > 1:
        raise InputError(
            "A cube's array is (channel, y, x), so its WCS must start with the two sky axes, "
            f"not {', '.join(wcs.wcs.ctype)}; read_cube reorders a file's axes."
        )
    if wcs.naxis == 3:
        return wcs
    if wcs.wcs.spec > 1:
        return wcs.sub([1, 2, wcs.wcs.spec + 1])
    return _join(wcs.sub([1, 2]) if wcs.has_celestial else None, None)


def _cube_axes(
    header: fits.Header, shape: tuple[int, ...], name: str
) -> tuple[tuple[int, ...], int | None]:
    """Return the FITS numbers of the x, y and channel axes, and that of the Stokes axis."""
    lengths = dict(enumerate(shape[::-1], 1))
    kinds = {axis: str(header.get(f"CTYPE{axis}", "")).strip().upper() for axis in lengths}
    stokes = next((axis for axis, kind in kinds.items() if kind.startswith("STOKES")), None)
    axes = [axis for axis, length in lengths.items() if length > 1 and axis != stokes]
    if len(axes) != 3:
        size = " x ".join(map(str, lengths.values()))
        kind = "a map, not a cube; use read_map" if len(axes) == 2 else "not a cube of three axes"
        raise InputError(f"{name} has {size} pixels: it is {kind}.")

    def place(axis: int) -> int:
        kind = kinds[axis][:4].rstrip("-")
        if kind == "RA" or kind[1:] == "LON":
            return 0
        return 1 if kind == "DEC" or kind[1:] == "LAT" else 3 if is_spectral(kind) else 2

    return tuple(sorted(axes, key=place)), stokes


def _stokes_plane(header: fits.Header, axis: int, wanted: str | None) -> tuple[int, str]:
    length, crpix, crval, step = (
        read_number(header, f"{key}{axis}", 1) for key in ("NAXIS", "CRPIX", "CRVAL", "CDELT")
    )
    codes = [round(crval + (pixel + 1 - crpix) * step, 0) for pixel in range(int(length))]
    names = [_STOKES.get(code, f"{code:g}") for code in codes]
    name = names[0] if wanted is None and len(names) == 1 else str(wanted or "I").upper()
    if name not in names:
        raise InputError(
            f"The cube has no Stokes {name}; pass stokes= as one of {', '.join(names)}."
        )
    return names.index(name), name + (f", of {', '.join(names)}" if len(names) > 1 else "")


def _sky_header(header: fits.Header, axis: int) -> fits.Header:
    """Hide the spectral cards from wcslib, which refuses some dialects and misreads others."""
    header = header.copy()
    for key in (f"CTYPE{axis}", f"CUNIT{axis}", "RESTFRQ", "RESTFREQ", "RESTWAV", "SPECSYS"):
        header.remove(key, ignore_missing=True, remove_all=True)
    for key in ("VELREF", f"CRVAL{axis}", f"CDELT{axis}", f"CRPIX{axis}"):
        header.remove(key, ignore_missing=True, remove_all=True)
    return header


def _join(celestial: WCS | None, spectral: SpectralAxis | None) -> WCS | None:
    if celestial is None and spectral is None:
        return None
    header = make_header(celestial, None, None)
    header["WCSAXES"] = 3
    if spectral is not None:
        header.update(spectral.cards(3))
        if spectral.rest_frequency is None and spectral.is_velocity:
            header["CTYPE3"] = spectral.kind  # wcslib refuses VOPT-F2W without a line.
    with warnings.catch_warnings(action="ignore"):
        wcs = WCS(header)
    wcs.wcs.set()
    return wcs


def _describe_spectral(spectral: SpectralAxis, written: str, channels: int) -> dict[str, str]:
    shown = u.km / u.s if spectral.is_velocity else u.MHz if spectral.kind == "FREQ" else u.cm
    first, last = spectral.values([0, channels - 1]).to_value(shown)
    speed = abs(spectral.rest_widths((channels - 1) / 2))
    band = f"{first:.7g} to {last:.7g} {shown}, in channels of {speed:.3g}"
    if not spectral.is_velocity and spectral.rest_frequency is not None:
        band += "; cz = {:.0f} to {:.0f} km / s".format(
            *spectral.velocities([0, channels - 1]).value
        )
    rest = spectral.rest_frequency
    line = "H I" if spectral.is_hi else "not H I, so no H I masses"
    return {
        "spectral axis": f"{spectral.description} ({written}) in {spectral.unit}",
        "band": band,
        "standard of rest": spectral.frame or "unknown",
        "rest frequency": "unknown" if rest is None else f"{rest.to(u.MHz):.4f} ({line})",
    }


def _beam_scales(table: np.ndarray, beam: Any, channels: int) -> np.ndarray | None:
    """Return each channel's beam area over the typical one's; flagged channels get 1."""
    if len(table) % channels:
        return None
    areas = table[:channels, 0] * table[:channels, 1]
    scales = areas / (beam.major * beam.minor).to_value(u.deg**2)
    return np.where(scales > 1e-3, scales, 1.0)


def _find_stand_ins(data: Any) -> list[float]:
    """Look for stand-in blanks in a few channels, and for channels of zeros along one row.

    Masks and noiseless models are left alone: their zeros are values.
    """
    if data.dtype.kind != "f":
        return []
    depth, height, width = data.shape
    planes = data[depth // 6 :: max(depth // 3, 1), :: max(height * width // 2**19, 1)]
    planes = planes.reshape(-1, width)
    found = {value for value, is_level in find_stand_ins(planes).items() if not is_level}
    if (data[:, height // 2] == 0).all(axis=1).any() and width >= 8:
        found.add(0.0)
    if not found:
        return []
    values = planes[np.isfinite(planes) & ~np.isin(planes, list(found))]
    return sorted(found) if np.count_nonzero(values < 0) > 0.05 * values.size else []
