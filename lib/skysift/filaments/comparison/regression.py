"""Predicting a patch's position from the patch alone (the paper's Appendix B)."""

import copy
from functools import partial

import numpy as np
import torch
from astropy.table import Table
from torch import nn

from ...devices import pick_device
from ...errors import InputError
from ...training import Batch, Schedule, train
from .. import learning
from ..labelling import TrainingData
from .methods import Models
from .tables import make_table

COORDINATES = ("longitude", "latitude")
_COLUMNS = {"encoder": str, "coordinate": str, "true": float, "predicted": float}
_PLAIN_ENCODERS = ("unet", "unet++", "pe-unet-decision", "pe-unet-latent")
_HIDDEN = 128
_MOST_TESTED = 20_000


class Regressor(nn.Module):
    """A UNet's encoder with fully connected layers on top. A ``frozen`` encoder never changes."""

    def __init__(self, encoder: nn.Module, width: int, frozen: bool) -> None:
        super().__init__()
        self.encoder, self.frozen = encoder.requires_grad_(not frozen), frozen
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(16 * width * 2 * 2, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, len(COORDINATES)),
        )

    def train(self, mode: bool = True) -> Regressor:
        """Keep a frozen encoder's batch statistics fixed too."""
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        """Return ``(n, 2)`` position codes."""
        return 0.5 + self.head(self.encoder(patches)[-1]).float()


def regress_position(
    data: TrainingData,
    models: Models,
    settings: learning.TrainingSettings,
    *,
    steps: int = 300,
    fold: int = 1,
    device: str = "auto",
) -> Table:
    """Learn the position code with a fresh encoder, and with a trained UNet's frozen one.

    Both get the same patches, without augmentation, and are tested on up to 20,000 patches of
    ``fold``. The frozen encoder is that fold's, from the UNet in ``models`` or else from another
    network whose encoder sees only the patch; if there is none, only the fresh one is run.
    ``settings`` give the batch size, the stride, the seed and, failing that UNet, the width.
    With no ``steps``, or on a map without coordinates, the table is empty.

    Returns
    -------
    Table
        The ``true`` and ``predicted`` code for each ``encoder``, ``coordinate`` and test patch.
    """
    if not steps or data.sky.wcs is None:
        return make_table([], _COLUMNS)
    usable = [m for m in models.values() if m.architecture in _PLAIN_ENCODERS and m.folds]
    unet = min(usable, key=lambda model: _PLAIN_ENCODERS.index(model.architecture), default=None)
    patches = learning.Patches(
        data, settings.train_stride, learning.PositionCode.spanning(data.sky)
    )
    training, _, test = patches.split(fold)
    if not (len(training) and len(test)):
        raise InputError(f"fold={fold} leaves no labelled patches to train on or to test.")
    test = np.random.default_rng(settings.seed).permutation(test)[:_MOST_TESTED]
    width = settings.width if unet is None else unet.settings["width"]
    batch_at = partial(_random_batch, patches, training, settings)
    rows = []
    for name in ("fresh",) if unet is None else ("fresh", "frozen"):
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            source = learning.build_network("unet", width)
            if unet is not None and name == "frozen":
                source = copy.deepcopy(unet.networks[fold - 1])
            network = Regressor(source.get_submodule("encoder"), width, name == "frozen")
        optimizer = torch.optim.Adam([p for p in network.parameters() if p.requires_grad], 1e-3)
        schedule = Schedule(steps, warm_up=steps // 20 + 1)
        train(network, batch_at, [optimizer], schedule, loss=_squared_error, device=device)
        true, predicted = _predict(network, patches, test, pick_device(device))
        for axis, coordinate in enumerate(COORDINATES):
            pairs = zip(true[:, axis], predicted[:, axis], strict=True)
            rows += [(name, coordinate, *pair) for pair in pairs]
    return make_table(rows, _COLUMNS)


def _batch(patches: learning.Patches, indices: np.ndarray) -> Batch:
    inputs = patches.cut(indices)[0]
    codes = inputs[:, 1:, 0, 0]
    return inputs[:, :1].contiguous(), codes, torch.ones_like(codes)


def _random_batch(
    patches: learning.Patches, indices: np.ndarray, settings: learning.TrainingSettings, step: int
) -> Batch:
    rng = np.random.default_rng([settings.seed, step])
    return _batch(patches, rng.choice(indices, settings.batch_size))


def _squared_error(codes: torch.Tensor, true: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (weights * (codes - true) ** 2).mean()


@torch.no_grad()
def _predict(
    network: nn.Module, patches: learning.Patches, indices: np.ndarray, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    network.to(device)
    batches = (_batch(patches, indices[at : at + 256]) for at in range(0, len(indices), 256))
    pairs = [(codes, network(inputs.to(device)).cpu()) for inputs, codes, _ in batches]
    true, predicted = (torch.cat(part).numpy() for part in zip(*pairs, strict=True))
    return true, predicted


def regression_scores(predictions: Table) -> Table:
    """Return the root-mean-square error and R², which is 0 for always answering the mean."""
    rows = []
    for key in dict.fromkeys(predictions.iterrows("encoder", "coordinate")):
        part = predictions[
            (predictions["encoder"] == key[0]) & (predictions["coordinate"] == key[1])
        ]
        error, spread = np.mean((part["predicted"] - part["true"]) ** 2), np.var(part["true"])
        rows.append((*key, len(part), np.sqrt(error), 1 - error / spread if spread else np.nan))
    columns = {"encoder": str, "coordinate": str, "patches": int, "rms_error": float, "r2": float}
    return make_table(rows, columns)
