"""Telling from its pixels how far a map with no known beam is oversampled."""

import numpy as np

from ..maps import SkyMap
from ..spikes import blank_spikes

#: Doubling the lag multiplies second differences by 4 where a map is smooth, and by 1 in white
#: noise. Hi-GAL maps have this ratio at a lag of 2 pixels.
RATIO = 2.45
LAGS = np.array([2, 3, 4, 6, 8, 12])
_BLOCK, _BLOCKS, _SMALLEST = 768, 5, 64


def oversampling(sky: SkyMap) -> float:
    """Return how many times finer than Hi-GAL the map is sampled, in half steps up to 6."""
    lags = LAGS[min(sky.shape) * 2 / LAGS >= _SMALLEST]
    pieces = sky.tiles(_BLOCK)
    chosen = np.unique(np.linspace(0, len(pieces) - 1, _BLOCKS).round().astype(int))
    sums = np.zeros((2, len(lags), 3))
    for block in (blank_spikes(sky.block(pieces[k].core)) for k in chosen):
        for lines in (block[:, ::6], block.T[:, ::6]):
            for k, lag in enumerate(lags):
                sums[:, k] += [_second_differences(lines, lag), _second_differences(lines, 2 * lag)]
    with np.errstate(divide="ignore", invalid="ignore"):
        means = sums[..., :2] / sums[..., 2:]
        # The plain mean follows bright narrow structure, and the mean root the faint majority.
        ratios = np.nan_to_num((means[1] / means[0]) ** [1, 2]).min(axis=1, initial=4)
    smooth = int(np.cumprod(ratios >= RATIO).sum())
    if smooth == 0:
        return 1.0
    around = slice(smooth - 1, smooth + 1)
    lag = float(np.interp(-RATIO, -ratios[around], lags[around]))
    return round(lag) / 2 if lag >= 3 else 1.0


def _second_differences(lines: np.ndarray, lag: int) -> tuple[float, float, int]:
    """Return their summed size, their summed root and their number."""
    sizes = np.abs(lines[2 * lag :] + lines[: -2 * lag] - 2 * lines[lag:-lag])
    sizes = sizes[np.isfinite(sizes)]
    return sizes.sum(), np.sqrt(sizes).sum(), sizes.size
