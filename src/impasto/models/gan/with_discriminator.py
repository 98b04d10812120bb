"""A GAN against a discriminator from scratch, with its gradient penalties."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from impasto.core.batch_norm import batch_norms
from impasto.core.errors import UserError
from impasto.core.nested import map_tensors
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe_monitoring import Row
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.models.gan.method import Method, Terms
from impasto.models.gan.model import Gan
from impasto.nn.adversarial import OBJECTIVES, LossName, gradient_penalty, r1_penalty
from impasto.nn.adversary.from_scratch import FromScratch
from impasto.nn.augment import Augmentation
from impasto.nn.conditioners import Conditioner
from impasto.sizing.critic import refuse_beside_a_critic

PENALISED_LOSSES = ("r1sgan", "wgangp")
"""These bring a penalty of their own."""


class R1(Settings):
    weight: NonNegativeFloat = 1.0
    """Gamma, in gamma / 2 times the squared gradient at real images. 0 switches it off."""
    every: PositiveInt = 16
    """Steps between two penalties, each weighted by as many (Karras et al. 2020)."""


class Penalty(Settings):
    weight: PositiveFloat = 10.0
    """Weight of the penalty that belongs to loss=r1sgan or loss=wgangp."""
    every: PositiveInt = 1
    """Steps between two penalties, each weighted by as many."""


class DiscriminatorSettings(Settings):
    """The settings of the recipe that only a GAN without a critic has."""

    discriminator: Annotated[Choice, one_of("discriminator")] | None = default("projection")
    """projection, biggan_deep, or your own class. null with a critic."""
    loss: LossName = "sgan"
    """sgan, r1sgan, hingegan, wgan, wgangp, lsgan, rasgan, ralsgan or rahingegan."""
    mismatch: NonNegativeFloat = 0.0
    """Weight of a term that calls a real image fake under another's caption or class."""
    d_steps: PositiveInt = 1
    """Discriminator updates per generator update. Each is one step of the run."""
    reuse_fakes: bool = True
    """The discriminator learns from the images of the generator's update: one pass fewer."""
    r1: R1 = default({})
    penalty: Penalty = default({})


def refuse_discriminator_settings(settings: DiscriminatorSettings) -> None:
    """Refuse those that a run with a critic has changed, as they would do nothing."""
    refuse_beside_a_critic(
        {
            "discriminator": settings.discriminator is not None,
            "loss": settings.loss != "hingegan",
            "mismatch": settings.mismatch > 0,
            "d_steps": settings.d_steps > 1,
            "reuse_fakes": not settings.reuse_fakes,
            "r1": settings.r1 != R1(weight=0),
            "penalty": settings.penalty != Penalty(),
        }
    )


class WithDiscriminator(Method):
    """The method for thumbnails, and for `critic=null`."""

    steadying_setting = "r1.weight"

    def __init__(
        self,
        model: Gan,
        conditioner: Conditioner,
        discriminator: nn.Module,
        settings: DiscriminatorSettings,
        augmentations: Sequence[Augmentation],
    ) -> None:
        self.objective = OBJECTIVES[settings.loss]
        adversary = FromScratch(discriminator, self.objective, augmentations=augmentations)
        super().__init__(model, conditioner, adversary)
        self.settings = settings
        self.penalties: dict[str, R1 | Penalty] = {}
        if settings.r1.weight:
            self.penalties["r1"] = settings.r1
        if settings.loss in PENALISED_LOSSES:
            self.penalties[settings.loss] = settings.penalty
        self._check()

    def _check(self) -> None:
        settings = self.settings
        if self.penalties and batch_norms(self.adversary.trained):
            raise UserError(
                "A penalty is on each image's own gradient, but this discriminator's batch norm "
                "mixes the images. Use another norm in it, or r1.weight=0 and a loss without one."
            )
        if settings.loss not in PENALISED_LOSSES and settings.penalty != Penalty():
            raise UserError(
                f"penalty does nothing with loss={settings.loss}. Use r1sgan or wgangp."
            )
        if settings.mismatch and self.model.spec.condition == "none":
            raise UserError("mismatch needs captions or classes to mix up. Leave it out.")

    def generator_terms(self, batch: Batch, step: Step) -> Terms:
        fakes = self.model.draw(step.noise, self.conditioner.read(batch))
        if self.settings.reuse_fakes:
            step.keep("fake", fakes)
        condition = self.conditioner.of(batch)
        terms = self.adversary.generator_terms(batch["image"], fakes, condition, step)
        return Terms(terms, lambda: fakes)

    def discriminator_loss(self, batch: Batch, step: Step) -> Loss:
        fakes = self.fakes(batch, step)
        loss = self.adversary.loss(batch["image"], fakes, self.conditioner.of(batch), step)
        terms = dict(loss.terms)
        if self.settings.mismatch:
            mismatch = self._mismatch(batch, step, loss.metrics["real_score"])
            terms["mismatch"] = self.settings.mismatch * mismatch
        for name, penalty in self.penalties.items():
            if penalty.every == 1:
                terms |= self._penalty(name, batch, step).terms
        return Loss(terms, loss.metrics)

    def extra_phases(self) -> Sequence[Phase]:
        """A lazy penalty is an update of its own. One that is always due is part of the loss."""
        phases = []
        for name, penalty in self.penalties.items():
            if penalty.every > 1:
                loss = partial(self._penalty, name)
                phases.append(Phase(f"{name}_penalty", loss, "discriminator", every=penalty.every))
        return phases

    def real_scores(self, batch: Batch, step: Step) -> Tensor:
        return self.adversary.scores(batch["image"], self.conditioner.of(batch), step)

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        if self.settings.loss in ("wgan", "wgangp"):  # whose loss has no floor to reach
            return {}
        return super().diagnose(rows)

    def _mismatch(self, batch: Batch, step: Step, real_score: Tensor) -> Tensor:
        """The matching-aware loss (Reed et al. 2016): real images under another's condition.

        Neighbours swap, so that dividing the batch changes no pair.
        """
        images = batch["image"]
        if len(images) == 1:
            raise UserError("mismatch needs two images in each micro-batch. Or set mismatch=0.")
        # Made on the device: a list of indices is copied there, and the step waits for the copy.
        partners = (torch.arange(len(images), device=images.device) ^ 1).clamp(max=len(images) - 1)
        keys = batch["text"]["sentence"] if self.model.spec.text else batch["label"][:, None]
        differs = (keys != keys[partners]).any(1)
        swapped = map_tensors(lambda rows: rows[partners], self.conditioner.read(batch))
        scores = self.adversary.scores(images, self.conditioner(swapped), step)
        if self.objective.is_relativistic:
            scores = scores - real_score
        return (self.objective.fake(scores) * differs).mean()

    def _penalty(self, name: str, batch: Batch, step: Step) -> Loss:
        def score(images: Tensor) -> Tensor:
            return self.adversary.scores(images, self.conditioner.of(batch), step)

        real = batch["image"]
        if name == "wgangp":
            value = gradient_penalty(score, real, self.fakes(batch, step), step.noise.uniform())
        elif name == "r1sgan":  # its weight is on the whole squared norm, and R1's on half of it
            value = 2 * r1_penalty(score, real)
        else:
            value = r1_penalty(score, real)
        penalty = self.penalties[name]
        return Loss({name: penalty.weight * penalty.every * value})
