"""BigGAN-deep (Brock, Donahue and Simonyan 2019), as Souza, Wehrmann and Ruiz (2020) use it."""

from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, leaky_relu

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.devices import memory_format
from impasto.core.errors import UserError
from impasto.core.settings import Settings
from impasto.nn.attention import NonLocal
from impasto.nn.blocks import Shape
from impasto.nn.convolutions import PointConv, conv3
from impasto.nn.limits import MOST_WIDTH
from impasto.nn.norms import modulate
from impasto.nn.spectral import add_spectral_norms

Norm = Literal["batch", "local_batch", "instance"]

# For each side of the images, the width on each grid from 4x4 up, in multiples of `width`.
_MULTIPLIERS = {
    16: (4, 2, 1),
    32: (8, 4, 2, 1),
    64: (16, 8, 4, 2, 1),
    128: (16, 16, 8, 4, 2, 1),
    256: (16, 16, 8, 8, 4, 2, 1),
    512: (16, 16, 8, 8, 4, 2, 1, 1),
}


class _Config(Settings):
    width: Annotated[int, Field(ge=2, le=MOST_WIDTH)] = 64
    """Channels on the finest grid."""
    attention: PositiveInt | Literal["auto"] | None = "auto"
    """Side of the grid that has self-attention. auto is half of the images', and at most 64."""
    spectral_norm: bool = True
    """Bound the gain of every layer."""

    def plan(self, shape: Shape) -> tuple[dict[int, int], int | None]:
        """The width for each side of a grid, coarsest first; and the side that has attention."""
        _, height, side = shape
        if height != side or side not in _MULTIPLIERS:
            near = min(_MULTIPLIERS, key=lambda known: abs(known - max(height, side)))
            raise UserError(
                f"BigGAN-deep takes square images whose side is a power of two from 16 to 512, but "
                f"these are {height}x{side}. Set data.size={near}."
            )
        widths = {4 << level: self.width * m for level, m in enumerate(_MULTIPLIERS[side])}
        attention = min(64, side // 2) if self.attention == "auto" else self.attention
        inner = list(widths)[1:-1]
        if attention is not None and attention not in inner:
            raise UserError(f"attention={attention} is no grid here. Give one of {inner}, or null.")
        return widths, attention


class DeepGenerator(nn.Module):
    """BigGAN-deep's generator: noise (B, D) and a condition -> images (B, C, H, W) in [-1, 1]."""

    class Config(_Config):
        norm: Norm = "batch"
        """batch is synchronised over processes, and local_batch is not; or instance."""

    def __init__(
        self, config: Config, *, noise_width: int, shape: Shape, condition: ConditionSpec
    ) -> None:
        super().__init__()
        condition.require("vector", network="The BigGAN-deep generator")
        widths, attention = config.plan(shape)
        style = noise_width + condition.vector
        self.stem = nn.Linear(noise_width, widths[4] * 4 * 4)
        self.blocks = nn.ModuleList()
        for (_, in_width), (side, width) in pairwise(widths.items()):
            self.blocks.append(_UpBlock(in_width, in_width, style, config.norm, enlarges=False))
            self.blocks.append(_UpBlock(in_width, width, style, config.norm, enlarges=True))
            if side == attention:
                self.blocks.append(NonLocal(width))
        self.norm = _norm(config.norm, config.width, affine=True)
        self.out = conv3(config.width, shape[0])
        _finish(self, config)

    def forward(self, noise: Tensor, condition: Condition) -> Tensor:
        style = noise if condition.vector is None else torch.cat([noise, condition.vector], 1)
        x = self.stem(noise).unflatten(1, (-1, 4, 4))
        x = x.contiguous(memory_format=memory_format(x.device))
        for block in self.blocks:
            x = block(x, style)
        return self.out(leaky_relu(self.norm(x))).tanh()


class DeepDiscriminator(nn.Module):
    """BigGAN-deep's discriminator: images and a condition -> scores (B,), high for real ones."""

    class Config(_Config):
        pass

    def __init__(self, config: Config, *, shape: Shape, condition: ConditionSpec) -> None:
        super().__init__()
        condition.require("vector", network="The BigGAN-deep discriminator")
        widths, attention = config.plan(shape)
        self.body = nn.Sequential(conv3(shape[0], config.width))
        for (_, in_width), (side, width) in pairwise(reversed(widths.items())):
            self.body.append(_DownBlock(in_width, width, shrinks=True))
            self.body.append(_DownBlock(width, width, shrinks=False))
            if side == attention:
                self.body.append(NonLocal(width))
        self.out = nn.Linear(widths[4], 1)
        self.projection = nn.Linear(condition.vector, widths[4]) if condition.vector else None
        _finish(self, config)

    def forward(self, images: Tensor, condition: Condition) -> Tensor:
        features = leaky_relu(self.body(images)).sum((2, 3))
        scores = self.out(features)[:, 0]
        if self.projection is not None:
            scores = scores + (self.projection(condition.vector) * features).sum(1)
        return scores


class _UpBlock(nn.Module):
    """A bottleneck whose every norm is scaled and shifted by the noise and the condition."""

    def __init__(
        self, inputs: int, outputs: int, style: int, norm: Norm, *, enlarges: bool
    ) -> None:
        super().__init__()
        self.outputs, self.enlarges = outputs, enlarges
        inner = max(1, inputs // 4)
        self.convs = _bottleneck(inputs, inner, outputs)
        widths = [inputs, inner, inner, inner]
        self.norms = nn.ModuleList(_norm(norm, width, affine=False) for width in widths)
        self.scales = nn.ModuleList(nn.Linear(style, width) for width in widths)
        self.shifts = nn.ModuleList(nn.Linear(style, width) for width in widths)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        h, x = x, x[:, : self.outputs]
        layers = zip(self.norms, self.scales, self.shifts, self.convs, strict=True)
        for index, (norm, scale, shift, conv) in enumerate(layers):
            h = leaky_relu(modulate(norm(h), torch.cat([scale(style), shift(style)], 1)))
            if self.enlarges and index == 1:
                h, x = interpolate(h, scale_factor=2.0), interpolate(x, scale_factor=2.0)
            h = conv(h)
        return h + x


class _DownBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, shrinks: bool) -> None:
        super().__init__()
        self.shrinks = shrinks
        self.convs = _bottleneck(inputs, max(1, outputs // 4), outputs)
        self.widen = PointConv(inputs, outputs - inputs) if outputs > inputs else None

    def forward(self, x: Tensor) -> Tensor:
        h = x
        for index, conv in enumerate(self.convs):
            h = leaky_relu(h)
            if self.shrinks and index == 3:
                h, x = avg_pool2d(h, 2), avg_pool2d(x, 2)
            h = conv(h)
        return h + (x if self.widen is None else torch.cat([x, self.widen(x)], 1))


class _LocalBatchNorm(nn.BatchNorm2d):
    is_local = True


def _bottleneck(inputs: int, inner: int, outputs: int) -> nn.ModuleList:
    first, last = PointConv(inputs, inner), PointConv(inner, outputs)
    return nn.ModuleList([first, conv3(inner, inner), conv3(inner, inner), last])


def _norm(kind: Norm, width: int, *, affine: bool) -> nn.Module:
    if kind == "instance":
        return nn.GroupNorm(width, width, affine=affine)
    return (nn.BatchNorm2d if kind == "batch" else _LocalBatchNorm)(width, affine=affine)


def _finish(network: nn.Module, config: _Config) -> None:
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if config.spectral_norm:
        add_spectral_norms(network)
