"""pix2pix (Isola et al. 2017)."""

from collections.abc import Sequence

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import l1_loss, mse_loss

from impasto.core.errors import UserError
from impasto.core.recipe import Step
from impasto.core.settings import Tree, default
from impasto.core.specs import DataSpec
from impasto.models.translation import sizing
from impasto.models.translation.model import Translator
from impasto.models.translation.recipe import Discriminator, Named, Translation, Weights


class PairedWeights(Weights):
    l1: NonNegativeFloat = 100.0
    """Of the mean absolute error. Lower is sharper and more inventive."""
    l2: NonNegativeFloat = 0.0
    """Of the mean squared error. Alone it gives the expected value, and so keeps intensities."""


class Pix2pixRecipe(Translation):
    """Image to image from pairs: denoising, enlarging, sketch to colour."""

    class Config(Translation.Config):
        discriminator: Discriminator | None = default("patch")  # type: ignore[assignment]
        """patch, attention, multiscale, or your own class. With weights.adversarial=0, none."""
        weights: PairedWeights = default({})

    reads = "pairs"
    score = "l1"
    defaults = staticmethod(sizing.paired)

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec, Translator(config.model, spec))
        weights = config.weights
        if config.discriminator is not None:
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

    @classmethod
    def unused(cls, given: Tree, stored: Tree | None) -> Sequence[str]:
        """A preset has a discriminator's settings, which a weight of 0 overrules."""
        is_faithful = stored["discriminator"] is None if stored else sizing.is_faithful(given)
        return sizing.OF_THE_DISCRIMINATOR if is_faithful else ()

    def generate(self, a: Tensor, b: Tensor, step: Step) -> Named:
        return {"fake_b": self.model.a_to_b(a)}

    def generator_losses(self, results: Named, step: Step) -> Named:
        a, b, fake = results["a"], results["b"], results["fake_b"]
        weights, terms = self.config.weights, {}
        if self.discriminators:
            terms["adversarial"] = self.generator_gan_loss("b", fake, step, given=a)
        if weights.l1 or self.discriminators:
            terms["l1"] = weights.l1 * l1_loss(fake, b)
        return terms | ({"l2": weights.l2 * mse_loss(fake, b)} if weights.l2 else {})

    def discriminator_losses(self, results: Named, step: Step) -> Named:
        a, b, fake = results["a"], results["b"], results["fake_b"]
        return self.discriminator_gan_loss("b", b, fake, step, given=a)
