"""V-Net (Milletari et al. 2016) and its Dice loss."""

from typing import Any

import torch
from torch import nn

from skysift.errors import InputError


class _PReLU(nn.PReLU):
    """The same function as ``nn.PReLU``, whose own kernels are not vectorised on a CPU."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.lerp(features.relu(), features, self.weight.to(features.dtype))


class _Conv(nn.Conv3d):
    """The same function as ``nn.Conv3d``, computed by oneDNN when a CPU searches a cube.

    Torch judges a single cube's size without its last axis, and so picks a kernel half as fast.
    """

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        in_training = self.training or torch.is_autocast_enabled("cpu")
        if in_training or not (features.is_cpu and torch.backends.mkldnn.is_available()):
            return super().forward(features)
        geometry: Any = self.padding, self.stride, self.dilation, self.groups
        return torch.mkldnn_convolution(features, self.weight, self.bias, *geometry)


def _activated(layer: nn.Conv3d | nn.ConvTranspose3d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm3d(layer.out_channels), _PReLU())


def _stage(inputs: int, width: int, level: int, kernel: int) -> nn.Sequential:
    """Return one convolution at the top level, two at the next and three below."""
    sizes = [inputs] + [width] * min(level, 2)
    layers = (_Conv(size, width, kernel, padding=kernel // 2, bias=False) for size in sizes)
    return nn.Sequential(*map(_activated, layers))


class VNet(nn.Module):
    """Maps (batch, inputs, channel, y, x) to logits of (batch, outputs, channel, y, x).

    The defaults are the published network. One logit stands for its two-way softmax, which
    depends only on the difference of the two maps.

    Parameters
    ----------
    width : int
        Features at the top level. Each level below has twice as many, on a grid half as fine.
    depth : int
        The number of levels.
    kernel : int
        The side of the convolutions, an odd number.
    stride : int
        The top level works on cells of this many voxels a side, and still answers for each voxel.
        2 costs an eighth of 1, and loses little where a beam is several pixels wide.

    Attributes
    ----------
    alignment : int
        Each side of an input must be a multiple of this.
    """

    def __init__(
        self,
        width: int = 16,
        depth: int = 5,
        *,
        kernel: int = 5,
        stride: int = 1,
        inputs: int = 1,
        outputs: int = 1,
    ) -> None:
        super().__init__()
        if min(width, depth, kernel, stride, inputs, outputs) < 1 or kernel % 2 == 0:
            raise InputError(
                f"A V-Net needs sizes of 1 or more and an odd kernel, not width={width}, "
                f"depth={depth}, kernel={kernel}, stride={stride}."
            )
        self.stride, self.alignment = stride, stride * 2 ** (depth - 1)
        widths = [width * 2**level for level in range(depth)]
        upper = list(enumerate(widths[:-1]))
        self.stem = _Conv(inputs * stride**3, width, 1)
        self.encoders = nn.ModuleList(_stage(w, w, k, kernel) for k, w in enumerate(widths))
        self.downs = nn.ModuleList(_activated(_Conv(w, 2 * w, 2, 2, bias=False)) for _, w in upper)
        self.ups = nn.ModuleList(
            _activated(nn.ConvTranspose3d(2 * w, w, 2, 2, bias=False)) for _, w in upper
        )
        self.decoders = nn.ModuleList(_stage(2 * w, w, k, kernel) for k, w in upper)
        self.head = _Conv(width, outputs * stride**3, 1)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, cubes: torch.Tensor) -> torch.Tensor:
        batch, _, *sides = cubes.shape
        s = self.stride
        z, y, x = (side // s for side in sides)
        cells = cubes.reshape(batch, -1, z, s, y, s, x, s).permute(0, 2, 4, 6, 1, 3, 5, 7)
        features = self.stem(cells.reshape(batch, z, y, x, -1).permute(0, 4, 1, 2, 3))
        links = []
        for level, encoder in enumerate(self.encoders):
            features = features + encoder(features)
            if level < len(self.downs):
                links.append(features)
                features = self.downs[level](features)
        for level in reversed(range(len(links))):
            features = self.ups[level](features)
            features = features + self.decoders[level](torch.cat([features, links[level]], 1))
        cells = self.head(features).reshape(batch, -1, s, s, s, z, y, x)
        return cells.permute(0, 1, 5, 2, 6, 3, 7, 4).reshape(batch, -1, *sides)


def dice_loss(logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Return 1 - 2 Σpg / (Σp² + Σg²) over a whole batch; a weight of zero leaves a voxel out."""
    found = logits.sigmoid()
    weighted = found * weights
    sizes = (weighted * found).sum() + (targets * targets * weights).sum()
    return 1 - (2 * (weighted * targets).sum() + 1) / (sizes + 1)
