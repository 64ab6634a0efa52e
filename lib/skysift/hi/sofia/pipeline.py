"""SoFiA's stages in order: before the search, after it, and the whole run."""

from dataclasses import replace
from typing import Any

import dask.config
import numpy as np

from skysift.arrays import Box, LazyArray, box_shape, within
from skysift.cubes import Cube
from skysift.hi.boxes import channel_runs, grow
from skysift.hi.catalog import measure
from skysift.hi.finding import Found, Stopwatch
from skysift.hi.labels import SparseLabels
from skysift.hi.pixel_measures import BLANKS
from skysift.tiling import worker_count

from .baselines import filter_ripples, subtract_continuum
from .clipping import find_voxels
from .detections import Detections
from .diagnostics import diagnostic_writers
from .dilation import dilate
from .flagging import automatic_flags, flag
from .inputs import companion, region_box, select_region
from .linking import link, neighbourhood
from .memory import Budget, Derived, Held, MemoryLimit, divided, held
from .noise import noise_map, normalize_pixels, scale_noise, weigh
from .parfile import SettingsLike, as_settings
from .reliability import Reliability, assess_reliability
from .settings import SofiaSettings

_SCALINGS = ("input.noise", "input.weights", "pixelNoise.enable", "scaleNoise.enable")


def _flagged(cube: Cube, settings: SofiaSettings, budget: Budget) -> Cube:
    region = select_region(cube, settings)
    return flag(region.with_data(Derived(region.data, budget=budget)), settings)


def precondition(
    cube: Cube, settings: SettingsLike = None, *, memory_limit: MemoryLimit = None
) -> Cube:
    """Return the working cube, in which sources are sought.

    This runs `select_region`, `flag`, `weigh`, `subtract_continuum`, `normalize_pixels`,
    `scale_noise`, `auto_flag` and `filter_ripples`, as far as the settings ask for them, and stores
    the result. Later stages that are given it keep to the same ``memory_limit`` (see `hi.find`).
    """
    settings = as_settings(settings)
    cube = weigh(_flagged(cube, settings, Budget.parse(memory_limit)), settings)
    cube = normalize_pixels(subtract_continuum(cube, settings), settings)
    noise = noise_map(cube, settings) if settings["scaleNoise.enable"] else None
    cube = scale_noise(cube, settings, noise=noise)
    flags = automatic_flags(cube, settings)
    cube = filter_ripples(flags.apply(cube), settings)
    return cube.with_data(Held(cube.data, noise, flags))


def _cube_to_measure(cube: Cube, working: Cube, settings: SofiaSettings) -> Cube:
    """Return the region in its own units, flagged and with its baselines subtracted."""
    region, stored = working, working.data
    has_baselines = settings["contsub.enable"] or settings["rippleFilter.enable"]
    # Reading the input again, where that gives the same values, lets the working cube be freed.
    if any(settings[key] for key in _SCALINGS) or not has_baselines:
        region = subtract_continuum(_flagged(cube, settings, stored.budget), settings)
        if settings["flag.auto"] != "false":  # A working cube made stage by stage has no record.
            region = (stored.flags or precondition(cube, settings).data.flags).apply(region)
        region = filter_ripples(region, settings)
    if settings["input.gain"]:
        region = region.with_data(divided(region.data, companion("input.gain", region, settings)))
    return region


class _Padded(LazyArray):
    """A region's values within the whole cube, which is blank elsewhere."""

    def __init__(self, region: Any, box: Box, shape: tuple[int, ...]) -> None:
        self.region, self.box, self.shape, self.dtype = region, box, shape, region.dtype

    def _read(self, box: Box) -> np.ndarray:
        out = np.full(box_shape(box), np.nan, self.dtype)
        inside, taken = [], []
        for side, limits in zip(box, self.box, strict=True):
            at = np.arange(side.start, side.stop, side.step) - limits.start
            first, last = np.searchsorted(at, [0, limits.stop - limits.start])
            if first == last:
                return out
            inside.append(slice(first, last))
            taken.append(slice(at[first], at[last - 1] + 1, side.step))
        out[tuple(inside)] = self.region[tuple(taken)]
        return out


def _near_blanks(data: Any, labels: SparseLabels, index: int, offsets: np.ndarray) -> bool:
    """Say whether a blank lies within the linking neighbourhood of one of a label's voxels."""
    dz, dy, dx = abs(offsets).max(axis=0).tolist()
    for part in channel_runs(labels.box(index)):
        outer = grow(part, (dz, dy, dx), labels.shape)
        blanks = np.isnan(data[outer])
        if not blanks.any():
            continue
        # Blanks up to each pixel of a row: the difference of two entries counts those between.
        before = np.pad(blanks, [(dz, dz), (dy, dy), (1, 0)]).cumsum(axis=2, dtype=np.int32)
        inner = within(part, outer)
        z, y, x = np.transpose(np.argwhere(labels[part] == index + 1) + [s.start for s in inner])
        for up, over, reach in offsets.tolist():
            row = z + dz + up, y + dy + over
            low, high = np.maximum(x - reach, 0), np.minimum(x + reach + 1, blanks.shape[2])
            if (before[(*row, high)] > before[(*row, low)]).any():
                return True
    return False


def _flags(working: Cube, detections: Detections, settings: SofiaSettings) -> np.ndarray:
    """Return the flags that only the search can know."""
    offsets = neighbourhood(working.shape, settings)
    near = [
        _near_blanks(working.data, detections.linked, k, offsets) for k in range(len(detections))
    ]
    return np.asarray(detections.table["flag"]) | np.array(near, bool) * BLANKS


def measure_detections(
    cube: Cube,
    working: Cube,
    detections: Detections,
    settings: SettingsLike = None,
    *,
    reliability: Reliability | None = None,
    distances: Any = None,
    cosmology: Any = None,
) -> Found:
    """Measure detections on the original ``cube``, not on the noise-scaled ``working`` one."""
    settings, working = as_settings(settings), working.with_data(held(working.data))
    measured, labels = _cube_to_measure(cube, working, settings), detections.labels.data
    catalog = measure(
        measured,
        labels,
        distances=distances,
        cosmology=cosmology,
        physical=settings["parameter.physical"],
        prefix=settings["parameter.prefix"],
        reliability=np.asarray(detections.table["rel"]),
        flags=_flags(working, detections, settings),
    )
    if settings["parameter.offset"] and measured.shape != cube.shape:
        box = region_box(cube.shape, settings)
        measured = cube.with_data(_Padded(measured.data, box, cube.shape))
        labels = labels.placed(cube.shape, [side.start for side in box])
        for axis, side in zip("zyx", box, strict=True):
            for ending in ("", "_min", "_max", "_peak"):
                catalog[axis + ending] += side.start
    reliability = reliability if settings["reliability.enable"] else None
    notes = () if reliability is None else reliability.notes
    if settings["input.invert"]:
        catalog["hi_mass"][:] = catalog["err_hi_mass"][:] = np.nan
        notes += ("input.invert: positive fluxes are absorption, so there are no H I masses.",)
    catalog.meta["notes"] = [*notes, *catalog.meta["notes"]]
    writers = diagnostic_writers(working, detections.mask, reliability, settings)
    return Found(
        catalog,
        # No product may replace a file that the labels came from, such as input.mask.
        replace(measured.label_cube(labels), sources=(*cube.sources, *settings.files)),
        measured,
        "sofia",
        settings,
        reliability,
        writers,
        notes,
    )


def run(
    cube: Cube, settings: SettingsLike, *, memory_limit: MemoryLimit, distances: Any, cosmology: Any
) -> Found:
    """Run every stage; see `hi.find`."""
    settings = as_settings(settings)
    # A file that cannot be used should stop the run now, not after the search.
    region = select_region(cube, settings)
    for key in filter(settings.get, ("input.gain", "input.mask")):
        companion(key, region, settings)
    threads = min(settings["pipeline.threads"] or worker_count(), worker_count())
    watch = Stopwatch()
    with dask.config.set(num_workers=threads):
        working = precondition(cube, settings, memory_limit=memory_limit)
        watch.lap("preconditioning")
        mask = find_voxels(working, settings)
        watch.lap("finding")
        linked = link(working, mask, settings)
        watch.lap("linking")
        reliability = assess_reliability(linked, settings)
        watch.lap("reliability")
        grown = dilate(working, reliability.kept, settings)
        watch.lap("dilation")
        known = {"distances": distances, "cosmology": cosmology}
        found = measure_detections(cube, working, grown, settings, reliability=reliability, **known)
        watch.lap("measuring")
    return replace(found, timings=watch.timings)
