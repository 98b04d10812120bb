"""pix2pix (Isola et al. 2017)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import l1_loss, mse_loss

from impasto.core.choices import Overrides
from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.settings import Tree, default, merge
from impasto.core.specs import Budget
from impasto.data.pairs.spec import PairSpec
from impasto.models.translation import sizing
from impasto.models.translation.methods import PairedChoices
from impasto.models.translation.model import Translator
from impasto.models.translation.recipe import Named, Translation, Weights
from impasto.models.translation.resizing import as_channels
from impasto.models.translation.slices import sometimes_alone
from impasto.nn.adversary.contract import Adversary
from impasto.nn.adversary.pretrained import Pretrained
from impasto.sizing.critic import refuse_beside_a_critic


class PairedWeights(Weights):
    l1: NonNegativeFloat = 100.0
    """Of the mean absolute error. Lower is sharper and more inventive."""
    l2: NonNegativeFloat = 0.0
    """Of the mean squared error. Alone it gives the expected value, and so keeps intensities."""
    perceptual: NonNegativeFloat = 0.0
    """Of the distance between the critic's features."""


class Pix2pixRecipe(Translation):
    """Image to image from pairs: denoising, enlarging, sketch to colour."""

    class Config(Translation.Config):
        weights: PairedWeights = default({})
        head_start: Annotated[float, Field(ge=0, lt=1)] = 0.0
        """Share of the run in which the generator learns from the pixels alone."""
        detail_gain: NonNegativeFloat = 0.0
        """If given, the discriminator sees a picture's difference from the input, times this."""

    reads = "pairs"
    score = "l1"
    prefers_critic = True

    @classmethod
    def defaults(cls, spec: PairSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.paired(spec, budget, PairedChoices.of(overrides)).tree()

    @classmethod
    def inherited(cls, settings: Tree, spec: PairSpec) -> Tree:
        if settings.get("discriminator"):
            settings = merge({"weights": {"adversarial": 1}}, settings)
        return super().inherited(settings, spec)

    def __init__(self, config: Config, spec: PairSpec) -> None:
        super().__init__(config, spec, Translator(config.model, spec))
        _require_use(config)
        weights = config.weights
        self._head_start_steps = 0
        if config.critic is not None or config.discriminator is not None:
            self.add_discriminator("b", sees="b", given="a")
        elif weights.adversarial:
            raise UserError(
                "This run has no discriminator, so weights.adversarial must be 0. To add one to a "
                "trained model, start a new run with train.init=RUN weights.adversarial=1."
            )
        elif not (weights.l1 or weights.l2):
            raise UserError(
                "All the weights are 0, so nothing would train. Raise weights.l1 or l2."
            )

    def generate(self, a: Tensor, b: Tensor, step: Step) -> Named:
        return {"fake_b": self.model.a_to_b(sometimes_alone(a, self.spec.channels, step.noise))}

    def adversary(self, name: str) -> Adversary:
        if self.critic is None:
            return super().adversary(name)
        weights = self.config.weights
        return Pretrained(self.critic, weight=weights.adversarial, perceptual=weights.perceptual)

    def planned(self, steps: int) -> None:
        self._head_start_steps = round(self.config.head_start * steps)

    def phases(self) -> Sequence[Phase]:
        if not self.config.head_start:
            return super().phases()
        steps = self._head_start_steps
        first = Phase("head_start", self._without_discriminator, "generator", stop=steps)
        later = [replace(phase, start=steps) for phase in super().phases()]
        return [first, *later]

    def _without_discriminator(self, batch: Batch, step: Step) -> Loss:
        batch = self.cropped(batch, step)
        return Loss(self._pixel_losses(self.model.a_to_b(batch["a"]), batch["b"]))

    def generator_losses(self, results: Named, step: Step) -> Named:
        a, b, fake_b = results["a"], results["b"], results["fake_b"]
        if not self.judged:
            return self._pixel_losses(fake_b, b)
        real, fake = self._as_judged(b, a), self._as_judged(fake_b, a)
        terms = self.adversary("b").generator_terms(real, fake, Condition(grid=a), step)
        return terms | self._pixel_losses(fake_b, b)

    def discriminator_losses(self, results: Named, step: Step) -> Named:
        real, fake = (self._as_judged(results[key], results["a"]) for key in ("b", "fake_b"))
        return self.discriminator_gan_loss("b", real, fake, step, given=results["a"])

    def _pixel_losses(self, fake: Tensor, b: Tensor) -> Named:
        weights = self.config.weights
        terms = {}
        if weights.l1 or self.discriminators:
            terms["l1"] = weights.l1 * l1_loss(fake, b)
        if weights.l2:
            terms["l2"] = weights.l2 * mse_loss(fake, b)
        return terms

    def _as_judged(self, images: Tensor, a: Tensor) -> Tensor:
        """What the discriminator sees: the images, or their amplified difference from the input."""
        if not self.config.detail_gain:
            return images
        return self.config.detail_gain * (images - as_channels(a, images.shape[1]))


def _require_use(config: Pix2pixRecipe.Config) -> None:
    """Refuse the settings that the others leave without effect."""
    if config.critic is not None:
        refuse_beside_a_critic({"detail_gain": bool(config.detail_gain)})
    elif config.weights.perceptual:
        raise UserError("weights.perceptual needs a critic. Leave it out, or add critic.stages=3.")
    elif config.discriminator is None and (config.head_start or config.detail_gain):
        raise UserError("head_start and detail_gain are for a discriminator. Leave them out.")
