"""Physical columns: column density from the map's unit, and sizes and masses from a distance."""

import os
import re
from typing import Any

import numpy as np
from astropy import constants
from astropy import units as u
from astropy.table import QTable

from ..errors import InputError
from ..fitsio import open_image
from ..maps import SkyMap, read_map
from ..units import parse_unit
from ..usertables import UserTable
from .cutouts import values_at

#: Mass per hydrogen molecule, with helium and metals.
MASS_PER_H2 = 2.8 * (constants.m_p + constants.m_e)
PER_CM2 = u.cm**-2


def read_factor(factor: Any) -> u.Quantity:
    """Return a conversion factor given as a Quantity, or as text like ``2e20 cm-2 / (K km/s)``."""
    try:
        if isinstance(factor, str):
            number, unit = re.split(r"\s+", factor.strip(), maxsplit=1)
            factor = float(number) * parse_unit(unit)[0]
        if isinstance(factor, u.Quantity) and factor.isscalar and 0 < factor.value < np.inf:
            return factor
    except ValueError:
        pass
    raise InputError(
        f"conversion_factor={factor!r} needs a positive number and a unit, "
        "such as '2e20 cm-2 / (K km/s)'."
    )


def column_per_value(sky: SkyMap, factor: Any) -> u.Quantity | None:
    """Return the H2 column density that a pixel value of 1 stands for, if that is known."""
    one = 1 * (sky.unit or u.one)
    value = one if factor is None else one * read_factor(factor)
    for column in (value, value / MASS_PER_H2):
        if column.unit.is_equivalent(PER_CM2):
            return column.to(PER_CM2)
    if factor is not None:
        unit = f"unit, {sky.unit}," if sky.unit else "values, which have no unit (give unit=),"
        raise InputError(f"conversion_factor={factor} does not turn the map's {unit} into cm-2.")
    return None


class Distances:
    """One distance, a table of them or a map of them. See `skysift.filaments.catalog`."""

    def __init__(self, given: Any, sky: SkyMap) -> None:
        if sky.wcs is None:
            raise InputError("A distance needs sky coordinates, and this map has none; give wcs=.")
        if isinstance(given, str) and re.fullmatch(r"[\d.]+\s*[kM]?pc", given):
            given = u.Quantity(given)
        if isinstance(given, str | os.PathLike) and _is_image(given):
            given = read_map(given)
        self.sky, self.given = sky, given
        if isinstance(given, SkyMap):
            if given.unit is None or not given.unit.is_equivalent(u.kpc):
                raise InputError("The distance map needs a unit of length, such as BUNIT = 'kpc'.")
            if given.wcs is None:
                raise InputError("The distance map needs sky coordinates.")
        elif isinstance(given, u.Quantity | int | float):
            length = isinstance(given, u.Quantity) and given.unit.is_equivalent(u.kpc)
            if not (length and np.isscalar(given.value) and given > 0):  # type: ignore[union-attr]
                raise InputError(
                    f"distance={given} must be one positive length, such as 2 * u.kpc."
                )
        else:
            self.given = _read_table(UserTable(given, "distance table"), sky)

    def at(self, table: QTable, ids: SkyMap) -> u.Quantity:
        """Return the distance of each row, or NaN."""
        found = np.full(len(table), np.nan) * u.kpc
        if isinstance(self.given, u.Quantity):
            found[:] = self.given
        elif isinstance(self.given, SkyMap):
            where = self.sky.pixel_to_world(table["x"].value, table["y"].value)
            x, y = self.given.world_to_pixel(where)
            found[:] = values_at(self.given, y, x) * self.given.unit
        elif "id" in self.given.colnames:
            if (self.given["id"] > len(table)).any():
                raise InputError(f"The distance table has ids beyond the last, {len(table)}.")
            found[self.given["id"] - 1] = self.given["distance"]
        else:
            self._by_position(found, table, ids)
        return np.where(found > 0, found, np.nan)

    def _by_position(self, found: u.Quantity, table: QTable, ids: SkyMap) -> None:
        """A row reaches the filament that it lies on, and those whose middle is in its radius."""
        middles = self.sky.pixel_to_world(table["x"].value, table["y"].value)
        places = self.given["position"].transform_to(middles)
        x, y = ids.world_to_pixel(places)
        under = np.nan_to_num(values_at(ids, y, x)).astype(int)
        rows, filaments = np.flatnonzero(under), under[under > 0] - 1
        if (radius := np.nan_to_num(self.given["radius"])).value.any() and len(table):
            on_sky = np.flatnonzero(np.isfinite(table["lon"]))
            near, row, apart, _ = places.search_around_sky(middles[on_sky], radius.max())
            rows = np.append(rows, row[apart <= radius[row]])
            filaments = np.append(filaments, on_sky[near[apart <= radius[row]]])
        nearest_first = np.argsort(places[rows].separation(middles[filaments]), kind="stable")
        reached, first = np.unique(filaments[nearest_first], return_index=True)
        found[reached] = self.given["distance"][rows[nearest_first][first]]


def _is_image(path: str | os.PathLike[str]) -> bool:
    try:
        open_image(path)
    except InputError:
        return False
    return True


def _read_table(source: UserTable, sky: SkyMap) -> QTable:
    found = source.positions(sky.pixel_to_world(0, 0).frame.replicate_without_data())
    if not source.has("distance") or not (found or source.has("id")):
        raise source.lacks("the column distance, and l and b, ra and dec, lon and lat, or id")
    distance = source.numbers("distance", u.kpc)
    if (distance <= 0).any():
        raise InputError(f"The distance table holds {np.nanmin(distance)}; it must be positive.")
    known = np.isfinite(distance)
    table = QTable({"distance": distance[known]})
    if found is None:
        ids = source.numbers("id", u.one).value[known]
        if len(source.table.colnames) > 2 and not source.has("x", "y"):
            raise source.lacks(
                "l and b, or ra and dec, if it has more columns than id and distance"
            )
        if not ((ids >= 1) & (ids == ids.round())).all() or len(np.unique(ids)) < len(ids):
            raise InputError(
                "The distance table's ids must be whole numbers from 1, each given once."
            )
        table["id"] = ids.astype(int)
        return table
    position = found[0][known]
    if not np.isfinite(position.spherical.lon.deg + position.spherical.lat.deg).all():
        raise InputError("Each row of the distance table needs a longitude and a valid latitude.")
    table["position"] = position
    table["radius"] = (
        source.numbers("radius", u.deg)[known]
        if source.has("radius")
        else 0 * distance.value[known] * u.deg
    )
    return table


def physical_columns(
    table: QTable,
    integral: tuple[u.Quantity, u.Quantity],
    column: u.Quantity | None,
    distance: u.Quantity | None,
    particle: u.Quantity,
) -> dict[str, u.Quantity]:
    """Return the columns that ``column`` (see `column_per_value`) and ``distance`` allow.

    ``integral`` is the excess summed across each spine, in map values times angle, and its error.
    ``particle`` is the mass that goes with each particle of the column.
    """
    columns = {}
    if column is not None:
        columns["column_density"] = table["excess"].value * column
        columns["column_density_err"] = table["excess_err"].value * column
    if distance is None:
        return columns
    per_angle = distance.to(u.pc) / u.rad
    columns["distance"] = distance
    for name in ("length", "width", "width_err"):
        columns[name.replace("th", "th_pc")] = (table[name] * per_angle).to(u.pc)
    if column is not None:
        for ending, value in zip(("", "_err"), integral, strict=True):
            line_mass = (value * per_angle * column * particle).to(u.solMass / u.pc)
            columns[f"line_mass{ending}"] = line_mass
        for ending in ("", "_err"):
            columns[f"mass{ending}"] = columns[f"line_mass{ending}"] * columns["length_pc"]
    return columns
