"""One source's own products: its cubelet, moments, spectrum and position-velocity cuts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable, Row
from numpy.typing import DTypeLike

from ..arrays import Box, LazyArray
from ..cubes import Cube, Window
from ..errors import InputError
from ..geometry import pixel_axes
from ..images import Image
from ..maps import SkyMap
from .boxes import channel_runs, grow, label_array
from .moments import Moments, moment_maps
from .physical import jansky_per_value, usual_value


class _Converted(LazyArray):
    def __init__(self, source: Any, convert: Callable[[Any], Any], dtype: DTypeLike) -> None:
        self.source, self.convert = source, convert
        self.shape, self.dtype = source.shape, np.dtype(dtype)

    def _read(self, box: Box) -> np.ndarray:
        return self.convert(self.source[box]).astype(self.dtype, copy=False)


@dataclass(frozen=True, eq=False, repr=False)
class PvCut(Image):
    """A position-velocity cut with axes ``(channel, offset)``, one pixel wide.

    Attributes
    ----------
    offsets : Quantity
        Each column's distance from the centroid; positive towards the cut's position angle.
    mask : numpy.ndarray
        1 inside the source.
    """

    offsets: u.Quantity = field(kw_only=True)
    mask: np.ndarray = field(kw_only=True)


@dataclass(frozen=True, eq=False)
class SourceProducts:
    """What `source_products` returns. Each part is computed when it is first used.

    Attributes
    ----------
    row : astropy.table.Row
        The source's catalogue entry.
    cube, mask : Cube
        The data around the source, and 1 where the source is.
    origin : (z, y, x)
        The place of their first voxel in the whole cube.
    """

    row: Row
    cube: Cube
    mask: Cube
    origin: tuple[int, ...]
    cut: float
    velocity: bool

    @cached_property
    def moments(self) -> Moments:
        """The source's moment maps, without its neighbours."""
        level = self.cut * np.nan_to_num(self._number("rms"))
        return moment_maps(self.cube, self.mask.data, cut=level, velocity=self.velocity)

    @cached_property
    def snr(self) -> SkyMap:
        """Each sight line's sum over rms times the root of its channels; NaN outside the mask."""
        sums, counts = np.zeros((2, *self.cube.shape[1:]))
        for data, mask in self._runs():
            sums += np.where(mask, data, 0).sum(axis=0, dtype=float)
            counts += mask.sum(axis=0)
        noise = self._number("rms") * np.sqrt(counts)
        ratio = sums / np.where(noise > 0, noise, np.nan)
        return self.cube.sky_map(ratio.astype(np.float32), "signal-to-noise ratio of moment 0")

    @cached_property
    def spectrum(self) -> QTable:
        """One row a channel: ``chan``, the spectral coordinate, and two sums.

        ``f_sum`` adds the ``n_pix`` voxels of the mask. ``f_aperture`` adds the ``n_aperture``
        pixels of the mask's outline on the sky, so it shows the noise beside the line. Both are
        in Jy if the header allows, else in the cube's unit.
        """
        return self.sum_channels(physical=True)

    def sum_channels(self, *, physical: bool) -> QTable:
        """Return `spectrum`, as plain sums of voxel values unless ``physical``."""
        outline = self.moments.channels.data > 0
        parts = []
        for data, mask in self._runs():
            inside = data[:, outline]
            parts.append(
                [
                    part
                    for used in (mask[:, outline], np.isfinite(inside))
                    for part in (np.where(used, inside, 0).sum(axis=1, dtype=float), used.sum(1))
                ]
            )
        f_sum, n_pix, f_aperture, n_aperture = map(np.concatenate, zip(*parts, strict=True))
        channels = np.arange(len(self.cube))
        janskys = jansky_per_value(self.cube, channels, self._axes) if physical else None
        scale = usual_value(self.cube) if janskys is None else janskys * u.Jy
        table = QTable({"chan": channels + self.origin[0]})
        if self.cube.spectral is not None:
            table[self.cube.spectral.column] = self.cube.spectral.values(channels)
        table["f_sum"], table["n_pix"] = f_sum * scale, n_pix
        table["f_aperture"], table["n_aperture"] = f_aperture * scale, n_aperture
        return table

    @cached_property
    def pv(self) -> PvCut:
        """The cut along ``kin_pa``, or along ``ell_pa`` for a source without a kinematic axis."""
        return self._cut_along(self.angle)

    @cached_property
    def pv_minor(self) -> PvCut:
        """The cut at right angles to `pv`."""
        return self._cut_along((self.angle + 90) % 360)

    @property
    def centre(self) -> tuple[float, float]:
        """The centroid's ``(x, y)`` in the cubelet; the middle if the source is all blank."""
        centre = np.array([self._number("x"), self._number("y")]) - self.origin[:0:-1]
        x, y = np.where(np.isnan(centre), np.subtract(self.cube.shape[:0:-1], 1) / 2, centre)
        return x, y

    def _number(self, name: str) -> float:
        return float(u.Quantity(self.row[name]).value)

    @property
    def angle(self) -> float:
        """The direction of `pv`, in degrees anticlockwise from +y."""
        kinematic = self._number("kin_pa")
        return kinematic if kinematic >= 0 else np.nan_to_num(self._number("ell_pa")) % 360

    @cached_property
    def _axes(self) -> np.ndarray:
        return pixel_axes(self.cube.celestial, *self.centre)

    def _runs(self) -> Any:
        for box in channel_runs(tuple(slice(0, length) for length in self.cube.shape)):
            data = self.cube.data[box]
            yield data, (self.mask.data[box] > 0) & np.isfinite(data)

    def _cut_along(self, angle: float) -> PvCut:
        step = np.array([-math.sin(math.radians(angle)), math.cos(math.radians(angle))])
        last = np.subtract(self.cube.shape[:0:-1], 1)
        reach = max(int(abs(step) @ last / 2), 1)
        places = self.centre + np.arange(-reach, reach + 1)[:, None] * step
        on_cube = ((places > -0.5) & (places < last + 0.5)).all(axis=1)
        places = np.clip(places, 0, last)
        (x0, y0), (x1, y1) = np.floor(places).astype(int).T, np.ceil(places).astype(int).T
        dx, dy = (places % 1).T

        def bilinear(planes: np.ndarray) -> np.ndarray:
            low, high = (planes[:, y, x0] * (1 - dx) + planes[:, y, x1] * dx for y in (y0, y1))
            return np.where(on_cube, low * (1 - dy) + high * dy, np.nan)

        cuts = [(bilinear(data), bilinear(mask) >= 0.5) for data, mask in self._runs()]
        data, mask = map(np.concatenate, zip(*cuts, strict=True))
        arcsec = float(np.linalg.norm(self._axes[0] @ step))
        spacing = 1 * u.pix if math.isnan(arcsec) else arcsec * u.arcsec
        cards = {"CTYPE1": "OFFSET", "CRPIX1": reach + 1.0, "CRVAL1": 0.0, "CDELT1": 1.0}
        if not math.isnan(arcsec):
            cards |= {"CDELT1": arcsec / 3600, "CUNIT1": "deg"}
        cards |= {} if self.cube.spectral is None else self.cube.spectral.cards(2)
        return PvCut(
            data.astype(np.float32),
            None,
            self.cube.unit,
            self.cube.beam,
            facts={"content": f"position-velocity cut at {angle:.1f} deg from +y"},
            cards=cards | {"PVD_PA": (angle, "[deg] anticlockwise from +y")},
            sources=self.cube.sources,
            offsets=np.arange(-reach, reach + 1) * spacing,
            mask=mask.astype(np.uint8),
        )


def source_products(
    cube: Cube,
    labels: Any,
    row: Row,
    *,
    margin: int | tuple[int, int, int] = 10,
    cut: float = 0.0,
    velocity: bool = True,
) -> SourceProducts:
    """Cut one source out of a cube. Nothing is read until a product is used.

    Parameters
    ----------
    cube, labels
        As given to `measure`.
    row : astropy.table.Row
        A row of their catalogue, such as ``catalog[0]``.
    margin : int or (channels, y, x)
        Voxels to keep around the source's box.
    cut : float
        Moments 1 and 2 use the voxels above this many times the source's ``rms``.
    velocity : bool
        As for `moment_maps`.
    """
    labels = label_array(cube, labels)
    if not isinstance(row, Row):
        raise InputError(f"Expected a catalogue row, such as catalog[0], not {type(row).__name__}.")
    if np.min(margin) < 0:
        raise InputError(f"margin={margin} must be 0 voxels or more.")
    box = tuple(slice(int(row[f"{axis}_min"]), int(row[f"{axis}_max"]) + 1) for axis in "zyx")
    if any(side.stop > n for side, n in zip(box, cube.shape, strict=True)):
        raise InputError(f"Source {row['id']} lies outside this cube; is the catalogue another's?")
    box = grow(box, np.broadcast_to(margin, 3).tolist(), cube.shape)
    part, one, label = cube.cutout(box), usual_value(cube), int(row["id"])
    # In the catalogue's unit, so that its rms applies.
    dtype = np.result_type(cube.data.dtype, np.float32)
    data = _Converted(part.data, lambda v: np.where(np.isinf(v), np.nan, v * one.value), dtype)
    part = part.with_data(data, None if cube.unit is None else one.unit)
    mask = part.label_cube(_Converted(Window(labels, box), lambda ids: ids == label, np.uint8))
    origin = tuple(side.start for side in box)
    return SourceProducts(row, part, mask, origin, cut, velocity)
