"""Running a patch network over a map, and averaging the patches that overlap."""

import time
from collections.abc import Iterator
from itertools import pairwise
from numbers import Integral
from typing import Any

import numba
import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ...devices import Portions
from ...errors import InputError
from ...maps import SkyMap
from ..filters import over_windows
from ..models import Window
from .detector import NetworkDetector
from .minmax import at_least_a_patch, network_input, scaled_patches
from .settings import PATCH
from .trained import TrainedModel


class PatchDetector(NetworkDetector):
    """Averages, with equal weights, the patches on a lattice of ``stride`` pixels.

    All the patches that cover a pixel are run by the network that was not trained on that pixel.
    Where no fold is held out, the networks take the patches in turn. A flat patch counts as 0.
    """

    reach = PATCH - 1
    alignment = 1

    def __init__(self, model: TrainedModel, device: str, stride: int, **options: Any) -> None:
        if not isinstance(stride, Integral) or not 1 <= stride <= PATCH:
            raise InputError(f"stride={stride!r} must be a whole number from 1 to {PATCH}.")
        super().__init__(model, device, **options)
        self.stride: int = int(stride)
        self.batch_size: int = 64 if self.device == "cpu" else 2048
        self.portions: Portions = Portions()
        for network in self.networks:
            _fuse_batch_norms(network)

    def __call__(self, block: np.ndarray, rounding: float, window: Window) -> np.ndarray:
        """Return the mean probability at each pixel of the tile's core."""
        height, width = block.shape
        block = at_least_a_patch(block)
        total, count = np.zeros(block.shape), np.zeros(block.shape, np.int32)
        for network, corners, wanted in self._jobs(block, window):
            codes = self.codes(window, *(corners + PATCH // 2).T)
            for start in range(0, len(corners), self.batch_size):
                part = slice(start, start + self.batch_size)
                patches, varied = scaled_patches(block, corners[part], rounding)
                found = self._run(network, patches, None if codes is None else codes[part])
                _add(found, varied, corners[part], wanted, total, count)
        return (total / np.maximum(count, 1)).astype(np.float32)[:height, :width]

    def facts(self, sky: SkyMap) -> dict[str, str]:
        return {"stride": f"{self.stride} pixels between patches", **super().facts(sky)}

    def count_patches(self, block: np.ndarray, window: Window) -> int:
        """Return how many patches a call would run."""
        return sum(len(job[1]) for job in self._jobs(at_least_a_patch(block), window))

    def seconds_a_patch(self) -> float:
        """Time a batch, after a first one that sets the kernels up."""
        patches = np.zeros((self.batch_size, PATCH, PATCH), np.float32)
        codes = None if self.position is None else np.zeros((self.batch_size, 2))
        self._run(self.networks[0], patches, codes)
        start, batches = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < 0.1:
            self._run(self.networks[0], patches, codes)
            batches += 1
        return seconds / (batches * self.batch_size)

    def _jobs(
        self, block: np.ndarray, window: Window
    ) -> Iterator[tuple[nn.Module, np.ndarray, np.ndarray]]:
        """Yield networks, the corners of their patches, and the pixels that those count for."""
        (rows, row_numbers), (columns, column_numbers) = (
            self._lattice(window, axis, block.shape[axis]) for axis in range(2)
        )
        turns = (row_numbers[:, None] + column_numbers) % len(self.networks)
        folds = np.full(block.shape, -1, np.int16)
        folds[window.tile.inner] = self.held_out(window)
        folds[~np.isfinite(block)] = -1
        for fold in np.unique(folds[folds >= 0]):
            wanted = folds == fold
            needed = over_windows(np.logical_or, wanted, (PATCH, PATCH))[np.ix_(rows, columns)]
            for number in [fold - 1] if fold else range(len(self.networks)):
                j, i = np.nonzero(needed if fold else needed & (turns == number))
                if len(j):
                    yield self.networks[number], np.stack([rows[j], columns[i]], axis=1), wanted

    def _lattice(self, window: Window, axis: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return where patches start along an axis of the block, and their numbers on the map."""
        length, wraps = window.grid.unique_shape[axis], axis == 1 and window.grid.period
        starts = np.arange(size - PATCH + 1)
        on_map = (starts + window.tile.outer[axis].start) % length
        # One more patch lies against the far edge, which the lattice may fall short of.
        taken = (on_map % self.stride == 0) | ((on_map == length - PATCH) & (not wraps))
        return starts[taken], -(-on_map[taken] // self.stride)

    def _run(self, network: nn.Module, patches: np.ndarray, codes: np.ndarray | None) -> np.ndarray:
        inputs = network_input(patches, codes)

        def in_parts(parts: list[slice]) -> np.ndarray:
            answers = (network(inputs[part].to(self.device))[:, 0].sigmoid() for part in parts)
            return np.concatenate([answer.contiguous().cpu().numpy() for answer in answers])

        with torch.inference_mode():
            return self.portions.run(in_parts, len(inputs))


def _fuse_batch_norms(network: nn.Module) -> None:
    """Fold each batch norm into the convolution before it."""
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for k, (before, layer) in enumerate(pairwise(list(layers))):
            if isinstance(before, nn.Conv2d) and isinstance(layer, nn.BatchNorm2d):
                layers[k], layers[k + 1] = fuse_conv_bn_eval(before, layer), nn.Identity()


@numba.njit(cache=True, nogil=True)
def _add(
    found: np.ndarray,
    varied: np.ndarray,
    corners: np.ndarray,
    wanted: np.ndarray,
    total: np.ndarray,
    count: np.ndarray,
) -> None:
    for k, (top, left) in enumerate(corners):
        for y in range(PATCH):
            for x in range(PATCH):
                if wanted[top + y, left + x]:
                    total[top + y, left + x] += found[k, y, x] * varied[k]
                    count[top + y, left + x] += 1
