"""Model galaxies: thin rotating discs of H I, as a telescope would see them."""

from dataclasses import dataclass

import astropy.units as u
import numpy as np
from scipy import ndimage

from ..arrays import Box
from ..cubes import Cube
from ..geometry import pixel_axes
from .physical import MASS_PER_LUMINOSITY, beam_in_pixels


@dataclass(frozen=True)
class Disc:
    """A galaxy at pixel (x, y) and channel z.

    `pa_deg` is the direction of its receding side, east of north.
    """

    x: float
    y: float
    z: float
    mass_msun: float
    distance_mpc: float
    rotation_kms: float
    inclination_deg: float
    pa_deg: float
    dispersion_kms: float = 10.0

    @property
    def diameter_kpc(self) -> float:
        """The diameter at 1 solar mass per square parsec, by the size-mass relation."""
        return 10 ** (0.506 * np.log10(self.mass_msun) - 3.293)

    @property
    def flux(self) -> u.Quantity:
        mass, distance = self.mass_msun * u.solMass, self.distance_mpc * u.Mpc
        return (mass / MASS_PER_LUMINOSITY / distance**2).to(u.Jy * u.Hz)


def gaussian_kernel(covariance: np.ndarray) -> np.ndarray:
    """Return a (y, x) Gaussian of peak 1 for a covariance in pixels along (x, y)."""
    reach = np.ceil(4 * np.sqrt(np.diag(covariance))).astype(int)
    steps = np.stack(np.meshgrid(*(np.arange(-r, r + 1) for r in reach)), axis=-1)
    return np.exp(-0.5 * np.einsum("...i,ij,...j", steps, np.linalg.inv(covariance), steps))


def render_disc(disc: Disc, cube: Cube) -> tuple[Box, np.ndarray]:
    """Draw a disc in Jy/beam on the grid of a cube that has coordinates, a beam and a line.

    Returns the box that it touches and its values there. Parts beyond the cube are lost.
    """
    spectral = cube.spectral
    if spectral is None or cube.celestial is None or cube.beam is None:
        raise ValueError("Drawing a galaxy needs a cube with sky and spectral axes and a beam.")
    stretch = 1 + float(spectral.redshifts(disc.z))
    radius = disc.diameter_kpc / 2 / (disc.distance_mpc * 1e3 / stretch**2) * u.rad.to(u.arcsec)
    to_pixels = np.linalg.inv(pixel_axes(cube.celestial, disc.x, disc.y)[0])
    channel_kms = spectral.rest_widths(disc.z).value

    # Rings of clouds, close enough for several to fall in every voxel.
    rings = int(np.clip(4 * radius * abs(to_pixels).max(), 32, 400))
    r = (np.arange(rings)[:, None] + 0.5) / rings * 1.5
    azimuth = np.linspace(0, 2 * np.pi, 6 * rings, endpoint=False)
    weight = r * np.exp(-0.5 * ((r - 0.39) / 0.35) ** 2) * np.ones_like(azimuth)
    tilt, pa = np.radians(disc.inclination_deg), np.radians(disc.pa_deg)
    major, minor = radius * r * np.cos(azimuth), radius * r * np.sin(azimuth) * np.cos(tilt)
    sky = [major * np.sin(pa) + minor * np.cos(pa), major * np.cos(pa) - minor * np.sin(pa)]
    dx, dy = np.tensordot(to_pixels, sky, 1)
    speed = disc.rotation_kms * np.tanh(r / 0.2) * np.sin(tilt) * np.cos(azimuth)
    clouds = np.stack([disc.z + speed / channel_kms, disc.y + dy, disc.x + dx]).reshape(3, -1)

    beam = gaussian_kernel(beam_in_pixels(cube, disc.x, disc.y))
    dispersion = disc.dispersion_kms / abs(channel_kms)
    margin = np.array([4 * dispersion + 1, *np.array(beam.shape) // 2 + 1])
    start = np.floor(clouds.min(axis=1) - margin).astype(int)
    stop = np.ceil(clouds.max(axis=1) + margin).astype(int) + 1
    edges = [np.arange(first, last + 1) - 0.5 for first, last in zip(start, stop, strict=True)]
    model = np.histogramdd(clouds.T, edges, weights=weight.ravel())[0]
    channel_hz = abs(np.diff(spectral.frequencies([disc.z - 0.5, disc.z + 0.5]))[0])
    model *= (disc.flux / channel_hz).to_value(u.Jy) / model.sum()
    model = ndimage.gaussian_filter1d(model, dispersion, axis=0, mode="constant")
    model = ndimage.convolve(model, beam[None], mode="constant")

    lower, upper = np.clip([start, stop], 0, cube.shape)
    z, y, x = map(slice, lower.tolist(), upper.tolist())
    return (z, y, x), model[tuple(map(slice, lower - start, upper - start))].astype(np.float32)
