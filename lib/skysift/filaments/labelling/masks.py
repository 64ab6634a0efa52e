"""Masks of any size and grid, such as a catalogue's, joined on the grid of a map."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from astropy.wcs import WCS

from ...arrays import Box, intersect, new_array
from ...errors import InputError
from ...maps import SkyMap, as_map, read_map
from ...mosaics import BLOCK, listed
from ...placement import covered_boxes, empty_grid, place
from ...tiling import Tile, run_pieces
from ..segmentation import segment


def join_masks(sky: SkyMap, masks: Iterable[Any]) -> SkyMap:
    """Return 1 wherever one of ``masks`` is positive, and else 0.

    ``masks`` are paths or maps: one for each tile, one for each filament, or one for the whole.
    They are placed by their sky coordinates; one that has none must have the shape of ``sky``.
    """
    sky, masks = as_map(sky), listed(masks)
    grid, joined = empty_grid(sky.wcs, sky.shape), new_array(sky.shape, np.uint8)
    work = partial(_place_mask, grid, grid.tiles(BLOCK))
    missed = 0
    for parts in run_pieces(work, masks, label="placing masks", local=True):
        missed += not parts
        for box, marked in parts:
            if marked.any():
                joined[box] = joined[box] | marked
    if not (used := len(masks) - missed):
        raise InputError(f"No mask lies on the map ({len(masks)} given); check the coordinates.")
    result = sky.derived(joined, f"{used:,} mask{'s' * (used > 1)} joined")
    if missed:
        result.facts["left out"] = f"{missed:,} masks that lie off the map"
    return result


def hessian_mask(sky: SkyMap) -> SkyMap:
    """Return the filaments of the Hessian method, for a map that has no catalogue."""
    return segment(sky, model="hessian").mask


def _place_mask(grid: SkyMap, pieces: list[Tile], source: Any) -> list[tuple[Box, np.ndarray]]:
    mask = source if isinstance(source, SkyMap | np.ndarray) else read_map(source, blank=None)
    mask = as_map(mask)
    if mask.wcs is None or grid.wcs is None:
        if mask.shape != grid.shape:
            lacking = "it has" if mask.wcs is None else "the map has"
            raise InputError(
                f"{_name(mask)} cannot be placed: {lacking} no sky coordinates, and its shape "
                f"{mask.shape} is not the map's {grid.shape}."
            )
        mask = SkyMap(mask.data, grid.wcs, sources=mask.sources)
        return [(piece.core, _marked(mask, piece.core)) for piece in pieces]
    parts = []
    for covered in covered_boxes(mask, grid):
        for piece in pieces:
            if (box := intersect(covered, piece.core)) and (found := place(mask, grid, box)):
                under = found.source_box()
                parts.append((box, found.nearest(_marked(mask, under), under) > 0))
    return parts


def _marked(mask: SkyMap, box: Box) -> np.ndarray:
    values = mask.block(box)
    marked = values > 0
    if values.dtype.kind == "f":
        held = values[marked]
        if (odd := held[(abs(held - held.round()) > 1e-3) | (held > 2**53)]).size:
            raise InputError(
                f"{_name(mask)} is not a mask: it holds {odd[0]:.4g}, and a mask holds only 0, "
                "NaN and whole numbers."
            )
    return marked


def _name(mask: SkyMap) -> str:
    return str(mask.sources[0]) if mask.sources else "The array"


def check_box(box: Sequence[float]) -> tuple[float, float, float, float]:
    """Return a box as its first longitude, its width, and its lowest and highest latitude."""
    if len(box) != 4 or box[0] == box[1] or box[2] == box[3] or max(map(abs, box[2:])) > 90:
        raise InputError(
            f"{list(box)} is not a box; give [l_min, l_max, b_min, b_max] in Galactic degrees."
        )
    start, stop = box[:2]
    if start - stop > 180:
        stop += 360
    return min(start, stop), min(abs(stop - start), 360), min(box[2:]), max(box[2:])


def box_mask(sky: SkyMap, box: Sequence[float]) -> SkyMap:
    """Return a mask, for `join_masks`, of ``[l_min, l_max, b_min, b_max]`` in Galactic degrees.

    ``[359, 1, ...]`` and ``[-1, 1, ...]`` both cross longitude 0.
    """
    start, width, bottom, top = check_box(box)
    if sky.pixel_size is None:
        raise InputError("The map has no sky coordinates, so give regions as masks, not as boxes.")
    sides = np.array([width, top - bottom])
    counts = np.array([math.ceil(side / sky.pixel_size.min().value) for side in sides])
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.cdelt = ["GLON-CAR", "GLAT-CAR"], sides / counts
    wcs.wcs.crval = [(start + width / 2) % 360, 0]
    wcs.wcs.crpix = [(counts[0] + 1) / 2, 0.5 - bottom * counts[1] / sides[1]]
    return SkyMap(np.broadcast_to(np.uint8(1), counts[::-1]), wcs)
