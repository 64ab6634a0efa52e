"""The catalogue's physical columns: fluxes, velocities, distances, masses and sizes."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable
from numpy.typing import ArrayLike

from ..cubes import Cube
from ..geometry import pixel_axes
from ..spectral import LIGHT_SPEED
from .distances import (
    HUBBLE_FLOW_LIMIT,
    MILKY_WAY_LIMIT,
    change_frame,
    hubble_distances,
    match_distances,
)

KMS = u.km / u.s
# Meyer et al. 2017, PASA 34, e052: optically thin gas, flux in the observer's frame.
MASS_PER_LUMINOSITY = 49.7 * u.solMass / (u.Mpc**2 * u.Jy * u.Hz)


def usual_value(cube: Cube) -> u.Quantity:
    """Return what a voxel of value 1 is listed as, so that a cube in mJy reads like one in Jy."""
    one = 1 * (cube.unit or u.one)
    usual = (u.Jy / u.beam, u.Jy / u.pix, u.Jy, u.K)
    return next((one.to(unit) for unit in usual if one.unit.is_equivalent(unit)), one)


def jansky_per_value(cube: Cube, channels: ArrayLike, axes: np.ndarray) -> np.ndarray | None:
    """Return the flux density, in Jy, of a voxel of value 1; None if the header cannot tell.

    `axes` are the `pixel_axes` where the voxels lie.
    """
    unit, ones = cube.unit, np.ones(np.shape(channels))
    if unit is None:
        return None
    if unit.is_equivalent(u.Jy / u.beam):
        areas = cube.beam_areas(channels)
        return None if areas is None else unit.to(u.Jy / u.beam) / areas
    if unit.is_equivalent(u.Jy / u.pix):
        return unit.to(u.Jy / u.pix) * ones
    if cube.celestial is None:
        return None
    area = abs(axes[:, 0, 0] * axes[:, 1, 1] - axes[:, 0, 1] * axes[:, 1, 0]) * u.arcsec**2
    if unit.is_equivalent(u.Jy / u.sr):
        return (ones * unit * area).to_value(u.Jy)
    spectral = cube.spectral
    if unit.is_equivalent(u.K) and spectral is not None and np.isfinite(spectral.frequencies(0)):
        temperature = u.brightness_temperature(spectral.frequencies(channels))
        return ((ones * unit).to(u.Jy / u.sr, temperature) * area).to_value(u.Jy)
    return None


def physical_columns(
    cube: Cube,
    pixel: QTable,
    sky: SkyCoord | None,
    distances: QTable | u.Quantity | None,
    cosmology: Any,
) -> QTable:
    """Derive the columns that SoFiA lacks from a table of `pixel_measures`. Unknowns are NaN."""
    table = QTable()
    unknown = np.full(len(pixel), np.nan)
    z, spectral = np.asarray(pixel["z"]), cube.spectral
    axes = pixel_axes(cube.celestial, pixel["x"], pixel["y"])

    icrs = None if sky is None else sky.icrs
    table["ra_icrs"] = (unknown if icrs is None else icrs.ra.deg) * u.deg
    table["dec_icrs"] = (unknown if icrs is None else icrs.dec.deg) * u.deg
    table["freq"] = unknown * u.Hz if spectral is None else spectral.frequencies(z)
    for name, kind in (("v_rad", "VRAD"), ("v_opt", "VOPT"), ("v_app", "VELO")):
        table[name] = unknown * KMS if spectral is None else spectral.velocities(z, kind)

    step = unknown * KMS if spectral is None else spectral.rest_widths(z)
    janskys = jansky_per_value(cube, z, axes)
    for name, summed in (("flux", pixel["f_sum"]), ("err_flux", pixel["err_f_sum"])):
        flux = np.asarray(summed) * (unknown if janskys is None else janskys) * u.Jy * abs(step)
        table[f"{name}_jyhz"] = (flux * table["freq"] / LIGHT_SPEED).to(u.Jy * u.Hz)
        table[f"{name}_jykms"] = flux
    errors = np.asarray(pixel["err_f_sum"])
    table["snr"] = np.asarray(pixel["f_sum"]) / np.where(errors > 0, errors, np.nan)
    for name in ("w20", "w50", "wm50"):
        table[f"{name}_kms"] = np.asarray(pixel[name]) * abs(step)

    observed = unknown if spectral is None else spectral.redshifts(z)
    frame = None if spectral is None else spectral.frame
    galactic = None if icrs is None else icrs.galactic
    barycentric, cmb, lsr = (
        change_frame(observed, galactic, frame, target)
        for target in ("BARYCENT", "CMBDIPOL", "LSRK")
    )
    table["redshift"], table["redshift_cmb"] = barycentric, cmb
    # Without sky positions the cube's own frame has to serve for the two flags.
    table["milky_way"] = abs(np.where(np.isnan(lsr), observed, lsr)) * LIGHT_SPEED < MILKY_WAY_LIMIT
    table["nearby"] = np.where(np.isnan(cmb), observed, cmb) * LIGHT_SPEED < HUBBLE_FLOW_LIMIT

    given = match_distances(cube, pixel, distances)
    hubble, table.meta["cosmology"] = hubble_distances(
        np.where(table["nearby"], np.nan, cmb), cosmology
    )
    distance = np.where(np.isnan(given), hubble, given)
    table["distance"] = distance
    table["distance_from"] = np.select(
        [np.isfinite(given), np.isfinite(hubble)], ["user", "redshift"], "none"
    )
    is_hi = spectral is not None and spectral.is_hi
    per_flux = MASS_PER_LUMINOSITY * distance**2 * (1 if is_hi else np.nan)
    # Negative flux is absorption or an artefact, and has no mass.
    per_flux[table["flux_jyhz"] < 0] = np.nan
    table["hi_mass"] = (per_flux * table["flux_jyhz"]).to(u.solMass)
    table["err_hi_mass"] = (per_flux * table["err_flux_jyhz"]).to(u.solMass)

    observed_size, deconvolved = _diameters(cube, pixel, axes)
    stretch = 1 + np.nan_to_num(np.where(table["nearby"], 0, cmb))
    per_arcsec = (distance / stretch**2 * u.arcsec.to(u.rad)).to(u.kpc)
    table["size_arcsec"] = observed_size * u.arcsec
    table["size_kpc"] = observed_size * per_arcsec
    table["size_deconvolved_kpc"] = deconvolved * per_arcsec

    receding = np.einsum("nij,nj->in", axes, _direction(pixel["gradient_pa"])) * np.sign(step.value)
    table["kin_pa_sky"] = np.degrees(np.arctan2(*receding)) % 360 * u.deg
    return table


def _direction(angles_deg: ArrayLike) -> np.ndarray:
    """Return (n, 2) unit steps in x and y for angles anticlockwise from +y."""
    angles = np.radians(np.asarray(angles_deg))
    return np.stack([-np.sin(angles), np.cos(angles)], axis=-1)


def _outer(steps: np.ndarray) -> np.ndarray:
    return steps[..., :, None] * steps[..., None, :]


def beam_covariance(beam: Any) -> np.ndarray:
    """Return a beam's covariance in square arcsec along east and north."""
    # East of north turns the opposite way to angles from +y.
    directions = _direction(-beam.pa.to_value(u.deg) + np.array([0, 90]))
    sigmas = u.Quantity([beam.major, beam.minor]).to_value(u.arcsec) / np.sqrt(8 * np.log(2))
    return _outer(directions * sigmas[:, None]).sum(axis=0)


def beam_in_pixels(cube: Cube, x: float, y: float) -> np.ndarray:
    """Return the covariance of the cube's beam along (x, y) at a pixel."""
    to_pixels = np.linalg.inv(pixel_axes(cube.celestial, x, y)[0])
    return to_pixels @ beam_covariance(cube.beam) @ to_pixels.T


def _diameters(cube: Cube, pixel: QTable, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return four standard deviations along the major axis, in arcsec, with and without the beam.

    That is the diameter of a uniform disc with the same second moment.
    """

    def diameter(covariance: np.ndarray) -> np.ndarray:
        xx, yy, xy = covariance[:, 0, 0], covariance[:, 1, 1], covariance[:, 0, 1]
        variance = (xx + yy + np.hypot(xx - yy, 2 * xy)) / 2
        return 4 * np.sqrt(np.maximum(variance, 0))

    covariance = np.zeros_like(axes)
    for name, turn in (("ell_maj", 0), ("ell_min", 90)):
        sigma = _direction(pixel["ell_pa"] + turn) * np.asarray(pixel[name])[:, None] / 2
        covariance += _outer(np.einsum("nij,nj->ni", axes, sigma))
    beam = np.nan if cube.beam is None else beam_covariance(cube.beam)
    return diameter(covariance), diameter(covariance - beam)
