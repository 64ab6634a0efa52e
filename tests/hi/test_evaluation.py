"""Matching, scores, tuning and the comparison of finders."""

from collections import Counter

import numpy as np
import pytest
from astropy.table import QTable
from hypothesis import given
from hypothesis import strategies as st

import skysift
from skysift import InputError, hi
from skysift.headless import run_notebook
from skysift.hi import evaluation, mocks
from skysift.hi.evaluation import plots, tuning
from skysift.hi.evaluation.matching import detection_table
from skysift.notebook_files import Notebook
from skysift.vetting import Decisions

NAME = "hi_finder_comparison"
SHAPE = (16, 20, 30)
QUICK = {"scfind.kernelsXY": [0, 3], "scfind.kernelsZ": [0, 7], "linker.minSizeXY": 2}


def boxes(*places):
    labels = np.zeros(SHAPE, int)
    for label, place in enumerate(places, 1):
        labels[place] = label
    return labels


@pytest.fixture(scope="module")
def pair():
    """Two galaxies of 4 x 4 x 4 voxels, brightest in their last corners. The second is brighter."""
    places = np.s_[2:6, 2:6, 2:6], np.s_[2:6, 2:6, 10:14]
    stamps = [(place, n * np.arange(1.0, 65).reshape(4, 4, 4)) for n, place in enumerate(places, 1)]
    cube = mocks.Survey().cube(np.zeros(SHAPE))
    for place, values in stamps:
        cube.data[place] = values
    return hi.SimulatedCube(cube, cube.label_cube(boxes(*places)), QTable({"id": [1, 2]}), stamps)


def test_scores_by_hand(pair):
    matches = evaluation.match(boxes(np.s_[4:10, 2:6, 2:6], np.s_[12:, 12:, 20:]), pair)
    assert matches.detections["type"].tolist() == ["mock", "false"]
    assert matches.truth["found"].tolist() == [True, False]
    under, over = 32 * 32 / (64 * 96), 64 * 32 / (96 * 96)
    expected = {"completeness": 0.5, "purity": 0.5, "f_score": 0.5, "iou": 32 / 128}
    expected |= {"under_merging": under, "over_merging": over}
    expected |= {"volume_score": 1 - np.hypot(under, over)}
    expected |= {"combined": ((1 - under) * (1 - over) * 0.5) ** (1 / 3)}
    assert {name: matches.scores()[name] for name in expected} == pytest.approx(expected)
    assert matches.keep([True, False]).scores()["purity"] == 1
    assert matches.among([False, True]).scores()["combined"] == 0


def test_matches_are_one_to_one(pair):
    merged = evaluation.match(boxes(np.s_[2:6, 2:6, 2:14]), pair)
    assert merged.truth["found"].tolist() == [False, True]
    split = evaluation.match(boxes(np.s_[2:3, 2:6, 2:6], np.s_[3:6, 2:6, 2:6]), pair)
    assert split.detections["type"].tolist() == ["fragment", "mock"]
    assert split.scores()["purity"] == 1


def test_what_was_there_before_is_never_false_and_real_sources_join_the_truth(pair):
    old, real, new = np.s_[10:12, 10:12, :4], np.s_[10:12, 15:, 20:], np.s_[14:, :2, :2]
    found = boxes(old, real, new)
    matches = evaluation.match(found, pair, before=boxes(old, real), real=boxes(real))
    assert matches.detections["type"].tolist() == ["before", "real", "false"]
    assert matches.truth["type"].tolist() == ["mock", "mock", "real"]
    twice = evaluation.pool([matches, matches])
    assert twice.truth["detection_id"].tolist() == [0, 0, 2, 0, 0, 5]


def test_nothing_found_scores_zero(pair):
    nothing = evaluation.match(boxes(), pair)
    scores = evaluation.pool([nothing, nothing]).scores()
    assert (scores["sources"], scores["combined"], np.isnan(scores["purity"])) == (4, 0, True)
    assert nothing.best_cut([], purity=0.9)[0] == np.inf


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=12), st.floats(0.1, 1))
def test_the_best_cut_is_the_best_of_all_cuts(rows, purity):
    detections = [
        (n, "mock" if true else "false", n * true, 1, 1, 1, 1)
        for n, (true, _) in enumerate(rows, 1)
    ]
    matches = evaluation.Matches(detection_table(detections), QTable({"id": range(1, 13)}))
    kept = [[true for true, value in rows if value >= cut] for cut in range(6)]
    best = max([sum(part) for part in kept if sum(part) >= purity * len(part)], default=0)
    assert matches.best_cut([v for _, v in rows], purity=purity)[1].scores()["found"] == best


def test_the_papers_catalogues_give_its_table(shared_data):
    training, test = evaluation.read_published(shared_data / "barkai")
    trials = evaluation.with_forest(test, hi.train_forest([trial.examples for trial in training]))
    pooled, counts = evaluation.pooled(trials), evaluation.count_table(test)
    combined, nearer = (
        dict(evaluation.ranking(part).iterrows("pipeline", "all"))
        for part in (test, [trial for trial in test if trial.window != "H"])
    )
    expected = {
        "sofia": ((630, 113, 422), (0.646, 0.739), (0.64, 0.93, 0.88)),
        "vnet": ((678, 66, 1173), (0.667, 0.759), (0.39, 0.93, 0.97)),
        "mto": ((322, 38, 3464), (0.430, 0.492), (0.09, 0.91, 0.90)),
    }
    for name, (numbers, scores, forest) in expected.items():
        assert tuple(counts[counts["pipeline"] == name]["mock", "real", "false"][-1]) == numbers
        assert (combined[name], nearer[name]) == pytest.approx(scores, abs=0.002)
        first, then = pooled[name].scores(), pooled[f"{name} + forest"].scores()
        measured = first["purity"], then["purity"], then["found"] / first["found"]
        assert measured == pytest.approx(forest, abs=0.03)
    assert len(plots.plot_venn(test).axes) == 2


@pytest.fixture(scope="module")
def bright():
    population = mocks.Population(snr=(25, 40), diameter_beams=(1, 2), rotation_kms=(40, 80))
    return mocks.simulate((56, 56, 64), galaxies=3, population=population, seed=4)


def test_tuning_leaves_a_bad_start(bright):
    grid = {"scfind.threshold": [3, 4.5, 60]}
    tuned = evaluation.tune([bright], "sofia", grid=grid, settings=QUICK)
    assert tuned.chosen == {"scfind.threshold": 4.5}
    assert tuned.tried["found"].tolist() == [3, 3, 0]
    assert len(hi.find(bright.cube, method="sofia", settings=tuned.settings)) == 3
    with pytest.raises(InputError, match="needs a grid"):
        evaluation.tune([bright], "sofia", grid={"scfind.threshold": 4})


def test_tuning_does_not_buy_purity_with_tiny_masks(pair, monkeypatch):
    masks = {
        "whole": boxes(np.s_[2:6, 2:6, 2:6], np.s_[2:6, 2:6, 10:14], np.s_[9:, 9:, 20:]),
        "tiny": boxes(np.s_[2:6:3, 2:6:3, 2:6:3], np.s_[2:6:3, 2:6:3, 10:14:3]),
    }

    def run_trial(field, method, settings):
        return evaluation.Trial(method, "", evaluation.match(masks[settings["mask"]], pair), None)

    monkeypatch.setattr(tuning, "run_trial", run_trial)
    tuned = evaluation.tune([pair], "sofia", grid={"mask": list(masks)})
    assert tuned.chosen == {"mask": "whole"}
    assert tuned.tried["combined"][0] < tuned.tried["combined"][1]


def test_shared_detections_count_each_object_once(bright):
    field = evaluation.Field("a", bright)
    low, high = (
        evaluation.run_trial(field, "sofia", QUICK | {"scfind.threshold": t}) for t in (3, 6)
    )
    named = zip("xyz", (low, low, high), strict=True)
    trials = [evaluation.Trial(name, "a", t.matches, t.features, t.found) for name, t in named]
    assert evaluation.shared_detections(trials, "mock") == Counter({frozenset("xyz"): 3})
    false = low.matches.scores()["false"]
    assert false and evaluation.shared_detections(trials, "false") == {frozenset("xy"): false}


def test_completeness_rises_with_snr_and_the_cubes_own_sources_are_not_false(bright):
    def find(cube):
        return hi.find(cube, method="sofia", settings=QUICK)

    population = mocks.Population(snr=(1, 60), log_snr=True, diameter_beams=(1, 2))
    matches = evaluation.completeness_by_injection(
        bright.cube, find, galaxies=12, population=population
    )
    table = evaluation.completeness_table(matches, edges=[1, 3, 20, 60])
    assert (table["galaxies"].sum(), *table["completeness"][[0, 2]]) == (12, 0, 1)
    assert "before" in matches.detections["type"]


def test_a_users_cube_gives_a_vetted_test_field_and_a_mirrored_training_field(bright, tmp_path):
    (tmp_path / "my.par").write_text("input.data = other.fits\nscfind.threshold = 4.5\n")
    given = {"methods": "sofia", "sofia_par": tmp_path / "my.par", "galaxies": 2}
    given["cube_paths"] = bright.cube.write(tmp_path / "field.fits")
    settings = Notebook(NAME).check(given).finders()["sofia"]
    catalog = hi.find(bright.cube, method="sofia", settings=settings).catalog
    decisions = Decisions(tmp_path / "decisions.ecsv")
    decisions.record(catalog, 0, "accept")
    decisions.record(catalog, 1, "reject")
    (mirrored,), (test,) = Notebook(NAME).check(given | {"decisions_path": decisions.path}).fields()
    kinds = evaluation.run_trial(test, "sofia", settings).matches.detections["type"].tolist()
    assert sorted(kind for kind in kinds if kind != "mock") == ["before", "false", "real"]
    assert np.max(test.example[1].data) == 3
    rest = np.asarray(mirrored.truth.cube.data) - mirrored.truth.model.data
    assert np.isnan(rest[np.unravel_index(np.argmax(bright.model.data), rest.shape)])
    np.testing.assert_allclose(rest[~np.isnan(rest)], -bright.cube.data[~np.isnan(rest)], atol=1e-8)
    with pytest.raises(InputError, match="give cube_paths too"):
        Notebook(NAME).check({"decisions_path": decisions.path})


def test_the_notebook_leaves_scores_and_models(tmp_path):
    run_notebook(NAME, {"output_dir": tmp_path, "preset": "smoke"})
    run = skysift.open_run(tmp_path)
    assert len(run.ranking) == 8
    assert set(run.scores["window"]) == {"C", "H"}
    assert hi.read_forest(tmp_path / "forest").card["true"] > 0
    assert len(hi.vnet.read_vnet(tmp_path / "vnet").history) == 2


@pytest.mark.slow
def test_at_full_size_every_finder_finds_galaxies_and_the_forest_removes_false_ones(tmp_path):
    run_notebook(NAME, {"output_dir": tmp_path})
    ranking = skysift.open_run(tmp_path).ranking
    assert (ranking["completeness"] > 0.3).all()
    purity = dict(ranking.iterrows("pipeline", "purity"))
    assert sum(purity[f"{name} + forest"] - purity[name] for name in ("sofia", "mto", "vnet")) > 0
