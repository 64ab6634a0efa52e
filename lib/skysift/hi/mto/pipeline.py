"""MTObjects in windows. An island that reaches a seam waits for its other parts."""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skysift.arrays import Box
from skysift.cubes import Cube
from skysift.hi.finding import Found
from skysift.hi.labels import labels_at
from skysift.hi.levelling import Levelled
from skysift.hi.searching import Candidates, flat_positions, run_search, touching
from skysift.hi.sofia.memory import Derived, MemoryLimit, progress_label
from skysift.tiling import Tile, run_pieces, tiles

from .calibration import FluxTest, calibrate
from .settings import MtoSettings
from .smoothing import Smoother
from .tree import Tree, Voxels, select_objects

_LARGEST_WINDOW = 224


class _Objects(NamedTuple):
    """For each voxel in a mask: its position, that of its object's summit, and its node's score."""

    positions: np.ndarray
    summits: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class _Search:
    data: Derived
    smoother: Smoother
    test: FluxTest
    settings: MtoSettings

    def window(self, tile: Tile) -> tuple[_Objects, Voxels]:
        """Smooth one window and `settle` its core."""
        block = self.data[tile.outer]
        levels, values = self.smoother(block)[tile.inner], block[tile.inner]
        above = (levels > self.test.floor) & ~np.isnan(values)
        positions = flat_positions(above, tile.core, self.data.shape)
        return self.settle(Voxels(positions, levels[above], values[above]), tile.core)

    def settle(self, voxels: Voxels, searched: Box) -> tuple[_Objects, Voxels]:
        """Return the objects of the islands within ``searched``, and the islands that may go on."""
        shape, settings = self.data.shape, self.settings
        islands = touching(shape, voxels.positions)
        seams = [
            [side.start or -1, side.stop if side.stop < length else -1]
            for side, length in zip(searched, shape, strict=True)
        ]
        at_seam = (islands.boxes == seams).any(axis=(1, 2))
        waiting = np.repeat(at_seam[islands.ids - 1], islands.lengths)
        whole = voxels.where(~waiting)
        tree = Tree.build(whole, shape)
        summits, scores = select_objects(
            tree,
            self.test.errors(tree.volumes),
            threshold=self.test.threshold,
            move_up=settings.move_up,
            saddle=settings.nested_saddle if settings.nested else 0.0,
        )
        masked, positions = summits >= 0, whole.positions[tree.order]
        objects = _Objects(positions[masked], positions[summits[masked]], scores[masked])
        return objects, voxels.where(waiting)


def search(levelled: Levelled, settings: MtoSettings) -> Candidates:
    """Return the objects of a levelled cube. They do not depend on the size of the windows."""
    data, across = levelled.data, settings.sigma_pixels
    if across is None:
        across = min(math.sqrt(levelled.correlation.pixels / (2 * math.pi)), 10)
    sigmas = settings.sigma_channels, across, across
    smoother = Smoother(sigmas, settings.edge_scale, settings.diffusion_time)
    test = calibrate(levelled, smoother, settings.floor_sigma, settings.significance)
    searcher = _Search(data, smoother, test, settings)

    # A worker holds three copies of its window, halo included.
    room = int((data.budget.worker_bytes / 12) ** (1 / 3)) - 2 * max(smoother.reach)
    side = min(max(room, 32), _LARGEST_WINDOW)
    sizes = [math.ceil(length / math.ceil(length / side)) for length in data.shape]
    windows = tiles(data.shape, sizes, smoother.reach)
    results = run_pieces(searcher.window, windows, label=progress_label("Max-tree", data.shape))
    objects: list[_Objects] = []
    waiting: list[Voxels] = []
    for channels, layer in itertools.groupby(windows, lambda tile: tile.core[0]):
        for found, unfinished in itertools.islice(results, len(list(layer))):
            objects.append(found)
            waiting.append(unfinished)
        searched = slice(0, channels.stop), slice(0, data.shape[1]), slice(0, data.shape[2])
        waiting = [Voxels.merged(waiting)]
        found, waiting[0] = searcher.settle(waiting[0], searched)
        objects.append(found)

    positions, summits, scores = map(np.concatenate, zip(*objects, strict=True))
    names, index = np.unique(summits, return_inverse=True)
    best = np.full(len(names), -np.inf)
    np.maximum.at(best, index, scores)
    return Candidates(labels_at(data.shape, positions, index + 1), best)


def run(
    cube: Cube, settings: Any, *, memory_limit: MemoryLimit, distances: Any, cosmology: Any
) -> Found:
    """Run MTObjects; see `hi.find` and `MtoSettings`."""
    checked = MtoSettings.check(settings)
    return run_search(
        cube, "mto", checked, partial(search, settings=checked),
        memory_limit=memory_limit, distances=distances, cosmology=cosmology,
    )  # fmt: skip
