"""The feature maps of a frozen convolutional network, at several scales."""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from impasto.core.devices import memory_format
from impasto.core.errors import UserError
from impasto.nn.frozen import Role, VisionNetwork

RESNET = "microsoft/resnet-18"
_COMMITS = {RESNET: "65a5785d9156231087c481e0c7dd33a5ff6f7e3e"}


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
        sums, count = torch.zeros(2, sum(self.widths), device=self.mean.device), 0
        for images in batches:
            maps = self._raw(images)
            sums[0] += torch.cat([own.mean((2, 3)).sum(0) for own in maps])
            sums[1] += torch.cat([own.square().mean((2, 3)).sum(0) for own in maps])
            count += len(images)
        mean, square = sums / count
        spreads = (square - mean.square()).clamp(min=0).sqrt().split(self.widths)
        # The floor keeps a feature that this data hardly excites from being blown up into noise.
        gain = torch.cat([1 / (own + 0.1 * own.mean() + 1e-3) for own in spreads])
        self.feature_mean.copy_(mean[:, None, None])
        self.feature_gain.copy_(gain[:, None, None])

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self._raw(images)
        both = (self.feature_mean, self.feature_gain)
        means, gains = (values.to(maps[0].dtype).split(self.widths) for values in both)
        return [(own - mean) * gain for own, mean, gain in zip(maps, means, gains, strict=True)]

    def _raw(self, images: Tensor) -> list[Tensor]:
        colours = images[:, :3] if images.shape[1] >= 3 else images.mean(1, keepdim=True)
        x = (colours - self.mean) / self.spread
        network, maps = self.backbone.network, []
        x = network.embedder(x.contiguous(memory_format=memory_format(x.device)))
        for stage in network.encoder.stages:
            maps.append(x := stage(x))
        return maps


def _fold_batch_norms(network: nn.Module) -> None:
    """A frozen batch norm is a scale and a shift, which the convolution before it can take over."""
    for holder in list(network.modules()):
        for (first, conv), (second, norm) in pairwise(list(holder.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(holder, first, fuse_conv_bn_eval(conv, norm))
                setattr(holder, second, nn.Identity())
