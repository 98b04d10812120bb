"""A critic on frozen features, after Projected GAN (Sauer et al. 2021).

A network that was trained to classify photographs already sees edges, textures and parts. Small
heads on its features learn in a hundred steps what a discriminator needs tens of thousands for.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, leaky_relu, pixel_unshuffle

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.devices import memory_format
from impasto.core.settings import Settings
from impasto.nn.adaptive_weight import LossWithGradient
from impasto.nn.blocks import Shape, pad_to_multiple
from impasto.nn.convolutions import PointConv
from impasto.nn.critic.pyramid import RESNET, FeaturePyramid
from impasto.nn.frozen import Role
from impasto.nn.limits import Width

Views = Sequence[Tensor]
"""What the heads read: the backbone's feature maps, finest first, and then the pixels."""

_ROLE = Role("The critic", "critic.backbone=FOLDER", without="critic=null")
_SCORES_ACROSS = 4


class Critic(nn.Module):
    """Tells real pictures from generated ones, with a head on each view of them.

    Only `heads` is trained. The head on the pixels covers what the backbone is blind to.
    """

    class Config(Settings):
        backbone: str = RESNET
        """A pretrained ResNet: its name on the Hugging Face hub, or its folder."""
        stages: Annotated[int, Field(ge=1, le=4)] = 3
        """How many of its stages get a head."""
        width: Width = 64
        """Channels of the heads."""
        side: Annotated[int, Field(ge=16, le=4096)] = 256
        """The backbone sees larger pictures halved down to about this side."""
        jitter: Annotated[float, Field(ge=0, le=3)] = 1.0
        """Strength of the random shifts, zooms and tints of all that the critic sees."""

    def __init__(self, config: Config, *, shape: Shape, condition: ConditionSpec) -> None:
        super().__init__()
        condition.require("vector", network="The critic")
        self.config = config
        self.pyramid = FeaturePyramid(config.backbone, _ROLE, config.stages)
        side = math.sqrt(shape[1] * shape[2])
        self._halvings = max(0, round(math.log2(side / config.side)))
        seen = side / 2**self._halvings
        head = partial(_Head, width=config.width, vector=condition.vector)
        stages = zip(self.pyramid.widths, self.pyramid.strides, strict=True)
        self.heads = nn.ModuleList(head(width, seen / stride) for width, stride in stages)
        self.heads.append(head(4 * shape[0], side / 2, narrowest=16))
        self.heads.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def measure(self, pictures: Iterable[Tensor]) -> None:
        """Fit the scale of the features to the first few of these batches of real pictures."""
        self.pyramid.measure(map(self._shrunk, islice(pictures, 4)))

    def views(self, images: Tensor) -> list[Tensor]:
        """Compute what each head reads of images (B, C, H, W) in [-1, 1]."""
        pixels = pixel_unshuffle(pad_to_multiple(images, 2), 2)
        pixels = pixels.contiguous(memory_format=memory_format(pixels.device))
        return [*self.pyramid(self._shrunk(images)), pixels]

    def _shrunk(self, images: Tensor) -> Tensor:
        factor = 2**self._halvings
        return avg_pool2d(images, factor, ceil_mode=True) if factor > 1 else images

    def forward(self, views: Views, condition: Condition) -> Tensor:
        """The mean score (B,) of all heads, high for real images."""
        pairs = zip(self.heads, views, strict=True)
        return torch.stack([head(view, condition).mean((1, 2)) for head, view in pairs]).mean(0)

    def adversarial_term(self, fake: Views, condition: Condition) -> Tensor:
        """The generator's loss. Each head pulls on its view as hard as a mean absolute error.

        So no head can drown the others, or the generator's other terms, by growing confident. That
        is why the heads need neither spectral norm nor a gradient penalty.
        """
        heads = (partial(head, condition=condition) for head in self.heads)
        scores = (LossWithGradient(head, view) for head, view in zip(heads, fake, strict=True))
        return -torch.stack([score.evened() for score in scores]).sum()


def feature_distance(fake: Views, real: Views) -> Tensor:
    """The root mean square distance (B,) between features, summed over the backbone's stages."""
    apart = ((a - b).float() for a, b in zip(fake[:-1], real[:-1], strict=True))
    return torch.stack([(d.square().mean((1, 2, 3)) + 1e-8).sqrt() for d in apart]).sum(0)


class _Head(nn.Module):
    """Halves a view down to a few scores (B, h, w), each a product with the condition's vector."""

    def __init__(
        self, channels: int, side: float, *, width: int, vector: int, narrowest: int = 64
    ) -> None:
        super().__init__()
        halvings = max(0, round(math.log2(side / _SCORES_ACROSS)))
        layers: list[nn.Module] = []
        if channels > width or halvings < 2:
            inner = max(width, min(channels // 2, 2 * width))
            layers, channels = [PointConv(channels, inner)], inner
        for left in reversed(range(max(1, halvings))):
            out = min(width, max(narrowest, 2 * width // 2**left))
            layers.append(nn.Conv2d(channels, out, 3, 2 if halvings else 1, 1))
            channels = out
        self.layers = nn.ModuleList(layers)
        self.direction = nn.Parameter(2 * torch.randn(width) / width**0.5)
        self.projection = nn.Linear(vector, width, bias=False) if vector else None
        if self.projection is not None:
            nn.init.normal_(self.projection.weight, std=0.25 / (vector * width) ** 0.5)

    def forward(self, x: Tensor, condition: Condition) -> Tensor:
        for layer in self.layers:
            x = leaky_relu(layer(x), 0.2)
        direction = self.direction[None]
        if self.projection is not None:
            direction = direction + self.projection(condition.vector)
        return (x.float() * direction[:, :, None, None]).sum(1)
