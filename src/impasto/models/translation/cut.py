"""Contrastive unpaired translation, CUT and FastCUT (Park et al. 2020)."""

from typing import Annotated, Protocol, runtime_checkable

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from impasto.core.choices import Overrides
from impasto.core.errors import UserError
from impasto.core.model import evaluating
from impasto.core.phases import Step
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget
from impasto.data.pairs.spec import PairSpec
from impasto.models.translation import sizing
from impasto.models.translation.methods import UnpairedChoices
from impasto.models.translation.model import Translator
from impasto.models.translation.networks.blocks import contrast_head
from impasto.models.translation.recipe import Named, Translation, Weights
from impasto.nn.initialization import initialize
from impasto.nn.limits import Width


class ContrastWeights(Weights):
    contrast: NonNegativeFloat = 0.5
    """Of the likeness of each result to its input. Lower lets pictures change more."""
    identity: NonNegativeFloat = 0.5
    """Of that likeness for pictures that are in B already. 0 spares their pass."""


class Contrast(Settings):
    places: Annotated[int, Field(gt=0, le=2**16)] = 256
    """Places that are compared, in each image and layer."""
    width: Width = 256
    """Width of the vectors that stand for them."""
    temperature: PositiveFloat = 0.07
    """Their cosines are divided by it."""
    mirror: bool = False
    """Translate half of the inputs mirrored, and mirror their features back, as FastCUT does."""


@runtime_checkable
class HasFeatures(Protocol):
    """A network that CUT can train. With `features=True`, its `forward` gives these maps too."""

    def features(self, images: Tensor) -> list[Tensor]: ...


class CutRecipe(Translation):
    """Image to image without pairs, one way, by contrastive learning. Also FastCUT."""

    class Config(Translation.Config):
        weights: ContrastWeights = default({})
        contrast: Contrast = default({})

    prefers_critic = True

    @classmethod
    def defaults(cls, spec: PairSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.cut(spec, budget, UnpairedChoices.of(overrides)).tree()

    def __init__(self, config: Config, spec: PairSpec) -> None:
        super().__init__(config, spec, Translator(config.model, spec))
        network = self.model.a_to_b
        if not isinstance(network, HasFeatures):
            raise UserError(
                f"model.network={config.model.network.type} gives no features to compare. "
                "Choose retoucher, resnet, or a class with the method `features`."
            )
        self.add_discriminator("b", sees="b")
        with torch.no_grad(), evaluating(self.model):
            layers = network.features(torch.zeros(1, *spec.shape))
        width = config.contrast.width
        for number, layer in enumerate(layers):
            self.helpers[f"head_{number}"] = contrast_head(layer.shape[1], width)
        initialize(self.helpers, config.initialization)

    def generate(self, a: Tensor, b: Tensor, step: Step) -> Named:
        """Translate, and keep the features of the inputs as the keys of the contrast."""
        network = self.model.a_to_b
        inputs = {"fake_b": a}
        if self.config.weights.identity:
            inputs["same_b"] = self.like("a", b)
        results = {}
        mirrors = self.config.contrast.mirror and network.training
        if mirrors:
            results["mirrored"] = step.noise.uniform(1, 1, 1) < 0.5
        seen = (_mirrored(x, results.get("mirrored")) for x in inputs.values())
        passes = self.together(network, *seen, features=True)
        for (name, x), (result, layers) in zip(inputs.items(), passes, strict=True):
            if mirrors:
                with torch.no_grad():
                    layers = network.features(x)
            results[name] = result
            for number, keys in enumerate(layers):
                results[f"{name}_key_{number}"] = keys
        return results

    def generator_losses(self, results: Named, step: Step) -> Named:
        weights = self.config.weights
        terms = {"adversarial": self.generator_gan_loss("b", results["fake_b"], step)}
        if weights.contrast:
            terms["contrast"] = weights.contrast * self._contrast(results, "fake_b", step)
        if weights.identity:
            terms["identity"] = weights.identity * self._contrast(results, "same_b", step)
        return terms

    def _contrast(self, results: Named, name: str, step: Step) -> Tensor:
        """PatchNCE between the result `name` and its input, as the mean over the layers."""
        settings = self.config.contrast
        layers = self.model.a_to_b.features(self.like("a", results[name]))
        losses = []
        for number, (head, layer) in enumerate(zip(self.helpers.values(), layers, strict=True)):
            of_result = _mirrored(layer, results.get("mirrored"))
            of_input = results[f"{name}_key_{number}"]
            total = layer[0, 0].numel()
            places = choose_places(step.noise.uniform(min(settings.places, total)), total)
            with torch.no_grad():
                keys = normalize(head(vectors_at(of_input, places)).float(), dim=2, eps=1e-7)
            queries = normalize(head(vectors_at(of_result, places)).float(), dim=2, eps=1e-7)
            losses.append(patch_nce(queries, keys, settings.temperature))
        return torch.stack(losses).mean()


def _mirrored(images: Tensor, where: Tensor | None) -> Tensor:
    return images if where is None else torch.where(where, images.flip(3), images)


def choose_places(uniform: Tensor, total: int) -> Tensor:
    """Distinct numbers below `total`, one from each of P even stretches: (B, P) -> (B, P)."""
    edges = torch.arange(uniform.shape[1] + 1, device=uniform.device) * total // uniform.shape[1]
    return edges[:-1] + (uniform * edges.diff()).long()


def vectors_at(features: Tensor, places: Tensor) -> Tensor:
    """Pick vectors (B, P, D) from maps (B, D, h, w), at places (B, P) counted row by row."""
    return features.flatten(2).mT.gather(1, places[:, :, None].expand(-1, -1, features.shape[1]))


def patch_nce(queries: Tensor, keys: Tensor, temperature: float) -> Tensor:
    """PatchNCE: the cross-entropy of finding each query's own key. Unit vectors (B, P, D)."""
    logits = (queries @ keys.mT).float() / temperature
    matching = torch.arange(logits.shape[1], device=logits.device).repeat(len(logits))
    return cross_entropy(logits.flatten(0, 1), matching)
