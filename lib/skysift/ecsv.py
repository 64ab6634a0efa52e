"""Reading and writing large tables as ECSV."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import QTable, Table

from .errors import InputError
from .files import atomic_path

LARGE_BYTES = 2**20
_ROWS_AT_ONCE = 10_000


def is_large(path: Path) -> bool:
    """Say whether astropy's own parser, which holds each value as a string, would be slow."""
    return path.is_file() and path.stat().st_size >= LARGE_BYTES


def read_ecsv(path: Path) -> QTable:
    """Read a table. In a large one, a missing number is NaN and not masked."""
    large = is_large(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            # Only from version 3.1 does pandas give back every digit.
            table = QTable.read(path, format="ecsv", engine="pandas" if large else "io.ascii")
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{path} cannot be read as a table: {reason}") from None
    for name, column in table.columns.items() if large else ():
        if column.dtype.kind == "f" and hasattr(column, "filled"):  # pandas masks each NaN.
            table[name] = column.filled(np.nan)
    return table


def write_ecsv(table: Table, path: Path, meta: dict[str, Any] | None = None) -> None:
    """Write columns of numbers, booleans or text. ``meta`` replaces the table's.

    Astropy writes only the header, since it would hold all the values as strings at once.
    """
    head = table[:0]
    head.meta = table.meta if meta is None else meta
    for name in head.colnames:
        if head[name].dtype == object:
            head[name] = head[name].astype(str)
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        head.write(file, format="ascii.ecsv")
        for start in range(0, len(table), _ROWS_AT_ONCE):
            columns = map(_cells, table[start : start + _ROWS_AT_ONCE].itercols())
            file.writelines(" ".join(row) + "\n" for row in zip(*columns, strict=True))


def _cells(column: Any) -> list[str]:
    values = np.asarray(column).tolist()
    if column.dtype.kind in "OU":
        cells = ['"' + text.replace('"', '""') + '"' for text in values]
    else:
        cells = list(map(repr, values))
    for row in np.flatnonzero(np.ma.getmaskarray(column)):
        cells[row] = '""'
    return cells
