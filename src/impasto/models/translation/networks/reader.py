"""A copy of the critic's ResNet inside a generator, which so knows what is where from the start."""

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d, relu

from impasto.core.devices import memory_format
from impasto.core.errors import UserError
from impasto.nn.convolutions import frozen_conv3
from impasto.nn.critic import FeaturePyramid
from impasto.nn.frozen import as_rgb


class Reader(nn.Module):
    """Images (B, C, H, W) in [-1, 1] -> standardised maps at a quarter of the side, an eighth, ...

    Its weights are never trained, but they are stored with the model, which thus needs no download.
    """

    mean: Tensor
    spread: Tensor
    feature_mean: Tensor
    feature_gain: Tensor

    def __init__(self, widths: Sequence[int], depth: int) -> None:
        """`widths` are those of the stages, each of which has `depth` blocks."""
        super().__init__()
        self.widths = list(widths)
        self.stem = _FixedConv(3, widths[0], 7, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(
                _Block(inputs, width, 2 if number else 1),
                *(_Block(width, width, 1) for _ in range(depth - 1)),
            )
            for number, (inputs, width) in enumerate(pairwise([widths[0], *widths]))
        )
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.register_buffer("spread", torch.ones(3, 1, 1))
        self.register_buffer("feature_mean", torch.zeros(sum(widths), 1, 1))
        self.register_buffer("feature_gain", torch.zeros(sum(widths), 1, 1))

    def forward(self, images: Tensor) -> list[Tensor]:
        x = (as_rgb(images) - self.mean) / self.spread
        x = x.contiguous(memory_format=memory_format(x.device))
        x = max_pool2d(relu(self.stem(x)), 3, 2, 1)
        means, gains = self.feature_mean.split(self.widths), self.feature_gain.split(self.widths)
        maps = []
        for stage, mean, gain in zip(self.stages, means, gains, strict=True):
            x = stage(x)
            maps.append((x - mean.to(x.dtype)) * gain.to(x.dtype))
        return maps

    def require_fit(self, pyramid: FeaturePyramid) -> None:
        """Refuse a backbone whose weights this one could not take."""
        ours, theirs = self._convolutions(), _convolutions_of(pyramid)
        if [c.weight.shape for c in ours] != [c.weight.shape for c in theirs[: len(ours)]]:
            raise UserError(
                f"The retoucher copies the first stages of the critic's ResNet, but those of "
                f"{pyramid.backbone.name} differ from its model.network.reader and reader_depth. "
                "Leave critic.backbone and critic.stages out, or add model.network.type=resnet."
            )

    @torch.no_grad()
    def take(self, pyramid: FeaturePyramid, pictures: Iterable[Tensor]) -> None:
        """Copy a backbone, with its features measured on these inputs, unless that is done."""
        if self.feature_gain.any():
            return
        pyramid.measure(islice(pictures, 4))
        for ours, theirs in zip(self._convolutions(), _convolutions_of(pyramid), strict=False):
            ours.load_state_dict(theirs.state_dict())
        for name, buffer in self.named_buffers(recurse=False):
            buffer.copy_(pyramid.get_buffer(name)[: len(buffer)])

    def _convolutions(self) -> list["_FixedConv"]:
        return [layer for layer in self.modules() if isinstance(layer, _FixedConv)]


def _convolutions_of(pyramid: FeaturePyramid) -> list[nn.Conv2d]:
    return [layer for layer in pyramid.modules() if isinstance(layer, nn.Conv2d)]


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.shortcut = _FixedConv(inputs, width, 1, stride) if stride > 1 else nn.Identity()
        self.first, self.second = _FixedConv(inputs, width, 3, stride), _FixedConv(width, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        return relu(self.shortcut(x) + self.second(relu(self.first(x))))


class _FixedConv(nn.Module):
    has_constant_buffers = True
    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, width: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.stride, self.padding = stride, size // 2
        self.register_buffer("weight", torch.zeros(width, inputs, size, size))
        self.register_buffer("bias", torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.stride == self.padding == 1:
            return frozen_conv3(x, self.weight, self.bias)
        return conv2d(x, self.weight, self.bias, self.stride, self.padding)
