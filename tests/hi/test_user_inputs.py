"""Arrays given by hand, and the files that come with a cube."""

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from skysift import Cube, InputError, hi, read_cube
from skysift.hi.parameters import SourceFindingParameters


@pytest.fixture(scope="module")
def catalog(simulated):
    return hi.measure(simulated.cube, simulated.labels)


def find(cube, settings):
    return hi.find(cube, method="sofia", settings=settings)


def save(path, image, **cards):
    merged = dict(image.make_header()) | cards
    header = fits.Header({key: value for key, value in merged.items() if value is not None})
    fits.writeto(path, np.asarray(image.data), header)
    return path


def test_a_cube_made_by_hand_measures_like_the_file(simulated, catalog):
    cube = simulated.cube
    header = cube.make_header()
    header.update(CTYPE4="STOKES", CRVAL4=1, CRPIX4=1, CDELT4=1)
    beam = (cube.beam.major, cube.beam.minor, cube.beam.pa)
    for made in (
        Cube(cube.data, WCS(header), "Jy/beam", beam),
        Cube(cube.data * 1000 * u.mJy / u.beam, WCS(header).swapaxes(2, 3), beam=cube.beam),
    ):
        measured = hi.measure(made, simulated.labels)
        np.testing.assert_allclose(measured["hi_mass"], catalog["hi_mass"], rtol=1e-5)
        assert len(hi.source_products(made, simulated.labels, measured[0]).spectrum) > 20
    assert Cube(cube.data, cube.celestial).cutout(np.s_[1:3, 1:3, 1:3]).spectral is None
    for wcs in (header, cube.wcs.swapaxes(0, 2)):
        with pytest.raises(InputError, match="WCS"):
            Cube(cube.data, wcs)


def test_masked_values_are_blanks_and_masked_labels_are_no_source(simulated, catalog):
    cube, labels = simulated.cube, np.asarray(simulated.labels.data)
    values = cube.data.copy()
    values[tuple(np.argwhere(labels == 1)[0])] = 1e6
    masked = cube.with_data(np.ma.masked_greater(values, 1e5))
    measured = hi.measure(masked, np.ma.masked_equal(labels, 3))
    assert list(catalog["n_pix"][:2] - measured["n_pix"]) == [1, 0]
    np.testing.assert_allclose(measured["f_sum"], catalog["f_sum"][:2], rtol=0.01)


def test_bare_jansky_is_not_taken_to_be_per_pixel(simulated, cube_of):
    measured = hi.measure(cube_of(simulated.cube.data, BUNIT="Jy"), simulated.labels)
    assert np.isnan(measured["flux_jykms"]).all()
    assert "unit='Jy/beam'" in measured.meta["notes"][0]


def test_topocentric_redshifts_carry_a_note(simulated, cube_of):
    measured = hi.measure(cube_of(simulated.cube.data, SPECSYS="TOPOCENT"), simulated.labels)
    assert "Earth's motion" in measured.meta["notes"][0]


def test_absorption_found_by_inverting_has_no_mass(simulated):
    found = find(simulated.cube.with_data(-simulated.cube.data), {"input.invert": True})
    assert len(found) > 0
    assert (found.catalog["flux_jyhz"] > 0).all()
    assert np.isnan(found.catalog["hi_mass"]).all()


@pytest.mark.parametrize("key", ["input.mask", "input.noise", "input.weights", "input.gain"])
def test_a_named_cube_on_another_grid_is_refused(simulated, tmp_path, key):
    path = save(tmp_path / "other.fits", simulated.labels, CRPIX1=3.0)
    with pytest.raises(InputError, match=f"{key}: the coordinates"):
        find(simulated.cube, {key: path})


def test_a_velocity_mask_must_run_the_way_of_a_frequency_cube(simulated, catalog, tmp_path):
    first, second = simulated.cube.spectral.velocities([0, 1], "VRAD").value
    cards = {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRPIX3": 1, "CRVAL3": first}
    same = save(tmp_path / "same.fits", simulated.labels, CDELT3=second - first, **cards)
    np.testing.assert_array_equal(hi.measure(simulated.cube, same)["f_sum"], catalog["f_sum"])
    flipped = save(tmp_path / "flipped.fits", simulated.labels, CDELT3=first - second, **cards)
    with pytest.raises(InputError, match="coordinates differ"):
        hi.measure(simulated.cube, flipped)


@pytest.mark.parametrize("written", [None, "m/s"])
def test_a_mask_with_the_cubes_header_takes_its_spectral_unit(simulated, tmp_path, written):
    cards = {"CTYPE3": "VRAD", "CUNIT3": written, "CRVAL3": 3000.0, "CDELT3": 7.7}
    cube = read_cube(save(tmp_path / "cube.fits", simulated.cube, **cards), spectral_unit="km/s")
    mask = save(tmp_path / "mask.fits", simulated.labels, **cards)
    assert len(hi.measure(cube, mask)) == 3
    assert len(find(cube, {"input.mask": mask, "scfind.enable": False})) == 3


@pytest.mark.parametrize(
    ("name", "write"),
    [("cube_mask.fits", hi.write_sofia_products), ("labels.fits", hi.write_products)],
)
def test_no_product_replaces_the_input_mask(simulated, tmp_path, name, write):
    mask = save(tmp_path / name, simulated.labels)
    before = mask.read_bytes()
    found = find(simulated.cube, {"input.mask": mask})
    with pytest.raises(InputError, match="is an input"):
        write(found.cube, found.labels, found.catalog, tmp_path)
    assert mask.read_bytes() == before


def test_sofia_files_take_a_plain_table_and_a_dict(simulated, catalog, tmp_path):
    sources = simulated.cube, simulated.labels, Table(catalog[:1])
    hi.write_sofia_products(*sources, tmp_path, settings={"output.writeCubelets": True})
    assert " Jy " in (tmp_path / "cube_cubelets/cube_1_spec.txt").read_text()


def test_the_notebook_finds_input_data_beside_the_settings_and_obeys_overwrite(simulated, tmp_path):
    cube = save(tmp_path / "field.fits", simulated.cube)
    par = tmp_path / "field.par"
    par.write_text("input.data = field.fits\noutput.overwrite = false\n")
    values = dict.fromkeys(SourceFindingParameters.model_fields)
    values |= {"method": "sofia", "sofia_files": False, "gallery_size": 0, "seed": 0}
    values |= {"inject_galaxies": 0}
    values |= {"sofia_par": par, "output_dir": tmp_path}
    assert SourceFindingParameters.check(values).cube_path == cube
    (tmp_path / "sofia").mkdir()
    (tmp_path / "sofia/field_cat.txt").write_text("earlier")
    with pytest.raises(InputError, match=r"output\.overwrite is false"):
        SourceFindingParameters.check(values)


def test_a_blank_that_is_no_number_is_refused(simulated, tmp_path):
    with pytest.raises(InputError, match="blank='x'"):
        read_cube(save(tmp_path / "cube.fits", simulated.cube), blank="x")
