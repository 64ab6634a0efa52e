"""A user's own mock galaxies: noise-free cubes, to be seen at another distance."""

import math

import numpy as np

from ...cubes import Cube, read_cube
from ...errors import InputError
from ...files import PathLike
from ...geometry import pixel_axes
from ..catalog import measure
from ..physical import beam_covariance
from .galaxies import Clouds, diameter_kpc


class LibraryGalaxy:
    """The one galaxy in a noise-free cube, with the mass and size that its header implies."""

    kind = "library"
    dispersion_kms = 0.0

    def __init__(self, source: Cube | PathLike) -> None:
        cube = source if isinstance(source, Cube) else read_cube(source, blank=None)
        name = cube.sources[0] if cube.sources else "A library cube"
        values = np.nan_to_num(np.asarray(cube.data, float))
        if not values.max() > 0 or values.min() < -0.01 * values.max():
            raise InputError(f"{name} must hold one galaxy without noise or negative values.")
        values[values < 0] = 0
        catalog = measure(cube, (values > 0).astype(np.int32))
        row = catalog[0]
        self.mass_msun = float(row["hi_mass"].value)
        if cube.spectral is None or not math.isfinite(self.mass_msun):
            raise InputError(f"{name} gives no H I mass. {' '.join(catalog.meta['notes'])}")

        arcsec_per_kpc = 206.264806 * (1 + row["redshift_cmb"]) ** 2 / row["distance"].value
        radius_arcsec = diameter_kpc(self.mass_msun) / 2 * arcsec_per_kpc
        self._to_radii = pixel_axes(cube.celestial, row["x"], row["y"])[0] / radius_arcsec
        self._channel_kms = float(cube.spectral.rest_widths(row["z"]).value)
        beam = None if cube.beam is None else beam_covariance(cube.beam)
        self.smoothing = None if beam is None else beam / radius_arcsec**2
        voxels = np.nonzero(values > 1e-4 * values.max())
        self._weights = values[voxels]
        self._offsets = np.array(voxels) - np.array([[row["z"]], [row["y"]], [row["x"]]])
        bright = abs(self._offsets[:, self._weights > 0.02 * values.max()]).max(axis=1)
        radii = bright[1:].max() * abs(self._to_radii).max()
        self.reach = radii, bright[0] * abs(self._channel_kms)

    def clouds(self, radius_pixels: float, channel_kms: float) -> Clouds:
        """Return the voxels, cut up so that several parts fall in each voxel of the new grid."""
        pixel = abs(self._to_radii).max() * radius_pixels
        sizes = np.array([abs(self._channel_kms) / channel_kms, pixel, pixel])
        parts = np.clip(np.ceil(4 * sizes), 1, 8).astype(int)
        within = (np.indices(parts).reshape(3, 1, -1).T + 0.5) / parts - 0.5
        z, y, x = (self._offsets.T + within).reshape(-1, 3).T
        east, north = self._to_radii @ np.stack([x, y])
        return Clouds(east, north, z * self._channel_kms, np.tile(self._weights, parts.prod()))
