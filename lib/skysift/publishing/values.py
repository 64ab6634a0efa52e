"""Columns, text and units in the plain forms that catalogue formats allow."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Column, MaskedColumn, Table

from ..vetting import one_line

_ROWS_AT_ONCE = 10_000


def plain_column(column: Any) -> Column:
    """Return any table column as one of booleans, signed integers, floats or one-line text.

    Text is held as objects: one long note would otherwise widen every row.
    """
    info, unit = column.info, getattr(column, "unit", None)
    if isinstance(column, SkyCoord):
        column = np.array(column.to_string(precision=7), str)
    mask = getattr(column, "mask", False)
    values = np.asarray(getattr(column, "unmasked", column))
    kind = values.dtype.kind
    if values.ndim > 1:
        values, mask, kind = np.fromiter(values.tolist(), object), False, "O"
    if kind == "f":
        values = values.astype(np.float32 if values.itemsize <= 4 else float, copy=False)
    elif kind in "iu" and values.max(initial=0) < 2**63:
        values = values.astype(np.int32 if np.can_cast(values.dtype, "i4") else "i8", copy=False)
    elif kind != "b":
        values = each_text(_as_line, np.where(mask, "", np.fromiter(map(_as_text, values), object)))
    ucd = (getattr(info, "meta", None) or {}).get("ucd")
    details = {
        "unit": None if unit == u.one else unit,
        "meta": {"ucd": ucd} if ucd else None,
        "copy": False,
    }
    details["description"] = one_line(info.description or "") or None
    return MaskedColumn(values, mask=mask, **details) if np.any(mask) else Column(values, **details)


def _as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _as_line(text: str) -> str:
    return text.strip() if text.isprintable() else one_line(text)


def each_text(change: Callable[[str], Any], texts: np.ndarray) -> np.ndarray:
    """Apply a function to an array of text, once for each different text."""
    changed = {text: change(text) for text in set(texts)}
    return np.fromiter(map(changed.__getitem__, texts), object, len(texts))


def ascii_text(text: str) -> str:
    r"""Return one line in which other characters than ASCII are written as ``\xe9`` and so on."""
    return _as_line(text).encode("ascii", "backslashreplace").decode()


def blanks(column: Column) -> np.ndarray:
    """Say which cells are masked, NaN or empty."""
    values, masked = np.asarray(column), np.ma.getmaskarray(column)
    if values.dtype.kind in "fO":
        return masked | (np.isnan(values) if values.dtype.kind == "f" else values == "")
    return masked


def parts(table: Table) -> Iterator[Table]:
    """Yield a table's rows in pieces that take little memory as text."""
    for start in range(0, len(table), _ROWS_AT_ONCE):
        yield table[start : start + _ROWS_AT_ONCE]


def in_standard_unit(column: Column, standard: str) -> tuple[Column, str]:
    """Return a column and its unit in the spelling of "fits", "vounit" or "cds".

    Values are converted where the standard lacks their unit but has an equivalent. A unit that it
    cannot express at all goes into the description.
    """
    unit = column.unit
    if unit is None or unit == u.one:
        return column, ""
    if text := _spelling(unit, standard):
        return column, text
    changed = column.copy()
    if isinstance(unit, u.UnitBase) and not isinstance(unit, u.UnrecognizedUnit):
        for other in (unit, unit.decompose()):
            other = u.CompositeUnit(1, other.bases, other.powers)
            if column.dtype.kind in "fi" and (text := _spelling(other, standard)):
                changed = changed.astype(float) * unit.to(other)
                changed.unit = other
                return changed, text
    changed.unit, changed.description = None, f"{column.description} (in {unit})"
    return changed, ""


def _spelling(unit: Any, standard: str) -> str:
    # CDS's list of units has no beam, and "Jy" alone would be misread.
    if standard == "cds" and (u.beam, -1) in zip(
        getattr(unit, "bases", ()), getattr(unit, "powers", ()), strict=True
    ):
        return (text := _spelling(unit * u.beam, standard)) and f"{text}/beam"
    try:
        with warnings.catch_warnings(action="error"):
            text = unit.to_string(standard)
            return text if u.Unit(text, format=standard) == unit else ""
    except ValueError, TypeError, u.UnitsWarning:
        return ""
