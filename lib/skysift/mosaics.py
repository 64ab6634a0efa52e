"""Joining overlapping tiles into one map, and moving a map to another grid, out of core."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from radio_beam import Beam

from .arrays import Box, intersect, within
from .covering import covering_grid
from .errors import InputError
from .header import describe_beam
from .maps import ONLY_NAN_CARD, SkyMap, as_map, describe_geometry
from .placement import Placement, covered_boxes, empty_grid, extent, place
from .resampling import AVERAGING_FWHM, average, interpolate
from .tiling import Tile, run_pieces
from .units import format_unit

BLOCK = 768
#: Beams whose axes differ by less than this share count as one.
BEAM_TOLERANCE = 0.02
#: Pixels that are this much larger are averaged over, unless they sample the beam.
COARSER = 1.1
#: Tiles reach this share of a pixel past their edges, so no line opens between abutting ones.
JOINT = 0.02


class Layout:
    """Tiles, and where they lie on a grid."""

    def __init__(self, tiles: list[SkyMap], grid: SkyMap) -> None:
        require_coordinates(tiles)
        if grid.wcs is None:
            raise InputError("The map that gives the grid has no sky coordinates.")
        self.tiles, self.wcs, self.grid = tiles, grid.wcs, empty_grid(grid.wcs, grid.shape)
        self.boxes = [
            (number, box) for number, t in enumerate(tiles) for box in covered_boxes(t, self.grid)
        ]

    def under(self, core: Box) -> Iterator[tuple[int, Box, Placement]]:
        """Yield each tile's index, and its place both within ``core`` and in the tile."""
        for number, box in self.boxes:
            if (part := intersect(box, core)) and (
                placement := place(self.tiles[number], self.grid, part, JOINT)
            ):
                yield number, within(part, core), placement


def listed(sources: Any) -> list[Any]:
    """Return a list of several paths or maps, or of one."""
    alone = isinstance(sources, str | os.PathLike | SkyMap | np.ndarray)
    return [sources] if alone else list(sources)


def as_maps(sources: Any) -> list[SkyMap]:
    """Return the maps of several paths or maps, or of one."""
    return [as_map(source) for source in listed(sources)]


def tile_name(tiles: list[SkyMap], number: int) -> str:
    """Return a tile's file name, or else its number from 1."""
    return tiles[number].sources[0].name if tiles[number].sources else f"tile {number + 1}"


def require_coordinates(tiles: list[SkyMap]) -> None:
    """Raise unless there are tiles, and all have sky coordinates."""
    if not tiles:
        raise InputError("No tiles were given.")
    for number, tile in enumerate(tiles):
        if tile.wcs is None:
            raise InputError(
                f"{tile_name(tiles, number)} has no sky coordinates, so it cannot be placed; "
                "give read_map(wcs=...) if they are known."
            )


def mosaic(
    tiles: Iterable[Any], *, like: SkyMap | None = None, level_reference: int | None = None
) -> SkyMap:
    """Join tiles in any frame and projection. Sky that none covers is NaN.

    Where tiles overlap they are averaged, each fading out towards its edges and blanks. The unit is
    the first tile's, and the beams must agree.

    Parameters
    ----------
    tiles : paths or maps
    like : SkyMap, optional
        Its grid is used. By default the grid holds every tile, with the finest of their pixels.
    level_reference : int, optional
        The index of a tile. The others are shifted by constants to agree with it in the overlaps.
    """
    maps = as_maps(tiles)
    require_coordinates(maps)
    if level_reference is not None and not 0 <= level_reference < len(maps):
        raise InputError(f"level_reference={level_reference} must be from 0 to {len(maps) - 1}.")
    beam, factors = _common_beam(maps), _unit_factors(maps)
    layout = Layout(maps, covering_grid(maps) if like is None else as_map(like))
    recipe, beam = _choose_recipe(layout, beam, factors)
    facts = {"content": f"mosaic of {len(maps)} tile{'s' * (len(maps) > 1)}"}
    pieces = layout.grid.tiles(max(int(BLOCK / max(_steps(layout).max(), 1)), 1))
    if level_reference is not None:
        recipe = replace(recipe, offsets=_match_levels(recipe, pieces, level_reference))
        facts["levels"] = (
            f"matched to {tile_name(maps, level_reference)}, by adding from "
            f"{recipe.offsets.min():.3g} to {recipe.offsets.max():.3g}"
        )
    dtype = np.result_type(np.float32, *(tile.data.dtype for tile in maps))
    data, areas = layout.grid.assemble_with(recipe.blend, pieces, dtype, label="regridding")
    facts["area"] = _check_areas(layout, np.sum(areas, axis=0), whole=like is None)
    return _describe(layout, data, beam, facts)


def regrid(sky: SkyMap, like: SkyMap) -> SkyMap:
    """Return ``sky`` on the grid of ``like``, with its flux kept. It does not match beams.

    Values are interpolated, and a unit per pixel is scaled by the pixels' areas. Larger pixels that
    would not sample the beam are averaged over; the beam that comes back is then the wider one.
    """
    sky = as_map(sky)
    moved = mosaic([sky], like=like)
    content = f"{sky.facts.get('content', 'map')}, regridded"
    return replace(moved, facts=moved.facts | {"content": content})


def footprint(tiles: Iterable[Any], like: SkyMap) -> SkyMap:
    """Return how many of the tiles have a value at each pixel of ``like``."""
    layout = Layout(as_maps(tiles), like)
    pieces = layout.grid.tiles(BLOCK)
    data = layout.grid.assemble(partial(_count_tiles, layout), pieces, np.uint8, label="footprint")
    return like.derived(data, "number of tiles")


def _count_tiles(layout: Layout, piece: Tile) -> np.ndarray:
    count = np.zeros([part.stop - part.start for part in piece.core], np.int32)
    for _, part, placement in layout.under(piece.core):
        box = placement.source_box()
        count[part] += placement.nearest(np.isfinite(placement.source.block(box)), box)
    return np.minimum(count, 255)


@dataclass(frozen=True)
class _Recipe:
    """How each tile's values become the mosaic's."""

    layout: Layout
    factors: np.ndarray
    offsets: np.ndarray
    averaged: bool
    pixel_power: float  # -1 for a unit per pixel

    def sample(self, number: int, placement: Placement) -> tuple[np.ndarray, np.ndarray]:
        if self.averaged:
            values, weights = average(placement)
        else:  # In a unit per pixel, a lone bright pixel is a point source.
            values, weights = interpolate(placement, keep_spikes=not self.pixel_power)
        if self.pixel_power:
            values = values * placement.areas**-self.pixel_power
        values = values * self.factors[number] + self.offsets[number]
        return np.where(weights > 0, values, 0), weights

    def blend(self, piece: Tile) -> tuple[np.ndarray, np.ndarray]:
        """Return a block of the mosaic, and how many pixels of each tile lie in it."""
        total, weight = np.zeros((2, *(part.stop - part.start for part in piece.core)))
        areas = np.zeros(len(self.factors))
        for number, part, placement in self.layout.under(piece.core):
            values, weights = self.sample(number, placement)
            total[part] += values * weights
            weight[part] += weights
            areas[number] += np.nansum(placement.areas, where=placement.inside)
        with np.errstate(invalid="ignore"):
            return total / weight, areas

    def differences(self, piece: Tile) -> list[tuple[int, int, float, int]]:
        """Return, for each pair of tiles in a block, their median difference and shared pixels."""
        if sum(intersect(box, piece.core) is not None for _, box in self.layout.boxes) < 2:
            return []
        found = [(n, p.box, *self.sample(n, p)) for n, _, p in self.layout.under(piece.core)]
        pairs = []
        for (a, box_a, values_a, weights_a), (
            b,
            box_b,
            values_b,
            weights_b,
        ) in itertools.combinations(found, 2):
            if shared := intersect(box_a, box_b):
                in_a, in_b = within(shared, box_a), within(shared, box_b)
                both = (weights_a[in_a] >= 1) & (weights_b[in_b] >= 1)
                if both.any():
                    step = np.median((values_a[in_a] - values_b[in_b])[both])
                    pairs.append((a, b, float(step), int(both.sum())))
        return pairs


def _match_levels(recipe: _Recipe, pieces: list[Tile], reference: int) -> np.ndarray:
    """Return the constants, 0 for ``reference``, that make the overlaps agree by least squares."""
    count = len(recipe.factors)
    normal, pull = np.zeros((count, count)), np.zeros(count)
    for pairs in run_pieces(recipe.differences, pieces, label="matching levels"):
        for a, b, step, pixels in pairs:
            normal[np.ix_([a, b], [a, b])] += pixels * np.array([[1, -1], [-1, 1]])
            pull[[a, b]] += pixels * step * np.array([-1, 1])
    free, offsets = np.arange(count) != reference, np.zeros(count)
    # Tiles that no overlap ties to the reference keep their mean level.
    offsets[free] = np.linalg.lstsq(normal[np.ix_(free, free)], pull[free])[0]
    return offsets


def _pixel(sky: SkyMap) -> u.Quantity:
    return u.Quantity(sky.pixel_size).max()


def _steps(layout: Layout) -> np.ndarray:
    """Return the size of the grid's pixels in those of each tile."""
    return np.array([float(_pixel(layout.grid) / _pixel(tile)) for tile in layout.tiles])


def _power(unit: u.UnitBase | None, base: u.UnitBase) -> float:
    return 0 if unit is None else dict(zip(unit.bases, unit.powers, strict=True)).get(base, 0)


def _choose_recipe(
    layout: Layout, beam: Beam | None, factors: np.ndarray
) -> tuple[_Recipe, Beam | None]:
    """Return how to resample, and the beam that results."""
    unit, steps, pixel = layout.tiles[0].unit, _steps(layout), _pixel(layout.grid)
    averaged = bool(steps.max() > COARSER and (beam is None or beam.minor < 2 * pixel))
    if averaged and beam is not None:
        wider = beam.convolve(Beam(AVERAGING_FWHM * pixel / min(steps.min(), 1)))
        factors, beam = factors * float(beam.sr / wider.sr) ** _power(unit, u.beam), wider
    return _Recipe(layout, factors, np.zeros(len(factors)), averaged, _power(unit, u.pix)), beam


def _unit_factors(tiles: list[SkyMap]) -> np.ndarray:
    """Return what turns each tile's values into the first tile's unit."""
    first = tiles[0].unit
    for number, tile in enumerate(tiles):
        unit = tile.unit
        if not (unit is first if unit is None or first is None else unit.is_equivalent(first)):
            units = ("no unit" if x is None else format_unit(x) for x in (first, unit))
            raise InputError(
                f"{tile_name(tiles, 0)} has {next(units)} and {tile_name(tiles, number)} has "
                f"{next(units)}; convert them to one unit, or give unit= if a header is wrong."
            )
    return np.array([1.0 if tile.unit is None else tile.unit.to(first) for tile in tiles])


def _common_beam(tiles: list[SkyMap]) -> Beam | None:
    first = tiles[0].beam
    for number, tile in enumerate(tiles):
        if not _same_beam(first, tile.beam):
            raise InputError(
                f"{tile_name(tiles, 0)} has {_beam_text(first)} and {tile_name(tiles, number)} has "
                f"{_beam_text(tile.beam)}; smooth them to one beam, or give beam= if a header is "
                "wrong."
            )
    return first


def _same_beam(first: Beam | None, second: Beam | None) -> bool:
    if first is None or second is None:
        return first is second

    def moments(beam: Beam) -> np.ndarray:
        major, minor = (float(axis / first.major) ** 2 for axis in (beam.major, beam.minor))
        return np.array([major + minor, (major - minor) * np.exp(2j * beam.pa.to_value(u.rad))])

    return bool(np.abs(moments(first) - moments(second)).max() < 4 * BEAM_TOLERANCE)


def _beam_text(beam: Beam | None) -> str:
    return "no beam" if beam is None else f"a beam of {describe_beam(beam)}"


def _check_areas(layout: Layout, arrived: np.ndarray, *, whole: bool) -> str:
    """Say how much of each tile lies on the grid. All must, if the grid was made for them."""
    tiles = layout.tiles
    if not arrived.any():
        raise InputError(f"{tile_name(tiles, 0)} lies outside the grid; check the coordinates.")
    shapes = np.array([tile.unique_shape for tile in tiles])
    shares = arrived / shapes.prod(axis=1)
    # Along each side, up to half a pixel of the grid is rounded in or out.
    slack = 0.005 + (_steps(layout)[:, None] / shapes).sum(axis=1)
    short = np.flatnonzero(shares < 1 - slack)
    if not short.size:
        return "every tile arrived whole"
    worst = short[shares[short].argmin()]
    loss = f"{shares[worst]:.1%} of {tile_name(tiles, worst)} lies on the grid"
    if whole and np.isfinite(extent(tiles[worst], layout.grid)).all():
        raise InputError(f"Only {loss}; give a grid that holds it with like=.")
    return loss + (f"; {len(short)} tiles lie partly off it" if len(short) > 1 else "")


def _describe(layout: Layout, data: Any, beam: Beam | None, facts: dict[str, str]) -> SkyMap:
    first, wcs = layout.tiles[0], layout.wcs
    facts["coordinates"] = ", ".join(wcs.wcs.ctype)
    facts["unit"] = "none" if first.unit is None else format_unit(first.unit)
    facts["beam"] = "none" if beam is None else describe_beam(beam)
    sources: dict[Path, None] = dict.fromkeys(p for tile in layout.tiles for p in tile.sources)
    cards = first.cards | ONLY_NAN_CARD
    sky = SkyMap(data, wcs, first.unit, beam, facts=facts, cards=cards, sources=tuple(sources))
    facts.update(describe_geometry(sky))
    return sky
