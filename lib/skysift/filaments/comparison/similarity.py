"""Structural similarity (Wang et al. 2004) between a normalised map and a mask."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from skimage.metrics import structural_similarity


class Window(NamedTuple):
    """The pixels over which local means and covariances are taken."""

    name: str
    radius: int
    options: dict[str, Any]


GAUSSIAN = Window(
    "gaussian 1.5", 5, {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
)
BLOCK = Window("block 7", 3, {"win_size": 7})
WIDE_BLOCK = Window("block 33", 16, {"win_size": 33})


def local_similarity(image: np.ndarray, mask: np.ndarray, window: Window = BLOCK) -> np.ndarray:
    """Return scikit-image's SSIM at each pixel, for an image from 0 to 1.

    It is NaN where the window holds a blank or leaves the image.
    """
    side, valid = 2 * window.radius + 1, np.isfinite(image)
    if min(image.shape) < side:
        return np.full(image.shape, np.nan)
    pair = np.where(valid, image, 0).astype(float), mask.astype(float)
    local = structural_similarity(*pair, data_range=1, full=True, **window.options)[1]
    if valid.all():
        local[: window.radius] = local[-window.radius :] = np.nan
        local[:, : window.radius] = local[:, -window.radius :] = np.nan
    else:
        local[~ndimage.minimum_filter(valid, side, mode="constant")] = np.nan
    return local
