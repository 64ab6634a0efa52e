"""Placing mock galaxies in simulated noise or in a real cube."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from astropy.table import QTable

from ...arrays import Box, new_array
from ...cubes import Cube
from ...errors import InputError
from ...files import PathLike
from ..boxes import box_around, check_cube, grow, label_array
from ..noise_correlation import noise_level, noise_voxels
from ..physical import beam_in_pixels
from .artefacts import Artefacts, add_artefacts, check_artefacts
from .galaxies import Population, diameter_kpc, log_uniform, rotation_kms
from .noise import channel_kernel, fill_with_noise, measure_channels, pixel_kernel, root_kernel
from .rendering import Sites
from .surveys import Survey
from .truth import Overlaid, SimulatedCube, Stamp, draw_galaxies, truth_labels

MOST_GALAXIES = 20_000
_TRIES = 60
_IN_MEMORY_BYTES = 2**30


def simulate(
    shape: tuple[int, int, int],
    *,
    galaxies: int,
    population: Population | None = None,
    survey: Survey | None = None,
    artefacts: Artefacts = (),
    artefact_density: float = 1.0,
    seed: int = 0,
) -> SimulatedCube:
    """Simulate a survey cube. A seed gives the same noise and galaxies whatever the artefacts.

    Parameters
    ----------
    shape : (channels, y, x)
        A cube of more than 1 GiB is kept in a scratch file.
    galaxies : int
        How many to place; they are kept apart, and off the edges, where there is room.
    population : Population, optional
        By default faint galaxies of every kind, with ideal S/N from 3 to 15.
    survey : Survey, optional
        By default like Apertif; see also `APERTIF_WINDOWS`.
    artefacts : list of str, or dict
        Kinds from `ARTEFACTS`, each `artefact_density` times as common as usual, or a count
        for each kind.
    """
    survey, population = survey or Survey(), population or Population()
    check_size(shape, galaxies)
    check_artefacts(artefacts, artefact_density)
    if galaxies and population.snr is not None and not survey.noise_mjy:
        raise InputError("Without noise there is no S/N; use Population(snr=None).")
    for_noise, for_galaxies, for_artefacts = np.random.default_rng(seed).spawn(3)
    data = new_array(tuple(shape), np.float32, memory=_IN_MEMORY_BYTES)
    cube = survey.cube(data)
    level = survey.noise_map(shape[1:], for_noise)
    beam = beam_in_pixels(cube, shape[2] / 2, shape[1] / 2)
    response = channel_kernel(survey.channel_correlation)
    stamps, table = _populate(
        cube, galaxies, population, lambda box: level[box[1:]].mean(), response, for_galaxies
    )
    if survey.noise_mjy:
        own = survey.pixel_correlation
        kernel = pixel_kernel(beam) if own is None else root_kernel(own, own.shape)
        share = survey.continuum_share
        fill_with_noise(data, level, kernel, response, for_noise, continuum_share=share)
    added = add_artefacts(data, level, beam, artefacts, artefact_density, for_artefacts)
    for box, values in stamps:
        data[box] += values
    return SimulatedCube(cube, cube.label_cube(truth_labels(stamps, shape)), table, stamps, added)


def simulate_stamps(
    shape: tuple[int, int, int], *, galaxies: int, population: Population, survey: Survey, seed: int
) -> list[Stamp]:
    """Return the ``stamps`` that `simulate` gives, without the cost of its noise."""
    for_noise, for_galaxies = np.random.default_rng(seed).spawn(2)
    cube = survey.cube(np.broadcast_to(np.float32(0), shape))
    level = survey.noise_map(shape[1:], for_noise)
    response = channel_kernel(survey.channel_correlation)
    return _populate(
        cube, galaxies, population, lambda box: level[box[1:]].mean(), response, for_galaxies
    )[0]


def insert(
    cube: Cube,
    *,
    galaxies: int,
    population: Population | None = None,
    library: Sequence[Cube | PathLike] | None = None,
    avoid: Any = None,
    distance_mpc: float | None = None,
    seed: int = 0,
) -> SimulatedCube:
    """Add mock galaxies to a cube, in its own beam, channels, unit and redshift.

    The cube is neither changed nor copied: the result adds the galaxies as it is read.

    Parameters
    ----------
    galaxies, population
        As for `simulate`. S/N refers to the noise measured around each galaxy.
    library : list of Cube or path, optional
        Noise-free cubes of one galaxy each, drawn at random in place of a `population`. Each
        keeps the H I mass, size in kpc and line width that its header implies.
    avoid : Cube, path or array, optional
        Labels of real sources, which the galaxies keep clear of, as they do of blanks.
    distance_mpc : float, optional
        The galaxies' distance, where the redshift is too small to give one.
    """
    check_cube(cube)
    check_size(cube.shape, galaxies)
    if library is not None and (isinstance(library, str | os.PathLike | Cube) or not len(library)):
        raise InputError("library must be a list of one or more cubes or paths.")
    if library is not None and population is not None:
        raise InputError("Give either a population or a library, not both.")
    if distance_mpc is not None and not 0 < distance_mpc < np.inf:
        raise InputError(f"distance_mpc={distance_mpc} must be a positive number.")
    taken = np.broadcast_to(0, cube.shape) if avoid is None else label_array(cube, avoid)
    population = population or Population()
    by_snr = library is None and population.snr is not None

    def noise_in(box: Box) -> float:
        around = grow(box, (16, 8, 8), cube.shape)
        values = np.asarray(cube.data[around])
        level = noise_level(values[noise_voxels(values, np.asarray(taken[around]))])
        if by_snr and not level:
            raise InputError("The cube has no noise to give an S/N; use Population(snr=None).")
        return level

    def clear_share(box: Box) -> float:
        return float(np.mean(np.isfinite(cube.data[box]) & ~(np.asarray(taken[box]) > 0)))

    random = np.random.default_rng(seed)
    response = channel_kernel(measure_channels(cube.data, taken))
    stamps, table = _populate(
        cube, galaxies, library or population, noise_in, response, random, clear_share, distance_mpc
    )
    facts = cube.facts | {"mock galaxies": f"{galaxies} inserted"}
    loud = replace(cube, data=Overlaid(cube.data, stamps), facts=facts)
    return SimulatedCube(loud, cube.label_cube(truth_labels(stamps, cube.shape)), table, stamps)


def check_size(shape: tuple[int, ...], galaxies: int) -> None:
    if len(shape) != 3 or min(shape) < 16:
        raise InputError(f"shape={shape} must be (channels, y, x), each 16 or more.")
    if not (isinstance(galaxies, int | np.integer) and 0 <= galaxies <= MOST_GALAXIES):
        raise InputError(f"galaxies={galaxies} must be a whole number from 0 to {MOST_GALAXIES:,}.")


def _populate(
    cube: Cube,
    count: int,
    source: Population | Sequence[Cube | PathLike],
    noise_in: Callable[[Box], float],
    response: np.ndarray,
    random: np.random.Generator,
    clear_share: Callable[[Box], float] = lambda box: 1.0,
    distance_mpc: float | None = None,
) -> tuple[list[Stamp], QTable]:
    """Draw, place and render galaxies."""
    depth, height, width = cube.shape
    middle = np.column_stack([np.arange(depth), np.tile([height / 2, width / 2], (depth, 1))])
    band = Sites(cube, middle, distance_mpc)
    beam_arcsec = band.beam_arcsec
    shapes: list[Any]
    masses = snr = None
    if not isinstance(source, Population):
        from .library import LibraryGalaxy

        chosen = random.integers(len(source), size=count).tolist()
        loaded = {index: LibraryGalaxy(source[index]) for index in set(chosen)}
        shapes = [loaded[index] for index in chosen]
        masses = np.array([shape.mass_msun for shape in shapes])
    elif source.snr is None:
        masses = log_uniform(source.mass_msun, count, random)
        shapes = source.draw_shapes(rotation_kms(masses, random), random)
    else:
        shapes = source.draw_shapes(log_uniform(source.rotation_kms, count, random), random)
        even = random.uniform(*source.snr, count)
        snr = log_uniform(source.snr, count, random) if source.log_snr else even
        sizes = log_uniform(source.diameter_beams, count, random) * beam_arcsec

    # Sizes are in arcsec where the S/N is set, and otherwise in kpc.
    scales = np.ones(depth)
    if masses is not None:
        sizes, scales = diameter_kpc(masses), band.arcsec_per_kpc
        if count and np.isnan(band.msun_per_jyhz * band.jyhz_per_value).any():
            raise InputError(
                "Galaxies of a given mass need the cube's unit, the H I rest frequency and, below "
                "1,000 km/s, distance_mpc=. Population(snr=(3, 15)) needs none of these."
            )
    largest = np.where([shape.kind == "unresolved" for shape in shapes], beam_arcsec / 5, np.inf)

    places, reaches = np.empty((count, 3)), np.empty((count, 3))
    beam_reach = 2.5 * np.sqrt(np.diag(band.beams[depth // 2])[::-1])
    per_arcsec = abs(band.to_pixels[0]).max()
    for index, shape in enumerate(shapes):
        radii, speed = shape.reach
        reach = np.full((_TRIES, 3), speed / abs(band.channel_kms[depth // 2]) + 1)
        tries = random.uniform(-1, 1, (_TRIES, 3))
        z = _within(tries[:, 0], reach[:, 0], depth).astype(int)
        diameters = np.minimum(sizes[index] * scales[z], largest[index])
        reach[:, 1:] = (radii * diameters / 2 * per_arcsec)[:, None] + beam_reach
        tries = _within(tries, reach, np.array(cube.shape))
        best = _freest(tries, reach, places[:index], reaches[:index], clear_share, cube.shape)
        places[index], reaches[index] = tries[best], reach[best]

    sites = Sites(cube, places, distance_mpc)
    diameters = np.minimum(sizes if masses is None else sizes * sites.arcsec_per_kpc, largest)
    stamps, table = draw_galaxies(
        shapes, sites, diameters, noise_in, response, masses_msun=masses, snr=snr
    )
    if not isinstance(source, Population):
        table["library_index"] = chosen
    return stamps, table


def _within(fractions: np.ndarray, reach: np.ndarray, lengths: Any) -> np.ndarray:
    """Turn fractions from -1 to 1 into positions that leave this reach to either edge."""
    middle = (lengths - 1) / 2
    return middle + fractions * np.maximum(middle - reach, 0.5)


def _freest(
    tries: np.ndarray,
    reach: np.ndarray,
    others: np.ndarray,
    reaches: np.ndarray,
    clear_share: Callable[[Box], float],
    shape: tuple[int, ...],
) -> int:
    """Choose the first place that touches no galaxy, blank or real source, or else the best."""
    scores = []
    for place, own in zip(tries, reach, strict=True):
        gap = (abs(others - place) / (reaches + own)).max(axis=1).min(initial=1.2) / 1.2
        centre = np.rint(place).astype(int).tolist()
        scores.append(gap * clear_share(box_around(centre, own.astype(int).tolist(), shape)) ** 8)
        if scores[-1] == 1:
            break
    if not max(scores):
        raise InputError("There is no room for a galaxy between the cube's blanks and sources.")
    return int(np.argmax(scores))
