"""Taking out of a segmentation what the noise could have made."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import fft, ndimage

from ...errors import InputError
from ...maps import SkyMap
from ...spikes import blank_spikes
from ...tiling import Tile
from ..filters import correlate, gaussian_taps, local_mean
from ..sampling import PIXELS_PER_BEAM
from ..segmentation import SIGNS, Segmentation, drop_small_pieces
from ..shapes import FWHM_PER_SIGMA
from .noise import beam_in_pixels, beam_taps

MIN_SNR = 5.0
#: The FWHM across and along each ridge filter, in beams.
FILTERS = ((1.5, 7.0), (3.0, 12.0))
DIRECTIONS = 12
#: Summing only voxels above a cut leaves a pedestal in proportion to the noise: 6 times it at 2
#: sigma in 64 channels. This is twice that, since a noise map's rims are blurred.
PEDESTAL = 12.0
#: What is continued past an edge does not average down along a filter, as noise does.
_CONTINUED_VARIANCE = 4.0
_SMALLEST_PIECE = 16 / PIXELS_PER_BEAM**2  # square beams


def reject_noise(
    seg: Segmentation, sky: SkyMap, noise: SkyMap, *, min_snr: float = MIN_SNR, tile_size: int = 512
) -> Segmentation:
    """Return ``seg`` with only the mask that lies on ridges of ``min_snr`` times the noise or more.

    Models judge a ridge by its surroundings, whatever those are made of. This judges it by the
    ``noise`` (see `noise_map`), with straight filters of two sizes in 12 directions. It works on
    the mask of any model, and leaves the probability as the model gave it.
    """
    if not seg.mask.shape == sky.shape == noise.shape:
        raise InputError(
            f"The segmentation, map and noise have shapes {seg.mask.shape}, {sky.shape} and "
            f"{noise.shape}; they must be on one grid."
        )
    if min_snr <= 0:
        return seg
    beam = beam_in_pixels(sky)
    halo = _radius(beam) + round(12 * beam)
    work = partial(_keep_tile, seg, sky, noise, beam, min_snr)
    pieces = sky.tiles(tile_size, halo)
    data, counts = sky.assemble_with(work, pieces, np.uint8, label="rejecting noise")
    before, after, valid = np.sum(counts, axis=0)
    facts = seg.facts | {
        "flagged": f"{after / valid:.1%} of the map",
        "rejected": f"{1 - after / before if before else 0:.1%} of the model's mask, "
        f"which lay on no ridge of {min_snr:g} times the noise",
    }
    return replace(seg, mask=seg.mask.derived(data, "filament mask"), facts=facts)


def _radius(beam: float) -> int:
    return round(1.1 * FILTERS[-1][1] * beam)


@cache
def _kernels(beam: float) -> np.ndarray:
    """Return, by size and direction, each filter and the weights that give its variance."""
    y, x = np.indices((2 * _radius(beam) + 1,) * 2) - _radius(beam)
    kernels = []
    for sizes in FILTERS:
        width, length = np.multiply(sizes, beam / FWHM_PER_SIGMA)
        for angle in np.arange(DIRECTIONS) * np.pi / DIRECTIONS:
            turned = (x + 1j * y) * np.exp(1j * angle)
            along, across = (turned.real / length) ** 2, (turned.imag / width) ** 2
            envelope = np.exp(-(along + across) / 2)
            ridge = envelope * (np.average(across, weights=envelope) - across)
            kernels.append([ridge, correlate(ridge, beam_taps(beam)) ** 2])
    return np.reshape(kernels, (len(FILTERS), DIRECTIONS, 2, *x.shape))


def ridge_snr(block: np.ndarray, noise: np.ndarray, beam: float) -> np.ndarray:
    """Return each size of filter's highest response over its noise, shaped ``(size, y, x)``.

    Where the noise itself has a ridge or a rim, what its `PEDESTAL` could add does not count.
    """
    valid, radius = np.isfinite(block), _radius(beam)
    nearest = ndimage.distance_transform_edt(~valid, return_distances=False, return_indices=True)

    def continued(image: np.ndarray) -> np.ndarray:
        """Give blanks and the outside the level of the nearest sky, so an edge is no ridge."""
        level = local_mean(image, valid, gaussian_taps(beam, round(3 * beam)))[*nearest]
        return np.pad(level, radius, "edge") + np.pad(np.where(valid, image - level, 0), radius)

    values, noise = continued(block), continued(np.nan_to_num(noise.astype(np.float64)))
    floor = (1e-6 * np.abs(values).max()) ** 2 + (1e-6 * noise.max()) ** 2 + 1e-300
    shape = [fft.next_fast_len(size, real=True) for size in values.shape]
    variances = noise**2 * np.where(np.pad(valid, radius), 1, _CONTINUED_VARIANCE)
    spectra = fft.rfft2([values, noise, variances], shape)
    rows, columns = (slice(2 * radius, 2 * radius + size) for size in block.shape)
    best = np.zeros((len(FILTERS), *block.shape))
    for highest, kernels in zip(best, _kernels(beam), strict=True):
        for pair in kernels:
            products = spectra * fft.rfft2(pair, shape)[[0, 0, 1]]
            response, pedestal, variance = fft.irfft2(products, shape)[:, rows, columns]
            response -= PEDESTAL * pedestal.clip(0)
            np.maximum(highest, response / np.sqrt(np.maximum(variance, floor)), out=highest)
    return best


def _keep_tile(
    seg: Segmentation, sky: SkyMap, noise: SkyMap, beam: float, min_snr: float, tile: Tile
) -> tuple[np.ndarray, tuple]:
    mask, block = seg.mask.block(tile.outer) > 0, sky.block(tile.outer)
    before = np.count_nonzero(mask[tile.inner])
    if before:
        values = SIGNS[seg.polarity] * blank_spikes(block)
        near = np.zeros_like(mask)
        for (width, _), snr in zip(
            FILTERS, ridge_snr(values, noise.block(tile.outer), beam), strict=True
        ):
            if (weak := snr < min_snr).all():
                continue
            near |= ndimage.distance_transform_edt(weak) <= width * beam * 0.75
        mask &= near
        drop_small_pieces(mask, round(_SMALLEST_PIECE * beam**2))
    core = mask[tile.inner]
    return core, (before, np.count_nonzero(core), np.isfinite(block[tile.inner]).sum())
