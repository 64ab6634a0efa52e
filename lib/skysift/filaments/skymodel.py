"""The pixels of a simulated Galactic-plane sky, built layer by layer from a recipe."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter1d, map_coordinates

from .filters import correlate, gaussian_taps
from .sampling import PIXELS_PER_BEAM
from .shapes import FWHM_PER_SIGMA, PROFILES, Filament, draw, random_spine


@dataclass(frozen=True)
class SkyRecipe:
    """The make-up of a simulated sky. The defaults resemble a Hi-GAL column-density map.

    Lengths are in pixels and densities are numbers per 10,000 pixels. Brightnesses are fractions
    of the background. Pairs are the limits of a random draw.
    """

    beam: float = PIXELS_PER_BEAM  #: FWHM
    slope: float = 2.7  #: of the turbulence's power spectrum
    turbulence: float = 0.015  #: its spread at the scale of a few pixels
    smallest_eddy: float = 1.0  #: FWHM below which the turbulence dies away
    patchiness: float = 0.4  #: spread of the logarithm of its strength from place to place
    stretch: float = 1.0  #: its elongation along one direction
    skew: float = 0.3  #: how much its peaks outgrow its hollows, at every scale
    swirl: float = 1.0  #: how far random flows have drawn it out into wisps
    clouds: float = 0.0  #: peak of smooth round clouds, and rise of a gradient over 100 pixels
    filament_density: float = 2.0
    contrast: tuple[float, float] = (0.08, 2.0)
    length: tuple[float, float] = (25.0, 160.0)
    width: tuple[float, float] = (1.0, 9.0)  #: FWHM before the beam
    dark_share: float = 0.0  #: share of the filaments and sources that are dark
    source_density: float = 4.0
    source_peak: float = 0.08  #: of the faintest compact source
    pixel_noise: float = 0.004  #: uncorrelated
    smooth_noise: float = 0.003
    noise_scale: float = PIXELS_PER_BEAM  #: FWHM of the kernel that correlates the smooth noise
    stripes: float = 0.0  #: scanning pattern
    seams: int = 1  #: straight steps in level and noise
    seam_step: float = 0.03
    blank_share: float = 0.01
    rim: float = 0.0  #: error of the outermost pixels, as smoothing or regridding leaves it


@dataclass(frozen=True)
class SkyLayers:
    """A simulated sky: ``observed`` is ``diffuse + sources`` plus noise, seams and blanks."""

    observed: np.ndarray
    diffuse: np.ndarray
    sources: np.ndarray
    filaments: list[Filament]
    ids: np.ndarray


def log_uniform(rng: np.random.Generator, low: float, high: float, skew: float = 1.0) -> float:
    """Draw evenly in the logarithm, or more often near ``low`` when ``skew`` is above 1."""
    return float(low * (high / low) ** (rng.random() ** skew))


def render_sky(recipe: SkyRecipe, shape: tuple[int, int], rng: np.random.Generator) -> SkyLayers:
    """Return a sky whose background is about 1."""
    background = _turbulence(recipe, shape, rng)
    filaments = _random_filaments(recipe, shape, rng)
    excess, ids = draw(filaments, shape)
    level = _smooth(background, 14.0, edges=True)
    diffuse = background + level * np.where(excess < 0, np.expm1(np.minimum(excess, 0)), excess)
    sources = level * _compact_sources(recipe, shape, filaments, rng)
    if recipe.clouds:
        sources += _clouds(recipe.clouds, shape, rng)
    observed = _observe(diffuse + sources, recipe, rng)
    return SkyLayers(observed, diffuse, sources, filaments, ids)


def _smooth(image: np.ndarray, fwhm: float, *, edges: bool = False) -> np.ndarray:
    sigma = fwhm / FWHM_PER_SIGMA
    taps = gaussian_taps(sigma, int(5 * sigma) + 1)
    smooth = correlate(image, taps)
    return smooth / correlate(np.ones_like(image), taps) if edges else smooth


def _random_field(
    shape: tuple[int, int],
    rng: np.random.Generator,
    slope: float,
    fwhm: float,
    stretch: float = 1.0,
) -> np.ndarray:
    """Return a Gaussian field of unit spread with a power-law spectrum, smoothed to ``fwhm``."""
    ky, kx = fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1])
    angle = rng.uniform(0, np.pi)
    along = kx * np.cos(angle) + ky * np.sin(angle)
    square = kx**2 + ky**2
    # The outer scale of 150 pixels keeps a field's statistics the same at any size.
    amplitude = (square + (stretch**2 - 1) * along**2 + 150.0**-2) ** (-slope / 4)
    amplitude *= np.exp(-2 * (np.pi * fwhm / FWHM_PER_SIGMA) ** 2 * square)
    field = fft.irfft2(fft.rfft2(rng.standard_normal(shape)) * amplitude, shape)
    return (field - field.mean()) / field.std()


def _turbulence(recipe: SkyRecipe, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return a log-normal field that is intermittent: each scale is stronger where those above it
    are bright, and in random patches."""
    field = _random_field(shape, rng, recipe.slope, recipe.smallest_eddy, recipe.stretch)
    levels = [field, *(_smooth(field, fwhm, edges=True) for fwhm in (3.0, 7.0, 16.0))]
    field, above = levels[-1], levels[-1] / levels[-1].std()
    strength = recipe.patchiness * _random_field(shape, rng, 2.4, 4.0) + 0.5 * recipe.skew * above
    for fine, coarse in reversed(list(pairwise(levels))):
        band = fine - coarse
        above = band / band.std()
        field = field + band * np.exp(strength + 0.3 * recipe.skew * above)
        strength = strength + 0.7 * recipe.skew * above
    flow = [recipe.swirl * _random_field(shape, rng, 2.0, 7.0) for _ in range(2)]
    field = map_coordinates(field, np.indices(shape) + np.array(flow), order=1, mode="mirror")
    seen = _smooth(field, recipe.beam, edges=True)
    spread = 1.48 * np.median(np.abs(seen - _smooth(seen, 4.7, edges=True)))
    return _smooth(
        np.exp(2 * np.arcsinh(field * recipe.turbulence / spread / 2)), recipe.beam, edges=True
    )


def _clouds(peak: float, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return bright structure that is not filamentary: a gradient, and a few roundish clouds."""
    image = _across_line(shape, rng) / 100 * rng.random()
    image -= image.min()
    for _ in range(rng.poisson(2)):
        angle, size = rng.uniform(0, np.pi), log_uniform(rng, 3.0, 40.0)
        y, x = (np.arange(side) - rng.uniform(0, side) for side in shape)
        turned = (x + 1j * y[:, None]) * np.exp(1j * angle) / size
        radius = np.hypot(turned.real, turned.imag * rng.uniform(1, 1.5))
        image += rng.random() * PROFILES[str(rng.choice(["gaussian", "plummer"]))](radius)
    return peak * image


def _random_filaments(
    recipe: SkyRecipe, shape: tuple[int, int], rng: np.random.Generator
) -> list[Filament]:
    filaments = []
    for _ in range(rng.poisson(recipe.filament_density * shape[0] * shape[1] / 1e4)):
        width = log_uniform(rng, *recipe.width, skew=1.6)
        seen_width = float(np.hypot(width, recipe.beam))
        length = max(log_uniform(rng, *recipe.length, skew=0.8), 6 * seen_width)
        # Broad filaments compete with stronger turbulence, and short ones gather less signal.
        handicap = (seen_width / recipe.beam) ** 1.1 * max(45 / length, 1.0) ** 0.7
        contrast = log_uniform(rng, *recipe.contrast, skew=2.0) * handicap
        contrast *= -1 if rng.random() < recipe.dark_share else 1
        bright = abs(contrast) > 3 * recipe.contrast[0] * handicap
        wiggle = rng.uniform(0, 0.6 if bright else 0.25) * (rng.random() < 0.6)
        wiggle *= min(5 / seen_width, 1.0)
        spine = random_spine(rng, np.zeros(2), length, bend=rng.uniform(0, 0.02), wiggle=wiggle)
        spines = [spine - spine[len(spine) // 2] + rng.uniform(0, shape)]
        for _ in range(rng.poisson(0.7) if bright else 0):
            k = rng.integers(1, len(spine))
            heading = np.arctan2(*(spine[k] - spine[k - 1])) + rng.choice([-1, 1]) * rng.uniform(
                0.6, 2.5
            )
            reach = max(length * rng.uniform(0.2, 0.5), 4 * seen_width)
            spines.append(random_spine(rng, spines[0][k], reach, heading=heading, wiggle=wiggle))
        profile = "gaussian" if rng.random() < 0.65 else "plummer"
        for rank, points in enumerate(spines):
            lumps = 3.8 * gaussian_filter1d(rng.standard_normal(len(points)), 4.0)
            crest = contrast * np.exp(lumps * max(rng.uniform(-0.2, 0.5 if bright else 0.3), 0))
            crest *= rng.uniform(0.4, 0.9) if rank else 1.0
            filaments.append(Filament(points, crest, width, recipe.beam, profile))
    return filaments


def _compact_sources(
    recipe: SkyRecipe, shape: tuple[int, int], filaments: list[Filament], rng: np.random.Generator
) -> np.ndarray:
    """Return clumps with a power law of peaks, some of them strung along bright filaments."""
    count = rng.poisson(recipe.source_density * shape[0] * shape[1] / 1e4)
    places = list(rng.uniform(0, shape, (count, 2)))
    for item in filaments:
        if count and item.contrast.mean() > 4 * recipe.contrast[0]:
            places += list(rng.choice(item.spine, rng.poisson(len(item.spine) / 60)))
    image = np.zeros(shape)
    for y, x in places:
        peak = recipe.source_peak * min(rng.pareto(1.1) + 1, 300)
        peak *= -1 if rng.random() < recipe.dark_share else 1
        sigma = recipe.beam / FWHM_PER_SIGMA * max(log_uniform(rng, 0.7, 2.5, skew=2), 1.0)
        rows, columns = (
            np.arange(max(int(at - 6 * sigma), 0), min(int(at + 6 * sigma) + 1, size))
            for at, size in zip((y, x), shape, strict=True)
        )
        square = (rows[:, None] - y) ** 2 + (columns - x) ** 2
        image[np.ix_(rows, columns)] += peak * np.exp(-0.5 * square / sigma**2)
    return image


def _observe(sky: np.ndarray, recipe: SkyRecipe, rng: np.random.Generator) -> np.ndarray:
    """Add what the telescope and the mosaicking add."""
    shape = (sky.shape[0], sky.shape[1])
    noise = recipe.pixel_noise * rng.standard_normal(shape)
    noise += recipe.smooth_noise * _random_field(shape, rng, 0.0, recipe.noise_scale)
    if recipe.stripes:
        where = np.maximum(_random_field(shape, rng, 3.0, 20.0), 0)
        phase = _across_line(shape, rng) * 2 * np.pi / rng.uniform(2.2, 4.0)
        noise += recipe.stripes * where * np.sin(phase + _random_field(shape, rng, 3.0, 8.0))
    for _ in range(recipe.seams):
        side = np.clip(_across_line(shape, rng) / log_uniform(rng, 0.3, 4.0), 0, 1)
        noise = noise * (1 + side * rng.uniform(-0.5, 1.0))
        sky = sky + side * rng.normal(0, recipe.seam_step)
    observed = sky + noise
    if recipe.blank_share:
        holes = _random_field(shape, rng, rng.uniform(2.0, 4.0), 3.0)
        observed[holes < np.quantile(holes, recipe.blank_share)] = np.nan
    if recipe.rim:
        if rng.random() < 0.5:
            observed[[0, -1]] = observed[:, [0, -1]] = np.nan
        inside = _smooth(np.isfinite(observed).astype(float), rng.uniform(2.0, 7.0))
        observed += 2 * recipe.rim * (1 - inside)
    return observed


def _across_line(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return each pixel's signed distance from a random line, often along an axis."""
    angle = rng.integers(4) * np.pi / 2 if rng.random() < 0.5 else rng.uniform(0, 2 * np.pi)
    y, x = (np.arange(size) - rng.uniform(0, size) for size in shape)
    return y[:, None] * np.sin(angle) + x * np.cos(angle)
