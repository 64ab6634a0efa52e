"""A filament model's folder, opened: its networks, and all that is needed to apply them."""

import hashlib
import json
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ...errors import InputError
from ...files import PathLike
from ...images import Summarised
from ...maps import SkyMap, as_map
from ...modelfiles import read_model, save_model
from ...tiling import Tile
from ..features import Preprocessing
from ..models import DEFAULT_FOLDER, resolve_model
from ..unet import CalibratedUNet
from .architectures import build_network
from .areas import HeldOutAreas
from .position import PositionCode
from .student import MinMaxFeatures

DENSE = "dense-unet"
#: The one output of a dense network that is trained from scratch.
PLAIN_OUTPUTS = [{"name": "filament", "offset": 0.0, "slope": 1.0}]


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(Summarised):
    """One network, or one for each fold.

    Attributes
    ----------
    networks : list of torch.nn.Module
        Of several, network ``f - 1`` has seen no pixel of the ``areas`` of fold ``f``.
    areas : HeldOutAreas or None
        Covers the map whose labels it learned from, if there is one.
    features : callable or None
        Makes the input of a dense network. Patch networks have none.
    sampling : array
        The network's pixel along ``(y, x)``, in pixels of a map that is sampled like Hi-GAL.
    """

    folder: Path
    card: dict[str, Any]
    networks: list[nn.Module]
    features: Preprocessing | MinMaxFeatures | None
    areas: HeldOutAreas | None
    position: PositionCode | None
    sampling: np.ndarray

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def name(self) -> str:
        return "default" if self.folder == DEFAULT_FOLDER else str(self.folder)

    @property
    def settings(self) -> dict[str, Any]:
        """The `TrainingSettings` that it was trained with, if any."""
        return self.card.get("training", {}).get("settings", {})

    @property
    def architecture(self) -> str:
        return self.settings.get("architecture", self.card["architecture"])

    @property
    def teacher(self) -> str | None:
        """The architecture that it was distilled from, if any."""
        return self.card.get("training", {}).get("teacher")

    @property
    def folds(self) -> HeldOutAreas | None:
        """The `areas`, if each has a network that was not trained on it."""
        return self.areas if len(self.networks) > 1 else None

    @property
    def history(self) -> list[dict[str, Any]]:
        """Each training: ``fold``, ``learning_rate``, ``chosen``, ``training``, ``validation``."""
        return self.card.get("training", {}).get("history", [])

    @property
    def parameter_count(self) -> int:
        """Of one network."""
        return sum(item.numel() for item in self.networks[0].parameters())

    def test_folds(self, sky: SkyMap) -> SkyMap:
        """Return the fold that is held out at each pixel of ``sky``, and 0 where none is."""
        sky = as_map(sky)
        work = partial(_fold_tile, self.folds, sky)
        return sky.derived(sky.assemble(work, sky.tiles(1024), np.uint8), "held-out fold")

    def summary(self) -> dict[str, object]:
        facts = {
            "folder": self.folder,
            "architecture": self.architecture,
            "networks": f"{len(self.networks)} of {self.parameter_count:,} parameters",
            "position": "used" if self.position else "not used",
        }
        if part := self.card.get("part"):
            facts["fold"] = f"{part['fold']} of {part['of']}, to be joined with the others"
        if chosen := [f"{run['learning_rate']:g}" for run in self.history if run["chosen"]]:
            facts["learning rate of each"] = ", ".join(chosen)
        if scores := self.card.get("training", {}).get("agreement"):
            facts["distilled from"] = self.teacher
            facts["Dice with the teacher at stride 1, on a square kept aside"] = ", ".join(
                f"{name} {value:.3f}" for name, value in scores.items()
            )
        return facts


def _fold_tile(areas: HeldOutAreas | None, sky: SkyMap, tile: Tile) -> np.ndarray:
    y, x = np.mgrid[tile.core]
    return np.zeros(y.shape, np.uint8) if areas is None else areas.at(sky, y, x)


def new_network(card: dict[str, Any]) -> nn.Module:
    """Return an untrained network of the kind that ``card`` describes."""
    if card["architecture"] != DENSE:
        return build_network(card["architecture"], **card["network"])
    network = CalibratedUNet(card["outputs"], **card["network"])
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def seeded_network(card: dict[str, Any], *seeds: int) -> nn.Module:
    """Return the `new_network` of these seeds, leaving torch's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(np.random.SeedSequence(seeds).generate_state(1)[0]))
        return new_network(card)


def check_destination(folder: PathLike) -> None:
    """Raise, before any work is done, if a model cannot or must not be written to ``folder``."""
    folder = Path(folder).expanduser()
    if folder.resolve() == DEFAULT_FOLDER.resolve():
        raise InputError(f"{folder} holds the default model; write somewhere else.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from None


def checkpoint_folder(checkpoints: PathLike | None, job: object) -> Path | None:
    """Return the part of ``checkpoints`` that belongs to the ``job`` with these JSON values."""
    if checkpoints is None:
        return None
    key = hashlib.sha256(json.dumps(job).encode()).hexdigest()
    return Path(checkpoints).expanduser() / key[:16]


def write_trained(
    folder: PathLike, networks: list[nn.Module], card: dict[str, Any]
) -> TrainedModel:
    """Write a model folder, and return it opened."""
    folder = Path(folder).expanduser()
    save_model(folder, _together(networks), card)
    return read_trained(folder)


def _together(networks: list[nn.Module]) -> nn.Module:
    return networks[0] if len(networks) == 1 else nn.ModuleList(networks)


def read_trained(model: PathLike) -> TrainedModel:
    """Open a model folder, or ``"default"``."""
    found = resolve_model(model)
    if found == "hessian":
        raise InputError("model='hessian' is a formula, not a trained model; give a model folder.")
    folder = DEFAULT_FOLDER if found == "default" else Path(found)
    card, weights = read_model(folder)
    try:
        areas = HeldOutAreas.from_card(card["areas"]) if card.get("areas") else None
        with torch.device("meta"):  # The weights, not the card, decide how much is allocated.
            networks = [new_network(card) for _ in range(areas.folds.max() if areas else 1)]
        _together(networks).eval().load_state_dict(weights, assign=True)
        features = None
        if card["architecture"] == DENSE:
            kind = card["preprocessing"]
            features = MinMaxFeatures() if kind == "min-max" else Preprocessing(**kind)
        position = PositionCode(**card["position"]) if card.get("position") else None
        sampling = np.array(card.get("sampling", [1, 1]), float).reshape(2)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{folder} is not a filament model: {reason}") from None
    return TrainedModel(folder, card, networks, features, areas, position, sampling)
