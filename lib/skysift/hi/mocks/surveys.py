"""What a simulated telescope delivers: its grid, beam and sensitivity."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.io import fits

from ...cubes import Cube, make_cube
from ...errors import InputError
from ...spectral import HI_FREQUENCY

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


#: The six windows of Barkai et al. (2023), nearest first; each is 652 channels deep there. Seven
#: equal steps cover 1279.9 to 1425.1 MHz, and the first holds the Milky Way. The noise is assumed.
APERTIF_WINDOWS = {
    name: Survey(top_mhz=round(1425.1 - 20.22 * step, 2), noise_mjy=noise, mosaic=True)
    for step, (name, noise) in enumerate(
        {"C": 0.6, "D": 0.6, "E": 0.62, "F": 0.65, "G": 0.7, "H": 0.9}.items(), 1
    )
}
