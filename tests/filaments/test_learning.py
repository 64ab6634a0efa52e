import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st

from skysift import InputError, SkyMap, filaments
from skysift.filaments import estimates, labelling, learning
from skysift.filaments.cutouts import cut_out
from skysift.filaments.learning import distillation
from skysift.filaments.learning.architectures import Conv3x3, UNet
from skysift.filaments.learning.student import MinMaxFeatures
from skysift.notebook_files import Notebook

FOLDS = np.array([[1, 2, 3, 1], [3, 1, 2, 3], [2, 3, 1, 2]], np.uint8)


@pytest.fixture(scope="module")
def data():
    made = filaments.simulate((170, 230), seed=2)
    sky, ids = made.sky, np.asarray(made.ids.data)
    classes = np.where(ids > 0, 2, sky.data < np.nanmedian(sky.data)).astype(np.uint8)
    folds = FOLDS.repeat(64, 0).repeat(64, 1)[:170, :230]
    return labelling.TrainingData(sky, sky.derived(classes, "classes"), sky.derived(folds, "folds"))


def fit(data, folder, *, options=None, **changes):
    small = {"width": 2, "batch_size": 8, "epochs": 1, "steps_per_epoch": 2}
    settings = learning.preset(**small | changes)
    return learning.train_model(data, folder, settings, quiet=True, **options or {})


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return fit(data, tmp_path_factory.mktemp("model"), steps_per_epoch=8, learning_rates=0.03)


def probability(sky, model, **options):
    return np.asarray(filaments.segment(sky, model=model, **options).probability.data)


def same_weights(a, b):
    return all(map(torch.equal, a.state_dict().values(), b.state_dict().values(), strict=True))


def test_the_latent_network_has_the_authors_size():
    with torch.device("meta"):
        network = learning.build_network("pe-unet-latent")
    assert sum(item.numel() for item in network.parameters()) == 31_040_577


@pytest.mark.parametrize("width", [2, pytest.param(64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("architecture", learning.PAPER_ARCHITECTURES)
def test_a_training_step_reaches_every_weight(architecture, width, data, tmp_path):
    step = {"steps_per_epoch": 2, "folds": 1, "batch_size": 4, "validation_share": 0}
    moved, still = (
        fit(
            data,
            tmp_path / str(rate),
            architecture=architecture,
            width=width,
            learning_rates=rate,
            **step,
        )
        for rate in (1e-3, 1e-30)
    )
    pairs = zip(moved.networks[0].parameters(), still.networks[0].parameters(), strict=True)
    assert all((a != b).any() and a.isfinite().all() for a, b in pairs)
    assert np.isfinite(probability(cut_out(data.sky, np.s_[60:100, 60:100]), moved)).any()
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("place", ["input", "latent", "decision"])
def test_position_changes_the_answer_and_at_the_decision_only_shifts_it(place):
    torch.manual_seed(0)
    inputs = torch.rand(1, 3, 32, 32).repeat(2, 1, 1, 1)
    inputs[0, 1:], inputs[1, 1:] = 0, 1
    change = learning.build_network(f"pe-unet-{place}", 4)(inputs).diff(dim=0)
    assert change.abs().max() > 1e-3
    assert (change.std() < 1e-5) == (place == "decision")


def test_the_latent_matrix_product_is_the_convolution():
    layer, x = Conv3x3(5, 256), torch.rand(3, 5, 2, 2)
    torch.testing.assert_close(layer(x), torch.nn.functional.conv2d(x, layer.weight, padding=1))


def test_shifted_windows_do_not_join_opposite_edges():
    torch.manual_seed(0)
    tokens = torch.rand(1, 256, 16, requires_grad=True)
    block = learning.build_network("swin-unet", 2).encoders[0][1]
    block.merge.reset_parameters()
    block(tokens)[0, 2].square().sum().backward()
    seen = tokens.grad.abs().sum(-1).view(16, 16).nonzero().tolist()
    assert seen == [[y, x] for y in range(2) for x in range(2, 6)]


@pytest.fixture(scope="module")
def patches(data):
    return learning.Patches(data, stride=7)


@given(st.integers(0, 10**6), st.integers(0, 7))
def test_patches_are_scaled_and_turned_with_their_labels(data, patches, number, turn):
    number %= len(patches)
    y, x = patches.corners[number]
    sky, classes = (m.data[y : y + 32, x : x + 32] for m in (data.sky, data.classes))
    known = np.isfinite(sky)
    expected = np.array([(sky - np.nanmin(sky)) / np.ptp(sky[known]), classes == 2, classes > 0])
    expected[1:] *= known
    expected = expected[:, :: -1 if turn & 1 else 1, :: -1 if turn & 2 else 1]
    found = torch.cat(patches.cut([number], [turn]))[:, 0].numpy()
    found = found.swapaxes(1, 2) if turn & 4 else found
    np.testing.assert_allclose(
        found[np.isfinite(expected)], expected[np.isfinite(expected)], atol=1e-6
    )
    assert (y % 7, x % 7) == (0, 0)
    assert np.isfinite(found).all()


@given(st.integers(1, 3), st.integers(0, 99))
def test_the_three_sets_share_no_pixel(data, patches, fold, seed):
    covered = np.zeros((3, *data.sky.shape), bool)
    for layer, indices in zip(covered, patches.split(fold, 0.2, seed), strict=True):
        for y, x in patches.corners[indices]:
            layer[y : y + 32, x : x + 32] = True
    assert covered.any(axis=(1, 2)).all()
    assert covered.sum(axis=0).max() == 1
    assert (data.folds.data[covered[2]] == fold).all()
    assert (data.folds.data[covered[:2].any(axis=0)] != fold).all()


@pytest.mark.parametrize(
    ("architecture", "beams"), [("unet", 1), ("fine-tuned", 1), ("dense", 1.7)]
)
def test_no_pixel_of_a_test_area_reaches_training(architecture, beams, data, tmp_path):
    data = replace(data, sky=replace(data.sky, beam=beams * data.sky.beam.major))
    tested = data.folds.data == 2
    other = replace(
        data,
        sky=replace(data.sky, data=np.where(tested, data.sky.data[::-1] * 9, data.sky.data)),
        classes=replace(data.classes, data=np.where(tested, 2, data.classes.data)),
    )
    a, b = (fit(d, tmp_path / str(id(d)), architecture=architecture) for d in (data, other))
    assert list(map(same_weights, a.networks, b.networks, strict=True)) == [False, True, False]


def test_an_interrupted_training_goes_on_to_the_same_model(data, tmp_path):
    settings = {"epochs": 2, "learning_rates": [1e-2, 1e-7], "width": 1}
    whole, epochs = fit(data, tmp_path / "whole", **settings), []

    def interrupt(history):
        epochs.append(len(history))
        if len(epochs) == 6:
            raise KeyboardInterrupt

    options = {"checkpoints": tmp_path / "saved", "watch": interrupt}
    with pytest.raises(KeyboardInterrupt):
        fit(data, tmp_path / "again", options=options, **settings)
    again = fit(data, tmp_path / "again", options=options, **settings)
    assert len(epochs) == 12 + 1
    assert again.history == whole.history
    assert all(map(same_weights, again.networks, whole.networks, strict=True))
    for pair in zip(whole.history[::2], whole.history[1::2], strict=True):
        best, worst = sorted(pair, key=lambda run: min(run["validation"]))
        assert (best["chosen"], worst["chosen"]) == (True, False)


def test_checkpoints_of_other_labels_are_not_taken(data, tmp_path):
    options = {"checkpoints": tmp_path / "saved"}
    other = replace(data, classes=replace(data.classes, data=data.classes.data[::-1]))
    a, b = (fit(d, tmp_path / str(id(d)), options=options, folds=1) for d in (data, other))
    assert not same_weights(a.networks[0], b.networks[0])


def test_folds_trained_apart_join_into_the_same_model(data, tmp_path):
    whole = fit(data, tmp_path / "whole")
    parts = [fit(data, tmp_path / str(k), options={"fold": k}) for k in (3, 1, 2)]
    learning.join_folds(parts, tmp_path / "joined", data=data)
    for file in whole.folder.iterdir():
        assert file.read_bytes() == (tmp_path / "joined" / file.name).read_bytes()
    other = fit(data, tmp_path / "other", options={"fold": 2}, seed=1)
    for wrong, words in [
        (parts[:2], r"folds \[1, 3\]; give each of the 3"),
        ([*parts[:2], other], "differ in their data or settings"),
        ([whole], "not a single fold"),
    ]:
        with pytest.raises(InputError, match=words):
            learning.join_folds(wrong, tmp_path / "no")
    with pytest.raises(InputError, match="is an input"):
        learning.join_folds(parts, parts[0])
    relabelled = replace(data, classes=replace(data.classes, data=data.classes.data[::-1]))
    with pytest.raises(InputError, match="trained on other data"):
        learning.join_folds(parts, tmp_path / "no", data=relabelled)
    with pytest.raises(InputError, match="fold=4 must be from 1 to folds=3"):
        fit(data, tmp_path / "no", options={"fold": 4})


def test_a_diverging_rate_loses(data, tmp_path):
    made = fit(data, tmp_path, folds=1, learning_rates=[1e30, 1e-3])
    assert [run["chosen"] for run in made.history] == [False, True]
    with pytest.raises(InputError, match="diverged"):
        fit(data, tmp_path, folds=1, learning_rates=1e30)


def test_fine_tuning_starts_from_the_default_model(data, tmp_path):
    tuned = fit(data, tmp_path, architecture="fine-tuned", folds=1, learning_rates=1e-12)
    np.testing.assert_allclose(
        probability(data.sky, tuned), probability(data.sky, "default"), atol=1e-4
    )
    assert "not a test" in filaments.segment(data.sky, model=tuned).facts["held out"]


@pytest.mark.parametrize("stride", [1, 5])
def test_averaging_equals_a_loop_over_patches(stride, data, model):
    box = np.s_[44:84, 108:151]
    sky = cut_out(data.sky, box)
    values, folds = sky.data.astype(float), data.folds.data[box]
    total, count = np.zeros((2, *sky.shape))
    for y in {*range(0, 9, stride), 8}:
        for x in {*range(0, 12, stride), 11}:
            at = np.s_[y : y + 32, x : x + 32]
            inputs = np.ones((1, 3, 32, 32), np.float32)
            inputs[0, 0] = (values[at] - values[at].min()) / np.ptp(values[at])
            inputs[0, 1:] = model.position.at(sky, y + 16, x + 16)[:, None, None]
            for fold, network in enumerate(model.networks, start=1):
                answer = network(torch.from_numpy(inputs)).sigmoid().detach().numpy()[0, 0]
                total[at] += answer * (folds[at] == fold)
            count[at] += 1
    assert set(folds.ravel()) == {1, 2, 3}
    assert np.ptp(total / count) > 0.01
    np.testing.assert_allclose(probability(sky, model, stride=stride), total / count, atol=1e-6)


@pytest.mark.parametrize("architecture", ["unet", "dense"])
def test_each_area_is_answered_by_the_fold_that_held_it_out(architecture, data, tmp_path):
    data = replace(data, sky=replace(data.sky, wcs=None))
    made = fit(data, tmp_path, architecture=architecture)
    each = [probability(data.sky, made, stride=16, fold=fold) for fold in (1, 2, 3)]
    held_out = probability(data.sky, made, stride=16)
    np.testing.assert_allclose(held_out, np.choose(data.folds.data - 1, each), atol=1e-6)
    assert not made.test_folds(SkyMap(data.sky.data[:99])).data.any()


def test_folds_are_found_by_sky_position(data, model):
    wcs = data.sky.wcs.deepcopy()
    wcs.wcs.crpix[0] += 30
    found = model.test_folds(replace(data.sky, wcs=wcs)).data
    np.testing.assert_array_equal(found[:, 30:], data.folds.data[:, :-30])
    assert not found[:, :30].any()


def test_positions_beyond_the_training_map_are_reported(data, model):
    wcs = data.sky.wcs.deepcopy()
    wcs.wcs.crpix[0] += 115
    here, moved = (
        filaments.segment(sky, model=model, stride=32).facts
        for sky in (data.sky, replace(data.sky, wcs=wcs))
    )
    assert "position" not in here
    assert moved["position"].startswith("48% of the map")
    assert moved["held out"].startswith("50% of the map")


def test_tiles_units_and_zero_level_do_not_matter(data, model):
    wcs = data.sky.wcs.deepcopy()
    wcs.wcs.crpix[0] -= 170  # half on the training map
    sky = replace(data.sky, data=data.sky.data[:90, :120].astype(float), wcs=wcs)
    sky.data[20:50, 30:70] = np.nan
    expected = probability(sky, model, stride=11)
    found = probability(replace(sky, data=sky.data * 1e-28 + 3), model, stride=11, tile_size=50)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(np.isnan(found), np.isnan(sky.data))


def test_patches_wrap_round_the_plane_and_positions_span_it(data, model, sky_header):
    wcs = WCS(sky_header(CDELT1=-3, CDELT2=0.1, CRVAL1=180, CRPIX1=60.5, CRPIX2=20.5))
    sky = SkyMap(data.sky.data[40:80, 40:160], wcs, beam="1.7 deg")
    code = learning.PositionCode.spanning(sky)
    found = code.at(sky, [19.5, 0, 39, 29.25], [59.5, 0, 119, 29.75])
    np.testing.assert_allclose(found, [[0, 0], [1, 1], [1, 1], [0.5, 0.5]], atol=0.01)
    sky = replace(sky, beam=None)
    options = {"stride": 8, "fold": 1, "false_positions": np.zeros_like}
    rolled = probability(replace(sky, data=np.roll(sky.data, 40, 1)), model, **options)
    np.testing.assert_allclose(
        np.roll(probability(sky, model, **options), 40, 1), rolled, atol=1e-6
    )


def test_flat_and_tiny_maps_are_answered(data, model):
    assert not probability(replace(data.sky, data=np.full((40, 50), 7.0)), model).any()
    assert np.isfinite(probability(cut_out(data.sky, np.s_[60:69, 60:100]), model)).all()


def test_a_patch_model_keeps_the_sampling_that_it_was_trained_at(data, tmp_path):
    fine = replace(data, sky=replace(data.sky, beam=2 * data.sky.beam.major))
    made = fit(fine, tmp_path, architecture="unet", folds=1)
    how = [filaments.segment(d.sky, model=made, stride=32).facts["sampling"] for d in (fine, data)]
    assert how[0].startswith("as it is")
    assert how[1].startswith("resampled by 2.05")


def test_the_time_is_estimated_before_a_long_job(data, model, monkeypatch, capsys):
    sky = cut_out(data.sky, np.s_[64:128, 64:128])
    assert filaments.estimate_time(sky, model=model, stride=1).patches == 33**2
    assert filaments.estimate_time(sky) is None
    monkeypatch.setattr(estimates, "FEW_PATCHES", 0)
    monkeypatch.setattr(estimates, "LONG_SECONDS", 0)
    filaments.segment(sky, model=model, stride=16)
    assert "9 patches at stride 16 will take about" in capsys.readouterr().out


def test_a_students_first_feature_is_the_normalised_map(data):
    values = data.sky.data[:70, :90].astype(float)
    values[10:20, 30:50] = np.nan
    features, known = MinMaxFeatures()(values), np.isfinite(values)
    expected = filaments.normalize(values).data[known]
    np.testing.assert_allclose(features[known, 0] / 8 + 0.35, expected, atol=1e-5)
    assert not features[~known].any()


def test_a_student_takes_its_teachers_positions_and_runs_in_tiles(data, model, tmp_path):
    student = learning.distill(model, data.sky, tmp_path, steps=3, stride=16)
    assert (len(student.networks), student.position) == (1, model.position)
    assert set(student.card["training"]["agreement"]) == {"filament", "background"}
    found = probability(data.sky, student)
    np.testing.assert_allclose(probability(data.sky, student, tile_size=120), found, atol=1e-5)
    assert (
        np.nanmax(abs(probability(data.sky, student, false_positions=lambda c: 1 - c) - found))
        > 1e-4
    )
    for made in (model, student):
        with pytest.raises(InputError, match="needs sky coordinates"):
            filaments.segment(replace(data.sky, wcs=None), model=made)
    with pytest.raises(InputError, match="is an input"):
        learning.distill(model, data.sky, model.folder)


def test_an_interrupted_distillation_goes_on_to_the_same_student(
    data, model, tmp_path, monkeypatch
):
    def distill(name, **options):
        return learning.distill(model, data.sky, tmp_path / name, steps=3, stride=32, **options)

    def interrupt(lessons, seed, step):
        steps.append(step)
        if len(steps) == 3:
            raise KeyboardInterrupt
        return batch_at(lessons, seed, step)

    whole, steps, batch_at = distill("whole"), [], distillation._batch_at
    monkeypatch.setattr(distillation, "_batch_at", interrupt)
    with pytest.raises(KeyboardInterrupt):
        distill("again", checkpoints=tmp_path / "saved")
    again = distill("again", checkpoints=tmp_path / "saved")
    assert steps == [0, 1, 2, 2]
    assert same_weights(again.networks[0], whole.networks[0])


def test_patches_that_do_not_fit_the_device_run_in_parts(data, model, monkeypatch):
    sky = cut_out(data.sky, np.s_[64:128, 64:128])
    expected, forward = probability(sky, model, stride=8), UNet.forward

    def cramped(network, inputs):
        if len(inputs) > 6:
            raise torch.OutOfMemoryError
        return forward(network, inputs)

    monkeypatch.setattr(UNet, "forward", cramped)
    np.testing.assert_allclose(probability(sky, model, stride=8), expected, atol=1e-6)


def test_agreement_scores_both_classes():
    scores = learning.agreement([1, 1, 1, 0, 0], [1, 1, 0, 0, 0])
    assert scores == pytest.approx({"filament": 4 / 5, "background": 4 / 5})
    assert learning.agreement([1, 1], [1, 0]) == pytest.approx({"filament": 2 / 3, "background": 0})


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"architecture": "pe-unet-latnet"}, "did you mean 'pe-unet-latent'"),
        ({"preset": "papers"}, "did you mean 'paper'"),
        ({"folds": 0}, "folds=0"),
        ({"learning_rates": "[1e-3, -1]"}, "learning_rates=-1"),
        ({"preset": "paper", "validation_share": 0}, "need validation data"),
    ],
)
def test_wrong_parameters_are_named(given, words):
    with pytest.raises(InputError, match=words):
        Notebook("training").check(given)


def test_the_papers_presets():
    scores, plane = (Notebook("training").check({"preset": n}) for n in ("paper", "paper-map"))
    assert (scores.width, scores.folds, scores.batch_size, scores.epochs) == (64, 5, 256, 100)
    assert (plane.folds, plane.train_stride, plane.validation_share) == (10, 16, 0)
    assert Notebook("segmentation").check({"preset": "paper"}).stride == 1


def test_what_cannot_work_is_refused(data, model, tmp_path):
    with pytest.raises(InputError, match="needs sky coordinates"):
        fit(replace(data, sky=replace(data.sky, wcs=None)), tmp_path)
    with pytest.raises(InputError, match="Too little is labelled"):
        fit(replace(data, classes=replace(data.classes, data=0 * data.classes.data)), tmp_path)
    with pytest.raises(InputError, match="64-pixel area"):
        fit(replace(data, folds=replace(data.folds, data=data.folds.data[::-1])), tmp_path)
    for options, words in [({"stride": 33}, "from 1 to 32"), ({"fold": 4}, "from 1 to 3")]:
        with pytest.raises(InputError, match=words):
            filaments.segment(data.sky, model=model, **options)
    shutil.copytree(model.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.json").write_text(json.dumps(model.card | {"architecture": "v-net"}))
    with pytest.raises(InputError, match="is not a filament model"):
        filaments.segment(data.sky, model=tmp_path)
