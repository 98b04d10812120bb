"""A trained diffusion model: sampling and inpainting."""

import math
from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from impasto.conditioners.classes import ClassConditioner, check_class_settings
from impasto.core.errors import UserError, suggestion
from impasto.core.model import Label, Model
from impasto.core.seeds import Noise
from impasto.core.settings import Choice, Settings, default, one_of
from impasto.core.specs import DataSpec
from impasto.maths.processes import Level, Process
from impasto.maths.samplers import SAMPLERS, Denoiser, repaint


class Classes(Settings):
    width: PositiveInt = 64
    """Width of each class's vector."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """Share of training examples whose class is withheld. Guidance needs some."""
    guidance: NonNegativeFloat = 1.5
    """Default classifier-free guidance. 1 is none; more is truer to the class, and less varied."""


class Sampling(Settings):
    sampler: Literal["multistep", "ddim", "ddpm"] = "multistep"
    """Default sampler."""
    steps: PositiveInt = 20
    """Default number of sampling steps."""
    clip: bool = True
    """Keep each estimate of the clean image inside the range of pixels."""


class Diffusion(Model):
    class Config(Settings):
        network: Annotated[Choice, one_of("denoiser")] = default("unet")
        """unet, or your own class."""
        process: Annotated[Choice, one_of("process")] = default("flow")
        """flow or ddpm."""
        classes: Classes | None = None
        """Only with condition=class."""
        sampling: Sampling = default({})

    config: Config

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        check_class_settings(spec, config.classes, "model.classes")
        self.process: Process = config.process.build()
        self.conditioner = ClassConditioner(
            len(spec.classes), config.classes.width if config.classes else 0
        )
        self.network = config.network.build(channels=spec.channels, condition=self.conditioner.spec)
        # Defaults that cannot work should fail now, not after the training.
        self.process.levels(config.sampling.steps)
        self._guidance(None)

    def sample(
        self,
        n: int = 16,
        *,
        label: Label = None,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
        sampler: str | None = None,
    ) -> Tensor:
        """`n` images, (n, C, H, W) in [0, 1]. An option left at None is the model's own."""
        name = self.config.sampling.sampler if sampler is None else sampler
        if name not in SAMPLERS:
            raise UserError(
                f"There is no sampler {name!r}.{suggestion(name, SAMPLERS)} "
                f"Choose from {', '.join(SAMPLERS)}."
            )
        levels, scale = self._levels(steps), self._guidance(guidance)

        def draw(noise: Noise, labels: Tensor | None) -> Tensor:
            fresh = partial(noise.normal, *self.spec.shape)
            return SAMPLERS[name](self._denoiser(labels, scale), fresh(), levels, fresh)

        return self.generate(n, label, seed, draw)

    def inpaint(
        self,
        images: Tensor,
        mask: Tensor,
        *,
        label: Label = None,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
        repeats: int = 4,
    ) -> Tensor:
        """Redo `images` (N, C, H, W) in [0, 1] where `mask` (H, W) or (N, 1, H, W) is true.

        All other pixels come back exactly. With no `label`, the kept part alone decides what is
        drawn. Each step is taken `repeats` times: more fits the new part better to the rest.
        """
        self._check_inpainting(images, mask, repeats)
        images = images.cpu().float()
        redo = (mask.cpu() > 0.5).expand(len(images), 1, *images.shape[2:])
        levels, scale = self._levels(steps), self._guidance(guidance)
        if label is None and self.config.classes:
            if guidance is not None or not self.config.classes.dropout:
                raise UserError("Inpainting with guidance, or with this model, needs a label.")
            scale = 0.0

        def draw(noise: Noise, labels: Tensor | None) -> Tensor:
            rows = slice(noise.rows.start, noise.rows.stop)
            fresh = partial(noise.normal, *self.spec.shape)
            known, where = (2 * images[rows] - 1).to(self.device), redo[rows].to(self.device)
            denoise = self._denoiser(labels, scale)
            return repaint(
                denoise, fresh(), levels, fresh, known=known, redo=where, repeats=repeats
            )

        return torch.where(redo, self.generate(len(images), label, seed, draw), images)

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

    def _denoiser(self, labels: Tensor | None, guidance: float) -> Denoiser:
        unlabelled = None if labels is None else torch.full_like(labels, self.conditioner.null)
        given, withheld = self.conditioner(labels), self.conditioner(unlabelled)

        def denoise(x: Tensor, level: Level) -> Tensor:
            time = x.new_full((len(x),), level.time)
            output = self.network(x, time, given if guidance else withheld)
            if guidance not in (0, 1):
                output = torch.lerp(self.network(x, time, withheld), output, guidance)
            clean = self.process.clean(output, x, level)
            # Clamping would pass an infinity off as a pixel; 0 * it keeps it visible, as NaN.
            return clean.clamp(-1, 1) + 0 * clean if self.config.sampling.clip else clean

        return denoise

    def _levels(self, steps: int | None) -> list[Level]:
        if steps is not None and steps < 1:
            raise UserError(f"Cannot sample in {steps} steps. Give 1 or more.")
        return self.process.levels(steps or self.config.sampling.steps)

    def _guidance(self, guidance: float | None) -> float:
        classes = self.config.classes
        if guidance is None:
            guidance = classes.guidance if classes else 1.0
        if not 0 <= guidance < math.inf:
            raise UserError(f"A guidance of {guidance} is not possible. Give 0 or more; 1 is none.")
        if guidance != 1 and not classes:
            raise UserError("This model has no classes to be guided towards. Leave guidance out.")
        if guidance != 1 and classes and not classes.dropout:
            raise UserError(
                "With model.classes.dropout=0 a model never learns to draw without a class, which "
                "guidance needs. Set the guidance (model.classes.guidance) to 1."
            )
        return guidance
