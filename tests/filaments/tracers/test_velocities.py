import numpy as np
import pytest
from astropy import units as u
from astropy.table import QTable
from scipy import ndimage

from skysift import InputError, filaments
from skysift.filaments import tracers
from skysift.filaments.tracers.coherence import follow_line

SHAPE = (100, 110)
SPEEDS = 0.5 * np.arange(80)[:, None, None]
X = np.arange(SHAPE[1])
#: The row of each filament, and its velocity at each column.
TRUTH = {15: 10 + 0 * X, 38: 14 + 0.1 * (X - 55), 61: np.where(X < 50, 8, 15), 84: 30 + 0 * X}


def line(velocity, fwhm=2.0):
    return 0.5 ** (2 * (SPEEDS - velocity) / fwhm) ** 2


@pytest.fixture(scope="module")
def field(ridges):
    """Four filaments, the last a short one, behind a cloud that is three times as bright."""
    shapes = {y: ridges(SHAPE, ((y, 10), (y, 22 if y == 84 else 100))) for y in TRUTH}
    values = sum(2 * shapes[y] * line(speed) for y, speed in TRUTH.items()) + 6 * line(24, 5)
    values = values + np.random.default_rng(0).normal(0, 0.3, values.shape)
    return values, sum(shapes.values()) > 0.5


@pytest.fixture
def measure(field, given_mask):
    def run(paths, mask=field[1], **options):
        survey = tracers.read_survey(paths, **options)
        sky = survey.mosaic()
        return tracers.measure_velocities(
            sky, filaments.catalog(sky, given_mask(sky, mask)), survey
        )

    return run


def by_row(velocities):
    table = velocities.catalog.table
    return table[np.argsort(table["y"])]


def test_velocities_and_verdicts(field, cube_file, measure, tmp_path):
    velocities = measure(cube_file(field[0]))
    table = by_row(velocities)
    assert list(table["coherence"]) == ["coherent", "coherent", "incoherent", "untested"]
    np.testing.assert_allclose(table["velocity"].value, [10, 14, 15, 30], atol=0.15)
    np.testing.assert_allclose(table["line_width"].value, 2, rtol=0.12)
    assert u.isclose(table["velocity_gradient"][1], 0.1 * u.km / u.s / (11.5 * u.arcsec), rtol=0.05)
    assert table["coherent_share"][2].value == pytest.approx(50 / 90, abs=0.1)
    velocities.catalog.write(tmp_path)
    saved = QTable.read(tmp_path / "filaments.ecsv")
    assert list(saved["coherence"]) == list(velocities.catalog.table["coherence"])


def test_tiles_with_other_channels_and_units_agree_with_one_cube(field, cube_file, measure):
    values = field[0]
    cards = {"CRPIX1": -59.0, "CRVAL3": 39.5, "CDELT3": -0.5, "BUNIT": "mK"}
    left = cube_file(values[..., :60], "left.fits")
    right = cube_file(1000 * values[:3:-1, :, 60:], "right.fits", **cards)
    whole, tiled = by_row(measure(cube_file(values))), by_row(measure([left, right]))
    assert list(tiled["coherence"]) == list(whole["coherence"])
    assert u.allclose(tiled["velocity"], whole["velocity"], atol=0.05 * u.km / u.s)


def test_lines_outside_the_range_are_not_used(field, cube_file, measure):
    table = by_row(measure(cube_file(field[0]), velocity_range_kms=[5, 20]))
    assert table["velocity"][0].value == pytest.approx(10, abs=0.1)
    assert np.isnan(table["velocity"][3])


def test_a_cube_without_sky_coordinates(field, cube_file, measure):
    table = by_row(measure(cube_file(field[0], CTYPE1=None, CTYPE2=None)))
    assert table["velocity_gradient"][1].to_value("km / (s pix)") == pytest.approx(0.1, rel=0.05)


def test_no_filaments_leave_empty_tables(field, cube_file, measure):
    velocities = measure(cube_file(field[0]), np.zeros(SHAPE))
    assert len(velocities.stretches) == len(velocities.catalog.table["coherence"]) == 0


def test_maps_have_no_velocities(map_of):
    sky = map_of(np.ones((20, 30)))
    with pytest.raises(InputError, match="need cubes"):
        tracers.measure_velocities(sky, None, tracers.Survey([sky]))


@pytest.mark.parametrize("taps", [[1], [0.25, 0.5, 0.25]], ids=["white", "Hanning"])
def test_noise_seldom_passes_for_a_line(taps):
    noise = ndimage.correlate1d(np.random.default_rng(0).normal(size=(400, 200)), taps)
    found = [follow_line(part, np.ones(200, bool)).channel for part in np.split(noise, 50)]
    assert np.isfinite(found).mean() < 0.04


def test_a_brighter_cloud_in_a_few_stretches_does_not_break_the_chain():
    spectra = np.tile(line(10).ravel(), (9, 1))
    spectra[3:7] += 2 * line(25).ravel()
    spectra += np.random.default_rng(0).normal(0, 0.05, spectra.shape)
    lines = follow_line(spectra, np.ones(80, bool))
    assert lines.chained.all()
    np.testing.assert_allclose(lines.channel, 20, atol=0.4)


@pytest.mark.parametrize("offset", [1, 10])
def test_a_raised_baseline_is_no_line_and_does_not_widen_one(offset):
    raised = np.random.default_rng(0).normal(offset, 1, size=(40, 80))
    assert np.isfinite(follow_line(raised, np.ones(80, bool)).channel).mean() < 0.1
    lines = follow_line(raised + 12 * line(10, 3).ravel(), np.ones(80, bool))
    assert lines.chained.all()
    assert lines.fwhm == pytest.approx(6, rel=0.1)
