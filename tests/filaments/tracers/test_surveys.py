import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.wcs import WCS

import skysift
from skysift import InputError, SkyMap
from skysift.filaments import tracers
from skysift.headless import run_notebook
from skysift.notebook_files import Notebook

VALUES = np.arange(1, 9)[:, None, None] * np.random.default_rng(0).uniform(1, 2, (12, 15))
REST = 345.796e9
AXES = {
    "ascending": (VALUES, {}),
    "descending": (VALUES[::-1], {"CRVAL3": 3500.0, "CDELT3": -500.0, "CUNIT3": "m/s"}),
    "frequency": (
        VALUES,
        {"CTYPE3": "FREQ", "CUNIT3": "Hz", "CRVAL3": REST, "RESTFRQ": REST}
        | {"CDELT3": -REST * 0.5 / 299792.458},
    ),
}


@pytest.mark.parametrize("axis", AXES)
def test_channels_count_by_their_part_in_the_range(cube_file, axis):
    values, cards = AXES[axis]
    sky = tracers.read_survey(cube_file(values, **cards), velocity_range_kms=[1.75, 0.5]).mosaic()
    # Half of the channel at 0.5 km/s, and all of those at 1 and 1.5.
    np.testing.assert_allclose(sky.data, VALUES[0] * (2 * 0.25 + 3 * 0.5 + 4 * 0.5), rtol=1e-5)
    assert sky.unit == u.K * u.km / u.s


def test_only_a_wholly_blank_spectrum_is_blank(cube_file):
    values = np.ones((8, 12, 15))
    values[0], values[:, 3, 4] = np.nan, np.nan
    expected = np.full((12, 15), 3.5)
    expected[3, 4] = np.nan
    np.testing.assert_array_equal(tracers.read_survey(cube_file(values)).mosaic().data, expected)


def test_a_cube_is_never_held_whole(cube_file):
    path = cube_file(np.broadcast_to(np.random.default_rng(0).random((100, 120)), (800, 100, 120)))
    tracemalloc.start()
    tracers.read_survey(path).mosaic()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 5


def test_tiles_with_different_beams_get_the_coarser(cube_file):
    sharp = cube_file(VALUES, "sharp.fits", BMAJ=0.008, BMIN=0.008, CRPIX1=-10.0)
    assert tracers.read_survey([sharp, cube_file(VALUES)]).mosaic().beam.major == 0.01 * u.deg


@pytest.mark.parametrize(
    "cards, options, message",
    [
        ({}, {"velocity_range_kms": [20, 30]}, "misses cube.fits, which covers -0.25 to 3.75"),
        ({}, {"velocity_range_kms": [2, 2]}, "is empty"),
        ({"SPECSYS": "BARYCENT"}, {}, "BARYCENT and LSRK"),
        ({"BMAJ": None}, {}, "Only one of cube.fits and other.fits has a beam"),
        (AXES["frequency"][1] | {"RESTFRQ": None}, {}, "give rest_frequency="),
        ({"CTYPE3": "TIME"}, {}, "no velocity or frequency axis"),
    ],
)
def test_cubes_that_do_not_go_together_are_refused(cube_file, cards, options, message):
    paths = [cube_file(VALUES), cube_file(VALUES, "other.fits", **cards)]
    with pytest.raises(InputError, match=message):
        tracers.read_survey(paths, **options)


def test_maps_take_no_velocity_range_and_no_cubes(cube_file, map_of):
    path = map_of(VALUES[0]).sources[0]
    with pytest.raises(InputError, match="is a map, so velocity_range_kms cannot"):
        tracers.read_survey(path, velocity_range_kms=[0, 1])
    with pytest.raises(InputError, match="only cubes or only maps"):
        tracers.read_survey([path, cube_file(VALUES)])


@pytest.fixture
def cohrs_files(shared_data, tmp_path):
    """Save cubes side by side, sharing one column, under the header of a real COHRS tile."""
    text = (shared_data / "cubes" / "cohrs_10p50_cube_R2.hdr").read_text()

    def make(cubes):
        for k, cube in enumerate(cubes):
            with warnings.catch_warnings(action="ignore"):
                header = fits.Header.fromstring(
                    "".join(line.ljust(80) for line in text.splitlines())
                )
                header["CRPIX1"] -= (cube.shape[2] - 1) * k
                fits.writeto(tmp_path / f"{k}.fit", cube, header, output_verify="ignore")
        return sorted(tmp_path.glob("*.fit"))

    return make


@pytest.mark.parametrize("channels", [1, 3])
def test_a_source_on_the_joint_of_cohrs_tiles_comes_out_at_36_arcsec(cohrs_files, channels):
    y, x = np.indices((70, 99))
    values = 0.5 ** (4 * 36 * ((x - 49.3) ** 2 + (y - 33.6) ** 2) / 16.6**2) + 1
    cube = np.float32([values] * channels)
    paths = cohrs_files([cube[..., :50], cube[..., 49:]])
    co, _ = tracers.to_common_grid(tracers.read_survey(paths).mosaic())
    assert u.allclose(co.pixel_size, 11.5 * u.arcsec)
    excess = np.nan_to_num(co.data / (1 if channels == 1 else 3 * 0.635) - 1)
    assert excess.sum() * 11.5**2 == pytest.approx(1.1331 * 16.6**2, rel=0.005)
    for axis in np.indices(excess.shape):
        variance = np.average((axis - np.average(axis, weights=excess)) ** 2, weights=excess)
        assert 2.3548 * np.sqrt(variance) * 11.5 == pytest.approx(36, rel=0.01)


@pytest.fixture
def flat(sky_header):
    def make(shape, beam, pixel=11.5, **cards):
        header = sky_header(CDELT1=-pixel / 3600, CDELT2=pixel / 3600, **cards)
        return SkyMap(np.ones(shape), WCS(header), "K km/s", beam and f"{beam} arcsec")

    return make


@pytest.mark.parametrize(
    "co_beam, co_pixel, dust_beam, wanted",
    [(16.6, 6, 25, 25), (16.6, 6, None, 36), (55, 20, 36, 55)],
)
def test_the_coarser_beam_is_the_target(flat, co_beam, co_pixel, dust_beam, wanted):
    co, dust = tracers.to_common_grid(flat((60, 80), co_beam, co_pixel), flat((50, 70), dust_beam))
    assert co.shape == dust.shape
    assert dust.beam == (dust_beam and co.beam)
    assert co.beam.major.to_value(u.arcsec) == pytest.approx(wanted)
    assert np.nanmean(co.data) == pytest.approx(1)


def test_sharp_co_and_co_without_a_beam_stay_as_they_are(flat):
    for sky in (flat((60, 80), 2, 0.6), flat((60, 80), None, 23)):
        assert tracers.to_common_grid(sky)[0].data is sky.data
    assert "needs the CO's beam=" in tracers.to_common_grid(sky)[0].facts["beam"]


def test_the_grid_has_the_dusts_pixels_and_all_of_the_co(flat):
    dust = flat((30, 40), 36)
    dust = replace(dust, data=np.random.default_rng(0).random(dust.shape))
    co, moved = tracers.to_common_grid(flat((92, 115), 16.6, 6, CRPIX1=-40.0), dust)
    assert co.shape == (48, 60)
    x, y = np.round(moved.world_to_pixel(dust.pixel_to_world(30, 20))).astype(int)
    assert moved.data[y, x] == pytest.approx(dust.data[20, 30], rel=1e-12)
    assert np.isnan(moved.data[-1, -1])


def test_co_across_the_seam_of_a_full_circle(flat):
    dust = flat((20, 720), 5400, 1800, CRVAL1=180.0, CRPIX1=360.5, CRPIX2=10.0)
    co = flat((30, 60), 2700, 900, CRVAL1=0.0, CRPIX1=30.5, CRPIX2=15.0)
    co, moved = tracers.to_common_grid(co, dust)
    assert co.shape[1] == 30
    assert np.isfinite(moved.data).all()
    assert np.isfinite(co.data).mean() > 0.9


def test_faults_are_found_before_any_cube_is_read(cube_file, flat):
    survey = tracers.read_survey(cube_file(VALUES))
    with pytest.raises(InputError, match="misses the dust map"):
        tracers.check_inputs(survey, flat((30, 40), 36, CRVAL1=200.0))
    with pytest.raises(InputError, match="cannot be sharpened to 20 arcsec"):
        tracers.check_inputs(survey, beam="20 arcsec")


def test_the_notebooks_parameters(cube_file, tmp_path):
    paths = [cube_file(VALUES, name) for name in ("a.fit", "b.fit")]
    check = Notebook("cohrs_generalization").check
    given = {"cohrs_paths": str(tmp_path / "*.fit"), "velocity_range_kms": "-5, 40"}
    checked = check(given | {"preset": "paper"})
    assert (checked.cohrs_paths, checked.velocity_range_kms) == (paths, [-5, 40])
    assert (checked.stride, checked.target_beam) == (1, "36 arcsec")
    assert check({"preset": "paper", "stride": "3"}).stride == 3
    with pytest.raises(InputError, match="No file matches"):
        check({"cohrs_paths": str(tmp_path / "*.fits")})
    with pytest.raises(InputError, match="map_path is the dust map"):
        check({"map_path": paths[0]})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cubes/l1448_13co.fits", "maps/mwisp_m16_13co.fits"])
def test_the_notebook_on_real_co(shared_data, tmp_path, name):
    run_notebook("05", {"cohrs_paths": shared_data / name, "output_dir": tmp_path})
    run = skysift.open_run(tmp_path)
    assert len(run.filaments) >= 5
    assert run.open_input().sources == (tmp_path / "co.fits",)
    assert ("velocities" in run) == name.startswith("cubes")
    if "velocities" in run:
        assert 3.5 < np.nanmedian(run.filaments["velocity"].value) < 5.5


@pytest.mark.slow
def test_the_notebook_on_tiles_with_the_cohrs_header(cohrs_files, tmp_path):
    simulated = tracers.simulate(2, (80, 601, 301), seed=3)
    paths = cohrs_files([cube.data for cube in simulated.survey.tiles])
    wcs = simulated.dust.wcs.deepcopy()
    wcs.wcs.crval[0] = 10.25
    replace(simulated.dust, wcs=wcs).write(tmp_path / "dust.fits")
    given = {"cohrs_paths": paths, "map_path": tmp_path / "dust.fits"}
    run_notebook("05", given | {"output_dir": tmp_path / "out"})
    run = skysift.open_run(tmp_path / "out")
    assert u.isclose(run.co.beam.major, 36 * u.arcsec)
    planted = np.isin(simulated.truth["kind"], ["coherent", "CO only"]).sum()
    assert np.sum(run.filaments["coherence"] == "coherent") > 0.75 * planted
    _, value, chance = run.comparison[4]
    assert value > 0.6 > 0.2 > chance
