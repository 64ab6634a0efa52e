"""Catalogues and spectra in the layouts that SoFiA writes."""

import textwrap
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable, Table

from ..files import atomic_path
from ..spectral import SpectralAxis
from ..units import format_unit

# SoFiA's readers take the column names from the 19th comment line.
_PREAMBLE_LINES = 17
_UCDS = {
    "name": "meta.id;meta.main",
    "id": "meta.id",
    "ra": "pos.eq.ra;meta.main",
    "dec": "pos.eq.dec;meta.main",
    "l": "pos.galactic.lon",
    "b": "pos.galactic.lat",
    "freq": "em.freq",
    "v_rad": "spect.dopplerVeloc.radio",
    "v_opt": "spect.dopplerVeloc.opt",
    "v_app": "spect.dopplerVeloc",
    "f_sum": "phot.flux",
    **dict.fromkeys(("w20", "w50", "wm50"), "spect.line.width"),
    **{axis: f"pos.cartesian.{axis}" for axis in "xyz"},
}


def unit_label(unit: u.UnitBase | None) -> str:
    """Spell a unit as SoFiA does, without spaces: ``Jy*Hz``, ``Jy/beam*m/s``, or ``-``."""
    if unit is None or unit == u.one:
        return "-"
    for width, text in ((u.Hz, "Hz"), (u.m / u.s, "m/s"), (u.km / u.s, "km/s")):
        if unit == width:
            return text
        if unit / width in (u.Jy, u.Jy / u.beam, u.K):
            return f"{format_unit(unit / width)}*{text}"
    return format_unit(unit).replace(" ", "*")


def sofia_catalog(catalog: QTable, spectral: SpectralAxis | None) -> Table:
    """Return the catalogue as SoFiA's readers assume it: in Hz or m/s, with one spectral column.

    They tell the kind of spectral axis from which column is present.
    """
    table = Table(catalog)
    own = None if spectral is None else spectral.column
    others = {"freq", "v_rad", "v_opt", "v_app"} - {own}
    table.remove_columns([name for name in table.colnames if name in others])
    if spectral is not None:
        si = spectral.in_si().unit
        for name in (own, f"{own}_peak", "w20", "w50", "wm50", "f_sum", "err_f_sum"):
            for unit in (si, u.Jy * si):
                if name in table.colnames and unit.is_equivalent(table[name].unit):
                    table[name] = table[name].to(unit)
    for name in table.colnames:
        if table[name].dtype == bool:
            table[name] = table[name].astype(np.int16)
    return table


def _write_lines(path: Path, lines: list[str]) -> None:
    with atomic_path(path) as partial:
        partial.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _literal(value: Any, quote: str) -> str:
    if isinstance(value, str):
        return quote + " ".join(value.replace(quote, 2 * quote).splitlines()) + quote
    return f"{value:.12g}"


def _aligned(table: Table, numbered: bool) -> list[str]:
    """Return commented rows of (numbers,) names and units, a blank line, and the values."""
    columns = []
    for number, column in enumerate(table.itercols(), 1):
        cells = [str(number)] * numbered + [column.name, unit_label(column.unit)]
        cells += [_literal(value, '"') for value in column.tolist()]
        width = max(map(len, cells)) + 2
        columns.append([cell.rjust(width) for cell in cells])
    rows = ["".join(cells) for cells in zip(*columns, strict=True)]
    heads = 2 + numbered
    return [*("#" + row for row in rows[:heads]), "", *(" " + row for row in rows[heads:])]


def write_text_catalog(path: Path, table: Table) -> None:
    """Write ``_cat.txt``."""
    lines = [f"Source catalogue in SoFiA's layout, from skysift {version('skysift')}", ""]
    keys = ("version", "sky_frame", "spectral_axis", "spectral_frame", "rest_frequency_hz")
    lines += [f"{key}: {table.meta[key]}" for key in (*keys, "cosmology") if key in table.meta]
    lines += ["", *table.meta.get("notes", [])]
    lines = [textwrap.shorten(line, 300) for line in lines] + [""] * _PREAMBLE_LINES
    lines = [*lines[: _PREAMBLE_LINES - 2], "Below: each column's number, name and unit.", ""]
    _write_lines(path, [f"# {line}".rstrip() for line in lines] + _aligned(table, numbered=True))


def write_spectrum(path: Path, table: Table, title: str) -> None:
    """Write ``_spec.txt`` or ``_spec_aperture.txt``."""
    _write_lines(path, [f"# {title}", "#", *_aligned(table, numbered=False)])


def write_votable(path: Path, table: Table) -> None:
    """Write ``_cat.xml``."""
    from astropy.io import votable  # Slow to import, and only needed here.

    table = table.copy(copy_data=False)
    for name in _UCDS.keys() & set(table.colnames):
        table[name].meta = {"ucd": _UCDS[name]}
    # The VOTable standard has no beam among its units; readers accept it.
    with warnings.catch_warnings(action="ignore"), atomic_path(path) as partial:
        document = votable.from_table(table)
        for key, value in table.meta.items():
            text = " ".join(value) if key == "notes" else str(value)
            document.resources[0].infos.append(votable.tree.Info(name=key, value=text))
        document.to_xml(str(partial))


def write_sql(path: Path, table: Table) -> None:
    """Write ``_cat.sql``, which creates and fills the table ``SoFiA-Catalogue``."""
    kinds = {"U": "VARCHAR(255)", "f": "DOUBLE PRECISION", "i": "INTEGER"}
    fields = [f"  `{column.name}` {kinds[column.dtype.kind]}," for column in table.itercols()]
    lines = [
        "CREATE TABLE IF NOT EXISTS `SoFiA-Catalogue` (",
        *fields,
        "  PRIMARY KEY (`id`)",
        ");",
    ]

    def literal(value: Any) -> str:
        if isinstance(value, str):  # MySQL reads a backslash as an escape.
            return _literal(value.replace("\\", "\\\\"), "'")
        return _literal(value, "'") if np.isfinite(value) else "NULL"

    for row in zip(*(column.tolist() for column in table.itercols()), strict=True):
        lines.append(f"INSERT INTO `SoFiA-Catalogue` VALUES ({', '.join(map(literal, row))});")
    _write_lines(path, lines)


def write_annotations(path: Path, table: Table) -> None:
    """Write ``_cat.ann``, which makes Karma's viewers show each source's id at its position."""
    world = next((pair for pair in (("ra", "dec"), ("l", "b")) if pair[0] in table.colnames), None)
    lines = ["COLOR GREEN", "COORD W" if world else "COORD P"]
    for label, across, up in table.iterrows("id", *(world or ("x", "y"))):
        if np.isfinite(across + up):
            lines.append(f"TEXT {across:.7f} {up:.7f} {label}")
    _write_lines(path, lines)
