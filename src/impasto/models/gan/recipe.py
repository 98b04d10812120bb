"""Training a GAN: the generator, the discriminator, and its gradient penalties."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from impasto.core.batch_norm import batch_norms
from impasto.core.choices import Overrides
from impasto.core.errors import UserError
from impasto.core.nested import map_tensors
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Row, Sheet
from impasto.core.settings import Choice, Settings, Tree, default, one_of
from impasto.core.specs import Budget, ConditionKind, DataSpec
from impasto.core.text import TextSettings
from impasto.evaluation import health
from impasto.models.gan import sizing
from impasto.models.gan.anchor import Anchor
from impasto.models.gan.model import Gan
from impasto.models.gan.projected import Projected
from impasto.nn.adversarial import OBJECTIVES, LossName, gradient_penalty, r1_penalty
from impasto.nn.adversary.contract import Adversary
from impasto.nn.adversary.from_scratch import FromScratch
from impasto.nn.augment import Augmentation
from impasto.nn.conditioners import build_conditioner
from impasto.nn.critic import Critic
from impasto.nn.initialization import Initialization, initialize
from impasto.nn.spectral import STEPS_TO_SETTLE, refresh_spectral_norms
from impasto.sizing.critic import refuse_beside_a_critic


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


class GanRecipe(Recipe):
    """Images from a generative adversarial network, which samples in a single pass."""

    class Config(Settings):
        condition: ConditionKind = "auto"
        """auto, none, class or text. auto takes captions if there are any, else class folders."""
        text: TextSettings = default({})
        model: Gan.Config = default({})
        critic: Critic.Config | None = None
        """Learn from a frozen pretrained network. null trains a `discriminator` from scratch."""
        anchor: Anchor.Config | None = None
        """With a critic: tie the noise to the training pictures, against mode collapse."""
        discriminator: Annotated[Choice, one_of("discriminator")] | None = default("projection")
        """projection, biggan_deep, or your own class. null with a critic."""
        initialization: Initialization = "default"
        """Both networks' own; orthogonal; normal; or xavier_ or kaiming_, uniform or normal."""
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
        augment: tuple[Augmentation, ...] = ()
        """Any of color, translation and cutout, on all that the discriminator sees."""

    adjustable = (
        *("d_steps", "r1", "penalty", "augment", "mismatch", "reuse_fakes"),
        *("critic.backbone", "critic.jitter", "anchor.*_weight", "anchor.final", "anchor.noise"),
    )
    switch = "critic"
    previews_live = True
    model: Gan

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.gan(spec, budget, sizing.GanChoices.of(overrides)).tree()

    @classmethod
    def largest_side(cls, budget: Budget, overrides: Overrides) -> int | None:
        return sizing.largest_side(budget, sizing.GanChoices.of(overrides))

    @classmethod
    def inherited(cls, settings: Overrides, spec: DataSpec) -> Tree:
        """A generator that was made for a discriminator from scratch goes on against one."""
        if sizing.GanChoices.of(settings).network in ("residual", "biggan_deep"):
            return {**settings, "critic": None}
        return dict(settings)

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.model = Gan(config.model, spec)
        self.conditioner = build_conditioner(spec, config.model.conditioner)
        self._check_adversary()
        self.projected: Projected | None = None
        if config.critic is not None:
            self.projected = Projected(
                config.critic,
                config.anchor,
                spec,
                noise_width=config.model.noise_width,
                condition=self.conditioner.spec,
                augmentations=config.augment,
            )
        elif config.discriminator is not None:
            condition = self.conditioner.spec
            self.discriminator = config.discriminator.build(shape=spec.shape, condition=condition)
        initialize(self.model.network, config.initialization)
        initialize(self.adversary.trained, config.initialization)
        self.penalties: dict[str, R1 | Penalty] = {"r1": config.r1} if config.r1.weight else {}
        if config.loss in ("r1sgan", "wgangp"):
            self.penalties[config.loss] = config.penalty
        self._check(spec)

    @property
    def adversary(self) -> Adversary:
        if self.projected:
            return self.projected.adversary
        objective = OBJECTIVES[self.config.loss]
        return FromScratch(self.discriminator, objective, augmentations=self.config.augment)

    def _check_adversary(self) -> None:
        config = self.config
        if config.critic is None:
            if config.anchor is not None:
                raise UserError("anchor needs a critic. Leave it out, or add critic.stages=3.")
            if config.discriminator is None:
                raise UserError("discriminator=null needs a critic. Add critic.stages=3.")
            return
        is_set = {
            "discriminator": config.discriminator is not None,
            "loss": config.loss != "hingegan",
            "mismatch": config.mismatch > 0,
            "d_steps": config.d_steps > 1,
            "reuse_fakes": not config.reuse_fakes,
            "r1": config.r1.weight > 0,
            "penalty": config.penalty != Penalty(),
        }
        refuse_beside_a_critic(is_set)

    def _check(self, spec: DataSpec) -> None:
        config = self.config
        if self.penalties and batch_norms(self.discriminator):
            raise UserError(
                "A penalty is on each image's own gradient, but this discriminator's batch norm "
                "mixes the images. Use another norm in it, or r1.weight=0 and a loss without one."
            )
        if config.loss not in self.penalties and config.penalty != Penalty():
            raise UserError(f"penalty does nothing with loss={config.loss}. Use r1sgan or wgangp.")
        if config.mismatch and spec.condition == "none":
            raise UserError("mismatch needs captions or classes to mix up. Leave it out.")

    def survey(self, batches: Iterable[Batch]) -> None:
        self.adversary.survey(batch["image"] for batch in batches)
        if self.projected:
            self.projected.survey(batches)

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        return self.projected.scheduled(step, total) if self.projected else {}

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {
            "generator": [self.model.network, self.model.conditioner],
            "discriminator": [self.adversary.trained, self.conditioner],
        }

    def phases(self) -> Sequence[Phase]:
        """The generator goes first, so that its images serve the discriminator at no extra cost.

        A lazy penalty is an update of its own. One that is due at every step is part of the loss.
        """
        phases = [
            Phase("generator", self._generator_loss, "generator", every=self.config.d_steps),
            Phase("discriminator", self._discriminator_loss, "discriminator"),
        ]
        for name, penalty in self.penalties.items():
            if penalty.every > 1:
                loss = partial(self._penalty, name)
                phases.append(Phase(f"{name}_penalty", loss, "discriminator", every=penalty.every))
        return phases

    def _generator_loss(self, batch: Batch, step: Step) -> Loss:
        request = self.conditioner.read(batch)
        condition = self.conditioner(request)
        if self.projected:
            fakes, terms = self.projected.generator_loss(
                batch, condition, step, draw=lambda noise: self.model.draw_from(noise, request)
            )
        else:
            fakes = self.model.draw(step.noise, request)
            terms = self.adversary.generator_terms(batch["image"], fakes, condition, step)
        if self.config.reuse_fakes:
            step.keep("fake", fakes)
        return Loss({**terms, **self.extra_generator_losses(fakes, batch, step)})

    def extra_generator_losses(
        self, fakes: Tensor, batch: Batch, step: Step
    ) -> Mapping[str, Tensor]:
        """A subclass's own terms, by name. `fakes` are (B, C, H, W), like `batch["image"]`."""
        return {}

    def extra_discriminator_losses(
        self, fakes: Tensor, batch: Batch, step: Step
    ) -> Mapping[str, Tensor]:
        """A subclass's own terms for the discriminator's update. `fakes` have no gradient."""
        return {}

    def _discriminator_loss(self, batch: Batch, step: Step) -> Loss:
        fakes, condition = self._fakes(batch, step), self.conditioner(self.conditioner.read(batch))
        if self.projected:
            condition = self.projected.with_kept_description(condition, step)
        loss = self.adversary.loss(batch["image"], fakes, condition, step)
        terms = dict(loss.terms)
        if self.config.mismatch:
            mismatch = self._mismatch(batch, step, loss.metrics["real_score"])
            terms["mismatch"] = self.config.mismatch * mismatch
        for name, penalty in self.penalties.items():
            if penalty.every == 1:
                terms |= self._penalty(name, batch, step).terms
        terms |= self.extra_discriminator_losses(fakes, batch, step)
        return Loss(terms, loss.metrics)

    def _mismatch(self, batch: Batch, step: Step, real_score: Tensor) -> Tensor:
        """The matching-aware loss (Reed et al. 2016): real images under another's condition.

        Neighbours swap, so that dividing the batch changes no pair.
        """
        images, objective = batch["image"], OBJECTIVES[self.config.loss]
        if len(images) == 1:
            raise UserError("mismatch needs two images in each micro-batch. Or set mismatch=0.")
        # Made on the device: a list of indices is copied there, and the step waits for the copy.
        partners = (torch.arange(len(images), device=images.device) ^ 1).clamp(max=len(images) - 1)
        keys = batch["text"]["sentence"] if self.model.spec.text else batch["label"][:, None]
        differs = (keys != keys[partners]).any(1)
        swapped = map_tensors(lambda rows: rows[partners], self.conditioner.read(batch))
        scores = self.adversary.scores(images, self.conditioner(swapped), step)
        if objective.is_relativistic:
            scores = scores - real_score
        return (objective.fake(scores) * differs).mean()

    def _penalty(self, name: str, batch: Batch, step: Step) -> Loss:
        settings, real = self.penalties[name], batch["image"]

        def score(images: Tensor) -> Tensor:
            condition = self.conditioner(self.conditioner.read(batch))
            return self.adversary.scores(images, condition, step)

        if name == "wgangp":
            value = gradient_penalty(score, real, self._fakes(batch, step), step.noise.uniform())
        else:  # r1sgan's weight is on the whole squared norm, and R1's gamma on half of it
            value = r1_penalty(score, real) * (2 if name == "r1sgan" else 1)
        return Loss({name: settings.weight * settings.every * value})

    def _fakes(self, batch: Batch, step: Step) -> Tensor:
        return step.reuse("fake", lambda: self.model.draw(step.noise, self.conditioner.read(batch)))

    def after_update(self, group: str, *, applied: bool) -> None:
        if group == "discriminator":
            self.adversary.after_update(applied=applied)
        elif applied:
            refresh_spectral_norms(self.model)

    def after_averaging(self) -> None:
        refresh_spectral_norms(self.model, STEPS_TO_SETTLE)

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        """A `real_score` far below that of training shows a discriminator that knows its data."""
        images, request = batch["image"], self.conditioner.read(batch)
        one, other = (self.model.draw(step.noise, request).clamp(-1, 1) for _ in range(2))
        if self.projected:
            real = self.projected.real_scores(batch, self.conditioner(request), step)
        else:
            real = self.adversary.scores(images, self.conditioner(request), step)
        return {
            "real_score": real.mean(),
            "drawn variance": (one - other).square().mean() / 2,
            **health.moments("real", images),
        }

    def summarize(self, means: Mapping[str, Any]) -> Mapping[str, float]:
        """`variety` comes from two draws for one class or text: one picture for each is none."""
        return health.with_variety(means, float(means["drawn variance"]) ** 0.5)

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        steadier = "anchor.layout_weight" if self.projected else "r1.weight"
        remedy = f"Lower optimizers.generator.lr, or raise {steadier} or train.batch_size."
        found = health.collapsed_modes(rows, remedy) | health.memorising_discriminator(rows)
        # A Wasserstein critic's loss has no floor to reach.
        return found | ({} if "wgan" in self.config.loss else health.won_discriminator(rows))

    def refit(self, batch: Batch, step: Step) -> None:
        self.model.draw(step.noise, self.conditioner.read(batch))

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        return {"samples": self.model.sheet(batch, self.model.draw)}
