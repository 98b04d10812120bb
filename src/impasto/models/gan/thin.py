"""The generator for small photographs: wide on the coarse grids, and thin on the fine ones."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.settings import Settings
from impasto.nn.blocks import Shape, summed_levels, zero_
from impasto.nn.convolutions import PointConv, conv3
from impasto.nn.grain import Grain
from impasto.nn.half_precision import doubled, group_norm
from impasto.nn.limits import BlocksOrZero, HalvingsOrZero, Widths

_SEED_WIDTH = 8


class ThinGenerator(nn.Module):
    """Noise (B, D) and a condition -> images (B, C, H, W) in about [-1, 1].

    As in FastGAN (Liu et al. 2021), a level is little more than one convolution, so that 1024
    pixels stay affordable. The finer levels each add to the picture of those before (Karras et
    al. 2020). Every enlargement is bilinear: a frozen critic would not object to a checkerboard.
    """

    seeding: Tensor

    class Config(Settings):
        widths: Widths = (128, 128, 64, 32, 16)
        """Channels on each level, coarsest first. Each level doubles the grid."""
        blocks: BlocksOrZero = 1
        """Residual blocks on each level but the first and the thin ones."""
        thin: HalvingsOrZero = 2
        """How many of the finest levels have no residual blocks."""

    def __init__(
        self, config: Config, *, noise_width: int, shape: Shape, condition: ConditionSpec
    ) -> None:
        super().__init__()
        condition.require("vector", network="The thin generator")
        self.shape = shape
        widths = config.widths
        style = noise_width + condition.vector
        doublings = len(widths) - 1
        self.grid = [-(-side // 2**doublings) for side in shape[1:]]
        self.stem = nn.Linear(style, self.grid[0] * self.grid[1] * widths[0])
        self.levels = nn.ModuleList()
        for number, (in_width, width) in enumerate(pairwise(widths)):
            is_thin = number >= doublings - config.thin
            self.levels.append(_Level(in_width, width, style, 0 if is_thin else config.blocks))
        count = _SEED_WIDTH * self.grid[0] * self.grid[1]
        self.register_buffer("seeding", torch.randn(noise_width, count) / noise_width**0.5)
        # The coarsest grids are layout, and on the finest, noise would stay speckles.
        self.grains = nn.ModuleDict(
            {str(n): Grain(_SEED_WIDTH, widths[n], 2**n) for n in range(2, doublings)}
        )
        self.painters = nn.ModuleList(
            PointConv(width, shape[0]) for width in widths[2:] or widths[-1:]
        )
        with torch.no_grad():
            for parameter in self.painters.parameters():
                parameter.mul_(0.3)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, noise: Tensor, condition: Condition) -> Tensor:
        style = noise if condition.vector is None else torch.cat([noise, condition.vector], 1)
        x = leaky_relu(self.stem(style), 0.2).unflatten(1, (*self.grid, -1)).permute(0, 3, 1, 2)
        maps = [x]
        with torch.autocast(noise.device.type, enabled=False):
            seeds = (noise @ self.seeding).unflatten(1, (-1, *self.grid))
        for number, level in enumerate(self.levels, 1):
            grain = self.grains[str(number)](seeds) if str(number) in self.grains else None
            maps.append(level(maps[-1], style, grain))
        painting = zip(self.painters, maps[-len(self.painters) :], strict=True)
        images = summed_levels(painter(features).to(noise.dtype) for painter, features in painting)
        return images[:, :, : self.shape[1], : self.shape[2]]


class _Level(nn.Module):
    def __init__(self, in_width: int, width: int, style: int, blocks: int) -> None:
        super().__init__()
        self.narrow = PointConv(in_width, width)
        self.entry = _StyledConv(width, style)
        self.blocks = nn.ModuleList(_StyledConv(width, style) for _ in range(blocks))

    def forward(self, x: Tensor, style: Tensor, grain: Tensor | None) -> Tensor:
        x = self.entry(doubled(self.narrow(x)), style, grain)
        for block in self.blocks:
            x = x + block(x, style)
        return x


class _StyledConv(nn.Module):
    def __init__(self, width: int, style: int) -> None:
        super().__init__()
        self.conv = conv3(width, width)
        self.steer = nn.Linear(style, 2 * width)
        zero_(self.steer)

    def forward(self, x: Tensor, style: Tensor, grain: Tensor | None = None) -> Tensor:
        x = group_norm(self.conv(x), 1)
        if grain is not None:
            x = x + grain
        scale, shift = self.steer(style)[:, :, None, None].chunk(2, 1)
        # `addcmul` would be one kernel, but on a CPU in bfloat16 it is several times slower.
        return leaky_relu(x * (1 + scale) + shift, 0.2)
