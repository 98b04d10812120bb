"""Convolutional blocks, and the small functions that networks build them with."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    avg_pool2d,
    conv2d,
    interpolate,
    leaky_relu,
    pad,
    pixel_shuffle,
    silu,
)

from impasto.nn.convolutions import PointConv, conv3
from impasto.nn.half_precision import doubled
from impasto.nn.norms import GroupNorm, modulate

Shape = tuple[int, int, int]
"""The channels, height and width of one picture."""


def zero_(layer: nn.Module) -> None:
    """Make a layer output zeros, so that the branch which it ends starts switched off."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)


def pad_to_multiple(images: Tensor, multiple: int, mode: str = "constant") -> Tensor:
    """Pad at the bottom and right, by default with zeros, until both sides divide by `multiple`."""
    rows, columns = (-side % multiple for side in images.shape[-2:])
    return pad(images, (0, columns, 0, rows), mode) if rows or columns else images


def summed_levels(pictures: Iterable[Tensor]) -> Tensor:
    """One picture from several, coarsest first, each with twice the side of the one before."""
    return reduce(lambda coarse, detail: doubled(coarse) + detail, pictures)


def time_features(time: Tensor, width: int, shift: int = 0) -> Tensor:
    """Cosines, then sines, of geometrically spaced frequencies: (B,) -> (B, width).

    With a `shift` of 1, the last frequency is exactly 1/10,000 of the first.
    """
    half = width // 2
    exponents = torch.arange(half, device=time.device) * (-math.log(10_000) / (half - shift))
    angles = time.float()[:, None] * exponents.exp()
    return torch.cat([angles.cos(), angles.sin()], 1)


class ResidualConv(nn.Module):
    """The cheapest residual block: one convolution and no norm. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = conv3(width, width)
        zero_(self.conv)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(leaky_relu(x, 0.2))


class ResidualBlock(nn.Module):
    """A residual block of two normalised convolutions, modulated by an embedding (B, D)."""

    def __init__(
        self,
        in_width: int,
        out_width: int,
        embedding_width: int,
        *,
        groups: int,
        modulation: Literal["add", "scale_shift"],
        dropout: float,
    ) -> None:
        super().__init__()
        self.scales = modulation == "scale_shift"
        self.norm1 = GroupNorm(groups, in_width)
        self.conv1 = conv3(in_width, out_width)
        self.steer = nn.Linear(embedding_width, out_width * (2 if self.scales else 1))
        self.norm2 = GroupNorm(groups, out_width)
        self.dropout = nn.Dropout(dropout)
        self.out = conv3(out_width, out_width)
        self.shortcut = nn.Identity() if in_width == out_width else PointConv(in_width, out_width)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        h = self.conv1(silu(self.norm1(x)))
        modulation = self.steer(embedding)
        if self.scales:
            h = modulate(self.norm2(h), modulation)
        else:
            h = self.norm2(h + modulation[:, :, None, None])
        return self.shortcut(x) + self.out(self.dropout(silu(h)))


class PatchOutput(nn.Conv2d):
    """A convolution that draws a square of `patch` x `patch` pixels at each position.

    Drawn independently, the squares show as a grid until late in training. So the picture is a
    coarse one, enlarged smoothly, and the squares only add detail to it, at a lower gain.
    With `distinct`, what neighbouring squares share is taken out too, so no pattern can repeat.
    """

    def __init__(self, width: int, channels: int, patch: int, *, distinct: bool = False) -> None:
        detail = channels * patch**2 if patch > 1 else 0
        super().__init__(width, channels + detail, 3, padding=1)
        self.channels, self.patch, self.distinct = channels, patch, distinct
        with torch.no_grad():
            self.weight[channels:] = 0
            assert self.bias is not None
            self.bias[channels:] = 0

    def forward(self, input: Tensor) -> Tensor:
        drawn = super().forward(input)
        if self.patch == 1:
            return drawn
        coarse, detail = drawn[:, : self.channels], drawn[:, self.channels :]
        if self.distinct:
            detail = detail - avg_pool2d(detail, 3, 1, 1, count_include_pad=False)
        smooth = interpolate(coarse, scale_factor=self.patch, mode="bilinear")
        return smooth.add(pixel_shuffle(detail, self.patch), alpha=self.patch**-1.5)


class Blur(nn.Module):
    """Halves the grid through a [1, 2, 1] filter, against aliasing (Zhang 2019)."""

    kernel: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        taps = torch.tensor([0.25, 0.5, 0.25])
        self.register_buffer("kernel", taps.outer(taps).repeat(width, 1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return conv2d(pad(x, (1, 1, 1, 1), "reflect"), self.kernel, stride=2, groups=x.shape[1])
