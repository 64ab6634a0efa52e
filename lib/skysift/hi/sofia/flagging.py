"""Blanking what the user lists, and channels or pixels whose noise stands out."""

from typing import NamedTuple

import numpy as np

from skysift.arrays import Box
from skysift.cubes import Cube
from skysift.hi.noise_correlation import MAD_TO_SIGMA

from .estimators import UPPER_MAD, estimate_rows
from .inputs import boxes_of, listed_pixels
from .memory import Derived
from .noise import by_channel, by_spectrum
from .parfile import SettingsLike, as_settings
from .settings import SofiaSettings


def _blanked(cube: Cube, flags: np.ndarray) -> Cube:
    """Blank a cube where ``flags``, which broadcasts to its shape, is true."""
    spread = np.broadcast_to(flags, cube.shape)
    data = Derived(cube.data, lambda block, box: np.copyto(block, np.nan, where=spread[box]))
    return cube.with_data(data) if flags.any() else cube


def _discs(pixels: np.ndarray, radius: int, shape: tuple[int, ...]) -> np.ndarray:
    flags = np.zeros(shape, bool)
    centres = np.floor(pixels + 0.5)
    for x, y in centres[((centres >= 0) & (centres < shape[::-1])).all(axis=1)].astype(int):
        ys = slice(max(y - radius, 0), min(y + radius + 1, shape[0]))
        xs = slice(max(x - radius, 0), min(x + radius + 1, shape[1]))
        rows, columns = np.ogrid[ys, xs]
        flags[ys, xs] |= (rows - y) ** 2 + (columns - x) ** 2 <= radius**2
    return flags


def flag(cube: Cube, settings: SettingsLike) -> Cube:
    """Blank infinities, ``flag.region`` and discs at ``flag.catalog``; obey ``input.invert``."""
    settings = as_settings(settings)
    regions, invert = boxes_of(settings["flag.region"], cube.shape), settings["input.invert"]

    def change(block: np.ndarray, box: Box) -> None:
        for region in regions:
            # Each limit as a position in the block, rounding up where the box has steps.
            inside = (
                slice(*(max(-((side.start - at) // side.step), 0) for at in (s.start, s.stop)))
                for s, side in zip(region, box, strict=True)
            )
            block[tuple(inside)] = np.nan
        if invert:
            np.negative(block, out=block)

    cube = cube.with_data(Derived(cube.data, change))
    if settings["flag.catalog"]:
        pixels = listed_pixels("flag.catalog", cube, settings)
        cube = _blanked(cube, _discs(pixels, settings["flag.radius"], cube.shape[1:]))
    return cube


def _outliers(noise: np.ndarray, threshold: float) -> np.ndarray:
    if np.isnan(noise).all():
        return np.zeros(noise.shape, bool)
    offsets = abs(noise - np.nanmedian(noise))
    return offsets > threshold * MAD_TO_SIGMA * np.nanmedian(offsets)


class Flags(NamedTuple):
    """Which channels (channels, 1, 1) and which pixels (1, y, x) are to be blanked."""

    channels: np.ndarray
    pixels: np.ndarray

    def apply(self, cube: Cube) -> Cube:
        return _blanked(_blanked(cube, self.channels), self.pixels)

    def lines(self) -> list[str]:
        pixels = [f"P {x} {y}" for _, y, x in np.argwhere(self.pixels)]
        return [*(f"C {z}" for z in np.flatnonzero(self.channels)), *pixels]


def automatic_flags(cube: Cube, settings: SofiaSettings) -> Flags:
    """Return what `auto_flag` blanks."""
    mode, threshold = settings["flag.auto"], settings["flag.threshold"]
    channels = pixels = np.zeros((1, 1, 1), bool)
    if mode in ("true", "channels"):
        channels = _outliers(by_channel(cube.data, UPPER_MAD, 0), threshold)
    if mode in ("true", "pixels"):
        noise = by_spectrum(cube.data, lambda spectra: estimate_rows(spectra, UPPER_MAD, 0))
        pixels = _outliers(noise, threshold)
    return Flags(channels, pixels)


def auto_flag(cube: Cube, settings: SettingsLike = None) -> Cube:
    """Blank the channels, the pixels or both (``flag.auto``) whose noise is unlike the others'."""
    return automatic_flags(cube, as_settings(settings, "flag.auto")).apply(cube)
