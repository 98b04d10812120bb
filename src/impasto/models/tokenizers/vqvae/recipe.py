"""Training a VQ-VAE-2."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from impasto.core.choices import Overrides
from impasto.core.errors import UserError
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget, DataSpec
from impasto.models.tokenizers import sizing
from impasto.models.tokenizers.recipe import TokenizerRecipe
from impasto.models.tokenizers.vqvae.model import Vqvae
from impasto.nn.augment import random_crop


class VqvaeRecipe(TokenizerRecipe):
    """A tokenizer with several grids of tokens, coarse to fine: VQ-VAE-2."""

    class Config(Settings):
        model: Vqvae.Config = default({})
        commitment: NonNegativeFloat = 0.25
        """Weight of the distance from the encoder's vectors to their codes. FSQ has none."""
        crop: Annotated[int, Field(ge=4)] | None = None
        """Train on random squares of this side: cheaper steps, and more variety."""

    adjustable: ClassVar[tuple[str, ...]] = (
        *("commitment", "crop"),
        *("model.quantizer.decay", "model.quantizer.patience"),
    )
    model: Vqvae

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.vqvae(spec, budget, sizing.VqvaeChoices.of(overrides)).tree()

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.model = Vqvae(config.model, spec)
        self.collapse_remedy = "lower the learning rate"
        if config.model.quantizer.type != "fsq":
            self.collapse_remedy += ", or model.quantizer.patience (but not to 0)"
        elif config.commitment != type(config).model_fields["commitment"].default:
            raise UserError("commitment does nothing with model.quantizer=fsq. Leave it out.")

    def initialize(self, batch: Batch) -> None:
        model = self.model
        model.pixels.start(batch["image"])
        # Batch norm has no running statistics yet. It must do as it will in the first step.
        if not all(quantizer.vectors.any() for quantizer in model.quantizers):
            model.train().quantize(model.padded(batch["image"]), start=True)

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {"main": [self.model]}

    def phases(self) -> Sequence[Phase]:
        return [Phase("main", self._loss, updates="main")]

    def _loss(self, batch: Batch, step: Step) -> Loss:
        images = random_crop(batch["image"], self.config.crop, step.noise)
        output, terms = self.autoencode(images, step)
        return Loss({"error": mse_loss(output, self.model.pixels.inward(images)), **terms})

    def autoencode(self, images: Tensor, step: Step) -> tuple[Tensor, dict[str, Tensor]]:
        """The output, in the networks' own range, and each level's commitment loss."""
        model = self.model
        terms = {}
        results, codes = model.quantize(model.padded(images))
        for level, (quantizer, result) in enumerate(zip(model.quantizers, results, strict=True)):
            quantizer.observe(result, step.noise)
            if result.error.requires_grad:
                terms[f"commitment_{level}"] = self.config.commitment * result.error.mean()
        return model.decoders[0](codes)[:, :, : images.shape[2], : images.shape[3]].float(), terms

    def after_update(self, group: str, *, applied: bool) -> None:
        if group == "main":
            for quantizer in self.model.quantizers:
                quantizer.commit(applied=applied)

    def refit(self, batch: Batch, step: Step) -> None:
        self.model.decoders[0](self.model.quantize(self.model.padded(batch["image"]))[1])
