"""Model filaments: random spines and radial profiles, and drawing them on a pixel grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np
from scipy.ndimage import gaussian_filter1d

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))
STEPS_PER_PIXEL = 8

#: Radial profiles before the beam, as functions of the radius over half the FWHM.
PROFILES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "gaussian": lambda r: 0.5 ** (r**2),
    "plummer": lambda r: 1 / (1 + r**2),
    "exponential": lambda r: 0.5 ** np.abs(r),
    "flat": lambda r: 0.5 ** np.minimum(r**8, 100),
}


@dataclass(frozen=True)
class Filament:
    """One unbranched model filament.

    Attributes
    ----------
    spine : ndarray, shape (n, 2)
        Points ``(y, x)`` one pixel apart.
    contrast : ndarray, shape (n,)
        The crest over the background, minus 1, at each point, as observed through the beam.
    width, beam : float
        FWHM in pixels of the filament itself and of the beam.
    """

    spine: np.ndarray
    contrast: np.ndarray
    width: float
    beam: float
    profile: str = "gaussian"

    def observed_profile(self) -> np.ndarray:
        """Return the profile seen through the beam, from 1 on the spine outwards to 0."""
        extent = (4.0 if self.profile in ("plummer", "exponential") else 1.7) * self.width
        size = int((extent + 1.7 * self.beam) * STEPS_PER_PIXEL)
        radius = np.arange(size + 1) / STEPS_PER_PIXEL
        shape = PROFILES[self.profile](2 * radius / max(self.width, 1e-3))
        shape *= np.cos(np.pi / 2 * np.clip(2 * radius / radius[-1] - 1, 0, 1)) ** 2
        sigma = max(self.beam, 1e-3) / FWHM_PER_SIGMA * STEPS_PER_PIXEL
        seen = gaussian_filter1d(shape, sigma, mode="mirror")
        return (seen - seen[-1]) / (seen[0] - seen[-1])


def random_spine(
    rng: np.random.Generator,
    start: np.ndarray,
    length: float,
    *,
    heading: float | None = None,
    bend: float = 0.01,
    wiggle: float = 0.0,
) -> np.ndarray:
    """Return points one pixel apart along a random curve that begins at ``start``.

    ``bend`` is the typical steady curvature in radians a pixel, and ``wiggle`` the typical swing
    of the heading, in radians, over some 20 pixels.
    """
    count = max(round(length), 2)
    swing = 4.2 * gaussian_filter1d(rng.standard_normal(count + 40), 5.0)[20:-20]
    heading = rng.uniform(0, 2 * np.pi) if heading is None else heading
    first, last = rng.normal(0, bend, 2)
    drift = np.linspace(first, last, count).cumsum()
    angle = heading + drift + wiggle * swing
    steps = np.column_stack([np.sin(angle), np.cos(angle)])
    return start + np.vstack([[0, 0], steps.cumsum(axis=0)])


@numba.njit(cache=True, nogil=True, fastmath=True)
def _draw(
    excess: np.ndarray,
    inside: np.ndarray,
    spine: np.ndarray,
    contrast: np.ndarray,
    profile: np.ndarray,
    label: int,
) -> None:
    reach = (len(profile) - 1) / STEPS_PER_PIXEL
    y0, x0 = max(int(spine[:, 0].min() - reach), 0), max(int(spine[:, 1].min() - reach), 0)
    y1 = min(int(spine[:, 0].max() + reach) + 1, excess.shape[0])
    x1 = min(int(spine[:, 1].max() + reach) + 1, excess.shape[1])
    if y1 <= y0 or x1 <= x0:
        return
    nearest = np.full((y1 - y0, x1 - x0), reach**2)
    crest = np.zeros((y1 - y0, x1 - x0))
    for k in range(len(spine) - 1):
        ay, ax = spine[k]
        dy, dx = spine[k + 1, 0] - ay, spine[k + 1, 1] - ax
        for y in range(max(int(ay - reach), y0), min(int(ay + reach) + 2, y1)):
            for x in range(max(int(ax - reach), x0), min(int(ax + reach) + 2, x1)):
                along = min(max((y - ay) * dy + (x - ax) * dx, 0.0), 1.0)
                square = (y - ay - along * dy) ** 2 + (x - ax - along * dx) ** 2
                if square < nearest[y - y0, x - x0]:
                    nearest[y - y0, x - x0] = square
                    crest[y - y0, x - x0] = contrast[k] + along * (contrast[k + 1] - contrast[k])
    for y in range(y0, y1):
        for x in range(x0, x1):
            step = np.sqrt(nearest[y - y0, x - x0]) * STEPS_PER_PIXEL
            k = min(int(step), len(profile) - 2)
            level = profile[k] + (step - k) * (profile[k + 1] - profile[k])
            excess[y, x] += level * crest[y - y0, x - x0]
            if level >= 0.5 and crest[y - y0, x - x0] >= 0:
                inside[y, x] = label


def draw(filaments: list[Filament], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the summed contrast of ``filaments``, and their numbers (from 1) within half maximum.

    Dark lanes, which have a negative contrast, are not numbered.
    """
    excess, inside = np.zeros(shape), np.zeros(shape, np.int32)
    for label, item in enumerate(filaments, start=1):
        _draw(excess, inside, item.spine, item.contrast, item.observed_profile(), label)
    return excess, inside
