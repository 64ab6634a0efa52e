"""People's decisions about sources, kept by position so that they outlast a catalogue."""

import io
import math
import warnings
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units as u
from astropy.coordinates import ICRS, BaseCoordinateFrame, SkyCoord, frame_transform_graph
from astropy.table import QTable, Table
from astropy.wcs.utils import proj_plane_pixel_scales
from filelock import FileLock
from scipy.spatial import KDTree

from .cubes import Cube
from .errors import InputError
from .files import PathLike, atomic_path
from .spectral import LIGHT_SPEED

FORMAT_VERSION = 1
DECISIONS = ("undecided", "accept", "reject", "unsure")
#: The limits of Barkai et al. 2023 on the extent of a galaxy's mask.
LARGEST_SIZE = 0.3 * u.Mpc
WIDTH_RANGE = (7, 750) * u.km / u.s

# Where an object is, in every form that its catalogue allows, and how far it may move.
_PLACE = {
    **{"ra": "deg", "dec": "deg", "radius": "arcsec", "velocity": "km/s", "frequency": "Hz"},
    **{"half_width": "km/s", "x": "pix", "y": "pix", "z": "pix", "radius_pixels": "pix"},
    "half_depth": "pix",
}
_SIZES = ("radius", "half_width", "radius_pixels", "half_depth")
_COLUMNS = {"object": int, "kind": str, "decision": str, "note": str, "time": str, "id": int}
_COLUMNS |= dict.fromkeys(_PLACE, float)


def column_values(catalog: Table, name: str, unit: Any = None) -> np.ndarray:
    """Return a column as floats in ``unit``: NaN if it is absent or has another kind of unit."""
    unknown = np.full(len(catalog), np.nan)
    if name not in catalog.colnames:
        return unknown
    column = catalog[name]
    values = np.asarray(getattr(column, "unmasked", column), float)
    values = np.where(getattr(column, "mask", False), np.nan, values)
    if unit is None or getattr(column, "unit", None) is None:
        return values
    return values * column.unit.to(unit) if column.unit.is_equivalent(unit) else unknown


def kind_of(catalog: Table) -> str:
    """Return ``"galaxy"`` for a catalogue of `hi.measure`, ``"filament"`` for one of filaments."""
    names = set(catalog.colnames)
    if names >= {"id", "x", "y", "z", "x_min", "x_max", "z_min", "z_max", "ra_icrs"}:
        return "galaxy"
    if names >= {"id", "x", "y", "length"}:
        return "filament"
    raise InputError(
        "The table is not a skysift catalogue: make it with filaments.measure or hi.measure."
    )


def sky_frame(catalog: Table) -> BaseCoordinateFrame | None:
    """Return the frame of the map or cube of a catalogue, or None if it had no coordinates."""
    galaxies = kind_of(catalog) == "galaxy"
    text = catalog.meta.get("sky_frame" if galaxies else "frame") or catalog.meta.get("FRAME")
    if text:
        name, _, equinox = text.partition(" ")
        year = ("B" if name.startswith("fk4") else "J") * equinox[:1].isdigit() + equinox
        return frame_transform_graph.lookup_name(name)(**({"equinox": year} if year else {}))
    lon = column_values(catalog, "ra_icrs" if galaxies else "lon")
    if "frame" in catalog.meta or not np.isfinite(lon).any():
        return None
    if galaxies:
        return ICRS()
    raise InputError(
        "The catalogue has lost the frame of its lon and lat; keep it as ECSV or FITS, "
        'or set catalog.meta["frame"].'
    )


def sky_positions(catalog: Table) -> SkyCoord | None:
    """Return where a catalogue's rows are, or None if their map or cube had no coordinates."""
    galaxies = kind_of(catalog) == "galaxy"
    names = ("ra_icrs", "dec_icrs") if galaxies else ("lon", "lat")
    lon, lat = (column_values(catalog, name, u.deg) * u.deg for name in names)
    if not np.isfinite(lon).any() or (frame := sky_frame(catalog)) is None:
        return None
    return SkyCoord(lon, lat, frame="icrs" if galaxies else frame)


class Places:
    """Where a catalogue's rows are. Making this once saves time when a catalogue is large."""

    def __init__(self, catalog: Table) -> None:
        self.kind, self.ids = kind_of(catalog), np.asarray(catalog["id"])
        self._catalog = catalog

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        return _places(self._catalog)

    @cached_property
    def on_sky(self) -> bool:
        return bool(np.isfinite(self.values["ra"]).any())

    @cached_property
    def points(self) -> np.ndarray:
        return _points(self.values, self.on_sky)

    @cached_property
    def index(self) -> tuple[np.ndarray, KDTree]:
        """The rows that have a position, and a tree of those."""
        rows = np.flatnonzero(np.isfinite(self.points).all(axis=1))
        return rows, KDTree(self.points[rows], balanced_tree=False)


def _points(places: dict[str, np.ndarray], on_sky: bool) -> np.ndarray:
    """Return points whose distances are arcsec on the sky, or else pixels of a map without one."""
    if not on_sky:
        return np.where(np.isnan(places["ra"]), [places["x"], places["y"]], np.nan).T
    ra, dec = np.radians([places["ra"], places["dec"]])
    direction = [np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)]
    return np.transpose(direction) * u.rad.to(u.arcsec)


def _places(catalog: Table) -> dict[str, np.ndarray]:
    places = dict.fromkeys(_PLACE, np.full(len(catalog), np.nan))
    places |= {axis: column_values(catalog, axis) for axis in "xyz"}
    if (sky := sky_positions(catalog)) is not None:
        places |= {"ra": sky.icrs.ra.deg, "dec": sky.icrs.dec.deg}
    if kind_of(catalog) == "filament":
        for name, unit in (("radius", u.arcsec), ("radius_pixels", u.pix)):
            places[name] = column_values(catalog, "length", unit) / 4
        return places
    x, y, z = (
        column_values(catalog, f"{a}_max") - column_values(catalog, f"{a}_min") + 1 for a in "xyz"
    )
    return places | {
        "radius": column_values(catalog, "size_arcsec", u.arcsec) / 2,
        "velocity": column_values(catalog, "v_opt", "km/s"),
        "frequency": column_values(catalog, "freq", u.Hz),
        "half_width": column_values(catalog, "w20_kms", "km/s") / 2,
        "radius_pixels": np.maximum(x, y) / 2,
        "half_depth": z / 2,
    }


def _offsets(
    places: Places, theirs: dict[str, np.ndarray], reaches: float = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairs within so many ``reaches``: their indices, and their offsets.

    Offsets are across the sky and along the spectrum, in the pair's reach and then in ``theirs``.
    """
    ours, here, there = places.values, places.points, _points(theirs, places.on_sky)
    entries = np.flatnonzero(np.isfinite(there).all(axis=1))
    # The floors stand in for sizes that could not be measured.
    size, floor = "radius" if places.on_sky else "radius_pixels", 1.0
    rows, tree = places.index
    near = tree.query_ball_point(there[entries], reaches * np.fmax(theirs[size][entries], floor))
    i = rows[np.concatenate([[], *near]).astype(int)]
    j = np.repeat(entries, np.fromiter(map(len, near), int))

    def reach(name: str, least: float) -> np.ndarray:
        return np.fmax([np.fmin(ours[name][i], theirs[name][j]), theirs[name][j]], least)

    speed = ours["velocity"][i] - theirs["velocity"][j]
    shift = LIGHT_SPEED.value * np.log(ours["frequency"][i] / theirs["frequency"][j])
    along = np.where(np.isnan(speed), shift, speed) / reach("half_width", 5.0)
    channels = (ours["z"][i] - theirs["z"][j]) / reach("half_depth", 1.0)
    along = abs(np.nan_to_num(np.where(np.isnan(along), channels, along)))
    across = np.linalg.norm(here[i] - there[j], axis=1) / reach(size, floor)
    close = np.maximum(across[0], along[0]) <= reaches
    return i[close], j[close], across[:, close], along[:, close]


def _match(places: Places, theirs: dict[str, np.ndarray], objects: np.ndarray) -> np.ndarray:
    """Return the object of each place, or -1. Closest pairs go first."""
    found = np.full(len(places.ids), -1)
    if not len(found) or not len(objects):
        return found
    i, j, across, along = _offsets(places, theirs)
    order = np.lexsort((-objects[j], np.hypot(across[0], along[0])))
    taken: set[int] = set()
    for row, entry in zip(i[order], objects[j[order]], strict=True):
        if found[row] < 0 and entry not in taken:
            found[row] = entry
            taken.add(entry)
    return found


def _claim(places: Places, row: int) -> dict[str, float]:
    """Return a row's place, reaching no more than halfway to a row that could be taken for it."""
    place = {name: values[[row]] for name, values in places.values.items()}
    others, _, across, along = _offsets(places, place, 2)
    share = np.min(np.maximum(across[1], along[1])[others != row] / 2, initial=1)
    return {name: values[0] * (share if name in _SIZES else 1) for name, values in place.items()}


def _last_lines(numbers: np.ndarray, theirs: dict[str, np.ndarray], on_sky: bool) -> np.ndarray:
    """Return, for each line, the last one about the same object.

    Lines pasted from another file reuse numbers, so one out of reach is about another object.
    """
    points = _points(theirs, on_sky).tolist()
    sizes = np.fmax(theirs["radius" if on_sky else "radius_pixels"], 1).tolist()
    known: dict[int, list[list[int]]] = {}
    for line, number in enumerate(numbers.tolist()):
        for lines in known.setdefault(number, []):
            if any(math.dist(points[line], points[k]) <= sizes[k] for k in lines):
                lines.append(line)
                break
        else:
            known[number].append([line])
    last = np.empty(len(numbers), int)
    for lines in chain.from_iterable(known.values()):
        last[lines] = lines[-1]
    return last


class Decisions:
    """An ECSV file with a line for every decision made; an object's last line is the one in force.

    A row of any catalogue takes the decision of the nearest object of its kind within a quarter
    of a filament's length, or within a galaxy's radius and half its line width. The smaller of
    the two sizes counts, and an object serves one row at most. It reaches no more than halfway to
    a neighbour that it had when it was decided.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().resolve()

    def history(self) -> Table:
        """Return every line, oldest first."""
        if not self.path.exists() or (self.path.is_file() and not self.path.stat().st_size):
            units = {name: u.Unit(unit) for name, unit in _PLACE.items()}
            meta = {"skysift_decisions": FORMAT_VERSION}
            return Table(names=list(_COLUMNS), dtype=_COLUMNS.values(), units=units, meta=meta)
        try:
            lines = self.path.read_text(encoding="utf-8-sig").splitlines()
            with warnings.catch_warnings(action="ignore"):
                table = Table.read(lines, format="ascii.ecsv")
        except (OSError, ValueError, TypeError, IndexError, KeyError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"{self.path} cannot be read as decisions: {reason}") from None
        version = table.meta.get("skysift_decisions")
        if version is None or not set(_COLUMNS) <= set(table.colnames):
            raise InputError(f"{self.path} is not a decisions file; name another.")
        if version != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has decisions format {version} and this skysift reads "
                f"{FORMAT_VERSION}; upgrade skysift."
            )
        for name in ("kind", "decision", "note", "time"):
            table[name] = np.ma.filled(np.ma.asarray(table[name]).astype(str), "")
        for name, words in (("decision", DECISIONS), ("kind", ("filament", "galaxy"))):
            for word in set(table[name].tolist()) - set(words):
                raise InputError(
                    f"{self.path} holds the {name} {word!r}; each must be one of "
                    f"{', '.join(words)}."
                )
        if np.ma.is_masked(table["object"]):
            raise InputError(f"{self.path} has a line with no object number; give it a new one.")
        return table

    @staticmethod
    def _in_force(history: Table, places: Places) -> np.ndarray:
        """Return the line of ``history`` that holds for each place, or -1."""
        lines = np.flatnonzero(history["kind"] == places.kind)
        if not lines.size:
            return np.full(len(places.ids), -1)
        theirs = {name: column_values(history, name)[lines] for name in _PLACE}
        last = _last_lines(np.asarray(history["object"])[lines], theirs, places.on_sky)
        found = _match(places, theirs, last)
        return np.append(lines, -1)[found]

    def lookup(self, places: Places) -> tuple[np.ndarray, list[str], list[str]]:
        """Return the rows that have a line in force, with their decisions and notes."""
        history = self.history()
        lines = self._in_force(history, places)
        rows = np.flatnonzero(lines >= 0)
        return (
            rows,
            history["decision"][lines[rows]].tolist(),
            history["note"][lines[rows]].tolist(),
        )

    def apply(self, catalog: Table) -> QTable:
        """Return a copy of the catalogue with the columns ``decision`` and ``note``."""
        rows, decisions, notes = self.lookup(Places(catalog))
        index = np.full(len(catalog), -1)
        index[rows] = np.arange(len(rows))
        table = QTable(catalog)
        table["decision"] = np.array([*decisions, "undecided"])[index]
        table["note"] = np.array([*notes, ""])[index]
        return table

    def training_set(self, catalog: Table) -> tuple[QTable, np.ndarray]:
        """Return the accepted and rejected rows, and for each whether it was accepted."""
        table = self.apply(catalog)
        table = table[np.isin(table["decision"], ["accept", "reject"])]
        return table, np.asarray(table["decision"] == "accept")

    def record(
        self,
        catalog: Table | Places,
        row: int,
        decision: str | None = None,
        note: str | None = None,
    ) -> None:
        """Save a decision, a note or both for the row at this index. None keeps what it had."""
        if decision is not None and decision not in DECISIONS:
            raise InputError(f"decision={decision!r} must be one of {', '.join(DECISIONS)}.")
        places = catalog if isinstance(catalog, Places) else Places(catalog)
        if not np.isfinite(places.points[row]).all():
            raise InputError(f"Source {places.ids[row]} has no position to keep a decision by.")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Two viewers may share the file: each adds its line to whatever the other has saved.
            with FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=10):
                history = self.history()
                line = self._in_force(history, places)[row]
                number = np.max(history["object"], initial=0) + 1
                fresh = {"object": number, "decision": "undecided", "note": ""}
                entry = fresh if line < 0 else {name: history[name][line] for name in fresh}
                entry |= {} if decision is None else {"decision": decision}
                entry |= {} if note is None else {"note": one_line(note)}
                entry |= {"kind": places.kind, "id": places.ids[row]}
                entry["time"] = datetime.now(UTC).isoformat(timespec="seconds")
                history.add_row(entry | _claim(places, row))
                text = io.StringIO()
                history.write(text, format="ascii.ecsv")
                with atomic_path(self.path) as partial:
                    partial.write_text(text.getvalue(), encoding="utf-8")
        except OSError as error:
            raise InputError(
                f"The decision was not saved: {self.path} cannot be written "
                f"({error.strerror or 'it is locked'}). Give decisions= another path."
            ) from None


def one_line(note: str) -> str:
    """Return text with single spaces for its line breaks and control characters."""
    return " ".join("".join(c if c.isprintable() else " " for c in note).split())


def plausible(catalog: Table, cube: Cube) -> np.ndarray:
    """Say which galaxies' masks span under 0.3 Mpc and from 7 to 750 km/s (Barkai et al. 2023).

    A limit that cannot be tested, for want of a distance or a spectral axis, rules nothing out.
    """
    if kind_of(catalog) != "galaxy":
        raise InputError("The plausibility limits are for galaxies, and this lists filaments.")
    x, y, z = (
        column_values(catalog, f"{a}_max") - column_values(catalog, f"{a}_min") + 1 for a in "xyz"
    )
    ruled_out = np.zeros(len(catalog), bool)
    if cube.spectral is not None:
        width = z * abs(cube.spectral.rest_widths(column_values(catalog, "z_min") + (z - 1) / 2))
        ruled_out |= (width < WIDTH_RANGE[0]) | (width > WIDTH_RANGE[1])
    if cube.celestial is not None:
        angle = (np.radians(proj_plane_pixel_scales(cube.celestial))[:, None] * [x, y]).max(axis=0)
        stretch = 1 + np.fmax(column_values(catalog, "redshift_cmb"), 0)
        distance = column_values(catalog, "distance", u.Mpc) * u.Mpc / stretch**2
        ruled_out |= angle * distance >= LARGEST_SIZE
    return ~ruled_out
