"""Training a diffusion model: one phase, in which the network learns to undo noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import torch
from pydantic import Field, JsonValue
from torch import Tensor, nn

from impasto.core.choices import Overrides
from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.nested import map_tensors
from impasto.core.notices import notice
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_defaults import FirstStage
from impasto.core.recipe_monitoring import Row, Sheet
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget, ConditionKind, DataSpec
from impasto.core.text import WordSettings
from impasto.data.pixels.batches import CachedImages
from impasto.data.text.embeddings import with_pictures_as
from impasto.evaluation import health
from impasto.inference.coder import ContinuousCoder
from impasto.models.diffusion import sizing
from impasto.models.diffusion.augmentation import augmented, changed
from impasto.models.diffusion.cached_views import CachedViews, FreshViews
from impasto.models.diffusion.model import Diffusion
from impasto.nn.conditioners import withheld_in_training
from impasto.nn.convolutions import take_winograd_in_inference
from impasto.nn.processes import Process, batched_level

_PREVIEW_STEPS = 10
_GUIDE_LEARNS_EVERY = 4


@dataclass(frozen=True)
class Denoising:
    """One pass of the network. Pictures are (B, C, H, W) in [-1, 1], or a tokenizer's latents."""

    batch: Batch
    clean: Tensor
    noise: Tensor
    time: Tensor
    """(B,), from 0 to 1000."""
    alpha: Tensor
    sigma: Tensor
    """Each (B, 1, 1, 1). The network saw `alpha * clean + sigma * noise`."""
    condition: Condition
    output: Tensor
    process: Process

    @property
    def noisy(self) -> Tensor:
        return self.alpha * self.clean + self.sigma * self.noise

    @property
    def estimate(self) -> Tensor:
        """What the network takes `clean` to be."""
        level = batched_level(self.time, self.alpha, self.sigma)
        return self.process.clean(self.output, self.noisy, level)

    @property
    def error(self) -> Tensor:
        """The process's own loss."""
        target = self.process.target(self.clean, self.noise, self.alpha, self.sigma)
        return (self.process.weight(self.sigma) * (self.output - target).square()).mean()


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
        cached_latents: bool = False
        """With model.augmentation on an autoencoder: encode each picture once before the run, so
        that a step encodes only those that it augments. With false, it encodes its whole batch."""
        cached_views: Annotated[int, Field(ge=0, le=256)] = 0
        """With model.augmentation on an autoencoder: encode so many augmented views of each picture
        before the run, so that a step encodes none."""

    adjustable = ("model.sampling", "model.conditioner.guidance", "model.guide.strength")
    switch = "tokenizer"
    score = "loss"
    growing = ("guide",)
    is_replayable = True
    model: Diffusion

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.model = Diffusion(config.model, spec)
        self.needs_pixels = config.model.augmentation > 0
        is_continuous = isinstance(self.model.tokenizer, ContinuousCoder)
        for key in ("cached_views", "cached_latents"):
            if getattr(config, key) and not (self.needs_pixels and is_continuous):
                raise UserError(
                    f"{key} needs model.augmentation, and an autoencoder as the tokenizer. "
                    "Leave it out."
                )

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.diffusion(spec, budget, sizing.DiffusionChoices.of(overrides)).tree()

    @classmethod
    def inherited(cls, settings: Overrides, spec: DataSpec) -> Tree:
        """A model without a guide goes on without: a new one would be far too weak beside it."""
        return {**settings, "model": {"guide": None, **settings["model"]}}

    @classmethod
    def first_stage(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> FirstStage | None:
        return sizing.first_stage(spec, budget, sizing.StageChoices.of(overrides))

    @classmethod
    def largest_side(cls, budget: Budget, overrides: Overrides) -> int | None:
        return sizing.largest_side(budget, sizing.StageChoices.of(overrides))

    def weights_from(self, source: Diffusion) -> dict[str, Tensor]:
        unwanted = () if self.model.guide else "guide."
        return {key: w for key, w in source.state_dict().items() if not key.startswith(unwanted)}

    def encoded(self, examples: Any, device: torch.device, *, trains: bool) -> Any:
        coder, share = self.model.tokenizer, self.model.config.augmentation
        if not (share and isinstance(coder, ContinuousCoder)):
            return examples
        coder.to(device)
        if self.config.cached_views:
            if trains and not isinstance(getattr(examples, "images", examples), CachedImages):
                notice("A PyTorch dataset is not cached, so each step encodes its own pictures.")
            views, share = (self.config.cached_views, share) if trains else (0, 0)
            cached = partial(CachedViews, coder=coder, views=views, share=share)
            return with_pictures_as(examples, cached)
        may_read_pixels = type(self).extra_losses is not DiffusionRecipe.extra_losses
        if may_read_pixels or not (trains and self.config.cached_latents):
            return examples
        take_winograd_in_inference(coder)
        return with_pictures_as(examples, partial(FreshViews, coder=coder, share=share))

    def initialize(self, batch: Batch) -> None:
        self.model.codec.initialize(batch)

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        networks = self.model.network, self.model.conditioner, self.model.guide
        return {"main": [network for network in networks if network is not None]}

    def phases(self) -> Sequence[Phase]:
        return [Phase("main", self._loss, updates="main")]

    def _loss(self, batch: Batch, step: Step) -> Loss:
        drop = withheld_in_training(self.model.config.conditioner, step.noise)
        changes = batch.get("changes")
        if changes is None and (share := self.model.config.augmentation):
            images, changes = augmented(batch["image"], share, step.noise)
            batch = {**batch, "image": images}
        if "fresh" in batch:
            batch = {**batch, "latents": self._with_fresh_latents(batch)}
        denoising = self._denoising(batch, step, drop, changes)
        terms = {"denoising": denoising.error}
        if self.model.guide is not None:
            rows, _, weight = step.noise.thinned(_GUIDE_LEARNS_EVERY)
            seen = map_tensors(lambda x: x[rows].detach(), replace(denoising, batch=None))
            output = self.model.guide(seen.noisy, seen.time, seen.condition).to(seen.clean.dtype)
            terms["guide"] = weight / _GUIDE_LEARNS_EVERY * replace(seen, output=output).error
        return Loss(terms | dict(self.extra_losses(denoising, step)))

    @torch.no_grad()
    def _with_fresh_latents(self, batch: Batch) -> Tensor:
        rows, coder = batch["fresh"]["rows"], self.model.tokenizer
        images = changed(batch["fresh"]["image"], batch["changes"][rows])
        latents = coder.to_latents(coder.padded(images))
        return batch["latents"].index_copy(0, rows, latents.float())

    def extra_losses(self, denoising: Denoising, step: Step) -> Mapping[str, Tensor]:
        """A subclass's own terms, by name. Validation leaves them out, so that runs compare."""
        return {}

    def _denoising(
        self, batch: Batch, step: Step, drop: Tensor | None = None, changes: Tensor | None = None
    ) -> Denoising:
        model = self.model
        clean = model.codec.encode(batch)
        time, alpha, sigma = batched_level(*model.process.draw(step.noise.stratified()))
        noise = step.noise.normal(*clean.shape[1:])
        condition = model.with_changes(model.conditioner.of(batch, drop), time, changes)
        output = model.network(alpha * clean + sigma * noise, time, condition).to(clean.dtype)
        return Denoising(batch, clean, noise, time, alpha, sigma, condition, output, model.process)

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        return {"loss": self._denoising(batch, step).error}

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        return health.overfitting(rows, "loss", "raise model.augmentation")

    def refit(self, batch: Batch, step: Step) -> None:
        self._loss(batch, step)

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        model = self.model
        levels = model.process.levels(min(_PREVIEW_STEPS, model.config.sampling.steps))
        guidance = model.guidance_scale(None)
        draw = partial(model.draw, sampler="multistep", levels=levels, guidance=guidance)
        return {"samples": model.sheet(batch, draw)}
