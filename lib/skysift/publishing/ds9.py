"""DS9 regions: spines as lines and galaxies as ellipses, coloured by decision."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table
from astropy.wcs import WCS

from ..maps import SkyMap
from ..vetting import column_values
from .matching import continues
from .sheets import Sheet
from .values import ascii_text

COLOURS = {"undecided": "cyan", "accept": "green", "unsure": "yellow", "reject": "red"}
# These would end a label or a command, or be read by Tcl.
_HARMLESS = str.maketrans('{}\\;"', "()/,'")
_POINTS_AT_ONCE = 100_000


def write_regions(path: Path, sheet: Sheet, spines: Table | None, grid: SkyMap) -> int:
    """Write the regions, and return how many rows have none for want of a position."""
    table, drawn = sheet.table, set[int]()
    system = "galactic" if getattr(sheet.frame, "name", "") == "galactic" else "icrs"
    system = "image" if sheet.frame is None else system
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("# Region file format: DS9 version 4.1\n")
        file.write(f"# Title: {ascii_text(sheet.title).translate(_HARMLESS)}\n")
        file.write(f"# Run of {sheet.provenance['run']['started']}, see provenance.json\n")
        file.write(f"global color={COLOURS['undecided']}\n{system}\n")
        ids, decisions, notes = (table[name].tolist() for name in ("id", "decision", "note"))
        rows = {number: row for row, number in enumerate(ids)}
        if spines is None:
            shapes = _ellipses(table, system, grid.wcs)
        else:
            shapes = _lines(sheet, spines, system, grid)
        for number, shape, style in shapes:
            row = rows[number]
            if decisions[row] != "undecided":
                style += f" color={COLOURS[decisions[row]]} tag={{{decisions[row]}}}"
            if number not in drawn:
                label = f"{number}: {notes[row]}" if notes[row] else str(number)
                style += f" text={{{label.translate(_HARMLESS)}}}"
                drawn.add(number)
            file.write(f"{shape} #{style}\n" if style else f"{shape}\n")
    return len(table) - len(drawn)


def _degrees(sky: SkyCoord, system: str) -> tuple[np.ndarray, np.ndarray]:
    place = sky.transform_to(system).spherical
    return place.lon.deg, place.lat.deg


def _lines(
    sheet: Sheet, spines: Table, system: str, grid: SkyMap
) -> Iterator[tuple[int, str, str]]:
    for start in range(0, len(spines), _POINTS_AT_ONCE):
        before = min(start, 1)
        part = spines[start - before : start + _POINTS_AT_ONCE + 1]
        x, y = (column_values(part, axis) for axis in "xy")
        if system == "image":
            across, up, pattern = x + 1, y + 1, "%.2f,%.2f"
        else:
            lon, lat = (column_values(part, name, u.deg) * u.deg for name in ("lon", "lat"))
            across, up = _degrees(SkyCoord(lon, lat, frame=sheet.frame), system)
            pattern = "%.7f,%.7f"
        placed = np.isfinite(across + up)
        joined = continues(part) & placed & np.roll(placed, -1)
        # DS9 would draw a step over a full-circle map's seam right across the map.
        joined &= np.abs(np.diff(x, append=0)) < (grid.period or np.inf) / 2
        alone = placed & ~joined & ~np.roll(joined, 1)
        points = [pattern % pair for pair in zip(across.tolist(), up.tolist(), strict=True)]
        ids, branches = part["id"].tolist(), part["branch"].tolist()
        for k in np.flatnonzero(joined | alone).tolist():
            if before <= k < before + _POINTS_AT_ONCE:
                if joined[k]:
                    style = " dash=1" if branches[k] else ""
                    yield ids[k], f"line({points[k]},{points[k + 1]})", style
                else:
                    yield ids[k], f"point({points[k]})", " point=cross"


def _ellipses(table: Table, system: str, wcs: WCS | None) -> Iterator[tuple[int, str, str]]:
    """Yield each galaxy's ellipse of moment 0, whose major axis is ``size_arcsec``."""
    if not len(table):
        return
    x, y, major, minor, angle = (
        column_values(table, name) for name in ("x", "y", "ell_maj", "ell_min", "ell_pa")
    )
    if system == "image" or wcs is None:
        across, up, angle, mark = x + 1, y + 1, angle + 90, ""
    else:
        centre = wcs.pixel_to_world(x, y).transform_to(system)
        (across, up), mark = _degrees(centre, system), '"'
        semi_axes = np.empty((len(table), 2, 2))
        for k, (size, turn) in enumerate(((major, angle), (minor, angle + 90))):
            dx, dy = -size * np.sin(np.radians(turn)), size * np.cos(np.radians(turn))
            tip = wcs.pixel_to_world(x + dx, y + dy).transform_to(system)
            east, north = centre.spherical_offsets_to(tip)
            semi_axes[:, :, k] = np.column_stack([-east.arcsec, north.arcsec])
        # Pixels need not be square, so the axes are found again on the sky. DS9 turns from west.
        directions, sizes, _ = np.linalg.svd(np.nan_to_num(semi_axes))
        major, minor = sizes.T
        angle = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
    for k in np.flatnonzero(np.isfinite(across + up)).tolist():
        number, centre = int(table["id"][k]), f"{across[k]:.7f},{up[k]:.7f}"
        if minor[k] > 0.01:
            axes = f"{major[k]:.3f}{mark},{minor[k]:.3f}{mark}"
            yield number, f"ellipse({centre},{axes},{angle[k] % 180:.3f})", ""
        else:
            yield number, f"point({centre})", " point=cross"
