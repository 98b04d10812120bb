"""Training an adapter with the base's own loss: the squared error of its prediction."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from impasto.core.choices import Overrides
from impasto.core.errors import UserError
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Row, Sheet
from impasto.core.settings import Settings, Tree, default, validate
from impasto.core.specs import Budget, DataSpec
from impasto.core.text import CaptionSettings, tidy
from impasto.evaluation import health
from impasto.models.lora import sizing
from impasto.models.lora.base import Base, located
from impasto.models.lora.cached import Blank, Encoded
from impasto.models.lora.encoders import VaeCodec
from impasto.models.lora.model import Adapter, Lora
from impasto.models.lora.sizing import Commit, LoraChoices
from impasto.storage.hub import is_dry_run

_PREVIEWS = 4
_PREVIEW_STEPS = 15


class LoraRecipe(Recipe):
    """Adapts a pretrained diffusers pipeline, such as Stable Diffusion, to a folder."""

    class Config(Settings):
        base: str | None = None
        """A pipeline's folder, OWNER/NAME[@BRANCH] on the hub, or a single .safetensors file."""
        revision: Commit | None = None
        """Its commit on the hub. A run stores the one that it found."""
        condition: Literal["auto", "text", "none"] = "auto"
        """auto takes captions if there are any. With none, all pictures get the one prompt."""
        prompt: str | None = None
        """The text of all pictures, if there are no captions. By default it names the folder."""
        text: CaptionSettings = default({})
        model: Adapter = default({})

    adjustable = ("base", "model.sampling", "model.guidance")
    reads = "buckets"
    score = "loss"
    model: Lora
    fingerprint: Tensor

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        if spec.text and config.prompt is not None:
            raise UserError(
                "The pictures have captions, so they get no prompt. Leave it out; or add "
                "condition=none, to use it in place of the captions."
            )
        if config.prompt is not None and not tidy(config.prompt):
            raise UserError("The prompt is empty. Give some words, or leave it out.")
        named = {
            "base": _located(config.base),
            "revision": config.revision,
            "prompt": config.prompt,
        }
        self.model = Lora(Lora.Config.model_validate(dict(config.model) | named), spec)
        digest = bytes.fromhex(self.model.base.fingerprint)
        self.register_buffer("fingerprint", torch.tensor(list(digest), dtype=torch.uint8))
        self.register_load_state_dict_pre_hook(_require_the_same_base)

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.lora(spec, budget, LoraChoices.of(overrides)).tree()

    @classmethod
    def pinned(cls, overrides: Overrides) -> Tree:
        choices = LoraChoices.of(overrides)
        name = _located(choices.base)
        revision = choices.revision or Base(name, prediction=choices.prediction).revision
        return {"base": name, "revision": revision}

    @classmethod
    def advice(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> list[str]:
        choices = LoraChoices.of(overrides)
        prompt = sizing.lora(spec, budget, choices).prompt
        if choices.prompt != "auto" or not prompt:
            return []
        return [f'There are no captions, so all pictures get prompt="{prompt}". Sample with it.']

    @classmethod
    def inherited(cls, settings: Overrides, spec: DataSpec) -> Tree:
        """Take the adapter's settings, and name its base as the user would."""
        source = validate(Lora.Config, settings["model"])
        # The precision follows from the device.
        model = source.model_dump(mode="json", include=set(Adapter.model_fields) - {"precision"})
        if source.revision:
            base = f"{source.base.partition('@')[0]}@{source.revision}"
        else:
            base = located(source.base, source.fingerprint)
        return {**settings, "base": base, "model": model}

    def start_from(self, source: Any) -> None:
        self.model.base.require(source.config.fingerprint, source.config.revision)

    def encoded(self, examples: Any, device: torch.device, *, trains: bool) -> Any:
        model = self.model
        if model.prompts is None or not isinstance(model.codec, VaeCodec):
            return examples
        if is_dry_run():
            return Blank(examples, model.codec)
        return Encoded(examples, model.codec, model.prompts.to(device), trains=trains)

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {"main": [self.model.unet]}

    def phases(self) -> Sequence[Phase]:
        return [Phase("main", self._loss, updates="main")]

    def _loss(self, batch: Batch, step: Step) -> Loss:
        return Loss({"denoising": self._errors(batch, step).mean()})

    def _errors(self, batch: Batch, step: Step) -> Tensor:
        """Each example's mean squared error. Those of one shape go through the network together."""
        model, process = self.model, self.model.process
        levels = torch.stack(process.draw(step.noise.stratified()))
        if "groups" not in batch:
            noise = step.noise.normal(*model.shape)
            return self._error(batch["image"], noise, levels, None, None)
        # Every shape has at most the area of the model's own, and takes what it needs of a row.
        normals = step.noise.normal(2, torch.Size(model.shape).numel())
        errors = []
        for group in batch["groups"]:
            rows = group["rows"]
            mean, spread = group["moments"].unbind(1)
            drawn = normals[rows, :, : mean[0].numel()].unflatten(2, mean.shape[1:])
            latents = mean + spread * drawn[:, 0]
            noise = drawn[:, 1]
            text = {name: vectors[rows] for name, vectors in batch["text"].items()}
            origins = batch["origins"][rows]
            errors.append(self._error(latents, noise, levels[:, rows], text, origins))
        return torch.cat(errors)

    def _error(
        self, clean: Tensor, noise: Tensor, levels: Tensor, text: Any, origins: Tensor | None
    ) -> Tensor:
        """The error of each example at its `levels` (3, B): a time, an alpha and a sigma."""
        model = self.model
        alpha, sigma = levels[1:, :, None, None, None]
        noisy = alpha * clean + sigma * noise
        output = model.predict(noisy, levels[0], model.condition(text), origins)
        return (output - model.process.target(clean, noise, alpha, sigma)).square().mean((1, 2, 3))

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        return {"loss": self._errors(batch, step).mean()}

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        return health.overfitting(rows, "loss", "lower model.rank")

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        prompts = list(dict.fromkeys(batch.get("caption", ())))[:_PREVIEWS]
        steps = min(_PREVIEW_STEPS, self.model.config.sampling.steps)
        images = self.model.sample(_PREVIEWS, prompt=prompts or None, steps=steps)
        is_labelled = len(prompts) == _PREVIEWS
        return {"samples": Sheet(images, 1, prompts) if is_labelled else Sheet(images, _PREVIEWS)}


def _located(name: str | None) -> str:
    """The setting `base`, with any path in full, so that the model finds it from anywhere."""
    if name is None:
        raise UserError(
            "lora adapts a pretrained pipeline. Name one, on the Hugging Face hub or in a folder: "
            "base=stable-diffusion-v1-5/stable-diffusion-v1-5, or the small "
            "base=google/ddpm-cifar10-32."
        )
    return located(name)


def _require_the_same_base(recipe: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    stored = state.get(f"{prefix}fingerprint")
    if stored is not None:
        recipe.model.base.require(bytes(stored.tolist()).hex())
