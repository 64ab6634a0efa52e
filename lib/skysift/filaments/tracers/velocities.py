"""Each filament's velocity, and whether it is one structure in velocity."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from astropy import units as u
from astropy.table import QTable

from ...errors import InputError
from ...images import Summarised
from ...maps import SkyMap
from ...tiling import run_pieces
from ..cataloguing import FORMAT_VERSION, Catalog
from .coherence import Lines, follow_line
from .spectra import Spectra, SpectrumReader, Track, tracks_of
from .surveys import KMS, Survey

COHERENT_SHARE = 0.75
MIN_STRETCHES = 3
VERDICTS = ("coherent", "incoherent", "untested")
_GROUP_BEAMS = 80
DESCRIPTIONS = {
    "velocity": "Mean velocity of the longest chain of lines along the spine",
    "velocity_spread": "Standard deviation of the velocities on that chain",
    "velocity_gradient": "Size of their linear trend along the spine",
    "line_width": "Median FWHM of the stretches' lines",
    "stretches": "Number of stretches of the spine that have a line",
    "coherent_share": "Share of those stretches that are on the chain",
    "coherence": f"coherent from a share of {COHERENT_SHARE}; untested under "
    f"{MIN_STRETCHES} stretches, or if most have no line",
}


@dataclass(frozen=True, eq=False, repr=False)
class Velocities(Summarised):
    """The velocities of a catalogue's filaments.

    Attributes
    ----------
    catalog : Catalog
        The catalogue that was given, with the velocity columns added to its table.
    stretches : QTable
        One row a stretch of a spine: ``id``, ``x``, ``y``, ``offset``, ``velocity``, ``snr`` and
        ``chained``.
    """

    catalog: Catalog
    stretches: QTable

    def summary(self) -> dict[str, object]:
        table = self.catalog.table
        counts = {name: f"{np.sum(table['coherence'] == name):,}" for name in VERDICTS}
        measured = f"{np.isfinite(table['velocity']).sum():,} of {len(table):,}"
        return {"with a velocity": measured, **counts, "velocities": table.meta["velocities"]}


def measure_velocities(sky: SkyMap, found: Catalog, survey: Survey) -> Velocities:
    """Give each filament of ``found``, a catalogue of ``sky``, its velocity in ``survey``.

    The spine is cut into stretches of 2.5 beams. In each, the spectrum beside the filament is
    taken from that on it, which removes the other clouds on the line of sight. The filament is
    coherent if a chain of lines, each within a line width of the last, runs through three
    quarters of the stretches that have a line.
    """
    if not survey.has_velocities:
        raise InputError("Velocities need cubes, and this survey is made of maps.")
    reader, tracks = SpectrumReader(sky, survey), tracks_of(sky, found)
    cells = [tuple(t.line.mean(axis=0) // (_GROUP_BEAMS * reader.beam)) for t in tracks]
    groups: dict[tuple, list[int]] = {}
    for row, cell in enumerate(cells):
        groups.setdefault(cell, []).append(row)
    pieces = [[tracks[row] for row in rows] for rows in groups.values()]
    results = run_pieces(partial(_follow_group, reader), pieces, label="reading velocities")
    by_row: dict[int, tuple[Spectra, Lines]] = {}
    for rows, result in zip(groups.values(), results, strict=True):
        by_row.update(zip(rows, result, strict=True))
    return _tabulate(reader, found, [by_row[row] for row in range(len(tracks))])


def _follow_group(reader: SpectrumReader, tracks: list[Track]) -> list[tuple[Spectra, Lines]]:
    """Return each filament's lines. Its spectra are dropped: a survey's would fill the memory."""
    low, high = reader.band
    searched = (reader.velocities >= low) & (reader.velocities <= high)
    return [
        (replace(spectra, excess=np.empty(0)), follow_line(spectra.excess, searched))
        for spectra in reader(tracks)
    ]


def _tabulate(
    reader: SpectrumReader, found: Catalog, results: list[tuple[Spectra, Lines]]
) -> Velocities:
    sky, (start, second) = reader.sky, reader.velocities[:2]
    pixel = 1 * u.pix if sky.pixel_size is None else sky.pixel_size.mean().to(u.arcmin)
    rows, parts = [], [np.empty((0, 7))]
    for number, (spectra, lines) in zip(found.table["id"], results, strict=True):
        speeds = start + (second - start) * lines.channel
        offsets = (np.arange(len(speeds)) + 0.5) * spectra.length * pixel.value
        y, x = spectra.middles.T
        x = x % sky.period if sky.period else x
        numbers = np.full(len(x), number)
        parts.append(np.column_stack([numbers, x, y, offsets, speeds, lines.snr, lines.chained]))
        on, at = speeds[lines.chained], offsets[lines.chained]
        mean = on.mean() if len(on) else np.nan
        trend = (on.std(ddof=1), abs(np.polyfit(at, on, 1)[0])) if len(on) > 1 else (np.nan,) * 2
        counts = np.isfinite(speeds).sum(), len(on), len(speeds)
        rows.append([mean, *trend, (second - start) * lines.fwhm, *counts])
    mean, spread, gradient, width, detected, chained, total = np.reshape(rows, (-1, 7)).T
    share = chained / np.where(detected > 0, detected, np.nan)
    tested = detected >= np.maximum(MIN_STRETCHES, total / 2)
    table = found.table.copy()
    table.add_columns(
        [
            mean * KMS,
            spread * KMS,
            gradient * KMS / pixel.unit,
            width * KMS,
            detected.astype(np.int32),
            share * u.one,
            np.take(VERDICTS, np.where(tested, share < COHERENT_SHARE, 2)),
        ],
        names=list(DESCRIPTIONS),
    )
    for name, text in DESCRIPTIONS.items():
        table[name].info.description = text
    axis = reader.survey.tiles[0].spectral
    kind = axis.description if axis.is_velocity else "radio velocity"
    table.meta["velocities"] = f"{kind}, {axis.frame or 'standard of rest unknown'}"
    stretches = QTable(
        np.concatenate(parts).round(3),
        names=("id", "x", "y", "offset", "velocity", "snr", "chained"),
        dtype=(np.int32, *[float] * 5, bool),
        units=(None, u.pix, u.pix, pixel.unit, KMS, None, None),
        meta={"format_version": FORMAT_VERSION, "velocities": table.meta["velocities"]},
    )
    return Velocities(replace(found, table=table), stretches)
