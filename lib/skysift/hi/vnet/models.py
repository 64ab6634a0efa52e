"""Trained V-Nets and their folders."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from astropy.table import Table

from skysift.errors import InputError
from skysift.files import PathLike
from skysift.images import Summarised
from skysift.modelfiles import read_model, save_model

from .network import VNet

DEFAULT_FOLDER = Path(__file__).parent / "default_model"
HISTORY_COLUMNS = ("step", "training_loss", "validation_loss")


@dataclass(frozen=True, eq=False, repr=False)
class TrainedVNet(Summarised):
    """A network for ``hi.find(cube, method="vnet", settings={"model": ...})``.

    Attributes
    ----------
    architecture : dict
        The arguments of its `VNet`.
    training : dict
        What it was trained on, and for how long.
    history : Table
        The Dice loss on training and validation patches as the steps went by.
    min_score : float
        The logit that a source must reach, unless the search's settings give another.
    """

    network: VNet
    architecture: dict[str, int]
    training: dict[str, Any]
    history: Table
    min_score: float

    def summary(self) -> dict[str, object]:
        count = sum(parameter.numel() for parameter in self.network.parameters())
        own = {"parameters": f"{count:,}", "min_score": self.min_score}
        return self.architecture | own | self.training

    def save(self, folder: PathLike) -> Path:
        """Write the weights and a JSON card into ``folder``, and return it."""
        # JSON has no NaN.
        rows = [[v if v == v else None for v in row] for row in self.history.as_array().tolist()]
        card = {"architecture": "vnet", "network": self.architecture, "training": self.training}
        save_model(folder, self.network, card | {"min_score": self.min_score, "history": rows})
        return Path(folder)


def history_table(rows: list[Any]) -> Table:
    """Return rows of `HISTORY_COLUMNS` as a table; None becomes NaN."""
    rows = [[float("nan") if value is None else value for value in row] for row in rows]
    return Table(rows=rows or None, names=HISTORY_COLUMNS, dtype=(int, float, float))


def read_vnet(model: PathLike | TrainedVNet | None = None) -> TrainedVNet:
    """Return the V-Net saved in a folder; for None or ``"default"``, the one that skysift ships."""
    if isinstance(model, TrainedVNet):
        return model
    folder = DEFAULT_FOLDER if model is None or model == "default" else Path(model).expanduser()
    card, weights = read_model(folder)
    try:
        if card["architecture"] != "vnet":
            raise InputError(f"its architecture is {card['architecture']!r}")
        with torch.device("meta"):  # The weights, not the card, decide how much is allocated.
            network = VNet(**card["network"])
        network.load_state_dict(weights, assign=True)
        network.to(memory_format=torch.channels_last_3d).eval()  # type: ignore[call-overload]
        history, min_score = history_table(card["history"]), float(card["min_score"])
        return TrainedVNet(network, card["network"], dict(card["training"]), history, min_score)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{folder} is not a V-Net for H I cubes: {reason}") from None
