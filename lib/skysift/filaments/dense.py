"""Running a trained dense UNet on blocks of a map."""

from typing import Any

import numpy as np
import torch

from .features import Preprocessing
from .filters import without_rims
from .learning.detector import NetworkDetector
from .learning.student import MinMaxFeatures
from .learning.trained import TrainedModel
from .models import Window

#: Pixels beyond the preprocessing's reach that change a probability noticeably.
CONTEXT = 66
#: Positions are taken from the WCS this many pixels apart, and interpolated.
NODE_SPACING = 16


class DenseDetector(NetworkDetector):
    """A model folder's networks with their preprocessing.

    Each pixel is answered by the network that was not trained on it, or by the mean of them all
    where no fold is held out.
    """

    def __init__(
        self,
        model: TrainedModel,
        features: Preprocessing | MinMaxFeatures,
        device: str,
        **options: Any,
    ) -> None:
        super().__init__(model, device, **options)
        self.preprocessing = features
        self.alignment = 2 ** len(model.card["network"]["widths"])
        self.reach = features.reach + CONTEXT

    def __call__(self, block: np.ndarray, rounding: float, window: Window) -> np.ndarray:
        """Return the probability of the likeliest kind of filament at each pixel."""
        height, width = block.shape
        features = self.preprocessing(block, rounding)
        if self.position is not None:
            features = np.concatenate([features, self._code_planes(window, block.shape)], axis=2)
        padding = [(0, -height % self.alignment), (0, -width % self.alignment), (0, 0)]
        with torch.inference_mode():
            inputs = torch.from_numpy(np.pad(features, padding))[None].to(self.device)
            answers = [
                network(inputs.permute(0, 3, 1, 2))[0, 0].sigmoid_()[:height, :width].cpu().numpy()
                for network in self.networks
            ]
        if isinstance(self.preprocessing, Preprocessing):  # A student must follow its teacher.
            answers = [without_rims(answer, np.isfinite(block)) for answer in answers]
        if len(answers) == 1:
            return answers[0]
        mean, folds, core = np.mean(answers, axis=0), self.held_out(window), window.tile.inner
        for fold, answer in enumerate(answers, start=1):
            np.copyto(mean[core], answer[core], where=folds == fold)
        return mean

    def _code_planes(self, window: Window, shape: tuple[int, ...]) -> np.ndarray:
        """Return the position code of every pixel, from nodes that are fixed on the map."""
        leads = [part.start % NODE_SPACING for part in window.tile.outer]
        y, x = (
            np.arange(-lead, side + NODE_SPACING, NODE_SPACING)
            for lead, side in zip(leads, shape, strict=True)
        )
        codes = np.asarray(self.codes(window, *np.meshgrid(y, x, indexing="ij")), np.float32)
        planes = torch.nn.functional.interpolate(
            torch.tensor(codes).permute(2, 0, 1)[None],
            (int(y[-1] - y[0] + 1), int(x[-1] - x[0] + 1)),
            mode="bilinear",
            align_corners=True,
        )
        return planes[0].permute(1, 2, 0).numpy()[leads[0] :, leads[1] :][: shape[0], : shape[1]]
