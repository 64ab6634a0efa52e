"""A small simulated cube of bright discs, for examples. `mocks` makes every other kind."""

import numpy as np

from .mocks.galaxies import Galaxy, diameter_kpc, rotation_kms
from .mocks.making import check_size
from .mocks.noise import fill_with_noise, pixel_kernel
from .mocks.rendering import Sites
from .mocks.surveys import Survey
from .mocks.truth import SimulatedCube, draw_galaxies, truth_labels
from .physical import beam_in_pixels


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
    recession speed of 5,000 km/s. Masses run from 10^9 to 10^10 solar masses. The cube and its
    labels are plain arrays in memory.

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
    check_size(shape, galaxies)
    survey = Survey(noise_mjy=noise_mjy, edge_noise=edge_noise)
    for_noise, random = np.random.default_rng(seed).spawn(2)
    cube = survey.cube(np.empty(shape, np.float32))
    level, response = survey.noise_map(shape[1:], for_noise), np.ones(1)
    beam = beam_in_pixels(cube, shape[2] / 2, shape[1] / 2)
    fill_with_noise(cube.data, level, pixel_kernel(beam), response, for_noise)

    sites = Sites(cube, _spread_out(shape, galaxies, random))
    masses = 10 ** random.uniform(9, 10, galaxies)
    speeds = rotation_kms(masses, random)
    tilts = np.degrees(np.arccos(random.uniform(0.15, 0.95, galaxies)))
    angles = random.uniform(0, 360, galaxies)
    discs = [Galaxy("disc", *row) for row in np.column_stack([speeds, tilts, angles]).tolist()]
    sizes = diameter_kpc(masses) * sites.arcsec_per_kpc
    stamps, table = draw_galaxies(
        discs, sites, sizes, lambda box: level[box[1:]].mean(), response, masses_msun=masses
    )
    for box, values in stamps:
        cube.data[box] += values
    labels = np.asarray(truth_labels(stamps, shape))
    return SimulatedCube(cube, cube.label_cube(labels), table, stamps)


def _spread_out(shape: tuple[int, ...], count: int, random: np.random.Generator) -> np.ndarray:
    # About half the extent of a large galaxy, in channels and pixels.
    reach = np.minimum([30, 18, 18], np.array(shape) / 2 - 1)
    places = np.empty((0, 3))
    for _ in range(count):
        tries = random.uniform(reach, shape - reach - 1, (50, 3))
        gaps = abs((tries[:, None] - places) / reach).max(axis=2).min(axis=1, initial=np.inf)
        places = np.vstack([places, tries[np.minimum(gaps, 2).argmax()]])
    return places
