"""The max-tree of the voxels above a floor, and the objects in it.

Above a floor the tree falls apart into islands, each with a tree of its own. Every voxel is a node:
it stands for itself and all the brighter voxels that it connects.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skysift.hi.sofia.simd import kernel


class Voxels(NamedTuple):
    """Ascending flat positions, with their smoothed and their unsmoothed values."""

    positions: np.ndarray
    levels: np.ndarray
    values: np.ndarray

    def where(self, wanted: np.ndarray) -> Voxels:
        return Voxels(*(column[wanted] for column in self))

    @classmethod
    def merged(cls, parts: list[Voxels]) -> Voxels:
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return whole.where(np.argsort(whole.positions, kind="stable"))


@kernel
def _neighbours(positions: np.ndarray, ranks: np.ndarray, height: int, width: int) -> np.ndarray:
    """For the voxel of each rank, list the ranks of those that share a face with it, or -1."""
    near = np.full((len(positions), 6), -1, np.int32)
    for axis, (step, span) in enumerate(((1, width), (width, width * height), (width * height, 0))):
        other = 0
        for index, position in enumerate(positions):
            while other < len(positions) - 1 and positions[other] < position + step:
                other += 1
            if positions[other] == position + step and (not span or position % span + step < span):
                near[ranks[index], axis], near[ranks[other], axis + 3] = ranks[other], ranks[index]
    return near


@kernel
def _flood(near: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Join voxels from the brightest down (Berger et al. 2007), summing their attributes."""
    parents = np.arange(len(near)).astype(np.int32)
    roots, summits = parents.copy(), parents.copy()
    volumes, fluxes = np.ones(len(near), np.int32), values.astype(np.float64)
    for node in range(len(near)):
        for child in near[node]:
            if not 0 <= child < node:
                continue
            while roots[child] != child:
                roots[child] = roots[roots[child]]
                child = roots[child]
            if child != node:
                parents[child] = roots[child] = node
                volumes[node] += volumes[child]
                fluxes[node] += fluxes[child]
                summits[node] = min(summits[node], summits[child])
    return parents, summits, volumes, fluxes


@dataclass(frozen=True)
class Tree:
    """Nodes by falling level, so that each comes before its parent. A root is its own parent.

    Attributes
    ----------
    order : array
        Each node's index in the `Voxels`.
    summits : array
        The highest node that each holds.
    volumes, fluxes : array
        The number of voxels that each holds, and the sum of their unsmoothed values.
    """

    order: np.ndarray
    levels: np.ndarray
    parents: np.ndarray
    summits: np.ndarray
    volumes: np.ndarray
    fluxes: np.ndarray

    @classmethod
    def build(cls, voxels: Voxels, shape: tuple[int, ...]) -> Tree:
        order = np.argsort(-voxels.levels, kind="stable")
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order))
        near = _neighbours(voxels.positions, ranks, shape[1], shape[2])
        return cls(order, voxels.levels[order], *_flood(near, voxels.values[order]))

    def island_maxima(self, scores: np.ndarray) -> np.ndarray:
        """Return the highest of the nodes' scores in each island."""
        roots = self.parents == np.arange(len(self.parents))
        return _pass_down(self.parents, scores.copy())[roots]


@kernel
def _pass_down(parents: np.ndarray, scores: np.ndarray) -> np.ndarray:
    for node, parent in enumerate(parents):
        scores[parent] = max(scores[parent], scores[node])
    return scores


@kernel
def _select(
    parents: np.ndarray,
    summits: np.ndarray,
    levels: np.ndarray,
    volumes: np.ndarray,
    scores: np.ndarray,
    errors: np.ndarray,
    threshold: float,
    move_up: float,
    saddle: float,
) -> np.ndarray:
    # An object is named by its summit. `starts` has the level at which its mask begins.
    owners, starts = np.full(len(parents), -1, np.int32), np.zeros(len(parents), np.float32)
    inside = np.full(len(parents), -1, np.int32)
    for node in range(len(parents) - 1, -1, -1):
        parent, summit = parents[node], summits[node]
        host = owners[node] = owners[parent]
        if host < 0:
            founds = scores[node] > threshold
        else:
            # A branch that leaves the host's summit is tested against the level where it leaves.
            excess = scores[node] - levels[parent] * volumes[node] / errors[node]
            apart = summit != summits[parent] and levels[parent] < saddle * levels[summit]
            founds = apart and excess > threshold
        if founds:
            owners[node] = summit
            base = 0.0 if host < 0 else levels[parent]
            # Moving up stops half way to the summit, so that no object is lost by it.
            starts[summit] = min(base + move_up, (levels[node] + levels[summit]) / 2)
        inside[node] = inside[parent]
        if owners[node] >= 0 and levels[node] >= starts[owners[node]]:
            inside[node] = owners[node]
    return inside


def select_objects(
    tree: Tree, errors: np.ndarray, *, threshold: float, move_up: float, saddle: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's object, named by its summit's node or -1, and each node's score.

    A node's score is its flux density over the error of that, or equally its flux over ``errors``.
    The lowest node of a branch to score above ``threshold`` founds an object.
    """
    scores = tree.fluxes / errors
    structure = tree.parents, tree.summits, tree.levels, tree.volumes
    return _select(*structure, scores, errors, threshold, move_up, saddle), scores
