"""The forest, its features and SoFiA's catalogues."""

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from sklearn.ensemble import RandomForestClassifier

from skysift import InputError, hi, read_cube
from skysift.hi.features import FEATURES
from skysift.hi.sofia_tables import sofia_catalog, write_text_catalog, write_votable
from skysift.vetting import Decisions


def examples(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(400, 8)).astype(np.float32)
    is_true = values[:, 0] + 0.5 * values[:, 3] > 1
    values[:, 1 : 4 + seed][random.random((400, 3 + seed)) < 0.2] = np.nan
    return values, is_true


def table(values):
    return Table(values, names=list(FEATURES))


@pytest.fixture(scope="module")
def forest():
    values, is_true = examples(0)
    parts = [(table(values[rows]), is_true[rows]) for rows in (np.s_[:150], np.s_[150:])]
    return hi.train_forest(parts, trees=20)


@pytest.fixture(scope="module")
def catalog(simulated):
    return hi.measure(simulated.cube, simulated.labels)


def test_a_saved_forest_predicts_as_scikit_learn_does(forest, tmp_path):
    peer = RandomForestClassifier(20, class_weight="balanced", max_depth=12, random_state=0)
    fresh = examples(3)[0]
    expected = peer.fit(*examples(0)).predict_proba(fresh)[:, 1]
    folder = forest.save(tmp_path / "forest")
    assert sorted(p.name for p in folder.iterdir()) == ["model.json", "weights.safetensors"]
    np.testing.assert_allclose(hi.read_forest(folder).predict(table(fresh)), expected)
    assert forest.importances["feature"][0] == "volume"
    hi.Forest(forest.nodes | {"left": forest.nodes["left"] + 5}, forest.card).save(folder)
    with pytest.raises(InputError, match="damaged"):
        hi.read_forest(folder)


def test_features_agree_with_the_catalogue(simulated, catalog):
    features = hi.forest_features(catalog, simulated.cube)
    np.testing.assert_allclose(features["flux_jykms"], catalog["flux_jykms"].value, rtol=1e-6)
    np.testing.assert_allclose(features["mass_msun"], catalog["hi_mass"].value, rtol=1e-6)
    per_pixel = 6 * (catalog["size_kpc"] / catalog["size_arcsec"]).value
    pixels = catalog["y_max"] - catalog["y_min"] + 1
    np.testing.assert_allclose(features["y_kpc"], pixels * per_pixel, rtol=1e-4)
    share = (catalog["f_max"] / catalog["voxel_sum"]).to_value(u.one)
    np.testing.assert_allclose(features["peak_jykms"], share * features["flux_jykms"], rtol=1e-6)


@pytest.mark.parametrize("physical", [True, False])
@pytest.mark.parametrize(
    ("write", "name"), [(write_text_catalog, "a.txt"), (write_votable, "a.xml")]
)
def test_a_sofia_file_has_the_same_features(simulated, catalog, tmp_path, physical, write, name):
    cube = simulated.cube
    own = sofia_catalog(hi.measure(cube, simulated.labels, physical=physical), cube.spectral)
    write(tmp_path / name, own[own.colnames[: own.colnames.index("err_f_sum")]])
    read, expected = hi.forest_features(tmp_path / name, cube), hi.forest_features(catalog, cube)
    for column in FEATURES:
        np.testing.assert_allclose(read[column], expected[column], rtol=1e-5)


@pytest.mark.parametrize("name", ["eridanus_sub_20_cube", "NGC_2903", "WEIN069", "ngc6946"])
def test_sofias_own_catalogue_has_the_features_of_its_mask(shared_data, name):
    cube = read_cube(shared_data / "cubes" / f"{name}.fits")
    stem = shared_data / "sofia" / "expected" / f"{name}.defaults"
    read = hi.forest_features(f"{stem}_cat.txt", cube)
    measured = hi.forest_features(hi.measure(cube, f"{stem}_mask.fits.gz"), cube)
    for column in FEATURES:
        np.testing.assert_allclose(read[column], measured[column], rtol=0.01, err_msg=column)


def test_a_catalogue_of_sofia_2_3_is_read(shared_data):
    read = hi.read_sofia_catalog(shared_data / "sofia/expected/ngc4036_field.published_cat.txt")
    assert (read["name"][0], read["n_pix"][0]) == ("SoFiA J120416.89+615327.8", 71)
    assert (read["f_sum"].unit, read["rel"].unit) == (u.Jy / u.beam, None)


def test_applying_adds_a_column_and_keeps_every_row(forest, simulated, catalog, cube_of):
    bare = cube_of(simulated.cube.data, BMAJ=None, RESTFRQ=None)
    for rows, cube in ((catalog, simulated.cube), (catalog[:0], simulated.cube), (catalog, bare)):
        scored = forest.apply(rows, cube)
        assert scored.colnames == [*rows.colnames, "forest_probability"]
        assert len(scored) == len(rows) == np.isfinite(scored["forest_probability"]).sum()


def test_vetted_sources_train_a_forest(simulated, catalog, tmp_path):
    decisions = Decisions(tmp_path / "decisions.ecsv")
    decisions.record(catalog, 0, "accept")
    decisions.record(catalog, 2, "reject")
    rows, accepted = decisions.training_set(catalog)
    forest = hi.train_forest([(hi.forest_features(rows, simulated.cube), accepted)], trees=20)
    probability = forest.apply(catalog, simulated.cube)["forest_probability"]
    assert probability[0] > 0.5 > probability[2]


def test_bad_input_is_named(forest, simulated, catalog, tmp_path):
    (tmp_path / "notes.txt").write_text("x y\n1 2\n")
    cube, features = simulated.cube, hi.forest_features(catalog, simulated.cube)
    refusals = {
        "3 true and 0 false": lambda: hi.train_forest([(features, [True] * 3)]),
        "for each of 3": lambda: hi.train_forest([(features, [True])]),
        "forest_features": lambda: hi.train_forest([(catalog, [True] * 3)]),
        "Give the cube": lambda: forest.apply(catalog),
        "lacks SoFiA's columns": lambda: forest.apply(catalog["x", "y"], cube),
        "outside the cube": lambda: forest.apply(catalog, cube.cutout(np.s_[:9, :9, :9])),
        "no comment line": lambda: forest.apply(tmp_path / "notes.txt", cube),
    }
    for words, call in refusals.items():
        with pytest.raises(InputError, match=words):
            call()
