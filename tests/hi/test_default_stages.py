import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.special import expit

from skysift.hi import mocks
from skysift.hi.default import templates
from skysift.hi.default.filters import HALVING, Halved, convolve, gather, peaks
from skysift.hi.default.reliability import automatic_cut, calibrate
from skysift.hi.default.working import Grid, choose_grid, prepare
from skysift.hi.sofia.memory import Budget

shapes = st.tuples(*[st.integers(1, 9)] * 3)
quick = settings(max_examples=25, deadline=None, derandomize=True)


def noise(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.fixture(scope="module")
def working():
    survey = mocks.Survey(beam_pa_deg=40, channel_khz=70, channel_correlation=mocks.HANNING)
    cube = mocks.simulate((96, 100, 120), galaxies=0, survey=survey, seed=3).cube
    cube.data[40] *= 3
    return prepare(cube, Budget())


@quick
@given(shapes, st.integers(0, 2), st.integers(1, 2))
def test_convolution_is_scipys(shape, axis, step):
    data, taps = noise(shape), np.array([1, 2, 4, 3, 5], np.float32)
    expected = ndimage.correlate1d(data, taps, axis, mode="constant")
    expected = expected.take(range(0, shape[axis], step), axis)
    np.testing.assert_allclose(convolve(data, taps, [axis], step), expected, atol=1e-4)


@quick
@given(shapes, st.integers(0, 4), st.integers(0, 4))
def test_a_part_of_a_halved_cube_is_that_part_of_the_whole(shape, y, x):
    data = noise(shape)
    expected = convolve(data, HALVING, (1, 2), 2)
    box = np.s_[:, y : y + 2, x : x + 2]
    np.testing.assert_allclose(Halved(data)[box], expected[box], atol=1e-6)


def test_peaks_have_either_sign_and_each_plane_its_own_limit():
    field = np.zeros((5, 4, 6), np.float32)
    field[0, 1, 1], field[0, 1, 2], field[2, 3, 5], field[4, 0, 0] = 5, 6, -7, 6
    assert peaks(field, np.array([4, 4, 4, 4, 8])).tolist() == [[0, 1, 2], [2, 3, 5]]


def test_binning_averages_and_treats_blanks_as_zero():
    data = np.arange(12.0).reshape(3, 2, 2)
    data[2, 0] = np.nan, np.inf
    grid = Grid(data.shape, channels=2, pixels=2, reverse=True)
    binned = grid.read(data, np.s_[0:2, 0:1, 0:1])
    assert binned.ravel().tolist() == [(10 + 11 + 4 + 5 + 6 + 7) / 8, (0 + 1 + 2 + 3) / 8]


def test_the_binning_follows_the_beam_or_else_the_noise(cube_of):
    survey = mocks.Survey(beam_arcsec=(48, 48), channel_khz=18.5)
    cube = mocks.simulate((64, 90, 100), galaxies=0, survey=survey).cube
    grid, notes = choose_grid(cube)
    assert (grid.channels, grid.pixels, notes) == (4, 3, [])
    grid, notes = choose_grid(cube_of(cube.data, BMAJ=None, BMIN=None))
    assert grid.pixels == 3
    assert "beam is unknown" in notes[0]


def test_the_working_cube_has_noise_of_one_everywhere(working):
    data = working.data[...]
    for part in (data[:, :20, :20], data[:, 40:60, 50:70], data[40], data[41]):
        assert part.std() == pytest.approx(1, abs=0.06)
    assert working.correlation.beam_width == pytest.approx(np.sqrt(25 * 15) / 6, rel=0.04)
    np.testing.assert_allclose(working.correlation.spectral[5:7], mocks.HANNING, atol=0.03)


@pytest.mark.parametrize("bank", [templates.COARSE, templates.FINE])
def test_every_disc_filter_gives_noise_of_one(working, bank):
    random, reach = np.random.default_rng(1), np.array(bank.reach)
    places = random.integers(reach, working.data.shape - reach, (3000, 3))
    cutouts = gather(working.data[...], places, bank.reach).reshape(len(places), -1)
    scores = cutouts[:, bank.taken[0]] @ bank.filters(working.correlation)
    np.testing.assert_allclose(scores.std(axis=0), 1, atol=0.08)


def test_reliability_falls_where_the_flipped_cube_scores_as_well():
    random = np.random.default_rng(2)
    galaxies, artefacts = random.uniform(12, 15, 40), random.uniform(2, 5, (2, 60))
    positive = np.concatenate([galaxies, artefacts[0]])
    assert calibrate(positive, np.empty(0), 100).min() > 0.85
    spoilt = calibrate(positive, artefacts[1], 100)
    assert spoilt[:40].min() > 0.98
    assert spoilt[40:].mean() < 0.25


@pytest.mark.parametrize("error", [-1.0, 0.0, 1.5])
def test_the_flipped_cube_corrects_odds_that_are_all_too_high_or_low(error):
    # Between unit Gaussians 3 apart, the log odds are 3 times the distance from the middle.
    random = np.random.default_rng(3)
    true, (false, flipped) = random.normal(1.5, 1, 2000), random.normal(-1.5, 1, (2, 2000))
    positive = 3 * np.concatenate([true, false])
    chances = calibrate(positive + error, 3 * flipped + error, 2000)
    np.testing.assert_allclose(chances, expit(positive), atol=0.08)


def test_the_same_score_is_less_reliable_in_an_emptier_volume():
    small, large = (calibrate(np.array([2.0]), np.empty(0), count)[0] for count in (1, 1000))
    assert large < 0.05 < 0.8 < small


def test_the_cut_goes_lower_only_while_the_list_stays_pure():
    assert automatic_cut(np.array([0.99, 0.7, 0.5])) == 0.6
    assert automatic_cut(np.array([1.0] * 10 + [0.5, 0.4])) == 0.5
    assert automatic_cut(np.array([1.0] * 100 + [0.4, 0.2])) == 0.4
    assert automatic_cut(np.empty(0)) == 0.6
