"""Which fold is held out at each place, kept with a model so that it holds on other maps too."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from numpy.typing import ArrayLike

from ...errors import InputError
from ...maps import SkyMap, centre_reference
from ..labelling import AREA


@dataclass(frozen=True, eq=False)
class HeldOutAreas:
    """The ``folds`` of the `AREA`-pixel squares of a training map, and that map's ``grid``."""

    folds: np.ndarray
    grid: SkyMap

    @classmethod
    def from_map(cls, folds: SkyMap) -> Self:
        """Return the areas of a map of fold numbers."""
        height, width = folds.unique_shape
        rows = []
        for y in range(0, height, AREA):
            strip = np.nan_to_num(folds.data[y : y + AREA, :width])
            rows.append(strip[0, ::AREA].astype(np.uint8))
            if not (rows[-1].all() and (strip == rows[-1].repeat(AREA)[:width]).all()):
                raise InputError(
                    f"The folds must number each {AREA}-pixel area from 1, as notebook 01 does."
                )
        return cls(np.array(rows), _empty(folds.shape, folds.wcs))

    def merged(self) -> Self:
        """Return the same map as one fold, for a single network that learned from all of it."""
        return replace(self, folds=np.ones_like(self.folds))

    def to_card(self) -> dict[str, Any]:
        """Return the areas as JSON values; each row of folds is a string of hexadecimal bytes."""
        wcs = self.grid.wcs
        return {
            "shape": list(self.grid.shape),
            "wcs": None if wcs is None else dict(wcs.to_header(relax=True)),
            "folds": [row.tobytes().hex() for row in self.folds],
        }

    @classmethod
    def from_card(cls, card: dict[str, Any]) -> Self:
        """Undo `to_card`."""
        folds = np.array([list(bytes.fromhex(row)) for row in card["folds"]], np.uint8)
        grid = _empty(tuple(card["shape"]), card["wcs"] and WCS(fits.Header(card["wcs"])))
        if folds.shape != tuple(-(-side // AREA) for side in grid.unique_shape):
            raise ValueError("its folds do not cover the map that it was trained on")
        return cls(folds, grid)

    def at(self, sky: SkyMap, y: ArrayLike, x: ArrayLike) -> np.ndarray:
        """Return the fold held out at these pixels of ``sky``, and 0 off the training map.

        If either map lacks coordinates, they are taken for the same if their shapes are.
        """
        y, x = np.broadcast_arrays(y, x)
        if sky.wcs is None or self.grid.wcs is None:
            if sky.shape != self.grid.shape:
                return np.zeros(y.shape, np.uint8)
        else:
            x, y = self.grid.world_to_pixel(sky.pixel_to_world(x, y))
        y, x = (np.floor(np.nan_to_num(at, nan=-1) + 0.5).astype(int) for at in (y, x))
        height, width = self.grid.unique_shape
        x = x % width if self.grid.period else x
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        return self.folds[y * inside // AREA, x * inside // AREA] * inside


def _empty(shape: tuple[int, ...], wcs: WCS | None) -> SkyMap:
    if wcs is not None:
        wcs = wcs.deepcopy()
        centre_reference(wcs, shape[1])
    return SkyMap(np.broadcast_to(np.float32(0), shape), wcs)
