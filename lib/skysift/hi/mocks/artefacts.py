"""What calibration, interference and continuum subtraction leave in a cube.

Each maker returns a box and the values there, in units of the local noise. Either sign is equally
likely. `beam` is the beam's covariance in pixels.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from astropy.table import QTable

from ...arrays import Box, box_shape
from ...errors import InputError
from ..boxes import box_around, channel_runs
from .noise import fill_with_noise, pixel_kernel

Random = np.random.Generator
Place = tuple[int, int, int]
Made = tuple[Box, np.ndarray]
Shape = tuple[int, ...]
Artefacts = Sequence[str] | Mapping[str, int]


def _around(place: Place, reach: Sequence[float], shape: Shape) -> tuple[Any, ...]:
    """Return a box about a voxel, and its z, y and x as offsets that broadcast."""
    box = box_around(place, [math.ceil(r) for r in reach], shape)
    grids = zip(np.ogrid[box], place, strict=True)
    return box, *((grid - at).astype(np.float32) for grid, at in grids)


def _channels(place: Place, count: int, shape: Shape) -> slice:
    return slice(max(place[0] - count // 2, 0), min(place[0] + (count + 1) // 2, shape[0]))


def _fwhm(beam: np.ndarray) -> float:
    return 2.355 * float(np.linalg.det(beam)) ** 0.25


def _beam_radii(beam: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return distances in standard deviations of the beam."""
    (xx, xy), (_, yy) = np.linalg.inv(beam).tolist()
    return np.sqrt(xx * x**2 + 2 * xy * x * y + yy * y**2)


def _wave(along: np.ndarray, period: float, random: Random) -> np.ndarray:
    return np.cos(2 * np.pi * (along / period + random.uniform()))


def _fringes(y: np.ndarray, x: np.ndarray, period: float, random: Random) -> np.ndarray:
    angle = random.uniform(0, np.pi)
    return _wave(x * math.cos(angle) + y * math.sin(angle), period, random)


def _continuum(place: Place, shape: Shape, beam: np.ndarray, random: Random) -> Made:
    """A point source, badly subtracted: a slow ripple along the whole band."""
    box, z, y, x = _around(place, [shape[0], *4 * np.sqrt(np.diag(beam)[::-1])], shape)
    offset = random.uniform(-0.5, 0.5)
    spectrum = (offset + _wave(z, random.uniform(50, 300), random)) / (1 + abs(offset))
    return box, spectrum * np.exp(-0.5 * _beam_radii(beam, y, x) ** 2)


def _stripes(place: Place, shape: Shape, beam: np.ndarray, random: Random) -> Made:
    """A badly calibrated baseline: a patch of fringes in 2 to 11 channels."""
    size = random.uniform(6, 16) * _fwhm(beam)
    box, _, y, x = _around(place, [0, 3 * size, 3 * size], shape)
    fringes = _fringes(y, x, random.uniform(2, 8) * _fwhm(beam), random)
    channels = _channels(place, int(random.integers(2, 12)), shape)
    return (channels, *box[1:]), fringes * np.exp(-0.5 * (x**2 + y**2) / size**2)


def _rfi(place: Place, shape: Shape, beam: np.ndarray, random: Random) -> Made:
    """Interference on a short baseline: long ripples over the whole field in 1 to 6 channels."""
    box, _, y, x = _around(place, [0, *shape[1:]], shape)
    ripples = _fringes(y, x, random.uniform(4, 20) * _fwhm(beam), random)
    return (_channels(place, int(random.integers(1, 7)), shape), *box[1:]), ripples


def _sidelobes(place: Place, shape: Shape, beam: np.ndarray, random: Random) -> Made:
    """The rings of a bright source's dirty beam, which drift with frequency."""
    size = random.uniform(6, 14)
    box, z, y, x = _around(place, [shape[0], *3 * size * np.sqrt(np.diag(beam)[::-1])], shape)
    radii = _beam_radii(beam, y, x)
    rings = _wave(radii + z * random.uniform(0.02, 0.08), random.uniform(6, 12), random)
    return box, rings * np.exp(-0.5 * (radii / size) ** 2)


def _baseline(place: Place, shape: Shape, beam: np.ndarray, random: Random) -> Made:
    """An extended continuum source with a standing wave."""
    size = random.uniform(1, 4) * _fwhm(beam)
    box, z, y, x = _around(place, [shape[0], 3.5 * size, 3.5 * size], shape)
    return box, _wave(z, random.uniform(30, 150), random) * np.exp(-0.5 * (x**2 + y**2) / size**2)


def _noisy_channels(place: Place, shape: Shape, beam: np.ndarray, random: Random) -> Made:
    """Channels that lost much of their data to flagging."""
    box = (_channels(place, int(random.integers(1, 9)), shape), *(slice(0, n) for n in shape[1:]))
    values = np.empty(box_shape(box), np.float32)
    fill_with_noise(values, np.ones(1, np.float32), pixel_kernel(beam), np.ones(1), random)
    return box, values


# Each kind's maker, its range of amplitude in sigma, its number in a cube of `_USUAL_SHAPE`, and
# the axes whose length that number follows.
_KINDS: dict[str, tuple[Callable[..., Made], tuple[float, float], int, list[int]]] = {
    "continuum": (_continuum, (0.5, 2.0), 60, [1, 2]),
    "stripes": (_stripes, (0.3, 1.0), 12, [0, 1, 2]),
    "rfi": (_rfi, (0.2, 0.8), 4, [0]),
    "sidelobes": (_sidelobes, (0.3, 1.0), 5, [1, 2]),
    "baseline": (_baseline, (0.15, 0.5), 8, [1, 2]),
    "noisy_channels": (_noisy_channels, (0.7, 2.0), 3, [0]),
}
_USUAL_SHAPE = (326, 400, 400)
ARTEFACTS = tuple(_KINDS)


def check_artefacts(artefacts: Artefacts, density: float) -> None:
    if isinstance(artefacts, str) or set(artefacts) - set(_KINDS):
        raise InputError(f"artefacts={artefacts!r} must be a list from {', '.join(ARTEFACTS)}.")
    counts = artefacts.values() if isinstance(artefacts, Mapping) else ()
    if not all(0 <= number < math.inf for number in (density, *counts)):
        raise InputError("The number and density of artefacts must be 0 or more.")


def add_artefacts(
    data: Any,
    level: np.ndarray,
    beam: np.ndarray,
    artefacts: Artefacts,
    density: float,
    parent: Random,
) -> QTable:
    """Add artefacts to `data`, in proportion to the (y, x) noise `level`, and list them."""
    rows = []
    for kind, random in zip(_KINDS, parent.spawn(len(_KINDS)), strict=True):
        if kind not in artefacts:
            continue
        make, amplitudes, usual, axes = _KINDS[kind]
        expected = density * usual * np.divide(data.shape, _USUAL_SHAPE)[axes].prod()
        count = artefacts[kind] if isinstance(artefacts, Mapping) else expected + random.uniform()
        for _ in range(int(count)):
            place, amplitude = random.integers(data.shape).tolist(), random.uniform(*amplitudes)
            box, values = make(place, data.shape, beam, random)
            values = np.broadcast_to(values, box_shape(box))
            for run in channel_runs(box):
                part = values[run[0].start - box[0].start : run[0].stop - box[0].start]
                data[run] += part * (amplitude * level[box[1:]])
            rows.append((kind, *place[::-1], amplitude))
    names, types = ("kind", "x", "y", "z", "amplitude"), (str, int, int, int, float)
    return QTable(rows=rows or None, names=names, dtype=types)
