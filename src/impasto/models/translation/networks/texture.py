"""The last layers of a translator that has to invent texture."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, linear, pad

from impasto.nn.blocks import zero_
from impasto.nn.convolutions import PointConv, conv3
from impasto.nn.half_precision import doubled

PERIOD = 128
"""The waves repeat after so many pixels."""
_WAVELENGTHS = (3.5, 5.0, 7.5)
_DIRECTIONS = 6
_BANDWIDTH = 0.18  # as a share of the frequency
_WIDTH = 8
_DIRECT_GAIN = 0.4


class Texture(nn.Module):
    """Features (B, D, h, w) -> what to add to a picture (B, C, 2h, 2w).

    A narrow network is slow to invent stripes, fur or brickwork, and makes them of its own grid.
    This one is handed wavy lines of each direction and of several widths, and has only to say how
    much of each goes where.
    """

    waves: Tensor

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("waves", phasor_noise())
        count = self.waves.shape[2]
        self.shares, self.ground = PointConv(width, count), PointConv(width, _WIDTH)
        self.mix = nn.Linear(count, _WIDTH, bias=False)
        self.out = conv3(_WIDTH, channels)
        zero_(self.shares)
        zero_(self.out)

    def forward(self, features: Tensor) -> Tensor:
        shares, ground = (doubled(layer(features)) for layer in (self.shares, self.ground))
        rows, columns = (torch.arange(n, device=shares.device) % PERIOD for n in shares.shape[2:])
        lines = shares.permute(0, 2, 3, 1) * self.waves[rows][:, columns].to(shares.dtype)
        # Their sum goes straight to the brightness, so that they show from the first step.
        weight = pad(self.mix.weight, (0, 0, 0, 1), value=_DIRECT_GAIN)
        mixed, direct = linear(lines, weight).split([_WIDTH, 1], 3)
        drawn = self.out(leaky_relu(ground + mixed.permute(0, 3, 1, 2), 0.2))
        return drawn + direct.permute(0, 3, 1, 2)


def phasor_noise() -> Tensor:
    """Wavy lines (`PERIOD`, `PERIOD`, K) in [-1, 1], which tile without a seam.

    Each plane is the cosine of the phase of band-limited noise, so its contrast is the same
    everywhere (Tricard et al. 2019).
    """
    frequencies = torch.fft.fftfreq(PERIOD)
    planes = []
    for number, wavelength in enumerate(_WAVELENGTHS):
        for direction in range(_DIRECTIONS):
            angle = math.pi * (direction + number / 2) / _DIRECTIONS
            down = (wavelength * frequencies - math.sin(angle)).square()
            across = (wavelength * frequencies - math.cos(angle)).square()
            band = (-(down[:, None] + across) / (2 * _BANDWIDTH**2)).exp()
            spectrum = band * torch.randn(PERIOD, PERIOD, dtype=torch.complex64)
            planes.append(torch.fft.ifft2(spectrum).angle().cos())
    return torch.stack(planes, 2)
