"""The PatchGAN discriminator (Isola et al. 2017)."""

from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.settings import Settings
from impasto.nn.blocks import Blur, Shape
from impasto.nn.limits import Halvings, Width
from impasto.nn.norms import named_norm


class PatchDiscriminator(nn.Module):
    """Scores each of many overlapping patches: images (B, C, H, W) -> (B, h, w).

    With three layers a patch is 70 pixels wide. A grid condition joins the channels.
    """

    class Config(Settings):
        width: Width = 64
        """Channels of the first layer. They double with each, up to eight times as many."""
        layers: Halvings = 3
        """Layers that halve the grid."""
        norm: Literal["batch", "instance", "none"] = "instance"
        """Normalisation in all layers but the first and the last."""
        antialias: bool = False
        """Halve by a blur in place of a stride, at four times the cost."""

    def __init__(self, config: Config, *, shape: Shape, condition: ConditionSpec) -> None:
        super().__init__()
        condition.require("grid", network="The patch discriminator")
        require_side(shape, 3 * 2**config.layers, f"layers={config.layers}")
        widths = [config.width * min(8, 2**layer) for layer in range(config.layers + 1)]
        layers: list[nn.Module] = []
        for layer, (inputs, width) in enumerate(pairwise([shape[0] + condition.grid, *widths])):
            norm = config.norm if layer else "none"
            halves = layer < config.layers
            stride = 2 if halves and not config.antialias else 1
            layers.append(nn.Conv2d(inputs, width, 4, stride, 1, bias=norm == "none"))
            if norm != "none":
                layers.append(named_norm(norm, width))
            layers.append(nn.LeakyReLU(0.2))
            if halves and config.antialias:
                layers.append(Blur(width))
        self.body = nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4, 1, 1))
        if config.norm != "instance":  # whose channels-last kernel is slow
            self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, condition: Condition) -> Tensor:
        x = images if condition.grid is None else torch.cat([condition.grid, images], 1)
        return self.body(x)[:, 0]


def require_side(shape: Shape, least: int, sizes: str) -> None:
    if min(shape[1:]) < least:
        raise UserError(
            f"A patch discriminator with {sizes} needs images of {least} pixels or more, but "
            f"gets {shape[1]}x{shape[2]}. Use fewer layers, or larger images."
        )
