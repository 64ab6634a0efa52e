import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from astropy.table import Table

from skysift import InputError, SkyMap, filaments
from skysift.filaments import comparison, labelling, learning
from skysift.filaments.comparison import methods, plots, regression
from skysift.notebook_files import Notebook


def settings(architecture, **changes):
    return learning.preset("smoke", architecture=architecture, epochs=1, width=2, **changes)


@pytest.fixture(scope="module")
def data():
    return comparison.simulate_position_plane((128, 256), k=2, seed=3)


@pytest.fixture(scope="module")
def models(data, tmp_path_factory):
    plan = [settings("unet"), settings("pe-unet-latent")]
    return comparison.train_models(data, plan, tmp_path_factory.mktemp("networks"))


def test_a_finished_model_is_reused_only_for_the_same_labels(data, models, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("training began")

    monkeypatch.setattr(learning, "train_model", refuse)
    folder = models["UNet"].folder.parent
    again = comparison.train_models(data, [settings("unet")], folder)
    assert again["UNet"].folder == models["UNet"].folder
    relabelled = replace(data, classes=data.classes.derived(data.classes.data[::-1], "classes"))
    with pytest.raises(RuntimeError, match="training began"):
        comparison.train_models(relabelled, [settings("unet")], folder)


def test_models_bring_their_folds(data, models):
    dealt = comparison.agree_on_folds(data, {}, k=4)
    assert dealt.k == 4
    np.testing.assert_array_equal(
        comparison.agree_on_folds(dealt, models).folds.data, data.folds.data
    )
    with pytest.raises(InputError, match="folds=3, but UNet was trained in 2"):
        comparison.agree_on_folds(data, models, k=3)


def test_models_of_different_folds_are_refused(data, models):
    areas = models["UNet"].areas
    other = replace(models["UNet"], areas=replace(areas, folds=3 - areas.folds))
    with pytest.raises(InputError, match="UNet and other were trained in different folds"):
        comparison.agree_on_folds(data, models | {"other": other})


def test_names_tell_models_apart_and_warn_of_a_single_network(data, models, tmp_path):
    folders = [shutil.copytree(models["UNet"].folder, tmp_path / n) for n in ("a/x", "b/x", "y")]
    whole = learning.train_model(data, tmp_path / "whole", settings("unet++", folds=1))
    opened = comparison.open_models([*folders, folders[0], whole.folder, "default"])
    assert list(opened) == [
        "UNet [x]",
        f"UNet [{folders[1]}]",
        "UNet [y]",
        "UNet++ (not cross-validated)",
        "Default model",
    ]
    assert list(comparison.open_models(folders[2:], taken=["UNet"])) == ["UNet [y]"]


def test_false_positions_change_what_a_position_model_says(data, models):
    made = comparison.make_methods(data, models, stride=32)
    true, *false = (made[name](data).probability.data for name in made if "Latent" in name)
    assert len(false) == 2
    assert not any(np.array_equal(true, other) for other in false)


def test_scrambled_positions_are_even_and_unrelated_to_the_true_ones():
    codes = np.stack(np.meshgrid(np.linspace(0, 1, 90), np.linspace(0, 1, 30)), -1).reshape(-1, 2)
    false = methods.scrambled(codes.astype(np.float32))
    assert abs(np.corrcoef(codes.T, false.T) - np.eye(4)).max() < 0.05
    np.testing.assert_allclose(np.quantile(false, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.02)


def test_the_pair_falls_back_on_baselines_and_is_checked(models):
    assert comparison.main_pair(models) == ("PE-UNet-Latent", "UNet")
    assert comparison.main_pair({"UNet": models["UNet"]}) == ("UNet", "Hessian")
    assert comparison.main_pair({}) == ("Hessian", "Threshold")
    with pytest.raises(InputError, match="did you mean 'UNet'"):
        comparison.main_pair(models, ("Unet", "Hessian"))


def test_flagging_everything_finds_filaments_only_by_chance():
    sky = filaments.simulate((200, 260), seed=2).sky
    ones = sky.derived(np.ones(sky.shape, np.uint8), "ones")
    field = labelling.TrainingData(sky, ones, ones)
    entered = {
        "all": lambda _: filaments.Segmentation(ones, ones),
        "Hessian": lambda part: filaments.segment(part.sky, model="hessian"),
    }
    curves = comparison.completeness([field], entered, contrasts=[2.0, 0.005])
    assert list(curves["contrast"]) == [0, 0.005, 2] * 2
    assert list(curves["own"][:3]) == [1, 1, 1]
    assert list(curves["common"][:3]) == [0, 0, 0]
    assert curves["common"][4] <= 0.2 < 0.9 <= curves["common"][5]
    limits = comparison.completeness_limits(curves)
    assert list(limits["chance_own"]) == [1, 0]
    assert 0.005 < limits["half_common"][1] < 2


def test_fields_and_regions_avoid_blanks_and_keep_their_place(map_of):
    values = np.tile(np.linspace(1, 2, 5120, dtype=np.float32), (256, 1))
    values[:, :2560] = np.nan
    sky = map_of(values)
    labels = SkyMap(np.full(sky.shape, labelling.FILAMENT, np.uint8))
    data = labelling.TrainingData(sky, labels, labels)
    fields = comparison.spread_fields(data, 2 * 256**2)
    for field, start in zip(fields, (3072, 4352), strict=True):
        np.testing.assert_array_equal(field.sky.data, values[:, start : start + 256])
        assert field.sky.pixel_to_world(0, 0).separation(sky.pixel_to_world(start, 0)).deg < 1e-8
    regions = comparison.density_regions(data)
    assert (regions["low"][1], regions["high"][1]) == (slice(1706, 3413), slice(3413, 5120))


def test_the_regression_finds_a_position_that_the_patches_show(data):
    y, x = np.indices(data.sky.shape)
    texture = np.where(x < 128, np.sin(y), np.sin(x))
    striped = replace(data, sky=replace(data.sky, data=texture))
    predictions = comparison.regress_position(striped, {}, settings("unet"), steps=60)
    longitude, latitude = comparison.regression_scores(predictions)
    assert (longitude["encoder"], longitude["coordinate"]) == ("fresh", "longitude")
    assert longitude["r2"] > 0.5 > latitude["r2"]


def test_a_frozen_encoder_stays_as_it_was_trained():
    encoder = learning.build_network("unet", 2).encoder
    before = {name: value.clone() for name, value in encoder.state_dict().items()}
    regression.Regressor(encoder, 2, frozen=True).train()(torch.rand(4, 1, 32, 32)).sum().backward()
    assert all(item.grad is None for item in encoder.parameters())
    assert all(torch.equal(value, before[name]) for name, value in encoder.state_dict().items())


def test_a_map_without_coordinates_has_an_empty_regression(data):
    bare = replace(data, sky=SkyMap(data.sky.data))
    predictions = comparison.regress_position(bare, {}, settings("unet"))
    assert len(predictions) == len(comparison.regression_scores(predictions)) == 0
    assert "not run" in plots.show_regression(predictions).texts[0].get_text()


def test_the_control_plane_differs_between_its_halves_only_in_its_labels():
    plane = comparison.simulate_position_plane((256, 640), seed=5)
    ridges = filaments.normalize(plane.sky).data > 0.6
    listed = plane.classes.data == labelling.FILAMENT
    left, right = np.s_[:, :320], np.s_[:, 320:]
    assert ridges[left].mean() == pytest.approx(ridges[right].mean(), rel=0.2)
    assert listed[left][ridges[left]].mean() > 0.9 > 0.7 > listed[right][ridges[right]].mean()


def test_a_folder_name_stays_text_in_a_figure():
    rows = [("a $\\oops$", k, *[0.5] * 5) for k in (1, 2)]
    scores = Table(rows=rows, names=["model", "fold", "dsc", "map", "auc", "mssim", "flagged"])
    figure = plots.show_scores(scores)
    figure.draw_without_rendering()
    assert "oops" in figure.axes[0].get_yticklabels()[0].get_text()


def test_the_paper_preset_plans_the_papers_eight_trainings():
    checked = Notebook("model_comparison").check({"preset": "paper"})
    assert set(checked.planned_names) == set(comparison.published.SCORES)
    assert {(item.width, item.batch_size, item.epochs) for item in checked.plan} == {(64, 256, 100)}
    assert (checked.effort.k, checked.effort.stride) == (5, 1)


def test_models_are_read_as_papermill_passes_them(tmp_path):
    given = {"models": f"[UNet, {tmp_path}, default]", "ablation": "false", "contrasts": "0.3"}
    checked = Notebook("model_comparison").check(given)
    assert (checked.planned_names, checked.folders) == (["UNet"], [tmp_path, "default"])
    assert (checked.inputs(), checked.effort.contrasts) == ([tmp_path], (0.3,))
    with pytest.raises(InputError, match=r"'swinunet' is neither .* did you mean 'swin-unet'"):
        Notebook("model_comparison").check({"models": "swinunet"})
