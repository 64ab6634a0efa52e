"""A viewer's sources: which are listed, which is selected, and what has been decided."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import ipywidgets as w
import numpy as np
from astropy.table import Row, Table

from skysift.cache import plain
from skysift.errors import InputError
from skysift.vetting import DECISIONS, Decisions, Places

from .controls import bar, button, entry, sized
from .grid import lon_lat
from .table import PAGE, TEXT, CatalogTable, matching

if TYPE_CHECKING:
    from .viewer import Viewer

_BUTTONS = (
    ("Accept", "accept", "a", "success"),
    ("Reject", "reject", "r", "danger"),
    ("Unsure", "unsure", "u", "warning"),
    ("Clear", "undecided", "c", ""),
)


class Listing:
    """Ties a table to a viewer. Rows are counted through all of its catalogues.

    Attributes
    ----------
    row : int or None
        The selected row.
    """

    def __init__(
        self,
        viewer: Viewer,
        catalogs: Mapping[str, Table],
        places: np.ndarray,
        shown: list[str],
        size: tuple[int, int],
        decisions: Decisions | None,
        plausible: np.ndarray | None,
    ) -> None:
        self._viewer, self.catalogs, self.places = viewer, list(catalogs.values()), places
        self.decisions = decisions
        self.row: int | None = None
        self._known = [Places(catalog) for catalog in self.catalogs]
        grid, act = viewer.grid, viewer.acting
        extra = {} if plausible is None else {"plausible": plausible}
        if grid.has_sky:
            position = lon_lat(grid.to_sky(*places[:2]), grid.frame)
            extra |= dict(zip(grid.names, position, strict=True))
        shown = ["id", "decision", *grid.names, *shown, "note"]
        self.table = CatalogTable(catalogs, extra | self._decided(), shown, size)

        example = "snr > 5" if plausible is not None else "elongation > 5"
        self.filter = entry("Filter", f"{example}, id < 100", 260, act(lambda _: self.refilter()))
        self.state = w.Dropdown(options=["all", *DECISIONS], **sized("Show", 150))
        limits = "Masks under 0.3 Mpc across, and 7 to 750 km/s wide"
        self.plausible = w.Checkbox(indent=False, **sized("Plausible only", 115, limits))
        self.count = w.Label()
        for widget in (self.state, self.plausible):
            widget.observe(act(lambda _: self.refilter()), "value")
        self.shortcuts: dict[str, Callable[[], None]] = {
            "p": act(partial(self.step, -1)),
            "n": act(partial(self.step, 1)),
        }
        steps = [
            button(label, self.shortcuts[key], tooltip=f"Key: {key}")
            for label, key in (("Previous", "p"), ("Next", "n"))
        ]
        filters = [self.filter, self.state] if decisions else [self.filter]
        if plausible is not None:
            filters.append(self.plausible)
        self.bars = [bar(*steps, *filters, self.count)]
        self.note = entry(
            "Note", "saved with Enter or a decision", 380, act(lambda _: self.decide())
        )
        if decisions:
            buttons = []
            for label, decision, key, style in _BUTTONS:
                self.shortcuts[key] = act(partial(self.decide, decision))
                options = {"button_style": style, "tooltip": f"Key: {key}"}
                buttons.append(button(label, self.shortcuts[key], **options))
            self.bars.insert(0, bar(*buttons, self.note))
        self._passing = np.ones(places.shape[1], bool)
        self._list()

    def _decided(self) -> dict[str, np.ndarray]:
        if self.decisions is None:
            return {}
        columns = {"decision": np.full(self.places.shape[1], "undecided", "U9")}
        columns["note"], start = np.empty(self.places.shape[1], TEXT), 0
        for known in self._known:
            rows, decisions, notes = self.decisions.lookup(known)
            columns["decision"][start + rows], columns["note"][start + rows] = decisions, notes
            start += len(known.ids)
        return columns

    def answer(self, kind: str, **request: Any) -> None:
        """Act on what the browser says of the table or the keyboard."""
        if kind == "row":
            self.select(request["row"])
        elif kind == "key":
            self.shortcuts[request["key"]]()
        elif kind == "sort":
            self.table.sort(request["name"], ascending=request["ascending"])
            with self._viewer.changing() as message:
                self._send(top=True)
                message["top"] = True

    def refilter(self) -> None:
        self._passing = matching(self.table.columns, self.filter.value)
        self._list()
        self._viewer.say(self.count.value)

    def _list(self) -> None:
        columns, wanted = self.table.columns, self._passing.copy()
        if self.state.value != "all":
            wanted &= columns["decision"] == self.state.value
        if self.plausible.value:
            wanted &= columns["plausible"]
        self.table.keep(wanted)
        self._send(changed=True)

    def _send(self, **options: bool) -> None:
        start, listed = self.table.send(self.row, **options), len(self.table.order)
        text = f"{listed:,} of {self.places.shape[1]:,} listed"
        if listed > PAGE:
            text = f"{start + 1:,} to {start + len(self.table.page):,} of {listed:,} listed"
        if self.decisions:
            text += f", {np.sum(self.table.columns['decision'] != 'undecided'):,} decided"
        self.count.value = text

    def source(self, row: int) -> tuple[int, Row]:
        """Return which catalogue a row is from, and its entry there."""
        which, index = self.table.locate(row)
        return which, self.catalogs[which][index]

    def row_of(self, label: int, which: int | None = None) -> int:
        """Return the row with this id in one catalogue, by default in that of the selected row."""
        if which is None:
            which = 0 if self.row is None else self.table.locate(self.row)[0]
        found = np.flatnonzero(np.asarray(self.catalogs[which]["id"]) == label)
        if not found.size:
            raise InputError(f"The catalogue has no source with id {label}.")
        return sum(self.table.counts[:which]) + int(found[0])

    def find(self, source: Row) -> int:
        """Return the row that is this entry of one of the catalogues, whose ids may overlap."""
        names = [name for name in ("id", "x", "y") if name in source.colnames]
        for which, catalog in enumerate(self.catalogs):
            same = [
                np.isclose(plain(catalog[n]), plain(source[n]), rtol=0, atol=0.01, equal_nan=True)
                for n in names
            ]
            if names and (found := np.flatnonzero(np.all(same, axis=0))).size:
                return sum(self.table.counts[:which]) + int(found[0])
        raise InputError("That row is not in this viewer's catalogues; go to its position.")

    def _scales(self, spans: Any) -> Any:
        return np.fmax(2 * spans, 40) / min(self._viewer.canvas.size)

    def select(self, row: int, *, move: bool = True) -> None:
        """Mark a row, show its details and, with ``move``, bring it into view."""
        viewer = self._viewer
        with viewer.changing():
            if self.decisions and self.row is not None and self.note.value != self._note():
                self.decide()
            self.row = row
            # Before any drawing, which may fail and must not leave the last source's note here.
            if self.decisions:
                self.note.value = self._note()
            self._send()
            x, y, span = self.places[:, row]
            if move and np.isfinite(x + y):
                viewer.look_at(viewer.canvas.around(x, y, float(self._scales(span))))
            viewer.show_source(*self.source(row))

    def _note(self) -> str:
        return str(self.table.columns["note"][self.row])

    def step(self, by: int) -> None:
        if (row := self.table.beside(self.row, by)) is not None:
            self.select(row)

    def decide(self, decision: str | None = None) -> None:
        """Save the note, and any decision, for the selected row. A decision moves on."""
        if self.decisions is None or self.row is None:
            raise InputError("Select a source first: click its row, or click it on the map.")
        which, index = self.table.locate(self.row)
        note = None if self.note.value == self._note() else self.note.value
        self.decisions.record(self._known[which], index, decision, note)
        label = self.catalogs[which]["id"][index]
        with self._viewer.changing():
            self.table.columns |= self._decided()
            self.note.value = self._note()
            self._list()
            if decision not in (None, "undecided"):
                self.step(1)
            self._viewer.say(
                f"Saved for {label}: {decision or 'the note'}, in {self.decisions.path}"
            )

    def freeze(self, reduction: int) -> str:
        """Make the table ready for a report whose maps are reduced, and return words on it."""
        canvas, (x, y, spans) = self._viewer.canvas, self.places
        widths = np.hypot(self._scales(spans), reduction / 4) * canvas.size[0] * canvas.grid.step[0]
        count = self.table.freeze(np.array([x, y, widths]))
        listed = len(self.table.order)
        cut = f" The table has the {count:,} largest of {listed:,} sources." * (count < listed)
        return f" Click a column's heading to sort, or a row to go there.{cut}"
