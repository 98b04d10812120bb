"""The encoder and decoder for training against a critic."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from impasto.core.devices import memory_format
from impasto.models.tokenizers.autoencoders import Autoencoder, Block, ChannelsLast, octaves
from impasto.nn.blocks import summed_levels
from impasto.nn.convolutions import FoldingConv, PointConv, conv3
from impasto.nn.grain import Grain
from impasto.nn.half_precision import doubled
from impasto.nn.limits import BlocksOrZero, Width


class Smooth(Autoencoder):
    """A light encoder, and a decoder that enlarges bilinearly and paints on every grid.

    A decoder that unfolds channels into pixels draws a mesh, to which a frozen critic is nearly
    blind. There is no normalisation, so a latent depends on its neighbourhood alone.
    """

    blocks: BlocksOrZero = 2
    """Residual blocks on the coarsest grid. Each finer grid has one fewer."""
    finest: Width = 16
    """Channels at full size. They double with each coarser grid, up to `width`."""

    def encoder(self, channels: int, rate: int) -> nn.Module:
        fold = min(4, rate)
        widths = self._widths(rate)[octaves(fold) :]
        widths = [max(min(32, self.width), width // 2) for width in widths[:-1]] + [self.width]
        # Stored weights are named by their layers' places, and the first with any is the second.
        layers: list[nn.Module] = [nn.Identity(), FoldingConv(channels, widths[0], fold)]
        for width, wider in pairwise(widths):
            layers += [Block(width), nn.Conv2d(width, wider, 4, 2, 1)]
        return ChannelsLast(*layers, *(Block(self.width) for _ in range(self.blocks)))

    def decoder(self, inputs: int, channels: int, rate: int) -> nn.Module:
        return _Decoder(inputs, channels, self._widths(rate)[::-1], self.blocks)

    def _widths(self, rate: int) -> list[int]:
        """The channels of each grid, finest first."""
        finer = (min(self.width, self.finest * 2**n) for n in range(octaves(rate)))
        return [*finer, self.width]


class _Decoder(nn.Module):
    def __init__(self, inputs: int, channels: int, widths: list[int], blocks: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            conv3(inputs, widths[0]), *(Block(widths[0]) for _ in range(blocks))
        )
        self.levels = nn.ModuleList(
            _Level(wider, width, max(0, blocks - number))
            for number, (wider, width) in enumerate(pairwise(widths), 1)
        )
        # On the finest grid, noise would stay speckles.
        self.grains = nn.ModuleList(
            Grain(inputs, width, 2**n) for n, width in enumerate(widths[1:-1], 1)
        )
        self.painters = nn.ModuleList(PointConv(width, channels) for width in widths[1:])
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, latents: Tensor) -> Tensor:
        x = self.stem(latents.contiguous(memory_format=memory_format(latents.device)))
        painted = []
        grains = [grain(latents) for grain in self.grains]
        for level, grain, painter in zip(self.levels, [*grains, None], self.painters, strict=True):
            x = level(x, grain)
            painted.append(painter(x).to(latents.dtype))
        return summed_levels(painted)


class _Level(nn.Module):
    def __init__(self, in_width: int, width: int, blocks: int) -> None:
        super().__init__()
        self.narrow = PointConv(in_width, width)
        self.conv = conv3(width, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(blocks)))

    def forward(self, x: Tensor, grain: Tensor | None) -> Tensor:
        x = self.conv(doubled(self.narrow(x)))
        return self.blocks(leaky_relu(x if grain is None else x + grain, 0.2))
