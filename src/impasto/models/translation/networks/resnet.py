"""The ResNet generator (Johnson et al. 2016), and the encoder that its relatives share."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from impasto.core.settings import Settings
from impasto.models.translation.networks.blocks import OutputLayer, Padding, ResnetBlock, conv
from impasto.models.translation.resizing import mirror_to_multiple
from impasto.nn.blocks import Blur, PatchOutput
from impasto.nn.limits import Blocks, Dropout, HalvingsOrZero, Width
from impasto.nn.norms import Norm, named_norm


class ResnetSettings(Settings):
    width: Width = 64
    """Channels on the finest grid. They double with each halving."""
    halvings: HalvingsOrZero = 2
    """How often the grid is halved before the residual blocks."""
    blocks: Blocks = 9
    """Residual blocks; in a network with a style, on each side of it."""
    patch: Annotated[int, Field(ge=1, le=16)] = 1
    """Pixels per position of the finest grid. Over 1, it spares the costly 7x7 outer layers."""
    padding: Padding = "reflect"
    """reflect, as published; or zeros, which is faster."""

    @property
    def widths(self) -> list[int]:
        return [self.width * 2**level for level in range(self.halvings + 1)]

    @property
    def stride(self) -> int:
        return self.patch * 2**self.halvings

    def padded(self, images: Tensor) -> Tensor:
        """Pad to whole positions of the coarsest grid, and enough to reflect and normalise."""
        return mirror_to_multiple(images, self.stride, least=max(4, 2 * self.stride))

    def stem(self, channels: int, *, bias: bool = False) -> nn.Conv2d:
        size = 7 if self.patch == 1 else self.patch + 2
        return conv(channels, self.width, size, self.padding, stride=self.patch, bias=bias)

    def finish(self, channels: int, *, skip: bool, bias: bool = True) -> OutputLayer:
        drawn = 2 * channels if skip else channels
        if self.patch == 1:
            return OutputLayer(conv(self.width, drawn, 7, self.padding, bias=bias), skip=skip)
        return OutputLayer(PatchOutput(self.width, drawn, self.patch), skip=skip)


class SkipSettings(ResnetSettings):
    skip: bool = False
    """Draw a gain and an offset for the input, not a picture from nothing. It learns sooner."""


class Encoder(nn.Module):
    """The downsampling half of a generator: padded images -> features on the coarsest grid.

    `halve(inputs, width)` builds each downsampling layer.
    """

    def __init__(
        self,
        config: ResnetSettings,
        channels: int,
        halve: Callable[[int, int], nn.Module],
        *,
        blurs: bool = False,
        dropout: float = 0.0,
        norm: Norm = "instance",
    ) -> None:
        """With `blurs`, the layers keep their grid, and a blur after each halves it."""
        super().__init__()
        widths = config.widths
        self.convs = nn.ModuleList([config.stem(channels), *(halve(*w) for w in pairwise(widths))])
        self.afters = nn.ModuleList()
        for level, width in enumerate(widths):
            blur = [Blur(width)] if blurs and level else []
            self.afters.append(nn.Sequential(named_norm(norm, width), nn.ReLU(), *blur))
        self.blocks = nn.ModuleList(
            ResnetBlock(widths[-1], config.padding, dropout, norm) for _ in range(config.blocks)
        )

    def forward(self, x: Tensor, *, early: bool = False) -> tuple[Tensor, list[Tensor]]:
        """The features, and the maps that CUT compares. `early` stops at the last of those."""
        taps = [x]
        middle = len(self.blocks) // 2
        for level, (layer, after) in enumerate(zip(self.convs, self.afters, strict=True)):
            x = layer(x)
            if level:
                taps.append(x)
            x = after(x)
        for number, block in enumerate(self.blocks):
            x = block(x)
            if number in (0, middle):
                taps.append(x)
            if early and number == middle:
                break
        return x, taps


class Resnet(nn.Module):
    """The generator of CycleGAN and of CUT: images (B, C, H, W) of any size -> images."""

    class Config(SkipSettings):
        antialias: bool = False
        """Blur when halving and interpolate when doubling, in place of strides."""
        dropout: Dropout = 0.0
        """Dropout inside residual blocks, in training."""
        norm: Norm = "instance"
        """instance, batch, group or none."""

    def __init__(self, config: Config, *, shape: tuple[int, int, int], channels: int) -> None:
        super().__init__()
        self.config = config
        self.stride = config.stride
        halve = partial(conv, size=3, padding="zeros", stride=1 if config.antialias else 2)
        self.encoder = Encoder(
            config,
            shape[0],
            halve,
            blurs=config.antialias,
            dropout=config.dropout,
            norm=config.norm,
        )
        self.decoder = nn.Sequential()
        for inputs, width in pairwise(config.widths[::-1]):
            if config.antialias:
                self.decoder.append(nn.Upsample(scale_factor=2, mode="bilinear"))
                self.decoder.append(conv(inputs, width, 3, "zeros"))
            else:
                self.decoder.append(nn.ConvTranspose2d(inputs, width, 3, 2, 1, 1, bias=False))
            self.decoder.extend([named_norm(config.norm, width), nn.ReLU()])
        self.finish = config.finish(channels, skip=config.skip)

    def forward(self, images: Tensor, *, features: bool = False) -> Any:
        """The translated images; with `features`, also the maps that CUT compares."""
        x = self.config.padded(images)
        encoded, taps = self.encoder(x)
        result = self.finish(self.decoder(encoded), x)[:, :, : images.shape[2], : images.shape[3]]
        return (result, taps) if features else result

    def features(self, images: Tensor) -> list[Tensor]:
        """Maps (B, D, h, w) from the input to the middle block."""
        return self.encoder(self.config.padded(images), early=True)[1]
