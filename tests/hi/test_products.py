import sqlite3
from contextlib import closing

import astropy.units as u
import numpy as np
import pytest
from astropy.io import ascii, fits
from astropy.table import QTable, Table
from astropy.wcs import WCS

import skysift
from skysift import InputError, hi
from skysift.hi import boxes

KMS_AXIS = {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRVAL3": 2000.0, "CDELT3": -5.0, "CRPIX3": 1.0}


@pytest.fixture(scope="module")
def catalog(simulated):
    return hi.measure(simulated.cube, simulated.labels)


def test_moments_worked_by_hand(cube_of):
    values, labels = np.zeros((2, 8, 3, 4))
    values[:, 1, 2], labels[:, 1, 2] = [9, 1, 0, 3, -2, 9, 9, 9], [0, 5, 5, 2, 2, 0, 0, 0]
    moments = hi.moment_maps(cube_of(values, **KMS_AXIS), labels, velocity=False)
    assert moments.mom0.unit == u.Jy / u.beam * u.km / u.s
    maps = (moments.mom0, moments.mom1, moments.mom2, moments.channels, moments.ids)
    expected = [10, 2000 - 5 * 2.5, 5 * np.sqrt(0.75), 4, 2]
    assert [sky.data[1, 2] for sky in maps] == pytest.approx(expected)
    np.testing.assert_array_equal([sky.data[0, 0] for sky in maps], [0, np.nan, np.nan, 0, 0])
    bright = hi.moment_maps(cube_of(values, **KMS_AXIS), labels, cut=2)
    assert (bright.mom1.data[1, 2], bright.mom2.data[1, 2]) == (1985, 0)


@pytest.mark.parametrize("slab_voxels", [2**21, 3000])
def test_products_add_up_to_the_catalogues_flux(simulated, catalog, monkeypatch, slab_voxels):
    monkeypatch.setattr(boxes, "SLAB_VOXELS", slab_voxels)
    cube, labels = simulated.cube, simulated.labels
    total = hi.moment_maps(cube, labels).mom0.data.sum() / cube.beam_pixels
    assert total == pytest.approx(catalog["flux_jykms"].value.sum(), 1e-4)
    for row in catalog:
        source = hi.source_products(cube, labels, row)
        assert np.sum(source.mask.data) == source.spectrum["n_pix"].sum() == row["n_pix"]
        assert u.isclose(source.spectrum["f_sum"].sum() * cube.spectral.step, row["f_sum"])
        flux = source.moments.mom0.data.sum() / cube.beam_pixels
        assert flux == pytest.approx(row["flux_jykms"].value, 1e-4)


def test_cuts_pass_through_the_centroid_at_their_angles(simulated, catalog):
    z, y, x = np.indices(simulated.cube.shape)
    row = catalog[0]
    source = hi.source_products(simulated.cube.with_data(x + 10 * y + z), simulated.labels, row)
    for pv, angle in ((source.pv, row["kin_pa"]), (source.pv_minor, row["kin_pa"] + 90 * u.deg)):
        near = abs(pv.offsets) < 60 * u.arcsec
        steps = pv.offsets[near].value / 6
        expected = row["x"] + 10 * row["y"] + steps * (10 * np.cos(angle) - np.sin(angle))
        np.testing.assert_allclose(pv.data[0, near], expected + source.origin[0], 1e-5)
    assert np.corrcoef(np.nonzero(source.pv.mask))[0, 1] > 0.5


def test_own_products_read_back(simulated, catalog, tmp_path):
    hi.write_products(simulated.cube, simulated.labels, catalog, tmp_path)
    labels = skysift.read_cube(tmp_path / "labels.fits")
    np.testing.assert_array_equal(labels.data, simulated.labels.data)
    assert labels.same_grid(simulated.cube)
    again = QTable.read(tmp_path / "sources.ecsv")
    assert again.meta == catalog.meta
    assert (again["hi_mass"] == catalog["hi_mass"]).all()
    mom0 = skysift.read_map(tmp_path / "mom0.fits")
    assert mom0.unit == u.Jy / u.beam * u.km / u.s
    assert np.isfinite(mom0.data).all()
    with pytest.raises(InputError, match="is an input"):
        hi.write_products(simulated.cube, tmp_path / "labels.fits", catalog[:1], tmp_path)
    assert len(QTable.read(tmp_path / "sources.ecsv")) == 3


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
def test_sofias_files_are_in_jy_and_si_whatever_the_cube(simulated, cube_of, tmp_path):
    cube = cube_of(simulated.cube.data * 1e3, BUNIT="mJy/beam", **KMS_AXIS)
    labels = simulated.labels.data
    catalog = hi.measure(cube, labels)
    paths = hi.write_sofia_products(cube, labels, catalog, tmp_path, "field.fits")
    assert sorted(paths) == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert len(paths) == 8 + 3 * 13

    table = Table.read(tmp_path / "field_cat.xml")
    text = Table.read(tmp_path / "field_cat.txt", format="ascii", header_start=18)
    assert {"freq", "v_opt"}.isdisjoint(table.colnames)
    for name in ("v_rad", "w50", "f_sum"):
        for written in (table, text):
            np.testing.assert_allclose(written[name], catalog[name].value * 1e3)

    stem, row = tmp_path / "field_cubelets" / "field_2", table[1]
    data, header = fits.getdata(f"{stem}_cube.fits", header=True)
    assert (header["BUNIT"], header["CUNIT3"], header["CDELT3"]) == ("Jy/beam", "m/s", -5000)
    assert data[fits.getdata(f"{stem}_mask.fits") == 1].max() == pytest.approx(row["f_max"])
    mom0, header = fits.getdata(f"{stem}_mom0.fits", header=True)
    assert header["BUNIT"] == "Jy/beam*m/s"
    assert mom0.sum() / cube.beam_pixels == pytest.approx(row["f_sum"], 1e-5)
    peak = np.unravel_index(mom0.argmax(), mom0.shape)
    assert WCS(header).array_index_to_world_values(*peak)[0] == pytest.approx(row["ra_peak"], 1e-9)
    spectrum = ascii.read(f"{stem}_spec.txt", names=["chan", "v", "f_sum", "n_pix"])
    assert spectrum["f_sum"].sum() * 5000 == pytest.approx(row["f_sum"], 1e-6)
    assert spectrum["chan"][spectrum["f_sum"].argmax()] == row["z_peak"]


def test_settings_choose_the_files_and_names_stay_text(simulated, tmp_path):
    prefix = 'O\'Neil "x"); DROP'
    catalog = hi.measure(simulated.cube, simulated.labels, prefix=prefix)
    switches = {"output.writeCatXML": False, "output.writeCatSQL": True, "output.writeKarma": True}
    settings = hi.SofiaSettings(switches | {"output.filename": "a", "output.overwrite": False})
    arguments = (simulated.cube, simulated.labels, catalog, tmp_path)
    paths = hi.write_sofia_products(*arguments, settings=settings)
    assert [path.name for path in paths] == ["a_cat.txt", "a_cat.sql", "a_cat.ann"]
    text = Table.read(paths[0], format="ascii.commented_header", header_start=18)
    assert list(text["name"]) == list(catalog["name"])
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(paths[1].read_text())
        rows = database.execute("SELECT name, rel FROM `SoFiA-Catalogue`").fetchall()
    assert rows == [(name, None) for name in catalog["name"]]
    assert paths[2].read_text().count("TEXT") == 3
    with pytest.raises(InputError, match=r"output\.overwrite is false"):
        hi.write_sofia_products(*arguments, settings=settings)


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
@pytest.mark.parametrize("sources", [0, 1])
def test_a_bare_cube_and_an_empty_result_are_written_too(tmp_path, sources):
    cube = skysift.Cube(np.random.default_rng(0).normal(size=(5, 6, 7)))
    labels = np.zeros(cube.shape, int)
    labels[2, 3, 4] = sources
    catalog = hi.measure(cube, labels)
    paths = hi.write_sofia_products(cube, labels, catalog, tmp_path)
    paths += hi.write_products(cube, labels, catalog, tmp_path)
    assert all(path.is_file() for path in paths)
    assert len(Table.read(tmp_path / "cube_cat.xml")) == sources
