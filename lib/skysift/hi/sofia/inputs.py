"""The region to search, and the other files that settings name."""

from typing import Any

import numpy as np

from skysift.arrays import Box
from skysift.cubes import Cube, read_companion
from skysift.errors import InputError

from .parfile import SettingsLike, as_settings, read_positions
from .settings import SofiaSettings


def boxes_of(limits: tuple[int, ...], shape: tuple[int, ...]) -> list[Box]:
    """Turn SoFiA's inclusive x, y, z limits into (z, y, x) slices that stop at the cube's edges."""
    return [
        tuple(
            slice(min(max(low, 0), length), min(max(high + 1, 0), length))
            for (low, high), length in zip(box[::-1], shape, strict=True)
        )
        for box in np.reshape(np.array(limits, object), (-1, 3, 2)).tolist()
    ]


def region_box(shape: tuple[int, ...], settings: SofiaSettings) -> Box:
    """Return the slices of ``input.region``, or of the whole cube."""
    if not settings["input.region"]:
        return tuple(slice(0, length) for length in shape)
    (box,) = boxes_of(settings["input.region"], shape)
    if any(side.start == side.stop for side in box):
        raise InputError(
            f"input.region = {settings['input.region']} lies outside the cube, whose x, y and z "
            f"run from 0 to {shape[2] - 1}, {shape[1] - 1} and {shape[0] - 1}."
        )
    return box


def select_region(cube: Cube, settings: SettingsLike) -> Cube:
    """Return the part of a cube that ``input.region`` names, without reading it."""
    settings = as_settings(settings)
    return cube.cutout(region_box(cube.shape, settings)) if settings["input.region"] else cube


def companion(key: str, region: Cube, settings: SofiaSettings) -> Any:
    """Return the part that matches ``region`` of the cube in the file that a setting names."""
    try:
        other = select_region(read_companion(settings[key], region), settings)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    if other.shape != region.shape:
        raise InputError(
            f"{key}: {settings[key]} gives (channel, y, x) = {other.shape} where the data have "
            f"{region.shape}; it must be on the data's grid."
        )
    if not region.same_grid(other):
        raise InputError(
            f"{key}: the coordinates of {settings[key]} differ from the data's by more than half "
            "a voxel; regrid it, or give it the data's header if the voxels do correspond."
        )
    return other.data


def listed_pixels(key: str, cube: Cube, settings: SofiaSettings) -> np.ndarray:
    """Return the (n, 2) pixel x and y of the sky positions in the file that a setting names."""
    try:
        positions = read_positions(settings[key])
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    if cube.celestial is None:
        raise InputError(f"{key} lists sky positions, but the cube has no sky coordinates.")
    pixels = np.column_stack(cube.celestial.world_to_pixel_values(*positions.T))
    return pixels[np.isfinite(pixels).all(axis=1)]
