"""The discriminator of sketches."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize

from impasto.core.condition import Condition
from impasto.core.seeds import Noise
from impasto.nn.adaptive_weight import LossWithGradient
from impasto.nn.adversarial import OBJECTIVES
from impasto.nn.augment import random_crop
from impasto.nn.blocks import zero_
from impasto.nn.convolutions import conv3

_MOST_NOISE = 0.4


class Judge(nn.Module):
    """Scores sketches on each of a few grids, down to about 4 cells a side.

    It starts from nothing, but its input is pretrained features already. The critic sees windows,
    so this is what asks for one whole flower rather than for petals everywhere.
    """

    def __init__(
        self, channels: int, side: float, *, width: int, vector: int, sentence: int = 0
    ) -> None:
        """With the width of a `sentence`, it also learns to guess a sketch's caption."""
        super().__init__()
        self.stem = conv3(channels, width)
        halvings = max(1, round(math.log2(side / 4)))
        self.levels = nn.ModuleList(
            _Level(width * (2 + n) // 2, width * (3 + n) // 2, vector) for n in range(halvings)
        )
        self.caption = nn.Linear(width * (2 + halvings) // 2, sentence) if sentence else None
        if self.caption is not None:
            zero_(self.caption)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, sketches: Tensor, condition: Condition) -> list[Tensor]:
        """A map of scores (B, h, w) for each grid."""
        x = leaky_relu(self.stem(sketches), 0.2)
        maps = []
        for level in self.levels:
            x, scores = level(x, condition)
            maps.append(scores)
        return maps

    def misreading(self, sketches: Tensor, sentences: Tensor) -> Tensor:
        """The squared error (B,) of its guess at the sketches' sentences, as a share of theirs."""
        assert self.caption is not None
        x = leaky_relu(self.stem(sketches), 0.2)
        for level in self.levels:
            x, _ = level(x, Condition())
        guess = self.caption(x.mean((2, 3))).float() / len(sentences.T) ** 0.5
        return (guess - normalize(sentences.float())).square().sum(1)

    def matching_term(self, fake: Tensor, sentences: Tensor) -> Tensor:
        """The composer's loss for a sketch that reads as another caption, with an even pull."""
        return LossWithGradient(partial(self.misreading, sentences=sentences), fake).evened()

    def adversarial_term(self, fake: Tensor, condition: Condition) -> Tensor:
        """The composer's loss, which pulls on a sketch as hard as a mean absolute error does."""

        def score(sketches: Tensor) -> Tensor:
            return torch.stack([each.mean((1, 2)) for each in self(sketches, condition)]).mean(0)

        return -LossWithGradient(score, fake).evened()

    def loss(self, real: Tensor, fake: Tensor, condition: Condition) -> Tensor:
        """Its own hinge loss."""
        twice = Condition(None if condition.vector is None else condition.vector.repeat(2, 1))
        hinge = OBJECTIVES["hingegan"]
        halves = (scores.chunk(2) for scores in self(torch.cat([real, fake]), twice))
        return torch.stack([(hinge.real(r) + hinge.fake(f)).mean() for r, f in halves]).mean()


def disguised(sketches: Tensor, noise: Noise) -> Tensor:
    """Shifted and noisy sketches, so that the judge cannot learn the real ones by heart."""
    side = max(sketches.shape[2:])
    shifted = random_crop(sketches, side - side // 8, noise)
    return shifted + _MOST_NOISE * noise.uniform(1, 1, 1) * noise.normal(*shifted.shape[1:])


class _Level(nn.Module):
    def __init__(self, in_width: int, width: int, vector: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_width, width, 3, 2, 1)
        self.direction = nn.Parameter(0.15 * torch.randn(width))
        self.projection = nn.Linear(vector, width, bias=False) if vector else None
        if self.projection is not None:
            nn.init.normal_(self.projection.weight, std=0.06 / vector**0.5)

    def forward(self, x: Tensor, condition: Condition) -> tuple[Tensor, Tensor]:
        x = leaky_relu(self.conv(x), 0.2)
        direction = self.direction[None]
        if self.projection is not None and condition.vector is not None:
            direction = direction + self.projection(condition.vector)
        return x, (x.float() * direction[:, :, None, None]).sum(1)
