"""Fitting a Gaussian on a sloping background to the cuts across one spine."""

import numpy as np

from .crests import cut_across, kernel, peak_offset
from .shapes import FWHM_PER_SIGMA

SAMPLES = 16  #: On each side of the spine.
MIN_REACH, MAX_REACH = 7.0, 60.0  #: How far the cuts go, in model pixels.
REACH_PER_FWHM = 1.75
SECTION = 7  #: Points, about two beams, in the shortest stretch that counts as independent.
#: What `fit_spine` returns. Widths are in pixels, and ``area`` is the integral across the spine.
RESULTS = ("fwhm", "fwhm_err", "excess", "excess_err", "area", "area_err", "crest")


@kernel
def _profile(cuts: np.ndarray, first: int, last: int, median: bool) -> np.ndarray:
    """Return the median or mean of a stretch of cuts, or NaN at radii that are mostly blank."""
    out, values = np.empty(len(cuts)), np.empty(last - first)
    for r in range(len(cuts)):
        count, total = 0, 0.0
        for k in range(first, last):
            if not np.isnan(cuts[r, k]):
                values[count] = cuts[r, k]
                count, total = count + 1, total + cuts[r, k]
        if 2 * count < len(values):
            out[r] = np.nan
        else:
            out[r] = np.median(values[:count]) if median else total / count
    return out


@kernel
def _project(profile: np.ndarray, sigma: float) -> tuple[float, float]:
    """Return the best amplitude for ``sigma`` (in samples), and the squares that it explains."""
    n = r1 = r2 = g1 = gr = g2 = p1 = pr = pg = 0.0
    for k in range(len(profile)):
        r, p = k - SAMPLES, profile[k]
        if not np.isnan(p):
            g = np.exp(-0.5 * (r / sigma) ** 2)
            n, r1, r2 = n + 1, r1 + r, r2 + r * r
            g1, gr, g2 = g1 + g, gr + g * r, g2 + g * g
            p1, pr, pg = p1 + p, pr + p * r, pg + p * g
    if n <= SAMPLES:
        return np.nan, 0.0
    # Remove the mean and the slope from both the Gaussian and the profile.
    r2, gr, pr = r2 - r1 * r1 / n, gr - g1 * r1 / n, pr - p1 * r1 / n
    g2, pg = g2 - g1 * g1 / n - gr * gr / r2, pg - p1 * g1 / n - pr * gr / r2
    return pg / g2, pg * abs(pg) / g2


@kernel
def _best_sigma(profile: np.ndarray) -> float:
    """Return the sigma, in samples, that fits best: by a coarse scan, then a parabola."""
    low, ratio = 0.8, 1.25
    scores = np.empty(13)
    best = 0
    for k in range(len(scores)):
        scores[k] = _project(profile, low * ratio**k)[1]
        best = k if scores[k] > scores[best] else best
    if not scores[best] > 0:
        return np.nan
    shift = 0.0
    if 0 < best < len(scores) - 1:
        shift = peak_offset(scores[best - 1], scores[best], scores[best + 1])
    return low * ratio ** (best + shift)


@kernel
def _error_of_mean(values: np.ndarray) -> float:
    return np.nanstd(values) / np.sqrt(np.isfinite(values).sum() - 1.0)


@kernel
def _zero_blanks(cuts: np.ndarray, level: float) -> None:
    """Set blanks to 0 if the samples beside them are, on average, under 0.6 of the crest."""
    total = count = 0.0
    for r in range(1, len(cuts) - 1):
        for k in range(cuts.shape[1]):
            if np.isfinite(cuts[r, k]) and np.isnan(cuts[r - 1, k] + cuts[r + 1, k]):
                total, count = total + abs(cuts[r, k]), count + 1
    if total < 0.6 * level * count:
        for r in range(len(cuts)):
            for k in range(cuts.shape[1]):
                cuts[r, k] = 0.0 if np.isnan(cuts[r, k]) else cuts[r, k]


@kernel
def _overshoot(cuts: np.ndarray, end: int, sigma: float, excess: float, fwhm: float) -> int:
    """Return how many points at the first or last ``end`` lie beyond the centre of its rounded tip.

    That centre is at most half the ``fwhm`` (in points) inside the half maximum.
    """
    count, outside = 0, 0
    while count < cuts.shape[1] // 4 and count - outside < fwhm / 2:
        k = end - count if end else count
        share = _project(_profile(cuts, k, k + 1, False), sigma)[0] / excess
        share = max(share, 1 + cuts[SAMPLES, k] / excess)  # Inside a junction no ridge shows.
        if not share < 0.85:
            break
        count += 1
        outside += share < 0.5 and outside == count - 1
    return count


@kernel
def fit_spine(
    block: np.ndarray, spine: np.ndarray, scale: float, clipped: bool, out: np.ndarray
) -> np.ndarray:
    """Fill ``out`` with `RESULTS` as far as they exist, and return the spine without overshoot.

    Width and excess are fitted to the median cut, which ignores clumps. The area is that of the
    mean cut, which includes them. Errors come from the scatter between stretches of the spine.
    With ``clipped``, blanks that the map falls towards count as 0, as in a masked moment map.
    """
    reach, done = MIN_REACH * scale, False
    for _ in range(6):
        step = reach / SAMPLES
        cuts = cut_across(block, spine, step, SAMPLES)
        level = _profile(cuts[SAMPLES : SAMPLES + 1], 0, len(spine), True)[0]
        if clipped:
            _zero_blanks(cuts, level)
        cuts -= level
        profile = _profile(cuts, 0, len(spine), True)
        sigma = _best_sigma(profile)
        wanted = REACH_PER_FWHM * FWHM_PER_SIGMA * sigma * step
        done = wanted < 1.15 * reach
        if done or np.isnan(sigma) or reach >= MAX_REACH * scale:
            break
        reach = min(wanted, 1.6 * reach, MAX_REACH * scale)
    out[6] = level
    if not done:
        return spine
    excess, points = _project(profile, sigma)[0], FWHM_PER_SIGMA * sigma * step / scale
    begin = _overshoot(cuts, 0, sigma, excess, points)
    size = len(spine) - begin - _overshoot(cuts, len(spine) - 1, sigma, excess, points)
    profile = _profile(cuts, begin, begin + size, True)
    sigma = _best_sigma(profile)
    count = min(max(size // SECTION, 1), 8)
    sigmas, excesses, means = np.empty(count), np.empty(count), np.empty(count)
    for k in range(count):
        first, last = begin + size * k // count, begin + size * (k + 1) // count
        mean = _profile(cuts, first, last, False)
        sigmas[k], means[k] = _best_sigma(mean), _project(mean, sigma)[0]
        excesses[k] = _project(_profile(cuts, first, last, True), sigma)[0]
    # Bilinear sampling adds a variance of 1/6 square pixel, which also lowers the peak.
    seen = sigma * step
    true = np.sqrt(max(seen**2 - 1 / 6, seen**2 / 4))
    excess = _project(profile, sigma)[0]
    out[0], out[1] = FWHM_PER_SIGMA * true, FWHM_PER_SIGMA * step * _error_of_mean(sigmas)
    out[2], out[3] = excess * seen / true, _error_of_mean(excesses) * seen / true
    area = np.sqrt(2 * np.pi) * seen
    out[4], out[5] = area * np.nanmean(means), area * _error_of_mean(means)
    if excess > 0:
        out[6] = level + profile[SAMPLES] + excess * (seen / true - 1)
    return spine[begin : begin + size]
