"""From a run to a folder of files that can be published."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Column, Table

from ..errors import InputError
from ..files import PathLike, atomic_path, refuse_overwrite
from ..images import Summarised
from ..runs import Run
from ..vetting import DECISIONS, Decisions, Places, sky_frame, sky_positions
from .catalogues import RunCatalogue, open_catalogue
from .cds import write_cds
from .columns import describe
from .command import FORMATS
from .ds9 import write_regions
from .ecsv import write_ecsv
from .fits import write_fits
from .matching import Matcher
from .sheets import Sheet
from .values import plain_column
from .votable import write_votable

FORMAT_VERSION = 1
PROVENANCE = "provenance.json"
_SUFFIXES = {"fits": "fits", "votable": "vot", "ecsv": "ecsv", "cds": "dat"}
_WRITERS = {"fits": write_fits, "votable": write_votable, "ecsv": write_ecsv}


@dataclass(frozen=True, eq=False, repr=False)
class Exported(Summarised):
    """What `export` wrote.

    Attributes
    ----------
    files : list of Path
    table : Table
        The catalogue as it is in them.
    notes : list of str
        What was left out, changed or not found.
    """

    folder: Path
    files: list[Path]
    table: Table
    notes: list[str]

    def summary(self) -> dict[str, object]:
        return {
            "folder": self.folder,
            "files": ", ".join(path.name for path in self.files),
            "rows": f"{len(self.table):,}",
            **{f"note {number}": note for number, note in enumerate(self.notes, 1)},
        }


def export(
    run: Run | PathLike,
    folder: PathLike | None = None,
    *,
    formats: str | Iterable[str] = FORMATS,
    decisions: Decisions | PathLike | None = None,
    only: str | Iterable[str] | None = None,
    match: Any = None,
    radius: u.Quantity | str | None = None,
    velocity_tolerance: u.Quantity | str | None = None,
    title: str | None = None,
    authors: str | None = None,
    overwrite: bool = False,
) -> Exported:
    """Write a run's catalogue for publication, with its vetting decisions and provenance.

    Parameters
    ----------
    run : Run or path
        A run of notebook 03, 05 or 06, or its ``output_dir``.
    folder : path, optional
        By default, ``export`` in the run's folder.
    formats : str or list of str
        Of fits, votable, ecsv, ds9 and cds.
    decisions : path, optional
        By default, ``decisions.ecsv`` in the run's folder, if it is there.
    only : str or list of str, optional
        Keep the rows with these decisions, such as ``"accept"``. By default all are kept.
    match, radius, velocity_tolerance : optional
        A catalogue to match with, and the limits; see `cross_match`.
    title, authors : str, optional
    overwrite : bool
        An earlier export's unedited files are always replaced. This replaces others too, though
        never an input.
    """
    formats = _words("formats", formats, FORMATS)
    only = None if only is None else _words("only", only, DECISIONS)
    found = open_catalogue(run)
    folder = Path(found.run.folder / "export" if folder is None else folder).expanduser().absolute()
    vetted = _decisions(found, decisions, needed=only is not None)
    if match is None and (radius is not None or velocity_tolerance is not None):
        raise InputError("radius and velocity_tolerance limit a cross-match; give match too.")
    matcher = None if match is None else Matcher(match, radius, velocity_tolerance)
    inputs = [found.run.folder / name for name in found.run.products if "/" not in name]
    used = [*([vetted.path] if vetted else []), *([match] if _is_path(match) else [])]
    used = [Path(path).expanduser().absolute() for path in used]
    names = _file_names(found.name, formats)
    earlier = _claim(
        folder, names, [*inputs, *used, *found.run.record["input_checksums"]], overwrite
    )

    table, spines, notes = _tables(found, vetted, only, matcher)
    if {"fits", "cds"} & set(formats) and (foreign := _not_ascii(table)):
        notes.append(f"FITS and CDS hold only ASCII, so {foreign} has escapes such as \\xe9 there.")
    details = {
        "format_version": FORMAT_VERSION,
        "skysift": version("skysift"),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "input_checksums": {str(path): _checksum(path) for path in used},
        "only": only,
        "notes": notes,
    }
    record = {key: value for key, value in found.run.record.items() if key != "products"}
    provenance = {"export": details, "run": record}
    title = title or _title(found)
    sheets = [
        Sheet(name, item, title, sky_frame(table), provenance)
        for name, item in ((found.name, table), ("spines", spines))
        if item is not None
    ]
    # No file is put in place until all are written, and the provenance goes last.
    with ExitStack() as stack:
        paths = {n: stack.enter_context(atomic_path(folder / n)) for n in (PROVENANCE, *names)}
        _write(found, sheets, formats, paths, authors, notes)
        if left := sorted(name for name in earlier.keys() - paths if (folder / name).exists()):
            notes.append(f"Left from an earlier export, and not updated: {', '.join(left)}.")
        sums = {name: earlier[name] for name in left} | {n: _checksum(paths[n]) for n in names}
        paths[PROVENANCE].write_text(json.dumps(provenance | {"files": sums}, indent=2) + "\n")
    return Exported(folder, [folder / name for name in (*names, PROVENANCE)], table, notes)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _words(name: str, given: Any, allowed: tuple[str, ...]) -> list[str]:
    items = given.split(",") if isinstance(given, str) else np.atleast_1d(list(given))
    words = [str(word).strip().lower() for word in items]
    if not words or not set(words) <= set(allowed):
        raise InputError(f"{name}={given!r} must be one or more of {', '.join(allowed)}.")
    return [word for word in allowed if word in words]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def _title(found: RunCatalogue) -> str:
    path = found.run.parameters.get("cube_path")
    if found.run.notebook == "segmentation":
        path = found.run.parameters["map_path"]
    data = "simulated data" if found.simulated else path and Path(path).name
    return found.name.capitalize() + (f" in {data}" if data else "")


def _decisions(found: RunCatalogue, given: Any, *, needed: bool) -> Decisions | None:
    path = found.run.folder / "decisions.ecsv" if given is None else given
    decisions = path if isinstance(path, Decisions) else Decisions(path)
    if decisions.path.exists():
        decisions.history()
        return decisions
    if given is not None or needed:
        raise InputError(f"{decisions.path} does not exist; give decisions the file from vetting.")
    return None


def _file_names(catalogue: str, formats: list[str]) -> list[str]:
    stems = [catalogue, "spines"] if catalogue == "filaments" else [catalogue]
    names = [f"{stem}.{_SUFFIXES[kind]}" for stem in stems for kind in formats if kind != "ds9"]
    return names + [f"{catalogue}.reg"] * ("ds9" in formats) + ["ReadMe"] * ("cds" in formats)


def _claim(folder: Path, names: list[str], inputs: list, overwrite: bool) -> dict[str, str]:
    """Raise if these files may not be written. Return the checksums of an earlier export."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    try:
        record = json.loads((folder / PROVENANCE).read_bytes())
        earlier = dict(record["files"]) if "export" in record else None
    except OSError, ValueError, KeyError, TypeError:
        earlier = None
    for name in (*names, PROVENANCE):
        refuse_overwrite(path := folder / name, inputs)
        if path.is_dir():
            raise InputError(f"{path} is a folder; export somewhere else.")
        if overwrite or not path.exists():
            continue
        if earlier is None or (name != PROVENANCE and earlier.get(name) != _checksum(path)):
            raise InputError(
                f"{path} was edited, or is not from an export; move it, or give overwrite."
            )
    return earlier or {}


def _tables(
    found: RunCatalogue, vetted: Decisions | None, only: list[str] | None, matcher: Matcher | None
) -> tuple[Table, Table | None, list[str]]:
    """Return the catalogue and its spines as they are to be published, and notes on that."""
    table, spines = _plain(found.table), None if found.spines is None else _plain(found.spines)
    notes = ["The data are simulated."] if found.simulated else []
    if found.name == "filaments" and sky_frame(table) is not None:
        sky = sky_positions(table)
        icrs = [table["lon"], table["lat"]] if sky is None else [sky.icrs.ra, sky.icrs.dec]
        columns = [Column(np.asarray(angle), unit=u.deg) for angle in icrs]
        table.add_columns(columns, [3, 3], ["ra_icrs", "dec_icrs"])
    notes.append(_add_decisions(table, vetted))
    if only is not None:
        count, table = len(table), table[np.isin(table["decision"], only)]
        spines = None if spines is None else spines[np.isin(spines["id"], table["id"])]
        notes.append(f"Kept only {', '.join(only)}: {count - len(table):,} rows are left out.")
    if matcher is not None:
        table = matcher.join(table, spines)
        notes.append(table.meta.pop("match"))
    describe(table, found.name, table)
    if spines is not None:
        describe(spines, "spines", table)
    exported = {f"{found.name}.ecsv", "spines.ecsv"}
    if others := [n for n in found.run.products if n.endswith(".ecsv") and n not in exported]:
        notes.append(f"The run's other tables are not exported: {', '.join(others)}.")
    return table, spines, notes


def _plain(table: Table) -> Table:
    columns = {name: plain_column(column) for name, column in table.columns.items()}
    return Table(columns, meta=dict(table.meta), copy=False)


def _add_decisions(table: Table, vetted: Decisions | None) -> str:
    """Add the columns ``decision`` and ``note``, and say what they hold."""
    decisions, notes = (np.full(len(table), text, object) for text in ("undecided", ""))
    said = "No decisions were given, and the run's folder has none: every row is undecided."
    if vetted is not None:
        places, history = Places(table), vetted.history()
        rows, words, remarks = vetted.lookup(places)
        decisions[rows], notes[rows] = words, remarks
        counts = Counter(decisions)
        said = f"Vetting: {', '.join(f'{counts[word]:,} {word}' for word in DECISIONS)}."
        objects = len(np.unique(history["object"][history["kind"] == places.kind]))
        if objects > len(rows):
            said += f" {objects - len(rows):,} objects in {vetted.path.name} match no row."
    table["decision"], table["note"] = Column(decisions), plain_column(Column(notes))
    return said


def _not_ascii(table: Table) -> str:
    texts = (column for column in table.itercols() if column.dtype == object)
    return ", ".join(c.name for c in texts if not all(map(str.isascii, set(np.asarray(c)))))


def _write(
    found: RunCatalogue,
    sheets: list[Sheet],
    formats: list[str],
    paths: Mapping[str, Path],
    authors: str | None,
    notes: list[str],
) -> None:
    if "ds9" in formats:
        spines = sheets[1].table if len(sheets) > 1 else None
        if missing := write_regions(paths[f"{found.name}.reg"], sheets[0], spines, found.grid):
            notes.append(f"{missing:,} rows have no position, and so no DS9 region.")
    for sheet in sheets:
        for kind in _WRITERS.keys() & formats:
            _WRITERS[kind](paths[f"{sheet.name}.{_SUFFIXES[kind]}"], sheet)
    if "cds" in formats:
        write_cds(paths["ReadMe"], {paths[f"{s.name}.dat"]: s for s in sheets}, authors)
