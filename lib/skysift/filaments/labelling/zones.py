"""Which tile's background threshold holds where, and which pixels get no label at all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...errors import InputError
from ...images import Summarised
from ...maps import SkyMap, as_map
from ...mosaics import BLOCK, Layout, as_maps, listed, tile_name
from ...tiling import Tile
from ..filters import over_windows
from .masks import box_mask, join_masks

#: Blanks make an edge where they fill a square this wide; smaller holes do not.
HOLE = 5
#: A map without tiles is cut into strips about this many pixels wide, as Hi-GAL's 37 mosaics are.
STRIP = 3046


@dataclass(frozen=True, eq=False, repr=False)
class Zones(Summarised):
    """``ids`` numbers the zones from 1, in the order of ``names``. It is 0 on what is excluded."""

    ids: SkyMap
    names: list[str]

    def summary(self) -> dict[str, object]:
        return {"zones": len(self.names), "excluded": self.ids.facts.get("excluded", "nothing")}


def find_zones(
    sky: SkyMap,
    tiles: Iterable[Any] = (),
    *,
    edge: int = 8,
    exclude_overlaps: bool = False,
    exclude_masks: Iterable[Any] = (),
    exclude_boxes: Iterable[Sequence[float]] = (),
) -> Zones:
    """Give each pixel to the tile that covers it and whose centre is nearest.

    Without ``tiles`` the zones are strips along x.

    Parameters
    ----------
    edge : int
        Pixels this near an edge of the map or of any tile are excluded.
    exclude_overlaps : bool
        Whether to exclude what two tiles cover.
    exclude_masks, exclude_boxes
        Noisy regions, as `join_masks` and `box_mask` take them.
    """
    if not 0 <= edge <= BLOCK:
        raise InputError(f"edge={edge} must be from 0 to {BLOCK} pixels.")
    sky, maps = as_map(sky), as_maps(tiles)
    sky.require_values()
    regions = [*listed(exclude_masks), *(box_mask(sky, box) for box in exclude_boxes)]
    noisy = join_masks(sky, regions) if regions else None
    if maps:
        names = [tile_name(maps, number) for number in range(len(maps))]
        owners = partial(_tile_owners, Layout(maps, sky), edge, exclude_overlaps)
    elif exclude_overlaps:
        raise InputError("exclude_overlaps needs the tiles of the mosaic; give tile_paths too.")
    else:
        count = max(round(sky.unique_shape[1] / STRIP), 1)
        names = [f"strip {number + 1}" for number in range(count)]
        owners = partial(_strip_owners, count, sky.unique_shape[1])
    work = partial(_zone_tile, sky, owners, noisy, edge)
    pieces = sky.tiles(BLOCK, halo=edge + HOLE)
    data, counts = sky.assemble_with(work, pieces, np.int16, label="finding edges")
    kept, valid = np.sum(counts, axis=0)
    if not kept:
        raise InputError("Every pixel is excluded; narrow the edge or the excluded regions.")
    ids = sky.derived(data, "zone of each background threshold; 0 is excluded")
    ids.facts["excluded"] = f"{1 - kept / valid:.1%} of the map"
    return Zones(ids, names)


def _zone_tile(
    sky: SkyMap, owners: Any, noisy: SkyMap | None, edge: int, piece: Tile
) -> tuple[np.ndarray, tuple]:
    valid = np.isfinite(sky.block(piece.outer))
    kept = (valid & ~_near_edge(valid, edge))[piece.inner]
    if noisy is not None:
        kept &= noisy.block(piece.core) == 0
    ids = kept * (owners(piece) if kept.any() else 0)
    return ids, (np.count_nonzero(ids), np.count_nonzero(valid[piece.inner]))


def _near_edge(valid: np.ndarray, edge: int) -> np.ndarray:
    """Return what lies within ``edge`` pixels of a blank area, or of the block's outside."""
    blank = np.pad(~valid, edge + HOLE - 1, constant_values=True)
    solid = over_windows(np.logical_and, blank, (HOLE, HOLE))
    return over_windows(np.logical_or, solid, (HOLE + 2 * edge, HOLE + 2 * edge))


def _strip_owners(count: int, width: int, piece: Tile) -> np.ndarray:
    return np.arange(piece.core[1].start, piece.core[1].stop) * count // width + 1


def _tile_owners(layout: Layout, edge: int, exclude_overlaps: bool, piece: Tile) -> np.ndarray:
    shape = [part.stop - part.start for part in piece.core]
    ids, nearest = np.zeros(shape, np.int16), np.full(shape, np.inf)
    excluded = np.zeros(shape, bool)
    for number, part, placement in layout.under(piece.core):
        box = placement.source_box(edge + HOLE)
        valid = np.isfinite(placement.source.block(box))
        state = placement.nearest(valid * (1 + _near_edge(valid, edge).view(np.uint8)), box)
        excluded[part] |= (state == 2) | (exclude_overlaps & (state > 0) & (ids[part] > 0))
        (y, x), (height, width) = placement.positions, placement.source.shape
        distance = (y - (height - 1) / 2) ** 2 + (x - (width - 1) / 2) ** 2
        nearer = (state > 0) & (distance < nearest[part])
        np.copyto(ids[part], number + 1, where=nearer)
        np.copyto(nearest[part], distance, where=nearer)
    return ids * ~excluded
