"""The three classes of Berthelot et al. (2024): filament, background and unknown."""

from functools import partial

import numpy as np
from astropy import units as u
from astropy.table import QTable

from ...errors import InputError
from ...maps import SkyMap
from ...tiling import Tile
from .data import BACKGROUND, FILAMENT, UNKNOWN
from .thresholds import given_thresholds
from .zones import Zones


def make_classes(
    sky: SkyMap, filaments: SkyMap, zones: Zones, background: QTable | SkyMap
) -> SkyMap:
    """Return `FILAMENT` on ``filaments``, else `BACKGROUND` where that is sure, else `UNKNOWN`.

    ``background`` is the table of `background_thresholds`, or a mask on the map's grid. Blank and
    excluded pixels are unknown. It is an error if either class is left empty.
    """
    masks = [filaments, zones.ids, *([background] if isinstance(background, SkyMap) else [])]
    if other := next((mask.shape for mask in masks if mask.shape != sky.shape), None):
        raise InputError(f"A mask has shape {other} and the map {sky.shape}; use join_masks first.")
    if not isinstance(background, SkyMap):
        background = np.append(np.nan, given_thresholds(background, zones.names, sky.unit or u.one))
    work = partial(_classify, sky, filaments, zones.ids, background)
    data, counts = sky.assemble_with(work, sky.tiles(), np.uint8, label="labelling")
    valid, low, marked = np.sum(counts, axis=0)
    if not marked:
        raise InputError("No pixel is labelled filament: the masks are empty, blank or excluded.")
    if not low:
        raise InputError(
            "No pixel is labelled background; check the background masks, or give higher "
            "thresholds in the map's unit."
        )
    classes = sky.derived(data, f"{UNKNOWN} unknown, {BACKGROUND} background, {FILAMENT} filament")
    classes.facts["labelled"] = (
        f"{(low + marked) / valid:.1%} of the map: {marked:,} filament pixels "
        f"({marked / (low + marked):.0%}) and {low:,} background"
    )
    return classes


def _classify(
    sky: SkyMap, filaments: SkyMap, ids: SkyMap, background: SkyMap | np.ndarray, piece: Tile
) -> tuple[np.ndarray, list]:
    values, zone = sky.block(piece.core), ids.block(piece.core)
    marked = (filaments.block(piece.core) > 0) & (zone > 0)
    if isinstance(background, SkyMap):
        low = (background.block(piece.core) > 0) & (zone > 0) & ~marked
    else:
        low = (values < background[zone]) & ~marked
    counts = [np.count_nonzero(flags) for flags in (np.isfinite(values), low, marked)]
    return np.uint8(BACKGROUND) * low + np.uint8(FILAMENT) * marked, counts
