"""Normalisation layers that use an image's own statistics.

Sums over a whole picture go through `adaptive_avg_pool2d`, `global_max_pool` or `group_norm`, which
is how tiling finds and shares them.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from impasto.core.devices import memory_format
from impasto.nn.convolutions import on_plain_cpu
from impasto.nn.half_precision import group_norm

Norm = Literal["batch", "instance", "group", "none"]


def modulate(x: Tensor, scale_and_shift: Tensor) -> Tensor:
    """Scale and shift each channel of (B, C, H, W) by (B, 2C). Zeros change nothing."""
    scale, shift = scale_and_shift[:, :, None, None].chunk(2, 1)
    return torch.addcmul(shift, x, 1 + scale)


class GroupNorm(nn.GroupNorm):
    """`nn.GroupNorm` that leaves the channels-last layout where PyTorch's CPU kernel does badly.

    It vectorises only within a group, which makes narrow ones slow. And it loses a digit on large
    grids, which matters in inference. On a GPU, it stays in 16 bits.
    """

    def forward(self, input: Tensor) -> Tensor:
        if on_plain_cpu(input):
            is_large = not self.training and math.prod(input.shape[2:]) >= 64**2
            if is_large or self.num_channels < 4 * self.num_groups:
                normed = super().forward(input.contiguous())
                return normed.contiguous(memory_format=memory_format(normed.device))
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


def named_norm(kind: Norm, width: int) -> nn.Module:
    """Build a norm by name. Instance norm is a group for each channel, as that is faster.

    Its channels-last CPU kernel is ten times slower, so networks with many keep the plain layout.
    """
    if kind == "group":
        return nn.GroupNorm(1, width)
    if kind == "instance":
        return nn.GroupNorm(width, width, affine=False)
    return nn.BatchNorm2d(width) if kind == "batch" else nn.Identity()


@wrap_torch_function(lambda x: (x,))
def global_max_pool(x: Tensor) -> Tensor:
    """Each channel's maximum, (B, C, 1, 1), with the gradient at its first place.

    `adaptive_max_pool2d` gives the same, but has no deterministic backward pass on CUDA.
    """
    return x.flatten(2).max(2).values[:, :, None, None]
