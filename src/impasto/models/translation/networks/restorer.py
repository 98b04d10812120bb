"""A residual U-Net for restoration, after CARE (Weigert et al. 2018) and EDSR (Lim et al. 2017)."""

from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pixel_shuffle, pixel_unshuffle

from impasto.core.settings import Settings
from impasto.models.translation.networks.blocks import PlainBlock
from impasto.models.translation.resizing import mirror_to_multiple
from impasto.nn.blocks import Shape, zero_
from impasto.nn.convolutions import PointConv, conv3
from impasto.nn.limits import Blocks, Patch, Width


class ResidualUNet(nn.Module):
    """What draws the `correction` of a restorer. It starts at zero."""

    class Config(Settings):
        widths: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)] = (32, 48)
        """Channels of each level, finest first. Each after the first halves the grid."""
        blocks: Blocks = 1
        """Residual blocks on each level, on the way down and again on the way up."""
        patch: Patch = 1
        """Side of the squares of pixels that are folded into channels before the first level."""
        distinct: bool = False
        """Take out any pattern that neighbouring squares share, which would show as a mesh."""

    def __init__(self, config: Config, inputs: int, channels: int) -> None:
        super().__init__()
        widths = config.widths
        self.patch = config.patch
        self.distinct = config.distinct
        self.stride = config.patch * 2 ** (len(widths) - 1)

        def blocks(width: int) -> nn.Sequential:
            return nn.Sequential(
                *(PlainBlock(width, nn.Identity(), nn.SiLU()) for _ in range(config.blocks))
            )

        self.stem = conv3(inputs * config.patch**2, widths[0])
        self.down = nn.ModuleList(map(blocks, widths))
        self.halve = nn.ModuleList(
            nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths)
        )
        self.doubling = nn.ModuleList(PointConv(b, 4 * a) for a, b in pairwise(widths))
        self.up = nn.ModuleList(map(blocks, widths[:-1]))
        self.out = conv3(widths[0], channels * config.patch**2)
        zero_(self.out)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def correction(self, images: Tensor) -> Tensor:
        x = pixel_unshuffle(mirror_to_multiple(images, self.stride), self.patch)
        skips = [self.down[0](self.stem(x))]
        for halve, blocks in zip(self.halve, self.down[1:], strict=True):
            skips.append(blocks(halve(skips[-1])))
        x = skips.pop()
        for double, blocks in zip(self.doubling[::-1], self.up[::-1], strict=True):
            x = blocks(skips.pop() + pixel_shuffle(double(x), 2))
        squares = self.out(x)
        if self.distinct:
            by_place = squares.unflatten(1, (-1, self.patch**2))
            patterns = (by_place - by_place.mean(2, keepdim=True)).flatten(1, 2)
            squares = squares - avg_pool2d(patterns, 3, 1, 1, count_include_pad=False)
        pixels = pixel_shuffle(squares, self.patch)
        return pixels[:, :, : images.shape[2], : images.shape[3]].float()


class Restorer(ResidualUNet):
    """Images (B, C, H, W) of any size -> a mix of their channels, plus a correction.

    It has no norms and no bounds, so a result depends only on its surroundings, and a value that
    is brighter than any in training can stay so.
    """

    def __init__(self, config: ResidualUNet.Config, *, shape: Shape, channels: int) -> None:
        super().__init__(config, shape[0], channels)
        is_square = channels == shape[0]
        mix = torch.eye(channels) if is_square else torch.full((channels, shape[0]), 1 / shape[0])
        self.mix = nn.Parameter(mix.flatten())

    def forward(self, images: Tensor) -> Tensor:
        # Not as a convolution, which mixed precision would round to 8 bits.
        weights = self.mix.view(-1, images.shape[1], 1, 1).unbind(1)
        parts = (weight * plane for weight, plane in zip(weights, images.split(1, 1), strict=True))
        return sum(parts, self.correction(images))
