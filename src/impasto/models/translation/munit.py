"""MUNIT (Huang et al. 2018)."""

from collections.abc import Mapping

import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import l1_loss

from impasto.core.choices import Overrides
from impasto.core.errors import UserError
from impasto.core.phases import Step
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget
from impasto.data.pairs.spec import PairSpec
from impasto.models.translation import sizing
from impasto.models.translation.methods import UnpairedChoices
from impasto.models.translation.recipe import Named, Translation, Weights
from impasto.models.translation.styles import StyleTranslator
from impasto.nn.perceptual import PerceptualDistance

_PREVIEWED_SEEDS = 3


class StyleWeights(Weights):
    identity: NonNegativeFloat = 10.0
    """Of the error of a picture that is decoded from its own content and style."""
    content: NonNegativeFloat = 1.0
    """Of the error of the content, as read back from a result."""
    style: NonNegativeFloat = 1.0
    """Of the error of the style, as read back from a result. Higher makes styles differ more."""
    cycle: NonNegativeFloat = 0.0
    """Of the error after going there, and back in the picture's own style."""
    perceptual: NonNegativeFloat = 0.0
    """Of the distance between a result and its input, in instance-normalised features."""


class Perceptual(Settings):
    backbone: str | None = None
    """For weights.perceptual: a vision model's hub name, such as microsoft/resnet-50, or folder."""


class MunitRecipe(Translation):
    """Image to image without pairs, both ways, in random styles or that of an example."""

    class Config(Translation.Config):
        model: StyleTranslator.Config = default({})  # type: ignore[assignment]
        weights: StyleWeights = default({})
        perceptual: Perceptual = default({})

    adjustable = (*Translation.adjustable, "perceptual")
    prefers_critic = True

    @classmethod
    def defaults(cls, spec: PairSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.munit(spec, budget, UnpairedChoices.of(overrides)).tree()

    def __init__(self, config: Config, spec: PairSpec) -> None:
        super().__init__(config, spec, StyleTranslator(config.model, spec))
        for domain in "ab":
            self.add_discriminator(domain, sees=domain)
        backbone = config.perceptual.backbone
        if (backbone is None) != (config.weights.perceptual == 0):
            raise UserError(
                "weights.perceptual and perceptual.backbone need each other. Give both, or neither."
            )
        self.perceptual = PerceptualDistance(backbone, styleless=True) if backbone else None

    def generate(self, a: Tensor, b: Tensor, step: Step) -> Named:
        networks = {"a": self.model.a, "b": self.model.b}
        results = {}
        for domain, images in {"a": a, "b": b}.items():
            results[f"content_{domain}"] = networks[domain].content(images)
            results[f"style_{domain}"] = networks[domain].style(images)
            results[f"drawn_style_{domain}"] = step.noise.normal(self.model.config.style_width)
        for d, other in ("ab", "ba"):
            contents = torch.cat([results[f"content_{d}"], results[f"content_{other}"]])
            styles = torch.cat([results[f"style_{d}"], results[f"drawn_style_{d}"]])
            same, fake = self._decoded(d, contents, styles, like=a).chunk(2)
            results[f"same_{d}"], results[f"fake_{d}"] = same, fake
            results[f"read_style_{d}"] = networks[d].style(fake)
            results[f"read_content_{other}"] = networks[d].content(fake)
        if self.config.weights.cycle or not self.model.training:  # previews show the cycle
            for d in "ab":
                content, style = results[f"read_content_{d}"], results[f"style_{d}"]
                results[f"cycle_{d}"] = self._decoded(d, content, style, like=a)
        return results

    def _decoded(self, domain: str, content: Tensor, style: Tensor, *, like: Tensor) -> Tensor:
        drawn = getattr(self.model, domain).decoder(content, style)
        return drawn[:, :, : like.shape[2], : like.shape[3]]

    def generator_losses(self, results: Named, step: Step) -> Named:
        weights = self.config.weights
        terms = {}
        for d, other in ("ab", "ba"):
            terms[f"adversarial_{d}"] = self.generator_gan_loss(d, results[f"fake_{d}"], step)
            errors = [
                ("identity", weights.identity, f"same_{d}", d),
                ("content", weights.content, f"read_content_{d}", f"content_{d}"),
                ("style", weights.style, f"read_style_{d}", f"drawn_style_{d}"),
                ("cycle", weights.cycle, f"cycle_{d}", d),
            ]
            for name, weight, output, target in errors:
                if weight:
                    terms[f"{name}_{d}"] = weight * l1_loss(results[output], results[target])
            if self.perceptual:
                distance = self.perceptual(results[f"fake_{d}"], results[other]).mean()
                terms[f"perceptual_{d}"] = weights.perceptual * distance
        return terms

    def translated(self, a: Tensor, step: Step) -> Tensor:
        return self.model.draw(a, self.model.random_style(0))

    def pictures(self, results: Named) -> Mapping[str, Named]:
        sheets = {}
        for source, target in ("ab", "ba"):
            images = results[source]
            reverse = source == "b"
            rows = {"input": images}
            for seed in range(_PREVIEWED_SEEDS):
                style = self.model.random_style(seed)
                rows[f"result, seed {seed}"] = self.model.draw(images, style, reverse=reverse)
            rows["example"] = results[target]
            style = results[f"style_{target}"]
            rows["result in its style"] = self.model.draw(images, style, reverse=reverse)
            rows |= {"cycle": results[f"cycle_{source}"], "identity": results[f"same_{source}"]}
            sheets[f"{source}_to_{target}"] = rows
        return sheets
