"""Finding a filament's line in each of its stretches, and following it along the spine."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

from ..crests import peak_offset
from ..filters import gaussian_taps
from ..shapes import FWHM_PER_SIGMA
from .roughness import MAD_TO_SIGMA

LINE_SNR = 4.0
#: A stretch's lesser lines count from this share of its strongest.
LESSER_LINE = 0.4
_SMOOTHING = (0.7, 1.5, 3.0, 6.0, 12.0)  # sigma, in channels
_AMPLE_SNR = 8.0


@dataclass(frozen=True)
class Lines:
    """One line a stretch, in channels. A stretch that has none has NaN.

    Attributes
    ----------
    channel, snr : ndarray
        Of the line on the chain, or else of the stretch's strongest.
    chained : ndarray of bool
        Whether the line is on the longest chain.
    fwhm : float
        The median width of the stretches' strongest lines.
    """

    channel: np.ndarray
    snr: np.ndarray
    chained: np.ndarray
    fwhm: float


def _spread(excess: np.ndarray, lag: int) -> np.ndarray:
    """Return the spread of each spectrum's second differences; 0 if there are none."""
    sizes = np.abs(excess[:, 2 * lag :] - 2 * excess[:, lag:-lag] + excess[:, : -2 * lag])
    medians = [np.median(row[row > 0]) if row.any() else 0.0 for row in sizes]
    return MAD_TO_SIGMA * np.array(medians)


def smooth_spectra(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the least smoothed spectra that show their lines well, their noise, and the sigma."""
    near, noise = _spread(excess, 1), _spread(excess, 2)
    known = noise > 0
    # Hanning smoothing and regridding correlate channels. The two lags fix a Gaussian model of it.
    ratio = np.median(near[known] / noise[known]) if known.any() else 1.0
    trials = np.linspace(0.8, 0, 41)[:, None] ** (np.arange(5) ** 2)
    at_one, at_two = (6 - 8 * trials[:, lag] + 2 * trials[:, 2 * lag] for lag in (1, 2))
    best = np.abs(at_one / at_two - ratio**2).argmin()
    correlation = np.concatenate([trials[best, :0:-1], trials[best]])
    noise = np.maximum(noise / np.sqrt(at_two[best]), 1e-6 * np.abs(excess).max() + 1e-300)
    # A stripe from a bad baseline is raised in every channel. Lines seldom reach the low quartile.
    baseline = np.quantile(excess, 0.25, axis=1) + noise / MAD_TO_SIGMA
    excess = excess - baseline.clip(0)[:, None]
    tried = []
    for sigma in _SMOOTHING:
        taps = gaussian_taps(sigma, round(3.5 * sigma))
        smooth = ndimage.correlate1d(excess, taps, mode="constant")
        level = noise * np.sqrt(taps @ ndimage.correlate1d(taps, correlation, mode="constant"))
        snr = np.median(smooth.max(axis=1) / level)
        tried.append((snr, smooth, level, sigma))
        if snr >= _AMPLE_SNR or 16 * sigma > excess.shape[1]:
            break
    return max(tried, key=lambda item: item[0])[1:]


def follow_line(excess: np.ndarray, searched: np.ndarray) -> Lines:
    """Find the longest chain of lines whose steps are no larger than the lines' FWHM.

    ``excess`` has one spectrum a stretch. Lines must peak in the ``searched`` channels.
    """
    smooth, noise, sigma = smooth_spectra(excess)
    peaks, widths = [], []
    for stretch, (spectrum, level) in enumerate(zip(smooth, noise, strict=True)):
        at = signal.find_peaks(spectrum, height=LINE_SNR * level)[0]
        if not len(at := at[searched[at]]):
            continue
        top = at[[spectrum[at].argmax()]]
        from_zero = spectrum[top], np.zeros_like(top), np.full_like(top, len(spectrum) - 1)
        widths.append(signal.peak_widths(spectrum, top, prominence_data=from_zero)[0][0])
        for k in at[spectrum[at] >= LESSER_LINE * spectrum[top]]:
            before, height, after = spectrum[k - 1 : k + 2]
            shift = peak_offset(before, height, after)
            peaks.append((stretch, k + shift, height / level, height / spectrum[top[0]]))
    channel, snr = np.full((2, len(excess)), np.nan)
    chained = np.zeros(len(excess), bool)
    if not peaks:
        return Lines(channel, snr, chained, np.nan)
    fwhm = float(np.sqrt(max(np.median(widths) ** 2 - (FWHM_PER_SIGMA * sigma) ** 2, 1)))
    owners, channels, ratios, heights = np.transpose(peaks)
    owners = owners.astype(int)
    chain = _longest_chain(owners, channels, heights, max(fwhm, 2))
    for chosen in (heights == 1, chain):
        channel[owners[chosen]], snr[owners[chosen]] = channels[chosen], ratios[chosen]
    chained[owners[chain]] = True
    return Lines(channel, snr, chained, fwhm)


def _longest_chain(
    owners: np.ndarray, channels: np.ndarray, heights: np.ndarray, step: float
) -> np.ndarray:
    """Return the peaks, at most one a stretch, that make the longest and strongest chain."""
    worth = 1 + heights
    totals, previous = worth.copy(), np.full(len(owners), -1)
    for k in range(len(owners)):
        moves = np.abs(channels[:k] - channels[k]) / step
        if len(allowed := np.flatnonzero((owners[:k] < owners[k]) & (moves <= 1))):
            gains = totals[allowed] - 0.5 * moves[allowed]
            previous[k] = allowed[gains.argmax()]
            totals[k] += gains.max()
    chain = [int(totals.argmax())]
    while previous[chain[-1]] >= 0:
        chain.append(int(previous[chain[-1]]))
    return np.array(chain)
