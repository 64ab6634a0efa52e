"""Bringing the CO and the dust to one beam and one grid."""

from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u
from radio_beam import Beam

from ...beams import check_reach, common_beam, match_beam
from ...errors import InputError
from ...header import given_beam
from ...maps import SkyMap, centre_reference
from ...mosaics import regrid
from ...placement import covered_boxes, empty_grid, extent
from ..masses import Distances, column_per_value
from ..sampling import ACCEPTED, PIXELS_PER_BEAM
from .surveys import Survey, grid_of

HIGAL_BEAM = Beam(36 * u.arcsec)
#: Data this many times sharper than Hi-GAL, such as an interferometer's, keep their own beam.
_MUCH_SHARPER = 4
#: The dust's pixels are used if a beam spans no more of them than this.
_FINEST_SAMPLING = 8
#: Nor are they used if their projection makes the CO's box this many times its area.
_MOST_STRETCHED = 8


def check_inputs(
    survey: Survey,
    dust: SkyMap | None = None,
    *,
    beam: Any = None,
    distance: Any = None,
    conversion_factor: Any = None,
) -> None:
    """Raise now, not after reading the whole survey, if these cannot be used together."""
    grids = [grid_of(tile) for tile in survey.tiles]
    column_per_value(grids[0], conversion_factor)
    if distance is not None:
        Distances(distance, grids[0])
    if beam is not None:
        for sky in grids + ([] if dust is None or dust.beam is None else [dust]):
            check_reach(sky, given_beam(beam))
    if dust is not None:
        _require_overlap(grids, dust)
        dust.require_values()


def _require_overlap(grids: list[SkyMap], dust: SkyMap) -> None:
    if grids[0].wcs is None or dust.wcs is None:
        which = "dust map" if dust.wcs is None else "CO"
        raise InputError(f"The {which} has no sky coordinates, which the comparison needs.")
    if not any(covered_boxes(grid, dust) for grid in grids):
        here, there = (
            sky.pixel_to_world(*np.divide(sky.shape[::-1], 2)).galactic.to_string(precision=2)
            for sky in (grids[0], dust)
        )
        raise InputError(f"The CO, at l, b = {here}, misses the dust map, centred at {there}.")


def to_common_grid(
    co: SkyMap, dust: SkyMap | None = None, *, beam: Any = None
) -> tuple[SkyMap, SkyMap | None]:
    """Return the CO and the dust, smoothed to one beam and then put on a grid that holds the CO.

    The grid has the dust's pixels, unless they are far finer than the beam or the CO reaches too
    far from their projection's centre. Otherwise it has the CO's, made larger if they oversample
    the beam: 11.5 arcsec for a beam of 36. A map whose beam is unknown is not smoothed.

    Parameters
    ----------
    beam : Quantity or str, optional
        By default the coarser of the two beams. Where the dust's is not known, Hi-GAL's 36 arcsec
        stands in for it, except for CO sharper than 9 arcsec.
    """
    if dust is not None:
        _require_overlap([co], dust)
    target = _target_beam(co, dust) if beam is None else given_beam(beam)
    if target is None:
        missing = "beam" if co.beam is None else "wcs"
        co = replace(co, facts=co.facts | {"beam": f"not matched: that needs the CO's {missing}="})
    else:
        co = match_beam(co, target)
    grid = None if dust is None else _on_dust_pixels(co, dust)
    grid = _on_own_pixels(co) if grid is None else grid
    if dust is not None:
        if dust.beam is None:
            dust = replace(dust, facts=dust.facts | {"beam": "unknown, so it is not matched"})
        elif target is not None:
            dust = match_beam(dust, target)
        dust = _moved(dust, grid)
    return co if grid is co else _moved(co, grid), dust


def _moved(sky: SkyMap, grid: SkyMap) -> SkyMap:
    """Regrid, keeping what is known of the beam's history."""
    moved = regrid(sky, grid)
    if moved.beam is sky.beam and "beam" in sky.facts:
        moved.facts["beam"] = sky.facts["beam"]
    return moved


def _target_beam(co: SkyMap, dust: SkyMap | None) -> Beam | None:
    if co.beam is None or co.wcs is None:
        return None
    if dust is not None and dust.beam is not None:
        return common_beam([dust.beam, co.beam])
    if co.beam.major * _MUCH_SHARPER < HIGAL_BEAM.major:
        return co.beam
    return common_beam([HIGAL_BEAM, co.beam])


def _on_own_pixels(co: SkyMap) -> SkyMap:
    sampling = co.pixels_per_beam
    if co.wcs is None or sampling is None or sampling.min() <= ACCEPTED[1]:
        return co
    step = sampling[::-1] / PIXELS_PER_BEAM
    if co.period:
        step[0] = co.period / round(co.period / step[0])
    wcs, matrix = co.wcs.deepcopy(), co.wcs.pixel_scale_matrix * step
    sizes = np.hypot(*matrix.T) * np.where(matrix.diagonal() < 0, -1, 1)
    del wcs.wcs.cd
    wcs.wcs.pc, wcs.wcs.cdelt = matrix / sizes[:, None], sizes
    wcs.wcs.crpix = (wcs.wcs.crpix - 0.5) / step + 0.5
    width, height = np.maximum(np.round(co.unique_shape[::-1] / step), 1).astype(int).tolist()
    return empty_grid(wcs, (height, width))


def _on_dust_pixels(co: SkyMap, dust: SkyMap) -> SkyMap | None:
    """Return the dust's grid, cut or continued to the box that holds the CO, if that suits."""
    rows, columns = limits = extent(co, dust)
    ratio = float((u.Quantity(co.pixel_size) / dust.pixel_size).prod())
    sampling = PIXELS_PER_BEAM if co.pixels_per_beam is None else co.pixels_per_beam.mean()
    fits = np.diff(limits).prod() <= _MOST_STRETCHED * ratio * np.prod(co.unique_shape)
    if dust.wcs is None or sampling * np.sqrt(ratio) > _FINEST_SAMPLING or not fits:
        return None
    low = np.ceil([columns[0], rows[0]])
    width, height = np.maximum(np.floor([columns[1], rows[1]]) - low + 1, 1).astype(int).tolist()
    wcs, middle = dust.wcs.deepcopy(), columns.mean()
    low[0] += dust.within_turn(middle) - middle
    wcs.wcs.crpix -= low
    centre_reference(wcs, width)
    return empty_grid(wcs, (height, min(width, dust.period or width)))
