from dataclasses import replace

import numpy as np
import pytest
from astropy import units as u
from astropy.table import QTable
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from skysift import InputError, SkyMap, filaments, read_map

SHAPE, LINE = (90, 140), ((30, 30), (60, 110))
TIPS = np.hypot(4, 36 / 11.5) / 2  # A spine runs a quarter of the FWHM into each rounded tip.
LENGTH = (np.hypot(30, 80) + TIPS) * 11.5


def segmentation(sky, mask, **options):
    maps = (sky.derived(0.8 * mask, "probability"), sky.derived(mask.astype(np.uint8), "mask"))
    return filaments.Segmentation(*maps, **options)


def catalog_of(sky, level=1.4, **options):
    """Measure under a plain threshold, so that these tests do not depend on a model."""
    return filaments.catalog(sky, segmentation(sky, np.asarray(sky.data) > level), **options)


def test_a_straight_filament_measures_as_drawn(lines, map_of):
    sky = map_of(2e21 * lines(SHAPE, LINE))
    (row,) = catalog_of(sky, 2.8e21, distance=2 * u.kpc).table
    assert u.isclose(row["length"], LENGTH * u.arcsec, rtol=0.03)
    assert u.isclose(row["width"], 4 * 11.5 * u.arcsec, rtol=0.03)
    assert row["width_err"] < 0.03 * row["width"]
    assert u.isclose(
        row["orientation"], (90 + np.degrees(np.arctan2(30, 80))) * u.deg, atol=1 * u.deg
    )
    assert u.isclose(row["lon"], 30 * u.deg - 70 * 11.5 * u.arcsec, atol=15 * u.arcsec, rtol=0)
    assert u.isclose(row["lat"], 45 * 11.5 * u.arcsec, atol=15 * u.arcsec)
    assert row["contrast"].value == pytest.approx(1, abs=0.03)
    assert row["probability"].value == pytest.approx(0.8)
    assert u.isclose(row["column_density"], 2e21 / u.cm**2, rtol=0.03)
    assert row["curvature"] * row["length"] < 40 * u.deg
    assert not any(row[name] for name in row.colnames if name.startswith("flag_"))
    # 2e21 cm-2 is 44.9 solar masses a square parsec, and a pixel is 0.1115 pc.
    line_mass = 44.9 * 1.0645 * np.hypot(4, 36 / 11.5) * 0.1115
    assert u.isclose(row["line_mass"], line_mass * u.solMass / u.pc, rtol=0.03)
    assert u.isclose(row["mass"], line_mass * LENGTH / 11.5 * 0.1115 * u.solMass, rtol=0.04)


def test_an_arc_has_the_curvature_of_its_radius(map_of):
    y, x = np.mgrid[:100, :130]
    arc = np.exp(-0.5 * ((np.hypot(y - 10, x - 65) - 50) / 2) ** 2) * (y > 25)
    (row,) = catalog_of(map_of(1 + arc)).table
    assert u.isclose(row["curvature"], 1 * u.rad / (50 * 11.5 * u.arcsec), rtol=0.15)


def test_flipped_and_oblong_pixels_give_the_same_filament(lines, map_of):
    values = lines(SHAPE, LINE, width=8, noise=0.001)
    (plain,) = catalog_of(map_of(values)).table
    flipped = map_of(values[:, ::-1], CDELT1=11.5 / 3600, CRPIX1=140.0)
    oblong = map_of(values[::2], CDELT2=23 / 3600)
    for sky in (flipped, oblong):
        (row,) = catalog_of(sky).table
        profile = filaments.radial_profile(sky, catalog_of(sky).spines, 1)
        half = profile["offset"][profile["median"].value > 1.5]
        assert u.isclose(np.ptp(half), plain["fwhm"], rtol=0.15)
        for name in ("length", "width", "orientation", "lat"):
            assert u.isclose(row[name], plain[name], rtol=0.04), name


def test_the_beam_is_taken_out_across_the_spine(lines, map_of):
    values = lines(SHAPE, ((45, 20), (45, 120)), width=5, beam=4.4)
    (row,) = catalog_of(map_of(values, BMAJ=4.4 * 11.5 / 3600, BMIN=2.6 * 11.5 / 3600)).table
    assert u.isclose(row["width"], 5 * 11.5 * u.arcsec, rtol=0.03)


@pytest.mark.parametrize(
    ("other", "lengths", "branches"),
    [
        (((15, 50), (75, 90)), [72, 100], 0),  # a crossing
        (((45, 70), (85, 70)), [40, 100], 0),  # a long side arm
        (((45, 70), (60, 72)), [100], 1),  # a short one
        (((45, 120), (90, 110)), [46, 100], 0),  # two that meet at their tips
    ],
)
def test_networks_split_as_the_eye_would(other, lengths, branches, lines, map_of):
    values = np.maximum(lines((100, 140), ((45, 20), (45, 120))), lines((100, 140), other))
    found = catalog_of(map_of(values))
    np.testing.assert_allclose(np.sort(found.table["length"].value) / 11.5, lengths, rtol=0.1)
    assert found.table["branches"].sum() == found.spines["branch"].max() == branches


def test_a_filament_across_the_seam_counts_once(lines, map_of):
    values = np.roll(lines((60, 720), ((20, 100), (40, 200))), -140, axis=1)
    cards = {"CDELT1": -0.5, "CDELT2": 0.5, "CRPIX1": 365.5, "CRPIX2": 31.0, "BMAJ": None}
    sky = map_of(np.hstack([values, values[:, :10]]), **cards)
    found = catalog_of(sky, tile_size=64)
    (row,) = found.table
    assert u.isclose(row["length"], (np.hypot(20, 100) + TIPS) / 2 * u.deg, rtol=0.03)
    assert row["x"].value == pytest.approx(10, abs=1.5)
    assert not row["flag_edge"]
    np.testing.assert_array_equal(found.ids.data, np.asarray(sky.data) > 1.4)
    assert filaments.radial_profile(sky, found.spines, 1)["median"].value.max() > 1.9


@pytest.mark.parametrize("level", [1.4, 1.8])
def test_a_wide_filaments_wings_are_not_its_background(level, lines, map_of):
    (row,) = catalog_of(map_of(lines((150, 220), ((60, 50), (90, 170)), width=17)), level).table
    assert row["contrast"].value == pytest.approx(1, abs=0.1)


def test_a_clipped_moment_map_keeps_its_widths(lines, map_of):
    values = lines(SHAPE, LINE) - 1
    (row,) = catalog_of(map_of(np.where(values > 0.04, values, 0)), 0.4).table
    assert u.isclose(row["width"], 4 * 11.5 * u.arcsec, rtol=0.06)


def test_atoms_weigh_half_as_much_as_molecules(lines, map_of, tmp_path):
    molecules, atoms = (map_of(lines(SHAPE, LINE), BUNIT=f"{kind}/cm^2") for kind in ("H2", "HI"))
    atoms = read_map(atoms.write(tmp_path / "copy.fits"))
    heavy, light = (catalog_of(sky, distance="1 kpc").table["mass"] for sky in (molecules, atoms))
    assert u.allclose(heavy, 2 * light)


def test_flags(lines, map_of):
    values = lines((130, 140), ((10, 0), (20, 60)), ((50, 30), (50, 90)), ((80, 30), (80, 36)))
    values += lines((130, 140), ((110, 40), (115, 120)), width=0.5, noise=0) - 1
    values[52:55, 60:63] = np.nan
    table = catalog_of(map_of(values)).table
    table.sort("y")
    names = ["flag_edge", "flag_blank", "flag_low_aspect", "flag_unresolved"]
    np.testing.assert_array_equal([table[name] for name in names], np.eye(4))
    assert u.isclose(table["width"][3], 18 * u.arcsec)


def test_dark_lanes_have_negative_contrast_and_no_mass(lines, map_of):
    sky = map_of(lines(SHAPE, LINE, contrast=-0.5))
    seg = segmentation(sky, np.asarray(sky.data) < 0.8, polarity="absorption")
    table = filaments.measure(sky, seg, distance=1 * u.kpc)
    assert (table["contrast"].value[0], table["excess"].value[0]) == pytest.approx(
        (-0.5, -0.5), abs=0.02
    )
    assert "length_pc" in table.colnames
    assert "mass" not in table.colnames


def test_tiles_do_not_change_the_catalogue(simulated, segmented):
    whole, tiled = (filaments.catalog(simulated.sky, segmented, tile_size=n) for n in (999, 70))
    assert len(whole.table) > 20
    np.testing.assert_array_equal(tiled.ids.data, whole.ids.data)
    for name in whole.table.colnames:
        np.testing.assert_allclose(tiled.table[name], whole.table[name], rtol=1e-5, err_msg=name)


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.7, 1.5, 3.0]), st.floats(0.05, 0.95))
def test_every_pixel_of_any_mask_belongs_to_one_row(seed, sigma, share):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(37, 45)), sigma)
    level = np.quantile(values, share)
    found = catalog_of(SkyMap(values), level)
    np.testing.assert_array_equal(found.ids.data > 0, values > level)
    counts = np.bincount(found.ids.data.ravel())[1:]
    np.testing.assert_allclose(found.table["area"].value, counts)
    assert counts.all()
    assert set(found.spines["id"][found.spines["branch"] == 0]) == set(found.table["id"])


def test_files_read_back_the_same_also_when_nothing_is_found(lines, map_of, tmp_path):
    sky = map_of(lines(SHAPE, LINE))
    some, none = (catalog_of(sky, level, distance=1 * u.kpc) for level in (1.4, 9))
    assert (len(none.table), none.table.colnames) == (0, some.table.colnames)
    for found in (some, none):
        found.write(tmp_path)
        for name, table in (("filaments", found.table), ("spines", found.spines)):
            back = QTable.read(tmp_path / f"{name}.ecsv")
            assert back.meta == table.meta
            for column in table.colnames:
                np.testing.assert_array_equal(back[column], table[column], strict=True)
                assert back[column].info.description == table[column].info.description


def test_without_a_header_sizes_are_in_pixels_and_it_says_so(lines):
    sky = SkyMap(lines(SHAPE, LINE))
    found = catalog_of(sky)
    assert u.isclose(found.table["length"][0], LENGTH / 11.5 * u.pix, rtol=0.03)
    assert "not deconvolved" in repr(found)
    with pytest.raises(InputError, match="needs sky coordinates"):
        catalog_of(sky, distance=1 * u.kpc)


def test_co_needs_a_conversion_factor_for_masses(lines, map_of):
    values = lines(SHAPE, LINE)
    dust = catalog_of(map_of(values, BUNIT="10^20 cm^-2"), distance=1 * u.kpc).table
    co = map_of(values, BUNIT="K km/s")
    assert "conversion_factor=" in repr(catalog_of(co, distance=1 * u.kpc))
    table = catalog_of(co, distance=1 * u.kpc, conversion_factor="2e20 cm-2 / (K km/s)").table
    assert u.allclose(table["mass"], 2 * dust["mass"])
    for factor in ("2e20", "2e20 cm-2 / K", 2e20):
        with pytest.raises(InputError, match="conversion_factor="):
            catalog_of(co, conversion_factor=factor)


def test_distances_from_tables_and_maps(lines, map_of, tmp_path):
    sky = map_of(lines(SHAPE, ((20, 10), (20, 60)), ((70, 80), (70, 130))))

    def distances(given):
        return catalog_of(sky, distance=given).table["distance"].to_value(u.kpc)

    on, near = sky.pixel_to_world(15, 20), sky.pixel_to_world(105, 80).icrs
    path = tmp_path / "distances.csv"
    path.write_text(f"L,B,Distance\r\n{on.l.deg},{on.b.deg},3\r\n", encoding="utf-8-sig")
    np.testing.assert_array_equal(distances(path), [3, np.nan])
    cloud = {"ra": [near.ra], "dec": [near.dec], "distance": [500] * u.pc, "radius": [3] * u.arcmin}
    np.testing.assert_array_equal(distances(QTable(cloud)), [np.nan, 0.5])
    np.testing.assert_array_equal(distances(QTable({"id": [2, 1], "distance": [5, 4]})), [4, 5])
    steps = replace(sky, data=1000.0 + 1000 * (np.indices(SHAPE)[1] > 70), unit=u.pc)
    np.testing.assert_array_equal(distances(steps.write(tmp_path / "distances.fits")), [1, 2])
    own = QTable({"id": [2], "lon": [on.l.deg], "lat": [on.b.deg], "distance": [3]})
    np.testing.assert_array_equal(distances(own), [3, np.nan])
    own.rename_columns(["lon", "lat"], ["east", "north"])
    for wrong in (own, 2.0, -1 * u.kpc, 3 * u.s, QTable({"id": [1], "d": [2]}), sky):
        with pytest.raises(InputError, match="distance"):
            distances(wrong)
