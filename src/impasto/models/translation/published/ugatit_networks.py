"""The networks of U-GAT-IT (Kim et al. 2020), which attend to what tells two domains apart."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, leaky_relu, relu

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.settings import Settings
from impasto.models.translation.networks.blocks import ClassAttention, Padding, StyledBlock, conv
from impasto.models.translation.networks.norms import AdaptiveLayerInstanceNorm, LayerInstanceNorm
from impasto.models.translation.networks.resnet import Encoder, SkipSettings
from impasto.nn.blocks import Shape
from impasto.nn.limits import Blocks, Halvings, Width
from impasto.nn.patch_discriminator import require_side
from impasto.nn.spectral import add_spectral_norms


class AttentionTranslator(nn.Module):
    """U-GAT-IT's generator, from images to images. Unless it is `light`, it takes one size only."""

    class Config(SkipSettings):
        blocks: Blocks = 4
        """Residual blocks on each side of the attention."""
        light: bool = True
        """Take the style from the mean of the features. The full form reads every position."""

    def __init__(self, config: Config, *, shape: Shape, channels: int) -> None:
        super().__init__()
        self.config = config
        self.stride = config.stride
        self.is_tied_to_size = not config.light
        width = config.widths[-1]
        padding = config.padding
        self.encoder = Encoder(config, shape[0], lambda i, o: conv(i, o, 3, padding, stride=2))
        self.attention = ClassAttention(width)
        positions = config.padded(torch.empty(1, 1, *shape[1:])).numel() // config.stride**2
        self.style = nn.Sequential(
            nn.Linear(width if config.light else width * positions, width, bias=False),
            nn.ReLU(),
            nn.Linear(width, width, bias=False),
            nn.ReLU(),
        )
        self.scale, self.shift = (nn.Linear(width, width, bias=False) for _ in range(2))
        norm = AdaptiveLayerInstanceNorm
        self.blocks = nn.ModuleList(
            StyledBlock(width, padding, (norm(width), norm(width))) for _ in range(config.blocks)
        )
        self.decoder = nn.Sequential()
        for inputs, finer in pairwise(config.widths[::-1]):
            self.decoder.extend([nn.Upsample(scale_factor=2), conv(inputs, finer, 3, padding)])
            self.decoder.extend([LayerInstanceNorm(finer), nn.ReLU()])
        self.finish = config.finish(channels, skip=config.skip, bias=False)

    def forward(self, images: Tensor, *, attention: bool = False) -> Any:
        """With `attention`, also logits (B, 2) for "is of my source", and a map (B, 1, h, w)."""
        source = self.config.padded(images)
        attended, logits = self.attention(self.encoder(source)[0])
        x = attended = relu(attended)
        code = self.style((adaptive_avg_pool2d(x, 1) if self.config.light else x).flatten(1))
        style = self.scale(code)[:, :, None, None], self.shift(code)[:, :, None, None]
        for block in self.blocks:
            x = block(x, style, style)
        result = self.finish(self.decoder(x), source)[:, :, : images.shape[2], : images.shape[3]]
        return (result, logits, attended.sum(1, keepdim=True)) if attention else result


class AttentionDiscriminator(nn.Module):
    """U-GAT-IT's discriminator: images -> patch scores (B, h, w), and CAM logits (B, 2)."""

    class Config(Settings):
        width: Width = 64
        """Channels of the first layer. They double with each."""
        layers: Halvings = 3
        """Layers that halve the grid."""
        padding: Padding = "reflect"
        """reflect, as published; or zeros, which is faster."""

    def __init__(self, config: Config, *, shape: Shape, condition: ConditionSpec) -> None:
        super().__init__()
        condition.require("grid", network="The attention discriminator")
        require_side(shape, 3 * 2**config.layers, f"layers={config.layers}")
        widths = [config.width * 2**layer for layer in range(config.layers + 1)]
        mode = config.padding
        self.body = nn.Sequential()
        for layer, pair in enumerate(pairwise([shape[0] + condition.grid, *widths])):
            stride = 2 if layer < config.layers else 1
            self.body.extend([nn.Conv2d(*pair, 4, stride, 1, padding_mode=mode), nn.LeakyReLU(0.2)])
        self.attention = ClassAttention(widths[-1])
        self.out = nn.Conv2d(widths[-1], 1, 4, 1, 1, bias=False, padding_mode=mode)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        for part in (self.body, self.attention.of_mean, self.attention.of_max, self.out):
            add_spectral_norms(part)

    def forward(self, images: Tensor, condition: Condition) -> list[Tensor]:
        x = images if condition.grid is None else torch.cat([condition.grid, images], 1)
        x, logits = self.attention(self.body(x))
        return [self.out(leaky_relu(x, 0.2))[:, 0], logits]
