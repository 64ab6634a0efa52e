"""How long a patch model will take over a map."""

import os
import sys
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from ..images import Summarised
from ..maps import SkyMap
from ..progress import HEADLESS
from .models import Window

#: Patch models take smaller tiles, so that the progress bar moves.
PATCH_TILE = 512
SAMPLED_TILES = 12
#: A job of fewer patches takes minutes at the very most, and is not timed.
FEW_PATCHES = 10_000
LONG_SECONDS = 10


@runtime_checkable
class PatchWise(Protocol):
    """A detector whose time is that of its patches."""

    stride: int
    reach: int

    def count_patches(self, block: np.ndarray, window: Window) -> int:
        """Return how many patches it would run for this block."""

    def seconds_a_patch(self) -> float:
        """Measure its speed."""


@dataclass(frozen=True, repr=False)
class Estimate(Summarised):
    """The ``patches`` to run at a ``stride``, and the ``seconds`` that they take here."""

    stride: int
    patches: int
    seconds: float

    @property
    def duration(self) -> str:
        """The time in a unit that suits it."""
        for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
            if self.seconds >= 2 * length:
                return f"{self.seconds / length:,.0f} {unit}"
        return f"{max(self.seconds, 1):.0f} s"

    def summary(self) -> dict[str, object]:
        return {
            "stride": self.stride,
            "patches": f"{self.patches:,}",
            "time": f"about {self.duration}",
        }


def estimate(sky: SkyMap, grid: SkyMap, detector: PatchWise) -> Estimate:
    """Count the patches in a sample of the tiles of ``grid``, and time a few."""
    pieces = grid.tiles(PATCH_TILE, detector.reach)
    chosen = np.random.default_rng(0).permutation(len(pieces))[:SAMPLED_TILES]
    patches = pixels = 0
    for tile in (pieces[k] for k in chosen):
        block = grid.block(tile.outer)
        patches += detector.count_patches(block, Window(sky, grid, tile))
        pixels += block[tile.inner].size
    patches = round(patches / pixels * np.prod(grid.unique_shape))
    return Estimate(detector.stride, patches, patches * detector.seconds_a_patch())


def warn_if_long(sky: SkyMap, grid: SkyMap, detector: PatchWise) -> None:
    """Tell the user the time that a long job will take."""
    if np.prod(grid.unique_shape) < FEW_PATCHES * detector.stride**2:
        return
    job = estimate(sky, grid, detector)
    if job.seconds >= LONG_SECONDS:
        print(
            f"Segmenting {job.patches:,} patches at stride {job.stride} will take about "
            f"{job.duration}. A larger stride or a distilled model is faster.",
            file=sys.__stderr__ if HEADLESS in os.environ else sys.stdout,
            flush=True,
        )
