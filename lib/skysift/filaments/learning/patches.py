"""Training patches: where they lie, which set each belongs to, and cutting them on the fly."""

import hashlib
import tempfile

import numba
import numpy as np
import torch
from numpy.typing import DTypeLike

from ...errors import InputError
from ...maps import SkyMap
from ...spikes import blank_spikes
from ...training import Batch
from ..filters import over_windows
from ..labelling import AREA, FILAMENT, UNKNOWN, TrainingData
from .areas import HeldOutAreas
from .minmax import network_input, scale_patch, turned
from .position import PositionCode
from .settings import PATCH

MAX_PATCHES = 20_000_000
TRAINING, VALIDATION, TEST = range(3)


class Patches:
    """The patches on a lattice of ``stride`` pixels that hold a label.

    The map is copied once to a scratch file, from which batches are cut as they are needed.
    With a ``position`` code, each patch comes with the code of its pixel (16, 16).

    Attributes
    ----------
    corners : array
        ``(n, 2)``: the first row and column of each patch.
    """

    def __init__(
        self, data: TrainingData, stride: int = 16, position: PositionCode | None = None
    ) -> None:
        height, width = data.sky.unique_shape
        if min(height, width) < PATCH:
            raise InputError(f"A map of {width} x {height} is smaller than a {PATCH}-pixel patch.")
        if height * width > MAX_PATCHES * stride**2:
            least = int(np.ceil(np.sqrt(height * width / MAX_PATCHES)))
            raise InputError(
                f"train_stride={stride} gives over {MAX_PATCHES:,} patches; use {least} or more."
            )
        self.areas = HeldOutAreas.from_map(data.folds)
        self.values = _scratch_copy(data.sky, np.result_type(data.sky.data.dtype, np.float32))
        self.classes = _scratch_copy(data.classes, np.uint8)
        corners, labelled = [], []
        for top in range(0, height, AREA):
            rows = slice(top, top + AREA + PATCH - 1)
            self.classes[rows][~np.isfinite(self.values[rows])] = UNKNOWN
            known = self.classes[rows] != UNKNOWN
            labelled.append(np.logical_or.reduceat(known[:AREA].any(0), np.arange(0, width, AREA)))
            if len(known) >= PATCH:
                first = -top % stride
                holds = over_windows(np.logical_or, known, (PATCH, PATCH))[first::stride, ::stride]
                corners.append(np.argwhere(holds) * stride + (top + first, 0))
        self.corners, self._labelled = np.concatenate(corners).astype(np.int32), np.array(labelled)
        self.codes = None
        if position is not None:
            parts = np.array_split(self.corners + PATCH // 2, len(self) // 10**6 + 1)
            self.codes = np.concatenate([position.at(data.sky, *part.T) for part in parts])

    def __len__(self) -> int:
        return len(self.corners)

    def fingerprint(self) -> str:
        """Return a checksum of the map's pixels and labels."""
        digest = hashlib.sha256(str(self.values.shape).encode())
        for array in (self.values, self.classes):
            digest.update(array.data)
        return digest.hexdigest()

    def roles(self, fold: int | None, validation_share: float = 0, seed: int = 0) -> np.ndarray:
        """Return `TRAINING`, `VALIDATION` or `TEST` for each area. No ``fold``, no test areas."""
        roles = np.where(self.areas.folds == (fold or 0), TEST, TRAINING)
        if validation_share:
            free = np.flatnonzero((roles == TRAINING) & self._labelled)
            count = max(round(validation_share * len(free)), 1)
            rng = np.random.default_rng([seed, fold or 0])
            roles.flat[rng.permutation(free)[:count]] = VALIDATION
        return roles

    def split(
        self, fold: int | None, validation_share: float = 0, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the indices of the training, validation and test patches.

        Each lies wholly in the areas of its set; a patch that touches two sets is in none.
        """
        roles = self.roles(fold, validation_share, seed).astype(np.uint8)
        y, x = self.corners.T
        ends = (0, PATCH - 1)
        touched = np.array([roles[(y + j) // AREA, (x + i) // AREA] for j in ends for i in ends])
        training, validation, test = (np.flatnonzero((touched == k).all(0)) for k in range(3))
        return training, validation, test

    def cut(self, indices: np.ndarray, turns: np.ndarray | None = None) -> Batch:
        """Return min-max patches, their targets, and weights of 1 on labelled pixels.

        ``turns`` from 0 to 7 choose one of the square's flips and rotations for each patch.
        """
        turns = np.zeros(len(indices), int) if turns is None else np.asarray(turns)
        patches, classes = _cut(self.values, self.classes, self.corners[indices], turns)
        codes = None if self.codes is None else self.codes[indices]
        return network_input(patches, codes), *targets_and_weights(classes)


def targets_and_weights(classes: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """Return what the loss takes of ``(n, y, x)`` classes."""
    tensor = torch.from_numpy(classes)[:, None]
    return (tensor == FILAMENT).float(), (tensor != UNKNOWN).float()


@numba.njit(cache=True, nogil=True)
def _cut(
    values: np.ndarray, classes: np.ndarray, corners: np.ndarray, turns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    patches = np.empty((len(corners), PATCH, PATCH), np.float32)
    labels = np.empty(patches.shape, np.uint8)
    for k, (y, x) in enumerate(corners):
        # Spikes are sought within the patch, since its surroundings may be test data.
        patch = blank_spikes(turned(values[y : y + PATCH, x : x + PATCH], turns[k]))
        scale_patch(patch, patches[k], 0.0)
        labels[k] = turned(classes[y : y + PATCH, x : x + PATCH], turns[k])
    return patches, labels


def _scratch_copy(sky: SkyMap, dtype: DTypeLike) -> np.ndarray:
    with tempfile.TemporaryFile() as file:
        copy = np.memmap(file, dtype, "w+", shape=sky.unique_shape)
    for tile in sky.tiles():
        block = sky.block(tile.core)
        copy[tile.core] = block if copy.dtype.kind == "f" else np.nan_to_num(block)
    return np.asarray(copy)
