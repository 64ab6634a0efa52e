"""The two trained networks: one scores candidates and one draws their masks."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from skysift.errors import InputError
from skysift.files import PathLike
from skysift.hi.vnet.network import VNet
from skysift.modelfiles import read_model

ARCHITECTURE = "hi-default"
SHIPPED = Path(__file__).with_name("model")


class Scorer(nn.Module):
    """Maps a candidate's features to the log odds that it is a galaxy."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.standard = nn.BatchNorm1d(features, affine=False, momentum=0.01)
        self.hidden = nn.Sequential(
            nn.Linear(features, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.head = nn.Linear(width, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(self.hidden(self.standard(features)))[:, 0]


class Networks(nn.Module):
    """Both networks, built from the ``network`` entry of a model's card.

    Attributes
    ----------
    density : float
        Galaxies per working voxel in the cubes that the scorer's odds refer to.
    """

    def __init__(self, scorer: dict[str, int], masker: dict[str, int], density: float) -> None:
        super().__init__()
        self.scorer, self.masker, self.density = Scorer(**scorer), VNet(**masker), density

    @torch.no_grad()
    def score(self, features: np.ndarray) -> np.ndarray:
        """Return the log odds of (n, features) candidates."""
        if not len(features):
            return np.empty(0)
        return self.scorer(torch.from_numpy(features)).numpy().astype(float)

    @torch.no_grad()
    def mask(self, inputs: np.ndarray) -> np.ndarray:
        """Return two log odds for each voxel of (inputs, channel, y, x).

        They are that it lies in any galaxy, and that it lies in the one that the inputs point to.
        """
        _, depth, height, width = inputs.shape
        extra = -np.array(inputs.shape[1:]) % self.masker.alignment
        padded = np.pad(inputs, [(0, 0), *((0, side) for side in extra)])
        return self.masker(torch.from_numpy(padded[None]))[0, :, :depth, :height, :width].numpy()


def _read(folder: PathLike) -> Networks:
    card, weights = read_model(folder)
    layout: Any = card.get("network")
    if card.get("architecture") != ARCHITECTURE:
        raise InputError(
            f"{folder} holds a {card.get('architecture')!r} model, not the default H I finder's; "
            "make one with python -m skysift.hi.default.remake."
        )
    try:
        networks = Networks(**layout)
        networks.load_state_dict(weights)
    except TypeError, RuntimeError:
        raise InputError(f"The weights in {folder} do not fit the network of its card.") from None
    return networks.eval()


@cache
def _shipped() -> Networks:
    return _read(SHIPPED)


def read_networks(folder: PathLike | None = None) -> Networks:
    """Return the networks of a model folder, or the shipped ones."""
    return _shipped() if folder is None else _read(folder)
