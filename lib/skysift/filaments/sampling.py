"""Bringing a map to the sampling that the detectors expect, and their answer back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from ..errors import InputError
from ..maps import SkyMap
from ..spikes import blank_spikes
from ..tiling import Tile
from .smoothness import oversampling

#: Hi-GAL's 36 arcsec beam in its 11.5 arcsec pixels. Sizes in "model pixels" assume it.
PIXELS_PER_BEAM = 36 / 11.5
#: A map with this many pixels a beam is used as it is.
ACCEPTED = (2.4, 4.5)
_SPLINE_FWHM = 1.36

Kernel = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class _Grid(SkyMap):
    wraps: bool = False

    @cached_property
    def period(self) -> int | None:
        return self.shape[1] if self.wraps else None


def model_pixel(sky: SkyMap, trained: ArrayLike = 1.0) -> np.ndarray:
    """Return the size of a model pixel in the map's pixels, along ``(y, x)``.

    ``trained`` is that size on the map that a model learned from, if it did so unresampled.
    """
    if np.any(np.not_equal(trained, 1)):
        step = model_pixel(sky) / np.asarray(trained)
        return np.ones(2) if _accepted(step * PIXELS_PER_BEAM) else step
    sampling = sky.pixels_per_beam
    if sampling is None:
        return np.full(2, oversampling(sky))
    if sampling.min() > max(sky.shape) / 2:
        raise InputError(
            f"The beam is {sampling.min():,.0f} pixels wide, too large for this map. If BMAJ is "
            "not in degrees, give beam=."
        )
    if _accepted(sampling):
        return np.ones(2)
    return np.hypot(sampling, _SPLINE_FWHM) / PIXELS_PER_BEAM


def _accepted(sampling: np.ndarray) -> bool:
    return bool(((sampling >= ACCEPTED[0]) & (sampling <= ACCEPTED[1])).all())


def measuring_scale(sky: SkyMap) -> float:
    """Return the model pixel as one number for measurements, which never look below a pixel."""
    return max(float(model_pixel(sky).mean()), 1.0)


def _spline(offset: np.ndarray) -> np.ndarray:
    """The cubic B-spline: it keeps gradients straight, and has no negative lobes to ring."""
    return np.maximum(2 - np.abs(offset), 0) ** 3 - 4 * np.maximum(1 - np.abs(offset), 0) ** 3


def _tent(offset: np.ndarray) -> np.ndarray:
    return np.maximum(1 - np.abs(offset), 0)


def _weights(
    wanted: slice, step: float, kernel: Kernel, limit: int | None
) -> tuple[csr_array, slice]:
    """Return the matrix that makes the ``wanted`` pixels, and the source pixels that it takes."""
    centres = (np.arange(wanted.start, wanted.stop) + 0.5) * step - 0.5
    stretch = max(0.7 * step, 1.0)
    reach = int(2 * stretch) + 1
    taken = np.round(centres).astype(int)[:, None] + np.arange(-reach, reach + 1)
    values = kernel((taken - centres[:, None]) / stretch)
    if limit is not None:
        values *= (taken >= 0) & (taken < limit)
        taken = taken.clip(0, limit - 1)
    values /= values.sum(axis=1, keepdims=True)
    rows = np.arange(0, taken.size + 1, taken.shape[1])
    matrix = csr_array((values.ravel(), (taken - taken.min()).ravel(), rows))
    return matrix, slice(int(taken.min()), int(taken.max()) + 1)


def _resample(
    source: SkyMap, shape: tuple[int, int], tile: Tile, kernel: Kernel, *, despike: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return a tile of ``source`` on a grid of ``shape``, and the share of it that is not blank."""
    height, width = source.unique_shape
    down, rows = _weights(tile.core[0], height / shape[0], kernel, height)
    across, columns = _weights(
        tile.core[1], width / shape[1], kernel, None if source.period else width
    )
    block = source.block((rows, columns))
    block = blank_spikes(block) if despike else block
    valid = np.isfinite(block)
    total, share = (down @ part @ across.T for part in (np.where(valid, block, 0), valid))
    return total / np.maximum(share, 1e-30), share


def to_model_grid(sky: SkyMap, step: np.ndarray) -> SkyMap:
    """Return ``sky`` in pixels that are ``step`` times its own, or itself if that is 1."""
    if (step == 1).all():
        return sky
    height, width = (max(round(size), 1) for size in np.array(sky.unique_shape) / step)
    empty = _Grid(np.broadcast_to(np.float64(0), (height, width)), wraps=bool(sky.period))
    pieces = empty.tiles(max(int(1024 / step.max()), 1))
    work = partial(_model_tile, sky, (height, width))
    return _Grid(empty.assemble(work, pieces, np.float64, label="resampling"), wraps=empty.wraps)


def _model_tile(sky: SkyMap, shape: tuple[int, int], tile: Tile) -> np.ndarray:
    values, share = _resample(sky, shape, tile, _spline, despike=True)
    return np.where(share >= 0.5, values, np.nan)


def from_model_grid(answer: SkyMap, sky: SkyMap) -> np.ndarray:
    """Return the pixels of ``answer`` on the grid of ``sky``, blank where that is."""
    work = partial(_input_tile, answer, sky)
    return sky.assemble(work, sky.tiles(1024), np.float32, label="resampling")


def _input_tile(answer: SkyMap, sky: SkyMap, tile: Tile) -> np.ndarray:
    values, _ = _resample(answer, sky.unique_shape, tile, _tent)
    return np.where(np.isfinite(sky.block(tile.core)), values, np.nan)
