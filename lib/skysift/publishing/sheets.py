"""What the writers of the formats are given."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from astropy.coordinates import BaseCoordinateFrame
from astropy.table import Table

from ..vetting import one_line


@dataclass(frozen=True)
class Sheet:
    """A table of plain, described columns, with what must be published beside it.

    Attributes
    ----------
    name : str
        filaments, spines or sources.
    frame : astropy frame or None
        That of ``lon`` and ``lat``, or of ``ra`` and ``dec``.
    """

    name: str
    table: Table
    title: str
    frame: BaseCoordinateFrame | None
    provenance: Mapping[str, Any]

    def facts(self) -> Iterator[tuple[str, str]]:
        """Yield the table's metadata and the provenance as names and lines of text."""
        yield from _flat({**self.table.meta, **self.provenance})


def _flat(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in facts.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None and value != []:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield one_line(f"{prefix}{key}"), one_line(text)
