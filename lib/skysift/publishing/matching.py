"""Cross-matching a catalogue with a user's."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Column, MaskedColumn, Table
from scipy.spatial import KDTree

from ..errors import InputError
from ..spectral import LIGHT_SPEED
from ..usertables import UserTable
from ..vetting import column_values, kind_of, sky_frame, sky_positions
from .catalogues import open_catalogue
from .values import plain_column

KMS = u.km / u.s
#: Added to half a galaxy's line width, for the errors of optical redshifts and their frames.
VELOCITY_MARGIN = 100.0
_VELOCITIES = {
    "galaxy": ("velocity", "cz", "v_opt", "vopt", "vhel", "v_hel", "vhelio", "vsys", "v_sys"),
    "filament": ("velocity", "vlsr", "v_lsr"),
}
_ARCSEC = u.rad.to(u.arcsec)
_PIECES_AT_ONCE = 100_000


class Pairs(NamedTuple):
    """Our rows, the user's rows and their separations."""

    ours: np.ndarray
    theirs: np.ndarray
    apart: np.ndarray

    def take(self, chosen: np.ndarray) -> Pairs:
        return Pairs(*(values[chosen] for values in self))


def cross_match(
    catalog: Any,
    other: Any,
    *,
    radius: u.Quantity | str | None = None,
    velocity_tolerance: u.Quantity | str | None = None,
    keep: Literal["nearest", "all"] = "nearest",
) -> Table:
    """Return every row of a catalogue, with its counterpart in another if it has one.

    Parameters
    ----------
    catalog : Run, path or Table
        A run or its folder, or a table of ``hi.measure`` or ``filaments.measure``. Separations are
        from a filament's spine in a run, and from its middle in a table, which has no spines.
    other : Table or path
        Text, ECSV, FITS or VOTable, with ``ra`` and ``dec`` or ``l`` and ``b``; with ``x`` and
        ``y`` if the data had no sky coordinates. A ``velocity`` is compared too.
    radius : Quantity or str, optional
        Such as ``"30 arcsec"``. By default, half of each galaxy's diameter, of a filament's FWHM
        or, without spines, of its length.
    velocity_tolerance : Quantity or str, optional
        By default, half a galaxy's ``w20_kms`` plus 100 km/s, or a filament's ``line_width`` plus
        its ``velocity_spread``.
    keep : {"nearest", "all"}
        ``"all"`` repeats a row for each counterpart, nearest first.

    Returns
    -------
    Table
        With ``match_count``, ``match_row`` (from 0), ``match_separation`` and each column of
        ``other`` after ``match_``, masked where there is none. ``meta["match"]`` gives the rule.
    """
    if keep not in ("nearest", "all"):
        raise InputError(f"keep={keep!r} must be 'nearest' or 'all'.")
    matcher = Matcher(other, radius, velocity_tolerance)
    if isinstance(catalog, Table):
        return matcher.join(catalog, None, keep)
    found = open_catalogue(catalog)
    return matcher.join(found.table, found.spines, keep)


def _positive(name: str, given: Any, units: tuple[u.UnitBase, ...], example: str) -> Any:
    if given is None:
        return None
    try:
        value = u.Quantity(given)
        if value.isscalar and value.unit.is_equivalent(units) and value.value > 0:
            return value
    except TypeError, ValueError:
        pass
    raise InputError(f"{name}={given!r} must be positive and have a unit, such as '{example}'.")


class Matcher:
    """A user's catalogue and the limits of a match, checked before a large run is read."""

    def __init__(self, other: Any, radius: Any, tolerance: Any) -> None:
        self.radius = _positive("radius", radius, (u.arcsec, u.pix), "30 arcsec")
        self.tolerance = _positive("velocity_tolerance", tolerance, (KMS,), "200 km/s")
        self.other = UserTable(other, "catalogue to match")

    def join(self, table: Table, spines: Table | None, keep: str = "nearest") -> Table:
        """Return ``table`` with the columns of its counterparts."""
        unit = u.pix if sky_frame(table) is None else u.arcsec
        theirs, columns = self._their_points(table)
        reach, rule = self._reach(table, spines is not None, unit)
        pairs = _near(*_pieces(table, spines), reach, theirs)
        offsets, clause = self._velocity_offsets(table, pairs)
        if offsets is not None:
            close = ~(abs(offsets) > self._tolerances(table)[pairs.ours])
            pairs, offsets = pairs.take(close), offsets[close]

        counts = np.bincount(pairs.ours, minlength=len(table))
        copies = np.maximum(counts, 1) if keep == "all" else np.ones_like(counts)
        rows = np.repeat(np.arange(len(table)), copies)
        rank = np.arange(len(rows)) - (np.cumsum(copies) - copies)[rows]
        pair = np.where(counts[rows] > 0, (np.cumsum(counts) - counts)[rows] + rank, -1)
        joined = table[rows]
        joined["match_count"] = Column(counts[rows], description="Number of counterparts")
        own = [
            ("row", pairs.theirs, None, "The counterpart's row in its catalogue, from 0"),
            ("separation", pairs.apart, unit, "Distance to the counterpart"),
        ]
        if offsets is not None:
            own.append(("velocity_offset", offsets, KMS, "Its velocity less the source's"))
        for name, values, own_unit, text in own:
            joined[f"match_{name}"] = _picked(Column(values, unit=own_unit, description=text), pair)
        self._add_columns(joined, np.append(pairs.theirs, -1)[pair])

        lost = np.count_nonzero(~np.isfinite(theirs).all(axis=1))
        joined.meta["match"] = (
            f"{np.count_nonzero(counts):,} of {len(table):,} rows have a counterpart: {columns} "
            f"within {rule}, {clause}. {len(np.unique(pairs.theirs)):,} of the other "
            f"catalogue's {len(theirs):,} rows are counterparts"
            + (f"; {lost:,} have no position." if lost else ".")
        )
        return joined

    def _add_columns(self, joined: Table, rows: np.ndarray) -> None:
        for name in self.other.table.colnames:
            column = _picked(plain_column(self.other.table[name]), rows)
            column.description = column.description or f"The counterpart's {name}"
            # Every format takes such a name, and FITS ignores its case.
            label = "match_" + (re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:24] or "column")
            while label.lower() in map(str.lower, joined.colnames):
                label += "_"
            joined[label] = column

    def _their_points(self, table: Table) -> tuple[np.ndarray, str]:
        if sky_frame(table) is None:
            if not self.other.has("x", "y"):
                raise self.other.lacks("x and y, as the run's data have no sky coordinates")
            return np.transpose([self.other.numbers(n, u.pix).value for n in "xy"]), "x, y"
        if (found := self.other.positions()) is None:
            raise self.other.lacks("ra and dec, or l and b")
        return _directions(found[0]), found[1]

    def _reach(self, table: Table, spines: bool, unit: u.UnitBase) -> tuple[np.ndarray, str]:
        if kind_of(table) == "galaxy":
            name, origin = "size_arcsec" if unit == u.arcsec else "ell_maj", "the centroid"
        else:
            name, origin = ("fwhm", "the spine") if spines else ("length", "the middle")
        if self.radius is not None:
            if not self.radius.unit.is_equivalent(unit):
                has = "has" if unit == u.arcsec else "has no"
                raise InputError(f"The catalogue {has} sky coordinates: give radius in {unit}.")
            return np.full(len(table), self.radius.to_value(unit)), f"{self.radius:g} of {origin}"
        sizes = column_values(table, name, unit) / (1 if name == "ell_maj" else 2)
        known = sizes > 0
        if len(table) and not known.any():
            raise InputError(f"No row has a {name} to match within; give radius.")
        usual = np.median(sizes[known]) if len(table) else np.nan
        share = "" if name == "ell_maj" else "half of "
        return np.where(known, sizes, usual), f"{share}{name} from {origin}"

    def _velocity_offsets(self, table: Table, pairs: Pairs) -> tuple[np.ndarray | None, str]:
        kind = kind_of(table)
        ours = column_values(table, "v_opt" if kind == "galaxy" else "velocity", KMS)
        names = [*_VELOCITIES[kind], *["redshift"] * (kind == "galaxy")]
        name = next(filter(self.other.has, names), None)
        if name is None or not np.isfinite(ours).any():
            if self.tolerance is not None and name is None:
                raise self.other.lacks("a column velocity, for velocity_tolerance")
            if self.tolerance is not None and len(table):
                raise InputError("velocity_tolerance needs velocities, and the run has none.")
            return None, "with no velocities to compare"
        if name == "redshift":
            theirs = self.other.numbers(name, u.one) * LIGHT_SPEED
        else:
            theirs = self.other.numbers(name, KMS)
        limit = "the line" if self.tolerance is None else f"{self.tolerance:g}"
        return theirs.value[pairs.theirs] - ours[pairs.ours], f"and {name} within {limit}"

    def _tolerances(self, table: Table) -> np.ndarray:
        if self.tolerance is not None:
            return np.full(len(table), self.tolerance.to_value(KMS))
        if kind_of(table) == "galaxy":
            return np.nan_to_num(column_values(table, "w20_kms", KMS)) / 2 + VELOCITY_MARGIN
        spread = np.nan_to_num(column_values(table, "velocity_spread", KMS))
        return column_values(table, "line_width", KMS) + spread


def _picked(column: Column, rows: np.ndarray) -> MaskedColumn:
    """Return these rows of a column, masked where they are -1."""
    filler = np.full(1, "" if column.dtype == object else 0, column.dtype)
    masked = np.append(np.ma.getmaskarray(column), True)[rows]
    values = np.ma.array(np.append(np.asarray(column), filler)[rows], mask=masked)
    return MaskedColumn(values, unit=column.unit, description=column.description, meta=column.meta)


def _directions(sky: SkyCoord) -> np.ndarray:
    """Return ICRS vectors whose small differences are in arcsec."""
    return sky.icrs.represent_as("unitspherical").to_cartesian().xyz.value.T * _ARCSEC


def _pieces(table: Table, spines: Table | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points, the next point of each on its line (else itself), and its row of ``table``."""
    listing = table if spines is None else spines
    if (frame := sky_frame(table)) is None:
        points = np.transpose([column_values(listing, axis) for axis in "xy"])
    elif spines is None:
        sky = sky_positions(table)
        points = np.full((len(table), 3), np.nan) if sky is None else _directions(sky)
    else:
        lon, lat = (column_values(spines, name, u.deg) * u.deg for name in ("lon", "lat"))
        points = np.empty((len(spines), 3))
        for start in range(0, len(spines), _PIECES_AT_ONCE):
            part = slice(start, start + _PIECES_AT_ONCE)
            points[part] = _directions(SkyCoord(lon[part], lat[part], frame=frame))
    index = np.arange(len(listing))
    if spines is None:
        return points, index, index
    order = np.argsort(table["id"])
    rows = order[np.searchsorted(table["id"], spines["id"], sorter=order)]
    return points, index + continues(spines), rows


def continues(spines: Table) -> np.ndarray:
    """Say for each point whether the next lies on the same spine or branch."""
    ids, branches = np.asarray(spines["id"]), np.asarray(spines["branch"])
    return (np.diff(ids, append=-1) == 0) & (np.diff(branches, append=-1) == 0)


def _near(
    points: np.ndarray, ends: np.ndarray, rows: np.ndarray, reach: np.ndarray, theirs: np.ndarray
) -> Pairs:
    """Return the pairs within ``reach``, by our row and then by separation."""
    on_sky = theirs.shape[1] == 3
    if on_sky:  # Straight lines through the sphere stand in for arcs.
        reach = 2 * _ARCSEC * np.sin(np.minimum(reach / _ARCSEC, np.pi) / 2)
    placed = np.flatnonzero(np.isfinite(theirs).all(axis=1))
    tree = KDTree(theirs[placed])
    usable = np.flatnonzero(np.isfinite(points).all(axis=1))
    parts = [Pairs(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for at in range(0, len(usable), _PIECES_AT_ONCE):
        part = usable[at : at + _PIECES_AT_ONCE]
        start, limit = points[part], reach[rows[part]]
        step = np.nan_to_num(points[ends[part]] - start)
        length = np.linalg.norm(step, axis=1)
        near = tree.query_ball_point(start + step / 2, limit + length / 2)
        i = np.repeat(np.arange(len(part)), np.fromiter(map(len, near), int))
        j = placed[np.fromiter((k for found in near for k in found), int)]
        offset = theirs[j] - start[i]
        along = np.einsum("nk,nk->n", offset, step[i]) / np.where(length > 0, length**2, 1)[i]
        apart = np.linalg.norm(offset - along.clip(0, 1)[:, None] * step[i], axis=1)
        parts.append(_closest(Pairs(rows[part][i], j, apart).take(apart <= limit[i])))
    pairs = _closest(Pairs(*map(np.concatenate, zip(*parts, strict=True))))
    if on_sky:
        return pairs._replace(apart=2 * _ARCSEC * np.arcsin((pairs.apart / 2 / _ARCSEC).clip(0, 1)))
    return pairs


def _closest(pairs: Pairs) -> Pairs:
    """Keep each pair once, at its least separation, and sort them."""
    pairs = pairs.take(np.lexsort((pairs.theirs, pairs.apart, pairs.ours)))
    keys = pairs.ours * (pairs.theirs.max(initial=0) + 1) + pairs.theirs
    return pairs.take(np.sort(np.unique(keys, return_index=True)[1]))
