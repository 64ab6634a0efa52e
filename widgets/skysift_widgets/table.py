"""The catalogue beside a viewer: sorted and filtered here, and sent a page at a time."""

import html
import operator
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from astropy.table import Table
from bokeh.models import ColumnDataSource
from bokeh.models.dom import HTML
from bokeh.models.widgets.tables import DataTable, ScientificFormatter, StringFormatter, TableColumn
from bokeh.transform import factor_cmap

from skysift.cache import plain
from skysift.errors import InputError
from skysift.parameters import suggest
from skysift.vetting import DECISIONS

from .panels import unit_text

#: The most numbers that a report's table holds.
REPORT_CELLS = 1_000_000
#: The rows that the browser holds at once; it would take seconds to sort a whole survey's.
PAGE = 1000
TEXT = np.dtypes.StringDType()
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


def matching(columns: Mapping[str, np.ndarray], text: str) -> np.ndarray:
    """Say which rows pass a filter such as ``length > 300 and contrast >= 0.5``.

    Clauses are joined by ``and`` or by commas. One without a comparison is looked
    for in the columns of text.
    """
    keep = np.ones(len(columns["id"]), bool)
    names = {name.lower(): name for name in columns}
    for clause in filter(None, map(str.strip, re.split(r"(?i),(?!\d)|&+|\band\b", text))):
        if not (found := _CLAUSE.fullmatch(clause)):
            if re.search("[<>=≤≥]", clause):
                raise InputError(f"{clause!r} is not a filter; write one as 'id > 10'.")
            texts = (np.strings.lower(v) for v in columns.values() if v.dtype.kind in "UT")
            keep &= np.any([np.strings.find(v, clause.lower()) >= 0 for v in texts], axis=0)
            continue
        name, sign, wanted = found.groups()
        if name.lower() not in names:
            raise InputError(f"There is no column {name!r}; {suggest(name, columns)}")
        values, wanted = columns[names[name.lower()]], wanted.strip("'\"").lower()
        if values.dtype.kind in "UT":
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
        self.columns = {name: _joined([plain(t[name]) for t in tables]) for name in shared}
        self.columns |= extra
        self.counts = [len(table) for table in tables]
        if len(tables) > 1:
            self.columns["run"] = np.repeat(np.array(list(catalogs), TEXT), self.counts)
        self.order = self._sorted = np.arange(sum(self.counts))
        self.page, self._wanted = self.order[:0], np.ones(len(self.order), bool)
        self.shown = [name for name in dict.fromkeys(("run", *shown)) if name in self.columns]
        self.source = ColumnDataSource({name: [] for name in self.shown})
        units = {name: getattr(tables[0][name], "unit", None) for name in shared}
        self.figure = DataTable(
            source=self.source,
            columns=[self._column(name, units.get(name)) for name in self.shown],
            width=size[0],
            height=size[1],
            index_position=None,
            reorderable=False,
            row_height=22,
            stylesheets=[_STYLE],
            name="table",
        )
        self.figure.update(multi_selectable=False)

    def _column(self, name: str, unit: Any) -> TableColumn:
        values, position = self.columns[name], name in ("l", "b", "RA", "Dec")
        formatter: Any = StringFormatter()
        if values.dtype.kind == "f":
            digits, smallest = (4, -9) if position else (2, -2)
            formatter = ScientificFormatter(precision=digits, power_limit_low=smallest)
        if name == "decision":
            formatter.text_color = factor_cmap(name, _COLOURS, DECISIONS)
        below = "deg" if position else unit_text(unit)[2:-1]
        title = HTML(html=f"{html.escape(name)}<br><small>{html.escape(below)}</small>")
        width = {"id": 50, "note": 90, "decision": 90, "rel": 40}.get(name, max(64, 8 * len(name)))
        return TableColumn(field=name, title=title, formatter=formatter, width=width)

    def locate(self, row: int) -> tuple[int, int]:
        """Return which catalogue a row comes from, and its index there."""
        which = int(np.searchsorted(np.cumsum(self.counts), row, "right"))
        return which, row - sum(self.counts[:which])

    def keep(self, wanted: np.ndarray) -> None:
        """List only these rows."""
        self._wanted, self.order = wanted, self._sorted[wanted[self._sorted]]

    def sort(self, name: str, *, ascending: bool) -> None:
        """Order the rows by a column, with blanks last either way."""
        values = self.columns[name]
        ranks = values if values.dtype.kind == "f" else np.unique(values, return_inverse=True)[1]
        self._sorted = np.argsort(ranks if ascending else -ranks, kind="stable")
        self.keep(self._wanted)

    def beside(self, row: int | None, step: int) -> int | None:
        """Return the listed row after or before ``row``, which need not be listed itself."""
        if row is None:
            return int(self.order[0]) if len(self.order) else None
        at = int(np.flatnonzero(self._sorted == row)[0])
        rest = self._sorted[at + 1 :] if step > 0 else self._sorted[:at][::-1]
        rest = rest[self._wanted[rest]]
        return int(rest[0]) if len(rest) else None

    def send(self, row: int | None, *, changed: bool = False, top: bool = False) -> int:
        """Show the page that holds ``row``, or the ``top`` one, and return where it starts."""
        places = np.flatnonzero(self.order == row)
        start = 0 if top or not places.size else int(places[0]) // PAGE * PAGE
        page = self.order[start : start + PAGE]
        if changed or not np.array_equal(page, self.page):
            self.page = page
            self.source.data = self._cells(page, {"_row": np.arange(len(self._wanted))})
        self.source.selected.indices = np.flatnonzero(page == row).tolist()
        return start

    def _cells(self, rows: np.ndarray, hidden: Mapping[str, np.ndarray]) -> dict[str, Any]:
        columns = {name: self.columns[name] for name in self.shown} | dict(hidden)
        return {name: _for_browser(values[rows]) for name, values in columns.items()}

    def freeze(self, places: np.ndarray) -> int:
        """Hold every listed row that a report has room for, the largest first, and count them.

        ``places`` has the X, Y and width of the view that each row leads to.
        """
        hidden = dict(zip(("_x", "_y", "_span"), places, strict=True))
        # A cell of text takes about three times the room of a number.
        room = 3 + sum(1 if self.columns[name].dtype.kind in "fiu" else 3 for name in self.shown)
        largest = np.argsort(-places[2, self.order], kind="stable")[: REPORT_CELLS // room]
        rows = self.order[np.sort(largest)]
        selected = self.page[self.source.selected.indices]
        self.page, self.source.data = rows, self._cells(rows, hidden)
        self.source.selected.indices = np.flatnonzero(np.isin(rows, selected)).tolist()
        return len(rows)


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _for_browser(values: np.ndarray) -> Any:
    if values.dtype.kind == "b":
        return np.where(values, "yes", "no").tolist()
    if values.dtype.kind in "fiu":
        return values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
    return values.tolist()
