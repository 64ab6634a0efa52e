"""Reading the catalogues that SoFiA writes."""

import re
import shlex
import warnings
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import Table

from ..errors import InputError
from ..files import PathLike
from ..header import read_unit

# A flux is the cube's unit times the spectral axis's, each spelt as the cube's header spells it.
_WIDTH = re.compile(r"(.*)\*([kMG]?Hz|k?m/s|k?m s-1)", re.IGNORECASE)


def read_sofia_catalog(path: PathLike) -> Table:
    """Read ``_cat.txt`` or ``_cat.xml``, or a catalogue saved as ECSV or FITS."""
    path = Path(path).expanduser()
    try:
        if path.suffix.lower() in (".ecsv", ".fits"):
            return Table.read(path)
        text = path.read_text(encoding="utf-8-sig")
        table, units = _votable(path) if text.lstrip().startswith("<") else _plain(text)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"Cannot read {path} as a SoFiA catalogue: {reason}") from None
    for column, spelt in zip(table.itercols(), units, strict=True):
        column.unit = _unit(spelt)
    return table


def _votable(path: Path) -> tuple[Table, list[str]]:
    with warnings.catch_warnings(action="ignore"):  # SoFiA's units are not the standard's.
        table = Table.read(path, format="votable", use_names_over_ids=True).filled()
    return table, [str(column.unit or "") for column in table.itercols()]


def _plain(text: str) -> tuple[Table, list[str]]:
    lines = text.splitlines()
    headings = (n for n, line in enumerate(lines) if line.split()[:3] == ["#", "name", "id"])
    if (at := next(headings, None)) is None:
        raise ValueError("no comment line names the columns, starting with name and id.")
    # Units can be empty or hold spaces, but each ends where its column's name does.
    words = list(re.finditer(r"[^#\s]+", lines[at]))
    ends = [1, *(word.end() for word in words)]
    under = "".join(lines[at + 1 : at + 2])
    units = [under[ends[n] : ends[n + 1]].strip() for n in range(len(words))]
    rows = [shlex.split(line) for line in lines if line.strip() and not line.startswith("#")]
    # Versions before 2.4 do not quote the name, which holds a space.
    count = len(words) - 1
    if any(len(row) <= count for row in rows):
        raise ValueError(f"a row has fewer than {count + 1} values.")
    names = [" ".join(row[:-count]) for row in rows]
    columns = [np.array(names, str), *(_parsed([row[n] for row in rows]) for n in range(-count, 0))]
    return Table(columns, names=[word.group() for word in words]), units


def _parsed(cells: list[str]) -> np.ndarray:
    for kind in (int, float):
        try:
            return np.array([kind(cell) for cell in cells], kind)
        except ValueError:
            continue
    return np.array(cells)


def _unit(spelt: str) -> u.UnitBase | None:
    if parts := _WIDTH.fullmatch(spelt):
        width = {"hz": "Hz", "m/s": "m/s", "km/s": "km/s"}.get(parts[2].lower(), parts[2])
        return (_unit(parts[1]) or u.one) * u.Unit(width)
    return None if spelt in ("", "-") else read_unit(fits.Header({"BUNIT": spelt}), None)[0]
