"""Bringing a map to a coarser beam."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from astropy import units as u
from radio_beam import Beam
from scipy import fft, signal

from .errors import InputError
from .geometry import pixel_axes
from .header import describe_beam, given_beam
from .maps import SkyMap, as_map, describe_geometry
from .tiling import Tile

#: Beams whose variances differ by less than this share are the same: headers round them.
TOLERANCE = 2e-3
MAX_REACH = 1500  #: Of a kernel, in pixels.
#: One kernel serves a tile while the pixels' shape on the sky changes by less than this across it.
_DISTORTION = 0.01
_SMALLEST_TILE = 64


def _covariance(beam: Beam) -> np.ndarray:
    """Return a beam's covariance along east and north, in square arcsec."""
    sin, cos = np.sin(beam.pa.to_value(u.rad)), np.cos(beam.pa.to_value(u.rad))
    sizes = [beam.major.to_value(u.arcsec), beam.minor.to_value(u.arcsec)]
    axes = np.array([[sin, cos], [cos, -sin]]) * sizes
    return axes @ axes.T / (8 * np.log(2))


def can_reach(beam: Beam, target: Beam) -> bool:
    """Say whether ``target`` is at least as wide as ``beam`` in every direction."""
    difference = (1 + TOLERANCE) * _covariance(target) - _covariance(beam)
    return bool(np.linalg.eigvalsh(difference)[0] >= 0)


def common_beam(beams: Sequence[Beam]) -> Beam:
    """Return the one of ``beams`` that all can reach, or else the smallest such round beam."""
    widest = max(beams, key=lambda beam: beam.sr)
    if all(can_reach(beam, widest) for beam in beams):
        return widest
    return Beam(max(beam.major for beam in beams))


def check_reach(sky: SkyMap, target: Beam) -> Beam:
    """Return the map's own beam, or raise if it cannot be smoothed to ``target``."""
    name = sky.sources[0].name if sky.sources else "The map"
    if sky.beam is None or sky.wcs is None:
        missing = "beam" if sky.beam is None else "wcs"
        raise InputError(f"{name} has no {missing}, which beam matching needs; give {missing}=.")
    if not can_reach(sky.beam, target):
        raise InputError(
            f"{name} has a beam of {describe_beam(sky.beam)} and cannot be sharpened to "
            f"{describe_beam(target)}; give a target at least as wide in every direction."
        )
    return sky.beam


def match_beam(sky: SkyMap, beam: Any, *, tile_size: int = 1024) -> SkyMap:
    """Return a map as a coarser Gaussian beam would have seen it, on the same grid.

    The kernel is the target with the map's own beam taken out, laid on the sky through the WCS.
    Total flux is kept: values per beam grow with the beam's area, and others keep their level.
    Blanks stay blank; beside them and at the edges the kernel is weighted over the valid pixels.

    Parameters
    ----------
    beam : Quantity, str or radio_beam.Beam
        The target, such as ``"36 arcsec"``. One that is finer in any direction is refused.
    tile_size : int
        Sets the memory used.
    """
    sky, target = as_map(sky), given_beam(beam)
    own = check_reach(sky, target)
    if can_reach(target, own):
        return sky
    values, vectors = np.linalg.eigh(_covariance(target) - _covariance(own))
    spread = vectors * np.sqrt(values.clip(0))
    size = _even_tile(sky, tile_size)
    kernels = {_corner(tile): _in_pixels(sky, spread, tile) for tile in sky.tiles(size)}
    reach = max(map(_reach, kernels.values()))
    if reach > MAX_REACH:
        raise InputError(
            f"A beam of {describe_beam(target)} needs a kernel that reaches {reach:,} pixels, "
            f"and the limit is {MAX_REACH:,}; match a smaller beam and regrid first."
        )
    powers = {} if sky.unit is None else dict(zip(sky.unit.bases, sky.unit.powers, strict=True))
    gain = float((own.sr / target.sr).to_value(u.one) ** powers.get(u.beam, 0))
    work = partial(_smooth_tile, sky, kernels, gain)
    dtype = np.result_type(sky.data.dtype, np.float32)
    data = sky.assemble(work, sky.tiles(size, reach), dtype, label="matching the beam")
    matched = replace(sky, data=data, beam=target, facts=dict(sky.facts))
    matched.facts["beam"] = f"{describe_beam(target)} (smoothed from {describe_beam(own)})"
    matched.facts.update(describe_geometry(matched))
    return matched


def _corner(tile: Tile) -> tuple:
    return tuple(part.start for part in tile.core)


def _axes(sky: SkyMap, tile: Tile) -> np.ndarray:
    """Return `pixel_axes` at those of nine places on a tile that have coordinates, middle first."""
    rows, columns = (np.array([(p.start + p.stop - 1) / 2, p.start, p.stop - 1]) for p in tile.core)
    axes = pixel_axes(sky.wcs, sky.within_turn(np.tile(columns, 3)), rows.repeat(3))
    return axes[np.abs(np.linalg.det(np.nan_to_num(axes))) > 0]


def _even_tile(sky: SkyMap, size: int) -> int:
    """Return a tile size, up to ``size``, within which the projection hardly changes."""
    while size >= 2 * _SMALLEST_TILE:
        every = (axes for tile in sky.tiles(size) if len(axes := _axes(sky, tile)))
        if all(np.abs(a - a[0]).max() <= _DISTORTION * np.abs(a[0]).max() for a in every):
            break
        size //= 2
    return size


def _in_pixels(sky: SkyMap, spread: np.ndarray, tile: Tile) -> np.ndarray:
    """Return the kernel's covariance along (x, y) for a tile; zero if that is off the sky."""
    axes = _axes(sky, tile)
    steps = np.linalg.solve(axes[0], spread) if len(axes) else np.zeros((2, 2))
    return steps @ steps.T


def _reach(covariance: np.ndarray) -> int:
    return math.ceil(5 * math.sqrt(covariance.diagonal().max())) + 4


def _kernel(covariance: np.ndarray) -> np.ndarray:
    """Build it from its Fourier transform: sampling one under a pixel wide smooths too little."""
    side = 2 * _reach(covariance) + 1
    x, y = fft.rfftfreq(side), fft.fftfreq(side)[:, None]
    form = covariance[0, 0] * x**2 + 2 * covariance[0, 1] * x * y + covariance[1, 1] * y**2
    return fft.fftshift(fft.irfft2(np.exp(-2 * np.pi**2 * form), (side, side)))


def _smooth_tile(
    sky: SkyMap, kernels: dict[tuple, np.ndarray], gain: float, tile: Tile
) -> np.ndarray:
    block = sky.block(tile.outer).astype(np.float64)
    valid = np.isfinite(block)
    if not valid[tile.inner].any():
        return block[tile.inner]
    kernel = _kernel(kernels[_corner(tile)])
    total, weight = (
        signal.fftconvolve(part, kernel, "same")[tile.inner]
        for part in (np.where(valid, block, 0), valid.astype(np.float64))
    )
    return np.divide(
        gain * total, weight, out=np.full(total.shape, np.nan), where=valid[tile.inner]
    )
