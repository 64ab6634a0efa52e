"""ECSV: every digit and every character, as text."""

from pathlib import Path

import numpy as np
from astropy.table import Column, Table

from .sheets import Sheet
from .values import parts


def write_ecsv(path: Path, sheet: Sheet) -> None:
    """Astropy writes the header. It would hold all the values as strings at once."""
    table = sheet.table
    head = Table(meta={"title": sheet.title, **table.meta, "provenance": dict(sheet.provenance)})
    for column in table.itercols():
        details = {"unit": column.unit, "description": column.description, "meta": column.meta}
        dtype = str if column.dtype == object else column.dtype
        head[column.name] = Column([], dtype=dtype, **details)
    with path.open("w", encoding="utf-8", newline="") as file:
        head.write(file, format="ascii.ecsv")
        for part in parts(table):
            rows = zip(*map(_cells, part.itercols()), strict=True)
            file.writelines(" ".join(row) + "\n" for row in rows)


def _cells(column: Column) -> list[str]:
    values = np.asarray(column).tolist()
    if column.dtype == object:
        return ['"' + text.replace('"', '""') + '"' for text in values]
    cells = list(map(repr, values))
    for row in np.flatnonzero(np.ma.getmaskarray(column)):
        cells[row] = '""'
    return cells
