import json
import shutil

import numpy as np
import pytest
from scipy import ndimage

import skysift
from skysift import InputError, hi
from skysift.hi import evaluation, mocks
from skysift.hi.default import candidates
from skysift.hi.default.networks import SHIPPED
from skysift.hi.default.remake import remake
from skysift.resuming import Journal

SHAPE = (120, 100, 130)
CLEAR = mocks.Population(snr=(15, 40), diameter_beams=(0.7, 3), rotation_kms=(35, 140))


@pytest.fixture(scope="module")
def field():
    return mocks.simulate(SHAPE, galaxies=8, population=CLEAR, seed=11)


@pytest.fixture(scope="module")
def found(field):
    return hi.find(field.cube)


def test_galaxies_are_found_masked_and_measured_without_settings(field, found):
    matches = evaluation.match(found, field)
    scores = matches.scores()
    assert (scores["found"], scores["false"], scores["fragments"]) == (8, 0, 0)
    assert scores["iou"] > 0.55
    true = field.galaxies["flux_jyhz"][matches.detections["true_id"] - 1]
    assert np.median((found.catalog["flux_jyhz"] / true).value) == pytest.approx(1, abs=0.1)
    assert found.catalog["rel"].min() > 0.9
    assert found.method == "default"
    assert "flipped cube" in repr(found.reliability)
    found.reliability.plot().draw_without_rendering()


def test_artefacts_are_not_listed_whether_or_not_training_had_their_kind():
    counts = {"continuum": 6, "stripes": 2, "rfi": 1, "baseline": 1}
    spoilt = mocks.simulate(SHAPE, galaxies=8, population=CLEAR, artefacts=counts, seed=11)
    scores = evaluation.match(hi.find(spoilt.cube), spoilt).scores()
    assert scores["found"] == 8
    assert scores["false"] <= 1


def test_both_horns_of_a_wide_line_are_one_source():
    wide = mocks.Population(
        snr=(15, 25), kinds=("disc",), diameter_beams=(0.7, 2), rotation_kms=(260, 300)
    )
    far = mocks.simulate((128, 80, 90), galaxies=5, population=wide, seed=4)
    scores = evaluation.match(hi.find(far.cube), far).scores()
    assert (scores["found"], scores["fragments"]) == (5, 0)
    assert scores["iou"] > 0.6


def test_galaxies_whose_masks_touch_are_two_sources():
    dwarf = mocks.Population(
        snr=(30, 30), kinds=("disc",), diameter_beams=(1, 1), rotation_kms=(50, 50)
    )
    pair = mocks.simulate((48, 60, 70), galaxies=1, population=dwarf, seed=2)
    pair.cube.data[...] += np.roll(np.asarray(pair.model.data), 10, axis=2)
    result = hi.find(pair.cube)
    assert ndimage.label(np.asarray(result.labels.data))[1] == 1
    expected = pair.galaxies["x"][0] + np.array([0, 10])
    np.testing.assert_allclose(np.sort(result.catalog["x"]), expected, atol=1)


def test_a_resumed_search_reuses_its_tiles(field, found, tmp_path):
    for _ in range(2):
        with (journal := Journal(tmp_path)).open():
            labels = hi.find(field.cube).labels.data
    assert len(journal.reused) >= candidates.SKY_LEVELS
    np.testing.assert_array_equal(labels, found.labels.data)


def test_the_order_of_channels_does_not_matter(field, found):
    header = field.cube.make_header()
    header["CRPIX3"], header["CDELT3"] = SHAPE[0] + 1 - header["CRPIX3"], -header["CDELT3"]
    backwards = skysift.cubes.make_cube(field.cube.data[::-1], header, facts={})
    np.testing.assert_array_equal(hi.find(backwards).labels.data[::-1], found.labels.data)


@pytest.mark.parametrize("scale", [2.0**-60, 2.0**80])
def test_the_unit_and_the_memory_limit_do_not_matter(field, found, scale):
    scaled = field.cube.with_data(field.cube.data.astype(">f8") * scale)
    labels = hi.find(scaled, memory_limit="1 MB").labels.data
    np.testing.assert_array_equal(labels, found.labels.data)


def test_tiles_leave_no_seams(field, monkeypatch):
    monkeypatch.setattr(candidates, "_TILE", (32, 56, 72))
    scores = evaluation.match(hi.find(field.cube), field).scores()
    assert (scores["found"], scores["false"], scores["fragments"]) == (8, 0, 0)


def test_blanks_stay_out_of_masks_and_make_no_sources(field):
    data = field.cube.data.copy()
    middle = round(field.galaxies["z"][0])
    data[middle], data[:3], data[:, :4], data[:, :, -5:] = np.nan, np.nan, np.inf, np.nan
    data[60, 6, 6] = 1e30
    result = hi.find(field.cube.with_data(data))
    matches = evaluation.match(result, field)
    assert matches.is_true.sum() == 8
    others = result.catalog[~matches.is_true]
    assert (others["rel"] < 0.8).all()
    assert not others["flag"].any()  # Peaks of the noise, away from every blank.
    assert not np.asarray(result.labels.data)[~np.isfinite(data)].any()


def test_a_bare_array_is_searched_and_the_assumptions_are_noted(field):
    result = hi.find(skysift.Cube(field.cube.data))
    assert evaluation.match(result.labels.data, field).scores()["found"] == 8
    assert "channel width is unknown" in result.catalog.meta["notes"][0]


@pytest.mark.parametrize("value", [np.nan, 0.0, 3.0])
def test_a_blank_or_constant_cube_gives_an_empty_catalogue(cube_of, found, value):
    result = hi.find(cube_of(np.full((20, 24, 28), value)))
    assert len(result) == 0
    assert result.catalog.colnames == found.catalog.colnames
    assert "nothing was searched" in result.notes[0]


def test_a_lower_cut_lists_more(field, found):
    more = hi.find(field.cube, settings={"min_reliability": "0.01"})
    assert len(more) > len(found)
    assert more.catalog["rel"].min() >= 0.01


def test_bad_input_is_named(field, cube_of, tmp_path):
    with pytest.raises(InputError, match="did you mean 'min_reliability'"):
        hi.find(field.cube, settings={"reliability": 0.9})
    with pytest.raises(InputError, match="min_reliability=90"):
        hi.find(field.cube, settings={"min_reliability": 90})
    with pytest.raises(InputError, match="too small to show its noise"):
        hi.find(cube_of(field.cube.data[:4]))
    with pytest.raises(InputError, match="has no noise"):
        hi.find(field.model)
    folder = shutil.copytree(SHIPPED, tmp_path / "model")
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | {"architecture": "dense-unet"}))
    with pytest.raises(InputError, match="holds a 'dense-unet' model"):
        hi.find(field.cube, settings={"model": folder})


@pytest.mark.slow
def test_remade_networks_can_be_used(simulated, tmp_path):
    remake(tmp_path, cubes=1, scorer_steps=150, masker_steps=2)
    assert len(hi.find(simulated.cube, settings={"model": tmp_path}))


@pytest.mark.parametrize(("number", "tolerance"), [(9, 0.2), (20, 0.1), (27, 0.1)])
def test_an_eridanus_galaxy_is_one_source_with_the_surveys_flux(shared_data, number, tolerance):
    cube, mask = (
        skysift.read_cube(shared_data / f"cubes/eridanus_sub_{number}_{name}.fits")
        for name in ("cube", "mask")
    )
    values, mask = np.asarray(cube.data), np.asarray(mask.data) > 0
    labels = np.asarray(hi.find(cube).labels.data)
    (label,) = np.unique(labels[mask & (labels > 0)])
    assert values[labels == label].sum() == pytest.approx(values[mask].sum(), rel=tolerance)


def test_the_three_sources_of_wein069_are_kept_apart(shared_data):
    labels = hi.find(skysift.read_cube(shared_data / "cubes/WEIN069.fits")).labels.data
    # These are the centroids that SoFiA gives with its defaults.
    ids = {int(labels[place]) for place in [(43, 38, 32), (39, 33, 107), (37, 31, 87)]}
    assert len(ids - {0}) == 3


@pytest.mark.parametrize(("name", "counts"), [("NGC_2903", [1]), ("ngc4036_field", [0, 1, 2])])
def test_real_fields_give_their_known_sources(shared_data, name, counts):
    assert len(hi.find(skysift.read_cube(shared_data / f"cubes/{name}.fits"))) in counts
