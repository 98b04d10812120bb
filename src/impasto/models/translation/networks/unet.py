"""The U-Net of pix2pix (Isola et al. 2017)."""

from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, relu

from impasto.core.settings import Settings
from impasto.models.translation.networks.blocks import OutputLayer, PlainBlock
from impasto.models.translation.resizing import mirror_to_multiple
from impasto.nn.convolutions import doubling_conv
from impasto.nn.limits import BlocksOrZero, Dropout, Width
from impasto.nn.norms import Norm, named_norm

_PUBLISHED = (64, 128, 256, 512, 512, 512, 512, 512)


class PairedUNet(nn.Module):
    """A U-Net of strided 4x4 convolutions: images (B, C, H, W) of any size -> images."""

    class Config(Settings):
        widths: Annotated[tuple[Width, ...], Field(min_length=2, max_length=10)] = _PUBLISHED
        """Channels of each level, finest first. Each halves the grid, the first too."""
        blocks: BlocksOrZero = 0
        """Residual blocks on each level but the first, on the way down."""
        norm: Norm = "batch"
        """batch, instance, group or none, in all layers but the outermost and the innermost."""
        bias: bool = False
        """Give the outermost and the innermost layer a bias, as they have with norm=none."""
        dropout: Dropout = 0.0
        """Dropout in training, on up to three layers after the innermost."""
        skip: bool = False
        """Draw a gain and an offset for the input, not a picture from nothing. It learns sooner."""

    def __init__(self, config: Config, *, shape: tuple[int, int, int], channels: int) -> None:
        super().__init__()
        widths = config.widths
        last = len(widths) - 1
        self.stride = 2 ** len(widths)
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level, (inputs, width) in enumerate(pairwise([shape[0], *widths])):
            norm: Norm = config.norm if 0 < level < last else "none"
            has_bias = norm == "none" and (config.bias or config.norm == "none")
            layer = nn.Conv2d(inputs, width, 4, 2, 1, bias=has_bias)
            blocks = (
                PlainBlock(width, nn.LeakyReLU(0.2), nn.LeakyReLU(0.2))
                for _ in range(config.blocks if level else 0)
            )
            self.down.append(nn.Sequential(layer, named_norm(norm, width), *blocks))
        for level in range(last, 0, -1):
            inputs = widths[level] if level == last else 2 * widths[level]  # with the skip
            width = widths[level - 1]
            doubling = doubling_conv(inputs, width, bias=config.norm == "none")
            dropout = nn.Dropout(config.dropout if 1 <= last - level <= 3 else 0)
            self.up.append(nn.Sequential(doubling, named_norm(config.norm, width), dropout))
        drawn = 2 * channels if config.skip else channels
        self.finish = OutputLayer(doubling_conv(2 * widths[0], drawn), skip=config.skip)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        x = source = mirror_to_multiple(images, self.stride)
        skips = []
        for level, layer in enumerate(self.down):
            x = layer(leaky_relu(x, 0.2) if level else x)
            skips.append(x)
        skips.pop()
        for layer in self.up:
            x = torch.cat([skips.pop(), layer(relu(x))], 1)
        return self.finish(relu(x), source)[:, :, : images.shape[2], : images.shape[3]]
