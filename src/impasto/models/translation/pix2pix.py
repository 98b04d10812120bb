"""pix2pix (Isola et al. 2017)."""

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import l1_loss

from impasto.core.recipe import Step
from impasto.core.settings import Tree, default
from impasto.core.specs import Budget, DataSpec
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

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec, Translator(config.model, spec))
        self.add_discriminator("b", sees="b", given="a")

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, given: Tree) -> Tree:
        return sizing.paired(spec, budget, given)

    def generate(self, a: Tensor, b: Tensor, step: Step) -> Named:
        return {"fake_b": self.model.a_to_b(a)}

    def generator_losses(self, results: Named, step: Step) -> Named:
        return {
            "adversarial": self.generator_gan_loss(
                "b", results["fake_b"], step, given=results["a"]
            ),
            "l1": self.config.weights.l1 * l1_loss(results["fake_b"], results["b"]),
        }

    def discriminator_losses(self, results: Named, step: Step) -> Named:
        return self.discriminator_gan_loss(
            "b", results["b"], results["fake_b"], step, given=results["a"]
        )
