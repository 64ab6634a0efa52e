from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from skimage.metrics import structural_similarity
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from skysift import InputError, SkyMap
from skysift.filaments import Segmentation, comparison
from skysift.filaments.comparison import metrics, mssim_check, similarity
from skysift.filaments.comparison.pieces import piece_overlaps
from skysift.filaments.labelling import BACKGROUND, FILAMENT, TrainingData


def labelled(values, classes, folds=None, wcs=None):
    folds = np.ones(values.shape, np.uint8) if folds is None else folds
    return TrainingData(*(SkyMap(item, wcs) for item in (values, classes, folds)))


def segmented(probability, wcs=None):
    mask = (probability >= 0.5).astype(np.uint8)
    return Segmentation(SkyMap(probability.astype(np.float32), wcs), SkyMap(mask, wcs))


@pytest.fixture(scope="module")
def field():
    rng = np.random.default_rng(1)
    image = ndimage.gaussian_filter(rng.normal(size=(70, 150)), 2)
    image = (image - image.min()) / np.ptp(image)
    classes = np.digitize(image + rng.normal(0, 0.1, image.shape), [0.42, 0.58])
    classes = np.array([BACKGROUND, 0, FILAMENT], np.uint8)[classes]
    folds = np.broadcast_to(np.arange(150) // 50 + 1, image.shape).astype(np.uint8)
    probability = (image + rng.normal(0, 0.1, image.shape)).clip(0, 1).round(2)
    return labelled(image, classes, folds), probability


@pytest.fixture
def circle(sky_header):
    """A WCS that goes round the sky in 120 columns."""
    return WCS(sky_header(CDELT1=-3.0, CDELT2=0.1, CRVAL1=180.0, CRPIX1=60.5))


@given(st.lists(st.tuples(st.booleans(), st.integers(-5, 5)), max_size=60))
def test_ranking_scores_equal_scikit_learns_with_ties(pairs):
    truth, score = np.array([(1, 0), (0, 1), *pairs]).T
    ranked = metrics.Ranked(np.sort(score[truth == 1]), np.sort(score[truth == 0]))
    expected = average_precision_score(truth, score), roc_auc_score(truth, score)
    assert metrics.ranking_scores(ranked) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("tile_size", [17, 512])
def test_scores_equal_the_libraries_in_each_fold(field, tile_size, monkeypatch):
    monkeypatch.setattr(metrics, "_CHUNK", 100)
    data, probability = field
    seg = segmented(probability)
    table = comparison.score_folds(data, seg, data.sky, tile_size=tile_size)
    mask, classes = seg.mask.data, data.classes.data
    local = structural_similarity(data.sky.data, mask * 1.0, data_range=1, full=True)[1]
    assert list(table["fold"]) == [1, 2, 3]
    for row in table:
        inside = data.folds.data == row["fold"]
        known = inside & (classes > 0)
        truth = classes[known] == FILAMENT
        expected = [
            f1_score(truth, mask[known]),
            average_precision_score(truth, probability[known]),
            roc_auc_score(truth, probability[known]),
            local[3:-3, 3:-3][inside[3:-3, 3:-3]].mean(),
            mask[inside].mean(),
        ]
        assert [row[name] for name in metrics.METRICS] == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("window", mssim_check.WINDOWS, ids=lambda window: window.name)
def test_the_mean_similarity_is_scikit_images(field, window):
    image, mask = field[0].sky.data, field[1] > 0.5
    expected = structural_similarity(image, mask * 1.0, data_range=1, **window.options)
    assert np.nanmean(similarity.local_similarity(image, mask, window)) == pytest.approx(expected)


def test_blanks_count_as_if_the_map_ended_there(field):
    data, probability = field
    hole = np.where(np.arange(150) < 130, 0, np.nan)
    blanked = replace(data, sky=SkyMap(data.sky.data + hole))
    short = labelled(*(item.data[:, :130] for item in (data.sky, data.classes, data.folds)))
    first = comparison.score_folds(blanked, segmented(probability + hole), blanked.sky)
    second = comparison.score_folds(short, segmented(probability[:, :130]), short.sky)
    for name in first.colnames:
        np.testing.assert_allclose(first[name], second[name])


def test_columns_that_repeat_the_sky_count_once(field, circle):
    data, probability = field
    columns = np.arange(130) % 120

    def scores(width, shift=0):
        image, classes, score = (
            item[:, (columns[:width] + shift) % 120]
            for item in (data.sky.data, data.classes.data, probability)
        )
        part = labelled(image, classes, wcs=circle)
        return tuple(comparison.score_folds(part, segmented(score, circle), part.sky)[0])

    assert scores(130) == pytest.approx(scores(120, shift=37))


def test_a_fold_without_filaments_has_no_supervised_score(field):
    data, probability = field
    classes = np.where(data.folds.data == 2, BACKGROUND, data.classes.data)
    part = replace(data, classes=SkyMap(classes))
    scores = comparison.score_models(part, {"a": segmented(probability)}, data.sky)
    assert np.isnan(scores["dsc"]).tolist() == np.isnan(scores["auc"]).tolist() == [0, 1, 0]
    assert comparison.mean_scores(scores)["dsc"][0] == pytest.approx(np.nanmean(scores["dsc"]))


def test_a_mask_of_another_map_is_refused(field):
    with pytest.raises(InputError, match=r"shapes \(70, 150\) and \(70, 99\)"):
        comparison.score_folds(field[0], segmented(field[1][:, :99]), field[0].sky)


def scores_of(values):
    rows = [(name, k, *[v] * 5) for name, dsc in values.items() for k, v in enumerate(dsc, start=1)]
    return Table(rows=rows, names=["model", "fold", *metrics.METRICS])


def test_paired_tests_equal_scipys_and_carry_the_papers():
    values = {
        "UNet": [0.90, 0.80, 0.85, 0.70],
        "PE-UNet-Latent": [0.92, 0.83, 0.86, 0.72],
        "mine": [0.95, 0.70, 0.86, 0.71],
    }
    tests = comparison.paired_tests(scores_of(values))
    p = [stats.ttest_rel(values[a], values[b]).pvalue for a, b in tests.iterrows("first", "second")]
    np.testing.assert_allclose(tests["p_value"], p)
    np.testing.assert_allclose(tests["p_holm"], [3 * p[0], 2 * p[2], 2 * p[2]])
    np.testing.assert_array_equal(tests["paper_p_value"], [0.0175, np.nan, np.nan])
    assert (tests["difference"][0], tests["wins"][0]) == (pytest.approx(-0.02), 0)
    assert "Berthelot" in tests.meta["paper_columns"]


def test_equal_models_have_no_p_value():
    tests = comparison.paired_tests(scores_of({"a": [0.5, 0.6], "b": [0.5, 0.6]}))
    assert np.isnan(tests["p_value"][0])


def test_the_ablation_pairs_each_network_with_its_twin():
    values = {"UNet": [0.9, 0.8], "UNet++": [0.1, 0.2], "UNet, no augmentation": [0.7, 0.5]}
    table = comparison.augmentation_table(scores_of(values))
    assert list(table.iterrows("model", "augmented", "dsc", "paper_dsc")) == [
        ("UNet", False, pytest.approx(0.6), 0.9270),
        ("UNet", True, pytest.approx(0.85), 0.9680),
    ]


def test_the_threshold_is_the_best_cut_on_the_other_folds(field):
    data = field[0]
    values, classes, folds = data.sky.data, data.classes.data, data.folds.data
    baseline = comparison.Threshold.fit(data)
    others = (folds != 2) & (classes > 0)
    truth, seen = classes[others] == FILAMENT, values[others]
    flags = seen >= np.append(seen[truth], baseline.cuts[2])[:, None]
    dsc = 2 * (flags & truth).sum(axis=1) / (flags.sum(axis=1) + truth.sum())
    assert dsc[-1] == dsc.max()
    np.testing.assert_array_equal(baseline(data).mask.data, values >= baseline.cuts[folds])


@given(st.integers(0, 999), st.integers(1, 15), st.floats(0, 0.6))
def test_pieces_do_not_depend_on_the_tiles(seed, tile_size, density):
    mask, other = np.random.default_rng(seed).random((2, 9, 14)) < density
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    expected = [((labels == n).sum(), other[labels == n].sum()) for n in range(1, count + 1)]
    found = piece_overlaps(SkyMap(mask), mask.__getitem__, other.__getitem__, tile_size)
    assert sorted(zip(*found, strict=True)) == sorted(expected)


def test_the_catalogue_comparison_joins_pieces_across_the_seam(circle):
    classes, flags = np.zeros((12, 120), np.uint8), np.zeros((12, 120))
    classes[2, :4] = classes[2, -4:] = classes[8, 50:60] = FILAMENT
    classes[5, 30:50] = BACKGROUND
    flags[2:4, :4] = flags[2, -1] = flags[8, 50:52] = flags[5, 45:50] = 1
    data = labelled(flags, classes, wcs=circle)
    row = comparison.compare_with_catalogue(data, {"a": segmented(flags, circle)})[0]
    assert tuple(row) == ("a", 2, 0.5, 5 / 20, 7 / 16, 4 / 16, 5 / 16, 1)


def test_the_profile_finds_a_difference_at_its_longitude(sky_header):
    wcs = WCS(sky_header(CRVAL1=0.0, CRPIX1=40.5, CDELT1=-0.1))
    first, second = np.zeros((2, 10, 80))
    first[:5, :10] = second[:, 70:] = 1
    first[:, 30:40] = np.nan
    pair = segmented(first, wcs), segmented(second, wcs)
    assert comparison.difference(*pair).data[0, [0, 20, 79]].tolist() == [1, 0, -1]
    profile = comparison.difference_profile(*pair, bins=8)
    np.testing.assert_allclose(profile["longitude"][[0, -1]], [-3.5, 3.5], atol=0.05)
    assert list(profile["pixels"]) == [100] * 7
    assert list(profile["only_first"]) == [0] * 6 + [0.5]
    assert list(profile["only_second"]) == [1] + [0] * 6
    assert comparison.difference_profile(segmented(first), segmented(second)).colnames[0] == "x"


@pytest.mark.parametrize("window", mssim_check.WINDOWS, ids=lambda window: window.name)
def test_a_local_edit_changes_the_mssim_as_a_whole_recomputation_does(field, window):
    image, mask = field[0].sky.data, field[1] > 0.6
    shape, corners = np.eye(6, 9, dtype=bool), np.array([[0, 0], [30, 70], [64, 141]])
    found = mssim_check.Truth(image, mask, window).changes(shape, corners)
    windows = np.prod(np.subtract(image.shape, 2 * window.radius))

    def mssim(flags):
        return structural_similarity(image, flags * 1.0, data_range=1, **window.options)

    for change, (y, x) in zip(found, corners, strict=True):
        edited = mask.copy()
        edited[y : y + 6, x : x + 9] ^= shape
        assert change / windows == pytest.approx(mssim(edited) - mssim(mask), abs=1e-12)


def test_the_mssim_never_rises_when_the_image_is_the_truth():
    mask = np.zeros((90, 120), bool)
    mask[30:33, 30:60] = mask[50:70, 80:83] = True
    data = labelled(mask * 1.0, mask * np.uint8(FILAMENT))
    table = comparison.add_and_remove(data, data.sky, {"high": np.s_[0:90, 0:120]}, copies=4)
    assert set(table.iterrows("removed", "added", "removed_rise", "added_rise")) == {(2, 8, 0, 0)}
    assert list(table["paper_added_rise"]) == [0.24, 0.30, 0.08]
