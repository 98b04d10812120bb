"""U-GAT-IT (Kim et al. 2020): CycleGAN with attention, and local and global discriminators."""

from collections.abc import Mapping

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import interpolate, softplus

from impasto.core.choices import Overrides
from impasto.core.errors import UserError
from impasto.core.phases import Step
from impasto.core.settings import Tree, default
from impasto.core.specs import Budget
from impasto.data.pairs.spec import PairSpec
from impasto.models.translation import sizing
from impasto.models.translation.cyclegan import CycleganRecipe, CycleWeights
from impasto.models.translation.methods import UnpairedChoices
from impasto.models.translation.networks.norms import clamp_rho
from impasto.models.translation.networks.retoucher_kinds import AttentiveRetoucher
from impasto.models.translation.published.ugatit_networks import AttentionTranslator
from impasto.models.translation.recipe import Discriminator, Named


class AttentionWeights(CycleWeights):
    attention: NonNegativeFloat = 1000.0
    """Of the generators' own telling of the two domains apart, which trains their attention."""


class UgatitRecipe(CycleganRecipe):
    """Image to image without pairs, both ways, with attention: it can change shapes too."""

    class Config(CycleganRecipe.Config):
        global_discriminator: Discriminator | None = default({"type": "attention", "layers": 5})
        """A second one for each domain, which sees more of the picture. The critic needs none."""
        weights: AttentionWeights = default({})

    @classmethod
    def defaults(cls, spec: PairSpec, budget: Budget, overrides: Overrides) -> Tree:
        tree = sizing.ugatit(spec, budget, UnpairedChoices.of(overrides)).tree()
        return {"global_discriminator": None} | tree if "critic" in tree else tree

    def __init__(self, config: Config, spec: PairSpec) -> None:
        super().__init__(config, spec)
        if not isinstance(self.model.a_to_b, AttentionTranslator | AttentiveRetoucher):
            raise UserError(
                f"model.network={config.model.network.type} has no attention, which this method "
                "trains. Choose attentive or ugatit, or the recipe cyclegan."
            )
        self._globally_judged = "" if config.global_discriminator is None else "ab"
        for d in self._globally_judged:
            self.add_discriminator(f"global_{d}", sees=d, choice=config.global_discriminator)

    def generate(self, a: Tensor, b: Tensor, step: Step) -> Named:
        there, back = self.model.a_to_b, self.model.b_to_a
        fake_b, same_b = self.together(there, a, self.like("a", b), attention=True)
        inputs = b, self.like("b", a), fake_b[0]
        fake_a, same_a, cycle_a = self.together(back, *inputs, attention=True)
        results = {"cycle_a": cycle_a[0], "cycle_b": there(fake_a[0])}
        passes = {"fake_a": fake_a, "fake_b": fake_b, "same_a": same_a, "same_b": same_b}
        for name, (images, logits, heat) in passes.items():
            results |= {name: images, f"{name}_logits": logits, f"{name}_heat": heat}
        return results

    def generator_losses(self, results: Named, step: Step) -> Named:
        terms = super().generator_losses(results, step)
        for d in self._globally_judged:
            fake = results[f"fake_{d}"]
            terms[f"adversarial_global_{d}"] = self.generator_gan_loss(f"global_{d}", fake, step)
        for d in "ab":
            source, target = (results[f"{kind}_{d}_logits"].float() for kind in ("fake", "same"))
            entropy = softplus(-source).mean() + softplus(target).mean()
            terms[f"attention_{d}"] = self.config.weights.attention * entropy
        return terms

    def discriminator_losses(self, results: Named, step: Step) -> Named:
        terms: Named = {}
        for d in self._globally_judged:
            real, fake = results[d], results[f"fake_{d}"]
            terms |= self.discriminator_gan_loss(f"global_{d}", real, fake, step)
        return super().discriminator_losses(results, step) | terms

    def after_update(self, group: str, *, applied: bool) -> None:
        super().after_update(group, applied=applied)
        if applied and group == "generator":
            clamp_rho(self.model)

    def pictures(self, results: Named) -> Mapping[str, Named]:
        sheets = {}
        for name, rows in super().pictures(results).items():
            heat = _coloured(results[f"fake_{name[-1]}_heat"], rows["input"].shape[2:])
            sheets[name] = {"input": rows["input"], "attention": heat} | rows
        return sheets


def _coloured(heat: Tensor, size: torch.Size) -> Tensor:
    """Heat maps (B, 1, h, w) as pictures, from least to most: black, red, yellow, white."""
    heat = interpolate(heat, size, mode="bilinear")
    heat = heat - heat.amin((2, 3), keepdim=True)
    heat = 3 * heat / heat.amax((2, 3), keepdim=True).clamp(min=1e-9)
    return 2 * torch.cat([heat, heat - 1, heat - 2], 1).clamp(0, 1) - 1
