"""The retoucher with U-GAT-IT's attention, and with MUNIT's styles."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, group_norm, relu

from impasto.models.translation.networks.blocks import ClassAttention, StyledBlock
from impasto.models.translation.networks.norms import AdaptiveLayerInstanceNorm
from impasto.models.translation.networks.retoucher import Retoucher
from impasto.models.translation.published.munit_networks import StyleAutoencoder, StyleEncoder
from impasto.models.translation.resizing import as_channels
from impasto.nn.blocks import Shape

_STYLE_ENCODER = StyleAutoencoder.Config(width=16, patch=4, style_halvings=2, padding="zeros")


class AttentiveRetoucher(Retoucher):
    """On its coarsest grid it attends to what tells its source from the other domain.

    What it finds there sets the adaptive layer-instance norms of one more block (Kim et al. 2020).
    """

    class Config(Retoucher.Config):
        pass

    def __init__(self, config: Config, *, shape: Shape, channels: int) -> None:
        super().__init__(config, shape=shape, channels=channels)
        width, norm = config.widths[-1], AdaptiveLayerInstanceNorm
        self.attention = ClassAttention(width)
        self.style = nn.Linear(width, 2 * width)
        self.styled = StyledBlock(width, "zeros", (norm(width), norm(width)))

    def forward(self, images: Tensor, *, features: bool = False, attention: bool = False) -> Any:
        """With `attention`, also logits (B, 2) for "is of my source", and a map (B, 1, h, w)."""
        source = self.padded(images)
        *finer, x = self.entered(source, maps := self.read(source))
        attended, logits = self.attention(x)
        attended = relu(attended)
        pooled = adaptive_avg_pool2d(attended, 1).flatten(1)
        style = self.style(pooled)[:, :, None, None].chunk(2, 1)
        x = x + self.styled(attended, style, style)
        result = self.drawn([*finer, x], source, like=images)
        if features:
            return result, maps[-2:]
        return (result, logits, attended.sum(1, keepdim=True)) if attention else result


class StyledRetoucher(nn.Module):
    """One domain's three networks: `content(images)`, `style(images)`, `decoder(content, style)`.

    The content is the picture without the mean and the contrast of each colour. The decoder is a
    retoucher, which has to take those from the style (Huang et al. 2018).
    """

    class Config(Retoucher.Config):
        pass

    stride = Retoucher.stride

    def __init__(self, config: Config, *, channels: int, style_width: int) -> None:
        super().__init__()
        self.style = StyleEncoder(_STYLE_ENCODER, channels, style_width)
        self.decoder = _Decoder(config, channels, style_width)

    def content(self, images: Tensor) -> Tensor:
        colours, alpha = as_channels(images, 4).split([3, 1], 1)
        return torch.cat([group_norm(colours, 3, eps=1e-3) / 2, alpha], 1)


class _Decoder(Retoucher):
    def __init__(self, config: Retoucher.Config, channels: int, style_width: int) -> None:
        super().__init__(config, shape=(4, 0, 0), channels=channels)
        self.shifts = nn.ModuleList(nn.Linear(style_width, width) for width in config.widths)

    def forward(self, content: Tensor, style: Tensor) -> Tensor:  # type: ignore[override]
        source = self.padded(content)
        levels = zip(self.entered(source, self.read(source)), self.shifts, strict=True)
        styled = [x + shift(style)[:, :, None, None] for x, shift in levels]
        return self.drawn(styled, source, like=content)
