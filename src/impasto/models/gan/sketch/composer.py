"""The composer: from a style vector to a sketch."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, leaky_relu

from impasto.nn.blocks import zero_
from impasto.nn.convolutions import PointConv, conv3
from impasto.nn.half_precision import group_norm

_FIRST_SIDE = 4
_SEEDS = 4


class Composer(nn.Module):
    """Styles (B, D) -> sketches (B, `channels`, *`grid`).

    No weight's shape depends on the grid, and channels come first in each. So a wider composer, or
    one for pictures of another shape, can take over what this one has learned.
    """

    def __init__(
        self,
        widths: Sequence[int],
        blocks: int,
        *,
        style: int,
        channels: int,
        grid: tuple[int, int],
    ) -> None:
        super().__init__()
        self.stem = nn.Linear(style, widths[0] * _FIRST_SIDE**2)
        self.levels = nn.ModuleList()
        for number, (in_width, width) in enumerate(pairwise(widths), 2):
            rows, columns = (-(-side // 2 ** (len(widths) - number)) for side in grid)
            self.levels.append(_Level(in_width, width, blocks, style, (rows, columns)))
        self.out = PointConv(widths[-1], channels)

    def forward(self, style: Tensor) -> Tensor:
        x = leaky_relu(self.stem(style), 0.2).unflatten(1, (-1, _FIRST_SIDE, _FIRST_SIDE))
        x = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        for level in self.levels:
            x = level(x, style)
        return self.out(x).to(style.dtype)


class _Level(nn.Module):
    seeding: Tensor

    def __init__(
        self, in_width: int, width: int, blocks: int, style: int, grid: tuple[int, int]
    ) -> None:
        super().__init__()
        self.grid = grid
        self.narrow = PointConv(in_width, width)
        self.entry = _StyledConv(width, style)
        self.blocks = nn.ModuleList(_StyledConv(width, style) for _ in range(blocks))
        self.register_buffer("seeding", torch.randn(style, grid[0] * grid[1] * _SEEDS) / style**0.5)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        # Each cell's own noise. It is a function of the style, so that a seed gives one picture.
        seeds = (2 * style.detach() @ self.seeding).sin().unflatten(1, (*self.grid, _SEEDS))
        x = self.entry(interpolate(self.narrow(x), self.grid, mode="bilinear"), style, seeds)
        for block in self.blocks:
            x = x + block(x, style, seeds)
        return x


class _StyledConv(nn.Module):
    def __init__(self, width: int, style: int) -> None:
        super().__init__()
        self.conv = conv3(width, width)
        self.noise = nn.Linear(_SEEDS, width, bias=False)
        nn.init.normal_(self.noise.weight, std=0.14)
        self.steer = nn.Linear(style, 2 * width)
        zero_(self.steer)

    def forward(self, x: Tensor, style: Tensor, seeds: Tensor) -> Tensor:
        x = group_norm(self.conv(x), 1) + self.noise(seeds).permute(0, 3, 1, 2)
        scale, shift = self.steer(style).unflatten(1, (-1, 2, 1, 1)).unbind(2)
        return leaky_relu(x * (1 + scale) + shift, 0.2)
