"""Blocks of networks that turn one picture into another."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, conv2d, relu

from impasto.models.translation.networks.texture import Texture
from impasto.models.translation.resizing import as_channels
from impasto.nn.blocks import zero_
from impasto.nn.convolutions import Conv, conv3
from impasto.nn.norms import Norm, global_max_pool, named_norm

Padding = Literal["reflect", "zeros"]


def conv(
    inputs: int, width: int, size: int, padding: Padding, *, stride: int = 1, bias: bool = False
) -> nn.Conv2d:
    """A convolution that keeps the grid, or divides it by `stride`. A norm would cancel a bias."""
    margin = (size - stride + 1) // 2
    return Conv(inputs, width, size, stride, margin, bias=bias, padding_mode=padding)


def contrast_head(inputs: int, width: int) -> nn.Sequential:
    """CUT's projection head, which makes the vectors that it contrasts."""
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))


class ResnetBlock(nn.Module):
    """A residual block of two normalised convolutions."""

    def __init__(self, width: int, padding: Padding, dropout: float, norm: Norm) -> None:
        super().__init__()
        self.first, self.second = (conv(width, width, 3, padding) for _ in range(2))
        self.norm, self.last_norm = named_norm(norm, width), named_norm(norm, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.last_norm(self.second(self.dropout(relu(self.norm(self.first(x))))))


class StyledBlock(nn.Module):
    """A residual block with adaptive norms, each given a scale and a shift (B, C, 1, 1)."""

    def __init__(self, width: int, padding: Padding, norms: tuple[nn.Module, nn.Module]) -> None:
        super().__init__()
        self.first, self.second = (conv(width, width, 3, padding) for _ in range(2))
        self.norms = nn.ModuleList(norms)

    def forward(self, x: Tensor, first: tuple[Tensor, ...], second: tuple[Tensor, ...]) -> Tensor:
        return x + self.norms[1](self.second(relu(self.norms[0](self.first(x), *first))), *second)


class ClassAttention(nn.Module):
    """CAM attention (Kim et al. 2020): the weights of a pooled classifier weigh the features.

    (B, C, H, W) -> new features of that shape, and logits (B, 2): from the mean and the maximum.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_mean, self.of_max = (nn.Linear(width, 1, bias=False) for _ in range(2))
        self.fuse = nn.Conv2d(2 * width, width, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        weights = torch.cat([self.of_mean.weight, self.of_max.weight])
        pooled = torch.stack([adaptive_avg_pool2d(x, 1), global_max_pool(x)], 1)
        # Weighing the features twice and fusing them is one convolution with weighed weights.
        kernel = (self.fuse.weight.view(-1, *weights.shape) * weights).sum(1)
        fused = conv2d(x, kernel[:, :, None, None], self.fuse.bias)
        return fused, (pooled.flatten(2) * weights).sum(2)


class PlainBlock(nn.Module):
    """A residual block without norms, which starts as the identity."""

    def __init__(self, width: int, before: nn.Module, between: nn.Module) -> None:
        super().__init__()
        self.before, self.between = before, between
        self.first, self.second = conv3(width, width), conv3(width, width)
        zero_(self.second)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.between(self.first(self.before(x))))


class OutputLayer(nn.Module):
    """A network's last layer: (features, its input) -> an image in about [-1, 1].

    With `skip`, the layer draws a gain and an offset for each pixel of the input, as in deep
    bilateral learning (Gharbi et al. 2017). The network starts as a copy, fine detail costs it
    nothing, and where the input should not show it learns a gain of zero.
    """

    def __init__(self, layer: nn.Module, *, skip: bool, texture: Texture | None = None) -> None:
        """With `skip`, `layer` has twice the channels of the image, and any `texture` is added."""
        super().__init__()
        self.layer, self.texture = layer, texture
        self.skip = skip
        self.is_bounded = True
        if skip:
            zero_(layer)

    def forward(self, features: Tensor, source: Tensor | None) -> Tensor:
        drawn = self.layer(features).float()
        if not self.skip:
            return drawn.tanh() if self.is_bounded else drawn
        assert source is not None
        gain, offset = drawn.chunk(2, 1)
        image = torch.addcmul(offset, as_channels(source, gain.shape[1]), 1 + gain)
        if self.texture is not None:
            image = image + self.texture(features)
        # Unlike tanh, this reaches pure white and black; unlike a clamp, it keeps a gradient.
        return torch.lerp(image.clamp(-1, 1), image, 0.1) if self.is_bounded else image
