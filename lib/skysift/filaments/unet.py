"""The dense UNet: it runs once over a map, instead of once per patch."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from ..training import Batch


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x).relu_()).add_(x).relu_()


class DenseUNet(nn.Module):
    """A residual UNet whose finest level has half the map's resolution.

    At three pixels a beam little is lost by that, and it costs a quarter as much. There is no
    normalisation layer, so a pixel's result depends only on its surroundings. The sides of the
    input must be multiples of ``2 ** len(widths)``.
    """

    def __init__(
        self,
        inputs: int = 3,
        outputs: int = 2,
        widths: Sequence[int] = (24, 48, 72, 96),
        depths: Sequence[int] = (1, 1, 2, 1),
    ) -> None:
        super().__init__()
        self.stem = nn.Conv2d(inputs, widths[0], 6, stride=2, padding=2)
        self.encoders = nn.ModuleList(
            nn.Sequential(*(_Residual(width) for _ in range(depth)))
            for width, depth in zip(widths, depths, strict=True)
        )
        steps = list(pairwise(widths))
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 3, stride=2, padding=1) for a, b in steps)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, stride=2) for a, b in steps)
        self.decoders = nn.ModuleList(_Residual(width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], 4 * outputs, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Map ``(n, inputs, y, x)`` features to ``(n, outputs, y, x)`` logits."""
        x = self.encoders[0](self.stem(x).relu_())
        skips = []
        for level, down in enumerate(self.downs, start=1):
            skips.append(x)
            x = self.encoders[level](down(x).relu_())
        for level in reversed(range(len(skips))):
            x = self.decoders[level](self.ups[level](x).add_(skips.pop()))
        return nn.functional.pixel_shuffle(self.head(x), 2)


class CalibratedUNet(DenseUNet):
    """A `DenseUNet` that gives one logit: that of the likeliest kind of filament.

    Each output is shifted by its ``offset``, and above 0 multiplied by its ``slope``.
    """

    calibration: torch.Tensor

    def __init__(self, kinds: Sequence[Mapping[str, Any]], **layout: Any) -> None:
        super().__init__(**layout)
        pairs = torch.tensor([[kind["offset"], kind["slope"]] for kind in kinds], device="cpu")
        self.register_buffer("calibration", pairs, persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Map ``(n, inputs, y, x)`` features to ``(n, 1, y, x)`` logits."""
        offsets, slopes = self.calibration.T[..., None, None]
        logits = super().forward(x).contiguous() + offsets
        return torch.minimum(logits, slopes * logits).amax(1, keepdim=True)


def as_batch(samples: np.ndarray, outputs: int = 1) -> Batch:
    """Split ``(n, y, x, planes)`` into inputs, then ``outputs`` targets and as many weights."""
    inputs, targets, weights = (
        torch.from_numpy(np.ascontiguousarray(part)).permute(0, 3, 1, 2)
        for part in np.split(samples, [-2 * outputs, -outputs], axis=3)
    )
    return inputs, targets, weights
