"""The catalogue beside a viewer: rows that sort in the browser, and filters that the user types."""

import html
import operator
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from astropy.table import Table
from bokeh.models import (
    AllIndices,
    CDSView,
    ColumnDataSource,
    DataTable,
    IndexFilter,
    ScientificFormatter,
    StringFormatter,
    TableColumn,
)
from bokeh.transform import factor_cmap

from skysift.errors import InputError
from skysift.parameters import suggest
from skysift.vetting import DECISIONS

#: The most numbers that a report's table holds.
REPORT_CELLS = 1_000_000
_COLOURS = ("#80868f", "#1a9850", "#d73027", "#c98a00")
_COMPARISONS = {
    **{"<=": operator.le, "≤": operator.le, ">=": operator.ge, "≥": operator.ge},
    **{"!=": operator.ne, "==": operator.eq, "=": operator.eq, "<": operator.lt, ">": operator.gt},
}
_CLAUSE = re.compile(rf"(\w+)\s*({'|'.join(_COMPARISONS)})\s*(.+)")
_STYLE = """
.slick-header-column.ui-state-default { height: 28px; font-size: 11px; line-height: 13px; }
.slick-header-column small { color: #80868f; }
.slick-cell { font-size: 12px; font-variant-numeric: tabular-nums; }
.slick-cell.selected { background: #cfe6fb; }
.slick-row { cursor: pointer; color: #1c1c1c; }
.slick-viewport, .slick-header-columns { background: #fff; color: #1c1c1c; }
"""


def plain(column: Any) -> np.ndarray:
    """Return a column without its unit, and with NaN or "" where it is masked."""
    values = np.asarray(getattr(column, "unmasked", column))
    mask = np.asarray(getattr(column, "mask", False))
    return (
        np.where(mask, "" if values.dtype.kind == "U" else np.nan, values) if mask.any() else values
    )


def matching(columns: Mapping[str, np.ndarray], text: str) -> np.ndarray:
    """Say which rows pass a filter such as ``length > 300 and contrast >= 0.5``.

    Clauses are joined by ``and`` or by a comma and a space. One without a comparison is looked
    for in the columns of text.
    """
    keep = np.ones(len(columns["id"]), bool)
    names = {name.lower(): name for name in columns}
    for clause in filter(None, map(str.strip, re.split(r"(?i),\s|&+|\band\b", text))):
        if not (found := _CLAUSE.fullmatch(clause)):
            if re.search("[<>=≤≥]", clause):
                raise InputError(f"{clause!r} is not a filter; write one as 'id > 10'.")
            texts = (np.strings.lower(v) for v in columns.values() if v.dtype.kind == "U")
            keep &= np.any([np.strings.find(v, clause.lower()) >= 0 for v in texts], axis=0)
            continue
        name, sign, wanted = found.groups()
        if name.lower() not in names:
            raise InputError(f"There is no column {name!r}; {suggest(name, columns)}")
        values, wanted = columns[names[name.lower()]], wanted.strip("'\"").lower()
        if values.dtype.kind == "U":
            keep &= _COMPARISONS[sign](np.strings.lower(values), wanted)
            continue
        try:
            limit = float({"true": "1", "false": "0"}.get(wanted, wanted.replace("\u2212", "-")))
        except ValueError:
            raise InputError(
                f"{name} needs a plain number in the column's unit, not {wanted!r}."
            ) from None
        keep &= _COMPARISONS[sign](values, limit)
    return keep


class CatalogTable:
    """The rows of one or more catalogues, one after another.

    Attributes
    ----------
    columns : dict
        Every column that the catalogues share, and those of ``extra``, for filters.
    order : numpy.ndarray
        The rows that pass the filter, as they are listed.
    """

    def __init__(
        self,
        catalogs: Mapping[str, Table],
        extra: Mapping[str, np.ndarray],
        shown: list[str],
        size: tuple[int, int],
    ) -> None:
        tables = list(catalogs.values())
        shared = [n for n in tables[0].colnames if all(n in t.colnames for t in tables)]
        self.columns = {n: np.concatenate([plain(t[n]) for t in tables]) for n in shared}
        self.columns |= extra
        self.counts = [len(table) for table in tables]
        if len(tables) > 1:
            self.columns["run"] = np.repeat(list(catalogs), self.counts)
        self.order = np.arange(sum(self.counts))
        self.shown = [name for name in ("run", *shown) if name in self.columns]
        self.source = ColumnDataSource({name: _cells(self.columns[name]) for name in self.shown})
        units = {name: getattr(tables[0][name], "unit", None) for name in shared}
        self.figure = DataTable(
            source=self.source,
            view=CDSView(),
            columns=[self._column(name, units.get(name)) for name in self.shown],
            width=size[0],
            height=size[1],
            index_position=None,
            multi_selectable=False,
            row_height=22,
            stylesheets=[_STYLE],
            name="table",
        )

    def _column(self, name: str, unit: Any) -> TableColumn:
        kind, position = self.columns[name].dtype.kind, name in ("l", "b", "RA", "Dec")
        formatter: Any = StringFormatter(text_align="left" if kind == "U" else "right")
        if kind == "f":
            digits = (
                4
                if position
                else 0
                if np.nanmin(abs(self.columns[name]), initial=1e3) >= 1e3
                else 2
            )
            formatter = ScientificFormatter(
                precision=max(digits, 1), power_limit_low=-9 if position else -2, text_align="right"
            )
        if name == "decision":
            formatter.update(font_style="bold", text_color=factor_cmap(name, _COLOURS, DECISIONS))
        below = "deg" if position else unit.to_string("unicode") if unit else ""
        # Headers, unlike cells, are HTML.
        title = f"{html.escape(name)}<br><small>{html.escape(below)}</small>"
        width = {"id": 45, "note": 120, "decision": 85}.get(name, 70)
        return TableColumn(field=name, title=title, formatter=formatter, width=width)

    def locate(self, row: int) -> tuple[int, int]:
        """Return which catalogue a row comes from, and its index there."""
        which = int(np.searchsorted(np.cumsum(self.counts), row, "right"))
        return which, row - sum(self.counts[:which])

    def keep(self, wanted: np.ndarray) -> None:
        """List only these rows."""
        if wanted.sum() == len(self.order) and wanted[self.order].all():
            return
        still = self.order[wanted[self.order]]
        self.order = np.r_[still, np.setdiff1d(np.flatnonzero(wanted), still)]
        rows = np.flatnonzero(wanted).tolist()
        self.figure.view.filter = AllIndices() if wanted.all() else IndexFilter(rows)

    def beside(self, row: int | None, step: int) -> int | None:
        """Return the row listed ``step`` places on; the first if ``row`` is not listed."""
        places = np.flatnonzero(self.order == row)
        at = places[0] + step if places.size else 0
        return int(self.order[at]) if 0 <= at < len(self.order) else None

    def update(self, columns: Mapping[str, np.ndarray]) -> None:
        """Replace columns, sending the browser only the cells that differ."""
        patches = {
            name: [(int(k), str(new[k])) for k in np.flatnonzero(new != self.columns[name])]
            for name, new in columns.items()
        }
        self.columns |= columns
        if patches := {name: cells for name, cells in patches.items() if cells}:
            self.source.patch(patches)

    def freeze(self, places: np.ndarray) -> int:
        """Add each row's (X, Y, span) for a report to go to, and return how many rows fit in it."""
        data = dict(self.source.data) | dict(
            zip(("_x", "_y", "_span"), map(_cells, places), strict=True)
        )
        # A cell of text takes about three times the room of a number.
        count = REPORT_CELLS // sum(3 if isinstance(cells, list) else 1 for cells in data.values())
        self.source.data = {name: cells[:count] for name, cells in data.items()}
        return min(count, places.shape[1])


def _cells(values: np.ndarray) -> Any:
    if values.dtype.kind == "b":
        return np.where(values, "yes", "no").tolist()
    if values.dtype.kind in "fiu":
        return values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
    return values.tolist()
