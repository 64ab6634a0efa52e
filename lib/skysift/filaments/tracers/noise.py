"""The noise of a survey's mosaic, from place to place.

Its pattern comes from the tiles' roughness. Its level comes from the parts of the mosaic that show
only noise, so it holds whatever the correlation between channels or pixels.
"""

from functools import partial

import numpy as np
from astropy import units as u

from ...arrays import IN_MEMORY_BYTES
from ...maps import SkyMap
from ...mosaics import mosaic
from ...spikes import blank_spikes
from ...tiling import Tile, run_pieces
from ..filters import correlate, gaussian_taps, local_mean
from ..sampling import PIXELS_PER_BEAM, model_pixel
from ..shapes import FWHM_PER_SIGMA
from .roughness import MAD_TO_SIGMA, noise_power, spectral_roughness, tile_pattern
from .surveys import Survey

MIN_CHANNELS = 24  #: With fewer, a cube's noise is taken from its integrated map.
_WINDOW_BEAMS = 10
#: Detail is measured between these sigmas, in beams: a fine band and a coarse one.
_BANDS = ((0.3, 0.6), (0.6, 1.2))
#: Noise has one level in both bands. Emission is at least this much stronger in the coarse one.
_EMISSION = 1.4
#: A level that is continued from the finest detail is raised by this factor, for its errors.
_MARGIN = 1.5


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

    It is that of beam-smoothed noise which would hide filaments as well. Where no part of ``sky``
    is mere noise, it is continued from the tiles' finest detail, and errs on the high side.
    """
    spectral = survey.has_velocities and min(map(len, survey.tiles)) >= MIN_CHANNELS
    sources = spectral_roughness(survey) if spectral else survey.integrate()
    beam = beam_in_pixels(sky)
    work = partial(tile_pattern, sky, beam, IN_MEMORY_BYTES // len(sources), spectral=spectral)
    patterns = list(run_pieces(work, sources, label="smoothing the noise", local=True))
    pattern = patterns[0] if sky.wcs is None else mosaic(patterns, like=sky)
    side = round(_WINDOW_BEAMS * beam)
    pieces = sky.tiles(side * 16, halo=side)
    found = list(run_pieces(partial(_window_levels, sky, pattern, beam, side), pieces))
    fine, coarse, typical = np.concatenate(found, axis=1)
    level, fill, how = 0.0, 0.0, "0, since no area is filled enough to measure it"
    if len(fine):
        quietest = fine <= 1.5 * np.quantile(fine, 0.05)  # Emission only ever adds to a level.
        level, rise = np.median(fine[quietest]), np.median((coarse / fine)[quietest])
        level, fill, how = level * min(1.1 * rise, 1), np.median(typical), "from its quietest parts"
        if rise > _EMISSION:
            level = min(level, _MARGIN * _continued_level(sky, survey, patterns, beam))
            how = "an upper limit, since emission is everywhere"
    work_tile = partial(_noise_tile, sky, pattern, beam, level, fill)
    noise = sky.derived(sky.assemble(work_tile, pieces, np.float32), "noise", sky.unit)
    noise.facts["level"] = how
    return noise


def _steadied(pattern: SkyMap, beam: float, tile: Tile) -> np.ndarray:
    """Return a block of the pattern with its chance dips filled and its narrow peaks kept."""
    block = pattern.block(tile.outer).astype(np.float64).clip(0)
    valid, taps = np.isfinite(block), gaussian_taps(1.5 * beam, round(4 * beam))
    wide = np.where(correlate(valid * 1.0, taps) > 0, local_mean(block, valid, taps), np.nan)
    return np.fmax(block, wide)


def _detail(block: np.ndarray, beam: float, band: tuple[float, float]) -> np.ndarray:
    """Return the size of a band's detail, scaled so that its median is the spread of noise."""
    valid = np.isfinite(block)
    pair = [gaussian_taps(beam * sigma, round(3 * beam * band[1])) for sigma in band]
    seen = [np.convolve(taps, beam_taps(beam)) for taps in pair]
    gain = np.linalg.norm(np.outer(seen[0], seen[0]) - np.outer(seen[1], seen[1]))
    detail = local_mean(block, valid, pair[0]) - local_mean(block, valid, pair[1])
    return np.where(valid, np.abs(detail) * MAD_TO_SIGMA / gain, np.nan)


def _window_levels(sky: SkyMap, pattern: SkyMap, beam: float, side: int, tile: Tile) -> np.ndarray:
    """Return, for each window, both bands' detail per unit of the pattern, and the pattern."""
    block, scale = blank_spikes(sky.block(tile.outer)), _steadied(pattern, beam, tile)[tile.inner]
    # Beside noisier places the pattern is raised on purpose, which would lower the level.
    scale[(scale <= 0) | (scale > 1.5 * pattern.block(tile.core))] = np.nan
    parts = np.array([*(_detail(block, beam, band)[tile.inner] / scale for band in _BANDS), scale])
    enough = min(side, sky.shape[0]) * min(side, sky.shape[1]) / 3
    found = []
    for y, x in np.ndindex(*(-(-size // side) for size in scale.shape)):
        window = parts[:, y * side : (y + 1) * side, x * side : (x + 1) * side]
        if (usable := window[0] > 0).sum() >= enough:
            found.append(np.median(window[:, usable], axis=1))
    return np.reshape(found, (-1, 3)).T


def _continued_level(sky: SkyMap, survey: Survey, patterns: list[SkyMap], beam: float) -> float:
    """Return the noise per unit of the pattern, going by the middle of the middle tile."""
    middle = len(patterns) // 2
    (tile,) = Survey([survey.tiles[middle]], survey.velocity_range_kms).integrate()
    box = tuple(slice(max(n // 2 - 512, 0), min(n // 2 + 512, n)) for n in tile.unique_shape)
    block, pattern = blank_spikes(tile.block(box)), patterns[middle].block(box)
    if not (usable := np.isfinite(block) & (pattern > 0)).any():
        return np.inf
    area = 1.0 if tile.wcs is None else float((u.Quantity(tile.pixel_size) / sky.pixel_size).prod())
    spread = np.sqrt(noise_power(block) * area) / beam_taps(beam).sum() ** 2
    if tile.unit is not None and sky.unit is not None:
        spread *= tile.unit.to(sky.unit) / (area if u.pix in sky.unit.bases else 1)
        if u.beam in sky.unit.bases and tile.beam is not None and sky.beam is not None:
            spread *= float(sky.beam.sr / tile.beam.sr)
    return float(spread / np.median(pattern[usable]))


def _noise_tile(
    sky: SkyMap, pattern: SkyMap, beam: float, level: float, fill: float, tile: Tile
) -> np.ndarray:
    noise = level * np.nan_to_num(_steadied(pattern, beam, tile)[tile.inner], nan=fill)
    return np.where(np.isfinite(sky.block(tile.core)), noise, np.nan)
