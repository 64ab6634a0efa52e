"""The patch-averaged min-max map of Berthelot et al. (2024), in closed form."""

from functools import partial

import numpy as np

from ..errors import InputError
from ..maps import SkyMap, as_map
from ..tiling import Tile
from .filters import over_windows


def normalize(sky: SkyMap, *, patch: int = 32, tile_size: int = 512) -> SkyMap:
    """Return each pixel's ``(x - min) / (max - min)``, averaged over all patches that hold it.

    Patches are ``patch`` pixels square and lie wholly on the map, which may wrap in longitude.
    Blanks stay blank and are left out of each minimum and maximum. Flat patches do not count; a
    pixel that has no others is 0.
    """
    if patch < 2:
        raise InputError(f"patch={patch} must be 2 pixels or more.")
    sky = as_map(sky)
    sky.require_values()
    size = (min(patch, sky.shape[0]), min(patch, sky.shape[1]))
    pieces = sky.tiles(tile_size, halo=patch - 1)
    data = sky.assemble(
        partial(_normalize_tile, sky, size), pieces, np.float32, label="normalising"
    )
    return sky.derived(data, f"min-max normalised in {patch}-pixel patches")


def _normalize_tile(sky: SkyMap, size: tuple[int, int], tile: Tile) -> np.ndarray:
    block = sky.block(tile.outer)
    low = over_windows(np.fmin, block, size).astype(np.float64)
    span = over_windows(np.fmax, block, size) - low
    usable = span > 0
    weight = np.divide(1, span, out=np.zeros_like(span), where=usable)

    def total(per_patch: np.ndarray) -> np.ndarray:
        padded = np.pad(per_patch, [(side - 1, side - 1) for side in size])
        covering = tuple(
            slice(p.start, p.stop + n - 1) for p, n in zip(tile.inner, size, strict=True)
        )
        return over_windows(np.add, padded[covering], size)

    # The sum of (x - min) / range over patches is x * sum(1 / range) - sum(min / range).
    summed = block[tile.inner] * total(weight) - total(np.where(usable, low * weight, 0))
    return np.clip(summed / np.maximum(total(usable.astype(np.float32)), 1), 0, 1)
