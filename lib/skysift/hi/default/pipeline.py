"""The default finder's stages in order."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from skysift.cubes import Cube
from skysift.hi.boxes import channel_runs
from skysift.hi.catalog import measure
from skysift.hi.distances import hubble_distances, read_distances
from skysift.hi.finding import Found
from skysift.hi.labels import SparseLabels, find_runs
from skysift.hi.searching import FinderSettings, flat_positions
from skysift.hi.sofia.memory import Budget, MemoryLimit

from .candidates import find_candidates
from .masks import Outline, outline_sources
from .networks import Networks, read_networks
from .reliability import NEVER, Scored, automatic_cut, score_candidates
from .working import Grid, Working, prepare


class DefaultSettings(FinderSettings):
    """None of these is needed. The size cuts are off.

    Attributes
    ----------
    min_reliability : float or None
        The lowest reliability listed; None chooses it by `automatic_cut`.
    model : path or None
        A folder made by `remake`, in place of the shipped networks.
    """

    min_reliability: Annotated[float, Field(ge=0.01, le=1)] | None = None
    model: Path | None = None
    min_channels: PositiveInt = 1
    min_pixels: PositiveInt = 1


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


def _sources(
    cube: Cube, working: Working, scored: Scored, networks: Networks, settings: DefaultSettings
) -> tuple[SparseLabels, np.ndarray]:
    """Return the labels of the sources, and the row of each one's most reliable candidate."""
    rows = np.flatnonzero(scored.reliability >= (settings.min_reliability or NEVER))
    rows = rows[np.argsort(-scored.candidates.snr[rows], kind="stable")]
    listed = scored.candidates[rows]
    sources = outline_sources(working, networks, listed.centre, listed.covariance)
    best = np.array([rows[members].min() for _, members in sources], int)
    least = settings.min_reliability or automatic_cut(scored.reliability[best])
    chosen = np.flatnonzero(scored.reliability[best] >= least)
    labels = _labels(cube, working.grid, [sources[index][0] for index in chosen])
    kept = (labels.counts > 0) & settings.fits(labels)
    return labels.select(kept), best[chosen][: len(kept)][kept]


def run(
    cube: Cube, settings: Any, *, memory_limit: MemoryLimit, distances: Any, cosmology: Any
) -> Found:
    """Run every stage; see `hi.find`."""
    # What cannot be used should stop the run now, not after the search.
    settings, budget = DefaultSettings.check(settings), Budget.parse(memory_limit)
    networks, distances = read_networks(settings.model), read_distances(distances)
    hubble_distances(np.empty(0), cosmology)

    moments = [time.perf_counter()]
    working = prepare(cube, budget)
    moments.append(time.perf_counter())
    scored = score_candidates(working, find_candidates(working), networks)
    moments.append(time.perf_counter())
    labels, rows = _sources(cube, working, scored, networks, settings)
    moments.append(time.perf_counter())
    known = {"distances": distances, "cosmology": cosmology}
    catalog = measure(cube, labels, prefix="skysift", reliability=scored.reliability[rows], **known)
    catalog["score"] = scored.scores[rows]
    catalog.meta["notes"] = [*working.notes, *catalog.meta["notes"]]
    moments.append(time.perf_counter())

    stages = ("levelling", "finding", "masking", "measuring")
    timings = dict(zip(stages, np.diff(moments).tolist(), strict=True))
    return Found(
        catalog,
        cube.label_cube(labels),
        cube,
        "default",
        dict(settings),
        scored,
        notes=working.notes,
        timings=timings,
    )
