"""Mock galaxies, in simulated noise and inserted into cubes."""

from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.cosmology import FlatLambdaCDM
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage

from skysift import InputError, hi, read_cube
from skysift.hi import mocks
from skysift.hi.mocks import making
from skysift.hi.mocks.galaxies import Galaxy
from skysift.hi.mocks.making import simulate_stamps
from skysift.hi.mocks.rendering import Sites, render
from skysift.hi.mocks.truth import Overlaid

APEX = SkyCoord(264.021, 48.253, unit="deg", frame="galactic")  # Of the Sun, against the CMB
FLAT = mocks.Survey(edge_noise=1, noise_mjy=1e3)
SILENT = mocks.Survey(noise_mjy=0)
BY_MASS = mocks.Population(snr=None, mass_msun=(5e8, 3e9))


def correlations(values, axis, lags=(1, 2, 3)):
    moved = np.moveaxis(values, axis, 0)
    return [np.nanmean(moved[k:] * moved[:-k]) / np.nanmean(moved**2) for k in lags]


@pytest.fixture(scope="module")
def noise():
    return mocks.simulate((70, 60, 80), galaxies=0, survey=FLAT).cube


@pytest.mark.parametrize("window", mocks.APERTIF_WINDOWS)
def test_an_inserted_galaxy_measures_its_mass(window):
    empty = mocks.APERTIF_WINDOWS[window].cube(np.zeros((110, 130, 170), np.float32))
    made = mocks.insert(empty, galaxies=6, population=BY_MASS, seed=ord(window))
    measured = hi.measure(made.cube, made.labels)["hi_mass"].value
    np.testing.assert_allclose(measured, made.galaxies["mass_msun"], rtol=0.02)
    # The same from first principles, without the conversions that both sides share.
    survey, (z, y, x) = mocks.APERTIF_WINDOWS[window], (made.galaxies[axis] for axis in "zyx")
    sums = ndimage.sum_labels(np.asarray(made.cube.data), made.labels.data, made.galaxies["id"])
    flux_jyhz = sums / (1.1331 * 25 * 15 / 6**2) * 36_621
    redshift = 1420.405752 / (survey.top_mhz - (109 - z) * 0.036621) - 1
    sky = made.cube.celestial.pixel_to_world(x, y)
    dipole = 369.82 / 299_792 * np.cos(sky.separation(APEX)).value
    mpc = FlatLambdaCDM(70, 0.3).luminosity_distance((1 + redshift) / (1 - dipole) - 1).value
    np.testing.assert_allclose(49.7 * mpc**2 * flux_jyhz, made.galaxies["mass_msun"], rtol=0.02)
    assert ((made.galaxies["mass_msun"] >= 5e8) & (made.galaxies["mass_msun"] <= 3e9)).all()


@pytest.mark.parametrize("unit", ["mJy/beam", "K", "Jy/pixel"])
def test_mass_and_rotation_survive_any_unit_and_a_velocity_axis(cube_of, unit):
    axis = {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRPIX3": 1, "CRVAL3": 6000, "CDELT3": 10}
    cube = cube_of(np.zeros((60, 60, 70), np.float32), BUNIT=unit, BPA=40.0, **axis)
    made = mocks.insert(cube, galaxies=1, population=replace(BY_MASS, kinds=("disc",)), seed=2)
    row, truth = hi.measure(made.cube, made.labels)[0], made.galaxies[0]
    assert row["hi_mass"].value == pytest.approx(truth["mass_msun"], rel=0.02)
    assert abs((row["kin_pa_sky"].value - truth["pa_deg"] + 180) % 360 - 180) < 15


@pytest.mark.parametrize("lags", [(), mocks.HANNING])
def test_snr_is_that_of_the_ideal_filter(lags):
    survey = replace(FLAT, beam_arcsec=(14, 12), channel_correlation=lags)
    population = mocks.Population(snr=(9, 9), kinds=("lopsided",), rotation_kms=(60, 60))
    made = mocks.simulate((64, 48, 48), galaxies=1, population=population, survey=survey)
    z, y, x = np.meshgrid(*(fft.fftfreq(n, 1 / n) for n in (64, 48, 48)), indexing="ij")
    along = np.interp(abs(z), range(len(lags) + 2), [1, *lags, 0])
    power = fft.fftn(along * 0.5 ** ((12 * y / 14) ** 2 + (12 * x / 12) ** 2)).real
    signal = abs(fft.fftn(np.asarray(made.model.data))) ** 2
    assert np.sqrt(np.mean(signal / np.maximum(power, 1e-6))) == pytest.approx(9, rel=0.01)


@pytest.mark.parametrize("kind", mocks.KINDS)
def test_only_disturbed_galaxies_differ_from_a_plain_disc(kind):
    def model(name):
        shape = Galaxy(name, 90, 60, 30, disturbance=0.8, disturbance_deg=45)
        box, values, _ = render(shape, 100, sites, 0, np.ones(1))
        return np.asarray(Overlaid(empty.data, [(box, values)]))

    empty = SILENT.cube(np.zeros((60, 80, 80)))
    sites = Sites(empty, np.array([[30.0, 40, 40]]))
    assert model(kind).sum() == pytest.approx(1, abs=1e-3)
    assert (abs(model(kind) - model("disc")).sum() > 0.2) == (kind in mocks.ASYMMETRIC_KINDS)


def test_an_unresolved_galaxy_has_the_shape_of_the_beam():
    population = mocks.Population(kinds=("unresolved",), diameter_beams=(5, 5))
    made = mocks.simulate((70, 30, 30), galaxies=1, population=population)
    image = made.stamps[0][1].sum(axis=0)
    assert image.sum() / image.max() == pytest.approx(made.cube.beam_pixels, rel=0.2)


def test_the_cube_is_its_noise_plus_the_model_and_galaxies_keep_apart():
    made = mocks.simulate((90, 80, 100), galaxies=8, artefacts=["continuum"], seed=3)
    bare = mocks.simulate((90, 80, 100), galaxies=0, artefacts=["continuum"], seed=3)
    np.testing.assert_allclose(made.cube.data - bare.cube.data, made.model.data, atol=1e-9)
    labels = np.asarray(made.labels.data)
    for label, (box, values) in enumerate(made.stamps, 1):
        assert values[labels[box] == label].sum() / values.sum() == pytest.approx(0.99, abs=0.002)


@pytest.mark.parametrize("kind", mocks.ARTEFACTS)
def test_an_artefact_changes_nothing_else(noise, kind):
    made = mocks.simulate(noise.shape, galaxies=0, survey=FLAT, artefacts={kind: 1})
    (row,) = made.artefacts
    added = abs(made.cube.data - noise.data)
    most = 6 if kind == "noisy_channels" else 1.001
    assert row["kind"] == kind
    assert 0.3 < added.max() / row["amplitude"] < most
    narrow = kind in ("stripes", "rfi", "noisy_channels")
    assert (np.count_nonzero(added.max(axis=(1, 2))) <= 11) == narrow


def test_a_cube_in_a_scratch_file_is_the_same(monkeypatch):
    options = {"galaxies": 2, "artefacts": dict.fromkeys(mocks.ARTEFACTS, 1)}
    held = mocks.simulate((30, 24, 36), **options).cube.data
    monkeypatch.setattr(making, "_IN_MEMORY_BYTES", 0)
    np.testing.assert_array_equal(mocks.simulate((30, 24, 36), **options).cube.data, held)


def test_hanning_noise_and_the_mosaic():
    survey = replace(FLAT, channel_correlation=mocks.HANNING)
    values = mocks.simulate((200, 48, 64), galaxies=0, survey=survey).cube.data
    assert values.std() == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(correlations(values, 0), [2 / 3, 1 / 6, 0], atol=0.02)
    level = replace(FLAT, mosaic=True).noise_map((100, 160), np.random.default_rng(0))
    assert np.median(level) == pytest.approx(1, abs=0.01)
    assert 1.1 < level.max() / level.min() < 2.5


@pytest.mark.parametrize(
    "name", ["ngc4036_field", *(f"eridanus_sub_{n}_cube" for n in (9, 20, 27))]
)
def test_noise_is_correlated_like_a_real_cubes(shared_data, name):
    cube = read_cube(shared_data / "cubes" / f"{name}.fits")
    emission = np.zeros(cube.shape, bool)
    if "eridanus" in name:
        mask = shared_data / "cubes" / f"{name.replace('cube', 'mask')}.fits"
        emission |= np.asarray(read_cube(mask, blank=None).data) > 0
    survey = mocks.Survey.like(cube, avoid=emission)
    made = mocks.simulate((64, 96, 96), galaxies=0, survey=survey).cube
    real = np.where(emission, np.nan, cube.data)
    for axis in range(3):
        np.testing.assert_allclose(
            correlations(made.data, axis), correlations(real, axis), atol=0.05
        )
    assert made.data.std() == pytest.approx(np.nanstd(real), rel=0.1)


def test_insertion_leaves_the_cube_and_avoids_blanks_and_sources(noise):
    values, sources = noise.data.copy(), np.zeros(noise.shape, int)
    values[:, :, :25], sources[:20] = np.nan, 1
    kept = values.copy()
    population = mocks.Population(kinds=("disc",), diameter_beams=(1, 2), rotation_kms=(40, 60))
    made = mocks.insert(noise.with_data(values), galaxies=4, population=population, avoid=sources)
    np.testing.assert_array_equal(np.isnan(made.cube.data), np.isnan(kept))
    np.testing.assert_array_equal(values, kept)
    assert (made.galaxies["x"] > 28).all()
    assert (made.galaxies["z"] > 22).all()
    np.testing.assert_allclose(made.galaxies["noise"], 1, rtol=0.08)


@pytest.mark.parametrize("window", ["C", "G"])
def test_a_library_galaxy_keeps_its_mass_width_and_size(tmp_path, window):
    near = replace(SILENT, top_mhz=1405.5, pixel_arcsec=5, channel_khz=24.2, beam_pa_deg=30)
    population = mocks.Population(snr=None, mass_msun=(4e9, 4e9), kinds=("disc",))
    model = mocks.simulate((90, 70, 70), galaxies=1, population=population, survey=near)
    empty = mocks.APERTIF_WINDOWS[window].cube(np.zeros((80, 60, 70), np.float32))
    made = mocks.insert(empty, galaxies=1, library=[model.cube.write(tmp_path / "mock.fits")])
    first, moved = (hi.measure(part.cube, part.labels)[0] for part in (model, made))
    assert moved["hi_mass"].value == pytest.approx(4e9, rel=0.02)
    assert u.isclose(moved["w50_kms"], first["w50_kms"], rtol=0.05)
    assert u.isclose(moved["size_deconvolved_kpc"], first["size_deconvolved_kpc"], rtol=0.15)


@given(st.tuples(*[st.slices(7)] * 3))
def test_any_slice_of_an_overlay_is_that_of_the_sum(index):
    box, stamp = np.s_[1:5, 2:7, 0:3], np.arange(60.0).reshape(4, 5, 3)
    whole = np.ones((7, 7, 7))
    overlaid = Overlaid(whole.copy(), [(box, stamp)])
    whole[box] += stamp
    np.testing.assert_array_equal(overlaid[index], whole[index])


def test_what_cannot_be_done_is_refused(noise, cube_of):
    near = replace(FLAT, top_mhz=1419).cube(noise.data)
    refusals = {
        "beam= to read_cube": lambda: mocks.insert(cube_of(noise.data, BMAJ=None), galaxies=1),
        "distance_mpc=": lambda: mocks.insert(near, galaxies=1, population=BY_MASS),
        "no noise": lambda: mocks.insert(noise.with_data(0 * noise.data), galaxies=1),
        "no room": lambda: mocks.insert(noise.with_data(np.nan * noise.data), galaxies=1),
        "without noise": lambda: mocks.insert(noise, galaxies=1, library=[noise]),
        "list from continuum": lambda: mocks.simulate(noise.shape, galaxies=1, artefacts=["x"]),
        "list from disc": lambda: mocks.Population(kinds="disc"),
        "lowest, highest": lambda: mocks.Population(snr=(9, 3)),
        "major, minor": lambda: mocks.Survey(beam_arcsec=15),
    }
    for words, call in refusals.items():
        with pytest.raises(InputError, match=words):
            call()
    placed = mocks.insert(near, galaxies=1, population=BY_MASS, distance_mpc=40)
    assert placed.galaxies["distance_mpc"][0] == 40


def test_stamps_alone_are_those_of_the_whole_simulation():
    survey = mocks.Survey(mosaic=True, channel_correlation=mocks.HANNING)
    options = {"galaxies": 2, "population": mocks.Population(), "survey": survey, "seed": 4}
    alone = simulate_stamps((40, 36, 44), **options)
    whole = mocks.simulate((40, 36, 44), **options)
    for (box, values), (their_box, theirs) in zip(alone, whole.stamps, strict=True):
        assert box == their_box
        np.testing.assert_array_equal(values, theirs)
