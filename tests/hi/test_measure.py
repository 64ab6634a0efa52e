import tracemalloc

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

import skysift
from skysift import InputError, hi
from skysift.arrays import LazyArray, box_shape
from skysift.hi import boxes

BEAM_PIXELS = np.pi / np.log(16) * 25 * 15 / 36
CHANNEL_HZ = 36621.09375
PHYSICAL = ("ra_icrs", "dec_icrs", "freq", "v_opt", "flux_jyhz", "flux_jykms", "err_flux_jyhz")
PHYSICAL += ("snr", "w20_kms", "w50_kms", "wm50_kms", "redshift", "distance", "hi_mass")
PHYSICAL += ("size_kpc", "kin_pa_sky")


@pytest.fixture
def line():
    """One sight line with the profile 1, 4, 10, 6, 1 in channels 3 to 7."""
    values = np.zeros((12, 8, 9), np.float32)
    values[3:8, 2, 5] = [1, 4, 10, 6, 1]
    return values, (values > 0) * 7


def assert_same(ours, theirs, names, rtol):
    for name in names:
        assert u.allclose(u.Quantity(ours[name]), u.Quantity(theirs[name]), rtol, equal_nan=True), (
            name
        )


def test_values_worked_by_hand(cube_of, line):
    (row,) = hi.measure(cube_of(line[0]), line[1])
    assert (row["id"], row["n_pix"], row["z_min"], row["z_max"], row["z_peak"]) == (7, 5, 3, 7, 5)
    assert (row["x"], row["y"], row["z"]) == pytest.approx((5, 2, 112 / 22))
    assert row["f_sum"].to_value(u.Jy * u.Hz) == pytest.approx(22 / BEAM_PIXELS * CHANNEL_HZ)
    assert row["w50"].to_value(u.Hz) == pytest.approx((6.2 - (4 + 1 / 6)) * CHANNEL_HZ)
    assert row["w20"].to_value(u.Hz) == pytest.approx((6.8 - (3 + 1 / 3)) * CHANNEL_HZ)
    assert u.isclose(row["flux_jyhz"], row["f_sum"])
    assert u.isclose(row["flux_jykms"], row["f_sum"] / row["freq"] * 299792.458 * u.km / u.s)
    assert row["hi_mass"].value == pytest.approx(49.7 * (row["distance"] ** 2 * row["f_sum"]).value)


def test_without_physical_sums_are_plain(cube_of, line):
    (row,) = hi.measure(cube_of(line[0]), line[1], physical=False)
    assert row["f_sum"] == 22 * u.Jy / u.beam
    assert row["w50"].unit == u.pix
    assert np.isfinite(row["hi_mass"])


def test_absorption_keeps_its_shape_and_has_no_mass(cube_of, line):
    emission, absorption = (hi.measure(cube_of(s * line[0]), line[1]) for s in (1, -1))
    assert_same(absorption, emission, ("x", "y", "z", "w20", "w50", "z_peak"), 1e-9)
    assert absorption["f_sum"] == -emission["f_sum"]
    assert np.isnan(absorption["hi_mass"])


def test_simulated_galaxies_are_recovered(simulated):
    found, truth = hi.measure(simulated.cube, simulated.labels), simulated.galaxies
    np.testing.assert_allclose(found["hi_mass"].value, truth["mass_msun"], rtol=0.05)
    np.testing.assert_allclose(found["distance"].value, truth["distance_mpc"], rtol=0.002)
    np.testing.assert_allclose([found["x"], found["y"]], [truth["x"], truth["y"]], atol=0.2)
    assert (abs((found["kin_pa_sky"].value - truth["pa_deg"] + 180) % 360 - 180) < 5).all()


@pytest.mark.parametrize("change", ["stokes third", "stokes first", "mJy", "reversed", "MHz"])
def test_the_physical_catalogue_ignores_how_the_file_is_saved(simulated, tmp_path, change):
    data, labels = simulated.cube.data, simulated.labels.data
    header = simulated.cube.make_header()
    if change == "mJy":
        data, header["BUNIT"] = data * 1e3, "mJy/beam"
    elif change == "MHz":
        header.update(CUNIT3="MHz", CRVAL3=header["CRVAL3"] / 1e6, CDELT3=header["CDELT3"] / 1e6)
    elif change == "reversed":
        data, labels = data[::-1], labels[::-1]
        header.update(CDELT3=-header["CDELT3"], CRPIX3=len(data) + 1 - header["CRPIX3"])
    else:
        place = 3 if change == "stokes third" else 1
        data = np.expand_dims(data, 4 - place)
        for axis in range(3, place - 1, -1):
            for key in ("CTYPE", "CUNIT", "CRPIX", "CRVAL", "CDELT"):
                header.rename_keyword(f"{key}{axis}", f"{key}{axis + 1}")
        header.update({f"CTYPE{place}": "STOKES", f"CRVAL{place}": 1, f"CRPIX{place}": 1})
    fits.writeto(tmp_path / "cube.fits", data, header)
    changed = hi.measure(skysift.read_cube(tmp_path / "cube.fits"), labels)
    assert_same(changed, hi.measure(simulated.cube, simulated.labels), (*PHYSICAL, "f_sum"), 1e-5)


def test_flux_is_the_same_per_pixel_in_kelvin_and_after_smoothing(cube_of, line):
    values, labels = line[0], np.ones(line[0].shape, int)
    (row,) = hi.measure(cube_of(values), labels)
    kelvin = 1.2218e6 / (row["freq"].to_value(u.GHz) ** 2 * 25 * 15)
    smoothed = 4 * ndimage.uniform_filter(values, (1, 3, 3), mode="constant")
    for cube in (
        cube_of(values / BEAM_PIXELS, BUNIT="Jy/pixel"),
        cube_of(values * kelvin, BUNIT="K"),
        cube_of(smoothed, BMAJ=50 / 3600, BMIN=30 / 3600),
    ):
        assert u.isclose(hi.measure(cube, labels)["flux_jyhz"][0], row["flux_jyhz"], 1e-3)


@pytest.mark.parametrize(
    ("cards", "blank", "note"),
    [
        ({"BMAJ": -1.0}, "flux_jyhz", "pass beam="),
        ({"BUNIT": None}, "flux_jykms", "pass unit="),
        ({"RESTFRQ": None}, "redshift", "pass rest_frequency='HI'"),
        ({"RESTFRQ": 1.6654e9}, "hi_mass", "not that of H I"),
        ({"CTYPE3": None}, "w50_kms", "widths are in channels"),
        ({"CTYPE1": None, "CTYPE2": None}, "ra_icrs", "no sky coordinates"),
    ],
)
def test_a_missing_fact_leaves_blanks_and_a_note(cube_of, line, cards, blank, note):
    catalog = hi.measure(cube_of(line[0], **cards), line[1])
    assert np.isnan(catalog[blank])
    assert np.isnan(catalog["hi_mass"])
    assert catalog["voxel_sum"].value == 22
    assert note in " ".join(catalog.meta["notes"])


def test_nothing_found_gives_every_column(simulated):
    empty = hi.measure(simulated.cube, np.zeros(simulated.cube.shape, np.uint8))
    full = hi.measure(simulated.cube, simulated.labels)
    assert len(empty) == 0
    assert [(c.info.name, c.unit) for c in empty.itercols()] == [
        (c.info.name, c.unit) for c in full.itercols()
    ]


def test_flags_mark_edges_blanks_and_neighbours(cube_of):
    values, labels = np.ones((8, 9, 10)), np.zeros((8, 9, 10), int)
    labels[3, 0, 2], labels[7, 4, 4], labels[2, 6, 7], labels[4, 3, 7:9] = 1, 2, 3, [4, 5]
    labels[5, 7, 2], values[5, 7, 2], values[1, 6, 7] = 6, np.inf, np.nan
    catalog = hi.measure(cube_of(values), labels)
    assert list(catalog["flag"]) == [1, 2, 4, 8, 8, 4]
    assert list(catalog["n_pix"]) == [1, 1, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.ones((3, 8, 9), int), r"shape \(3, 8, 9\) and the cube \(12, 8, 9\)"),
        (np.full((12, 8, 9), 0.5), "whole numbers"),
        (np.full((12, 8, 9), -1), "whole numbers"),
    ],
)
def test_bad_labels_are_refused(cube_of, line, labels, message):
    with pytest.raises(InputError, match=message):
        hi.measure(cube_of(line[0]), labels)


def test_labels_on_another_grid_are_refused(cube_of, line):
    with pytest.raises(InputError, match="coordinates differ"):
        hi.measure(cube_of(line[0]), cube_of(line[1], CRPIX1=3.0))


@given(labels=arrays(np.int32, (4, 5, 6), elements=st.sampled_from([0, 0, 1, 2, 900])))
def test_sums_and_boxes_agree_with_scipy(cube_of, labels):
    values = np.random.default_rng(0).normal(size=labels.shape)
    catalog = hi.measure(cube_of(values), labels)
    assert list(catalog["id"]) == sorted(set(labels.ravel()) - {0})
    for row in catalog:
        assert row["voxel_sum"].value == pytest.approx(values[labels == row["id"]].sum())
        box = tuple(slice(row[f"{a}_min"], row[f"{a}_max"] + 1) for a in "zyx")
        assert box == ndimage.find_objects(labels)[row["id"] - 1]


def test_a_source_read_in_pieces_measures_the_same(simulated, monkeypatch):
    whole = hi.measure(simulated.cube, simulated.labels)
    monkeypatch.setattr(boxes, "SLAB_VOXELS", 2000)
    pieces = hi.measure(simulated.cube, simulated.labels)
    exact = [n for n in whole.colnames[1:] if n[:3] not in ("err", "snr") and n != "distance_from"]
    assert_same(pieces, whole, exact, 1e-9)
    assert_same(pieces, whole, ["err_f_sum"], 0.1)


class Tiled(LazyArray):
    """One channel, repeated without being stored."""

    def __init__(self, plane, depth):
        self.plane, self.shape, self.dtype = plane, (depth, *plane.shape), plane.dtype

    def _read(self, box):
        return np.broadcast_to(self.plane[box[1:]], box_shape(box)).copy()


def test_memory_stays_far_below_the_size_of_a_source_that_spans_the_cube(cube_of):
    plane = np.random.default_rng(0).normal(size=(400, 500))
    cube = cube_of(np.broadcast_to(0, (400, *plane.shape))).with_data(Tiled(plane, 400))
    tracemalloc.start()
    (row,) = hi.measure(cube, Tiled((plane > 2).astype(np.uint8), 400))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert row["voxel_sum"].value == pytest.approx(400 * plane[plane > 2].sum())
    assert peak < cube.data.size * 8 / 3
