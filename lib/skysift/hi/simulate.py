"""A simulated survey cube with known galaxies."""

from dataclasses import asdict, dataclass, fields

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import QTable
from scipy import fft

from ..cubes import Cube, make_cube
from ..errors import InputError
from ..spectral import HI_FREQUENCY
from .discs import Disc, gaussian_kernel, render_disc
from .distances import change_frame, hubble_distances
from .physical import beam_in_pixels


@dataclass(frozen=True)
class SimulatedCube:
    """A simulated observation and the truth behind it.

    Attributes
    ----------
    cube : Cube
        Galaxies and noise, in Jy/beam.
    labels : Cube
        Each galaxy's ``id`` wherever it exceeds 1% of its peak.
    galaxies : QTable
        The parameters of each `Disc`, with ``id`` and ``flux_jyhz``.
    """

    cube: Cube
    labels: Cube
    galaxies: QTable


def simulate_cube(
    shape: tuple[int, int, int] = (160, 160, 224),
    *,
    galaxies: int = 12,
    noise_mjy: float = 0.6,
    edge_noise: float = 1.4,
    seed: int = 0,
) -> SimulatedCube:
    """Simulate rotating discs in an interferometer's noise, sampled like an Apertif survey cube.

    Pixels are 6 arcsec, channels 36.6 kHz and the beam 25 by 15 arcsec. The band ends at a
    recession speed of 5,000 km/s. Masses run from 10^9 to 10^10 solar masses.

    Parameters
    ----------
    shape : (channels, y, x)
    galaxies : int
        How many to place; they are kept apart where there is room.
    noise_mjy : float
        The noise at the field's centre, in mJy/beam.
    edge_noise : float
        The factor by which it rises towards the middle of each edge.
    seed : int
    """
    if len(shape) != 3 or min(shape) < 16:
        raise InputError(f"shape={shape} must be (channels, y, x), each 16 or more.")
    if galaxies < 0 or noise_mjy < 0 or edge_noise <= 0:
        raise InputError("galaxies and noise_mjy cannot be negative, and edge_noise must be > 0.")
    noise_random, disc_random = np.random.default_rng(seed).spawn(2)
    data = np.empty(shape, np.float32)
    cube = make_cube(
        data, _survey_header(shape), facts={"origin": "simulated: rotating discs in noise"}
    )
    _fill_with_noise(cube, noise_mjy / 1e3, edge_noise, noise_random)

    labels = np.zeros(shape, np.int32)
    discs = _draw_discs(cube, galaxies, disc_random)
    for label, disc in enumerate(discs, 1):
        box, model = render_disc(disc, cube)
        data[box] += model
        labels[box][(model > 0.01 * model.max()) & (labels[box] == 0)] = label
    table = QTable([asdict(disc) for disc in discs] or None, names=[f.name for f in fields(Disc)])
    table.add_column(np.arange(1, len(discs) + 1), 0, "id")
    table["flux_jyhz"] = u.Quantity([disc.flux for disc in discs], u.Jy * u.Hz)
    return SimulatedCube(cube, cube.label_cube(labels), table)


def _survey_header(shape: tuple[int, int, int]) -> fits.Header:
    header = fits.Header({"OBJECT": "simulated", "BUNIT": "Jy/beam", "RADESYS": "ICRS"})
    axes = [
        ("RA---SIN", "deg", (shape[2] + 1) / 2, 28.5, -6 / 3600),
        ("DEC--SIN", "deg", (shape[1] + 1) / 2, 36.0, 6 / 3600),
        ("FREQ", "Hz", shape[0], 1397.1e6, 36621.09375),
    ]
    for number, values in enumerate(axes, 1):
        for key, value in zip(("CTYPE", "CUNIT", "CRPIX", "CRVAL", "CDELT"), values, strict=True):
            header[f"{key}{number}"] = value
    header.update(RESTFRQ=HI_FREQUENCY.value, SPECSYS="BARYCENT")
    header.update(BMAJ=25 / 3600, BMIN=15 / 3600, BPA=0.0)
    return header


def _fill_with_noise(cube: Cube, level: float, edge: float, random: np.random.Generator) -> None:
    _, height, width = cube.shape
    # An interferometer's noise has the beam as its autocorrelation, so the kernel has half its
    # variance. Noise smoothed by the whole beam would let a finder gain by sharpening.
    kernel = gaussian_kernel(beam_in_pixels(cube, width / 2, height / 2) / 2)
    padded = [fft.next_fast_len(n, True) for n in np.add((height, width), kernel.shape)]
    response = fft.rfft2((kernel / np.linalg.norm(kernel)).astype(np.float32), padded)
    y, x = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    scale = (level * edge ** (x**2 + y**2)).astype(np.float32)
    for plane in cube.data:
        white = random.standard_normal(padded, np.float32)
        plane[:] = fft.irfft2(fft.rfft2(white) * response, padded)[:height, :width] * scale


def _draw_discs(cube: Cube, count: int, random: np.random.Generator) -> list[Disc]:
    if cube.spectral is None or cube.celestial is None:
        raise ValueError("Placing galaxies needs a cube with sky and spectral axes.")
    # About half the extent of a large galaxy, in channels and pixels.
    reach = np.minimum([30, 18, 18], np.array(cube.shape) / 2 - 1)
    places = np.empty((0, 3))
    for _ in range(count):
        tries = random.uniform(reach, cube.shape - reach - 1, (50, 3))
        gaps = abs((tries[:, None] - places) / reach).max(axis=2).min(axis=1, initial=np.inf)
        places = np.vstack([places, tries[np.minimum(gaps, 2).argmax()]])
    z, y, x = places.T
    sky = cube.celestial.pixel_to_world(x, y).galactic
    redshifts = change_frame(cube.spectral.redshifts(z), sky, cube.spectral.frame, "CMBDIPOL")
    masses = 10 ** random.uniform(9, 10, count)
    columns = {
        "x": x,
        "y": y,
        "z": z,
        "mass_msun": masses,
        "distance_mpc": hubble_distances(redshifts)[0].value,
        "rotation_kms": 90 * (masses / 1e9) ** 0.3 * 10 ** random.normal(0, 0.05, count),
        "inclination_deg": np.degrees(np.arccos(random.uniform(0.15, 0.95, count))),
        "pa_deg": random.uniform(0, 360, count),
    }
    return [Disc(*map(float, values)) for values in zip(*columns.values(), strict=True)]
