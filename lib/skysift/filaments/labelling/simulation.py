"""A small simulated survey: overlapping tiles, and a catalogue that misses the faint filaments."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from astropy.wcs import WCS

from ...errors import InputError
from ...maps import SkyMap
from ...mosaics import regrid
from ...placement import empty_grid
from ..simulation import BACKGROUND as COLUMN_DENSITY
from ..simulation import simulate
from .classes import make_classes
from .data import AREA, TrainingData
from .folds import balanced_folds
from .masks import join_masks
from .thresholds import background_thresholds
from .zones import Zones

SHAPE = (256, 1280)
#: The simulated catalogue holds the filaments of at least this mean contrast.
CATALOGUE_CONTRAST = 0.15
#: The plane's brightness at its highest and lowest longitude, and a noise that is the same at both.
BRIGHTNESS, NOISE = (0.6, 1.6), 0.005
#: The share of a tile's width that each neighbour also covers: Hi-GAL's 2.2 of 12.4 degrees.
OVERLAP = 0.18


@dataclass(frozen=True)
class SimulatedSurvey:
    """Overlapping maps, each with a header of its own, and the catalogue's mask of each."""

    tiles: list[SkyMap]
    masks: list[SkyMap]


def simulate_survey(
    shape: tuple[int, int] = SHAPE, *, count: int = 4, seed: int = 0
) -> SimulatedSurvey:
    """Return a strip of the plane, of about ``shape``, as ``count`` tiles.

    Like Hi-GAL's, the tiles are CAR with a small CRVAL2, so that no two share their pixels.
    """
    if not 1 <= count <= shape[1] // 32:
        raise InputError(f"count={count} must be from 1 to {shape[1] // 32} for shape={shape}.")
    sky, catalogue = _plane(shape, seed)
    rng = np.random.default_rng([seed, 2])
    size = (shape[0] - 6, int((shape[1] - 4) / (count - (count - 1) * OVERLAP)))
    tiles = []
    for x in np.linspace(size[1] / 2 + 1, shape[1] - size[1] / 2 - 2, count):
        centre = sky.pixel_to_world(x, (shape[0] - 1) / 2 + rng.uniform(-2, 2))
        wcs: WCS = deepcopy(sky.wcs)
        wcs.wcs.crval, wcs.wcs.crpix = [centre.l.deg, centre.b.deg], np.add(size[::-1], 1) / 2
        wcs.wcs.lonpole, wcs.wcs.latpole = 0 if centre.b >= 0 else 180, 90  # north is up
        tiles.append(regrid(sky, empty_grid(wcs, size)))
    return SimulatedSurvey(tiles, [join_masks(tile, [catalogue]) for tile in tiles])


def simulate_training_data(
    shape: tuple[int, int] = SHAPE, *, k: int = 5, seed: int = 0
) -> TrainingData:
    """Return a simulated strip of the plane, labelled and dealt into ``k`` folds."""
    sky, catalogue = _plane(shape, seed)
    # With a threshold for each column of areas, even a small plane has background in every fold.
    ids = np.isfinite(sky.data) * (np.arange(shape[1]) // AREA + 1)
    zones = Zones(sky.derived(ids, "zones"), [f"strip {n + 1}" for n in range(ids.max())])
    classes = make_classes(sky, catalogue, zones, background_thresholds(sky, catalogue, zones))
    return TrainingData(sky, classes, balanced_folds(classes, k=k, seed=seed))


def _plane(shape: tuple[int, int], seed: int) -> tuple[SkyMap, SkyMap]:
    """Return a plane that brightens towards the Galactic centre, and its catalogue's mask."""
    plane = simulate(shape, seed=seed)
    noise = NOISE * COLUMN_DENSITY * np.random.default_rng([seed, 1]).standard_normal(shape)
    values = plane.sky.data * np.geomspace(*BRIGHTNESS, shape[1]) + noise
    sky = replace(plane.sky, data=values.astype(np.float32))
    known = [False, *(item.contrast.mean() >= CATALOGUE_CONTRAST for item in plane.filaments)]
    return sky, sky.derived(np.array(known, np.uint8)[plane.ids.data], "simulated catalogue")
