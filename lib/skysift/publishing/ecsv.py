"""ECSV: every digit and every character, as text."""

from pathlib import Path

from .. import ecsv
from .sheets import Sheet


def write_ecsv(path: Path, sheet: Sheet) -> None:
    """Write the table with its title and provenance in ``meta``."""
    meta = {"title": sheet.title, **sheet.table.meta, "provenance": dict(sheet.provenance)}
    ecsv.write_ecsv(sheet.table, path, meta)
