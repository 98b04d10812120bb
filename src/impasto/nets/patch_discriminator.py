"""The PatchGAN discriminator (Isola et al. 2017)."""

from itertools import pairwise
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.settings import Settings


class PatchDiscriminator(nn.Module):
    """Images (B, C, H, W) -> a score for each of many overlapping patches, (B, h, w).

    With three layers a patch is 70 pixels wide. A grid condition joins the channels.
    """

    class Config(Settings):
        width: PositiveInt = 64
        """Channels of the first layer. They double with each, up to eight times as many."""
        layers: PositiveInt = 3
        """Layers that halve the grid."""
        norm: Literal["batch", "instance", "none"] = "instance"
        """Normalisation in all layers but the first and the last."""

    def __init__(
        self, config: Config, *, shape: tuple[int, int, int], condition: ConditionSpec
    ) -> None:
        super().__init__()
        condition.require("grid", network="The patch discriminator")
        if min(shape[1:]) < (least := 3 * 2**config.layers):
            raise UserError(
                f"A patch discriminator with layers={config.layers} needs images of {least} pixels "
                f"or more, but gets {shape[1]}x{shape[2]}. Use fewer layers, or larger images."
            )
        widths = [config.width * min(8, 2**layer) for layer in range(config.layers + 1)]
        layers: list[nn.Module] = []
        for layer, (inputs, width) in enumerate(pairwise([shape[0] + condition.grid, *widths])):
            norm = config.norm if layer else "none"
            stride = 2 if layer < config.layers else 1
            layers.append(nn.Conv2d(inputs, width, 4, stride, 1, bias=norm == "none"))
            if norm == "batch":
                layers.append(nn.BatchNorm2d(width))
            elif norm == "instance":
                layers.append(nn.GroupNorm(width, width, affine=False))  # the same, and faster
            layers.append(nn.LeakyReLU(0.2))
        self.body = nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4, 1, 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, condition: Condition) -> Tensor:
        x = images if condition.grid is None else torch.cat([condition.grid, images], 1)
        return self.body(x)[:, 0]
