"""Real cubes, against what SoFiA 2.5.1 made of them."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from skysift import hi, read_cube
from skysift.fitsio import open_image

CUBES = ["NGC_2903", "WEIN069", "ngc6946", *(f"eridanus_sub_{n}_cube" for n in (9, 20, 27))]
CASES = [(cube, par) for cube in CUBES for par in ("defaults", "local_dilated", "reliable")]
CASES.remove(("WEIN069", "reliable"))


def find(shared_data, cube, par):
    settings = hi.read_sofia_settings(shared_data / "sofia" / "settings" / f"{par}.par")
    cube = read_cube(shared_data / "cubes" / f"{cube}.fits")
    return hi.find(cube, method="sofia", settings=settings)


def sofia_catalog(path):
    lines = path.read_text().splitlines()
    names = next(line for line in lines if line.split()[1:3] == ["name", "id"]).split()[2:]
    rows = [line.split()[-len(names) :] for line in lines if line.strip() and line[0] != "#"]
    return Table(np.array(rows, float), names=names)


@pytest.mark.parametrize(("cube", "par"), CASES)
def test_sources_are_sofias(shared_data, cube, par):
    found, stem = find(shared_data, cube, par), shared_data / "sofia" / "expected" / f"{cube}.{par}"
    ours, theirs = found.catalog, sofia_catalog(stem.with_name(f"{stem.name}_cat.txt"))
    labels, expected = np.asarray(found.labels.data), fits.getdata(f"{stem}_mask.fits.gz").squeeze()
    assert len(ours) == len(theirs)
    for label in ours["id"]:
        a, b = labels == label, expected == label
        assert (a & b).sum() / (a | b).sum() >= 0.99
    for axis in "xyz":
        np.testing.assert_allclose(ours[axis], theirs[axis], atol=0.1)
    np.testing.assert_allclose(np.nan_to_num(ours["rel"]), theirs["rel"], atol=1e-3)
    assert list(ours["flag"] & 7) == list(theirs["flag"].astype(int) & 7)

    # SoFiA's widths and fluxes are in the unit of CDELT3, whatever its labels say.
    pixels, header = open_image(shared_data / "cubes" / f"{cube}.fits")
    step = abs(header["CDELT3"])
    if cube == "WEIN069":  # Its beam is bad, so there are no fluxes.
        data = np.squeeze(pixels[...])
        sums = [data[expected == label].sum() for label in ours["id"]]
        np.testing.assert_allclose(ours["voxel_sum"].value, sums, rtol=0.01)
    else:
        np.testing.assert_allclose(ours["f_sum"].value, theirs["f_sum"], rtol=0.01)
    for width in ("w20", "w50"):
        channels = (ours[width] / abs(found.cube.spectral.step)).to_value("")
        np.testing.assert_allclose(channels * step, theirs[width], rtol=0.01)


def test_an_old_file_gives_its_published_detections(shared_data):
    ours = find(shared_data, "ngc4036_field", "ngc4036_field").catalog
    theirs = sofia_catalog(shared_data / "sofia" / "expected" / "ngc4036_field.published_cat.txt")
    assert list(ours["n_pix"]) == list(theirs["n_pix"]) == [71, 860, 145]
    for name in ("x", "y", "z", "f_sum", "rel", "w20", "w50"):
        np.testing.assert_allclose(np.asarray(ours[name]), theirs[name], rtol=1e-4)


def test_a_bad_beam_does_not_hide_the_sources(shared_data):
    found = find(shared_data, "WEIN069", "reliable")
    assert len(found) >= 3
    assert "The beam is unknown" in found.notes[0]
