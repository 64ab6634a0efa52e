"""Simulated maps with known filaments, and known filaments put into real maps."""

from dataclasses import dataclass, replace

import numpy as np
from astropy import units as u
from astropy.wcs import WCS
from radio_beam import Beam

from ..errors import InputError
from ..images import Summarised
from ..maps import SkyMap, describe_geometry
from ..spikes import blank_spikes
from ..tiling import Tile
from .filters import gaussian_taps, local_mean
from .sampling import PIXELS_PER_BEAM
from .shapes import PROFILES, Filament, draw, random_spine
from .skymodel import SkyRecipe, render_sky

PIXEL = 11.5 * u.arcsec
BACKGROUND = 5e21  # cm-2
MAX_PIXELS = 2**25


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedMap(Summarised):
    """A map and its true filaments. ``ids`` numbers them from 1, within their half maximum."""

    sky: SkyMap
    filaments: list[Filament]
    ids: SkyMap

    def summary(self) -> dict[str, object]:
        return {**self.sky.summary(), "true filaments": len(self.filaments)}


def simulate(
    shape: tuple[int, int] = (500, 900), *, recipe: SkyRecipe | None = None, seed: int = 0
) -> SimulatedMap:
    """Return a column-density map at l = 30 deg with Hi-GAL's pixels and, by default, its beam."""
    if min(shape) < 16 or shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(
            f"shape={shape} must have sides of 16 or more, and at most {MAX_PIXELS:,} pixels."
        )
    recipe = recipe or SkyRecipe()
    layers = render_sky(recipe, shape, np.random.default_rng(seed))
    wcs = galactic_wcs("CAR", 30, shape, PIXEL)
    beam = recipe.beam * PIXEL
    facts = {"content": f"simulated column density (seed {seed})", "unit": "cm-2"}
    facts["beam"] = f"{beam:.4g}"
    data = (BACKGROUND * layers.observed).astype(np.float32)
    sky = SkyMap(data, wcs, u.cm**-2, Beam(beam), facts=facts, cards={"OBJECT": "simulated"})
    facts.update(describe_geometry(sky))
    return SimulatedMap(sky, layers.filaments, sky.derived(layers.ids, "true filament ids"))


def galactic_wcs(
    projection: str, longitude: float, shape: tuple[int, ...], pixel: u.Quantity
) -> WCS:
    """Return the WCS of a map that is centred on the Galactic plane at ``longitude`` degrees."""
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.cunit = [f"GLON-{projection}", f"GLAT-{projection}"], ["deg", "deg"]
    wcs.wcs.crval, wcs.wcs.crpix = [longitude, 0], (np.array(shape[::-1]) + 1) / 2
    wcs.wcs.cdelt = np.array([-1, 1]) * pixel.to_value(u.deg)
    return wcs


def scatter_filaments(
    sky: SkyMap,
    *,
    contrast: float,
    width: float = 0.0,
    length: tuple[float, float] = (40.0, 90.0),
    profile: str = "gaussian",
    count: int | None = None,
    seed: int = 0,
) -> list[Filament]:
    """Return gently curved filaments at random places, clear of blanks, edges and each other.

    ``width`` (the FWHM before the beam) and ``length`` are in pixels. By default there is one
    filament to 12,000 pixels, up to 1,000; fewer come back if they do not fit. A map without a
    beam is taken to have Hi-GAL's sampling.
    """
    if profile not in PROFILES:
        raise InputError(f"profile={profile!r} must be one of {', '.join(PROFILES)}.")
    rng = np.random.default_rng(seed)
    beam = PIXELS_PER_BEAM if sky.pixels_per_beam is None else float(sky.pixels_per_beam.mean())
    shape, gap = np.array(sky.unique_shape), 3 * np.hypot(width, beam)
    count = int(np.clip(shape.prod() // 12_000, 1, 1000)) if count is None else count
    filaments: list[Filament] = []
    taken: set[tuple[int, int]] = set()
    for _ in range(200 * count):
        if len(filaments) == count:
            break
        spine = random_spine(rng, rng.uniform(0, shape), rng.uniform(*length))
        low, high = (spine.min(axis=0) - gap).astype(int), (spine.max(axis=0) + gap).astype(int)
        cells = {(y, x) for y, x in (spine // gap).astype(int).tolist()}
        if (low < 0).any() or (high >= shape).any() or cells & taken:
            continue
        block = sky.block((slice(low[0], high[0]), slice(low[1], high[1])))
        if np.isfinite(block[*(spine.round().astype(int) - low).T]).all():
            taken |= {(y + j, x + i) for y, x in cells for j in (-1, 0, 1) for i in (-1, 0, 1)}
            filaments.append(Filament(spine, np.full(len(spine), contrast), width, beam, profile))
    return filaments


def inject(sky: SkyMap, filaments: list[Filament]) -> SkyMap:
    """Return ``sky`` plus ``filaments``, whose contrast is over the map smoothed to 14 pixels."""
    taps = gaussian_taps(6.0, 15)

    def add(tile: Tile) -> np.ndarray:
        block = sky.block(tile.outer)
        corner = [part.start for part in tile.core]
        turns = (0, -sky.period, sky.period) if sky.period else (0,)
        moved = [replace(f, spine=f.spine - corner + (0, dx)) for f in filaments for dx in turns]
        values = blank_spikes(block)
        level = local_mean(values, np.isfinite(values), taps)[tile.inner]
        return block[tile.inner] + level * draw(moved, level.shape)[0]

    data = sky.assemble(add, sky.tiles(halo=17), np.result_type(sky.data.dtype, np.float32))
    facts = sky.facts | {"injected": f"{len(filaments)} simulated filaments"}
    return replace(sky, data=data, facts=facts)
