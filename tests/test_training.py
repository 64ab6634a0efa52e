import json
import math

import pytest
import torch

from skysift import InputError
from skysift.modelfiles import read_model, save_model
from skysift.training import Monitor, Muon, Schedule, StepDecay, labelled_cross_entropy, train


def fit(checkpoint=None, stop_at=None):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(1, 4, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(4, 1, 1)]
    network = torch.nn.Sequential(*layers)
    kernel, *others = network.parameters()

    def batch_at(step):
        if step == stop_at:
            raise KeyboardInterrupt
        inputs = torch.randn(4, 1, 8, 8, generator=torch.Generator().manual_seed(step))
        return inputs, (inputs > 0).float(), torch.ones_like(inputs)

    optimizers = [Muon([kernel], lr=0.1, decay=0.01), torch.optim.Adam(others, lr=0.05)]
    options = {"device": "cpu", "checkpoint": checkpoint, "checkpoint_every": 10}
    return network, train(network, batch_at, optimizers, Schedule(60, warm_up=3), **options)


def test_training_learns_and_resumes_exactly(tmp_path):
    network, losses = fit()
    assert losses[-1] < losses[0] / 3
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "checkpoint", stop_at=35)
    resumed, again = fit(tmp_path / "checkpoint", stop_at=5)
    assert again == losses
    torch.testing.assert_close(resumed.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_model_folders_round_trip_and_state_their_version(tmp_path):
    network = torch.nn.Linear(2, 3)
    save_model(tmp_path, network, {"architecture": "line"})
    card, weights = read_model(tmp_path)
    assert card == {"format_version": 1, "architecture": "line"}
    torch.testing.assert_close(weights, network.state_dict())
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="upgrade skysift"):
        read_model(tmp_path)


def drift(monitor, steps, checkpoint=None):
    """Move one weight from 0 towards 10, by about 0.1 a step."""
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)
    one = torch.ones(1, 1)
    losses = train(
        network,
        lambda step: (one, 10 * one, one),
        [torch.optim.Adam(network.parameters(), lr=0.1)],
        StepDecay(steps, every=100),
        loss=lambda output, target, weight: (output - target).abs().mean(),
        monitor=monitor,
        checkpoint=checkpoint,
        checkpoint_every=5,
        mixed_precision=False,
    )
    return network.weight.item(), len(losses)


def test_early_stopping_puts_the_best_weights_back_also_after_resuming(tmp_path):
    def monitor():
        return Monitor(5, [(torch.ones(1, 1),) * 3], patience=3)

    whole, resumed = monitor(), monitor()
    assert drift(whole, 99) == (pytest.approx(1.0), 25)
    assert whole.validation == pytest.approx([0.5, 0, 0.5, 1, 1.5], abs=1e-5)
    drift(monitor(), 17, tmp_path / "checkpoint")
    assert drift(resumed, 99, tmp_path / "checkpoint") == (pytest.approx(1.0), 25)
    assert resumed.validation == whole.validation


def test_without_validation_the_training_loss_stops_it():
    assert drift(Monitor(5, patience=2, min_gain=9), 99) == (pytest.approx(1.5), 15)


def test_the_papers_schedule_divides_by_ten():
    assert [StepDecay(99, 10)(step) for step in (0, 9, 10, 25)] == pytest.approx([1, 1, 0.1, 0.01])


def test_unlabelled_pixels_do_not_count():
    logits, targets = torch.tensor([0.0, 9.0, -9.0]), torch.tensor([1.0, 0.0, 1.0])
    loss = labelled_cross_entropy(logits, targets, torch.tensor([1.0, 0.0, 0.0]))
    assert loss.item() == pytest.approx(math.log(2))


class Cramped(torch.nn.Linear):
    def __init__(self, room):
        torch.manual_seed(0)
        super().__init__(3, 1)
        self.room, self.refusals = room, 0

    def forward(self, inputs):
        if len(inputs) > self.room:
            self.refusals += 1
            raise torch.OutOfMemoryError
        return super().forward(inputs)


def test_a_batch_that_does_not_fit_is_learned_in_parts_with_the_same_result():
    def learn(network):
        batch = torch.rand(11, 3), torch.rand(11, 1), torch.rand(11, 1).round()
        optimizers, monitor = [torch.optim.SGD(network.parameters(), lr=1)], Monitor(2, [batch])
        options = {"loss": labelled_cross_entropy, "monitor": monitor, "mixed_precision": False}
        losses = train(network, lambda step: batch, optimizers, StepDecay(4, 9), **options)
        return losses, monitor.validation, network.state_dict()

    torch.testing.assert_close(learn(small := Cramped(4)), learn(Cramped(11)), atol=1e-6, rtol=0)
    assert small.refusals == 2
    with pytest.raises(InputError, match="even one sample"):
        learn(Cramped(0))
