"""Training a continuous autoencoder, after the first stage of Rombach et al. 2022."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from impasto.core.choices import Overrides
from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Row, Sheet
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget, DataSpec
from impasto.evaluation import health
from impasto.models.tokenizers import sizing
from impasto.models.tokenizers.continuous.model import ContinuousAutoencoder
from impasto.models.tokenizers.criticism import (
    critic_for,
    keep_reconstructions,
    loss_on_reconstructions,
)
from impasto.models.tokenizers.recipe import COLUMNS, pooled_fidelity
from impasto.nn.adversary.contract import Adversary
from impasto.nn.adversary.pretrained import Pretrained
from impasto.nn.augment import Jitter, random_crop
from impasto.nn.critic import Critic
from impasto.nn.sketcher import Sketcher
from impasto.sizing.critic import PHOTO_SIDES


class Weights(Settings):
    error: PositiveFloat = 3.0
    """Weight of the mean absolute error: of the pixels, or with a sketch of each cell's colour."""
    perceptual: NonNegativeFloat = 1.0
    """Weight of the distance between the critic's features."""
    adversarial: PositiveFloat = 1.0
    """Weight of each of the critic's heads."""


class AutoencoderRecipe(Recipe):
    """A continuous autoencoder for latent diffusion, with perceptual and adversarial terms."""

    class Config(Settings):
        model: ContinuousAutoencoder.Config = default({})
        critic: Critic.Config | None = None
        """The pretrained network behind both terms. With null, the error is all the loss."""
        weights: Weights = default({})
        latent_noise: NonNegativeFloat = 0.3
        """The most noise on the latents in training: the decoder learns to forgive errors."""
        jitter: Annotated[float, Field(ge=0, le=3)] = 1.0
        """Strength of the random shifts, mirrors and tints of the training pictures."""
        crop: Annotated[int, Field(ge=4)] | None = None
        """Train on random squares of this side: cheaper steps, and more variety."""

    adjustable = ("weights", "latent_noise", "jitter", "critic.backbone", "critic.jitter")
    condition = "none"
    model: ContinuousAutoencoder
    switch = "critic"
    is_replayable = True

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.autoencoder(spec, budget, sizing.AutoencoderChoices.of(overrides)).tree()

    @classmethod
    def largest_side(cls, budget: Budget, overrides: Overrides) -> int | None:
        return PHOTO_SIDES.at(budget)

    @classmethod
    def inherited(cls, settings: Overrides, spec: DataSpec) -> Tree:
        """A model that says nothing of a sketch has free latents."""
        return {**settings, "model": {"sketch": False, **settings["model"]}}

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.model = ContinuousAutoencoder(config.model, spec)
        self.adversary: Adversary | None = None
        if config.critic is not None:
            self.critic = critic_for(config.critic, spec, config.crop)
            weights = config.weights
            self.adversary = Pretrained(
                self.critic, weight=weights.adversarial, perceptual=weights.perceptual
            )
            if config.model.sketch:
                features = config.model.latent_width - spec.channels
                widths = self.critic.pyramid.widths
                self.sketcher = Sketcher(widths, features=features, rate=config.model.rate)
        elif config.model.sketch:
            raise UserError("model.sketch needs a critic. Leave it out, or add critic.stages=3.")
        elif config.weights != Weights(error=config.weights.error):
            raise UserError(
                "weights.perceptual and weights.adversarial need a critic. Leave them out, or add "
                "critic.stages=3."
            )

    def survey(self, batches: Iterable[Batch]) -> None:
        if self.adversary:
            self.adversary.survey(batch["image"] for batch in batches)
        if self.config.model.sketch:
            self.sketcher.measure(self.critic.pyramid, (batch["image"] for batch in batches))

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        if self.adversary:
            return {"main": [self.model], "discriminator": [self.adversary.trained]}
        return {"main": [self.model]}

    def phases(self) -> Sequence[Phase]:
        phases = [Phase("main", self._loss, "main")]
        if self.adversary:
            loss = partial(loss_on_reconstructions, self.adversary)
            phases.append(Phase("discriminator", loss, "discriminator"))
        return phases

    def _loss(self, batch: Batch, step: Step) -> Loss:
        config, weights = self.config, self.config.weights
        images = random_crop(batch["image"], config.crop, step.noise)
        images = Jitter(step.noise, config.jitter, sharp=True)(images).clamp(-1, 1)
        latents = self.model.to_latents(self.model.padded(images))
        terms = {}
        if config.model.sketch:  # the encoder only imitates, so the latents get no other detail
            terms["sketch"] = self._sketch_error(latents, images)
            latents = latents.detach()
        level = config.latent_noise * step.noise.uniform(1, 1, 1)
        output = self._decoded(latents + level * step.noise.normal(*latents.shape[1:]), images)
        error = output - images
        if config.model.sketch:  # which does not tell single pixels: their error would ask for blur
            error = avg_pool2d(error, config.model.rate, ceil_mode=True)
        terms["error"] = weights.error * error.abs().mean()
        if self.adversary:
            keep_reconstructions(images, output, step)
            terms |= self.adversary.generator_terms(images, output, Condition(), step)
        return Loss(terms)

    def _sketch_error(self, latents: Tensor, images: Tensor) -> Tensor:
        """The squared error, but for the rim of a crop, where the backbone sees its own padding."""
        errors = (latents - self.sketcher(self.critic.pyramid, images)[0]).square()
        return (errors[:, :, 1:-1, 1:-1] if min(errors.shape[2:]) > 4 else errors).mean()

    def _decoded(self, latents: Tensor, like: Tensor) -> Tensor:
        return self.model.from_latents(latents)[:, :, : like.shape[2], : like.shape[3]]

    def _restored(self, images: Tensor) -> Tensor:
        latents = self.model.to_latents(self.model.padded(images))
        return self._decoded(latents, images).clamp(-1, 1)

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        """The error is no `score`: it is meant to rise a little as the textures sharpen."""
        return {"mse": ((self._restored(batch["image"]) - batch["image"]) / 2).square().mean()}

    def summarize(self, means: Mapping[str, Any]) -> Mapping[str, float]:
        return pooled_fidelity(means)

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        return health.won_discriminator(rows)

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        images = batch["image"][:COLUMNS]
        pictures = (torch.cat([images, self._restored(images)]) + 1) / 2
        return {"reconstructions": Sheet(pictures, len(images), ["original", "restored"])}
