"""A line survey's tiles: reading them, and integrating cubes over a range of velocity."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from astropy import units as u
from astropy.io import fits

from ...arrays import Box, box_shape
from ...beams import common_beam, match_beam
from ...cubes import Cube, read_cube
from ...errors import InputError
from ...files import PathLike
from ...fitsio import open_image
from ...header import describe_beam, read_beam
from ...images import Image, Summarised
from ...maps import SkyMap, describe_geometry, read_map
from ...mosaics import mosaic
from .collapsing import collapse

COHRS_BEAM = "16.6 arcsec"
KMS = u.km / u.s


@dataclass(frozen=True, eq=False, repr=False)
class Survey(Summarised):
    """Tiles of one line, all cubes or all maps. See `read_survey`.

    Attributes
    ----------
    tiles : sequence of Cube or SkyMap
    velocity_range_kms : pair of float or None
        The part of the cubes' band that is used. None is all of it.
    """

    tiles: Sequence[Any]
    velocity_range_kms: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if not self.tiles:
            raise InputError("A survey needs at least one cube or map.")
        first = self.tiles[0]
        for tile in self.tiles:
            pair = f"{_name(first)} and {_name(tile)}"
            if isinstance(tile, Cube) != self.has_velocities:
                raise InputError(f"{pair} are a cube and a map; give only cubes or only maps.")
            if (tile.beam is None) != (first.beam is None):
                raise InputError(f"Only one of {pair} has a beam; give beam=.")
            if tile.wcs is None and len(self.tiles) > 1:
                raise InputError(f"{_name(tile)} has no sky coordinates, which a mosaic needs.")
        if self.has_velocities:
            self._check_bands()
        elif self.velocity_range_kms is not None:
            raise InputError(f"{_name(first)} is a map, so velocity_range_kms cannot be applied.")

    def _check_bands(self) -> None:
        low, high = self.band
        if not low < high:
            raise InputError(f"velocity_range_kms is empty: both of its ends are {low:g}.")
        for cube in self.tiles:
            if not channel_widths(cube, self.band).any():
                edges = channel_edges(cube)
                raise InputError(
                    f"velocity_range_kms=[{low:g}, {high:g}] misses {_name(cube)}, which covers "
                    f"{edges.min():.4g} to {edges.max():.4g} km/s."
                )
        if len(frames := {cube.spectral.frame for cube in self.tiles} - {None}) > 1:
            raise InputError(
                f"The cubes' velocities are in {' and '.join(sorted(frames))}; "
                "convert them to one standard of rest."
            )

    @property
    def has_velocities(self) -> bool:
        return isinstance(self.tiles[0], Cube)

    @property
    def band(self) -> tuple[float, float]:
        """The lowest and highest velocity that is asked for, in km/s."""
        ends = self.velocity_range_kms
        if ends is None:
            ends = [end for cube in self.tiles for end in channel_edges(cube)[[0, -1]]]
        return float(min(ends)), float(max(ends))

    def summary(self) -> dict[str, object]:
        count, kind = len(self.tiles), "cube" if self.has_velocities else "map"
        facts = {"tiles": f"1 {kind}" if count == 1 else f"{count} {kind}s; this is the first"}
        return facts | self.tiles[0].summary()

    def integrate(self) -> list[SkyMap]:
        """Return each cube's sum over the velocity range. Maps come back as they are.

        A channel counts by the part of it that is in the range. Blank voxels add nothing, and a
        pixel that has only those is blank.
        """
        if not self.has_velocities:
            return list(self.tiles)
        sums = collapse(_weighted_sum, self.tiles, self.channel_weights(), label="integrating")
        return [_integral_map(*pair) for pair in zip(self.tiles, sums, strict=True)]

    def channel_weights(self) -> list[np.ndarray]:
        """Return, for each cube, what its channels are multiplied by in the integral."""
        band, weights = self.band, []
        for cube in self.tiles:
            per_beam = cube.unit is not None and u.beam in cube.unit.bases
            scales = cube.beam_scales if per_beam and cube.beam_scales is not None else 1
            weights.append(channel_widths(cube, band) / scales)
        return weights

    def mosaic(self) -> SkyMap:
        """Return one map of the integrated tiles, at the coarsest of their beams."""
        maps = self.integrate()
        if len(maps) > 1 and maps[0].beam is not None:
            beam = common_beam([tile.beam for tile in maps])
            maps = [match_beam(tile, beam) for tile in maps]
        sky = maps[0] if len(maps) == 1 else mosaic(maps)
        sky.require_values()
        if not self.has_velocities:
            return sky
        edges = np.concatenate([channel_edges(cube) for cube in self.tiles]).clip(*self.band)
        low, high = float(edges.min()), float(edges.max())
        cards = {"VMIN": (low, "[km/s] integrated from"), "VMAX": (high, "[km/s] integrated to")}
        content = f"integrated from {low:.4g} to {high:.4g} km/s"
        return replace(sky, facts=sky.facts | {"content": content}, cards=sky.cards | cards)


def _name(tile: Image) -> str:
    return tile.sources[0].name if tile.sources else "a tile"


def grid_of(tile: Cube | SkyMap) -> SkyMap:
    """Return a map as it is, or an empty one with the grid and beam of a cube's integral."""
    if isinstance(tile, SkyMap):
        return tile
    unit = None if tile.unit is None else tile.unit * KMS
    return tile.sky_map(np.broadcast_to(np.float32(0), tile.shape[1:]), "grid", unit)


def channel_edges(cube: Cube) -> np.ndarray:
    """Return the channels' edges in km/s: in the cube's own convention, or else the radio one."""
    axis = cube.spectral
    if axis is None:
        raise InputError(f"{_name(cube)} has no velocity or frequency axis that can be read.")
    edges = np.arange(len(cube) + 1) - 0.5
    if axis.is_velocity:
        return axis.values(edges).to_value(KMS)
    if axis.rest_frequency is None:
        raise InputError(
            f"{_name(cube)} has no rest frequency, so no velocities; "
            "give rest_frequency=, such as '345.796 GHz'."
        )
    return axis.velocities(edges, "VRAD").to_value(KMS)


def channel_widths(cube: Cube, band: tuple[float, float]) -> np.ndarray:
    """Return how many km/s of each channel lie in ``band``."""
    return np.abs(np.diff(channel_edges(cube).clip(*band)))


def _weighted_sum(voxels: Any, weights: np.ndarray, box: Box) -> np.ndarray:
    first, last = np.flatnonzero(weights)[[0, -1]]
    total, seen = np.zeros(box_shape(box)), np.zeros(box_shape(box), bool)
    for start in range(first, last + 1, 8):
        channels = slice(start, min(start + 8, last + 1))
        block = voxels[channels, *box]
        valid = np.isfinite(block)
        part = np.tensordot(weights[channels].astype(np.float32), np.where(valid, block, 0), 1)
        total, seen = total + part, seen | valid.any(axis=0)
    return np.where(seen, total, np.nan)


def _integral_map(cube: Cube, data: Any) -> SkyMap:
    sky = cube.sky_map(data, "integrated intensity", grid_of(cube).unit)
    sky.facts["unit"] = str(sky.unit or "the cube's, which is unknown, times km/s; give unit=")
    sky.facts["beam"] = "unknown; give beam=" if sky.beam is None else describe_beam(sky.beam)
    sky.facts.update(describe_geometry(sky))
    return sky


def _is_cohrs(name: str, header: fits.Header) -> bool:
    """Know COHRS by its file names, or by its receiver and grid. Its headers have no beam."""
    cards = [str(header.get(key, "")).strip() for key in ("TELESCOP", "INSTRUME", "CTYPE1")]
    step = header.get("CDELT2")
    on_grid = isinstance(step, float) and abs(abs(step) * 3600 - 6) < 0.01
    return name.upper().startswith("COHRS_") or (on_grid and cards == ["JCMT", "HARP", "GLON-TAN"])


def read_survey(
    paths: PathLike | Sequence[PathLike],
    *,
    velocity_range_kms: Sequence[float] | None = None,
    hdu: int | str | None = None,
    beam: Any = None,
    unit: Any = None,
    blank: float | str | None = "auto",
    rest_frequency: u.Quantity | str | None = None,
    spectral_unit: u.UnitBase | str | None = None,
) -> Survey:
    """Open the cubes or the maps of one line without loading them.

    COHRS tiles get that survey's 16.6 arcsec beam. The options from ``hdu`` on are those of
    `skysift.read_cube`, and apply to every file.
    """
    tiles: list[Image] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        pixels, header = open_image(path, hdu)
        own = read_beam(header, beam, pixels.beams)[0]
        cohrs = own is None and _is_cohrs(pixels.path.name, header)
        options = {"hdu": hdu, "beam": COHRS_BEAM if cohrs else beam, "unit": unit, "blank": blank}
        tile: Image
        if sum(size > 1 for size in pixels.shape) > 2:
            tile = read_cube(
                path, rest_frequency=rest_frequency, spectral_unit=spectral_unit, **options
            )
        else:
            tile = read_map(path, **options)
        if cohrs:
            fact = f"{COHRS_BEAM} (none in the header; taken for COHRS, else give beam=)"
            tile = replace(tile, facts=tile.facts | {"beam": fact})
        tiles.append(tile)
    return Survey(tiles, velocity_range_kms)
