"""A trained diffusion model: sampling and inpainting."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.model import Given, Label, Model, OnBatch
from impasto.core.seeds import Noise
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.specs import DataSpec
from impasto.core.text import Prompt
from impasto.models.diffusion import DiffusionFamily
from impasto.models.diffusion.augmentation import LABELS
from impasto.nn.codec import attach_codec
from impasto.nn.conditioners.registry import Guided, build_conditioner, guidance_scale
from impasto.nn.limits import MOST_REPEATS, MOST_STEPS, Steps, require_at_most
from impasto.nn.processes import Level, Process
from impasto.nn.samplers import Denoiser, guided, repaint, sampler_named

_Request = tuple[Given, Given]
"""What to draw, and what to steer away from."""


class Sampling(Settings):
    sampler: Literal["multistep", "dpm_solver", "ddim", "ddpm", "ddpm_large"] = "multistep"
    """Default sampler."""
    steps: Steps = 20
    """Default number of sampling steps."""
    clip: bool = True
    """Keep each estimate of the clean image inside the range of the pixels, or latents."""


class Diffusion(Model):
    class Config(Settings):
        network: Annotated[Choice, one_of("denoiser")] = default("unet")
        """unet, or your own class."""
        process: Annotated[Choice, one_of("process")] = default("flow")
        """flow or ddpm."""
        conditioner: Guided | None = None
        """Only with classes or captions."""
        augmentation: Annotated[float, Field(ge=0, lt=1)] = 0.0
        """Share of training pictures that are mirrored, turned, shifted and zoomed. The network is
        told how, so its samples are not."""
        sampling: Sampling = default({})

    family = DiffusionFamily()
    config: Config

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        self.process: Process = config.process.build()
        self.conditioner = build_conditioner(spec, config.conditioner)
        self.codec = attach_codec(self)
        self.shape = self.codec.shape
        told = self.conditioner.spec
        told = replace(told, vector=told.vector + LABELS) if config.augmentation else told
        self.network = config.network.build(channels=self.shape[0], condition=told)
        # Defaults that cannot work should fail now, not after the training.
        self.process.levels(config.sampling.steps)
        guidance_scale(config.conditioner, None)

    def predict(
        self, noisy: Tensor, time: Tensor, condition: Condition, changes: Tensor | None = None
    ) -> Tensor:
        """The network's output. `changes` are the labels of an augmentation; None is none."""
        if self.config.augmentation:
            changes = time.new_zeros(len(time), LABELS) if changes is None else changes
            parts = [part for part in (condition.vector, changes) if part is not None]
            condition = replace(condition, vector=torch.cat(parts, 1))
        return self.network(noisy, time, condition)

    def sample(
        self,
        n: int = 16,
        *,
        label: Label = None,
        prompt: Prompt = None,
        negative_prompt: Prompt = None,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
        sampler: str | None = None,
        on_batch: OnBatch = None,
    ) -> Tensor:
        """`n` images, (n, C, H, W) in [0, 1]. An option left at None is the model's own."""
        name = self.config.sampling.sampler if sampler is None else sampler
        levels, scale = self._levels(steps), guidance_scale(self.config.conditioner, guidance)

        def draw(noise: Noise, request: _Request) -> Tensor:
            return self.draw(noise, *request, sampler=name, levels=levels, guidance=scale)

        request = self._request(label, prompt, negative_prompt, scale)
        return self.generate(n, request, seed, draw, on_batch)

    def draw(
        self,
        noise: Noise,
        given: Given,
        negative: Given = None,
        *,
        sampler: str,
        levels: Sequence[Level],
        guidance: float,
    ) -> Tensor:
        """Images (B, C, H, W) in [-1, 1]."""
        fresh = partial(noise.normal, *self.shape)
        denoise = self._denoiser(given, negative, guidance, len(noise.rows))
        return self.codec.decode(sampler_named(sampler)(denoise, fresh(), levels, fresh))

    def inpaint(
        self,
        images: Tensor,
        mask: Tensor,
        *,
        label: Label = None,
        prompt: Prompt = None,
        negative_prompt: Prompt = None,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
        repeats: int = 4,
    ) -> Tensor:
        """Redo `images` (N, C, H, W) in [0, 1] where `mask` (H, W) or (N, 1, H, W) is true.

        All other pixels come back exactly. With no label or prompt, the kept part alone decides.
        Each step is taken `repeats` times: more fits the new part better to the rest.
        """
        self._check_inpainting(images, mask, repeats)
        images = images.cpu().float()
        redo = (mask.cpu() > 0.5).expand(len(images), 1, *images.shape[2:])
        levels, scale = self._levels(steps), guidance_scale(self.config.conditioner, guidance)
        if label is None and prompt is None and (settings := self.config.conditioner):
            if guidance is not None or negative_prompt is not None or not settings.dropout:
                needed = "prompt" if self.spec.text else "label"
                raise UserError(f"Inpainting with guidance, or with this model, needs a {needed}.")
            scale = 0.0

        def draw(noise: Noise, request: _Request) -> Tensor:
            rows = slice(noise.rows.start, noise.rows.stop)
            fresh = partial(noise.normal, *self.shape)
            known = self.codec.encode({"image": (2 * images[rows] - 1).to(self.device)})
            where = self.codec.encode_mask(redo[rows].to(self.device))
            denoise = self._denoiser(*request, scale, len(known))
            x = repaint(denoise, fresh(), levels, fresh, known=known, redo=where, repeats=repeats)
            return self.codec.decode(x)

        request = self._request(label, prompt, negative_prompt, scale)
        return torch.where(redo, self.generate(len(images), request, seed, draw), images)

    def _request(self, label: Label, prompt: Prompt, negative: Prompt, guidance: float) -> _Request:
        if negative is not None and guidance == 1 and self.spec.text:
            raise UserError("A negative prompt does nothing at a guidance of 1. Give more, like 3.")
        given = self.request(label, prompt)
        return given, None if negative is None else self.request(prompt=negative)

    def _check_inpainting(self, images: Tensor, mask: Tensor, repeats: int) -> None:
        shape = self.spec.shape
        if images.shape[1:] != shape or not ((images >= 0) & (images <= 1)).all():
            raise UserError(
                f"Inpainting takes images of shape (N, {', '.join(map(str, shape))}) in [0, 1]. "
                f"These have the shape {tuple(images.shape)}, or values outside that range."
            )
        if mask.shape not in (shape[1:], (1, 1, *shape[1:]), (len(images), 1, *shape[1:])):
            raise UserError(f"The mask is {tuple(mask.shape)}. Give (H, W) or (N, 1, H, W).")
        if repeats < 1:
            raise UserError(f"repeats={repeats} is not possible. Give 1 or more.")
        require_at_most("repeats", repeats, MOST_REPEATS)

    def _denoiser(self, given: Given, negative: Given, guidance: float, count: int) -> Denoiser:
        towards = self.conditioner(given)
        if negative is None:
            away = self.conditioner(given, torch.ones(count, dtype=torch.bool, device=self.device))
        else:
            away = self.conditioner(negative)
        limit = self.codec.limit

        def denoise(x: Tensor, level: Level) -> Tensor:
            time = x.new_full((len(x),), level.time)
            output = self.predict(x, time, towards if guidance else away)
            if guidance not in (0, 1):
                output = guided(output, self.predict(x, time, away), guidance)
            clean = self.process.clean(output, x, level)
            # Clamping would pass an infinity off as a pixel; 0 * it keeps it visible, as NaN.
            return clean.clamp(-limit, limit) + 0 * clean if self.config.sampling.clip else clean

        return denoise

    def _levels(self, steps: int | None) -> list[Level]:
        if steps is not None and steps < 1:
            raise UserError(f"Cannot sample in {steps} steps. Give 1 or more.")
        require_at_most("steps", steps or 0, MOST_STEPS)
        return self.process.levels(steps or self.config.sampling.steps)
