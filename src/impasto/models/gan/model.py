"""A trained generator."""

import math
from typing import Annotated

import torch
from pydantic import PositiveInt
from torch import Tensor

from impasto.conditioners.classes import ClassConditioner, check_class_settings
from impasto.core.errors import UserError
from impasto.core.model import Label, Model
from impasto.core.seeds import Noise
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.specs import DataSpec


class Classes(Settings):
    width: PositiveInt = 32
    """Width of each class's vector, in the generator and in the discriminator."""


class Gan(Model):
    class Config(Settings):
        network: Annotated[Choice, one_of("generator")] = default("residual")
        """residual, or your own class."""
        noise_width: PositiveInt = 64
        """Width of the noise vector."""
        classes: Classes | None = None
        """Only with condition=class."""

    config: Config

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        check_class_settings(spec, config.classes, "model.classes")
        # Faint at first: a generator that leans on the class learns one picture for each.
        self.conditioner = ClassConditioner(
            len(spec.classes), config.classes.width if config.classes else 0, spread=0.2
        )
        self.network = config.network.build(
            noise_width=config.noise_width, shape=spec.shape, condition=self.conditioner.spec
        )

    def forward(self, noise: Tensor, labels: Tensor | None) -> Tensor:
        """(B, noise_width) and (B,) -> (B, C, H, W) in [-1, 1]."""
        return self.network(noise, self.conditioner(labels))

    def sample(
        self, n: int = 16, *, label: Label = None, seed: int = 0, truncation: float | None = None
    ) -> Tensor:
        """`n` images, (n, C, H, W) in [0, 1].

        `truncation` keeps the noise within that many standard deviations (Brock et al. 2019):
        smaller gives more typical and less varied images.
        """
        if truncation is not None and not truncation >= 0:
            raise UserError(f"A truncation of {truncation} is not possible. Try 0.5 to 2.")

        def draw(noise: Noise, labels: Tensor | None) -> Tensor:
            z = noise.normal(self.config.noise_width)
            return self(z if truncation is None else truncate(z, truncation), labels)

        return self.generate(n, label, seed, draw)


def truncate(normal: Tensor, limit: float) -> Tensor:
    """Standard normal numbers, each moved to the same quantile of the truncated distribution.

    Unlike redrawing, this keeps a seed's picture recognisable at every limit.
    """
    inside = math.erf(limit / math.sqrt(2))
    quantile = (inside * torch.erf(normal / math.sqrt(2))).clamp(-1 + 1e-7, 1 - 1e-7)
    return math.sqrt(2) * torch.erfinv(quantile)
