"""Moment maps of the labelled voxels."""

from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np

from ..cubes import Cube
from ..maps import SkyMap
from .boxes import Source, find_boxes, label_array
from .physical import KMS, usual_value


@dataclass(frozen=True)
class Moments:
    """Maps on the cube's sky grid.

    Attributes
    ----------
    mom0 : SkyMap
        Labelled voxels times their channel widths, summed; 0 where there are none.
    mom1, mom2 : SkyMap
        The mean and the dispersion along the spectral axis, weighted by flux; NaN where no
        labelled voxel is above the cut.
    channels : SkyMap
        The number of labelled voxels on each sight line.
    ids : SkyMap
        The label in the highest occupied channel.
    """

    mom0: SkyMap
    mom1: SkyMap
    mom2: SkyMap
    channels: SkyMap
    ids: SkyMap


def spectral_scale(cube: Cube, channels: np.ndarray, velocity: bool) -> tuple[Any, Any, str]:
    """Return the coordinates and the widths of channels, and the coordinate's name.

    With `velocity`, widths are rest-frame km/s, and frequencies become optical velocities if the
    line is known. Otherwise both are in the axis's own unit.
    """
    axis = cube.spectral
    if axis is None:
        return channels * u.pix, np.ones(np.shape(channels)) * u.pix, "channel"
    if not velocity:
        return axis.values(channels), axis.widths(channels), axis.description
    widths = abs(axis.rest_widths(channels))
    if axis.is_velocity:
        return axis.values(channels).to(KMS), widths, axis.description
    if axis.rest_frequency is None:
        return axis.values(channels), widths, axis.description
    return axis.velocities(channels), widths, "optical velocity"


def moment_maps(cube: Cube, labels: Any, *, cut: float = 0.0, velocity: bool = True) -> Moments:
    """Collapse the sources of a label cube along the spectral axis, reading only their boxes.

    Parameters
    ----------
    cube, labels
        As for `measure`.
    cut : float
        Moments 1 and 2 use the voxels above this value, in the cube's unit.
    velocity : bool
        Give km/s: optical velocities unless the axis has a convention of its own, and widths
        in the emitter's rest frame. If false, keep the unit of the cube's spectral axis.
    """
    labels = label_array(cube, labels)
    every = np.arange(len(cube), dtype=float)
    coordinates, widths, name = spectral_scale(cube, every, velocity)
    # Flux, then the weight and its first two moments about the middle channel.
    sums = np.zeros((4, *cube.shape[1:]))
    counts, ids, highest = np.zeros((3, *cube.shape[1:]), np.int32)
    middle = len(cube) // 2
    for label, box in find_boxes(labels).items():
        source = Source(cube.data, labels, label, box)
        sky, shape = box[1:], source.shape[1:]
        for slab in source:
            z, y, x, values = slab.voxels
            z, pixels = z + box[0].start, y * shape[1] + x
            weight = np.where(values > max(cut, 0), values, 0)
            terms = values * widths.value[z], weight, weight * (z - middle)
            for total, term in zip(sums, (*terms, terms[2] * (z - middle)), strict=True):
                total[sky] += np.bincount(pixels, term, shape[0] * shape[1]).reshape(shape)
            counts[sky] += slab.mask.sum(axis=0, dtype=np.int32)
            top = np.zeros(shape, np.int32)
            np.maximum.at(top.ravel(), pixels, z.astype(np.int32) + 1)
            ids[sky][top > highest[sky]] = label
            np.maximum(highest[sky], top, out=highest[sky])

    lit = sums[1] > 0
    mean, square = sums[2:, lit] / sums[1, lit]
    # Single precision would round a frequency by more than a narrow channel's width.
    mom1 = np.full(lit.shape, np.nan, np.float32 if coordinates.unit == KMS else np.float64)
    mom2 = np.full(lit.shape, np.nan, np.float32)
    mom1[lit] = np.interp(mean + middle, every, coordinates.value)
    spread = np.sqrt(np.maximum(square - mean**2, 0))
    mom2[lit] = spread * np.interp(mean + middle, every, widths.value)
    one = usual_value(cube)
    mom0 = np.multiply(sums[0], one.value, dtype=np.float32)
    return Moments(
        cube.sky_map(mom0, "moment 0", None if cube.unit is None else one.unit * widths.unit),
        cube.sky_map(mom1, f"moment 1: {name}", coordinates.unit),
        cube.sky_map(mom2, "moment 2: dispersion", widths.unit),
        cube.sky_map(counts, "labelled channels"),
        cube.sky_map(ids, "source labels; 0 is no source"),
    )
