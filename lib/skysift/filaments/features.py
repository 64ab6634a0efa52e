"""What a dense network sees of a map: local detail in units of the local spread."""

from dataclasses import dataclass

import numpy as np

from .filters import gaussian_taps, local_mean


@dataclass(frozen=True)
class Preprocessing:
    """The scales, in pixels, that a model was trained with. They are stored with its weights."""

    fine_sigma: float = 2.0
    coarse_sigma: float = 7.0
    spread_sigma: float = 10.0

    @property
    def reach(self) -> int:
        """How far, in pixels, a feature depends on the map."""
        spread = _radius(self.fine_sigma) + _radius(self.spread_sigma)
        return max(spread, _radius(self.coarse_sigma))

    def __call__(self, block: np.ndarray, rounding: float = 1e-7) -> np.ndarray:
        """Return fine detail, coarse detail and validity, shaped ``(y, x, 3)``.

        The result does not change when the float64 ``block`` is scaled or offset. ``rounding`` is
        the relative precision of the stored pixels: detail below it is not amplified.
        """
        valid = np.isfinite(block)
        fine = local_mean(block, valid, _taps(self.fine_sigma))
        coarse = local_mean(block, valid, _taps(self.coarse_sigma))
        detail = np.where(valid, block - fine, 0)
        # The mean of a square root is barely raised by a bright source, yet never falls to zero
        # beside a noiseless filament as a median would.
        root = np.sqrt(np.abs(detail)).astype(np.float32)
        taps = _taps(self.spread_sigma)
        spread = local_mean(root, valid, taps).astype(np.float64) ** 2
        spread = np.maximum(spread, 4 * rounding * np.abs(fine) + 1e-300)
        features = np.empty((*block.shape, 3), np.float32)
        features[..., 0] = 2 * np.arcsinh((detail / (4 * spread)).astype(np.float32))
        band = np.where(valid, fine - coarse, 0)
        features[..., 1] = 2 * np.arcsinh((band / (10 * spread)).astype(np.float32))
        features[..., 2] = valid
        return features


def _radius(sigma: float) -> int:
    return round(2.5 * sigma)


def _taps(sigma: float) -> np.ndarray:
    return gaussian_taps(sigma, _radius(sigma))
