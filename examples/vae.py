"""A recipe of one's own: a variational autoencoder (Kingma and Welling 2014).

impasto train examples/vae.py:VaeRecipe photos/ --out runs/vae train.minutes=1
impasto sample runs/vae --out samples/vae --trust-code
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from impasto import Budget, DataSpec, Loss, Model, Phase, Recipe, Settings, Sheet, Step


def mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, outputs))


class Vae(Model):
    """What is exported: only the decoder, since sampling needs nothing else."""

    class Config(Settings):
        width: PositiveInt = 256
        """Width of the hidden layers."""
        latent_width: PositiveInt = 16
        """Width of the code."""

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.decoder = mlp(config.latent_width, config.width, math.prod(spec.shape))

    def forward(self, code: Tensor) -> Tensor:
        return self.decoder(code).unflatten(1, self.spec.shape)

    def sample(self, n: int = 16, *, seed: int = 0) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        code = torch.randn(n, self.config.latent_width, generator=generator).to(self.device)
        return (self(code).detach().cpu().clamp(-1, 1) + 1) / 2


class VaeRecipe(Recipe):
    """A variational autoencoder whose KL term is phased in."""

    class Config(Settings):
        model: Vae.Config = Vae.Config()
        kl_weight: NonNegativeFloat = 0.3
        """The final weight of the KL term."""

    score = "error"

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.model = Vae(config.model, spec)
        self.encoder = mlp(math.prod(spec.shape), config.model.width, 2 * config.model.latent_width)

    @classmethod
    def defaults(
        cls, spec: DataSpec, budget: Budget, overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {"train.batch_size": 64, "optimizers.main.schedule": "cosine"}

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {"main": [self.model, self.encoder]}

    def phases(self) -> Sequence[Phase]:
        return [Phase("main", self.loss, updates="main")]

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        return {"kl_weight": self.config.kl_weight * min(1.0, (step + 1) / 200)}

    def loss(self, batch: Mapping[str, Tensor], step: Step) -> Loss:
        images = batch["image"]
        mean, log_variance = self.encoder(images.flatten(1)).float().chunk(2, dim=1)
        code = mean + (log_variance / 2).exp() * step.noise.normal(mean.shape[1])
        error = (self.model(code) - images).square().mean()
        kl = (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2
        return Loss({"error": error, "kl": step.values["kl_weight"] * kl / images[0].numel()})

    def validate(self, batch: Mapping[str, Tensor], step: Step) -> Mapping[str, Tensor]:
        return self.loss(batch, step).terms

    def preview(self, batch: Mapping[str, Tensor], step: Step) -> Mapping[str, Sheet]:
        return {"samples": Sheet(self.model.stretched().sample(16))}
