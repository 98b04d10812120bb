"""Per-pixel noise (Karras et al. 2019) that is a fixed function of a network's own input."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pixel_shuffle

_CHANNELS = 2
# Radians of phase for a change of 1 in the input. A small change leaves the grain as it is.
_FREQUENCY = 3.0


class Grain(nn.Module):
    """Seeds (B, D, h, w) of about unit size -> a learned share of noise (B, C, h * f, w * f).

    Without noise, a generator has to make texture of the kinks of its own activations, which look
    like cracks. Drawn afresh, it would give one latent many pictures. Here a pixel's noise is the
    sine of a random projection of its seed, so samples repeat, and tiles and walks are seamless.
    """

    projection: Tensor
    phase: Tensor

    def __init__(self, seed_width: int, width: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        count = _CHANNELS * factor**2
        gain = _FREQUENCY / seed_width**0.5
        self.register_buffer("projection", gain * torch.randn(count, seed_width, 1, 1))
        self.register_buffer("phase", 2 * math.pi * torch.rand(count))
        self.strength = nn.Parameter(0.07 * torch.randn(_CHANNELS, width))

    def forward(self, seeds: Tensor, trim: int = 0) -> Tensor:
        """`trim` leaves out so many pixels on each side."""
        with torch.autocast(seeds.device.type, enabled=False):
            waves = conv2d(seeds.detach().to(self.phase.dtype), self.projection, self.phase).sin()
        noise = pixel_shuffle(waves, self.factor).permute(0, 2, 3, 1)
        if trim:
            noise = noise[:, trim:-trim, trim:-trim]
        return (noise @ self.strength).permute(0, 3, 1, 2)
