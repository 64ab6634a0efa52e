"""Catalogues of real cubes, given the masks of SoFiA 2.5.1 and of the WALLABY survey."""

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table

import skysift
from skysift import hi

CUBES = ["NGC_2903", "WEIN069", "ngc6946", *(f"eridanus_sub_{n}_cube" for n in (9, 20, 27))]
CASES = [f"{cube}.{name}" for cube in CUBES for name in ("defaults", "local_dilated", "reliable")]
CASES.remove("WEIN069.reliable")


@pytest.mark.parametrize("case", CASES)
def test_sofias_mask_gives_sofias_values(shared_data, case):
    name, stem = case.partition(".")[0], shared_data / "sofia" / "expected" / case
    cube = skysift.read_cube(shared_data / "cubes" / f"{name}.fits")
    ours = hi.measure(cube, f"{stem}_mask.fits.gz")
    theirs = Table.read(f"{stem}_cat.txt", format="ascii.commented_header", header_start=18)
    if name == "WEIN069":  # SoFiA takes BMAJ = -1 for a beam of one degree.
        ours["f_sum"] = ours["voxel_sum"] * 39062.5 / (np.pi / np.log(16) * 600**2)
    if name != "ngc6946":  # SoFiA gives it a negative right ascension.
        assert list(ours["name"]) == list(theirs["name"])
    assert ours.colnames[:37] == theirs.colnames[:37]
    for column in ("id", "n_pix", "x_min", "y_max", "z_min", "x_peak", "y_peak", "z_peak"):
        np.testing.assert_array_equal(ours[column], theirs[column], column)
    for column in ("x", "y", "z", "ra", "dec", "ell_maj", "ell_pa"):
        expected = theirs[column] % 360 if column == "ra" else theirs[column]
        np.testing.assert_allclose(ours[column].value, expected, 0, 1e-4, err_msg=column)
    for column in ("f_sum", "w20", "w50", "wm50"):
        np.testing.assert_allclose(ours[column].value, theirs[column], 1e-4, err_msg=column)


@pytest.mark.parametrize(("number", "flux"), [(9, 39424), (20, 48292), (27, 33030)])
def test_wallaby_fluxes(shared_data, number, flux):
    stem = shared_data / "cubes" / f"eridanus_sub_{number}"
    (row,) = hi.measure(skysift.read_cube(f"{stem}_cube.fits"), f"{stem}_mask.fits")
    assert u.isclose(row["flux_jyhz"], flux * u.Jy * u.Hz, 1e-4)
