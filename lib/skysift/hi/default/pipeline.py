"""The default finder's stages in order."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skysift.cubes import Cube
from skysift.hi.boxes import channel_runs
from skysift.hi.catalog import measure
from skysift.hi.finding import Found, Stopwatch
from skysift.hi.labels import SparseLabels, find_runs
from skysift.hi.searching import flat_positions
from skysift.hi.sofia.memory import Budget, MemoryLimit

from .candidates import find_candidates
from .grouping import outline_sources
from .masks import Outline
from .networks import Networks, read_networks
from .reliability import NEVER, Scored, automatic_cut, score_candidates
from .settings import DefaultSettings
from .working import Grid, Working, prepare


def _runs(cube: Cube, grid: Grid, outline: Outline) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the starts and lengths of the cube's non-blank voxels in an outline."""
    for box in channel_runs(grid.cube_box(outline.box)):
        inside = (grid.unbin(outline.odds, outline.box, box) > 0) & np.isfinite(cube.data[box])
        yield find_runs(flat_positions(inside, box, cube.shape), cube.shape[2])


def _labels(cube: Cube, grid: Grid, outlines: list[Outline]) -> SparseLabels:
    parts = [
        (starts, lengths, np.full(len(starts), label))
        for label, outline in enumerate(outlines, 1)
        for starts, lengths in _runs(cube, grid, outline)
    ]
    starts, lengths, ids = map(np.concatenate, zip((np.empty(0, int),) * 3, *parts, strict=True))
    order = np.argsort(starts, kind="stable")
    starts, stops, ids = starts[order], (starts + lengths)[order], ids[order]
    # Outlines that touch can both claim a voxel between them.
    starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(stops)[:-1])
    kept = starts < stops
    return SparseLabels(cube.shape, starts[kept], (stops - starts)[kept], ids[kept])


def _merged(
    working: Working, scored: Scored, networks: Networks, least: float
) -> tuple[Scored, dict[int, Outline]]:
    """Outline the likely candidates, and drop those that are further parts of one source.

    Also returns the outline of each remaining row that has one.
    """
    found = scored.candidates
    rows = np.flatnonzero(scored.reliability >= least)
    rows = rows[np.argsort(-found.snr[rows], kind="stable")]
    sources = outline_sources(working, networks, found[rows])
    kept = np.ones(len(found), bool)
    for outline, members in sources:
        kept[rows[members]] = False
        kept[(found.sign > 0) & outline.holds(found.centre)] = False
    best = [int(rows[members].min()) for _, members in sources]
    order = np.concatenate([np.array(best, int), np.flatnonzero(kept)])
    ranks = np.argsort(order, kind="stable")
    outlines = {row: sources[at][0] for row, at in enumerate(ranks.tolist()) if at < len(sources)}
    return scored.only(order[ranks]), outlines


def _listed(
    cube: Cube, grid: Grid, scored: Scored, outlines: dict[int, Outline], settings: DefaultSettings
) -> tuple[SparseLabels, np.ndarray]:
    """Return the labels of the sources that pass the cuts, and their rows."""
    rows = np.array(list(outlines), int)
    chances = scored.reliability[rows]
    rows = rows[chances >= (settings.min_reliability or automatic_cut(chances))]
    labels = _labels(cube, grid, [outlines[row] for row in rows])
    kept = (labels.counts > 0) & settings.fits(labels)
    return labels.select(kept), rows[: len(kept)][kept]


def run(
    cube: Cube, settings: Any, *, memory_limit: MemoryLimit, distances: Any, cosmology: Any
) -> Found:
    """Run every stage; see `hi.find`."""
    settings, budget = DefaultSettings.check(settings), Budget.parse(memory_limit)
    networks = read_networks(settings.model)

    watch = Stopwatch()
    working = prepare(cube, budget)
    watch.lap("levelling")
    scored = score_candidates(working, find_candidates(working), networks)
    watch.lap("finding")
    # Reliabilities shift a little once each source counts only once.
    least = 0.7 * (settings.min_reliability or NEVER)
    scored, outlines = _merged(working, scored, networks, least)
    labels, rows = _listed(cube, working.grid, scored, outlines, settings)
    watch.lap("masking")
    known = {"distances": distances, "cosmology": cosmology}
    catalog = measure(cube, labels, prefix="skysift", reliability=scored.reliability[rows], **known)
    catalog["score"] = scored.scores[rows]
    catalog.meta["notes"] = [*working.notes, *catalog.meta["notes"]]
    watch.lap("measuring")

    return Found(
        catalog,
        cube.label_cube(labels),
        cube,
        "default",
        dict(settings),
        scored,
        notes=working.notes,
        timings=watch.timings,
    )
