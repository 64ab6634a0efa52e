"""Measuring the noise, and the stages that even it out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from astropy import units as u

from skysift.arrays import Box, box_shape
from skysift.cubes import Cube
from skysift.tiling import run_pieces

from .estimators import FLUX_RANGES, STATISTICS, estimate_rows
from .grids import GridMap
from .inputs import companion
from .memory import (
    Derived,
    as_floats,
    divided,
    noise_sample,
    progress_label,
    sample_stride,
)
from .parfile import SettingsLike, as_settings
from .settings import SofiaSettings


def estimator(settings: SofiaSettings, section: str) -> tuple[int, int]:
    """Return the codes of the statistic and flux range that a section of the settings chooses."""
    statistic, side = settings[f"{section}.statistic"], settings[f"{section}.fluxRange"]
    return STATISTICS[statistic], FLUX_RANGES[side]


def sample_noise(sample: np.ndarray, shape: tuple[int, ...], statistic: int, side: int) -> float:
    """Return the noise of a cube of this shape, from its `noise_sample`."""
    has_origin = math.prod(shape) % sample_stride(shape) == 0
    return float(estimate_rows(sample[None], statistic, side, skip=int(has_origin))[0])


def measure_noise(cube: Cube, *, statistic: str = "mad", flux_range: str = "negative") -> float:
    """Return a cube's noise about zero, in its own unit, from about a million of its voxels.

    Parameters
    ----------
    statistic : {"mad", "std", "gauss"}
    flux_range : {"negative", "positive", "full"}
        The values to use. The result is NaN if there are none.
    """
    settings = SofiaSettings({"scfind.statistic": statistic, "scfind.fluxRange": flux_range})
    return sample_noise(noise_sample(cube.data), cube.shape, *estimator(settings, "scfind"))


def by_channel(data: Any, statistic: int, side: int) -> np.ndarray:
    """Return a statistic of each channel, with shape (channels, 1, 1)."""
    data = as_floats(data)

    def measure(box: Box) -> np.ndarray:
        return estimate_rows(data[box].reshape(box_shape(box)[0], -1), statistic, side)

    label = progress_label("Channel noise", data.shape)
    parts = run_pieces(measure, data.budget.channels(data.shape), label=label)
    return np.concatenate(list(parts)).astype(np.float32)[:, None, None]


def by_spectrum(data: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Map (n, channels) spectra to (n,) or (n, k) values, and return them as (k, y, x)."""
    data = as_floats(data)

    def measure(box: Box) -> np.ndarray:
        return function(np.ascontiguousarray(data[box].reshape(len(data), -1).T))

    label = progress_label("Spectra", data.shape)
    parts = run_pieces(measure, data.budget.spectra(data.shape), label=label)
    return np.concatenate(list(parts)).T.astype(np.float32).reshape(-1, *data.shape[1:])


def weigh(cube: Cube, settings: SettingsLike) -> Cube:
    """Divide the selected region by ``input.noise`` and multiply it by √``input.weights``."""
    settings = as_settings(settings)
    if settings["input.noise"]:
        cube = cube.with_data(divided(cube.data, companion("input.noise", cube, settings)), u.one)
    if settings["input.weights"]:
        weights = Derived(companion("input.weights", cube, settings))
        weighted = Derived(cube.data, lambda b, box: np.multiply(b, np.sqrt(weights[box]), out=b))
        cube = cube.with_data(weighted, u.one)
    return cube


def noise_map(cube: Cube, settings: SettingsLike = None) -> Cube:
    """Return the noise of each channel, or the local noise, as ``scaleNoise`` describes it."""
    settings = as_settings(settings)
    codes = estimator(settings, "scaleNoise")
    if settings["scaleNoise.mode"] == "local":
        return cube.with_data(GridMap(cube.data, settings, "scaleNoise", *codes))
    return cube.with_data(np.broadcast_to(by_channel(cube.data, *codes), cube.shape))


def scale_noise(cube: Cube, settings: SettingsLike = None, *, noise: Cube | None = None) -> Cube:
    """Divide a cube by its `noise_map`, which may be given. Unknown or zero noise gives blanks."""
    settings = as_settings(settings, "scaleNoise.enable")
    if not settings["scaleNoise.enable"]:
        return cube
    noise = noise_map(cube, settings) if noise is None else noise
    return cube.with_data(divided(cube.data, noise.data), u.one)


def normalize_pixels(cube: Cube, settings: SettingsLike = None) -> Cube:
    """Divide each spectrum by its own RMS, as Barkai et al. (2023) do to even out a mosaic.

    The settings are ``pixelNoise.enable``, ``.statistic`` and ``.fluxRange``. A bright line raises
    its own RMS; ``mad`` of the ``negative`` values avoids that.
    """
    settings = as_settings(settings, "pixelNoise.enable")
    if not settings["pixelNoise.enable"]:
        return cube
    codes = estimator(settings, "pixelNoise")
    noise = by_spectrum(cube.data, lambda spectra: estimate_rows(spectra, *codes, skip=0))
    return cube.with_data(divided(cube.data, np.broadcast_to(noise, cube.shape)), u.one)
