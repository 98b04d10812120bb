"""The generator that trains against a discriminator from scratch."""

from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.settings import Settings
from impasto.nn.blocks import PatchOutput, Shape, zero_
from impasto.nn.convolutions import EnlargingConv, conv3
from impasto.nn.limits import BlocksOrZero, Patch, Widths
from impasto.nn.norms import modulate


class Generator(nn.Module):
    """A residual generator: noise (B, D) and a condition -> images (B, C, H, W) in [-1, 1].

    Noise and class together scale and shift every block, as in BigGAN (Brock et al. 2019).
    """

    class Config(Settings):
        widths: Widths = (128, 64, 32)
        """Channels on each level, coarsest first. Each level doubles the grid."""
        blocks: BlocksOrZero = 0
        """Residual blocks on each level, after the convolution that enters it."""
        patch: Patch = 1
        """Side of the square of pixels that each position of the last level draws."""
        norm: Literal["group", "batch", "none"] = "group"
        """Normalisation before each scale and shift."""

    def __init__(
        self, config: Config, *, noise_width: int, shape: Shape, condition: ConditionSpec
    ) -> None:
        super().__init__()
        condition.require("vector", network="The residual generator")
        self.config, self.shape = config, shape
        widths = config.widths
        style = noise_width + condition.vector
        stride = config.patch * 2 ** (len(widths) - 1)
        self.grid = [-(-side // stride) for side in shape[1:]]
        self.stem = nn.Linear(style, self.grid[0] * self.grid[1] * widths[0])
        self.levels = nn.ModuleList(
            _Level(config, in_width, width, style, enlarges=index > 0)
            for index, (in_width, width) in enumerate(pairwise([widths[0], *widths]))
        )
        self.out = PatchOutput(widths[-1], shape[0], config.patch, distinct=config.patch > 2)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, noise: Tensor, condition: Condition) -> Tensor:
        style = noise if condition.vector is None else torch.cat([noise, condition.vector], 1)
        x = leaky_relu(self.stem(style), 0.2).unflatten(1, (*self.grid, -1)).permute(0, 3, 1, 2)
        for level in self.levels:
            x = level(x, style)
        images = self.out(x)
        return images[:, :, : self.shape[1], : self.shape[2]].tanh()


class _Level(nn.Module):
    def __init__(
        self, config: Generator.Config, in_width: int, width: int, style: int, *, enlarges: bool
    ) -> None:
        super().__init__()
        self.entry = _StyledConv(config, in_width, width, style, enlarges=enlarges)
        self.branches = nn.ModuleList(
            _StyledConv(config, width, width, style) for _ in range(config.blocks)
        )
        self.merges = nn.ModuleList(conv3(width, width) for _ in range(config.blocks))

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        x = self.entry(x, style)
        for branch, merge in zip(self.branches, self.merges, strict=True):
            x = x + merge(branch(x, style))
        return x


class _StyledConv(nn.Module):
    def __init__(
        self,
        config: Generator.Config,
        in_width: int,
        width: int,
        style: int,
        *,
        enlarges: bool = False,
    ) -> None:
        super().__init__()
        self.conv = (EnlargingConv if enlarges else conv3)(in_width, width, bias=False)
        self.norm: nn.Module = nn.Identity()
        if config.norm == "group":
            self.norm = nn.GroupNorm(1, width, affine=False)
        elif config.norm == "batch":
            self.norm = nn.BatchNorm2d(width, affine=False)
        self.steer = nn.Linear(style, 2 * width)
        zero_(self.steer)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        return leaky_relu(modulate(self.norm(self.conv(x)), self.steer(style)), 0.2)
