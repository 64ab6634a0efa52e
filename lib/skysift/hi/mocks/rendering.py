"""A galaxy as a telescope would see it, at one place in a cube."""

from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from scipy import fft, ndimage

from ...arrays import Box, box_between
from ...cubes import Cube
from ...errors import InputError
from ...geometry import pixel_axes
from ...spectral import LIGHT_SPEED
from ..distances import flow_redshifts, hubble_distances
from ..physical import MASS_PER_LUMINOSITY, beam_covariance, jansky_per_value
from .noise import about_origin, gaussian_kernel


class Sites:
    """What a cube's header says about some places, given as (n, 3) channel, y and x.

    Fluxes, distances and sizes that it leaves undefined are NaN. They agree with `hi.measure`.
    """

    def __init__(self, cube: Cube, places: np.ndarray, distance_mpc: float | None = None) -> None:
        spectral, celestial = cube.spectral, cube.celestial
        if spectral is None or celestial is None:
            raise InputError("Mock galaxies need a cube with sky and spectral coordinates.")
        if cube.beam is None:
            raise InputError("Mock galaxies need the cube's beam; pass beam= to read_cube.")
        self.places, self.shape = places, cube.shape
        self.beam_arcsec = float(np.sqrt(cube.beam.major * cube.beam.minor).to_value(u.arcsec))
        z, y, x = places.T
        axes = pixel_axes(celestial, x, y)
        self.to_pixels = np.linalg.inv(axes)
        scales = np.ones(len(z)) if cube.beam_scales is None else cube.beam_scales[z.astype(int)]
        beam = beam_covariance(cube.beam) * scales[:, None, None]
        self.beams = self.to_pixels @ beam @ self.to_pixels.transpose(0, 2, 1)
        self.channel_kms = spectral.rest_widths(z).value

        janskys = jansky_per_value(cube, z, axes)
        hertz = spectral.frequencies(z).to_value(u.Hz) * abs(self.channel_kms) / LIGHT_SPEED.value
        self.jyhz_per_value = hertz * (np.nan if janskys is None else janskys)

        redshift = flow_redshifts(cube, z, y, x)
        self.distance_mpc = hubble_distances(redshift)[0].value
        if distance_mpc is not None:
            self.distance_mpc[:] = distance_mpc
        angular_kpc = 1e3 * self.distance_mpc / (1 + np.nan_to_num(redshift)) ** 2
        self.arcsec_per_kpc = u.rad.to(u.arcsec) / angular_kpc
        per_jyhz = MASS_PER_LUMINOSITY.value * self.distance_mpc**2
        self.msun_per_jyhz = per_jyhz * (1 if spectral.is_hi else np.nan)


class Rendered(NamedTuple):
    """Values that sum to 1 unless the cube's edge cuts them, and their S/N in noise of rms 1."""

    box: Box
    values: np.ndarray
    snr: float


def render(
    galaxy: Any, diameter_arcsec: float, sites: Sites, index: int, response: np.ndarray
) -> Rendered:
    """Draw a `Galaxy` or `LibraryGalaxy` at one of the sites, with this channel response."""
    to_pixels = sites.to_pixels[index] * diameter_arcsec / 2
    channel_kms, beam = sites.channel_kms[index], sites.beams[index]
    clouds = galaxy.clouds(abs(to_pixels).max(), abs(channel_kms))
    dx, dy = to_pixels @ np.stack([clouds.east, clouds.north])
    offsets = np.stack([clouds.speed / channel_kms, dy, dx])
    voxels = np.rint(sites.places[index][:, None] + offsets).astype(int)

    kernel = gaussian_kernel(beam)
    dispersion = galaxy.dispersion_kms / abs(channel_kms)
    margin = np.array([int(4 * dispersion + 1) + len(response) // 2, *np.array(kernel.shape) // 2])
    # Gas farther outside the cube than the margin cannot be seen in it.
    seen = ((-margin <= voxels.T) & (margin + sites.shape > voxels.T)).all(axis=1)
    voxels, weights = voxels[:, seen], clouds.weight[seen] / clouds.weight.sum()
    start, stop = voxels.min(axis=1) - margin, voxels.max(axis=1) + margin + 1
    size = stop - start
    flat = np.ravel_multi_index(tuple(voxels - start[:, None]), size)
    sky = np.bincount(flat, weights, size.prod()).astype(np.float32).reshape(size)
    if dispersion:
        sky = ndimage.gaussian_filter1d(sky, dispersion, axis=0, mode="constant")

    model = blurred = _convolve(sky, kernel)
    if galaxy.smoothing is not None:
        variances, axes = np.linalg.eigh(beam - to_pixels @ galaxy.smoothing @ to_pixels.T)
        model = _convolve(sky, gaussian_kernel(axes * np.maximum(variances, 0.01) @ axes.T))
    lower, upper = np.clip([start, stop], 0, sites.shape)
    inside = box_between(lower - start, upper - start)
    # In noise whose autocorrelation is the beam, the ideal filter is the sky before the beam.
    signal, variance = ((sky[inside] * other[inside]).sum() for other in (model, blurred))
    snr = float(signal / np.sqrt(variance * kernel.sum()) * np.linalg.norm(response))
    if len(response) > 1:
        model = ndimage.convolve1d(model, response, axis=0, mode="constant")
    box = box_between(lower, upper)
    return Rendered(box, np.maximum(model[inside], 0), snr)


def _convolve(planes: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Smooth each plane, keeping its sum. Its empty margin must be half the kernel's width."""
    _, height, width = planes.shape
    size = [fft.next_fast_len(length, True) for length in (height, width)]
    centred = np.zeros(size, np.float32)
    centred[about_origin(kernel.shape)] = kernel / kernel.sum()
    return fft.irfft2(fft.rfft2(planes, size) * fft.rfft2(centred), size)[:, :height, :width]
