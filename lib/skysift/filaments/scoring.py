"""Scoring detectors and measurements on filaments injected into a map."""

from collections.abc import Sequence

import numpy as np

from .cataloguing import Catalog
from .shapes import Filament

RECOVERED_SHARE = 0.7


def on_spine(image: np.ndarray, filament: Filament) -> np.ndarray:
    """Return the pixels of ``image`` under a filament's spine."""
    return image[*filament.spine.round().astype(int).T]


def recovered(mask: np.ndarray, filaments: Sequence[Filament]) -> np.ndarray:
    """Return whether 70% or more of each filament's spine is flagged."""
    return np.array([on_spine(mask, item).mean() >= RECOVERED_SHARE for item in filaments])


def half_recovery(contrasts: Sequence[float], shares: Sequence[float]) -> float:
    """Return the contrast at which the share recovered first passes one half, or NaN."""
    for k in range(1, len(shares)):
        if shares[k - 1] < 0.5 <= shares[k]:
            return float(np.interp(0.5, shares[k - 1 : k + 1], contrasts[k - 1 : k + 1]))
    return float("nan")


def match(found: Catalog, filaments: Sequence[Filament]) -> np.ndarray:
    """Return the row that holds most of each filament's spine, or -1."""
    ids = np.asarray(found.ids.data)
    counts = (np.bincount(on_spine(ids, item), minlength=2)[1:] for item in filaments)
    return np.array([count.argmax() if count.any() else -1 for count in counts])
