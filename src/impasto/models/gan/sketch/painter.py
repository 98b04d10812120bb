"""The painter: from a sketch to pixels, in a window of any size."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pad

from impasto.nn.blocks import ResidualConv, zero_
from impasto.nn.convolutions import PointConv, conv3
from impasto.nn.grain import Grain
from impasto.nn.half_precision import doubled

MARGIN = 3
"""Cells of the sketch that the painter reads on each side of those that it paints."""
SEEDS = 4
"""Normal numbers in each cell, of which the painter makes its grain."""


class Painter(nn.Module):
    """Paints the inside of a sketch, with `rate` pixels to a cell.

    It has no normalisation, and sheds its margin as it goes. So it paints the inside of a window
    as it paints that part of the whole, and can be trained on windows, which is cheap at any
    size. Each level adds to the picture of those before (Karras et al. 2020). Enlargements are
    bilinear, as a frozen critic would not object to a checkerboard.
    """

    def __init__(
        self, widths: Sequence[int], blocks: int, *, inputs: int, style: int, channels: int
    ) -> None:
        super().__init__()
        self.rate: int = 2 ** (len(widths) - 1)
        self.stem = nn.Conv2d(inputs, widths[0], 3)
        self.steer = nn.Linear(style, widths[0])
        zero_(self.steer)
        self.blocks = nn.Sequential(*(ResidualConv(widths[0]) for _ in range(2 * blocks)))
        self.levels = nn.ModuleList(
            _Level(wider, width, channels, 2**number, blocks if number == 1 else 0)
            for number, (wider, width) in enumerate(pairwise(widths), 1)
        )

    def forward(self, sketch: Tensor, style: Tensor, seeds: Tensor) -> Tensor:
        """Paint (B, C, h * rate, w * rate).

        Args:
            sketch: (B, S, h + 6, w + 6), as `with_margin` gives it, or a window of that.
            style: (B, D).
            seeds: (B, 4, h + 2, w + 2).
        """
        x = self.blocks(self.stem(sketch) + self.steer(style)[:, :, None, None])
        picture = None
        for level in self.levels:
            x, paint = level(_trimmed(x, 1), seeds)
            paint = paint.to(seeds.dtype)
            picture = paint if picture is None else doubled(_trimmed(picture, 1)) + paint
        assert picture is not None
        return _trimmed(picture, 2)


def with_margin(sketch: Tensor) -> Tensor:
    return pad(sketch, (MARGIN,) * 4, mode="replicate")


class _Level(nn.Module):
    """Doubles a grid that has a margin of 1. Gives its features and its paint."""

    def __init__(self, in_width: int, width: int, channels: int, factor: int, blocks: int) -> None:
        super().__init__()
        self.narrow = PointConv(in_width, width)
        self.conv = conv3(width, width)
        self.grain = Grain(SEEDS, width, factor)
        self.blocks = nn.Sequential(*(ResidualConv(width) for _ in range(blocks)))
        self.paint = PointConv(width, channels)
        with torch.no_grad():
            for parameter in self.paint.parameters():
                parameter.mul_(0.6 / factor)

    def forward(self, x: Tensor, seeds: Tensor) -> tuple[Tensor, Tensor]:
        grain = self.grain(seeds, trim=self.grain.factor - 2)
        x = self.blocks(leaky_relu(self.conv(doubled(self.narrow(x))) + grain, 0.2))
        return x, self.paint(x)


def _trimmed(x: Tensor, border: int) -> Tensor:
    if x.requires_grad and not torch.compiler.is_exporting():
        return pad(x, (-border,) * 4)  # two slices would each fill a whole gradient
    return x[:, :, border:-border, border:-border]
