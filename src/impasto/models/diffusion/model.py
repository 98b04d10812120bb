"""A diffusion model of our own training: its network, its noise and its condition."""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from impasto.core.condition import Condition
from impasto.core.model import Conditioning
from impasto.core.nested import count_rows
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.specs import DataSpec
from impasto.inference.codec import attach_codec
from impasto.inference.denoising_model import DenoisingModel, Sampling
from impasto.models.diffusion import DiffusionFamily
from impasto.models.diffusion.augmentation import LABELS
from impasto.nn.conditioners import Guided, build_conditioner, guidance_scale
from impasto.nn.samplers import guided


class Guide(Settings):
    """A weaker denoiser, which sampling steers away from (autoguidance; Karras et al. 2024).

    It makes the model's own errors, only more so. Steering away from it therefore sharpens shapes
    without the loss of variety that guidance towards a class has, and it needs no classes.
    """

    network: Annotated[Choice, one_of("denoiser")] = default("unet")
    """A narrower one of the model's own kind. It learns from a quarter of each batch."""
    strength: Annotated[float, Field(ge=1, le=10)] = 2.0
    """1 is none."""


class Diffusion(DenoisingModel):
    class Config(Settings):
        network: Annotated[Choice, one_of("denoiser")] = default("unet")
        """unet, or your own class."""
        process: Annotated[Choice, one_of("process")] = default("flow")
        """flow or ddpm."""
        conditioner: Guided | None = None
        """Only with classes or captions."""
        augmentation: Annotated[float, Field(ge=0, lt=1)] = 0.0
        """Share of training pictures that are mirrored, turned, shifted and zoomed. The network is
        told how, so its samples are not."""
        guide: Guide | None = None
        sampling: Sampling = default({})

    family = DiffusionFamily()
    config: Config

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.process = config.process.build()
        self.conditioner = build_conditioner(spec, config.conditioner)
        self.codec = attach_codec(self)
        condition = self.conditioner.spec
        if config.augmentation:
            condition = replace(condition, vector=condition.vector + LABELS)
        self.network = config.network.build(channels=self.shape[0], condition=condition)
        self.guide = None
        if config.guide:
            self.guide = config.guide.network.build(channels=self.shape[0], condition=condition)
        # Defaults that cannot work should fail now, not after the training.
        self.levels()
        self.guidance_scale(None)

    def predict(self, noisy: Tensor, time: Tensor, condition: Condition) -> Tensor:
        condition = self.with_changes(condition, time)
        output = self.network(noisy, time, condition)
        if self.guide is None or self.config.guide is None:
            return output
        return guided(output, self.guide(noisy, time, condition), self.config.guide.strength)

    def with_changes(
        self, condition: Condition, time: Tensor, changes: Tensor | None = None
    ) -> Condition:
        """Add an augmentation's labels to a condition, if the network takes them. None is zeros."""
        if not self.config.augmentation:
            return condition
        changes = time.new_zeros(time.shape[0], LABELS) if changes is None else changes
        parts = [part for part in (condition.vector, changes) if part is not None]
        return replace(condition, vector=torch.cat(parts, 1))

    def condition(self, request: Conditioning) -> Condition:
        return self.conditioner(request)

    def no_condition(self, request: Conditioning) -> Condition:
        withheld = torch.ones(count_rows(request), dtype=torch.bool, device=self.device)
        return self.conditioner(request, withheld)

    def guidance_scale(self, guidance: float | None) -> float:
        return guidance_scale(self.config.conditioner, guidance)

    @property
    def draws_unconditionally(self) -> bool:
        return bool(self.config.conditioner and self.config.conditioner.dropout)
