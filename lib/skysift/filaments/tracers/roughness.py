"""A tile's noise, from what the sky cannot do: change between neighbouring channels or pixels."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage, special

from ...arrays import Box, new_array
from ...maps import SkyMap
from ...spikes import blank_spikes
from ..filters import correlate, gaussian_taps, local_mean
from ..shapes import FWHM_PER_SIGMA
from .collapsing import collapse
from .surveys import Survey, grid_of

MAD_TO_SIGMA = 1 / special.ndtri(0.75)
_SPECTRAL_SAMPLES = 40
_ORDERS = (4, 6)
_FEWEST_DETAILS = 500


def spectral_roughness(survey: Survey) -> list[SkyMap]:
    """Return maps that are in proportion to the noise in each pixel of the cubes' integrals."""
    cubes, weights = survey.tiles, survey.channel_weights()
    found = collapse(_channel_noise, cubes, weights, label="measuring the noise")
    return [replace(grid_of(cube), data=data) for cube, data in zip(cubes, found, strict=True)]


def tile_pattern(sky: SkyMap, beam: float, memory: int, rough: SkyMap, *, spectral: bool) -> SkyMap:
    """Return a map that is in proportion to one tile's noise at the beam of ``sky``.

    ``rough`` is the tile's `spectral_roughness` if ``spectral``, and else the tile itself.
    """
    least = 0.7 if spectral else 2.0
    sigma, weight = least, 1.0
    if rough.pixel_size is not None and sky.pixel_size is not None:
        ratio = float((sky.pixel_size.value / rough.pixel_size.value).mean())
        # Variance is smoothed by the square of the kernel, and falls with the pixels in a beam.
        sigma = max(beam * ratio / FWHM_PER_SIGMA / np.sqrt(2), least)
        weight = 1 / ratio
    if rough.unit is not None and sky.unit is not None:
        weight *= rough.unit.to(sky.unit)
    taps = gaussian_taps(sigma, round(3 * sigma))
    data = new_array(rough.shape, np.float32, memory=memory)
    for tile in rough.tiles(1024, halo=len(taps) // 2 + 2):
        block = rough.block(tile.outer)
        values = block.astype(np.float64) if spectral else _differences(blank_spikes(block), 4)
        valid = np.isfinite(values)
        power = local_mean(values**2, valid, taps)
        reached = correlate(valid.astype(float), taps) > 0
        data[tile.core] = np.where(reached, weight * np.sqrt(power), np.nan)[tile.inner]
    return replace(rough, data=data, unit=None, beam=sky.beam)


def _stencil(order: int) -> np.ndarray:
    return np.poly(np.ones(order))


def _differences(block: np.ndarray, order: int) -> np.ndarray:
    """Return high differences along both axes, in which little of a sampled sky is left."""
    for axis in (0, 1):
        block = ndimage.correlate1d(block, _stencil(order), axis, mode="constant", cval=np.nan)
    return block


def _channel_noise(voxels: Any, weights: np.ndarray, box: Box) -> np.ndarray:
    """Return each spectrum's median second difference, scaled as noise is by its weighted sum."""
    starts = np.unique(np.linspace(0, len(voxels) - 3, _SPECTRAL_SAMPLES).astype(int))
    triples = (voxels[start : start + 3, *box].astype(np.float32) for start in starts)
    sizes = np.stack([np.abs(a - 2 * b + c) for a, b, c in triples], axis=-1)
    sizes.sort()  # Blanks go last.
    middle = np.isfinite(sizes).sum(axis=-1, keepdims=True) // 2
    return np.linalg.norm(weights) * np.take_along_axis(sizes, middle, axis=-1)[..., 0]


def noise_power(block: np.ndarray) -> float:
    """Return the variance of the white noise that equals a block's noise on large scales.

    It is continued from the finest detail, as noise that a Gaussian has correlated.
    """
    details = [np.abs(_differences(block, order)) for order in _ORDERS]
    if (usable := details[1] > 0).sum() < _FEWEST_DETAILS:
        return np.inf
    seen = np.array([MAD_TO_SIGMA * np.median(detail[usable]) for detail in details])
    kernels = [gaussian_taps(sigma, 15) for sigma in np.linspace(0.1, 2.5, 121)]
    # Along two axes, the gain in spread is that in variance along one.
    gains = np.array([[(np.convolve(k, _stencil(n)) ** 2).sum() for n in _ORDERS] for k in kernels])
    best = np.abs(np.log(gains[:, 1] / gains[:, 0] * seen[0] / seen[1])).argmin()
    return float(seen[0] / gains[best, 0]) ** 2
