"""Maps of the sky: reading them, their geometry, and streaming them tile by tile."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from astropy.wcs.utils import proj_plane_pixel_scales
from numpy.typing import DTypeLike

from .arrays import Box, new_array, slabs
from .blanks import MapValues, find_frame, find_stand_ins
from .errors import InputError
from .files import PathLike
from .fitsio import open_image
from .header import given_beam, read_beam, read_texts, read_unit, read_wcs
from .images import Image
from .tiling import Tile, run_pieces, tiles
from .units import counts_atoms

TILE_SIZE = 2048
_KEPT_CARDS = ("OBJECT", "TELESCOP", "INSTRUME", "SPECIES")
#: Marks products such as masks, whose wide areas of 0 are values.
ONLY_NAN_CARD: dict[str, Any] = {"NANBLANK": (True, "only NaN marks a blank")}


@dataclass(frozen=True, eq=False, repr=False)
class SkyMap(Image):
    """A map with axes ``(y, x)``. See `read_map`, or build one as ``SkyMap(array, wcs)``."""

    def __post_init__(self) -> None:
        if len(self.data.shape) != 2:
            raise InputError(f"A map has two axes; this array has shape {self.data.shape}.")
        data, unit = self.data, self.unit
        if isinstance(data, u.Quantity):
            data, unit = data.value, unit or data.unit
        if isinstance(data, np.ma.MaskedArray):
            data = np.where(data.mask, np.nan, data.data)
        if isinstance(data, np.ndarray) and (data.dtype == "f2" or not data.dtype.isnative):
            data = data.astype(np.result_type(data.dtype.newbyteorder("="), np.float32))
        if unit is not None and not isinstance(unit, u.UnitBase):
            unit, base, _ = read_unit(fits.Header(), unit)
            data = MapValues(np.asarray(data, float), {}, base) if base else data
        beam = None if self.beam is None else given_beam(self.beam)
        tidy = {"data": data, "wcs": _celestial(self.wcs), "unit": unit, "beam": beam}
        vars(self).update(tidy)

    @cached_property
    def pixel_size(self) -> u.Quantity | None:
        """The angular size of a pixel along ``(y, x)``."""
        return None if self.wcs is None else proj_plane_pixel_scales(self.wcs)[::-1] * u.deg

    @property
    def pixels_per_beam(self) -> np.ndarray | None:
        """The beam's mean FWHM in pixels along ``(y, x)``."""
        if self.beam is None or self.pixel_size is None:
            return None
        return (np.sqrt(self.beam.major * self.beam.minor) / self.pixel_size).to_value(u.one)

    @cached_property
    def period(self) -> int | None:
        """The columns in one turn of longitude if the map goes all the way round, else None."""
        turn = _turn(self.wcs)
        return round(turn) if turn and self.shape[1] >= round(turn) > 0 else None

    @property
    def unique_shape(self) -> tuple[int, int]:
        """The shape without the columns that repeat the sky past 360 degrees."""
        return self.shape[0], self.period or self.shape[1]

    def pixel_to_world(self, x: Any, y: Any) -> SkyCoord:
        """Return sky positions, also more than half a turn from the reference pixel."""
        if self.wcs is None:
            raise InputError("This map has no sky coordinates; give read_map(wcs=...) if known.")
        return self.wcs.pixel_to_world(self.within_turn(x), y)

    def within_turn(self, x: Any) -> Any:
        """Return the columns of the same places that lie nearest the reference pixel."""
        if self.wcs is not None and (turn := _turn(self.wcs)):
            return x - turn * np.round((np.add(x, 1) - self.wcs.wcs.crpix[0]) / turn)
        return x

    def world_to_pixel(self, position: SkyCoord) -> tuple[np.ndarray, np.ndarray]:
        """Return ``(x, y)``, choosing the turn of longitude that lies on the map."""
        if self.wcs is None:
            raise InputError("This map has no sky coordinates; give read_map(wcs=...) if known.")
        x, y = self.wcs.world_to_pixel(position)
        if turn := _turn(self.wcs):
            x = x - turn * np.round((x - (self.unique_shape[1] - 1) / 2) / turn)
        return x, y

    def tiles(self, size: int = TILE_SIZE, halo: int | tuple[int, int] = 0) -> list[Tile]:
        """Cover each place on the map once. Read the tiles with `block`."""
        return tiles(self.unique_shape, size, halo, periodic=(False, self.period is not None))

    def block(self, box: Box) -> np.ndarray:
        """Read a box, whose columns may run past the ends of a full-circle map."""
        rows, columns = box
        if self.period is None:
            return np.asarray(self.data[rows, columns])
        parts = []
        for turn in range(columns.start // self.period, (columns.stop - 1) // self.period + 1):
            start = max(columns.start - turn * self.period, 0)
            stop = min(columns.stop - turn * self.period, self.period)
            part = np.array(self.data[rows, start:stop])
            # A mosaic may hold a repeated place at either end, and leave the other blank.
            again = np.asarray(self.data[rows, start + self.period : stop + self.period])
            first = part[:, : again.shape[1]]
            np.copyto(first, again, where=np.isnan(first) if part.dtype.kind == "f" else first == 0)
            parts.append(part)
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def derived(self, data: Any, content: str, unit: u.UnitBase | None = None) -> SkyMap:
        """Return other values on the same grid; ``content`` says what they are."""
        kept: dict[str, str] = {
            key: self.facts[key] for key in ("coordinates", "longitude") if key in self.facts
        }
        facts = {"content": content, **kept}
        return replace(self, data=data, unit=unit, facts=facts, cards=self.cards | ONLY_NAN_CARD)

    def assemble(
        self,
        function: Callable[[Tile], np.ndarray],
        pieces: list[Tile],
        dtype: DTypeLike,
        *,
        label: str | None = None,
    ) -> Any:
        """Return the array on this grid whose tile cores are ``function(tile)``."""
        return self.assemble_with(partial(_alone, function), pieces, dtype, label=label)[0]

    def assemble_with(
        self,
        function: Callable[[Tile], tuple[np.ndarray, Any]],
        pieces: list[Tile],
        dtype: DTypeLike,
        *,
        label: str | None = None,
    ) -> tuple[Any, list[Any]]:
        """Like `assemble`, for a function that returns something more; those come as a list."""
        out, extras = new_array(self.shape, dtype), []
        results = run_pieces(function, pieces, label=label)
        for tile, (values, extra) in zip(pieces, results, strict=True):
            out[tile.core] = values
            extras.append(extra)
        self._repeat_past_seam(out)
        return out, extras

    def _repeat_past_seam(self, out: Any) -> None:
        """Fill the repeated columns of ``out`` from the first turn, keeping blanks blank."""
        period, width = self.unique_shape[1], self.shape[1]
        fill = np.nan if out.dtype.kind == "f" else 0
        for rows, columns in slabs((self.shape[0], min(width - period, period))):
            values = np.array(out[rows, columns])
            for start in range(columns.start, width, period):
                box = (rows, slice(start, min(start + values.shape[1], width)))
                blank = np.isnan(self.data[box])
                out[box] = np.where(blank, fill, values[:, : blank.shape[1]])

    def require_values(self) -> None:
        """Raise if every pixel is blank."""
        if not any(np.isfinite(self.data[box]).any() for box in slabs(self.shape, 2**18)):
            name = self.sources[0] if self.sources else "The map"
            raise InputError(f"{name} is all blank: no pixel has a value.")


def as_map(source: Any) -> SkyMap:
    """Return a map as it is, or the map of a path or an array."""
    if isinstance(source, SkyMap):
        return source
    if isinstance(source, str | os.PathLike):
        return read_map(source)
    return SkyMap(source.data if isinstance(source, Image) else np.asanyarray(source))


def _celestial(wcs: WCS | fits.Header | None) -> WCS | None:
    if isinstance(wcs, fits.Header):
        return read_wcs(wcs, [1, 2])[0]
    if wcs is not None and not (isinstance(wcs, WCS) and wcs.has_celestial):
        raise InputError("wcs= must be a FITS header, or an astropy WCS with two sky axes.")
    return wcs if wcs is None or wcs.naxis == 2 else wcs.celestial


def _alone(function: Callable[[Tile], np.ndarray], tile: Tile) -> tuple[np.ndarray, None]:
    return function(tile), None


def _turn(wcs: WCS | None) -> float | None:
    """Return the columns in 360 degrees, for a cylindrical projection with longitude along x."""
    if wcs is None or wcs.wcs.lng != 0 or wcs.wcs.ctype[0][5:8] not in ("CAR", "CEA", "MER"):
        return None
    matrix = wcs.pixel_scale_matrix
    return 360 / abs(matrix[0, 0]) if abs(matrix[1, 0]) < 1e-9 * abs(matrix[0, 0]) else None


def centre_reference(wcs: WCS, width: int) -> None:
    """Give coordinates to columns that lie over half a turn from the reference pixel."""
    turn, crpix = _turn(wcs), wcs.wcs.crpix[0]
    if turn is None or max(abs(crpix - 1), abs(width - crpix)) <= turn / 2:
        return
    if wcs.wcs.crval[1] == 0 and wcs.wcs.lonpole == 0:
        shift = (width + 1) / 2 - crpix
        wcs.wcs.crval[0] = (wcs.wcs.crval[0] + shift * wcs.pixel_scale_matrix[0, 0]) % 360
        wcs.wcs.crpix[0] += shift
    wcs.wcs.set()
    wcs.wcs.bounds_check(False, False)


def read_map(
    path: PathLike,
    *,
    hdu: int | str | None = None,
    beam: Any = None,
    unit: Any = None,
    blank: float | str | None = "auto",
    wcs: WCS | None = None,
) -> SkyMap:
    """Open a two-dimensional FITS image without loading it.

    Parameters
    ----------
    hdu : int or str, optional
        By default, the first image that is not named as errors, weights or a mask.
    beam : Quantity, str or radio_beam.Beam, optional
        Replaces the header's beam, for example ``"36 arcsec"``.
    unit : Unit or str, optional
        Replaces BUNIT. Logarithmic units such as ``"log(cm-2)"`` are made linear.
    blank : float, "auto" or None
        A value that marks blanks besides NaN. ``"auto"`` takes 0, -1, -99, -999, -9999 or -32768
        for one if it fills whole areas, and blanks a thin frame that ends in a sharp step.
    wcs : astropy.wcs.WCS, optional
        Replaces the header's sky coordinates.
    """
    pixels, header = open_image(path, hdu)
    axes = [axis for axis, size in enumerate(pixels.shape) if size > 1]
    if len(axes) != 2:
        size = " x ".join(str(count) for count in reversed(pixels.shape))
        advice = "a cube, not a map; integrate it first" if len(axes) > 2 else "not a 2D map"
        raise InputError(f"{pixels.path} has {size} pixels: it is {advice}.")
    stored = pixels.arranged(axes)
    facts = {"file": f"{pixels.path} (HDU {pixels.hdu})", "coordinates": "given"}
    if wcs is None:
        wcs, facts["coordinates"] = read_wcs(header, [pixels.ndim - axis for axis in axes[::-1]])
    if (wcs := _celestial(wcs)) is not None:
        wcs = wcs.deepcopy()
        centre_reference(wcs, stored.shape[1])
    cards = read_texts(header, _KEPT_CARDS)
    if counts_atoms(str(unit or header.get("BUNIT"))):
        cards["SPECIES"] = "H"
    unit, base, facts["unit"] = read_unit(header, unit)
    beam, facts["beam"] = read_beam(header, beam, pixels.beams)
    if blank == "auto":
        stand_ins = {} if header.get("NANBLANK") else find_stand_ins(stored)
    elif isinstance(blank, str):
        raise InputError(f"blank={blank!r} must be a number, 'auto' or None.")
    else:
        stand_ins = {} if blank is None else {float(blank): False}
    facts["blanks"] = " and ".join(["NaN", *(f"{value:g}" for value in stand_ins)])
    if stand_ins and blank == "auto":
        facts["blanks"] += " (it fills whole areas; give blank=None if it is a real value)"
    inside = None
    if blank == "auto" and not header.get("NANBLANK"):
        inside = find_frame(MapValues(stored, stand_ins, None))
    if inside:
        facts["frame"] = "outer lines that end in a sharp step are blank; blank=None keeps them"
    data = MapValues(stored, stand_ins, base, inside)
    sky = SkyMap(data, wcs, unit, beam, facts=facts, cards=cards, sources=(pixels.path,))
    facts.update(describe_geometry(sky))
    return sky


def describe_geometry(sky: SkyMap) -> dict[str, str]:
    """Return the facts that follow from the WCS and the beam."""
    if sky.wcs is None or sky.pixel_size is None:
        return {}
    centre = sky.pixel_to_world((sky.shape[1] - 1) / 2, (sky.shape[0] - 1) / 2)
    facts = {"pixel": "{1:.4g} x {0:.4g} arcsec".format(*sky.pixel_size.to_value(u.arcsec))}
    if isinstance(centre, SkyCoord):
        facts["centre"] = f"{centre.to_string(precision=4)} deg ({centre.frame.name})"
    if sky.pixels_per_beam is not None:
        facts["sampling"] = f"{sky.pixels_per_beam.mean():.2f} pixels a beam"
    if sky.period:
        repeated = sky.shape[1] - sky.period
        facts["longitude"] = (
            f"wraps every {sky.period:,} columns; {repeated:,} repeat and count once"
        )
    return facts
