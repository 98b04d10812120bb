"""The autoencoders of other projects, layer for layer, for their presets and their weights."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from impasto.models.tokenizers.autoencoders import Autoencoder, ChannelsLast, octaves
from impasto.nn.convolutions import PointConv, conv3, doubling_conv
from impasto.nn.limits import MOST_WIDTH, BlocksOrZero, Width


def _down(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 4, 2, 1)


class Unitable(Autoencoder):
    """The discrete VAE of UniTable (Peng et al. 2024): a residual block after each stride."""

    width: Annotated[int, Field(ge=2, le=MOST_WIDTH)] = 256
    """Channels on every grid."""

    def encoder(self, channels: int, rate: int) -> nn.Module:
        return ChannelsLast(*self._stages(_down, channels, rate))

    def decoder(self, inputs: int, channels: int, rate: int) -> nn.Module:
        return ChannelsLast(
            *self._stages(doubling_conv, inputs, rate), PointConv(self.width, channels)
        )

    def _stages(
        self, stride: Callable[[int, int], nn.Module], inputs: int, rate: int
    ) -> Iterator[nn.Module]:
        for stage in range(octaves(rate)):
            yield stride(self.width if stage else inputs, self.width)
            yield nn.ReLU()
            yield _Residual(self.width)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *(conv3(width, width), nn.ReLU(), conv3(width, width), nn.ReLU()),
            PointConv(width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class Rezero(Autoencoder):
    """The VQ-VAE-2 of vvvm23: batch norm, and ReZero blocks (Bachlechner et al. 2021)."""

    width: Annotated[int, Field(ge=2, le=MOST_WIDTH)] = 128
    """Channels on the grid of the tokens."""
    residual_width: Width = 32
    """Channels inside a residual block."""
    blocks: BlocksOrZero = 2
    """Residual blocks in each encoder and decoder."""
    narrow_decoder: bool = False
    """As first published: decoders narrow to their output's width early, and end in batch norm.
    It trains worse, and is for weights that were made that way."""

    def encoder(self, channels: int, rate: int) -> nn.Module:
        widths = [channels, self.width // 2, *[self.width] * (octaves(rate) - 1)]
        last = [conv3(widths[-1], self.width), nn.BatchNorm2d(self.width)]
        return ChannelsLast(*_strides(_down, widths), *last, *self._blocks())

    def decoder(self, inputs: int, channels: int, rate: int) -> nn.Module:
        later = channels if self.narrow_decoder else self.width // 2
        widths = [self.width, self.width // 2, *[later] * (octaves(rate) - 1)]
        layers = [
            conv3(inputs, self.width),
            *self._blocks(),
            *_strides(doubling_conv, widths),
            conv3(widths[-1], channels),
        ]
        if self.narrow_decoder:
            layers.append(nn.BatchNorm2d(channels))
        return ChannelsLast(*layers)

    def upscaler(self, code_width: int, rate: int) -> nn.Module:
        return ChannelsLast(*_strides(doubling_conv, [code_width] * (octaves(rate) + 1)))

    def _blocks(self) -> list[nn.Module]:
        return [_ReZeroBlock(self.width, self.residual_width) for _ in range(self.blocks)]


def _strides(stride: Callable[[int, int], nn.Module], widths: list[int]) -> Iterator[nn.Module]:
    for inputs, outputs in pairwise(widths):
        yield from (stride(inputs, outputs), nn.BatchNorm2d(outputs), nn.ReLU())


class _ReZeroBlock(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(()))
        self.branch = nn.Sequential(
            *(conv3(width, inner, bias=False), nn.BatchNorm2d(inner), nn.ReLU()),
            *(conv3(inner, width, bias=False), nn.BatchNorm2d(width), nn.ReLU()),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gate * self.branch(x)
