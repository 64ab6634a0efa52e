"""How far the filaments of two tracers agree, beside what chance would give."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from astropy import units as u
from astropy.table import QTable
from scipy.spatial import KDTree

from ...ecsv import write_ecsv
from ...errors import InputError
from ...files import PathLike
from ...images import Summarised
from ...maps import SkyMap
from ...tiling import Tile
from ..cataloguing import FORMAT_VERSION, Catalog
from ..cutouts import values_at
from .noise import beam_in_pixels
from .spines import spine_lines, walk

#: The values of the overlap map, which is blank where either tracer is.
CLASSES = ("neither", "CO only", "dust only", "both")
MAX_ANGLE = 30  # degrees
MATCHED_SHARE = 0.5
#: Chance is what is left of the agreement when one set of spines is moved by these many beams.
_SHIFTS = 10 * np.array([(0, 2), (0, -2), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1)])


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(Summarised):
    """CO filaments against dust filaments, where both maps have values.

    Attributes
    ----------
    table : QTable
        One row a ``measure``, with its ``value`` and the value that ``chance`` would give.
    overlap : SkyMap
        0 for neither mask, 1 for the CO's only, 2 for the dust's only and 3 for both.
    co, dust : Catalog
        The catalogues, with each filament's counterpart added: ``dust_id`` and ``dust_share``,
        or ``co_id`` and ``co_share``.
    """

    table: QTable
    overlap: SkyMap
    co: Catalog
    dust: Catalog

    def summary(self) -> dict[str, object]:
        return {
            name: f"{value:.3f}" + ("" if np.isnan(chance) else f" (by chance {chance:.3f})")
            for name, value, chance in self.table.iterrows()
        }

    def write(self, folder: PathLike) -> None:
        """Write ``comparison.ecsv``, ``overlap.fits`` and ``dust_filaments.ecsv`` in ``folder``."""
        self.overlap.write(Path(folder) / "overlap.fits")
        for name, table in (("comparison", self.table), ("dust_filaments", self.dust.table)):
            write_ecsv(table, Path(folder) / f"{name}.ecsv")


@dataclass(frozen=True)
class _Points:
    """Short parts of spines: their middles ``(y, x)``, directions, lengths and catalogue rows."""

    at: np.ndarray
    direction: np.ndarray
    length: np.ndarray
    row: np.ndarray


def compare(co: SkyMap, co_found: Catalog, dust: SkyMap, dust_found: Catalog) -> Agreement:
    """Compare the catalogues of two maps on one grid, by their masks and by their spines.

    A part of a spine is matched if one of the other tracer runs within a beam and 30 degrees of
    it. A filament has a counterpart if half of it is matched.
    """
    if len({item.shape for item in (co, dust, co_found.ids, dust_found.ids)}) > 1:
        raise InputError(
            f"The maps have shapes {co.shape} and {dust.shape}, and must share a grid with their "
            "catalogues; use skysift.regrid."
        )
    work = partial(_overlap_tile, co, co_found.ids, dust, dust_found.ids)
    data, counts = co.assemble_with(work, co.tiles(), np.float32, label="comparing")
    overlap = co.derived(data, "overlap; " + ", ".join(f"{k} {n}" for k, n in enumerate(CLASSES)))
    *classes, co_valid = np.sum(counts, axis=0)
    if not (common := sum(classes)):
        raise InputError("The CO and the dust map have no pixel with a value in common.")
    _, co_only, dust_only, both = np.divide(classes, common)
    in_co, in_dust = co_only + both, dust_only + both
    rows = [
        ("share of the CO map that the dust map covers", common / co_valid, np.nan),
        ("share flagged in CO", in_co, np.nan),
        ("share flagged in dust", in_dust, np.nan),
        ("Dice of the masks", *(_ratio(2 * x, in_co + in_dust) for x in (both, in_co * in_dust))),
    ]
    beam = max(beam_in_pixels(co), beam_in_pixels(dust))
    found = {"CO": co_found, "dust": dust_found}
    points = {name: _points(co, item, beam) for name, item in found.items()}
    for own, other in (("CO", "dust"), ("dust", "CO")):
        count = len(found[own].table)
        partners = _match(overlap, points[own], points[other], beam)
        shares = np.array([_shares(points[own], each, count) for each in partners])
        ids = _counterparts(points[own], partners[0], count, found[other].table["id"])
        ids[~(shares[0] >= MATCHED_SHARE)] = 0
        found[own] = _with_columns(found[own], other, ids, shares[0])
        lengths = [(points[own].length @ (p >= 0), points[own].length @ (p > -2)) for p in partners]
        whole = np.transpose([(shares >= MATCHED_SHARE).sum(1), np.isfinite(shares).sum(1)])
        for name, pairs in (("spine length along", lengths), ("filaments with one of", whole)):
            measure = f"share of {own} {name} {other}"
            rows.append((measure, _ratio(*pairs[0]), _ratio(*np.sum(pairs[1:], axis=0))))
    meta = {"format_version": FORMAT_VERSION}
    table = QTable(rows=rows, names=("measure", "value", "chance"), meta=meta)
    return Agreement(table, overlap, found["CO"], found["dust"])


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else np.nan


def _overlap_tile(
    co: SkyMap, co_ids: SkyMap, dust: SkyMap, dust_ids: SkyMap, tile: Tile
) -> tuple[np.ndarray, list[int]]:
    valid = np.isfinite(co.block(tile.core))
    common = valid & np.isfinite(dust.block(tile.core))
    classes = (co_ids.block(tile.core) > 0) + 2 * (dust_ids.block(tile.core) > 0)
    counts = [*np.bincount(classes[common], minlength=4), valid.sum()]
    return np.where(common, classes, np.nan), counts


def _points(sky: SkyMap, found: Catalog, beam: float) -> _Points:
    """Cut the spines and their branches into parts of half a beam."""
    spines = found.spines
    strokes = np.unique(np.column_stack([spines["id"], spines["branch"]]), axis=0)
    rows = np.argsort(found.table["id"])[np.searchsorted(np.sort(found.table["id"]), strokes[:, 0])]
    parts = [np.empty((0, 6))]
    for row, line in zip(rows, spine_lines(sky, found, branches=True), strict=True):
        at, direction, length = walk(line, beam / 2)
        parts.append(np.column_stack([at, direction, np.tile([length, row], (len(at), 1))]))
    columns = np.concatenate(parts)
    return _Points(columns[:, :2], columns[:, 2:4], columns[:, 4], columns[:, 5].astype(int))


def _match(overlap: SkyMap, own: _Points, other: _Points, beam: float) -> list[np.ndarray]:
    """Return, in place and then for each shift, the row of the other tracer along each point.

    It is -1 where there is none, and -2 where the point is off the common area.
    """
    period = overlap.period or 0

    def wrapped(at: np.ndarray) -> np.ndarray:
        return np.column_stack([at[:, 0], at[:, 1] % period]) if period else at

    tree = KDTree(wrapped(other.at), boxsize=[0, period])
    directions, rows = np.vstack([other.direction, [0, 0]]), np.append(other.row, -1)
    partners = []
    for shift in [(0, 0), *(_SHIFTS * beam)]:
        at = wrapped(own.at + shift)
        partner = np.full(len(at), -1, np.int32)
        for nearest in tree.query(at, k=6, distance_upper_bound=beam)[1].T[::-1]:
            cosines = np.abs((directions[nearest] * own.direction).sum(axis=1))
            partner = np.where(cosines >= np.cos(np.radians(MAX_ANGLE)), rows[nearest], partner)
        covered = np.isfinite(values_at(overlap, *at.T))
        partners.append(np.where(covered, partner, -2).astype(np.int32))
    return partners


def _shares(points: _Points, partner: np.ndarray, count: int) -> np.ndarray:
    """Return how much of each filament is matched; NaN if most is off the common area."""
    matched, covered, total = (
        np.bincount(points.row, chosen, count) for chosen in (partner >= 0, partner > -2, None)
    )
    return matched / np.where(covered >= total / 2, covered, np.nan)


def _counterparts(points: _Points, partner: np.ndarray, count: int, ids: np.ndarray) -> np.ndarray:
    """Return the id of the other tracer's filament that runs along most of each, or 0."""
    matched = partner >= 0
    pairs, sizes = np.unique([points.row[matched], partner[matched]], axis=1, return_counts=True)
    own, other = pairs[:, np.lexsort((-sizes, pairs[0]))]
    rows, first = np.unique(own, return_index=True)
    counterparts = np.zeros(count, np.int32)
    counterparts[rows] = np.asarray(ids)[other[first]]
    return counterparts


def _with_columns(found: Catalog, other: str, ids: np.ndarray, shares: np.ndarray) -> Catalog:
    table = found.table.copy()
    for name, values, text in (
        ("id", ids, f"The {other} filament along most of it, if half of it is matched; else 0"),
        ("share", shares * u.one, f"Share of its length that runs along a {other} filament"),
    ):
        table[f"{other.lower()}_{name}"] = values
        table[f"{other.lower()}_{name}"].info.description = text
    return replace(found, table=table)
