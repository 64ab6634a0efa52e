"""Subtracting residual continuum and ripples."""

import numpy as np

from skysift.arrays import Box
from skysift.cubes import Cube
from skysift.errors import InputError

from .estimators import STATISTICS, UPPER_MAD, estimate_rows
from .grids import GridMap
from .memory import Derived, subtracted
from .noise import by_spectrum
from .parfile import SettingsLike, as_settings
from .simd import kernel


@kernel
def _fit_lines(
    spectra: np.ndarray, jumps: np.ndarray, shift: int, padding: int, order: int, out: np.ndarray
) -> None:
    """Fit an offset and a slope to each spectrum, leaving out the channels near its ``jumps``."""
    length = spectra.shape[1]
    for row in range(len(spectra)):
        n = sx = sy = sxx = sxy = 0.0
        clear_from = 0
        for ahead in range(length + padding):
            if shift <= ahead < length - shift and jumps[row, ahead - shift]:
                clear_from = ahead + padding + 1
            z = ahead - padding
            if z >= clear_from and not np.isnan(spectra[row, z]):
                value = np.float64(spectra[row, z])
                n, sx, sy, sxx, sxy = n + 1, sx + z, sy + value, sxx + z * z, sxy + z * value
        slope = (n * sxy - sx * sy) / (n * sxx - sx * sx) if order and n > 1 else 0.0
        out[row, 0], out[row, 1] = (sy - slope * sx) / n if n > 1 else 0.0, slope


def subtract_continuum(cube: Cube, settings: SettingsLike = None) -> Cube:
    """Subtract a constant or a straight line, fitted to its line-free channels, from each spectrum.

    Lines are found by subtracting the spectrum from itself, shifted by twice ``contsub.shift``.
    """
    settings = as_settings(settings, "contsub.enable")
    if not settings["contsub.enable"]:
        return cube
    shift, padding = settings["contsub.shift"], min(settings["contsub.padding"], len(cube))
    if 2 * shift >= len(cube):
        raise InputError(f"contsub.shift = {shift} must be under half of the {len(cube)} channels.")

    def fit(spectra: np.ndarray) -> np.ndarray:
        steps = abs(spectra[:, : -2 * shift] - spectra[:, 2 * shift :])
        limits = settings["contsub.threshold"] * estimate_rows(steps, UPPER_MAD, 0, skip=0)
        lines = np.empty((len(spectra), 2))
        _fit_lines(
            spectra, steps > limits[:, None], shift, padding, settings["contsub.order"], lines
        )
        return lines

    offsets, slopes = by_spectrum(cube.data, fit)
    channels = np.arange(len(cube), dtype=np.float32)[:, None, None]

    def subtract(block: np.ndarray, box: Box) -> None:
        block -= offsets[box[1:]] + channels[box[0]] * slopes[box[1:]]

    return cube.with_data(Derived(cube.data, subtract))


def filter_ripples(cube: Cube, settings: SettingsLike = None) -> Cube:
    """Subtract the local median or mean, in the windows that ``rippleFilter`` describes."""
    settings = as_settings(settings, "rippleFilter.enable")
    if not settings["rippleFilter.enable"]:
        return cube
    statistic = STATISTICS[settings["rippleFilter.statistic"]]
    ripples = GridMap(cube.data, settings, "rippleFilter", statistic, 0)
    return cube.with_data(subtracted(cube.data, ripples))
