"""The norms of U-GAT-IT and MUNIT.

Sums over a whole picture go through `adaptive_avg_pool2d` or `group_norm`, where tiling finds them.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from impasto.nn.half_precision import group_norm

_EPS = 1e-5


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel, (B, C, 1, 1), in float32."""
    mean = adaptive_avg_pool2d(x.float(), 1)
    return mean, adaptive_avg_pool2d((x - mean).square(), 1)


def _over_channels(mean: Tensor, variance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean and the unbiased variance of all `count` numbers of an image."""
    overall = mean.mean(1, keepdim=True)
    spread = (variance + (mean - overall).square()).mean(1, keepdim=True)
    return overall, spread * (count / (count - 1))


class AdaptiveInstanceNorm(nn.Module):
    """AdaIN (Huang and Belongie 2017): each image brings its scale and shift, (B, C, 1, 1)."""

    def forward(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return torch.addcmul(shift, group_norm(x, x.shape[1], eps=_EPS), scale)


class AdaptiveLayerInstanceNorm(nn.Module):
    """AdaLIN (Kim et al. 2020): the share `rho` of instance norm, and the rest of layer norm."""

    def __init__(self, width: int, rho: float = 0.9) -> None:
        super().__init__()
        self.rho = nn.Parameter(torch.full((width, 1, 1), rho))

    def forward(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        # Both norms are affine in each channel, so their blend takes one pass over the picture.
        count = x.shape[2] * x.shape[3]
        mean, variance = _moments(x)
        overall, spread = _over_channels(mean, variance, count * x.shape[1])
        instance_gain = self.rho * (variance * (count / (count - 1)) + _EPS).rsqrt()
        layer_gain = (1 - self.rho) * (spread + _EPS).rsqrt()
        offset = instance_gain * mean + layer_gain * overall
        return torch.addcmul(shift - scale * offset, x, scale * (instance_gain + layer_gain))


class LayerInstanceNorm(nn.Module):
    """AdaLIN with a learned scale and shift. It starts as layer norm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.blend = AdaptiveLayerInstanceNorm(width, rho=0.0)
        self.scale = nn.Parameter(torch.ones(width, 1, 1))
        self.shift = nn.Parameter(torch.zeros(width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.blend(x, self.scale, self.shift)


class LayerNorm(nn.Module):
    """Layer norm in MUNIT's form, which adds its epsilon to the standard deviation."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(width, 1, 1))
        self.shift = nn.Parameter(torch.zeros(width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = _over_channels(*_moments(x), x[0].numel())
        gain = self.scale / (variance.sqrt() + _EPS)
        return torch.addcmul(self.shift - gain * mean, x, gain)


@torch.no_grad()
def clamp_rho(network: nn.Module) -> None:
    """Put each `rho` back into [0, 1]; call it after the weights have moved."""
    for module in network.modules():
        if isinstance(module, AdaptiveLayerInstanceNorm):
            module.rho.clamp_(0, 1)
