"""Training a GAN: the generator, the discriminator, and now and then its gradient penalty."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from impasto.conditioners.classes import ClassConditioner
from impasto.core.errors import UserError
from impasto.core.recipe import Batch, Loss, Phase, Recipe, Sheet, Step
from impasto.core.settings import Choice, Settings, Tree, default, one_of
from impasto.core.specs import Budget, ConditionKind, DataSpec
from impasto.layers.spectral import refresh_spectral_norms
from impasto.maths.adversarial import OBJECTIVES, r1_penalty
from impasto.maths.augment import Augmentation, augment
from impasto.models.gan import sizing
from impasto.models.gan.model import Gan


class R1(Settings):
    weight: NonNegativeFloat = 1.0
    """Gamma, in gamma / 2 times the squared gradient at real images. 0 switches it off."""
    every: PositiveInt = 16
    """Steps between two penalties, each weighted by as many (Karras et al. 2020)."""


class GanRecipe(Recipe):
    """Images from a generative adversarial network, which samples in a single pass."""

    class Config(Settings):
        condition: ConditionKind = "auto"
        """auto, none or class. auto takes class folders where there are any."""
        model: Gan.Config = default({})
        discriminator: Annotated[Choice, one_of("discriminator")] = default("projection")
        """projection, or your own class."""
        loss: Literal["sgan", "hingegan"] = "sgan"
        """The non-saturating logistic loss, or the hinge loss."""
        d_steps: PositiveInt = 1
        """Discriminator updates per generator update. Each is one step of the run."""
        r1: R1 = default({})
        augment: tuple[Augmentation, ...] = ()
        """Any of color, translation and cutout, on all that the discriminator sees."""

    adjustable = ("d_steps", "r1", "augment")
    model: Gan

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.objective = OBJECTIVES[config.loss]
        self.model = Gan(config.model, spec)
        self.conditioner = ClassConditioner(len(spec.classes), self.model.conditioner.spec.vector)
        self.discriminator = config.discriminator.build(
            shape=spec.shape, condition=self.conditioner.spec
        )
        norms = (nn.modules.batchnorm._BatchNorm,)
        if config.r1.weight and any(isinstance(m, norms) for m in self.discriminator.modules()):
            raise UserError(
                "R1 penalises each image's own gradient, but this discriminator's batch norm mixes "
                "the images. Use another norm in it, or set r1.weight=0."
            )

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, given: Tree) -> Tree:
        return sizing.defaults(spec, budget)

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {
            "generator": [self.model],
            "discriminator": [self.discriminator, self.conditioner],
        }

    def phases(self) -> Sequence[Phase]:
        """The generator goes first, so that its images serve the discriminator at no extra cost."""
        config = self.config
        phases = [
            Phase("generator", self._generator_loss, "generator", every=config.d_steps),
            Phase("discriminator", self._discriminator_loss, "discriminator"),
            Phase("penalty", self._penalty, "discriminator", every=config.r1.every),
        ]
        return phases if config.r1.weight else phases[:2]

    def _generator_loss(self, batch: Batch, step: Step) -> Loss:
        fake = self._generate(batch, step)
        step.keep("fake", fake)
        return Loss(
            {"adversarial": self.objective.generator(self._score(fake, batch, step)).mean()}
        )

    def _discriminator_loss(self, batch: Batch, step: Step) -> Loss:
        fake = self._score(step.reuse("fake", lambda: self._generate(batch, step)), batch, step)
        real = self._score(batch["image"], batch, step)
        return Loss(
            {"real": self.objective.real(real).mean(), "fake": self.objective.fake(fake).mean()},
            metrics={"real_score": real.mean(), "fake_score": fake.mean()},
        )

    def _penalty(self, batch: Batch, step: Step) -> Loss:
        r1 = self.config.r1
        penalty = r1_penalty(lambda images: self._score(images, batch, step), batch["image"])
        return Loss({"r1": r1.weight * r1.every * penalty})

    def _generate(self, batch: Batch, step: Step) -> Tensor:
        return self.model(step.noise.normal(self.config.model.noise_width), batch.get("label"))

    def _score(self, images: Tensor, batch: Batch, step: Step) -> Tensor:
        seen = augment(images, self.config.augment, step.noise)
        return self.discriminator(seen, self.conditioner(batch.get("label"))).float()

    def after_update(self, group: str, *, applied: bool) -> None:
        if applied:
            refresh_spectral_norms(self.model if group == "generator" else self.discriminator)

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        """Far below the `real_score` of training, it shows a discriminator that knows its data."""
        return {"real_score": self._score(batch["image"], batch, step).mean()}

    def refit(self, batch: Batch, step: Step) -> None:
        self._generate(batch, step)

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        return {"samples": self.model.sheet()}
