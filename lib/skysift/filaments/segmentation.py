"""From a map to a filament probability and mask."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np
from scipy import ndimage

from ..errors import InputError
from ..files import PathLike
from ..images import Summarised
from ..maps import SkyMap, as_map
from ..spikes import blank_spikes
from ..tiling import Tile, worker_count
from .estimates import PATCH_TILE, Estimate, PatchWise, estimate, warn_if_long
from .models import STRIDE, Detector, Falsifier, Window, load_detector
from .sampling import from_model_grid, to_model_grid

Polarity = Literal["emission", "absorption"]
SIGNS = {"emission": 1, "absorption": -1}


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation(Summarised):
    """Where the filaments are, on the grid of the map.

    Attributes
    ----------
    probability : SkyMap
        From 0 to 1, and NaN on blanks.
    mask : SkyMap
        1 on filaments, else 0.
    """

    probability: SkyMap
    mask: SkyMap
    polarity: Polarity = "emission"
    device: str = "cpu"
    facts: dict[str, str] = field(default_factory=dict)

    def summary(self) -> dict[str, object]:
        return {**self.facts, "polarity": self.polarity, "device": self.device}


def segment(
    sky: SkyMap,
    *,
    model: PathLike = "default",
    polarity: Polarity = "emission",
    threshold: float = 0.5,
    device: str = "auto",
    tile_size: int = 1024,
    stride: int = STRIDE,
    fold: int | None = None,
    false_positions: Falsifier | None = None,
) -> Segmentation:
    """Find the filaments of a map of any size, unit and zero level.

    Parameters
    ----------
    model : str or path
        ``"default"``, ``"hessian"`` or a model folder. A model with folds answers each place on
        its training map with the network that was not trained there.
    polarity : str
        ``"absorption"`` finds dark lanes.
    threshold : float
        The mask holds pixels of at least this probability, less its small pieces.
    device : str
        ``"auto"`` is CUDA where there is one. Naming an absent device is an error.
    tile_size : int
        Sets the memory used, not the result.
    stride : int
        Pixels between the overlapping patches of a patch model, from 1 to 32. The time grows as
        its inverse square; see `estimate_time`. Other models have no use for it.
    fold : int, optional
        Use this fold's network everywhere, also where it was trained.
    false_positions : callable, optional
        Is given position codes, shaped ``(..., 2)`` and from 0 to 1, and returns those that a
        position model is to see; ``lambda codes: 1 - codes`` mirrors them.
    """
    if polarity not in SIGNS:
        raise InputError(f"polarity={polarity!r} must be 'emission' or 'absorption'.")
    if not 0 < threshold < 1:
        raise InputError(f"threshold={threshold} must lie between 0 and 1.")
    sky = as_map(sky)
    sky.require_values()
    detector = load_detector(model, device, stride, fold=fold, false_positions=false_positions)
    step = detector.model_pixel(sky)
    probability = score(sky, detector, step, SIGNS[polarity], tile_size)
    mask, flagged = _threshold(probability, threshold, detector.min_area, step)
    facts = {"model": detector.name, "flagged": f"{flagged:.1%} of the map, at {threshold:g}"}
    how = f"resampled by {1 / step.mean():.2f} for the model" if (step != 1).any() else "as it is"
    why = "its smoothness, for want of a beam" if sky.pixels_per_beam is None else "its beam"
    facts["sampling"] = f"{how}, going by {why}"
    facts |= detector.facts(sky)
    return Segmentation(probability, mask, polarity, detector.device, facts)


def estimate_time(
    sky: SkyMap, *, model: PathLike = "default", stride: int = STRIDE, device: str = "auto"
) -> Estimate | None:
    """Return how long `segment` will take with a patch model, and None for any other model."""
    sky, detector = as_map(sky), load_detector(model, device, stride)
    if not isinstance(detector, PatchWise):
        return None
    return estimate(sky, to_model_grid(sky, detector.model_pixel(sky)), detector)


def score(sky: SkyMap, detector: Detector, step: np.ndarray, sign: int, tile_size: int) -> SkyMap:
    """Return the probability map of ``sign`` times ``sky``, seen in pixels of ``step``."""
    grid = to_model_grid(sky, step)
    if isinstance(detector, PatchWise):
        tile_size = min(tile_size, PATCH_TILE)
        warn_if_long(sky, grid, detector)
    size, halo = (n + -n % detector.alignment for n in (tile_size, detector.reach))
    pieces = grid.tiles(size, halo)
    work = partial(_score_tile, sky, grid, detector, sign, stored_precision(sky))
    with detector.shared_by(min(worker_count(), len(pieces))):
        data = grid.assemble(work, pieces, np.float32, label="segmenting")
    if grid is not sky:
        data = from_model_grid(grid.derived(data, "probability"), sky)
    return sky.derived(data, f"filament probability ({detector.name})")


def stored_precision(sky: SkyMap) -> float:
    """Return the relative precision of the map's pixels."""
    stored = sky.data.dtype if sky.data.dtype.kind == "f" else np.float64
    return max(float(np.finfo(stored).eps), 1e-13)


def _score_tile(
    sky: SkyMap, grid: SkyMap, detector: Detector, sign: int, rounding: float, tile: Tile
) -> np.ndarray:
    block = grid.block(tile.outer)
    valid = np.isfinite(block[tile.inner])
    if not valid.any():
        return np.full(valid.shape, np.nan, np.float32)
    values = blank_spikes(block)
    values *= sign
    scores = detector(values, rounding, Window(sky, grid, tile))[tile.inner]
    scores[np.isnan(values[tile.inner])] = 0
    return np.where(valid, scores, np.nan)


def _threshold(
    probability: SkyMap, threshold: float, min_area: int, step: np.ndarray
) -> tuple[SkyMap, float]:
    """Return the mask without its small pieces, and the share of the map that it flags."""
    area = min_area * max(step.prod(), 1)
    # A piece that crosses the whole halo is large enough whatever lies beyond.
    pieces = probability.tiles(halo=math.ceil(min_area * max(step.max(), 1)))
    work = partial(_mask_tile, probability, threshold, area)
    data, counts = probability.assemble_with(work, pieces, np.uint8, label="masking")
    flagged, valid = np.sum(counts, axis=0)
    return probability.derived(data, "filament mask"), flagged / valid


def _mask_tile(
    probability: SkyMap, threshold: float, area: float, tile: Tile
) -> tuple[np.ndarray, tuple]:
    block = probability.block(tile.outer)
    mask = block >= threshold
    drop_small_pieces(mask, area)
    core = mask[tile.inner]
    return core, (np.count_nonzero(core), np.count_nonzero(np.isfinite(block[tile.inner])))


def drop_small_pieces(mask: np.ndarray, area: float) -> None:
    """Clear, in place, the 8-connected pieces of under ``area`` pixels."""
    numbers = ndimage.label(mask, np.ones((3, 3)))[0][mask]
    mask[mask] = np.bincount(numbers)[numbers] >= area
