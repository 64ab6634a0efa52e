"""The level, in each zone, below which a pixel is surely background."""

import math
import numbers
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import QTable, Table

from ...errors import InputError
from ...maps import SkyMap
from ...parameters import suggest
from ...tiling import Tile, run_pieces
from ...usertables import UserTable
from .zones import Zones

#: A proposed threshold has at most this share of the zone's filament pixels below it,
FILAMENTS_BELOW = 0.005
#: and gives at most this many background pixels for each filament pixel, as in the paper.
BACKGROUND_PER_FILAMENT = 55 / 45
#: The share of filament pixels that is assumed for a zone with none: that of the paper's plane.
USUAL_FILAMENT_SHARE = 0.02
_SAMPLE = 2**23


def background_thresholds(
    sky: SkyMap, filaments: SkyMap, zones: Zones, *, given: Any = None
) -> QTable:
    """Return each zone's ``name`` and ``threshold``, and what lies below it.

    ``given`` is one number in the map's unit, one for each zone, or a table (or its path) with the
    columns ``name`` and ``threshold``. A threshold that is not given, or is NaN, is proposed.
    Over 8 megapixels the shares come from an even sample of the pixels.
    """
    unit = sky.unit or u.one
    chosen = given_thresholds(given, zones.names, unit)
    step = math.ceil(math.sqrt(math.prod(sky.shape) / _SAMPLE))
    work = partial(_sample, sky, filaments, zones.ids, step)
    parts = zip(*run_pieces(work, sky.tiles(), label="thresholds"), strict=True)
    values, marked, ids = (np.concatenate(part) for part in parts)
    rows = []
    for number, (name, level) in enumerate(zip(zones.names, chosen, strict=True), start=1):
        here = ids == number
        on, off = values[here & marked], values[here & ~marked]
        origin = "proposed" if np.isnan(level) else "given"
        level = _propose(on, off) if np.isnan(level) else level
        total = max(here.sum(), 1)
        shares = (
            len(on) / total,
            (off < level).sum() / total,
            (on < level).sum() / max(len(on), 1),
        )
        rows.append((name, level, origin, *shares))
    share_names = ["filament_share", "background_share", "filaments_below"]
    table = QTable(rows=rows, names=["name", "threshold", "origin", *share_names])
    table["threshold"].unit = sky.unit
    table["threshold"].info.format = ".4g"
    for name in share_names:
        table[name].format = ".4f"
    return table


def given_thresholds(given: Any, names: Sequence[str], unit: u.UnitBase) -> np.ndarray:
    """Return a number in ``unit`` for each of ``names``, which is NaN where none is given."""
    if isinstance(given, str | os.PathLike | Table):
        return _from_table(UserTable(given, "table of thresholds"), list(names), unit)
    if isinstance(given, numbers.Real) or given is None:
        given = [given]
    try:
        levels = u.Quantity(
            given if isinstance(given, u.Quantity) else np.array(given, float), unit
        )
    except TypeError, ValueError:
        raise InputError(f"The thresholds {given} are not numbers in the map's unit.") from None
    if levels.size not in (1, len(names)):
        raise InputError(
            f"{levels.size} thresholds were given for {len(names)} tiles or strips; give one for "
            "each, or one for all."
        )
    return np.broadcast_to(levels.value.astype(float), len(names))


def _from_table(table: UserTable, names: list[str], unit: u.UnitBase) -> np.ndarray:
    if not table.has("name", "threshold"):
        raise table.lacks("the columns name and threshold")
    listed = [name.strip() for name in table.text("name").tolist()]
    given = table.numbers("threshold", unit).value
    if listed == names:  # Tiles in different folders may share a name.
        return given
    levels = np.full(len(names), np.nan)
    for name, level in zip(listed, given, strict=True):
        if name not in names:
            raise InputError(f"The table of thresholds names {name!r}; {suggest(name, names)}")
        if listed.count(name) > 1 or names.count(name) > 1:
            raise InputError(f"{name!r} is not unique; give a row for every tile, in their order.")
        levels[names.index(name)] = level
    return levels


def _sample(
    sky: SkyMap, filaments: SkyMap, ids: SkyMap, step: int, piece: Tile
) -> tuple[np.ndarray, ...]:
    values, marked, zone = (m.block(piece.core)[::step, ::step] for m in (sky, filaments, ids))
    kept = zone > 0
    return values[kept].astype(np.float64), marked[kept] > 0, zone[kept]


def _propose(on: np.ndarray, off: np.ndarray) -> float:
    """Return a threshold from the values on the filaments and off them."""
    if not len(off):
        return np.nan
    share = len(on) / len(off) if len(on) else USUAL_FILAMENT_SHARE
    balanced = float(np.quantile(off, min(BACKGROUND_PER_FILAMENT * share, 1)))
    return min(balanced, float(np.quantile(on, FILAMENTS_BELOW))) if len(on) else balanced
