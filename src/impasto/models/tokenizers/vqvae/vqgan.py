"""Training a VQGAN (Esser, Rombach and Ommer 2021): VQ-VAE-2 with an adversarial loss."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from impasto.core import health
from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.recipe import Batch, Loss, Phase, Row, Step
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.specs import DataSpec
from impasto.models.tokenizers.vqvae import sizing
from impasto.models.tokenizers.vqvae.recipe import VqvaeRecipe
from impasto.nn.adaptive_weight import LossWithGradient
from impasto.nn.adversarial import OBJECTIVES
from impasto.nn.augment import random_crop
from impasto.nn.perceptual import PerceptualDistance
from impasto.nn.spectral import refresh_spectral_norms


class Adversarial(Settings):
    start: NonNegativeInt | Literal["auto"] = "auto"
    """The step at which the discriminator joins. auto is after a third of the run."""
    ramp_steps: PositiveInt | Literal["auto"] = "auto"
    """Steps from `start` over which the weight rises from nothing. auto is 5% of the run."""
    weight: PositiveFloat = 0.5
    """Weight of the adversarial term."""
    adaptive: bool = True
    """Scale it first, so that it pulls on each image as hard as the other terms together."""
    loss: Literal["hingegan", "sgan"] = "hingegan"
    """The hinge loss, or the non-saturating logistic loss."""


class Perceptual(Settings):
    backbone: str | None = None
    """A vision model's name on the Hugging Face hub, such as microsoft/resnet-50, or its folder."""
    weight: PositiveFloat = 1.0
    """Weight of the distance between the backbone's features."""


class VqganRecipe(VqvaeRecipe):
    """VQ-VAE-2 with a patch discriminator: sharper textures, at a slightly lower PSNR."""

    class Config(VqvaeRecipe.Config):
        discriminator: Annotated[Choice, one_of("discriminator")] = default("patch")
        """patch, projection, or your own class."""
        adversarial: Adversarial = default({})
        perceptual: Perceptual = default({})

    adjustable = (*VqvaeRecipe.adjustable, "adversarial", "perceptual")
    config: Config
    defaults = staticmethod(sizing.adversarial_defaults)

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.objective = OBJECTIVES[config.adversarial.loss]
        height, width = (min(side, config.crop or side) for side in spec.shape[1:])
        self.discriminator = config.discriminator.build(
            shape=(spec.channels, height, width), condition=ConditionSpec()
        )
        backbone = config.perceptual.backbone
        self.perceptual = None if backbone is None else PerceptualDistance(backbone)
        if backbone is None and config.perceptual.weight != 1:
            raise UserError(
                "perceptual.weight does nothing without a perceptual.backbone. Name one."
            )

    def planned(self, steps: int) -> None:
        start, ramp = self.config.adversarial.start, self.config.adversarial.ramp_steps
        self._start = max(1, steps // 3) if start == "auto" else start
        self._ramp = max(1, steps // 20) if ramp == "auto" else ramp

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {"main": [self.model], "discriminator": [self.discriminator]}

    def phases(self) -> Sequence[Phase]:
        return [
            Phase("main", self._loss, updates="main"),
            Phase("discriminator", self._discriminator_loss, "discriminator", start=self._start),
        ]

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        risen = min(1.0, max(0, step + 1 - self._start) / self._ramp)
        return {"adversarial_weight": self.config.adversarial.weight * risen}

    def _loss(self, batch: Batch, step: Step) -> Loss:
        pixels = self.model.pixels
        images = random_crop(batch["image"], self.config.crop, step.noise)
        output, terms = self.autoencode(images, step)
        target = pixels.inward(images)
        step.keep("real", target)
        step.keep("fake", output)

        reconstruction = {"error": LossWithGradient(lambda x: (x - target).square(), output)}
        if (distance := self.perceptual) is not None:
            weight = self.config.perceptual.weight
            reconstruction["perceptual"] = LossWithGradient(
                lambda x: distance(pixels.outward(x), images), output, weight
            )
        terms |= {name: loss.term() for name, loss in reconstruction.items()}
        if not (weight := step.values["adversarial_weight"]):
            return Loss(terms)
        per_score = self.objective.generator
        adversarial = LossWithGradient(lambda x: per_score(self._score(x)), output, weight)
        if not self.config.adversarial.adaptive:
            return Loss(terms | {"adversarial": adversarial.term()})
        scale = adversarial.scale_to_match(reconstruction.values())
        terms["adversarial"] = adversarial.term(scale)
        return Loss(terms, {"adaptive_weight": scale.mean()})

    def _discriminator_loss(self, batch: Batch, step: Step) -> Loss:
        real, fake = (self._score(step.kept(name)) for name in ("real", "fake"))
        metrics = {"real_score": real.mean(), "fake_score": fake.mean()}
        return Loss(self.objective.discriminator_terms(real, fake), metrics)

    def _score(self, images: Tensor) -> Tensor:
        return self.discriminator(images, Condition()).float()

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        """The error is meant to rise as the textures sharpen, so it tells of no overfitting."""
        return health.won_discriminator(rows)

    def after_update(self, group: str, *, applied: bool) -> None:
        super().after_update(group, applied=applied)
        if applied and group == "discriminator":
            refresh_spectral_norms(self.discriminator)
