"""The simulated skies and labels that the default model learns from.

It learns two things. One is the true filaments of the simulation, down to where they vanish in the
turbulence. The other is the clumpy ridges that the Hessian method would catalogue, since real
catalogues are full of them, except where noise or compact sources alone make them.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import ndimage

from ..training import Batch
from .features import Preprocessing
from .hessian import clipped_spread, lowest_curvature
from .shapes import draw
from .skymodel import SkyLayers, SkyRecipe, log_uniform, render_sky
from .unet import as_batch

SIZE = 160
BATCH = 4
VIEWS = 4  # Each sky is shown this often, turned and mirrored, since making one takes time.
POOL = 96  # Steps between two views of one sky.
#: Pixels in a band this wide along a spine count more, so that a doubtful filament is flagged
#: along its crest only.
CREST, CREST_WEIGHT = 2.4, 4.0
RIDGE_WEIGHT = 0.4
EMPTY_WEIGHT = 2.0  #: Flagging mere noise or sources costs more than flagging turbulence.


def random_recipe(rng: np.random.Generator) -> SkyRecipe:
    """Draw a sky: mostly turbulent ones, but also noisy ones and noise alone."""
    usual = rng.random() < 0.8
    beam = rng.uniform(2.5, 3.7) if usual else log_uniform(rng, 2.0, 7.0)
    scale = log_uniform(rng, 0.008, 0.05)
    kind = rng.choice(["turbulent", "noisy", "noise"], p=[0.72, 0.1, 0.18])
    if kind == "turbulent":
        turbulence, faintest, density = scale, 1.4, rng.uniform(2.0, 7.0)
        pixel, smooth = log_uniform(rng, 0.02, 0.4), log_uniform(rng, 0.05, 0.8)
        pixel *= rng.random() < 0.9
    else:
        turbulence = scale * log_uniform(rng, 0.03, 0.5) * (kind == "noisy")
        pixel, smooth = (
            (1.0, rng.random()) if rng.random() < 0.2 else (0.2 * rng.random() ** 6, 1.2)
        )
        faintest, density = (2.5, 2.0) if kind == "noisy" else (3.5, 1.5 * (rng.random() < 0.3))
        if kind == "noise" and not usual:
            beam = rng.uniform(4.0, 8.0)
        if rng.random() < 0.06:  # a toy map, with next to nothing beside its filaments
            turbulence, pixel, smooth, density = 0.0, 0.02 * pixel * rng.integers(2), 0.0, 1.0
    free_scale = kind != "turbulent" and rng.random() < 0.3
    return SkyRecipe(
        beam=beam,
        slope=rng.uniform(2.0, 3.1),
        turbulence=turbulence,
        smallest_eddy=beam * rng.uniform(0.0, 0.4),
        patchiness=rng.uniform(0.1, 0.5),
        stretch=log_uniform(rng, 1.0, 1.4, skew=2),
        skew=rng.uniform(0.0, 0.45),
        swirl=rng.uniform(0.0, 1.8),
        clouds=scale * log_uniform(rng, 10, 1000) * (rng.random() < (0.06 if turbulence else 0.3)),
        filament_density=density,
        contrast=(faintest * scale, 30 * scale),
        length=(25.0, 150.0),
        width=(0.8, 18.0 if rng.random() < 0.25 else 5.0),
        dark_share=0.3 * (rng.random() < 0.06),
        source_density=log_uniform(rng, 1.0, 25.0) * (rng.random() < 0.8),
        source_peak=scale * log_uniform(rng, 2.5, 6.0 if kind == "turbulent" else 20.0),
        pixel_noise=scale * pixel,
        smooth_noise=scale * smooth,
        noise_scale=log_uniform(rng, 1.5, 9.0) if free_scale else beam * rng.uniform(0.7, 1.1),
        stripes=scale * rng.uniform(0.3, 2.0) * (rng.random() < 0.06),
        seams=int(rng.random() < 0.15),
        seam_step=scale * log_uniform(rng, 2.0, 30.0),
        blank_share=log_uniform(rng, 0.003, 0.4) * (rng.random() < 0.18),
        rim=scale * log_uniform(rng, 2.0, 50.0) * rng.choice([-1, 0, 1], p=[0.07, 0.86, 0.07]),
    )


def ridge_labels(layers: SkyLayers, cut: float = 2.25, min_area: int = 55) -> np.ndarray:
    """Return the Hessian regions of the noiseless sky that compact sources do not explain."""
    spread = clipped_spread(lowest_curvature(layers.observed)) + 1e-4
    regions, count = ndimage.label(
        lowest_curvature(layers.diffuse + layers.sources) < -cut * spread, np.ones((3, 3))
    )
    without_sources = lowest_curvature(layers.diffuse) < -0.7 * cut * spread
    area = np.bincount(regions.ravel(), minlength=count + 1)
    diffuse_area = np.bincount(regions[without_sources], minlength=count + 1)
    keep = (area >= min_area) & (diffuse_area >= np.maximum(0.35 * area, 0.6 * min_area))
    keep[0] = False
    return keep[regions]


@lru_cache(maxsize=POOL * BATCH)
def example(seed: int, number: int) -> np.ndarray:
    """Return one sky as ``(y, x, 7)``: three features, two labels and their weights in the loss."""
    rng = np.random.default_rng([seed, number])
    recipe = random_recipe(rng)
    layers = render_sky(recipe, (SIZE, SIZE), rng)
    observed = layers.observed.copy()
    if rng.random() < 0.04:  # a moment map, blanked where there is no signal
        observed[layers.diffuse < np.quantile(layers.diffuse, rng.uniform(0.2, 0.7))] = np.nan
    labels = np.dstack([layers.ids > 0, ridge_labels(layers)])
    crests = (
        draw([replace(item, width=0.0, beam=CREST) for item in layers.filaments], (SIZE, SIZE))[1]
        > 0
    )
    weights = np.dstack([np.where(crests, CREST_WEIGHT, 1), RIDGE_WEIGHT * (1 + labels[..., 1])])
    if not recipe.turbulence:
        weights = np.where(labels, weights, EMPTY_WEIGHT)
    weights *= np.isfinite(observed)[..., None]
    return np.concatenate([Preprocessing()(observed), labels, weights], axis=2, dtype=np.float32)


def batch_at(step: int, seed: int) -> Batch:
    """Return the inputs, labels and loss weights of one training step."""
    cycle, place = divmod(step, POOL * VIEWS)
    view, slot = divmod(place, POOL)
    skies = np.stack([example(seed, (cycle * POOL + slot) * BATCH + k) for k in range(BATCH)])
    skies = np.rot90(skies[:, ::-1] if view % 2 else skies, view // 2, axes=(1, 2))
    return as_batch(skies, outputs=2)
