"""The patch networks of Berthelot et al. (2024).

Each maps ``(n, 1, 32, 32)`` min-max patches to logits of that shape. A position model takes two
more channels, which hold the patch's position code at every pixel.
"""

from itertools import pairwise

import torch
from torch import nn

from ...errors import InputError
from ...parameters import suggest
from .settings import PAPER_ARCHITECTURES
from .swin import SwinUNet

LEVELS = 5


class Conv3x3(nn.Conv2d):
    """A padded convolution without bias.

    On the 2 x 2 latent level of a wide network, a processor computes it several times faster as
    one matrix product.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not (x.is_cpu and x.shape[2:] == (2, 2) and self.out_channels >= 256):
            return super().forward(x)
        padded = nn.functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        taps = torch.cat([padded[:, j : j + 2, i : i + 2] for j in range(3) for i in range(3)], 3)
        kernel = self.weight.permute(0, 2, 3, 1).flatten(1)
        return nn.functional.linear(taps, kernel, self.bias).permute(0, 3, 1, 2)


def _block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        Conv3x3(inputs, outputs),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
        Conv3x3(outputs, outputs),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Encoder(nn.Module):
    """The contracting half of a UNet, whose width doubles at each level."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.widths = [width * 2**level for level in range(LEVELS)]
        self.blocks = nn.ModuleList(_block(a, b) for a, b in pairwise([inputs, *self.widths]))

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        """Return the features of each level; the last are the latent ones."""
        features: list[torch.Tensor] = []
        for block in self.blocks:
            x = block(nn.functional.max_pool2d(x, 2) if features else x)
            features.append(x)
        return features


class UNet(nn.Module):
    """The UNet of Ronneberger et al. (2015), or a PE-UNet.

    ``position`` says where the code joins the features: ``"input"``, ``"latent"`` or
    ``"decision"``.
    """

    def __init__(self, width: int, position: str | None = None) -> None:
        super().__init__()
        self.position = position
        self.encoder = Encoder(1 + 2 * (position == "input"), width)
        widths = self.encoder.widths[::-1]
        below = [widths[0] + 2 * (position == "latent"), *widths[1:-1]]
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in zip(below, widths[1:], strict=True)
        )
        self.decoders = nn.ModuleList(_block(2 * b, b) for b in widths[1:])
        self.head = nn.Conv2d(width + 2 * (position == "decision"), 1, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return logits."""
        *skips, x = self.encoder(inputs if self.position == "input" else inputs[:, :1])
        if self.position == "latent":
            x = _with_position(x, inputs)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(torch.cat([skips.pop(), up(x)], 1))
        return self.head(_with_position(x, inputs) if self.position == "decision" else x)


def _with_position(x: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    planes = inputs[:, 1:, : x.shape[2], : x.shape[3]]
    return torch.cat([x, planes.to(x.dtype, memory_format=torch.channels_last, copy=True)], 1)


class NestedUNet(nn.Module):
    """UNet++ (Zhou et al. 2019): each node sees all earlier ones of its level, and one below."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encoder = Encoder(1, width)
        widths = self.encoder.widths
        self.nodes = [(level, n) for n in range(1, LEVELS) for level in range(LEVELS - n)]
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(widths[level + 1], widths[level], 2, stride=2)
            for level, _ in self.nodes
        )
        self.decoders = nn.ModuleList(
            _block((n + 1) * widths[level], widths[level]) for level, n in self.nodes
        )
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return logits."""
        rows = [[features] for features in self.encoder(inputs)]
        for (level, n), up, decoder in zip(self.nodes, self.ups, self.decoders, strict=True):
            rows[level].append(decoder(torch.cat([*rows[level], up(rows[level + 1][n - 1])], 1)))
        return self.head(rows[0][-1])


def build_network(architecture: str, width: int = 64) -> nn.Module:
    """Return a new patch network with ``width`` channels at its finest level; 64 is the paper's."""
    if architecture not in PAPER_ARCHITECTURES:
        raise InputError(
            f"architecture={architecture!r} is not a patch network; "
            + suggest(str(architecture), PAPER_ARCHITECTURES)
        )
    if architecture == "swin-unet":
        return SwinUNet(width)
    network: nn.Module
    if architecture == "unet++":
        network = NestedUNet(width)
    else:
        network = UNet(width, architecture.partition("pe-unet-")[2] or None)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
