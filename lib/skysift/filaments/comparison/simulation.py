"""A simulated plane on which a patch cannot be labelled without knowing where it is."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ...errors import InputError
from ..labelling import (
    BACKGROUND,
    FILAMENT,
    UNKNOWN,
    TrainingData,
    balanced_folds,
    simulate_training_data,
)
from ..shapes import Filament, draw, random_spine
from ..simulation import inject, simulate
from ..skymodel import SkyRecipe

#: FWHM before the beam in pixels, and number per 10,000 pixels.
BROAD, NARROW = (7.0, 2.0), (1.0, 6.0)


def simulate_labelled(
    kind: str, shape: tuple[int, int], *, k: int = 5, seed: int = 0
) -> TrainingData:
    """Return the ordinary simulated ``"plane"`` of notebook 01, or the ``"position"`` control."""
    kinds = {"plane": simulate_training_data, "position": simulate_position_plane}
    if kind not in kinds:
        raise InputError(f"simulation={kind!r} must be 'plane' or 'position'.")
    return kinds[kind](shape, k=k, seed=seed)


def simulate_position_plane(
    shape: tuple[int, int] = (256, 1280), *, k: int = 5, seed: int = 0
) -> TrainingData:
    """Return a positive control for position encoding: the sky is alike everywhere, its labels not.

    Broad and narrow ridges lie all over the map. Broad ones are filaments. Narrow ones are
    filaments in the half at higher longitude, and labelled as background, as artefacts would be,
    in the other. Two pixels round each filament are unknown, and the rest is background.
    """
    recipe = SkyRecipe(filament_density=0, source_density=0, seams=0, blank_share=0)
    sky = simulate(shape, recipe=recipe, seed=seed).sky
    rng = np.random.default_rng([seed, 1])
    broad, narrow = (_ridges(shape, *kind, recipe.beam, rng) for kind in (BROAD, NARROW))
    on_broad, on_narrow = (draw(ridges, shape)[1] > 0 for ridges in (broad, narrow))
    real = on_broad | (on_narrow & (np.arange(shape[1]) < shape[1] // 2))
    labels = np.where(ndimage.binary_dilation(real, iterations=2), UNKNOWN, BACKGROUND)
    labels[real] = FILAMENT
    sky = inject(sky, broad + narrow)
    sky = replace(sky, facts=sky.facts | {"content": f"simulated position control (seed {seed})"})
    classes = sky.derived(labels.astype(np.uint8), "simulated classes")
    return TrainingData(sky, classes, balanced_folds(classes, k=k, seed=seed))


def _ridges(
    shape: tuple[int, int], width: float, density: float, beam: float, rng: np.random.Generator
) -> list[Filament]:
    ridges = []
    for _ in range(round(density * shape[0] * shape[1] / 1e4)):
        spine = random_spine(rng, rng.uniform(0, shape), rng.uniform(40, 90))
        ridges.append(Filament(spine, np.full(len(spine), rng.uniform(0.4, 0.8)), width, beam))
    return ridges
