"""The discriminator of a GAN from scratch, with projection conditioning."""

import math
from itertools import pairwise

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pixel_unshuffle

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.devices import memory_format
from impasto.core.settings import Settings
from impasto.nn.blocks import Shape, pad_to_multiple
from impasto.nn.convolutions import conv3
from impasto.nn.limits import BlocksOrZero, Patch, Widths
from impasto.nn.spectral import add_spectral_norms


class ProjectionDiscriminator(nn.Module):
    """Scores whole images under a condition: (B, C, H, W) -> (B,), high for real ones.

    The condition enters as an inner product with the features (Miyato and Koyama 2018).
    """

    class Config(Settings):
        widths: Widths = (32, 64, 128)
        """Channels on each level, finest first. Each level halves the grid."""
        blocks: BlocksOrZero = 0
        """Residual blocks on each level, after the convolution that enters it."""
        patch: Patch = 1
        """Side of the squares of pixels that are folded into channels before the first level."""
        spectral_norm: bool = True
        """Bound the gain of each convolution."""
        variety_group: PositiveInt = 4
        """Show it the spread within groups of this many images, against mode collapse; 1 is off."""

    def __init__(self, config: Config, *, shape: Shape, condition: ConditionSpec) -> None:
        super().__init__()
        condition.require("vector", network="The projection discriminator")
        self.config = config
        widths = config.widths
        self.stride = config.patch * 2 ** (len(widths) - 1)
        layers: list[nn.Module] = []
        for level, (in_width, width) in enumerate(pairwise([shape[0] * config.patch**2, *widths])):
            entry = nn.Conv2d(in_width, width, 4, 2, 1) if level else conv3(in_width, width)
            layers += [entry, nn.LeakyReLU(0.2), *(_Block(width) for _ in range(config.blocks))]
        self.body = nn.Sequential(*layers)
        cells = math.prod(-(-side // self.stride) for side in shape[1:])
        self.features = nn.Linear(cells * widths[-1], widths[-1])
        self.variety = nn.Linear(widths[-1], 1, bias=False) if config.variety_group > 1 else None
        self.out = nn.Linear(widths[-1], 1)
        self.projection = (
            nn.Linear(condition.vector, widths[-1], bias=False) if condition.vector else None
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if config.spectral_norm:
            # Not the head: with its gain bounded too, scores stay too weak to teach the generator.
            add_spectral_norms(self.body)

    def forward(self, images: Tensor, condition: Condition) -> Tensor:
        x = pixel_unshuffle(pad_to_multiple(images, self.stride), self.config.patch)
        x = self.body(x.contiguous(memory_format=memory_format(x.device))).permute(0, 2, 3, 1)
        features = leaky_relu(self.features(x.flatten(1)), 0.2)
        scores = self.out(features)[:, 0]
        if self.variety is not None:
            scores = scores + self.variety(_minibatch_std(x, self.config.variety_group))[:, 0]
        if self.projection is not None:
            scores = scores + (self.projection(condition.vector) * features).sum(1)
        return scores


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = conv3(width, width)
        self.conv2 = conv3(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(leaky_relu(self.conv1(x), 0.2))


def _minibatch_std(x: Tensor, group: int) -> Tensor:
    """Minibatch standard deviation (Karras et al. 2018), in groups: (B, H, W, C) -> (B, C)."""
    group = min(group, len(x))
    if len(x) % group:  # those that are left over join the last group
        last = group + len(x) % group
        parts = zip(x.split([len(x) - last, last]), (group, last), strict=True)
        return torch.cat([_minibatch_std(part, size) for part, size in parts if len(part)])
    groups = x.float().flatten(1, 2).unflatten(0, (-1, group))
    variance = (groups - groups.mean(1, keepdim=True)).square().mean(1)
    return (variance + 1e-6).sqrt().mean(1).repeat_interleave(group, 0)
