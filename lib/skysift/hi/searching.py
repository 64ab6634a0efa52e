"""What the max-tree and V-Net finders share: settings, size cuts, and the steps around a search."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from ..arrays import Box, LazyArray
from ..cubes import Cube
from ..errors import InputError
from ..parameters import suggest
from .catalog import measure
from .finding import Found, Stopwatch
from .labels import SparseLabels, find_runs, labels_at
from .levelling import Levelled, level
from .sofia.linking import join_runs
from .sofia.memory import Budget, Derived, MemoryLimit

# Voxels that share a face, in the form that `join_runs` takes.
_FACES = np.array([[-1, 0, 0], [0, -1, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]])


class FinderSettings(BaseModel):
    """The size cuts on a source's bounding box. Pixels count along both x and y."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    min_channels: PositiveInt = 3
    min_pixels: PositiveInt = 2
    max_channels: PositiveInt | None = None
    max_pixels: PositiveInt | None = None

    @classmethod
    def check(cls, settings: Any) -> Self:
        """Return the settings that None or a dict stands for, or raise `InputError`."""
        if isinstance(settings, cls):
            return settings
        if not isinstance(settings, Mapping | None):
            raise InputError(
                f"settings must be a dict such as {{'min_channels': 3}}, not {settings!r:.60}."
            )
        for name in settings or {}:
            if name not in cls.model_fields:
                hint = suggest(str(name), cls.model_fields)
                raise InputError(f"{name!r} is not a setting of this method; {hint}")
        try:
            checked = cls.model_validate(dict(settings or {}))
        except ValidationError as failure:
            error = failure.errors()[0]
            raise InputError(f"{error['loc'][0]}={error['input']!r}: {error['msg']}.") from None
        for unit in ("channels", "pixels"):
            low, high = getattr(checked, f"min_{unit}"), getattr(checked, f"max_{unit}")
            if high is not None and high < low:
                raise InputError(f"max_{unit}={high} is below min_{unit}={low}; no source fits.")
        return checked

    def fits(self, labels: SparseLabels) -> np.ndarray:
        """Say which labels pass the size cuts."""
        extents = np.diff(labels.boxes)[..., 0]
        low = [self.min_channels, self.min_pixels, self.min_pixels]
        high = [most or np.inf for most in (self.max_channels, self.max_pixels, self.max_pixels)]
        return np.asarray(((extents >= low) & (extents <= high)).all(axis=1))


class Candidates(NamedTuple):
    """What a search returns: labels, and for each a score that is higher for surer ones."""

    labels: SparseLabels
    scores: np.ndarray

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> Candidates:
        return cls(labels_at(shape, np.empty(0, int), np.empty(0, int)), np.empty(0))


def flat_positions(marked: np.ndarray, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """Return the ascending flat positions, in the whole cube, of the marked voxels of a box."""
    place = tuple(at + side.start for at, side in zip(np.nonzero(marked), box, strict=True))
    return np.asarray(np.ravel_multi_index(place, shape))


def touching(shape: tuple[int, ...], positions: np.ndarray) -> SparseLabels:
    """Label the groups that ascending flat positions form by sharing faces."""
    return join_runs(shape, *find_runs(positions, shape[2]), _FACES)


class _Reversed(LazyArray):
    """A cube with its channels in the opposite order."""

    def __init__(self, source: Derived) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype

    def _read(self, box: Box) -> np.ndarray:
        channels = range(len(self))[::-1][box[0]][::-1]
        return self.source[channels.start : channels.stop : channels.step, box[1], box[2]][::-1]


def _reversed_labels(labels: SparseLabels) -> SparseLabels:
    plane = labels.shape[1] * labels.shape[2]
    channels, within = np.divmod(labels.starts, plane)
    starts = (len(labels) - 1 - channels) * plane + within
    order = np.argsort(starts)
    return SparseLabels(labels.shape, starts[order], labels.lengths[order], labels.ids[order])


def run_search(
    cube: Cube,
    method: str,
    settings: FinderSettings,
    search: Callable[[Levelled], Candidates],
    *,
    memory_limit: MemoryLimit,
    distances: Any,
    cosmology: Any,
) -> Found:
    """Level the cube, search it, apply the size cuts and measure what is left."""
    budget = Budget.parse(memory_limit)
    if len(cube) < settings.min_channels:
        raise InputError(
            f"min_channels={settings.min_channels} is more than the cube's {len(cube)}; lower it."
        )
    watch = Stopwatch()
    # Searching every cube by rising frequency makes the result the same for either order.
    descending = cube.spectral is not None and cube.spectral.rest_widths(0).value > 0
    levelled = level(_Reversed(Derived(cube.data)) if descending else cube.data, budget)
    watch.lap("levelling")
    labels, scores = Candidates.none(cube.shape) if levelled is None else search(levelled)
    kept = settings.fits(labels)
    labels = _reversed_labels(labels.select(kept)) if descending else labels.select(kept)
    watch.lap("finding")
    catalog = measure(cube, labels, distances=distances, cosmology=cosmology, prefix=method.upper())
    catalog["score"] = scores[kept].astype(float)
    watch.lap("measuring")
    return Found(
        catalog, cube.label_cube(labels), cube, method, dict(settings), timings=watch.timings
    )
