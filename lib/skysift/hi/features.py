"""The eight properties by which Barkai et al. (2023) describe a detection."""

import os
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable, Table

from ..cubes import Cube
from ..errors import InputError
from ..geometry import pixel_axes
from ..spectral import LIGHT_SPEED
from .distances import flow_redshifts, hubble_distances
from .physical import MASS_PER_LUMINOSITY, jansky_per_value
from .sofia_catalogs import read_sofia_catalog

#: Each feature's column, and its name in figures.
FEATURES = {
    "volume": "Volume (voxels)",
    "flux_jykms": "Total flux (Jy km/s)",
    "peak_jykms": "Peak flux (Jy km/s)",
    "width_kms": "Velocity width (km/s)",
    "x_kpc": "Size along x (kpc)",
    "y_kpc": "Size along y (kpc)",
    "mass_msun": "H I mass (solar masses)",
    "elongation": "Elongation",
}
_NEEDED = [f"{axis}_{end}" for axis in "xyz" for end in ("min", "max")]
_NEEDED += ["x", "y", "z", "n_pix", "f_max", "f_sum", "ell_maj", "ell_min"]


def as_catalog(catalog: Any, cube: Cube | None) -> tuple[QTable, Cube]:
    """Return a copy of the catalogue, and the cube, of a `Found`, a table or SoFiA's file."""
    if hasattr(catalog, "catalog"):
        catalog, cube = catalog.catalog, catalog.cube
    if not isinstance(cube, Cube):
        raise InputError("Give the cube that was searched too: the features need its header.")
    if isinstance(catalog, str | os.PathLike):
        catalog = read_sofia_catalog(catalog)
    if not isinstance(catalog, Table):
        raise InputError(f"Expected a catalogue or its path, not {type(catalog).__name__}.")
    if missing := [name for name in _NEEDED if name not in catalog.colnames]:
        raise InputError(f"The catalogue lacks SoFiA's columns {', '.join(missing)}.")
    return QTable(catalog), cube


def forest_features(catalog: Any, cube: Cube | None = None) -> Table:
    """Return the `FEATURES` of each detection; NaN where the cube's header leaves one undefined.

    The arguments are those of `Forest.apply`. Widths and sizes are those of the mask's bounding
    box, the peak is the brightest voxel's flux, and elongation is the ratio of the ellipse's axes.
    """
    table, cube = as_catalog(catalog, cube)
    value = {name: u.Quantity(table[name], dtype=float).value for name in _NEEDED}
    if any((value[f"{a}_max"] >= n).any() for a, n in zip("zyx", cube.shape, strict=True)):
        raise InputError(f"The catalogue has sources outside the cube, of shape {cube.shape}.")
    sides = {axis: value[f"{axis}_max"] - value[f"{axis}_min"] + 1 for axis in "xyz"}
    # A source of no net flux has no centroid.
    z, y, x = (np.where(np.isfinite(value[a]), value[a], value[f"{a}_min"]) for a in "zyx")
    axes, spectral = pixel_axes(cube.celestial, x, y), cube.spectral
    channel_kms = hertz = np.full(len(table), np.nan)
    if spectral is not None:
        channel_kms = abs(spectral.rest_widths(z).value)
        hertz = spectral.frequencies(z).to_value(u.Hz) * (1 if spectral.is_hi else np.nan)
    redshift = flow_redshifts(cube, z, y, x)
    mpc = hubble_distances(redshift)[0].value
    if "distance" in table.colnames:
        mpc = u.Quantity(table["distance"], u.Mpc).value
    kpc_per_arcsec = 1e3 * mpc / (1 + np.nan_to_num(redshift)) ** 2 * u.arcsec.to(u.rad)
    pixel_kpc = np.linalg.norm(axes, axis=1) * kpc_per_arcsec[:, None]
    flux, peak = (_janskys(table[name], cube, z, axes) * channel_kms for name in ("f_sum", "f_max"))
    columns = (
        value["n_pix"],
        flux,
        peak,
        sides["z"] * channel_kms,
        sides["x"] * pixel_kpc[:, 0],
        sides["y"] * pixel_kpc[:, 1],
        MASS_PER_LUMINOSITY.value * mpc**2 * flux * hertz / LIGHT_SPEED.value,
        value["ell_maj"] / np.where(value["ell_min"] > 0, value["ell_min"], np.nan),
    )
    return Table(columns, names=list(FEATURES))


def _janskys(column: Any, cube: Cube, z: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return a flux column in Jy, summed over channels, whether or not SoFiA made it physical."""
    values = u.Quantity(column, dtype=float)
    per_value = jansky_per_value(cube, z, axes)
    if per_value is None:  # SoFiA gives a flux in Jy even for a beam that makes no sense.
        return np.full(len(z), np.nan)
    forms = [values] if cube.spectral is None else [values, values / cube.spectral.widths(z)]
    for form in forms:
        if form.unit.is_equivalent(u.Jy):
            return form.to_value(u.Jy)
        if form.unit.is_equivalent((cube.unit, u.one)):
            return (form.value if form.unit == u.one else form.to_value(cube.unit)) * per_value
    return np.full(len(z), np.nan)
