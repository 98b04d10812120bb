"""The networks of MUNIT (Huang et al. 2018), which split a picture into content and style."""

from functools import partial
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, group_norm, pixel_shuffle, pixel_unshuffle

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.settings import Settings
from impasto.models.translation.networks.blocks import Padding, StyledBlock, conv
from impasto.models.translation.networks.norms import AdaptiveInstanceNorm, LayerNorm
from impasto.models.translation.networks.resnet import Encoder, SkipSettings
from impasto.models.translation.resizing import as_channels, mirror_to_multiple
from impasto.nn.blocks import Shape
from impasto.nn.limits import Blocks, Halvings, HalvingsOrZero, Width
from impasto.nn.patch_discriminator import require_side


class StyleAutoencoder(nn.Module):
    """One domain's three networks: `content(images)`, `style(images)`, `decoder(content, style)`.

    The decoder gives whole positions of its grid, so perhaps a little more than the picture.
    """

    class Config(SkipSettings):
        blocks: Blocks = 4
        """Residual blocks in the content encoder, and in the decoder."""
        skip: bool = False
        """The content also holds the picture in standardised grey, which the decoder tints."""
        style_halvings: HalvingsOrZero = 4
        """How often the style encoder halves its grid."""
        mlp_width: Width = 256
        """Width of the layers that turn a style into the decoder's scales and shifts."""
        kernel: Annotated[int, Field(gt=0, le=31)] = 5
        """Side of the decoder's convolutions after each doubling; an odd number."""

        def model_post_init(self, context: object) -> None:
            if self.kernel % 2 == 0:
                raise ValueError(f"A kernel of {self.kernel} has no centre. Give 3 or 5")

    def __init__(self, config: Config, *, channels: int, style_width: int) -> None:
        super().__init__()
        self.stride = config.stride
        self.content = _ContentEncoder(config, channels)
        self.style = StyleEncoder(config, channels, style_width)
        self.decoder = _Decoder(config, channels, style_width)


class _ContentEncoder(nn.Module):
    def __init__(self, config: StyleAutoencoder.Config, channels: int) -> None:
        super().__init__()
        self.config = config
        halve = partial(conv, size=4, padding=config.padding, stride=2)
        self.encoder = Encoder(config, channels, halve)

    def forward(self, images: Tensor) -> Tensor:
        config = self.config
        x = config.padded(images)
        features = self.encoder(x)[0]
        if not config.skip:
            return features
        # Without its colour, brightness and contrast, which are left for the style to give.
        grey = group_norm(as_channels(x, 1), 1, eps=1e-3)
        return torch.cat([features, pixel_unshuffle(grey, config.stride)], 1)


class StyleEncoder(nn.Module):
    """Images (B, C, H, W) -> styles (B, `style_width`)."""

    def __init__(self, config: StyleAutoencoder.Config, channels: int, style_width: int) -> None:
        super().__init__()
        self.stride = config.patch * 2**config.style_halvings
        widths = [config.width * min(4, 2**level) for level in range(config.style_halvings + 1)]
        self.body = nn.Sequential(config.stem(channels, bias=True), nn.ReLU())
        for pair in pairwise(widths):
            self.body.extend([conv(*pair, 4, config.padding, stride=2, bias=True), nn.ReLU()])
        self.out = nn.Linear(widths[-1], style_width)

    def forward(self, images: Tensor) -> Tensor:
        return self.out(self.body(mirror_to_multiple(images, self.stride, least=4)).mean((2, 3)))


class _Decoder(nn.Module):
    def __init__(self, config: StyleAutoencoder.Config, channels: int, style_width: int) -> None:
        super().__init__()
        width = config.widths[-1]
        hidden = config.mlp_width
        norm = AdaptiveInstanceNorm()
        self.mlp = nn.Sequential(
            nn.Linear(style_width, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, 4 * config.blocks * width),
        )
        self.blocks = nn.ModuleList(
            StyledBlock(width, config.padding, (norm, norm)) for _ in range(config.blocks)
        )
        self.up = nn.Sequential()
        for inputs, finer in pairwise(config.widths[::-1]):
            layer = conv(inputs, finer, config.kernel, config.padding, bias=True)
            self.up.extend([nn.Upsample(scale_factor=2), layer, LayerNorm(finer), nn.ReLU()])
        self.finish = config.finish(channels, skip=config.skip)
        self.config = config

    def forward(self, content: Tensor, style: Tensor) -> Tensor:
        styles = self.mlp(style).unflatten(1, (len(self.blocks), 4, -1, 1, 1)).unbind(1)
        config = self.config
        width = config.widths[-1]
        x = content[:, :width]
        for block, four in zip(self.blocks, styles, strict=True):
            shift1, scale1, shift2, scale2 = four.unbind(1)
            x = block(x, (scale1, shift1), (scale2, shift2))
        grey = pixel_shuffle(content[:, width:], config.stride) / 2 if config.skip else None
        return self.finish(self.up(x), grey)


class MultiscaleDiscriminator(nn.Module):
    """PatchGANs at several scales: images (B, C, H, W) -> scores (B, h, w) for each."""

    class Config(Settings):
        width: Width = 64
        """Channels of the first layer. They double with each."""
        layers: Halvings = 4
        """Layers at each scale. All halve the grid."""
        scales: Halvings = 3
        """Networks, each of which sees the picture at half the size of the one before."""
        padding: Padding = "reflect"
        """reflect, as published; or zeros, which is faster."""

    def __init__(self, config: Config, *, shape: Shape, condition: ConditionSpec) -> None:
        super().__init__()
        condition.require("grid", network="The multiscale discriminator")
        sizes = f"layers={config.layers} and scales={config.scales}"
        require_side(shape, 2 ** (config.layers + config.scales - 1), sizes)
        widths = [shape[0] + condition.grid, *(config.width * 2**n for n in range(config.layers))]
        self.scales = nn.ModuleList()
        for _ in range(config.scales):
            body = nn.Sequential()
            for pair in pairwise(widths):
                layer = conv(*pair, 4, config.padding, stride=2, bias=True)
                body.extend([layer, nn.LeakyReLU(0.2)])
            self.scales.append(body.append(nn.Conv2d(widths[-1], 1, 1)))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, condition: Condition) -> list[Tensor]:
        x = images if condition.grid is None else torch.cat([condition.grid, images], 1)
        scores = []
        for number, body in enumerate(self.scales):
            if number > 0:
                x = avg_pool2d(x, 3, 2, 1, count_include_pad=False)
            scores.append(body(x)[:, 0])
        return scores
