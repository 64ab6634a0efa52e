"""Measuring along and across the spines, a group of neighbours at a time."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from astropy import units as u
from astropy.table import QTable

from ..errors import InputError
from ..geometry import pixel_axes
from ..maps import SkyMap
from ..spikes import blank_spikes
from ..tiling import run_pieces
from .crests import cut_across, even_steps, extend_tips, kernel, move_to_crest, smooth_line, turning
from .gaussian_fits import MAX_REACH, RESULTS, fit_spine
from .networks import Strokes
from .sampling import measuring_scale

VERTEX_STEP = 4.0  #: Model pixels between the listed points of a spine.
#: Thinning stops half a FWHM inside a filament's half maximum. Tips go back out by this many FWHM,
#: midway between the ends of a sharply cut filament and those of a rounded one.
TIP = 0.25
#: In pixels: the middle of the spine, and the direction of its long axis from +x towards +y.
GEOMETRY = ("y", "x", "length", "turning", "angle")
_FIRST_FIT = len(GEOMETRY)
_COLUMNS = _FIRST_FIT + len(RESULTS)


@dataclass(frozen=True)
class Profiles:
    """`GEOMETRY` and `RESULTS` for each stroke, and its vertices ``(y, x)`` with their stroke."""

    values: dict[str, np.ndarray]
    vertices: np.ndarray
    stroke: np.ndarray


def measure_strokes(
    sky: SkyMap, strokes: Strokes, sign: int, scale: float, tile_size: int
) -> Profiles:
    """Refine and measure every stroke on ``sign`` times the map."""
    middles = strokes.points[(strokes.starts[:-1] + strokes.starts[1:]) // 2] // tile_size
    cells = middles[:, 1].astype(np.int64) * sky.shape[0] + middles[:, 0]
    order = np.argsort(cells, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(cells[order])) + 1) if len(order) else []
    values = np.empty((len(order), _COLUMNS))
    vertices, owners = [np.empty((0, 2))], [np.empty(0, int)]
    work = partial(_measure_group, sky, sign, scale)
    pieces = [_gather(strokes, group) for group in groups]
    for group, found in zip(groups, run_pieces(work, pieces, label="measuring"), strict=True):
        values[group], points, counts = found
        vertices.append(points)
        owners.append(group.repeat(counts))
    named = dict(zip(GEOMETRY + RESULTS, values.T, strict=True))
    return Profiles(named, np.concatenate(vertices), np.concatenate(owners))


def _gather(strokes: Strokes, group: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sizes = strokes.starts[group + 1] - strokes.starts[group]
    starts = np.concatenate([[0], sizes.cumsum()])
    index = np.arange(starts[-1]) + (strokes.starts[group] - starts[:-1]).repeat(sizes)
    return strokes.points[index], starts, strokes.main[group]


def _around(sky: SkyMap, points: np.ndarray, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the map within ``margin`` of ``points``, without failed fits, and its corner."""
    low = np.floor(points.min(axis=0) - margin).astype(int)
    high = np.ceil(points.max(axis=0) + margin).astype(int) + 1
    low = np.maximum(low, [0, low[1] if sky.period else 0])
    return blank_spikes(sky.block((slice(low[0], high[0]), slice(low[1], high[1])))), low


def _measure_group(
    sky: SkyMap, sign: int, scale: float, piece: tuple[np.ndarray, np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    points, starts, main = piece
    block, corner = _around(sky, points, (MAX_REACH + 8) * scale)
    block *= sign
    values, vertices, counts = _measure(block, (points - corner).astype(float), starts, main, scale)
    values[:, :2] += corner
    return values, vertices + corner, counts


@kernel
def _measure(
    block: np.ndarray, points: np.ndarray, starts: np.ndarray, main: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values = np.full((len(main), _COLUMNS), np.nan)
    counts = np.empty(len(main), np.int64)
    lines = []
    for k in range(len(main)):
        spine = smooth_line(even_steps(points[starts[k] : starts[k + 1]], scale)[0], 2.0)
        if main[k]:
            spine = smooth_line(move_to_crest(block, spine, scale), 2.0)
            spine = even_steps(spine, scale)[0]
            for attempt in range(2):
                if np.isnan(values[k, _FIRST_FIT]):
                    spine = fit_spine(block, spine, scale, attempt > 0, values[k, _FIRST_FIT:])
            if values[k, _FIRST_FIT] > 0:
                extend_tips(spine, TIP * values[k, _FIRST_FIT])
        line, values[k, 2] = even_steps(spine, VERTEX_STEP * scale)
        lines.append(line)
        counts[k], values[k, 3] = len(line), turning(line)
        dy, dx = spine[:, 0] - spine[:, 0].mean(), spine[:, 1] - spine[:, 1].mean()
        values[k, 4] = np.arctan2(2 * (dx * dy).sum(), (dx * dx - dy * dy).sum()) / 2
        for axis in range(2):
            values[k, axis] = (
                spine[(len(spine) - 1) // 2, axis] + spine[len(spine) // 2, axis]
            ) / 2
    vertices, at = np.empty((counts.sum(), 2)), 0
    for line in lines:
        for point in line:
            vertices[at, 0], vertices[at, 1] = point[0], point[1]
            at += 1
    return values, vertices, counts


def radial_profile(sky: SkyMap, spines: QTable, filament: int, *, reach: float = 15) -> QTable:
    """Return the map across the spine of the filament with this ``id``.

    Columns are ``offset`` (to ``reach`` model pixels on both sides, which is five beams by default)
    and the ``median``, ``low`` and ``high`` quartile of the cuts.
    """
    rows = spines[(spines["id"] == filament) & (spines["branch"] == 0)]
    if not len(rows):
        raise InputError(f"There is no filament with id {filament}.")
    scale = measuring_scale(sky)
    x = rows["x"].value
    points = np.column_stack(
        [rows["y"].value, np.unwrap(x, period=sky.period) if sky.period else x]
    )
    block, corner = _around(sky, points, (reach + 4) * scale)
    count = round(2 * reach)
    cuts = cut_across(block, even_steps(points - corner, scale)[0], scale / 2, count)
    quartiles = np.full((3, len(cuts)), np.nan)
    seen = np.isfinite(cuts).any(axis=1)
    quartiles[:, seen] = np.nanquantile(cuts[seen], [0.5, 0.25, 0.75], axis=1)
    pixel = 1 * u.pix
    if sky.wcs is not None:
        (axes,) = pixel_axes(sky.wcs, sky.within_turn(x[len(x) // 2]), points[len(x) // 2, 0])
        steps = np.diff(points, axis=0)[:, ::-1] + 1e-9
        along = np.hypot(*(axes @ steps.T)).sum() / np.hypot(*steps.T).sum()
        pixel = abs(np.linalg.det(axes)) / along * u.arcsec
    offsets = np.arange(-count, count + 1) * scale / 2 * pixel
    return QTable(
        [offsets, *(quartiles * (sky.unit or u.one))], names=["offset", "median", "low", "high"]
    )
