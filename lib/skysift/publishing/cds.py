"""A ReadMe and its fixed-width data files, as the CDS takes them for VizieR."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.table import Column

from .sheets import Sheet
from .values import ascii_text, blanks, each_text, in_standard_unit

_WIDTH = 80
_RULE = "-" * _WIDTH
_DIGITS = 7
_LONGEST_FIXED = 16
_ROWS_AT_ONCE = 10_000


@dataclass(frozen=True)
class _Field:
    """A column's layout: ``code`` is its Fortran format and ``pattern`` the same for ``%``."""

    name: str
    unit: str
    explanation: str
    values: np.ndarray
    blank: np.ndarray
    width: int
    code: str
    pattern: str

    def cells(self, rows: slice) -> list[str]:
        cells = list(map(self.pattern.__mod__, self.values[rows].tolist()))
        for row in np.flatnonzero(self.blank[rows]):
            cells[row] = " " * self.width
        return cells


def write_cds(readme: Path, sheets: dict[Path, Sheet], authors: str | None) -> None:
    """Write each sheet's data to its path, and the ReadMe that calls it ``NAME.dat``."""
    summary, layouts = [], []
    for path, sheet in sheets.items():
        fields = [_field(column) for column in sheet.table.itercols()]
        with path.open("w", encoding="ascii", newline="\n") as file:
            for start in range(0, len(sheet.table), _ROWS_AT_ONCE):
                cells = (field.cells(slice(start, start + _ROWS_AT_ONCE)) for field in fields)
                file.writelines(" ".join(row).rstrip() + "\n" for row in zip(*cells, strict=True))
        length = sum(field.width + 1 for field in fields) - 1
        what = "Points along each filament, in order" if sheet.name == "spines" else "The catalogue"
        summary.append(f"{sheet.name + '.dat':<14}{length:>5}{len(sheet.table):>9}   {what}")
        layouts += _layout(sheet.name, fields)
    main = next(iter(sheets.values()))
    lines = [*_wrap(main.title), "=" * _WIDTH, *_wrap(main.title)]
    lines += _wrap(authors or "[Authors]", "    ")
    lines += ["    [Reference]", "=" * _WIDTH, "Keywords: " + _keywords(main), ""]
    lines += ["Abstract:", "    [Abstract]", "", "Description:"]
    lines += _wrap(_description(main), "    ")
    lines += ["", "File Summary:", _RULE, " FileName     Lrecl  Records   Explanations", _RULE]
    lines += [f"{'ReadMe':<14}{_WIDTH:>5}{'.':>9}   This file", *summary, _RULE, "", *layouts]
    lines += ["History:"]
    for name, text in main.facts():
        lines += _wrap(f"{name}: {text}", "    ", "      ")
    lines += ["=" * _WIDTH, "(End)"]
    readme.write_text("\n".join(lines) + "\n", encoding="ascii", newline="\n")


def _keywords(sheet: Sheet) -> str:
    return "radio lines: galaxies" if sheet.name == "sources" else "ISM: structure"


def _description(sheet: Sheet) -> str:
    export = sheet.provenance["export"]
    sentences = [f"Made with skysift {sheet.provenance['run']['versions']['skysift']}."]
    sentences += [*sheet.table.meta.get("notes", []), *export["notes"]]
    return " ".join([*sentences, "Booleans are 0 or 1. History gives the run's parameters."])


def _wrap(text: str, first: str = "", later: str | None = None) -> list[str]:
    # A line that began with a number would be read as the bytes of another column.
    glued = re.sub(r" (?=[\d-])", "\N{NO-BREAK SPACE}", ascii_text(text))
    lines = textwrap.wrap(
        glued,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=first if later is None else later,
        break_on_hyphens=False,
    )
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]


def _layout(name: str, fields: list[_Field]) -> list[str]:
    units = max(len("Units"), *(len(field.unit) for field in fields))
    heading = f"    Bytes Format {'Units':<{units}} {'Label':<14} Explanations"
    lines, start = [f"Byte-by-byte Description of file: {name}.dat", _RULE, heading, _RULE], 1
    for field in fields:
        end = start + field.width - 1
        place = f"{start:>4}-{end:>4}" if end > start else f"{end:>9}"
        lead = f"{place} {field.code:<6} {field.unit:<{units}} {field.name:<14} "
        lines += _wrap("? " * bool(field.blank.any()) + field.explanation, lead, " " * (33 + units))
        start = end + 2
    return [*lines, _RULE, ""]


def _field(column: Column) -> _Field:
    column, unit = in_standard_unit(column, "cds")
    values, blank = np.asarray(column), blanks(column)
    if values.dtype == object:
        values = each_text(ascii_text, values)
        width = max(map(len, values[~blank]), default=1)
        code, pattern = f"A{width}", f"%-{width}s"
    elif values.dtype.kind == "f":
        blank = blank | np.isinf(values)
        width, decimals, letter = _float_layout(values[~blank], unit == "deg")
        code, pattern = f"{letter}{width}.{decimals}", f"%#{width}.{decimals}{letter}"
    else:
        known = values[~blank].astype(np.int64)
        width = max(len(str(end)) for end in (known.min(initial=0), known.max(initial=0)))
        code, pattern = f"I{width}", f"%{width}d"
    text = column.description.lstrip("?[]*! ") or column.name  # These would be read as codes.
    return _Field(column.name, unit or "---", text, values, blank, width, code, pattern)


def _float_layout(values: np.ndarray, degrees: bool) -> tuple[int, int, str]:
    """Return the width, decimals and letter that keep 7 digits of each value, or 1e-7 degrees."""
    sizes = np.abs(values[values != 0])
    if not sizes.size:
        return 4, 1, "F"
    first, last = (int(np.floor(np.log10(size))) for size in (sizes.max(), sizes.min()))
    needed = _DIGITS if degrees else max(_DIGITS - 1 - last, 1)
    if first < _LONGEST_FIXED:
        tried = range(1, min(needed, _DIGITS))
        decimals = next((n for n in tried if (values.round(n) == values).all()), needed)
        width = max(len(f"{end:.{decimals}f}") for end in (values.min(), values.max(), 0))
        width = max(width, (decimals + 3) * bool(np.signbit(values).any()))
        if width <= _LONGEST_FIXED:
            return width, decimals, "F"
    return _DIGITS + 6 + (max(first + 1, -last) > 99), _DIGITS - 1, "E"
