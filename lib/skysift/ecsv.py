"""Writing large tables as ECSV."""

from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from .files import atomic_path

_ROWS_AT_ONCE = 10_000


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
