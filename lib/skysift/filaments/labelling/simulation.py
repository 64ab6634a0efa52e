"""A small simulated survey: overlapping tiles, and a catalogue that misses the faint filaments."""

import numpy as np

from ..simulation import SimulatedMap, simulate
from .data import BACKGROUND, FILAMENT, TrainingData
from .folds import balanced_folds

SHAPE = (256, 1280)
#: The simulated catalogue holds the filaments of at least this mean contrast.
CATALOGUE_CONTRAST = 0.15


def simulate_training_data(
    shape: tuple[int, int] = SHAPE, *, k: int = 5, seed: int = 0
) -> TrainingData:
    """Return a simulated strip of the plane, labelled and dealt into ``k`` folds."""
    plane = simulate(shape, seed=seed)
    values, catalogue = plane.sky.data, _catalogue(plane) & np.isfinite(plane.sky.data)
    level = np.nanquantile(values, catalogue.mean() * 55 / 45)
    labels = np.where(catalogue, FILAMENT, BACKGROUND * (values < level)).astype(np.uint8)
    classes = plane.sky.derived(labels, "simulated classes")
    return TrainingData(plane.sky, classes, balanced_folds(classes, k=k, seed=seed))


def _catalogue(plane: SimulatedMap) -> np.ndarray:
    listed = [item.contrast.mean() >= CATALOGUE_CONTRAST for item in plane.filaments]
    return np.array([False, *listed])[plane.ids.data]
