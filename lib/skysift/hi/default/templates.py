"""Banks of rotating discs, and the evidence that one of them lies in a cut-out.

The discs are drawn in the cells of a pyramid level, so one bank serves galaxies of every size and
line width. They are not smoothed by the beam: in noise whose autocorrelation is the beam, the
matched filter is the galaxy itself.
"""

import itertools
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .noise import Correlation

_RADIUS, _SHIFT = 4, 2
#: Each radius, with its axis ratios and its number of position angles.
_SIZES = ((0.0, (1.0,), 4), (1.4, (0.6,), 6), (2.5, (0.35, 0.8), 8), (3.8, (0.35, 0.8), 12))


def _ball(reach: int, dimensions: int, square: int) -> np.ndarray:
    steps = np.array(list(itertools.product(range(-reach, reach + 1), repeat=dimensions)))
    return steps[(steps**2).sum(axis=1) <= square]


_PIXELS, _SHIFTS = _ball(_RADIUS, 2, 18), _ball(_SHIFT, 3, 5)


class Fit(NamedTuple):
    """What a bank says of n cut-outs. Places are in cells from a cut-out's middle."""

    snr: np.ndarray  # (n,): of the best disc
    evidence: np.ndarray  # (n, families): the log of the mean likelihood ratio, less snr² / 2
    centre: np.ndarray  # (n, 3): the posterior mean of the emission
    covariance: np.ndarray  # (n, 3, 3): and its spread

    @property
    def total(self) -> np.ndarray:
        """The evidence of all families together."""
        return np.log(np.exp(self.evidence).mean(axis=1))

    @property
    def overall(self) -> np.ndarray:
        """The S/N that a single filter would need to give as much evidence."""
        return np.sqrt(np.maximum(self.snr**2 + 2 * self.total, 0))


class Bank:
    """Discs of every size and angle, in a family for each radius and half width of the line.

    Attributes
    ----------
    reach : tuple of int
        The half sides of the cut-outs that `fit` takes.
    taken : numpy.ndarray
        (shifts, cells): the flat places in a cut-out that a disc covers at each shift.
    """

    def __init__(self, half_widths: tuple[float, ...]) -> None:
        depth = round(max(half_widths)) + 1
        self._families = list(itertools.product(_SIZES, half_widths))
        self._channels = np.arange(-depth, depth + 1)[:, None]
        self._cells = np.array([(*z, *pixel) for z in self._channels for pixel in _PIXELS])
        self.reach = (depth + _SHIFT, _RADIUS + _SHIFT, _RADIUS + _SHIFT)
        places = np.moveaxis(_SHIFTS[:, None] + self._cells + self.reach, -1, 0)
        self.taken = np.ravel_multi_index(tuple(places), 2 * np.array(self.reach) + 1)

    def _disc(self, radius: float, ratio: float, turn: float, half_width: float) -> np.ndarray:
        """Draw a disc from rings of clouds. ``turn`` is its position angle in whole turns."""
        r, azimuth = (np.arange(8)[:, None] + 0.5) / 8, np.arange(24) * np.pi / 12
        weights = r * np.exp(-0.5 * ((r - 0.3) / 0.36) ** 2) * np.ones_like(azimuth)
        sky = radius * r * (np.cos(azimuth) + 1j * ratio * np.sin(azimuth))
        sky *= np.exp(2j * np.pi * turn)
        if not radius:  # A point has no angle; its variants sample places between the pixels.
            sky = sky + (0, 0.5, 0.5j, 0.5 + 0.5j)[round(4 * turn)]
        speeds = half_width * np.tanh(r / 0.2) * np.cos(azimuth)
        spectra = np.exp(-0.5 * ((self._channels - speeds.ravel()) / 0.6) ** 2)
        images = np.exp(-0.5 * (abs(_PIXELS @ [1j, 1] - sky.reshape(-1, 1)) / 0.4) ** 2)
        disc = spectra * weights.ravel() @ images
        return disc / disc.sum()

    @cached_property
    def _drawn(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The discs, each one's share in each family, and its (9,) second moments."""
        discs, family = [], []
        for number, ((radius, ratios, angles), half_width) in enumerate(self._families):
            for ratio, angle in itertools.product(ratios, range(angles)):
                discs.append(self._disc(radius, ratio, angle / angles, half_width))
                family.append(number)
        members = np.equal.outer(family, np.unique(family))
        squares = (self._cells[:, :, None] * self._cells[:, None]).reshape(-1, 9)
        moments = np.reshape(discs, (len(discs), -1)) @ squares
        return (
            np.array(discs, np.float32),
            (members / members.sum(axis=0)).astype(np.float32),
            moments,
        )

    def filters(self, correlation: Correlation) -> np.ndarray:
        """Return (cells, discs) weights that turn a cut-out with this noise into S/N."""
        discs = self._drawn[0]
        along, across = (correlation.between(at).astype("f4") for at in (self._channels, _PIXELS))
        spread = along @ np.tensordot(discs, across, 1)
        scaled = discs / np.sqrt((spread * discs).sum(axis=(1, 2), keepdims=True))
        return np.ascontiguousarray(scaled.reshape(len(discs), -1).T, np.float32)

    def fit(self, cutouts: np.ndarray, filters: np.ndarray) -> Fit:
        """Try every disc at every small shift in each cut-out."""
        (discs, families, moments), count = self._drawn, len(cutouts)
        snr = np.empty(count, np.float32)
        by_disc = np.empty((count, len(discs)), np.float32)
        by_shift = np.empty((count, len(_SHIFTS)), np.float32)
        for first in range(0, count, 8):
            part = slice(first, first + 8)
            shifted = cutouts[part].reshape(-1, cutouts[0].size).take(self.taken, axis=1)
            scores = (shifted.reshape(-1, len(filters)) @ filters).reshape(*shifted.shape[:2], -1)
            best = scores.max(axis=(1, 2), keepdims=True)
            snr[part] = best.ravel()
            # No real galaxy fits a disc well enough for differences at high S/N to mean much.
            scores *= 1 / np.maximum(best / 8, 1)
            best = np.clip(best, 0, 8)
            np.square(np.maximum(scores, 0, out=scores), out=scores)
            likelihood = np.exp(0.5 * (scores - best**2), out=scores)
            by_disc[part], by_shift[part] = likelihood.mean(axis=1), likelihood @ families.sum(1)
        evidence = np.log(by_disc @ families)
        by_disc *= families.sum(axis=1)
        by_disc, by_shift = (odds / odds.sum(axis=1, keepdims=True) for odds in (by_disc, by_shift))
        centre = by_shift @ _SHIFTS
        apart = _SHIFTS - centre[:, None]
        covariance = np.einsum("ns,nsi,nsj->nij", by_shift, apart, apart)
        return Fit(snr, evidence, centre, covariance + (by_disc @ moments).reshape(-1, 3, 3))


#: For a candidate's own level, and for the level with twice its channels, which resolves the horns.
COARSE = Bank((0.7, 1.6, 2.4, 3.3, 4.4))
FINE = Bank((2.4, 3.3, 4.4, 5.5, 6.6, 7.7, 8.8, 9.9))
