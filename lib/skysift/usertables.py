"""Tables that users type or export, such as lists of distances."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.coordinates import Angle, SkyCoord
from astropy.io.ascii import InconsistentTableError
from astropy.table import Table

from .errors import InputError

# A table that has ICRS columns beside ``ra`` and ``dec`` may hold those in another frame.
_EQUATORIAL = (
    *("ra_icrs dec_icrs", "ra_icrs de_icrs", "ra dec", "raj2000 dej2000", "raj2000 decj2000"),
    *("_raj2000 _dej2000", "radeg dedeg", "ra_deg dec_deg"),
)
_POSITIONS = [
    *(("icrs", *pair.split()) for pair in _EQUATORIAL),
    *(("galactic", *pair.split()) for pair in ("glon glat", "l b", "_glon _glat")),
]


class UserTable:
    """A table or its path. Columns are found whatever their case; empty cells are NaN."""

    def __init__(self, source: Any, title: str) -> None:
        self.title = title
        try:
            self.table = _read(source) if isinstance(source, str | os.PathLike) else Table(source)
        except (OSError, TypeError, ValueError) as error:
            reason = str(error).strip().splitlines()[0]
            raise InputError(f"Cannot read the {title} {source}: {reason}") from None
        self._names = {name.strip("\ufeff \t").lower(): name for name in self.table.colnames}

    def has(self, *names: str) -> bool:
        """Return whether all these columns are there."""
        return set(names) <= self._names.keys()

    def lacks(self, needed: str) -> InputError:
        """Return the error that says what the table needs and what it has."""
        found = ", ".join(map(repr, self.table.colnames))
        return InputError(f"The {self.title} needs {needed}; it has {found}.")

    def numbers(self, name: str, unit: u.UnitBase) -> u.Quantity:
        """Return a column in ``unit``, which is also what a column without a unit is taken in."""
        column = self.table[self._names[name]]
        try:
            if column.dtype.str[1:] == "f8":
                values = np.where(np.ma.getmaskarray(column), np.nan, np.asarray(column))
            else:
                values = self.text(name).astype(float)
            return (values * (column.unit or unit)).to(unit)
        except ValueError as error:
            raise InputError(f"The {self.title}'s column {column.name}: {error}.") from None

    def angles(self, name: str, sexagesimal_unit: u.UnitBase = u.deg) -> u.Quantity:
        """Return a column of degrees, or of sexagesimal text in ``sexagesimal_unit``."""
        column = self.table[self._names[name]]
        if column.dtype.kind not in "US":
            return self.numbers(name, u.deg)

        def parse(text: str) -> float:
            try:
                return float(text)
            except ValueError:
                return Angle(text, sexagesimal_unit).deg

        try:
            return [parse(text) for text in self.text(name).tolist()] * u.deg
        except ValueError as error:
            raise InputError(f"The {self.title}'s column {column.name}: {error}.") from None

    def positions(self, own_frame: Any = None) -> tuple[SkyCoord, str] | None:
        """Return each row's place on the sky and the columns that give it, if there are such.

        Columns called ``lon`` and ``lat`` are in ``own_frame``, and are not used without one.
        """
        for name, column in self.table.columns.items():
            if isinstance(column, SkyCoord):
                return column, name
        own = [] if own_frame is None else [(own_frame, "lon", "lat")]
        for frame, *names in [*_POSITIONS, *own]:
            if self.has(*names):
                lon = self.angles(names[0], u.hourangle if str(frame) == "icrs" else u.deg)
                lat = self.angles(names[1])
                columns = ", ".join(self._names[name] for name in names)
                if (abs(lat) > 90 * u.deg).any() or (abs(lon) > 360 * u.deg).any():
                    raise InputError(f"The {self.title}'s {columns} are not all on the sky.")
                return SkyCoord(lon, lat, frame=frame), columns
        return None

    def text(self, name: str) -> np.ndarray:
        """Return a column as strings."""
        column = self.table[self._names[name]]
        return np.where(np.ma.getmaskarray(column), "nan", np.asarray(column).astype(str))


def _read(path: str | os.PathLike[str]) -> Table:
    if os.fspath(path).lower().endswith((".fits", ".fit", ".fits.gz", ".xml", ".vot", ".ecsv")):
        return Table.read(path)
    lines = Path(path).expanduser().read_text(encoding="utf-8-sig").splitlines()
    heading = next((line for line in lines if line.strip() and not line.startswith("#")), "")
    if not heading:
        raise ValueError("it is empty.")
    # Astropy's guessing knows no semicolons, and distrusts a spreadsheet's unnamed last column.
    if heading[-1] in ",;":
        lines = [line.removesuffix(heading[-1]) for line in lines]
    try:
        return Table.read(lines, format="ascii", **({"delimiter": ";"} if ";" in heading else {}))
    except InconsistentTableError:
        raise ValueError("it needs one line of names, then rows with a cell for each.") from None
