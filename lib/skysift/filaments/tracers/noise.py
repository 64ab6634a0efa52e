"""The noise of a survey's mosaic, from place to place.

Its pattern comes from what the sky cannot do: change from channel to channel in a cube, or from
pixel to pixel in a map. Its level comes from the parts of the mosaic that show only noise, so it
holds whatever the correlation between channels or pixels, and whatever the unit.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage, special

from ...arrays import IN_MEMORY_BYTES, new_array, slabs
from ...cubes import Cube
from ...maps import SkyMap
from ...mosaics import mosaic
from ...tiling import Tile, run_pieces
from ..filters import blank_spikes, correlate, gaussian_taps, local_mean
from ..sampling import PIXELS_PER_BEAM, model_pixel
from ..shapes import FWHM_PER_SIGMA
from .surveys import Survey, channel_edges, grid_of

MAD_TO_SIGMA = 1 / special.ndtri(0.75)
MIN_CHANNELS = 24  #: With fewer, a cube's noise is taken from its integrated map.
_SPECTRAL_SAMPLES = 40
_WINDOW_BEAMS = 10
_FOURTH_DIFFERENCE = np.array([1.0, -4.0, 6.0, -4.0, 1.0])


def beam_in_pixels(sky: SkyMap) -> float:
    """Return the beam's FWHM in pixels, or what stands for it, but no less than Hi-GAL's."""
    known = sky.pixels_per_beam
    sampling = PIXELS_PER_BEAM * model_pixel(sky) if known is None else known
    return max(float(sampling.mean()), PIXELS_PER_BEAM)


def beam_taps(fwhm: float) -> np.ndarray:
    """Return the taps that turn white noise into beam-smoothed noise of the same spread."""
    taps = gaussian_taps(fwhm / FWHM_PER_SIGMA, round(1.3 * fwhm))
    return taps / np.linalg.norm(taps)


def noise_map(sky: SkyMap, survey: Survey) -> SkyMap:
    """Return the standard deviation of the noise in ``sky``, which was made from ``survey``.

    Where no part of ``sky`` is mere noise, this is an upper limit, set by its quietest part.
    """
    spectral = survey.has_velocities and min(map(len, survey.tiles)) >= MIN_CHANNELS
    sources = survey.tiles if spectral else survey.integrate()
    beam = beam_in_pixels(sky)
    work = partial(_tile_pattern, sky, beam, IN_MEMORY_BYTES // len(sources))
    patterns = list(run_pieces(work, sources, label="measuring the noise", local=True))
    pattern = patterns[0] if sky.wcs is None else mosaic(patterns, like=sky)
    side = round(_WINDOW_BEAMS * beam)
    pieces = sky.tiles(side * 16, halo=side)
    found = list(run_pieces(partial(_window_levels, sky, pattern, beam, side), pieces))
    levels, typical = np.concatenate(found, axis=1)
    fill = float(np.median(typical)) if len(typical) else 0.0
    work_tile = partial(_noise_tile, sky, pattern, beam, _lowest_level(levels), fill)
    content = "noise" if len(levels) else "noise; 0, since no area is filled enough to measure it"
    return sky.derived(sky.assemble(work_tile, pieces, np.float32), content, sky.unit)


def _tile_pattern(sky: SkyMap, beam: float, memory: int, source: Cube | SkyMap) -> SkyMap:
    """Return a map that is in proportion to one tile's noise at the beam of ``sky``."""
    if isinstance(source, Cube):
        rough, least = replace(grid_of(source), data=_channel_noise(source, memory)), 0.7
    else:
        rough, least = source, 2.0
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
        block = (
            blank_spikes(rough.block(tile.outer)) if rough is source else rough.block(tile.outer)
        )
        values = _pixel_detail(block) if rough is source else block.astype(np.float64)
        valid = np.isfinite(values)
        power = local_mean(values**2, valid, taps)
        reached = correlate(valid.astype(float), taps) > 0
        data[tile.core] = np.where(reached, weight * np.sqrt(power), np.nan)[tile.inner]
    return replace(rough, data=data, unit=None, beam=sky.beam)


def _pixel_detail(block: np.ndarray) -> np.ndarray:
    """Return fourth differences along both axes, in which little of a sampled sky is left."""
    for axis in (0, 1):
        block = ndimage.correlate1d(block, _FOURTH_DIFFERENCE, axis, mode="constant", cval=np.nan)
    return block


def _channel_noise(cube: Cube, memory: int) -> np.ndarray:
    """Return each spectrum's median second difference, weighted for the channels' width."""
    starts = np.unique(np.linspace(0, len(cube) - 3, _SPECTRAL_SAMPLES).astype(int))
    weight = np.sqrt(np.abs(np.diff(channel_edges(cube))).mean())
    data = new_array(cube.shape[1:], np.float32, memory=memory)
    for box in slabs(cube.shape[1:], 2**16):
        triples = (cube.data[start : start + 3, *box].astype(np.float32) for start in starts)
        sizes = np.stack([np.abs(a - 2 * b + c) for a, b, c in triples], axis=-1)
        sizes.sort()  # Blanks go last.
        middle = np.isfinite(sizes).sum(axis=-1, keepdims=True) // 2
        data[box] = weight * np.take_along_axis(sizes, middle, axis=-1)[..., 0]
    return data


def _steadied(pattern: SkyMap, beam: float, tile: Tile) -> np.ndarray:
    """Return a block of the pattern with its chance dips filled and its narrow peaks kept."""
    block = pattern.block(tile.outer).astype(np.float64).clip(0)
    valid, taps = np.isfinite(block), gaussian_taps(1.5 * beam, round(4 * beam))
    wide = np.where(correlate(valid * 1.0, taps) > 0, local_mean(block, valid, taps), np.nan)
    return np.fmax(block, wide)


def _window_levels(sky: SkyMap, pattern: SkyMap, beam: float, side: int, tile: Tile) -> np.ndarray:
    """Return, for each window, the noise per unit of the pattern and the pattern's median.

    Both are what they would be if all of the window's beam-sized detail were noise.
    """
    radius = round(2 * beam)
    fine, coarse = (gaussian_taps(beam * width, radius) for width in (0.3, 0.6))
    block = blank_spikes(sky.block(tile.outer))
    valid = np.isfinite(block)
    detail = np.where(
        valid, local_mean(block, valid, fine) - local_mean(block, valid, coarse), np.nan
    )
    seen = [np.convolve(taps, beam_taps(beam)) for taps in (fine, coarse)]
    gain = np.linalg.norm(np.outer(seen[0], seen[0]) - np.outer(seen[1], seen[1]))
    scale = _steadied(pattern, beam, tile)[tile.inner]
    ratio = np.abs(detail[tile.inner]) * MAD_TO_SIGMA / gain / np.where(scale > 0, scale, np.nan)
    enough = min(side, sky.shape[0]) * min(side, sky.shape[1]) / 3
    found = []
    for y, x in np.ndindex(*(-(-size // side) for size in ratio.shape)):
        window = np.s_[y * side : (y + 1) * side, x * side : (x + 1) * side]
        if (usable := ratio[window] > 0).sum() >= enough:
            found.append([np.median(part[window][usable]) for part in (ratio, scale)])
    return np.reshape(found, (-1, 2)).T


def _lowest_level(levels: np.ndarray) -> float:
    """Return the middle of the lowest group of levels: emission only ever adds to them."""
    if not len(levels):
        return 0.0
    return float(np.median(levels[levels <= 1.5 * np.quantile(levels, 0.05)]))


def _noise_tile(
    sky: SkyMap, pattern: SkyMap, beam: float, level: float, fill: float, tile: Tile
) -> np.ndarray:
    noise = level * np.nan_to_num(_steadied(pattern, beam, tile)[tile.inner], nan=fill)
    return np.where(np.isfinite(sky.block(tile.core)), noise, np.nan)
