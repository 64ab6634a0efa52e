"""From candidates to sources: parts of a galaxy are joined, and galaxies that touch are parted."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components
from skimage.segmentation import watershed

from skysift.clusters import CLUSTER
from skysift.devices import threads_shared_by
from skysift.hi.sofia.memory import in_threads
from skysift.tiling import run_pieces, worker_count

from .candidates import Candidates
from .filters import box_limits
from .masks import SMOOTHING, Outline, outline_at, smoothed
from .networks import Networks
from .working import Working

#: Two outlines are of one galaxy if they share so much of the smaller.
_SHARED = 0.3
#: So are two parts if the emission between them reaches this share of the lower peak, and an S/N
#: that noise alone seldom gives.
_BRIDGE, _NOISE = 1 / 3, 3.0


class Source(NamedTuple):
    """An outline, and the rows of the candidates that belong to it."""

    outline: Outline
    rows: list[int]


def _gathered(
    working: Working, networks: Networks, found: Candidates, rows: list[int], *, own: bool
) -> list[Source]:
    """Outline each candidate that no earlier outline holds, and join the outlines that overlap."""
    sources: dict[int, Source] = {}
    starts, stops = np.zeros((2, len(rows), 3))  # Of each source's box, in the row of its key.
    centres, covariances = np.rint(found.centre[rows]), found.covariance[rows]
    held = np.zeros(len(rows), bool)

    def draw(key: int) -> Outline | None:
        """Run ahead of the loop, which drops the outline if the candidate is held by then."""
        if held[key]:
            return None
        return outline_at(working, networks, found.centre[rows[key]], covariances[key], own=own)

    for key, outline in enumerate(run_pieces(draw, range(len(rows)))):
        row, centre = rows[key], centres[key]
        if outline is None or held[key]:
            near = np.flatnonzero(((starts <= centre) & (centre < stops)).all(axis=1)).tolist()
            next(sources[at] for at in near if sources[at].outline.holds(centre)).rows.append(row)
            continue
        held |= outline.holds(centres)
        source, (low, high) = Source(outline, [row]), box_limits(outline.box)
        for other in np.flatnonzero(((starts < high) & (low < stops)).all(axis=1)).tolist():
            theirs, members = sources[other]
            smaller = min(np.count_nonzero(one.odds > 0) for one in (outline, theirs))
            if outline.shared(theirs) > own * _SHARED * smaller:
                source = Source(source.outline.joined(theirs), source.rows + members)
                del sources[other]
                stops[other] = 0
        sources[key] = source
        starts[key], stops[key] = box_limits(source.outline.box)
    return list(sources.values())


def _bridged(snr: np.ndarray, parts: np.ndarray, count: int) -> np.ndarray:
    """Say which pairs of the labels 1 to ``count`` have peaks that bright emission joins."""
    # The parts meet where the network chose. Basins around their peaks meet at the saddles.
    peaks, seeds = np.zeros(count), np.zeros_like(parts)
    for label in np.unique(parts[parts > 0]):
        at = ndimage.maximum_position(snr, parts, label)
        peaks[label - 1], seeds[at] = snr[at], label
    basins, saddles = watershed(-snr, seeds, mask=parts > 0), np.zeros((count + 1, count + 1))
    for axis in range(3):
        labels, values = np.moveaxis(basins, axis, 0), np.moveaxis(snr, axis, 0)
        faces = labels[:-1] != labels[1:]
        lower = np.minimum(values[:-1][faces], values[1:][faces])
        np.maximum.at(saddles, (labels[:-1][faces], labels[1:][faces]), lower)
    return saddles[1:, 1:] > np.maximum(_BRIDGE * np.minimum.outer(peaks, peaks), _NOISE)


def _parted(working: Working, networks: Networks, found: Candidates, whole: Source) -> list[Source]:
    """Share connected emission out among the galaxies that the network sees in it."""
    if len(whole.rows) == 1:
        return [whole]
    outline = whole.outline
    galaxies = _gathered(working, networks, found, sorted(whole.rows), own=True)
    if len(galaxies) == 1:
        return [whole]
    inside = outline.odds > 0
    markers, highest = np.zeros(inside.shape, np.int32), np.zeros_like(outline.odds)
    for label, galaxy in enumerate(galaxies, 1):
        odds = galaxy.outline.within(outline.box)
        markers[odds > highest], highest = label, np.maximum(highest, odds)
    snr = smoothed(working.data[outline.box], working.correlation, SMOOTHING[0])
    parts = watershed(-snr, markers, mask=inside)
    count, groups = connected_components(_bridged(snr, parts, len(galaxies)), directed=False)
    sources = []
    for group in range(count):
        indices = np.flatnonzero(groups == group)
        if (wanted := np.isin(parts, indices + 1)).any():
            rows = [row for index in indices for row in galaxies[index].rows]
            sources.append(Source(outline.only(wanted), rows))
    return sources if len(sources) > 1 else [whole]


def outline_sources(working: Working, networks: Networks, found: Candidates) -> list[Source]:
    """Outline candidates, which come strongest first."""
    # The boxes are too small for torch's own threads, which stall on a busy machine. A cluster
    # could not know which candidates are held already, and would outline them all.
    with threads_shared_by(worker_count()), CLUSTER.set(None):
        wholes = _gathered(working, networks, found, list(range(len(found))), own=False)
        parted = in_threads(partial(_parted, working, networks, found), wholes)
        return [part for parts in parted for part in parts]
