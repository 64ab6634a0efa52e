"""V-Net in sliding windows. Each voxel is answered by the window in whose middle it lies."""

import copy
import itertools
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from skysift.arrays import Box
from skysift.cubes import Cube
from skysift.devices import pick_device, threads_shared_by
from skysift.hi.finding import Found
from skysift.hi.levelling import Levelled
from skysift.hi.searching import Candidates, flat_positions, run_search, touching
from skysift.hi.sofia.memory import Derived, MemoryLimit, progress_label
from skysift.tiling import Tile, run_pieces, tiles, worker_count

from .inputs import compressed, resampled
from .models import read_vnet
from .network import VNet
from .settings import VNetSettings


def sliding_windows(shape: tuple[int, ...], axes: list[tuple[int, int]]) -> list[Tile]:
    """Cover a cube with windows of these sizes and overlaps, cut short at its edges."""
    steps = [
        n if n <= size else size - overlap for n, (size, overlap) in zip(shape, axes, strict=True)
    ]
    windows = []
    for tile in tiles(shape, steps):
        outer = (
            slice(max(core.start - overlap // 2, 0), min(core.stop + -(-overlap // 2), length))
            for core, length, (_, overlap) in zip(tile.core, shape, axes, strict=True)
        )
        windows.append(Tile(tile.core, tuple(outer)))
    return windows


@dataclass(frozen=True)
class _Search:
    data: Derived
    factors: tuple[int, ...]
    network: VNet
    device: torch.device
    threshold: float
    unbinned: Derived

    def logits(self, block: np.ndarray) -> np.ndarray:
        padding = [(0, -length % self.network.alignment) for length in block.shape]
        inputs = torch.from_numpy(np.pad(compressed(block), padding))[None, None].to(self.device)
        with torch.inference_mode():
            logits = self.network(inputs)[0, 0].cpu().numpy()
        return logits[tuple(map(slice, block.shape))]

    def strip(self, windows: list[Tile]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the marked voxels and their logits, for neighbours along x read at once."""
        z, y, first = windows[0].outer
        rows = self.data[z, y, first.start : windows[-1].outer[2].stop]
        parts = []
        for window in windows:
            x = window.outer[2]
            block = rows[..., x.start - first.start : x.stop - first.start]
            logits, box, values = self.logits(block)[window.inner], window.core, block[window.inner]
            if max(self.factors) > 1:
                logits, box = self._unbin(logits, box)
                values = self.unbinned[box]
            marked = (logits > np.log(self.threshold / (1 - self.threshold))) & ~np.isnan(values)
            parts.append((flat_positions(marked, box, self.unbinned.shape), logits[marked]))
        return parts

    def _unbin(self, logits: np.ndarray, box: Box) -> tuple[np.ndarray, Box]:
        fine = []
        for axis, (side, factor) in enumerate(zip(box, self.factors, strict=True)):
            start, stop = side.start * factor, min(side.stop * factor, self.unbinned.shape[axis])
            logits = logits.take(np.arange(stop - start) // factor, axis)
            fine.append(slice(start, stop))
        return logits, tuple(fine)


def search(
    levelled: Levelled, cube: Cube, network: VNet, device: torch.device, settings: VNetSettings
) -> Candidates:
    """Return the groups of touching voxels that the network marks, scored by their top logits."""
    data, factors = resampled(cube, levelled)
    searcher = _Search(data, factors, network, device, settings.threshold, levelled.data)
    windows = sliding_windows(data.shape, settings.axes())
    count = max(
        data.budget.worker_bytes // (16 * settings.window_channels * settings.window_pixels**2), 1
    )
    strips = []
    for _, group in itertools.groupby(windows, lambda window: window.core[:2]):
        row = list(group)
        strips += [row[start : start + count] for start in range(0, len(row), count)]
    workers = min(worker_count(), len(strips))
    with threads_shared_by(workers):
        label = progress_label("V-Net", cube.shape)
        parts = itertools.chain(*run_pieces(searcher.strip, strips, label=label, workers=workers))
    positions, logits = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(positions)
    labels = touching(cube.shape, positions[order])
    scores = np.full(len(labels.boxes), -np.inf, np.float32)
    np.maximum.at(scores, np.repeat(labels.ids - 1, labels.lengths), logits[order])
    kept = scores >= cast(float, settings.min_score)
    return Candidates(labels.select(kept), scores[kept])


def run(
    cube: Cube, settings: Any, *, memory_limit: MemoryLimit, distances: Any, cosmology: Any
) -> Found:
    """Run a V-Net; see `hi.find` and `VNetSettings`."""
    checked = VNetSettings.check(settings)
    checked.axes()
    name = checked.model if isinstance(checked.model, Path) else None
    device = pick_device(checked.device)
    model = read_vnet(None if name == Path("default") else checked.model)
    if checked.min_score is None:
        checked = checked.model_copy(update={"min_score": model.min_score})
    network = copy.deepcopy(model.network).to(device).eval()
    searching = partial(search, cube=cube, network=network, device=device, settings=checked)
    found = run_search(
        cube, "vnet", checked, searching,
        memory_limit=memory_limit, distances=distances, cosmology=cosmology,
    )  # fmt: skip
    origin = "default" if checked.model is None else str(name or "trained in memory")
    return replace(found, settings={**found.settings, "model": origin})
