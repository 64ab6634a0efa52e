"""Simulated cubes to learn from, and the examples that a search of one gives.

Beams, channels and galaxies cover the range that binning leaves. Of the simulator's artefacts,
``rfi``, ``sidelobes`` and ``baseline`` are never shown, so that they can test the result.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from skysift.arrays import Box, box_between, within
from skysift.cubes import Cube
from skysift.hi import mocks
from skysift.hi.boxes import grow
from skysift.hi.mocks.artefacts import add_artefacts
from skysift.hi.mocks.making import simulate_stamps
from skysift.hi.mocks.noise import fill_with_noise, gaussian_kernel
from skysift.hi.mocks.truth import Stamp, truth_labels
from skysift.hi.physical import beam_in_pixels
from skysift.hi.sofia.memory import Budget

from .candidates import Candidates, find_candidates
from .filters import box_limits, gather
from .masks import INPUTS, hint, network_inputs
from .noise import Correlation
from .working import Working, prepare

Random = np.random.Generator
DENSITY = 2.5e-5  # Galaxies per voxel.
_COPIES = 6  # Drawing a galaxy costs more than finding it, so each is pasted in several times.
_CROP = (48, 32, 32)
_NEIGHBOURS = 0.2  # The share of galaxies that about touch another.
_COMPANIONS = 1.0  # Dwarfs that about touch a bright galaxy.
_DWARFS = mocks.Population(snr=(1, 1), diameter_beams=(0.5, 4), rotation_kms=(25, 140))
_KHZ_PER_KMS = 4.66


def _log_uniform(low: float, high: float, random: Random) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _survey(random: Random) -> mocks.Survey:
    beam = 6 * (random.uniform(2.4, 4.7) if random.random() < 0.87 else random.uniform(1.5, 2.4))
    stretch = random.uniform(1, 1.4)
    kms = random.uniform(8.8, 17) if random.random() < 0.85 else random.uniform(17, 35)
    smoothing = random.uniform(0.1, 2 / 3)
    return mocks.Survey(
        beam_arcsec=(beam * stretch, beam / stretch),
        beam_pa_deg=random.uniform(0, 180),
        channel_khz=kms * _KHZ_PER_KMS,
        noise_mjy=1e3,
        edge_noise=1.0,
        channel_correlation=(smoothing, 0.375 * smoothing**2) if random.random() < 0.3 else (),
    )


def _paste(
    values: np.ndarray,
    factor: float,
    shape: tuple[int, ...],
    random: Random,
    beside: Box | None = None,
) -> Stamp:
    """Move a galaxy, perhaps across an edge, and mirror it as the beam allows."""
    along, across = random.choice([-1, 1], 2)
    values = values[::along, ::across, ::across]
    place = random.integers(shape)
    if beside is not None:
        start, stop = box_limits(beside)
        direction = random.normal(size=3)
        step = direction / np.linalg.norm(direction) * random.uniform(0.25, 0.42)
        place = (start + stop) / 2 + step * (stop - start + values.shape)
        place = np.clip(place, 0, np.array(shape) - 1).astype(int)
    corner = place - np.array(values.shape) // 2
    whole = box_between(corner, corner + values.shape)
    box = grow(whole, (0, 0, 0), shape)
    return box, values[within(box, whole)] * factor


def _roughened(values: np.ndarray, random: Random) -> np.ndarray:
    """Give a smooth galaxy the clumps and the central hole that real ones have."""
    image = values.sum(axis=0)
    places = np.indices(image.shape).reshape(2, -1)
    offsets = places - np.average(places, axis=1, weights=image.ravel())[:, None]
    spread = np.cov(places, aweights=image.ravel().clip(0)) + np.eye(2) / 12
    size = np.linalg.det(spread) ** 0.25
    if size < 2.5 or random.random() < 0.4:
        return values
    radii = (offsets * np.linalg.solve(spread, offsets)).sum(axis=0).reshape(image.shape)
    hole = 1 - random.uniform(0, 0.95) * np.exp(-((radii / random.uniform(0.5, 2)) ** 2))
    clumps = ndimage.gaussian_filter(random.normal(size=image.shape), random.uniform(1.5, 3))
    rough = values * (hole * np.exp(random.uniform(0, 0.7) * clumps / clumps.std())).astype("f4")
    return rough * (np.linalg.norm(values) / np.linalg.norm(rough))


def _galaxies(
    survey: mocks.Survey, shape: tuple[int, int, int], random: Random
) -> tuple[Cube, list[Stamp]]:
    """Return a cube of noise of 1, and galaxies for it. Small cubes are often cut round a giant."""
    giants = random.random() < (0.6 if math.prod(shape) < 10**6 else 0.15)
    count = random.poisson(DENSITY * math.prod(shape) * (0.3 if giants else 1)) + giants
    sizes, speeds = (3, 18) if giants else (0.5, 6), (25, 260)
    if not giants and random.random() < 0.25:  # Far away, only fast rotators are seen.
        sizes, speeds = (0.5, 3), (130, 330)

    population = mocks.Population(snr=(1, 1), diameter_beams=sizes, rotation_kms=speeds)
    distinct, seed = -(-count // _COPIES), int(random.integers(2**62))
    drawn = mocks.simulate(
        shape, galaxies=distinct, population=population, survey=survey, seed=seed
    )
    for box, values in drawn.stamps:
        drawn.cube.data[box] -= values
    stamps: list[Stamp] = []
    hosts: list[Box] = []
    for number in range(count):
        bright = random.random() < (0.75 if giants else 0.1)
        snr = 15 * (130 if giants else 20) ** (random.random() ** 1.7)
        snr = snr if bright else _log_uniform(3, 15, random)
        values = _roughened(drawn.stamps[number // _COPIES][1], random)
        beside = stamps[-1][0] if stamps and random.random() < _NEIGHBOURS else None
        stamps.append(_paste(values, snr, shape, random, beside))
        if bright:
            hosts.append(stamps[-1][0])
    if hosts:
        seed = int(random.integers(2**62))
        dwarfs = simulate_stamps(shape, galaxies=2, population=_DWARFS, survey=survey, seed=seed)
        for box in hosts:
            for _ in range(random.poisson(_COMPANIONS)):
                values = dwarfs[random.integers(len(dwarfs))][1]
                stamps.append(_paste(values, _log_uniform(6, 25, random), shape, random, box))
    return drawn.cube, [stamp for stamp in stamps if stamp[1].max() > 0]


def _spoil(data: np.ndarray, beam: np.ndarray, random: Random) -> None:
    """Add artefacts, from the faint and usual to the glaring."""
    depth, height, width = data.shape
    ones, band = np.ones((height, width), np.float32), np.linspace(-1, 1, depth)[:, None, None]
    kinds = ("continuum", "stripes", "noisy_channels")
    add_artefacts(data, ones, beam, kinds, _log_uniform(0.7, 4, random), random)
    add_artefacts(data, ones * _log_uniform(1.5, 15, random), beam, kinds[:2], 0.4, random)
    point = gaussian_kernel(beam)[None]
    for _ in range(random.poisson(height * width / 10_000)):  # Continuum that was left in.
        box, values = _paste(point, _log_uniform(0.3, 50, random), (1, height, width), random)
        data[:, *box[1:]] += np.polyval(random.normal(0, [0.3, 0.5, 1]), band) * values
    if random.random() < 0.3:  # The noise of a continuum fit.
        planes = np.empty((3, height, width), np.float32)
        fill_with_noise(planes, ones * _log_uniform(0.05, 0.7, random), beam, np.ones(1), random)
        for order, plane in enumerate(planes):
            data += np.cos(np.pi * order * (band + 1) / 2).astype(np.float32) * plane
    for _ in range(random.poisson(data.size / 10**6)):  # Corrupt voxels.
        data[*random.integers(data.shape)] += random.choice([-1, 1]) * _log_uniform(5, 1e3, random)


def _observe(data: np.ndarray, random: Random) -> None:
    """Let the noise rise outwards, and blank some of the cube."""
    depth, height, width = data.shape
    y, x = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    radii = np.hypot(y + random.normal(0, 0.2), x + random.normal(0, 0.2))
    steepness = _log_uniform(0.03, 1.5, random) * min(height, width, 120) / 120
    data *= np.exp(steepness * radii**2).astype(np.float32)
    if random.random() < 0.2:
        data[:, radii > random.uniform(0.8, 1.2)] = np.nan
    for first in random.integers(depth, size=random.poisson(depth / 100) * (random.random() < 0.3)):
        data[first : first + random.integers(1, 4)] = np.nan


class Crop(NamedTuple):
    """A part of a working cube around a true candidate, in half precision.

    ``truth`` is 2 in the candidate's own galaxy, and 1 in others.
    """

    values: np.ndarray
    truth: np.ndarray
    centre: np.ndarray
    covariance: np.ndarray
    correlation: Correlation

    def example(self, shape: tuple[int, ...], random: Random) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask network's inputs and targets in the middle, mirrored and turned."""
        box: Box = tuple(
            slice((a - b) // 2, (a + b) // 2) for a, b in zip(_CROP, shape, strict=True)
        )
        pointer = hint(box, self.centre, self.covariance)
        inputs = network_inputs(self.values[box].astype(np.float32), self.correlation, pointer)
        both = np.concatenate([inputs, [self.truth[box] > 0, self.truth[box] > 1]])
        both = np.flip(both, tuple(np.flatnonzero(random.random(3) < 0.5) + 1))
        both = both.swapaxes(2, 3) if random.random() < 0.5 else both
        return both[:INPUTS], both[INPUTS:]


@dataclass(frozen=True)
class Lesson:
    """What one cube teaches: candidates, the galaxy that each lies on or 0, and some crops."""

    candidates: Candidates
    owners: np.ndarray
    crops: list[Crop]

    @property
    def telling(self) -> np.ndarray:
        """Mark the candidates to learn from: all but the faint, lesser peaks on a galaxy.

        Those would teach that a peak is true because its surroundings are bright. The flipped cube
        has no such surroundings, and could then not stand for the false candidates.
        """
        snr, strongest = self.candidates.snr, np.zeros(self.owners.max(initial=0) + 1)
        np.maximum.at(strongest, self.owners, snr)
        return (self.owners == 0) | (snr > np.minimum(0.85 * strongest[self.owners], 8))


def _crops(
    working: Working, found: Candidates, owners: np.ndarray, truth: np.ndarray, random: Random
) -> list[Crop]:
    """Cut out some galaxies around their strongest candidate, and bright ones around others too."""
    order = np.argsort(-found.snr)
    order = order[(owners[order] > 0) & (found.snr[order] > 5)]
    strongest = np.isin(np.arange(len(order)), np.unique(owners[order], return_index=True)[1])
    rows = order[random.random(len(order)) < np.where(strongest, 0.55, 0.05)]
    spread = np.sqrt(np.diagonal(found.covariance[rows], axis1=1, axis2=2))
    places = np.rint(found.centre[rows] + random.normal(0, 1 + 0.6 * spread)).astype(int)
    reach = [side // 2 for side in _CROP]
    values, masks = (
        gather(cube, places, reach)[:, :-1, :-1, :-1]
        for cube in (working.data[...], truth.astype(np.float32))
    )
    return [
        Crop(
            crop.clip(-6e4, 6e4).astype(np.float16),
            np.add(mask > 0, mask == owners[row], dtype=np.int8),
            found.centre[row] - place + reach,
            found.covariance[row] + working.beam,
            working.correlation,
        )
        for row, place, crop, mask in zip(rows, places, values, masks, strict=True)
    ]


def lesson(number: int, seed: int) -> Lesson:
    """Simulate and search one cube. Every third is as small as a cut-out."""
    random = np.random.default_rng([seed, number])
    low, high = (
        ((16, 24, 24), (80, 100, 100)) if number % 3 == 2 else ((48, 90, 90), (330, 200, 200))
    )
    shape = tuple(random.integers(low, high).tolist())
    cube, stamps = _galaxies(_survey(random), shape, random)
    data, model = cube.data, np.zeros(shape, np.float32)
    truth = np.asarray(truth_labels(stamps, shape))
    for label, (box, values) in enumerate(stamps, 1):
        model[box] += values
        # The brightest galaxies are plain to see beyond the voxels that hold 99% of their flux.
        truth[box][values > 0.4] = label
    if random.random() < 0.25:  # An interferometer leaves a bowl around emission.
        model -= random.uniform(0.1, 0.6) * ndimage.uniform_filter(model, (0, 41, 41))
    data += model
    if random.random() < 0.55:
        _spoil(data, beam_in_pixels(cube, shape[2] / 2, shape[1] / 2), random)
    _observe(data, random)

    working = prepare(cube, Budget())
    found = find_candidates(working)
    places = np.clip(np.rint(found.centre).astype(int), 0, np.array(shape) - 1)
    owners = truth[*places.T] * (found.sign > 0)
    return Lesson(found, owners, _crops(working, found, owners, truth, random))
