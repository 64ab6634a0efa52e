"""The Hessian method of Schisano et al. (2014, 2020), which made the paper's labels."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.special import expit

from ..maps import SkyMap
from .filters import gaussian_taps, local_mean
from .models import Window
from .sampling import model_pixel

CUT = 2.5
WINDOW = 61
CLIP = 2.5
CLIP_ROUNDS = 3


def lowest_curvature(block: np.ndarray) -> np.ndarray:
    """Return the Hessian's lowest eigenvalue after smoothing by a Gaussian of sigma 1 pixel.

    Beside a blank or the block's edge it is NaN.
    """
    valid = np.isfinite(block)
    smooth = np.where(valid, local_mean(block, valid, gaussian_taps(1.0, 4)), np.nan)
    smooth = np.pad(smooth, 1, constant_values=np.nan)
    centre = smooth[1:-1, 1:-1]
    xx = smooth[1:-1, 2:] + smooth[1:-1, :-2] - 2 * centre
    yy = smooth[2:, 1:-1] + smooth[:-2, 1:-1] - 2 * centre
    xy = (smooth[2:, 2:] + smooth[:-2, :-2] - smooth[2:, :-2] - smooth[:-2, 2:]) / 4
    return (xx + yy) / 2 - np.sqrt(((xx - yy) / 2) ** 2 + xy**2)


def clipped_spread(values: np.ndarray) -> np.ndarray:
    """Return the standard deviation in a `WINDOW`-pixel box, clipped at `CLIP` sigma."""
    taps = np.ones(WINDOW)
    valid = np.isfinite(values)
    # Starting from the mean absolute value takes fewer rounds than from the plain deviation.
    mean, spread = np.zeros(()), 1.25 * local_mean(np.abs(values), valid, taps)
    for _ in range(CLIP_ROUNDS):
        keep = valid & (np.abs(values - mean) <= CLIP * spread)
        mean = local_mean(values, keep, taps)
        spread = np.sqrt(np.maximum(local_mean(values**2, keep, taps) - mean**2, 0))
    return spread


class HessianDetector:
    """Flags pixels whose lowest eigenvalue is below ``-CUT`` times its local spread."""

    name = "hessian"
    device = "cpu"
    min_area = 40
    reach = 6 + (CLIP_ROUNDS + 1) * (WINDOW // 2)
    alignment = 1
    model_pixel = staticmethod(model_pixel)

    def __call__(self, block: np.ndarray, rounding: float, window: Window) -> np.ndarray:
        """Return a score from 0 to 1 that passes 0.5 at the cut. It is not a probability."""
        curvature = lowest_curvature(block)
        spread = np.maximum(clipped_spread(curvature), 4 * rounding * np.abs(block) + 1e-300)
        return expit(np.nan_to_num(-curvature / spread) - CUT).astype(np.float32)

    def facts(self, sky: SkyMap) -> dict[str, str]:
        """It treats all maps alike."""
        return {}

    def shared_by(self, workers: int) -> AbstractContextManager[None]:
        """Each call uses one thread, so there is nothing to divide."""
        return nullcontext()
