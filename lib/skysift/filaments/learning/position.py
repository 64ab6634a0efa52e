"""The position code of the PE-UNets, from a map's WCS."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from astropy.coordinates import SkyCoord
from numpy.typing import ArrayLike

from ...errors import InputError
from ...maps import SkyMap


@dataclass(frozen=True)
class PositionCode:
    """``|l - 180°|`` and ``|b|``, each scaled from 0 to 1 between ``low`` and ``high`` degrees.

    The code is symmetric about the Galactic centre and the plane, and has no jump at ``l = 0``.
    """

    low: tuple[float, float]
    high: tuple[float, float]

    @classmethod
    def spanning(cls, sky: SkyMap) -> Self:
        """Return the code that runs from 0 to 1 over ``sky``."""
        height, width = sky.unique_shape
        y, x = np.meshgrid(np.linspace(0, height - 1, 129), np.linspace(0, width - 1, 513))
        angles = _angles(sky, y, x).reshape(-1, 2)
        low, high = np.nanmin(angles, axis=0), np.nanmax(angles, axis=0)
        return cls(tuple(low.tolist()), tuple(high.tolist()))

    def at(self, sky: SkyMap, y: ArrayLike, x: ArrayLike) -> np.ndarray:
        """Return the codes of these pixels, shaped ``(..., 2)``. They stop at 0 and 1."""
        return self._unbounded(sky, y, x).clip(0, 1).astype(np.float32)

    def share_beyond(self, sky: SkyMap, y: ArrayLike, x: ArrayLike) -> float:
        """Return the share of these pixels that lie over 2% of its range outside the code."""
        return float((abs(self._unbounded(sky, y, x) - 0.5) > 0.52).any(axis=-1).mean())

    def _unbounded(self, sky: SkyMap, y: ArrayLike, x: ArrayLike) -> np.ndarray:
        span = np.maximum(np.subtract(self.high, self.low), 1e-9)
        return np.nan_to_num((_angles(sky, y, x) - self.low) / span)


def require_galactic(sky: SkyMap) -> None:
    """Raise unless the map's pixels have Galactic positions."""
    if sky.wcs is None or not isinstance(sky.pixel_to_world(0, 0), SkyCoord):
        raise InputError(
            "A position model needs sky coordinates, and this map has none; give "
            "read_map(wcs=...), or use a model without position, such as 'unet'."
        )


def _angles(sky: SkyMap, y: ArrayLike, x: ArrayLike) -> np.ndarray:
    require_galactic(sky)
    place = sky.pixel_to_world(np.asarray(x), np.asarray(y)).galactic
    return np.abs(np.stack([place.l.deg - 180, place.b.deg], axis=-1))
