"""CycleGAN (Zhu et al. 2017)."""

from collections.abc import Mapping

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import l1_loss

from impasto.core.choices import Overrides
from impasto.core.phases import Step
from impasto.core.settings import Tree, default
from impasto.core.specs import Budget
from impasto.data.pairs.spec import PairSpec
from impasto.models.translation import sizing
from impasto.models.translation.methods import UnpairedChoices
from impasto.models.translation.model import TwoWayTranslator
from impasto.models.translation.recipe import Named, Translation, Weights


class CycleWeights(Weights):
    cycle: NonNegativeFloat = 10.0
    """Of the error after going there and back. Lower lets pictures change more."""
    identity: NonNegativeFloat = 5.0
    """Of the change to a picture that is in the target domain already. It keeps colours."""


class CycleganRecipe(Translation):
    """Image to image without pairs, both ways: colours and textures change, shapes stay."""

    class Config(Translation.Config):
        model: TwoWayTranslator.Config = default({})
        weights: CycleWeights = default({})

    prefers_critic = True

    @classmethod
    def defaults(cls, spec: PairSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.cyclegan(spec, budget, UnpairedChoices.of(overrides)).tree()

    def __init__(self, config: Config, spec: PairSpec) -> None:
        super().__init__(config, spec, TwoWayTranslator(config.model, spec))
        for domain in "ab":
            self.add_discriminator(domain, sees=domain)

    def generate(self, a: Tensor, b: Tensor, step: Step) -> Named:
        """Run the six generator passes as three, by batching each generator's inputs."""
        there, back = self.model.a_to_b, self.model.b_to_a
        results = {}
        if self.config.weights.identity:
            fake_b, results["same_b"] = self.together(there, a, self.like("a", b))
            fake_a, cycle_a, results["same_a"] = self.together(back, b, fake_b, self.like("b", a))
        else:
            fake_b = there(a)
            fake_a, cycle_a = self.together(back, b, fake_b)
        results |= {"fake_a": fake_a, "fake_b": fake_b}
        return results | {"cycle_a": cycle_a, "cycle_b": there(fake_a)}

    def generator_losses(self, results: Named, step: Step) -> Named:
        weights = self.config.weights
        terms = {}
        for d in "ab":
            terms[f"adversarial_{d}"] = self.generator_gan_loss(d, results[f"fake_{d}"], step)
        if weights.cycle:
            for d in "ab":
                terms[f"cycle_{d}"] = weights.cycle * l1_loss(results[f"cycle_{d}"], results[d])
        if weights.identity:
            for d in "ab":
                error = l1_loss(results[f"same_{d}"], results[d])
                terms[f"identity_{d}"] = weights.identity * error
        return terms

    def pictures(self, results: Named) -> Mapping[str, Named]:
        return {
            "a_to_b": self.usual_rows(results, "a", "b"),
            "b_to_a": self.usual_rows(results, "b", "a"),
        }
