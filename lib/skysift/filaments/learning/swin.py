"""Swin-UNet (Cao et al. 2023), with tokens and windows sized for 32-pixel patches."""

from itertools import pairwise

import torch
from torch import nn

from .settings import PATCH

TOKEN = 2  #: Pixels along the side of a token.
WINDOW = 4  #: Tokens along the side of an attention window.
STAGES = 4
HEAD_WIDTH = 32
#: Adam moves a weight by about its rate each step, too slowly for a bias that is a logit.
BIAS_GAIN = 30


class _SwinBlock(nn.Module):
    """Attention within windows and then a perceptron, on ``(n, side * side, width)`` tokens."""

    order: torch.Tensor
    back: torch.Tensor
    apart: torch.Tensor
    offsets: torch.Tensor

    def __init__(self, width: int, side: int, shifted: bool) -> None:
        super().__init__()
        window = min(WINDOW, side)
        shift = window // 2 if shifted and side > window else 0
        self.heads = width // HEAD_WIDTH if width % HEAD_WIDTH == 0 else 1
        self.before_attention, self.before_perceptron = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        for layer in (self.merge, self.perceptron[2]):  # A new block changes nothing.
            for weights in layer.parameters():
                nn.init.zeros_(weights)
        self.bias = nn.Parameter(torch.zeros(self.heads, (2 * window - 1) ** 2))
        nn.init.trunc_normal_(self.bias, std=0.02)
        # The tables are not stored with the weights, so they must be real on the meta device too.
        numbers = torch.arange(side * side, device="cpu").view(side, side)
        rolled = numbers.roll((-shift, -shift), (0, 1))
        order = rolled.unfold(0, window, window).unfold(1, window, window).reshape(-1, window**2)
        dy, dx = (at[:, :, None] - at[:, None, :] for at in (order // side, order % side))
        tables = {
            "order": order.flatten(),
            "back": order.flatten().argsort(),
            # Rolling puts tokens from opposite edges in one window; they must not see each other.
            "apart": torch.maximum(dy.abs(), dx.abs())[:, None] >= window,
            "offsets": (dy[0] + window - 1) * (2 * window - 1) + dx[0] + window - 1,
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        windows, _, size, _ = self.apart.shape
        tokens = self.project(self.before_attention(x).index_select(1, self.order))
        parts = tokens.view(len(x), windows, size, 3, self.heads, -1).permute(3, 0, 1, 4, 2, 5)
        query, key, value = parts.unbind()
        bias = (BIAS_GAIN * self.bias)[:, self.offsets].masked_fill(self.apart, -torch.inf)
        scores = (query @ key.mT) * query.shape[-1] ** -0.5 + bias
        mixed = (scores.softmax(-1) @ value).transpose(2, 3).reshape(x.shape)
        x = x + self.merge(mixed.index_select(1, self.back))
        return x + self.perceptron(self.before_perceptron(x))


def _stage(width: int, side: int) -> nn.Sequential:
    return nn.Sequential(_SwinBlock(width, side, False), _SwinBlock(width, side, True))


class _Gather(nn.Module):
    """Makes one token of each square of ``factor`` tokens."""

    def __init__(self, side: int, factor: int) -> None:
        super().__init__()
        self.squares = (side // factor, factor, side // factor, factor)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        squares = x.reshape(len(x), *self.squares, -1).transpose(2, 3)
        return squares.reshape(len(x), self.squares[0] ** 2, -1)


class _Expand(nn.Module):
    """Makes a square of ``factor`` tokens of each one."""

    def __init__(self, inputs: int, outputs: int, side: int, factor: int) -> None:
        super().__init__()
        self.squares = (side, side, factor, factor, outputs)
        self.linear = nn.Linear(inputs, factor**2 * outputs, bias=False)
        self.norm = nn.LayerNorm(outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        squares = self.linear(x).view(len(x), *self.squares).transpose(2, 3)
        return self.norm(squares.flatten(1, 4))


class SwinUNet(nn.Module):
    """A UNet of shifted-window transformer blocks. A ``width`` of 64 gives Swin-T's 96 features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        first = max(3 * width // 2, 16)
        stages = [(first * 2**k, PATCH // TOKEN // 2**k) for k in range(STAGES)]
        self.embed = nn.Sequential(
            nn.InstanceNorm2d(1), _Gather(PATCH, TOKEN), nn.Linear(TOKEN**2, first)
        )
        self.encoders = nn.ModuleList(_stage(*stage) for stage in stages)
        self.downs = nn.ModuleList(
            nn.Sequential(_Gather(side, 2), nn.LayerNorm(4 * a), nn.Linear(4 * a, b, bias=False))
            for (a, side), (b, _) in pairwise(stages)
        )
        self.latent_norm = nn.LayerNorm(stages[-1][0])
        rising = list(pairwise(reversed(stages)))
        self.ups = nn.ModuleList(_Expand(a, b, side, 2) for (a, side), (b, _) in rising)
        self.decoders = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * b, b), _stage(b, side)) for _, (b, side) in rising
        )
        self.head = nn.Sequential(
            nn.LayerNorm(first), _Expand(first, first, PATCH // TOKEN, TOKEN), nn.Linear(first, 1)
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return logits."""
        x = self.encoders[0](self.embed(inputs))
        skips = []
        for level, down in enumerate(self.downs, start=1):
            skips.append(x)
            x = self.encoders[level](down(x))
        x = self.latent_norm(x)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(torch.cat([skips.pop(), up(x)], -1))
        return self.head(x).view(inputs.shape)
