"""The generator for photographs: a thin decoder of a pretrained network's features."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pixel_unshuffle

from impasto.core.devices import memory_format
from impasto.core.settings import Settings
from impasto.models.translation.networks.blocks import OutputLayer
from impasto.models.translation.networks.reader import Reader
from impasto.models.translation.networks.texture import PERIOD, Texture
from impasto.models.translation.resizing import mirror_to_multiple
from impasto.nn.blocks import ResidualConv, Shape
from impasto.nn.convolutions import PointConv
from impasto.nn.half_precision import doubled
from impasto.nn.limits import Blocks, Width


class Retoucher(nn.Module):
    """Images (B, C, H, W) of any size -> those, with a gain, an offset and a texture at each pixel.

    Its encoder is pretrained and frozen, so it can tell an animal from the grass at its first step.
    It has no norms, and so treats a crop as it treats that part of the whole picture.
    """

    class Config(Settings):
        widths: Annotated[tuple[Width, ...], Field(min_length=2, max_length=5)] = (24, 48, 64, 96)
        """Channels of each level, finest first: at half of the side, and for each of `reader`."""
        blocks: Blocks = 1
        """Residual convolutions on each level. The coarsest has twice as many."""
        reader: Annotated[tuple[Width, ...], Field(min_length=1, max_length=4)] = (64, 128, 256)
        """Channels of the stages that it copies from the critic's ResNet."""
        reader_depth: Blocks = 2
        """Blocks in each of those."""

        def model_post_init(self, context: object) -> None:
            if len(self.widths) != len(self.reader) + 1:
                raise ValueError(f"Give {len(self.reader) + 1} widths: one more than reader has")

    stride = PERIOD

    def __init__(self, config: Config, *, shape: Shape, channels: int) -> None:
        super().__init__()
        widths = config.widths
        self.reader = Reader(config.reader, config.reader_depth)
        self.entries = nn.ModuleList(map(PointConv, (4 * shape[0], *config.reader), widths))
        self.narrow = nn.ModuleList(PointConv(wide, width) for width, wide in pairwise(widths))
        self.levels = nn.ModuleList(
            nn.Sequential(*(ResidualConv(width) for _ in range(count * config.blocks)))
            for width, count in zip(widths, [1] * len(config.reader) + [2], strict=True)
        )
        self.finish = OutputLayer(
            _Doubling(widths[0], 2 * channels), skip=True, texture=Texture(widths[0], channels)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, *, features: bool = False) -> Any:
        """The translated images; with `features`, also the maps that CUT compares."""
        source = self.padded(images)
        maps = self.read(source)
        result = self.drawn(self.entered(source, maps), source, like=images)
        return (result, maps[-2:]) if features else result

    def features(self, images: Tensor) -> list[Tensor]:
        """The reader's last two maps (B, D, h, w). The first sees the texture that is to change."""
        return self.reader(self.padded(images))[-2:]

    def padded(self, images: Tensor) -> Tensor:
        return mirror_to_multiple(images, 2 ** len(self.levels), least=2 ** (len(self.levels) + 1))

    def read(self, source: Tensor) -> list[Tensor]:
        """The reader's maps, without the gradient, which would cost as much again."""
        return self.reader(source.detach())

    def entered(self, source: Tensor, maps: Sequence[Tensor]) -> list[Tensor]:
        """What each level starts from, finest first."""
        pixels = pixel_unshuffle(source, 2).contiguous(memory_format=memory_format(source.device))
        return [entry(x) for entry, x in zip(self.entries, [pixels, *maps], strict=True)]

    def drawn(self, entered: Sequence[Tensor], source: Tensor, *, like: Tensor) -> Tensor:
        """Decode from the coarsest level on, to a result of the size of `like`."""
        x = self.levels[-1](entered[-1])
        for number in reversed(range(len(self.narrow))):
            x = self.levels[number](doubled(self.narrow[number](x)) + entered[number])
        return self.finish(leaky_relu(x, 0.2), source)[:, :, : like.shape[2], : like.shape[3]]


class _Doubling(PointConv):
    def forward(self, input: Tensor) -> Tensor:
        return doubled(super().forward(input))
