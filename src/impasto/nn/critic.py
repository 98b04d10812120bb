"""A critic on frozen features, after Projected GAN (Sauer et al. 2021).

A network that was trained to classify photographs already sees edges, textures and parts. Small
heads on its features learn in a hundred steps what a discriminator needs tens of thousands for.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, leaky_relu, pixel_unshuffle
from torch.nn.utils import fuse_conv_bn_eval

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.devices import memory_format
from impasto.core.errors import UserError
from impasto.core.settings import Settings
from impasto.nn.adaptive_weight import LossWithGradient
from impasto.nn.blocks import Shape, pad_to_multiple
from impasto.nn.convolutions import FrozenConv, FrozenStem, PointConv
from impasto.nn.frozen import Role, VisionNetwork, as_rgb
from impasto.nn.limits import Width

RESNET = "microsoft/resnet-18"
_COMMITS = {RESNET: "65a5785d9156231087c481e0c7dd33a5ff6f7e3e"}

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
    distances = []
    for of_fake, of_real in zip(fake[:-1], real[:-1], strict=True):
        mean_square = (of_fake - of_real).float().square().mean((1, 2, 3))
        distances.append((mean_square + 1e-8).sqrt())
    return torch.stack(distances).sum(0)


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
            layers.append(PointConv(channels, inner))
            channels = inner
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


class FeaturePyramid(nn.Module):
    """Images (B, C, H, W) in [-1, 1] -> a map for each of a ResNet's first stages, finest first.

    Each feature is standardised over the training data. A classifier's features differ in scale a
    hundredfold, and whatever reads them would otherwise heed only the loudest.
    """

    mean: Tensor
    spread: Tensor
    feature_mean: Tensor
    feature_gain: Tensor

    def __init__(self, name: str, role: Role, stages: int) -> None:
        super().__init__()
        self.backbone = VisionNetwork(name, role, _COMMITS.get(name))
        network = self.backbone.network
        if network.config.model_type != "resnet" or len(network.encoder.stages) < stages:
            raise UserError(
                f"{role.purpose} needs a ResNet of {stages} stages or more, which {name} is not. "
                f"Name one, such as {RESNET} or microsoft/resnet-50."
            )
        del network.encoder.stages[stages:]
        _fold_batch_norms(network)
        _use_frozen_convolutions(network)
        network.requires_grad_(False).to(memory_format=torch.channels_last)
        self.widths: list[int] = list(network.config.hidden_sizes[:stages])
        first = 8 if network.config.downsample_in_first_stage else 4
        self.strides = [first * 2**stage for stage in range(stages)]
        self.register_buffer("mean", (2 * self.backbone.mean - 1).float())
        self.register_buffer("spread", (2 * self.backbone.std).float())
        self.register_buffer("feature_mean", torch.zeros(sum(self.widths), 1, 1))
        self.register_buffer("feature_gain", torch.ones(sum(self.widths), 1, 1))

    def measure(self, batches: Iterable[Tensor]) -> None:
        """Take each feature's mean and spread from these images."""
        sums = torch.zeros(2, sum(self.widths), device=self.mean.device)
        count = 0
        for images in batches:
            maps = self.raw(images)
            sums[0] += torch.cat([features.mean((2, 3)).sum(0) for features in maps])
            sums[1] += torch.cat([features.square().mean((2, 3)).sum(0) for features in maps])
            count += len(images)
        mean, square = sums / count
        spreads = (square - mean.square()).clamp(min=0).sqrt().split(self.widths)
        self.feature_mean.copy_(mean[:, None, None])
        self.feature_gain.copy_(feature_gains(spreads)[:, None, None])

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.raw(images)
        means = self.feature_mean.to(maps[0].dtype).split(self.widths)
        gains = self.feature_gain.to(maps[0].dtype).split(self.widths)
        stages = zip(maps, means, gains, strict=True)
        return [(features - mean) * gain for features, mean, gain in stages]

    def raw(self, images: Tensor) -> list[Tensor]:
        """The maps before they are standardised."""
        x = (as_rgb(images) - self.mean) / self.spread
        network = self.backbone.network
        x = network.embedder(x.contiguous(memory_format=memory_format(x.device)))
        maps = []
        for stage in network.encoder.stages:
            x = stage(x)
            maps.append(x)
        return maps


def feature_gains(spreads: Iterable[Tensor]) -> Tensor:
    """What standardises the features of all stages, given each stage's standard deviations."""
    # The floor keeps a feature that this data hardly excites from being blown up into noise.
    return torch.cat([1 / (spread + 0.1 * spread.mean() + 1e-3) for spread in spreads])


def _fold_batch_norms(network: nn.Module) -> None:
    """A frozen batch norm is a scale and a shift, which the convolution before it can take over."""
    for holder in list(network.modules()):
        for (first, conv), (second, norm) in pairwise(list(holder.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(holder, first, fuse_conv_bn_eval(conv, norm))
                setattr(holder, second, nn.Identity())


def _use_frozen_convolutions(network: nn.Module) -> None:
    by_geometry = {(3, 1, 1): FrozenConv, (7, 2, 3): FrozenStem}
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.groups == layer.dilation[0] == 1:
            geometry = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
            layer.__class__ = by_geometry.get(geometry, nn.Conv2d)
