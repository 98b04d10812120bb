"""The generator for photographs: a mixture, a composer and a painter, in a row."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.settings import Settings
from impasto.models.gan.anchor import require_room
from impasto.models.gan.sketch.composer import Composer
from impasto.models.gan.sketch.mixture import Mixture
from impasto.models.gan.sketch.painter import SEEDS, Painter, with_margin
from impasto.nn.blocks import Shape
from impasto.nn.limits import MOST_WIDTH, BlocksOrZero, Width

_Levels = Annotated[tuple[Width, ...], Field(min_length=2, max_length=9)]


class SketchGenerator(nn.Module):
    """Noise (B, D) and a condition -> images (B, C, H, W) in about [-1, 1].

    What is where is settled on a sketch of some 16 cells a side, where learning is cheap. Only
    the painter works at full size.
    """

    class Config(Settings):
        widths: _Levels = (128, 96, 64)
        """The composer's channels on each level, coarsest first. The last has the sketch's grid."""
        painter: _Levels = (96, 64, 32, 16)
        """The painter's, from the sketch's grid on. Each level doubles the grid."""
        blocks: BlocksOrZero = 1
        """Residual blocks on each of the coarse levels."""
        features: Width = 8
        """Numbers in each cell of the sketch, besides its colour."""
        described: NonNegativeInt = 0
        """Numbers of the noise that the anchor's descriptions take. A mixture shapes them."""
        centres: Annotated[PositiveInt, Field(le=MOST_WIDTH)] = 128
        """The most centres of that mixture."""
        emphasis: Annotated[float, Field(gt=0, le=8)] = 1.0
        """Samples get their class or text this many times as strongly as training gave it."""

    seeding: Tensor

    def __init__(
        self, config: Config, *, noise_width: int, shape: Shape, condition: ConditionSpec
    ) -> None:
        super().__init__()
        condition.require("vector", network="The sketch generator")
        require_room(config.described, noise_width)
        if config.emphasis != 1 and not condition.vector:
            raise UserError("model.network.emphasis is for classes or captions. Set it to 1.")
        self.config, self.shape = config, shape
        style, channels = noise_width + condition.vector, shape[0] + config.features
        self.painter = Painter(
            config.painter, config.blocks, inputs=channels, style=style, channels=shape[0]
        )
        rows, columns = (-(-side // self.painter.rate) for side in shape[1:])
        self.grid = rows, columns
        if len(config.widths) > 2 and max(self.grid) <= 2 ** (len(config.widths) - 1):
            raise UserError(
                f"model.network.widths has {len(config.widths)} levels, too many for a sketch of "
                f"{rows}x{columns} cells. Give fewer; or, for the levels of a generator that draws "
                "whole pictures, add model.network.type=thin."
            )
        self.composer = Composer(
            config.widths, config.blocks, style=style, channels=channels, grid=self.grid
        )
        self.mixture = None
        if config.described:
            self.mixture = Mixture(config.described, config.centres, condition.vector)
        count = SEEDS * (rows + 2) * (columns + 2)
        self.register_buffer("seeding", torch.randn(noise_width, count) / noise_width**0.5)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, noise: Tensor, condition: Condition) -> Tensor:
        style = self.shaped(noise, condition)
        if condition.vector is not None:
            style = as_style(style, Condition(self.config.emphasis * condition.vector))
        seeds = (noise @ self.seeding).unflatten(1, (SEEDS, self.grid[0] + 2, self.grid[1] + 2))
        images = self.painter(with_margin(self.composer(style)), style, seeds.to(noise.dtype))
        return images[:, :, : self.shape[1], : self.shape[2]]

    def shaped(self, noise: Tensor, condition: Condition) -> Tensor:
        """Noise (B, D), with its first numbers distributed as the descriptions of real pictures."""
        return noise if self.mixture is None else self.mixture(noise, condition)


def as_style(noise: Tensor, condition: Condition) -> Tensor:
    return noise if condition.vector is None else torch.cat([noise, condition.vector], 1)
