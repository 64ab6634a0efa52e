"""The filament catalogue."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import QTable

from ..ecsv import write_ecsv
from ..errors import InputError
from ..files import PathLike
from ..images import Summarised
from ..maps import SkyMap, as_map
from .columns import DESCRIPTIONS, FLAGS, observed_columns, spine_table
from .masses import MASS_PER_H2, Distances, column_per_value, physical_columns
from .networks import split_networks
from .profiles import measure_strokes
from .regions import label_regions
from .sampling import measuring_scale
from .segmentation import SIGNS, Segmentation
from .skeleton import find_skeleton

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Catalog(Summarised):
    """The filaments of a map.

    Attributes
    ----------
    table : QTable
        One row a filament.
    ids : SkyMap
        The ``id`` of the row that each pixel of the mask belongs to, else 0.
    spines : QTable
        Points along each filament, in order. ``branch`` is 0 on the spine itself.
    """

    table: QTable
    ids: SkyMap
    spines: QTable

    def summary(self) -> dict[str, object]:
        flags = ", ".join(
            f"{self.table[name].sum():,} {name[5:].replace('_', ' ')}" for name in FLAGS
        )
        notes = {"notes": " ".join(self.table.meta["notes"])} if self.table.meta["notes"] else {}
        return {"filaments": f"{len(self.table):,}", "flagged": flags, **notes}

    def write(self, folder: PathLike) -> None:
        """Write ``filaments.ecsv``, ``spines.ecsv`` and ``filament_ids.fits`` in ``folder``."""
        folder = Path(folder)
        self.ids.write(folder / "filament_ids.fits")
        write_ecsv(self.table, folder / "filaments.ecsv")
        write_ecsv(self.spines, folder / "spines.ecsv")


def check_inputs(sky: SkyMap, distance: Any = None, conversion_factor: Any = None) -> None:
    """Raise now, not after a long segmentation, if `catalog` could not use these."""
    sky.require_values()
    measuring_scale(sky)
    column_per_value(sky, conversion_factor)
    if distance is not None:
        Distances(distance, sky)


def catalog(
    sky: SkyMap,
    seg: Segmentation,
    *,
    distance: Any = None,
    conversion_factor: Any = None,
    tile_size: int = 1024,
) -> Catalog:
    """Split the mask into filaments, and measure each on ``sky``.

    Parameters
    ----------
    distance : Quantity, table, SkyMap or path, optional
        Gives sizes in parsecs, and masses. A table has ``distance`` (kpc unless it says), with
        ``id``, or with ``l`` and ``b`` or ``ra`` and ``dec`` and optionally a ``radius`` (deg).
    conversion_factor : Quantity or str, optional
        H2 column density per unit of the map, such as ``"2e20 cm-2 / (K km/s)"``. Masses need it
        unless the map is a column or surface density already.
    tile_size : int
        Sets the memory used, not the result.
    """
    sky = as_map(sky)
    if seg.mask.shape != sky.shape:
        raise InputError(f"The segmentation has shape {seg.mask.shape} and the map {sky.shape}.")
    column = column_per_value(sky, conversion_factor)
    distances = None if distance is None else Distances(distance, sky)
    sign, scale = SIGNS[seg.polarity], measuring_scale(sky)
    strokes = split_networks(find_skeleton(sky, seg, scale, tile_size), scale)
    profiles = measure_strokes(sky, strokes, sign, scale, tile_size)
    ids, sums = label_regions(sky, seg.mask, seg.probability, strokes, scale, tile_size)
    columns, integral = observed_columns(sky, strokes, profiles, sums, sign, scale)
    table = QTable(columns, copy=False)
    column = column if sign > 0 else None
    atomic = sky.cards.get("SPECIES") == "H" and conversion_factor is None
    particle = MASS_PER_H2 / 2 if atomic else MASS_PER_H2
    along = distances.at(table, ids) if distances else None
    for name, values in physical_columns(table, integral, column, along, particle).items():
        table.add_column(values, table.index_column(FLAGS[0]), name, copy=False)
    spines = spine_table(sky, strokes, profiles)
    for item in (table, spines):
        item.meta.update(format_version=FORMAT_VERSION, frame=_frame(sky))
        for name in item.colnames:
            item[name].info.description = DESCRIPTIONS[name]
    if sky.pixels_per_beam is None:
        table["width"].info.description = DESCRIPTIONS["fwhm"]
    table.meta["notes"] = _notes(sky, table, sign)
    if conversion_factor is not None:
        table.meta["conversion_factor"] = str(conversion_factor)
    return Catalog(table, ids, spines)


def measure(sky: SkyMap, seg: Segmentation, **options: Any) -> QTable:
    """Return one row for each filament. This is the table of `catalog`, with its options."""
    return catalog(sky, seg, **options).table


def _frame(sky: SkyMap) -> str | None:
    # A WCS that astropy has no frame for, such as SLON and SLAT, gives plain angles.
    frame = getattr(sky.wcs and sky.pixel_to_world(0, 0), "frame", None)
    return None if frame is None else f"{frame.name} {getattr(frame, 'equinox', '')}".strip()


def _notes(sky: SkyMap, table: QTable, sign: int) -> list[str]:
    """Return what a reader could not tell from the columns."""
    notes = []
    if sky.wcs is None:
        notes.append("The map has no sky coordinates, so sizes are in pixels.")
    if sky.pixels_per_beam is None:
        needed = "beam=" if sky.wcs else "beam= and wcs="
        notes.append(f"Widths are not deconvolved; that needs {needed}.")
    if "distance" in table.colnames:
        if missing := np.isnan(table["distance"]).sum():
            notes.append(f"The distances given do not reach {missing:,} filaments.")
        if sign < 0:
            notes.append("Dark lanes have no masses.")
        elif "mass" not in table.colnames:
            notes.append(
                "The map is not a column density: masses need conversion_factor= or unit=."
            )
    return notes
