"""pix2pix (Isola et al. 2017)."""

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import l1_loss

from impasto.core.recipe import Step
from impasto.core.settings import default
from impasto.core.specs import DataSpec
from impasto.models.translation import sizing
from impasto.models.translation.model import Translator
from impasto.models.translation.recipe import Named, Translation, Weights


class PairedWeights(Weights):
    l1: NonNegativeFloat = 100.0
    """Of the mean absolute error. Lower is sharper and more inventive."""


class Pix2pixRecipe(Translation):
    """Image to image from pairs: sketch to colour, labels to photograph."""

    class Config(Translation.Config):
        weights: PairedWeights = default({})

    reads = "pairs"
    score = "l1"
    defaults = staticmethod(sizing.paired)

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec, Translator(config.model, spec))
        self.add_discriminator("b", sees="b", given="a")

    def generate(self, a: Tensor, b: Tensor, step: Step) -> Named:
        return {"fake_b": self.model.a_to_b(a)}

    def generator_losses(self, results: Named, step: Step) -> Named:
        a, b, fake = results["a"], results["b"], results["fake_b"]
        adversarial = self.generator_gan_loss("b", fake, step, given=a)
        return {"adversarial": adversarial, "l1": self.config.weights.l1 * l1_loss(fake, b)}

    def discriminator_losses(self, results: Named, step: Step) -> Named:
        a, b, fake = results["a"], results["b"], results["fake_b"]
        return self.discriminator_gan_loss("b", b, fake, step, given=a)
