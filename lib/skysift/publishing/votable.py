"""VOTable 1.4 with UCDs. Astropy's writer converts cell by cell, too slowly for a survey."""

import base64
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from astropy.table import Column, Table
from astropy.utils.xml.writer import XMLWriter

from ..vetting import one_line
from .sheets import Sheet
from .values import blanks, each_text, in_standard_unit, parts

_NAMESPACE = "http://www.ivoa.net/xml/VOTable/v1.3"  # Version 1.4 keeps it.
_TYPES = {"b1": "boolean", "i4": "int", "i8": "long", "f4": "float", "f8": "double"}
_SYSTEMS = {"icrs": "ICRS", "fk5": "eq_FK5", "fk4": "eq_FK4", "galactic": "galactic"}
_WORLD = ("lon", "lat", "ra", "dec", "l", "b")


def write_votable(path: Path, sheet: Sheet) -> None:
    """Write the table as a BINARY2 stream, and its provenance as INFO elements."""
    columns = [in_standard_unit(column, "vounit") for column in sheet.table.itercols()]
    table = Table([column for column, _ in columns], copy=False)
    types = [_datatype(column) for column in table.itercols()]
    with path.open("w", encoding="utf-8") as file:
        xml = XMLWriter(file)
        file.write('<?xml version="1.0" encoding="utf-8"?>\n')
        with xml.tag("VOTABLE", version="1.4", xmlns=_NAMESPACE), xml.tag("RESOURCE"):
            for number, (name, text) in enumerate(sheet.facts()):
                xml.element("INFO", ID=f"info{number}", name=name, value=text)
            systems = _write_systems(xml, sheet)
            with xml.tag("TABLE", name=sheet.name, nrows=str(len(table))):
                xml.element("DESCRIPTION", one_line(sheet.title))
                for (column, unit), datatype in zip(columns, types, strict=True):
                    details = {"name": column.name, "datatype": datatype, "unit": unit}
                    details["arraysize"] = "*" if column.dtype == object else ""
                    details["ucd"] = column.meta.get("ucd", "")
                    details["ref"] = systems.get(column.name.removesuffix("_peak"), "")
                    with xml.tag("FIELD", {key: text for key, text in details.items() if text}):
                        xml.element("DESCRIPTION", one_line(column.description))
                if len(table):
                    file.write('<DATA><BINARY2><STREAM encoding="base64">\n')
                    file.writelines(_stream(table, types))
                    file.write("</STREAM></BINARY2></DATA>\n")


def _write_systems(xml: XMLWriter, sheet: Sheet) -> dict[str, str]:
    """Declare the coordinate systems, and return that of each column of positions."""
    if sheet.frame is None:
        return {}
    xml.element("COOSYS", ID="icrs", system="ICRS")
    systems = dict.fromkeys(("ra_icrs", "dec_icrs"), "icrs")
    if system := _SYSTEMS.get(sheet.frame.name):
        details = {"ID": "own", "system": system}
        if system.startswith("eq"):
            equinox = sheet.frame.equinox
            details["equinox"] = equinox.byear_str if system == "eq_FK4" else equinox.jyear_str
        xml.element("COOSYS", attrib=details)
        systems |= dict.fromkeys(_WORLD, "own")
    return systems


def _datatype(column: Column) -> str:
    if column.dtype != object:
        return _TYPES[column.dtype.str[1:]]
    return "char" if all(map(str.isascii, set(np.asarray(column)))) else "unicodeChar"


def _stream(table: Table, types: list[str]) -> Iterator[str]:
    rest = b""
    for part in parts(table):
        nulls = np.packbits(np.column_stack([blanks(c) for c in part.itercols()]), axis=1)
        cells = [np.ascontiguousarray(nulls).view(f"V{nulls.shape[1]}").ravel().tolist()]
        cells += map(_cells, part.itercols(), types, strict=True)
        data = rest + b"".join(chain.from_iterable(zip(*cells, strict=True)))
        whole = len(data) - len(data) % 3  # Base 64 may be padded only at its end.
        yield base64.encodebytes(data[:whole]).decode()
        rest = data[whole:]
    yield base64.encodebytes(rest).decode()


def _cells(column: Column, datatype: str) -> list[bytes]:
    values = np.asarray(column)
    if values.dtype == object:
        encoding, size = ("ascii", 1) if datatype == "char" else ("utf-16-be", 2)

        def counted(text: str) -> bytes:
            data = text.encode(encoding)
            return (len(data) // size).to_bytes(4) + data

        return each_text(counted, values).tolist()
    if datatype == "boolean":
        values = np.where(values, b"T", b"F")
    return values.astype(values.dtype.newbyteorder(">")).view(f"V{values.itemsize}").tolist()
