"""What dense and patch detectors share: choosing a network and a position for each pixel."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

import numpy as np
import torch

from ...devices import pick_device, threads_shared_by
from ...errors import InputError
from ...maps import SkyMap
from ..models import Falsifier, Window
from ..sampling import model_pixel
from .position import require_galactic
from .trained import TrainedModel


class NetworkDetector(ABC):
    """Takes over the networks of ``model``, to run them on ``device``.

    They compute in float32 (on CUDA, TF32 where there is that), so that a mask does not depend on
    tile size or units through rounding.
    """

    min_area = 16

    def __init__(
        self,
        model: TrainedModel,
        device: str,
        fold: int | None = None,
        false_positions: Falsifier | None = None,
    ) -> None:
        if fold not in (None, *range(1, len(model.networks) + 1)):
            raise InputError(f"fold={fold!r} must be from 1 to {len(model.networks)}.")
        if false_positions and model.position is None:
            raise InputError(f"false_positions need a position model, and {model.name} is not one.")
        self.name, self.device = model.name, str(pick_device(device))
        self.position, self.false_positions = model.position, false_positions
        self.sampling = model.sampling
        self.networks = [
            network.to(self.device, memory_format=torch.channels_last)  # type: ignore
            for network in (model.networks if fold is None else [model.networks[fold - 1]])
        ]
        self.areas, self.labelled = model.folds if fold is None else None, model.areas

    @abstractmethod
    def __call__(self, block: np.ndarray, rounding: float, window: Window) -> np.ndarray:
        """Return the probability at each pixel; only those of the tile's core need be right."""

    def model_pixel(self, sky: SkyMap) -> np.ndarray:
        """Return the size, in the map's pixels, of the pixels that the networks were trained on."""
        if self.position is not None:
            require_galactic(sky)
        return model_pixel(sky, self.sampling)

    def held_out(self, window: Window) -> np.ndarray:
        """Return the fold that is held out at each pixel of the tile's core; 0 for none."""
        y, x = np.ogrid[window.tile.inner]
        if self.areas is None:
            return np.zeros((y.size, x.size), np.uint8)
        return self.areas.at(window.sky, *window.on_map(y, x))

    def codes(self, window: Window, y: np.ndarray, x: np.ndarray) -> np.ndarray | None:
        """Return the position codes of these pixels of the block, if the model takes any."""
        if self.position is None:
            return None
        codes = self.position.at(window.sky, *window.on_map(y, x))
        return self.false_positions(codes) if self.false_positions else codes

    def facts(self, sky: SkyMap) -> dict[str, str]:
        """Say how much of the map is held out, and how much lies beyond the known positions."""
        y, x = np.meshgrid(*((np.arange(100) + 0.5) * n / 100 - 0.5 for n in sky.unique_shape))
        facts = {}
        if self.areas is not None:
            share = np.mean(self.areas.at(sky, y, x) > 0)
            facts["held out"] = (
                f"{share:.0%} of the map is on the training map, and is answered by the network "
                f"that was not trained there; all {len(self.networks)} share any rest"
            )
        elif self.labelled is not None and (share := np.mean(self.labelled.at(sky, y, x) > 0)):
            facts["held out"] = (
                f"no: {share:.0%} of the map is on the training map, so a score against its "
                "labels is not a test"
            )
        if self.position is not None and (beyond := self.position.share_beyond(sky, y, x)) >= 0.01:
            facts["position"] = (
                f"{beyond:.0%} of the map is beyond the training map's |l - 180| or |b|, and is "
                "given the nearest position within them"
            )
        return facts

    def shared_by(self, workers: int) -> AbstractContextManager[None]:
        """Divide torch's threads among the tiles that run at once."""
        return threads_shared_by(workers)
