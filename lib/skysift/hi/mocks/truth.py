"""A cube with mock galaxies, and the truth behind it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable

from ...arrays import Box, LazyArray, box_between, box_shape
from ...cubes import Cube
from ...images import Summarised
from ..labels import SparseLabels, labels_at
from .rendering import Sites, render

#: A truth mask is the fewest voxels that hold this share of a galaxy's flux.
MASK_SHARE = 0.99

Stamp = tuple[Box, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedCube(Summarised):
    """A simulated observation, or a real one with mock galaxies, and the truth behind it.

    Attributes
    ----------
    cube : Cube
        Galaxies, noise and artefacts.
    labels : Cube
        Each galaxy's ``id`` in the fewest voxels that hold 99% of its flux. Where two galaxies
        overlap, a voxel goes to the one that is brighter there.
    galaxies : QTable
        ``id``, position in pixels, ideal ``snr``, the local ``noise``, flux, mass and shape.
    stamps : list of (box, array)
        Each galaxy alone, in the cube's unit.
    artefacts : QTable
        The ``kind``, position and ``amplitude`` (in sigma) of simulated artefacts.
    """

    cube: Cube
    labels: Cube
    galaxies: QTable
    stamps: list[Stamp]
    artefacts: QTable = field(default_factory=QTable)

    @property
    def model(self) -> Cube:
        """The galaxies without noise."""
        return self.cube.with_data(Overlaid(np.broadcast_to(0, self.cube.shape), self.stamps))

    def summary(self) -> dict[str, object]:
        rows: dict[str, object] = {"shape": " x ".join(map(str, self.cube.shape))}
        for name, table in (("galaxies", self.galaxies), ("artefacts", self.artefacts)):
            kinds = np.unique(table["kind"] if len(table) else [], return_counts=True)
            rows[name] = ", ".join(f"{n} {kind}" for kind, n in zip(*kinds, strict=True)) or "none"
        return rows


class Overlaid(LazyArray):
    """Another array plus some stamps, added as it is read."""

    def __init__(self, source: Any, stamps: Sequence[Stamp]) -> None:
        self.source, self.stamps = source, stamps
        self.shape = source.shape
        self.dtype = np.dtype(np.float64 if source.dtype == np.float64 else np.float32)
        limits = [[(side.start, side.stop) for side in box] for box, _ in stamps]
        self._starts, self._stops = np.array(limits, int).reshape(-1, 3, 2).transpose(2, 0, 1)

    def _read(self, box: Box) -> np.ndarray:
        out = np.array(self.source[box], self.dtype)
        start, step = np.array([(side.start, side.step) for side in box]).T
        # The elements of `out` at which each stamp starts and stops, rounding up.
        low = np.maximum(-((start - self._starts) // step), 0)
        high = np.minimum(-((start - self._stops) // step), box_shape(box))
        for index in np.flatnonzero((high > low).all(axis=1)).tolist():
            first = start + low[index] * step - self._starts[index]
            last = first + (high[index] - low[index]) * step
            part = self.stamps[index][1][*map(slice, first, last, step, strict=True)]
            out[box_between(low[index], high[index])] += part
        return out


def draw_galaxies(
    shapes: Sequence[Any],
    sites: Sites,
    diameters_arcsec: np.ndarray,
    noise_in: Callable[[Box], float],
    response: np.ndarray,
    *,
    masses_msun: np.ndarray | None = None,
    snr: np.ndarray | None = None,
) -> tuple[list[Stamp], QTable]:
    """Render galaxies with these masses or S/N, and list them."""
    drawn = [
        render(shape, diameter, sites, index, response)
        for index, (shape, diameter) in enumerate(zip(shapes, diameters_arcsec, strict=True))
    ]
    noise = np.array([noise_in(one.box) for one in drawn], float)
    with np.errstate(divide="ignore"):
        snr_per_sum = np.array([one.snr for one in drawn]) / noise
    if masses_msun is None:
        sums = snr / snr_per_sum
    else:
        sums = masses_msun / sites.msun_per_jyhz / sites.jyhz_per_value
    stamps = [(one.box, one.values * float(total)) for one, total in zip(drawn, sums, strict=True)]

    z, y, x = sites.places.T
    flux = sums * sites.jyhz_per_value
    table = QTable(
        {
            "id": np.arange(1, len(drawn) + 1),
            "kind": np.array([shape.kind for shape in shapes], str),
            **{"x": x, "y": y, "z": z},
            "snr": sums * snr_per_sum,
            "noise": noise,
            "voxel_sum": sums,
            "flux_jyhz": flux * u.Jy * u.Hz,
            "mass_msun": flux * sites.msun_per_jyhz,
            "distance_mpc": sites.distance_mpc,
            "diameter_arcsec": diameters_arcsec,
        }
    )
    described = [vars(shape) for shape in shapes if is_dataclass(shape)]
    for name in list(described[0])[1:] if described else ():
        table[name] = [row[name] for row in described]
    return stamps, table


def truth_labels(stamps: Sequence[Stamp], shape: tuple[int, ...]) -> SparseLabels:
    """Number the stamps from 1, each in the voxels that hold `MASK_SHARE` of its flux."""
    parts: list[tuple[np.ndarray, ...]] = [(np.empty(0, int),) * 3]
    for label, (box, values) in enumerate(stamps, 1):
        ascending = np.sort(values[values > 1e-5 * values.max()])
        sums = np.cumsum(ascending, dtype=float)
        lowest = ascending[np.searchsorted(sums, (1 - MASK_SHARE) * sums[-1])]
        inside = np.nonzero(values >= lowest)
        moved = tuple(at + side.start for at, side in zip(inside, box, strict=True))
        places = np.asarray(np.ravel_multi_index(moved, shape))
        parts.append((places, values[inside], np.full(len(places), label)))
    places, values, ids = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((-values, places))
    order = order[np.diff(places[order], prepend=-1) > 0]
    return labels_at(shape, places[order], ids[order])
