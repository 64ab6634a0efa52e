"""Simulated COHRS tiles, with the dust map of the same sky and the truth about both."""

from dataclasses import dataclass, replace

import numpy as np
from astropy import units as u
from astropy.table import QTable
from astropy.wcs import WCS
from scipy import ndimage

from ...cubes import Cube
from ...errors import InputError
from ...images import Summarised
from ...maps import SkyMap, describe_geometry
from ...spectral import SpectralAxis
from ..shapes import FWHM_PER_SIGMA, Filament, draw
from ..simulation import BACKGROUND, galactic_wcs, inject, scatter_filaments
from ..simulation import PIXEL as DUST_PIXEL
from ..skymodel import SkyRecipe, render_sky
from .spines import walk
from .surveys import COHRS_BEAM, KMS, Survey

PIXEL = 6 * u.arcsec
CHANNEL = 0.635  # km/s
LONGITUDE = 16.5
MAX_VOXELS = 2**28
_ZOOM = float(DUST_PIXEL / PIXEL)
_BEAM = float(u.Quantity(COHRS_BEAM) / PIXEL)
_GRIDDING = 9 / 6 / FWHM_PER_SIGMA  # The sigma, in pixels, of the kernel that correlates noise.
_CLOUDS = SkyRecipe(
    turbulence=0.03,
    filament_density=0,
    source_density=1,
    pixel_noise=0,
    smooth_noise=0,
    seams=0,
    blank_share=0,
)
#: How often a filament is in both tracers, or two pieces at different velocities, or in only one.
KINDS = {"coherent": 0.55, "two pieces": 0.2, "dust only": 0.15, "CO only": 0.1}


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedSurvey(Summarised):
    """CO cubes and a dust map, with what was put in them.

    Attributes
    ----------
    filaments : list of Filament
        In the pixels of ``dust``.
    truth : QTable
        A row for each: its ``kind``, ``peak`` temperature, ``velocity`` at the middle,
        ``line_width``, and ``drift`` and ``jump`` in velocity from end to end.
    noise_factor : SkyMap
        On the grid of ``dust``: how many times noisier than usual the CO is.
    """

    survey: Survey
    dust: SkyMap
    filaments: list[Filament]
    truth: QTable
    noise_factor: SkyMap

    def summary(self) -> dict[str, object]:
        return {**self.survey.summary(), "true filaments": len(self.filaments)}


def simulate(
    tiles: int = 3,
    shape: tuple[int, int, int] = (80, 401, 301),
    *,
    filament_count: int | None = None,
    clouds: float = 1.5,
    noise: float = 0.6,
    noisy_factor: float = 5.0,
    seed: int = 0,
) -> SimulatedSurvey:
    """Return ``tiles`` cubes side by side at l = 16.5 deg, with COHRS's beam, pixels and channels.

    Three diffuse clouds of about ``clouds`` K lie at different velocities. The ``noise``, in K a
    channel, is ``noisy_factor`` times higher in a square, a disc and a narrow stripe of each tile.
    """
    if tiles < 1 or min(shape) < 32 or tiles * np.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"{tiles} tiles of shape {shape}: give at least one, with sides of 32 or more and at "
            f"most {MAX_VOXELS:,} voxels in all."
        )
    rng = np.random.default_rng(seed)
    size = (round(shape[1] / _ZOOM) + 2, round(tiles * (shape[2] - 1) / _ZOOM) + 3)
    layers = [render_sky(_CLOUDS, size, rng).observed for _ in range(3)]
    dust = _dust(np.mean(layers, axis=0) + rng.normal(0, 0.004, size), seed)
    count = size[0] * size[1] // 3000 if filament_count is None else filament_count
    lines = scatter_filaments(dust, contrast=1, width=3, length=(30, 80), count=count, seed=seed)
    truth = _truth(len(lines), shape[0] * CHANNEL, rng)
    lines = [
        replace(line, contrast=line.contrast * 0.1 * peak)
        for line, peak in zip(lines, truth["peak"].value, strict=True)
    ]
    cubes, factors = [], np.ones(size, np.float32)
    for k in range(tiles):
        offset = ((tiles - 1) / 2 - k) * (shape[2] - 1) * PIXEL.to_value(u.deg)
        wcs = galactic_wcs("TAN", LONGITUDE + offset, shape[1:], PIXEL)
        x, y = dust.world_to_pixel(wcs.pixel_to_world(*np.indices(shape[1:])[::-1]))
        factor = np.where(_noisy_parts(shape[1:], rng), noisy_factor, 1)
        factors[y.round().astype(int), x.round().astype(int)] = factor
        data = _noise(shape, rng) * (noise * factor).astype(np.float32)
        for layer, place in zip(layers, (0.25, 0.5, 0.7), strict=True):
            velocity = place * shape[0] * CHANNEL + np.sin(x / 70 + 9 * place) + np.cos(y / 50)
            peak = clouds * ndimage.map_coordinates(layer, [y, x], mode="nearest")
            _add_line(data, peak, velocity, 5.0)
        for line, row in zip(lines, truth, strict=True):
            if row["kind"] != "dust only":
                spine = wcs.world_to_pixel(dust.pixel_to_world(*line.spine.T[::-1]))
                _add_filament(data, walk(np.transpose(spine[::-1]), 1.0)[0], line.width, row)
        cubes.append(_cube(data, wcs, seed))
    in_dust = [line for line, kind in zip(lines, truth["kind"], strict=True) if kind != "CO only"]
    noisier = dust.derived(factors, "noise factor of the simulated CO")
    return SimulatedSurvey(Survey(cubes), inject(dust, in_dust), lines, truth, noisier)


def _dust(level: np.ndarray, seed: int) -> SkyMap:
    facts = {"content": f"simulated column density (seed {seed})", "unit": "cm-2"}
    wcs = galactic_wcs("CAR", LONGITUDE, level.shape, DUST_PIXEL)
    data = np.float32(BACKGROUND * level)
    dust = SkyMap(data, wcs, u.cm**-2, "36 arcsec", facts=facts, cards={"OBJECT": "simulated"})
    facts.update({"beam": "36 arcsec"} | describe_geometry(dust))
    return dust


def _cube(data: np.ndarray, celestial: WCS, seed: int) -> Cube:
    axis = SpectralAxis("VRAD", 0.0, 0 * KMS, CHANNEL * KMS, 345.7959899 * u.GHz, "LSRK")
    header = celestial.to_header()
    header.update({"WCSAXES": 3, **axis.cards(3)})
    facts = {
        "content": f"simulated 12CO (3-2) (seed {seed})",
        "unit": "K",
        "beam": COHRS_BEAM,
        "band": f"0 to {(len(data) - 1) * CHANNEL:.4g} km/s, in channels of {CHANNEL} km/s",
    }
    cards = {"OBJECT": "simulated"}
    return Cube(data, WCS(header), u.K, COHRS_BEAM, facts=facts, cards=cards, spectral=axis)


def _truth(count: int, band: float, rng: np.random.Generator) -> QTable:
    kinds = rng.choice(list(KINDS), count, p=list(KINDS.values()))
    widths = rng.uniform(1.5, 3.5, count)
    jumps = (kinds == "two pieces") * rng.choice([-1, 1], count) * rng.uniform(1, 4, count) * widths
    return QTable(
        {
            "kind": kinds,
            "peak": np.exp(rng.uniform(np.log(1.5), np.log(10), count)) * u.K,
            "velocity": rng.uniform(0.25, 0.75, count) * band * KMS,
            "line_width": widths * KMS,
            "drift": rng.normal(0, 1, count) * widths * KMS,
            "jump": jumps * KMS,
        }
    )


def _noisy_parts(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    y, x = np.indices(shape)
    (y0, y1, y2), (x0, x1, x2) = (rng.uniform(0, size, 3) for size in shape)
    side = min(shape) / 5
    square = (np.abs(y - y0) < side) & (np.abs(x - x0) < side)
    angle = rng.uniform(0, np.pi)
    stripe = np.abs((y - y2) * np.cos(angle) + (x - x2) * np.sin(angle)) < 3
    return square | (np.hypot(y - y1, x - x1) < side / 2) | stripe


def _noise(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal(shape, np.float32)
    ndimage.gaussian_filter(noise, _GRIDDING, radius=2, axes=(1, 2), output=noise)
    noise /= noise[0].std()
    return noise


def _add_line(data: np.ndarray, peak: np.ndarray, velocity: np.ndarray, fwhm: float) -> None:
    """Add a Gaussian line to every pixel of a cube."""
    peak, velocity = peak.astype(np.float32), velocity.astype(np.float32)
    for channel, plane in enumerate(data):
        if velocity.min() - 2 * fwhm < channel * CHANNEL < velocity.max() + 2 * fwhm:
            plane += peak * np.exp2(-((2 / fwhm * (channel * CHANNEL - velocity)) ** 2))


def _add_filament(data: np.ndarray, spine: np.ndarray, width: float, row: QTable) -> None:
    low = np.maximum(spine.min(axis=0) - 16, 0).astype(int)
    high = np.minimum(spine.max(axis=0) + 16, data.shape[1:]).astype(int)
    if (high <= low).any():
        return
    along = np.linspace(-0.5, 0.5, len(spine))
    speeds = (row["velocity"] + row["drift"] * along + row["jump"] * ((along > 0) - 0.5)).value
    shape, weighted = (
        draw([Filament(spine - low, values, width * _ZOOM, _BEAM)], tuple(high - low))[0]
        for values in (np.ones(len(spine)), speeds)
    )
    velocity = np.divide(weighted, shape, out=np.full(shape.shape, speeds[0]), where=shape > 1e-9)
    part = data[:, low[0] : high[0], low[1] : high[1]]
    _add_line(part, row["peak"].value * shape, velocity, float(row["line_width"].value))
