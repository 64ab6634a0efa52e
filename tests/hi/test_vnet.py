import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skysift import hi
from skysift.errors import InputError
from skysift.hi import evaluation, mocks, vnet
from skysift.hi.vnet.inputs import Binned
from skysift.hi.vnet.pipeline import sliding_windows
from skysift.hi.vnet.remake import MIN_SCORE, simulated_examples
from skysift.hi.vnet.settings import VNetSettings
from skysift.vetting import Decisions

TINY = {"width": 4, "depth": 2, "patch": (16, 16, 16)}


def test_the_published_network_has_five_levels_of_one_to_three_convolutions():
    with torch.device("meta"):
        network = vnet.VNet()
    stages = [[layer[0].weight.shape for layer in stage] for stage in network.encoders]
    assert [len(stage) for stage in stages] == [1, 2, 3, 3, 3]
    assert [stage[0] for stage in stages] == [(w, w, 5, 5, 5) for w in (16, 32, 64, 128, 256)]


def test_a_strided_network_answers_each_voxel_in_its_own_place():
    network = vnet.VNet(8, 1, kernel=1, stride=2).eval()
    for parameter in network.parameters():
        torch.nn.init.zeros_(parameter)
    torch.nn.init.dirac_(network.stem.weight)
    torch.nn.init.dirac_(network.head.weight)
    cubes = torch.arange(96.0).reshape(2, 1, 2, 4, 6)
    assert torch.equal(network(cubes), cubes)


def test_searching_and_training_compute_the_same_convolution():
    torch.manual_seed(0)
    network, features = vnet.VNet(4, 2, kernel=3), torch.randn(1, 4, 6, 8, 10)
    for layer in (network.encoders[0][0][0], network.downs[0][0], network.head):
        torch.testing.assert_close(layer.eval()(features), layer.train()(features))


def test_dice_loss_by_hand():
    logits, targets = torch.tensor([99.0, 0, -99, 99]), torch.tensor([1.0, 1, 1, 0])
    loss = vnet.dice_loss(logits, targets, torch.tensor([1.0, 1, 1, 0]))
    assert loss.item() == pytest.approx(1 - (2 * 1.5 + 1) / (1.25 + 3 + 1))


@given(st.tuples(*[st.integers(1, 300)] * 3))
def test_windows_answer_for_every_voxel_once(shape):
    answered = np.zeros(shape, np.uint8)
    for window in sliding_windows(shape, VNetSettings().axes()):
        assert np.less_equal(answered[window.outer].shape, (64, 128, 128)).all()
        answered[window.outer][window.inner] += 1
    assert answered.min() == answered.max() == 1


def test_windows_have_the_papers_size_and_overlaps():
    windows = sliding_windows((200, 400, 400), VNetSettings().axes())
    for axis, (size, overlap) in enumerate([(64, 20), (128, 15), (128, 20)]):
        spans = sorted({(window.outer[axis].start, window.outer[axis].stop) for window in windows})
        assert (spans[1][1] - spans[1][0], spans[1][1] - spans[2][0]) == (size, overlap)


def test_binning_averages_the_known_values():
    values = np.arange(15.0).reshape(1, 3, 5)
    values[0, 0, 0] = values[0, 2, 4] = np.nan
    binned = Binned(values, (2, 2, 2))
    np.testing.assert_array_equal(binned, [[[4, 5, 6.5], [10.5, 12.5, np.nan]]])
    np.testing.assert_array_equal(binned[0, 0, ::2], [4, 6.5])


@pytest.mark.parametrize(
    ("shape", "survey", "rotation_kms"),
    [
        ((96, 72, 140), {}, (60, 150)),
        ((64, 110, 130), {"pixel_arcsec": 2, "channel_khz": 12}, (20, 30)),
    ],
    ids=["as trained", "finely sampled"],
)
def test_the_shipped_network_finds_and_masks_galaxies(shape, survey, rotation_kms):
    population = mocks.Population(snr=(25, 60), diameter_beams=(1, 3), rotation_kms=rotation_kms)
    truth = mocks.simulate(
        shape, galaxies=3, population=population, survey=mocks.Survey(**survey), seed=8
    )
    scores = evaluation.match(hi.find(truth.cube, method="vnet"), truth).scores()
    assert (scores["found"], scores["false"]) == (3, 0)
    assert scores["iou"] > 0.6


def test_the_shipped_min_score_keeps_noise_out():
    noise = mocks.simulate((64, 100, 120), galaxies=0, seed=5).cube
    assert not hi.find(noise, method="vnet")
    scores = hi.find(noise, method="vnet", settings={"min_score": 1}).catalog["score"]
    assert 1 <= scores.min() <= scores.max() < vnet.read_vnet().min_score


def test_training_lowers_the_loss_and_the_saved_network_finds_the_same(simulated, tmp_path):
    pairs = [(simulated.cube, simulated.labels)]
    trained = vnet.train_vnet(pairs, validation=pairs, steps=60, learning_rate=0.03, **TINY)
    for losses in (trained.history["training_loss"], trained.history["validation_loss"]):
        assert losses[-3:].mean() < losses[0] - 0.2
    ours, saved = (
        hi.find(simulated.cube, method="vnet", settings={"model": model})
        for model in (trained, str(trained.save(tmp_path)))
    )
    assert evaluation.match(ours, simulated).scores()["found"] == 3
    assert np.array_equal(ours.labels.data, saved.labels.data)
    assert list(vnet.read_vnet(tmp_path).history["step"]) == list(range(3, 61, 3))
    assert json.loads(json.dumps(saved.settings))["model"] == str(tmp_path)


def test_retraining_starts_from_a_copy_of_the_shipped_network():
    shipped = vnet.read_vnet()
    before = shipped.network.head.weight.clone()
    after = vnet.train_vnet(simulated_examples(1, 0), start=shipped, steps=1, patch=(16, 16, 16))
    assert torch.equal(shipped.network.head.weight, before)
    assert 0 < (after.network.head.weight - before).abs().max() < 0.002
    assert after.min_score == shipped.min_score == MIN_SCORE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps=0"),
        ({"kernel": 4}, "odd kernel"),
        ({"start": "default", "width": 4}, "width=4 differs"),
        ({"start": "nowhere"}, "not a model folder"),
        ({}, "no source"),
    ],
)
def test_training_refuses_what_cannot_work(options, message):
    with pytest.raises(InputError, match=message):
        vnet.train_vnet([], **options)


def test_real_sources_are_the_union_of_the_finders_masks(simulated, tmp_path):
    cube = simulated.cube.cutout(np.s_[:20, :20, :40])

    def found_at(*spans):
        labels = np.zeros(cube.shape, int)
        for label, span in enumerate(spans, 1):
            labels[5:9, 5:9, slice(*span)] = label
        return hi.Found(hi.measure(cube, labels), cube.label_cube(labels), cube, "mto", {})

    def row(labels):
        return "".join(map(str, labels.data[6, 6, :24]))

    mock = found_at((0, 4)).labels
    finds = [found_at((0, 5), (8, 12), (20, 23)), found_at((10, 15), (17, 19))]
    vetted = [[True, True, False], [False, True]]
    assert row(vnet.add_real_sources(mock, finds, vetted)) == "111100002222222003300000"
    assert row(vnet.add_real_sources(None, finds, vetted)) == "111110002222222003300000"
    decisions = Decisions(tmp_path / "decisions.ecsv")
    decisions.record(finds[0].catalog, 2, "accept")
    assert row(vnet.add_real_sources(mock, finds, decisions.path)) == "111100000000000000002220"
    with pytest.raises(InputError, match=r"lengths \[3, 2\]"):
        vnet.add_real_sources(mock, finds, [[True], [True]])
