"""What a simulated telescope delivers: its grid, beam and sensitivity."""

import math
from dataclasses import dataclass, field
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits

from ...cubes import Cube, make_cube
from ...errors import InputError
from ...geometry import pixel_axes
from ...spectral import HI_FREQUENCY, LIGHT_SPEED
from ..boxes import box_around, label_array
from ..noise_correlation import measure_correlation, noise_level, noise_voxels
from ..physical import beam_in_pixels, jansky_per_value
from .noise import gaussian_kernel, measure_channels

#: The correlation of channels one and two apart after Hanning smoothing.
HANNING = (2 / 3, 1 / 6)


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The sampling and noise of a simulated cube. The defaults resemble Apertif.

    Attributes
    ----------
    beam_arcsec : (major, minor)
        Full widths at half maximum; `beam_pa_deg` is east of north.
    top_mhz : float
        The frequency of the last channel.
    noise_mjy : float
        The noise at the field's centre, in mJy/beam.
    edge_noise : float
        The factor by which it rises towards the middle of each edge.
    mosaic : bool
        Whether it also follows 40 overlapping pointings of unequal sensitivity, drawn to the
        size of the field.
    channel_correlation : tuple of float
        Between channels 1, 2, ... apart, such as `HANNING`. Galaxies are smoothed alike.
    pixel_correlation : array, optional
        The noise's (y, x) autocorrelation, with lag zero in the middle. By default the beam.
    continuum_share : float
        The part of the noise's variance that is the same in every channel.
    """

    pixel_arcsec: float = 6.0
    beam_arcsec: tuple[float, float] = (25.0, 15.0)
    beam_pa_deg: float = 0.0
    channel_khz: float = 36.62109375
    top_mhz: float = 1397.1
    noise_mjy: float = 0.6
    edge_noise: float = 1.4
    mosaic: bool = False
    channel_correlation: tuple[float, ...] = ()
    pixel_correlation: np.ndarray | None = field(default=None, repr=False, compare=False)
    continuum_share: float = 0.0

    def __post_init__(self) -> None:
        if np.shape(self.beam_arcsec) != (2,) or not self.beam_arcsec[0] >= self.beam_arcsec[1] > 0:
            raise InputError(f"beam_arcsec={self.beam_arcsec} must be (major, minor), both > 0.")
        for name in ("pixel_arcsec", "channel_khz", "top_mhz", "edge_noise"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name}={getattr(self, name)} must be a positive number.")
        if not 0 <= self.noise_mjy < math.inf:
            raise InputError(f"noise_mjy={self.noise_mjy} must be a number, 0 or more.")
        if not all(abs(value) < 1 for value in self.channel_correlation):
            raise InputError(
                f"channel_correlation={self.channel_correlation} must list the values from "
                "lag 1 on, each between -1 and 1."
            )
        if not 0 <= self.continuum_share < 1:
            raise InputError(f"continuum_share={self.continuum_share} must be from 0 to below 1.")
        sides = (1, 1) if self.pixel_correlation is None else np.shape(self.pixel_correlation)
        if [side % 2 for side in sides] != [1, 1]:
            raise InputError(f"pixel_correlation has shape {sides}; it needs two odd sides.")

    @classmethod
    def like(cls, cube: Cube, *, avoid: Any = None) -> Survey:
        """Take the sampling of a real cube, and the level and correlation of its central noise.

        `avoid` labels the cube's emission, which would otherwise count as correlated noise.
        """
        labels = np.broadcast_to(0, cube.shape) if avoid is None else label_array(cube, avoid)
        z, y, x = (length // 2 for length in cube.shape)
        spectral, beam, area = cube.spectral, cube.beam, cube.beam_pixels
        axes = pixel_axes(cube.celestial, x, y)
        janskys = jansky_per_value(cube, [z], axes)
        if spectral is None or beam is None or area is None or janskys is None:
            raise InputError(
                "Imitating a cube needs its coordinates, beam and unit; see read_cube's options."
            )
        box = box_around((z, y, x), (32, 32, 32), cube.shape)
        values = np.asarray(cube.data[box])
        level = noise_level(values[noise_voxels(values, np.asarray(labels[box]))])
        if not level:
            raise InputError("The middle of the cube holds no noise to imitate.")
        centre = box_around((z, y, x), (0, 0, 0), cube.shape)
        full = measure_correlation(cube.data, labels, [centre]).full
        middle = [length // 2 for length in full.shape]
        reach = [n // 2 for n in gaussian_kernel(2 * beam_in_pixels(cube, x, y)).shape]
        core = box_around(middle, (0, *reach), full.shape)
        far = full[middle[0] :, middle[1], middle[2]][5:9]

        # The line is taken to be H I, at the cube's own redshift and width of channel in km/s.
        stretch = 1 + np.nan_to_num(spectral.redshifts([0, z, len(cube) - 1]))
        hertz = HI_FREQUENCY.value / stretch
        return cls(
            pixel_arcsec=math.sqrt(abs(np.linalg.det(axes[0]))),
            beam_arcsec=(beam.major.to_value(u.arcsec), beam.minor.to_value(u.arcsec)),
            beam_pa_deg=beam.pa.to_value(u.deg),
            channel_khz=float(hertz[1] * abs(spectral.rest_widths(z) / LIGHT_SPEED) / 1e3),
            top_mhz=hertz.max() / 1e6,
            noise_mjy=1e3 * level * janskys[0] * area,
            edge_noise=1.0,
            channel_correlation=measure_channels(cube.data, labels),
            pixel_correlation=full[core][0],
            continuum_share=float(np.clip(far.sum() / max(len(far), 1), 0, 0.9)),
        )

    def cube(self, data: Any) -> Cube:
        """Put a (channel, y, x) array on this survey's grid, in Jy/beam."""
        depth, height, width = data.shape
        header = fits.Header({"OBJECT": "simulated", "BUNIT": "Jy/beam", "RADESYS": "ICRS"})
        axes = [
            ("RA---SIN", "deg", (width + 1) / 2, 28.5, -self.pixel_arcsec / 3600),
            ("DEC--SIN", "deg", (height + 1) / 2, 36.0, self.pixel_arcsec / 3600),
            ("FREQ", "Hz", depth, self.top_mhz * 1e6, self.channel_khz * 1e3),
        ]
        keys = ("CTYPE", "CUNIT", "CRPIX", "CRVAL", "CDELT")
        for number, values in enumerate(axes, 1):
            header.update({f"{key}{number}": v for key, v in zip(keys, values, strict=True)})
        header.update(RESTFRQ=HI_FREQUENCY.value, SPECSYS="BARYCENT")
        major, minor = self.beam_arcsec
        header.update(BMAJ=major / 3600, BMIN=minor / 3600, BPA=self.beam_pa_deg)
        return make_cube(data, header, facts={"origin": "simulated: mock galaxies in noise"})

    def noise_map(self, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        """Return the noise of each (y, x) pixel, in Jy/beam."""
        y, x = np.linspace(-1, 1, shape[0])[:, None], np.linspace(-1, 1, shape[1])
        level = self.noise_mjy / 1e3 * self.edge_noise ** (x**2 + y**2)
        return (level * _mosaic_pattern(y, x, random) if self.mosaic else level).astype(np.float32)


def _mosaic_pattern(y: np.ndarray, x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the relative noise of a linear mosaic of 5 by 8 pointings on a hexagonal grid."""
    weight = np.zeros((y.size, x.size))
    for row, column in np.ndindex(5, 8):
        # In units of the spacing. The squared primary beam, 1.3 spacings wide, is the weight.
        dy, dx = (2 * y - row + 2) * 0.866, 3.25 * x - column + 3.75 - row % 2 / 2
        power = np.exp(-8 * np.log(2) * dy**2 / 1.3**2) * np.exp(-8 * np.log(2) * dx**2 / 1.3**2)
        weight += power * random.lognormal(0, 0.2)
    return np.sqrt(np.median(weight) / weight)


#: The six windows of the test pointing of Barkai et al. (2023), nearest first, with the top
#: frequency and the noise of their Table 1. Each is 652 channels deep there.
APERTIF_WINDOWS = {
    name: Survey(top_mhz=top, noise_mjy=noise, mosaic=True)
    for name, top, noise in [
        ("C", 1404.88, 1.46),
        ("D", 1384.66, 1.49),
        ("E", 1364.45, 1.51),
        ("F", 1344.23, 1.53),
        ("G", 1324.02, 1.91),
        ("H", 1303.80, 2.43),
    ]
}
