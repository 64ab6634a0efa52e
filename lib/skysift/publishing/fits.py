"""FITS binary tables."""

import textwrap
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Column

from .sheets import Sheet
from .values import ascii_text, each_text, in_standard_unit

_CODES = {"b1": "L", "i4": "J", "i8": "K", "f4": "E", "f8": "D"}


def write_fits(path: Path, sheet: Sheet) -> None:
    """Write one table extension, with ``TUCD`` and ``TCOMM`` cards and provenance as history."""
    columns = [in_standard_unit(column, "fits") for column in sheet.table.itercols()]
    hdu = fits.BinTableHDU.from_columns(
        [_stored(*pair) for pair in columns], name=sheet.name, character_as_bytes=True
    )
    header = hdu.header
    header["LONGSTRN"] = "OGIP 1.0"
    for number, (column, _) in enumerate(columns, 1):
        header[f"TCOMM{number}"] = ascii_text(column.description)
        if "ucd" in column.meta:
            header[f"TUCD{number}"] = column.meta["ucd"]
    header["TITLE"] = ascii_text(sheet.title)
    if frame := sheet.table.meta.get("frame") or sheet.table.meta.get("sky_frame"):
        header["FRAME"] = frame, "of lon and lat, or of ra and dec"
    for name, text in sheet.facts():
        for line in textwrap.wrap(ascii_text(f"{name}: {text}"), 72, subsequent_indent="  "):
            header.add_history(line)
    hdu.writeto(path, checksum=True)


def _stored(column: Column, unit: str) -> fits.Column:
    values, masked, null = np.asarray(column), np.ma.getmaskarray(column), None
    if values.dtype == object:
        values = each_text(lambda text: ascii_text(text).encode(), np.where(masked, "", values))
        values = values.astype(bytes)
        return fits.Column(column.name, f"{values.itemsize}A", unit or None, array=values)
    if masked.any() and values.dtype.kind == "f":
        values = np.where(masked, np.nan, values)
    elif masked.any():  # Astropy cannot write a blank boolean, so those become numbers too.
        null = np.iinfo(np.int64).min
        values = np.where(masked, null, values.astype(np.int64))
    code = _CODES[values.dtype.str[1:]]
    return fits.Column(column.name, code, unit or None, null=null, array=values)
