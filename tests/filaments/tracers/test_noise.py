from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import skysift
from skysift import InputError, SkyMap
from skysift.filaments import tracers
from skysift.filaments.tracers.significance import ridge_snr


@pytest.fixture(scope="module", params=["cubes", "maps"])
def measured(request, only_noise):
    simulated, co = only_noise
    survey = simulated.survey
    survey = survey if request.param == "cubes" else tracers.Survey(survey.integrate())
    noisy = skysift.regrid(simulated.noise_factor, co).data > 3
    return co, tracers.noise_map(co, survey), noisy


def test_the_noise_is_right_in_quiet_and_in_noisy_parts(measured):
    co, noise, noisy = measured
    inside = ndimage.binary_erosion(noisy, iterations=3)
    outside = ~ndimage.binary_dilation(noisy, iterations=10)
    assert np.nanstd(co.data[inside]) > 4 * np.nanstd(co.data[outside])
    for part in (inside, outside):
        assert np.nanstd((co.data / noise.data)[part]) == pytest.approx(1, abs=0.12)
    assert noise.unit == co.unit


def test_nothing_is_left_of_a_mask_that_flags_all_of_the_noise(measured, given_mask):
    co, noise, _ = measured
    seg = tracers.reject_noise(given_mask(co, np.isfinite(co.data)), co, noise)
    assert not seg.mask.data.any()
    assert seg.facts["rejected"].startswith("100.0%")


def test_a_ridge_is_kept_where_it_stands_above_the_local_noise(only_noise, ridges, given_mask):
    _, co = only_noise
    level = np.where(np.arange(co.shape[1]) < 85, 1, 8) * np.ones(co.shape)
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=co.shape), 1.33)
    faint = ridges(co.shape, ((30, 10), (40, 70)), ((30, 105), (40, 160)))
    bright = ridges(co.shape, ((90, 40), (70, 150)))
    sky = replace(co, data=1e3 + level * noise / noise.std() + 5 * faint + 40 * bright)
    before = given_mask(sky, faint + bright > 0.5)
    kept = tracers.reject_noise(before, sky, sky.derived(level, "noise")).mask.data
    assert kept[bright > 0.5].all()
    assert kept[(faint > 0.5) & (level == 1)].mean() > 0.95
    assert not kept[(faint > 0.5) & (level == 8)].any()
    in_tiles = tracers.reject_noise(before, sky, sky.derived(level, "noise"), tile_size=90)
    np.testing.assert_array_equal(in_tiles.mask.data, kept)
    assert tracers.reject_noise(before, sky, sky, min_snr=0) is before


@pytest.mark.parametrize("scale", [1e-6, 1e22])
def test_the_noise_of_a_map_without_coordinates_scales_with_it(scale):
    values = np.random.default_rng(0).normal(size=(70, 90)).astype(np.float32)
    values[20:30, 20:50] = np.nan
    plain, scaled = (
        tracers.noise_map(sky, tracers.Survey([sky])).data
        for sky in (SkyMap(values), SkyMap(values * np.float32(scale)))
    )
    np.testing.assert_allclose(scaled / scale, plain, rtol=1e-3)
    np.testing.assert_array_equal(plain > 0, np.isfinite(values))


def test_a_noiseless_ridge_is_kept(ridges, given_mask):
    sky = SkyMap(ridges((70, 90), ((20, 10), (50, 80))))
    before = given_mask(sky, sky.data > 0.5)
    after = tracers.reject_noise(before, sky, tracers.noise_map(sky, tracers.Survey([sky])))
    np.testing.assert_array_equal(after.mask.data, before.mask.data)


def test_a_noise_map_on_another_grid_is_refused(given_mask):
    sky = SkyMap(np.ones((20, 30)))
    with pytest.raises(InputError, match="one grid"):
        tracers.reject_noise(given_mask(sky, sky.data), sky, SkyMap(np.ones((30, 20))))


def test_the_pedestal_of_a_clipped_moment_map_is_no_filament(only_noise, given_mask):
    cubes = [
        cube.with_data(cube.data * (cube.data > 2 * cube.data.std(axis=0)))
        for cube in only_noise[0].survey.tiles
    ]
    survey = tracers.Survey(tracers.Survey(cubes).integrate())
    co, _ = tracers.to_common_grid(survey.mosaic())
    bright = given_mask(co, co.data > 2 * np.nanmedian(co.data))
    assert bright.mask.data.mean() > 0.1
    assert tracers.reject_noise(bright, co, tracers.noise_map(co, survey)).mask.data.mean() < 0.002


@pytest.mark.parametrize("unit", ["K km/s", "Jy/beam", "Jy/pixel"])
def test_emission_everywhere_is_not_taken_for_noise(unit):
    def observe(**options):
        survey = tracers.simulate(1, (32, 161, 161), noisy_factor=1, **options).survey
        survey = tracers.Survey([replace(tile, unit=unit) for tile in survey.integrate()])
        return tracers.to_common_grid(survey.mosaic())[0], survey

    true = np.nanstd(observe(clouds=0, filament_count=0)[0].data)
    noise = tracers.noise_map(*observe(clouds=30))
    assert "upper limit" in noise.facts["level"]
    assert true < np.nanmedian(noise.data) < 2 * true


def test_a_lump_of_noise_on_the_edge_is_not_drawn_out_into_a_ridge():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(70, 4000)), 1.33)
    snr = ridge_snr(noise[5:-5] / noise.std(), np.ones((60, 4000)), 36 / 11.5)
    edges, middle = snr[:, [0, 1, -2, -1]], snr[:, 28:32]
    assert np.quantile(edges, 0.995) < 1.1 * np.quantile(middle, 0.995)


def test_a_tile_with_more_channels_in_the_range_is_noisier(cube_file):
    values = np.random.default_rng(0).normal(size=(120, 70, 70))
    tiles = [cube_file(values[:30]), cube_file(values, "deep.fits", CRPIX1=-69.0)]
    survey = tracers.read_survey(tiles)
    noise = tracers.noise_map(survey.mosaic(), survey).data
    assert np.median(noise[:, 80:]) / np.median(noise[:, :60]) == pytest.approx(2, rel=0.1)
