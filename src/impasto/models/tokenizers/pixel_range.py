"""The range of values in which an autoencoder works."""

from typing import Literal

import torch
from torch import Tensor, nn

Range = Literal["standard", "signed", "unit"]


class PixelRange(nn.Module):
    """Normalises images from [-1, 1] to a network's own range, and back.

    `signed` is [-1, 1], `unit` is [0, 1], and `standard` has the training data's mean and spread
    taken out. All channels share the spread, so a squared error keeps its meaning.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, kind: Range, channels: int) -> None:
        super().__init__()
        mean, spread = {"standard": (0.0, 0.0), "signed": (0.0, 1.0), "unit": (-1.0, 2.0)}[kind]
        self.register_buffer("mean", torch.full((channels, 1, 1), mean))
        self.register_buffer("spread", torch.tensor(spread))

    def start(self, images: Tensor) -> None:
        """Measure `standard`, unless that has been done."""
        if not self.spread:
            self.mean.copy_(images.mean((0, 2, 3))[:, None, None])
            self.spread.copy_((images - self.mean).square().mean().sqrt().clamp(min=0.05))

    def inward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.spread

    def outward(self, output: Tensor) -> Tensor:
        return output * self.spread + self.mean
