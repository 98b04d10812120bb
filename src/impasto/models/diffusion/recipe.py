"""Training a diffusion model: one phase, in which the network learns to undo noise."""

from collections.abc import Mapping, Sequence
from functools import partial

from pydantic import JsonValue
from torch import Tensor, nn

from impasto.core import health
from impasto.core.recipe import Batch, Loss, Phase, Recipe, Row, Sheet, Step
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget, ConditionKind, DataSpec
from impasto.core.text import WordSettings
from impasto.models.diffusion import latent_sizing, sizing
from impasto.models.diffusion.augmentation import augmented
from impasto.models.diffusion.model import Diffusion
from impasto.nn.codec import latent_spec
from impasto.nn.conditioners.registry import guidance_scale, withheld_in_training

_PREVIEW_STEPS = 10


class DiffusionRecipe(Recipe):
    """Images by flow matching or DDPM. The safe choice: it trains stably on any data."""

    class Config(Settings):
        condition: ConditionKind = "auto"
        """auto, none, class or text. auto takes captions if there are any, else class folders."""
        text: WordSettings = default({})
        tokenizer: str | None = None
        """An autoencoder, dvae, vqvae, vqgan or diffusers AutoencoderKL, whose latents stand in for
        pixels. Left out, a run on large pictures trains an autoencoder first. null is pixels."""
        autoencoder: dict[str, JsonValue] | None = None
        """Settings of the autoencoder that the run trains first, such as autoencoder.model.rate."""
        model: Diffusion.Config = default({})

    adjustable = ("model.sampling", "model.conditioner.guidance")
    shown_without = "tokenizer"
    score = "loss"
    model: Diffusion
    first_stage = staticmethod(latent_sizing.first_stage)
    largest_side = staticmethod(latent_sizing.largest_side)
    advice = staticmethod(latent_sizing.advice)

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.model = Diffusion(config.model, spec)
        self.needs_pixels = config.model.augmentation > 0

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, given: Tree) -> Tree:
        is_continuous = spec.tokenizer is not None and not latent_spec(spec).levels
        return (latent_sizing if is_continuous else sizing).defaults(spec, budget)

    def initialize(self, batch: Batch) -> None:
        self.model.codec.initialize(batch)

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {"main": [self.model.network, self.model.conditioner]}

    def phases(self) -> Sequence[Phase]:
        return [Phase("main", self._loss, updates="main")]

    def _loss(self, batch: Batch, step: Step) -> Loss:
        drop = withheld_in_training(self.model.config.conditioner, step.noise)
        changes = None
        if share := self.model.config.augmentation:
            images, changes = augmented(batch["image"], share, step.noise)
            batch = {**batch, "image": images}
        return Loss({"denoising": self._denoising_loss(batch, step, drop, changes)})

    def _denoising_loss(
        self, batch: Batch, step: Step, drop: Tensor | None = None, changes: Tensor | None = None
    ) -> Tensor:
        model, clean = self.model, self.model.codec.encode(batch)
        time, alpha, sigma = model.process.draw(step.noise.stratified())
        alpha, sigma = alpha.view(-1, 1, 1, 1), sigma.view(-1, 1, 1, 1)
        noise = step.noise.normal(*clean.shape[1:])
        condition = model.conditioner(model.conditioner.read(batch), drop)
        output = model.predict(alpha * clean + sigma * noise, time, condition, changes)
        error = output.to(clean.dtype) - model.process.target(clean, noise, alpha, sigma)
        return (model.process.weight(sigma) * error.square()).mean()

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        return {"loss": self._denoising_loss(batch, step)}

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        return health.overfitting(rows, "loss", "raise model.augmentation")

    def refit(self, batch: Batch, step: Step) -> None:
        self._loss(batch, step)

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        model = self.model
        levels = model.process.levels(min(_PREVIEW_STEPS, model.config.sampling.steps))
        guidance = guidance_scale(model.config.conditioner, None)
        draw = partial(model.draw, sampler="multistep", levels=levels, guidance=guidance)
        return {"samples": model.sheet(batch, draw)}
