"""A bank of rotating discs, and the evidence that one of them lies in a cut-out.

The discs are drawn in the cells of a pyramid level, so one bank serves galaxies of every size and
line width. They are not smoothed by the beam: in noise whose autocorrelation is the beam, the
matched filter is the galaxy itself.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np

from .noise import Correlation

_DEPTH, _RADIUS, _SHIFT = 5, 4, 2
#: The half sides of the cut-outs that `fit_discs` takes.
REACH = (_DEPTH + _SHIFT, _RADIUS + _SHIFT, _RADIUS + _SHIFT)
_HALF_WIDTHS = (0.7, 1.6, 2.4, 3.3, 4.4)
#: Each radius, with its axis ratios and its number of position angles.
_SIZES = ((0.0, (1.0,), 4), (1.4, (0.6,), 6), (2.5, (0.35, 0.8), 8), (3.8, (0.35, 0.8), 12))


def _ball(reach: int, dimensions: int, square: int) -> np.ndarray:
    steps = np.array(list(itertools.product(range(-reach, reach + 1), repeat=dimensions)))
    return steps[(steps**2).sum(axis=1) <= square]


_CHANNELS = np.arange(-_DEPTH, _DEPTH + 1)[:, None]
_PIXELS, _SHIFTS = _ball(_RADIUS, 2, 18), _ball(_SHIFT, 3, 5)
_CELLS = np.array([(*z, *pixel) for z in _CHANNELS for pixel in _PIXELS])
_TAKEN = np.ravel_multi_index(
    tuple(np.moveaxis(_SHIFTS[:, None] + _CELLS + REACH, -1, 0)), 2 * np.array(REACH) + 1
)


class _Bank(NamedTuple):
    discs: np.ndarray  # (discs, channels, pixels), each with a sum of 1
    families: np.ndarray  # (discs, families): the mean over discs of one radius and width
    covariances: np.ndarray  # (discs, 9)


def _disc(radius: float, ratio: float, turn: float, half_width: float) -> np.ndarray:
    """Draw a disc from rings of clouds. ``turn`` is its position angle in whole turns."""
    r, azimuth = (np.arange(8)[:, None] + 0.5) / 8, np.arange(24) * np.pi / 12
    weights = r * np.exp(-0.5 * ((r - 0.3) / 0.36) ** 2) * np.ones_like(azimuth)
    sky = radius * r * (np.cos(azimuth) + 1j * ratio * np.sin(azimuth)) * np.exp(2j * np.pi * turn)
    if not radius:  # A point has no angle; its variants sample places between the pixels.
        sky = sky + (0, 0.5, 0.5j, 0.5 + 0.5j)[round(4 * turn)]
    speeds = half_width * np.tanh(r / 0.2) * np.cos(azimuth)
    spectra = np.exp(-0.5 * ((_CHANNELS - speeds.ravel()) / 0.6) ** 2)
    images = np.exp(-0.5 * (abs(_PIXELS @ [1j, 1] - sky.reshape(-1, 1)) / 0.4) ** 2)
    disc = spectra * weights.ravel() @ images
    return disc / disc.sum()


@cache
def _bank() -> _Bank:
    discs, family = [], []
    for number, ((radius, ratios, angles), half_width) in enumerate(
        itertools.product(_SIZES, _HALF_WIDTHS)
    ):
        for ratio, angle in itertools.product(ratios, range(angles)):
            discs.append(_disc(radius, ratio, angle / angles, half_width))
            family.append(number)
    members = np.equal.outer(family, np.unique(family))
    squares = (_CELLS[:, :, None] * _CELLS[:, None]).reshape(-1, 9)
    moments = np.reshape(discs, (len(discs), -1)) @ squares
    return _Bank(np.array(discs), (members / members.sum(axis=0)).astype(np.float32), moments)


def matched_filters(correlation: Correlation) -> np.ndarray:
    """Return (cells, discs) weights that turn a cut-out with this noise into S/N."""
    discs = _bank().discs
    spread = correlation.between(_CHANNELS) @ discs @ correlation.between(_PIXELS)
    scaled = discs / np.sqrt((spread * discs).sum(axis=(1, 2), keepdims=True))
    return np.ascontiguousarray(scaled.reshape(len(discs), -1).T, np.float32)


class Fit(NamedTuple):
    """What the bank says of n cut-outs. Places are in cells from a cut-out's middle."""

    snr: np.ndarray  # (n,): of the best disc
    evidence: np.ndarray  # (n, families): the log of the mean likelihood ratio, less snr² / 2
    centre: np.ndarray  # (n, 3): the posterior mean of the emission
    covariance: np.ndarray  # (n, 3, 3): and its spread


def fit_discs(cutouts: np.ndarray, filters: np.ndarray) -> Fit:
    """Try every disc at every small shift in each cut-out."""
    bank, count = _bank(), len(cutouts)
    snr = np.empty(count, np.float32)
    by_disc = np.empty((count, len(bank.discs)), np.float32)
    by_shift = np.empty((count, len(_SHIFTS)), np.float32)
    for first in range(0, count, 8):
        part = slice(first, first + 8)
        shifted = cutouts[part].reshape(-1, cutouts[0].size).take(_TAKEN, axis=1)
        scores = (shifted.reshape(-1, len(filters)) @ filters).reshape(*shifted.shape[:2], -1)
        best = scores.max(axis=(1, 2), keepdims=True)
        snr[part] = best.ravel()
        # No real galaxy fits a disc well enough for differences at high S/N to mean much.
        scores *= 1 / np.maximum(best / 8, 1)
        best = np.clip(best, 0, 8)
        np.square(np.maximum(scores, 0, out=scores), out=scores)
        likelihood = np.exp(0.5 * (scores - best**2), out=scores)
        by_disc[part], by_shift[part] = likelihood.mean(axis=1), likelihood @ bank.families.sum(1)
    evidence = np.log(by_disc @ bank.families)
    by_disc *= bank.families.sum(axis=1)
    by_disc, by_shift = (odds / odds.sum(axis=1, keepdims=True) for odds in (by_disc, by_shift))
    centre = by_shift @ _SHIFTS
    apart = _SHIFTS - centre[:, None]
    covariance = np.einsum("ns,nsi,nsj->nij", by_shift, apart, apart)
    return Fit(snr, evidence, centre, covariance + (by_disc @ bank.covariances).reshape(-1, 3, 3))
