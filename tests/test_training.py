import json

import pytest
import torch

from skysift import InputError
from skysift.modelfiles import read_model, save_model
from skysift.training import Muon, Schedule, train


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
