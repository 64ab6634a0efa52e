"""What the max-tree and the V-Net share."""

import numpy as np
import pytest

from skysift import hi
from skysift.errors import InputError
from skysift.hi import mocks
from skysift.hi.levelling import level
from skysift.resuming import Journal

both = pytest.mark.parametrize("method", ["mto", "vnet"])


def test_levelling_evens_out_a_mosaic_a_noisy_channel_and_an_offset():
    survey = mocks.Survey(edge_noise=1.5, channel_correlation=mocks.HANNING)
    values = mocks.simulate((128, 100, 120), galaxies=0, survey=survey, seed=2).cube.data
    values[40] *= 4
    levelled = level(values + 0.01)
    data = np.asarray(levelled.data)
    for part in (data[40], data[:, 30:70, 40:80], data[:, :20], data[..., -20:]):
        assert part.std() == pytest.approx(1, abs=0.1)
    assert abs(data.mean()) < 0.02
    assert levelled.correlation.channels == pytest.approx(8 / 3, rel=0.15)


@both
def test_channel_order_and_units_do_not_matter(simulated, cube_of, method):
    values, header = simulated.cube.data, simulated.cube.make_header()
    turned = {"CDELT3": -header["CDELT3"], "CRPIX3": len(values) + 1 - header["CRPIX3"]}
    plain = hi.find(simulated.cube, method=method)
    other = hi.find(cube_of(values[::-1] * 2.0**70, **turned), method=method)
    assert len(plain) == 3
    assert np.array_equal(other.labels.data[::-1], plain.labels.data)


@both
def test_blanks_stay_out_of_masks_and_padding_makes_no_sources(simulated, cube_of, method):
    values = np.pad(simulated.cube.data, [(0, 0), (0, 20), (0, 20)])
    values[:, -20:] = np.nan
    values[round(simulated.galaxies["z"][0]) - 2, :, ::2] = np.nan
    found = hi.find(cube_of(values), method=method)
    assert len(found) == 3
    assert np.isfinite(values[np.asarray(found.labels.data) > 0]).all()


@both
@pytest.mark.parametrize("value", [np.nan, 0, 3])
def test_an_empty_cube_gives_an_empty_catalogue(cube_of, method, value):
    found = hi.find(cube_of(np.full((9, 10, 11), value, np.float32)), method=method)
    assert len(found) == 0
    assert {"f_sum", "score"} < set(found.catalog.colnames)


@both
def test_a_tiny_cube_of_noise_gives_nothing(cube_of, method):
    assert not hi.find(cube_of(np.random.default_rng(0).normal(size=(5, 1, 7))), method=method)


@both
def test_a_second_search_reuses_the_windows_that_the_first_kept(simulated, tmp_path, method):
    labels, journals = [], [Journal(tmp_path), Journal(tmp_path)]
    for journal in journals:
        with journal.open():
            labels.append(hi.find(simulated.cube, method=method).labels.data)
    assert len(journals[1].reused) > len(journals[0].reused) == 0
    assert np.array_equal(*labels)


def test_a_cube_without_noise_is_refused(simulated):
    with pytest.raises(InputError, match="noise cannot be measured"):
        hi.find(simulated.model, method="mto")


def test_size_cuts_apply_to_the_bounding_box(simulated):
    catalog = hi.find(simulated.cube, method="vnet").catalog
    low, middle, high = np.sort(catalog["z_max"] - catalog["z_min"] + 1)
    assert low < middle < high
    settings = {"min_channels": str(middle), "max_channels": str(middle)}
    (row,) = hi.find(simulated.cube, method="vnet", settings=settings).catalog
    assert row["z_max"] - row["z_min"] + 1 == middle


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("mto", {"moveup": 1}, "did you mean 'move_up'"),
        ("mto", {"significance": 2}, "significance=2"),
        ("mto", {"min_channels": 999}, "more than the cube's 96"),
        ("mto", {"max_pixels": 1}, "below min_pixels=2"),
        ("mto", "survey.par", "must be a dict"),
        ("vnet", {"threshold": "high"}, "threshold='high'"),
        ("vnet", {"overlap_x": 100}, "more than half a window"),
        ("vnet", {"model": "nowhere"}, "not a model folder"),
    ],
)
def test_wrong_settings_are_named(simulated, method, settings, message):
    with pytest.raises(InputError, match=message):
        hi.find(simulated.cube, method=method, settings=settings)
