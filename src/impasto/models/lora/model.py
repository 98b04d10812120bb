"""A pretrained pipeline with an adapter. Its files hold the adapter, and name the base."""

import copy
import math
from contextlib import nullcontext
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.model import Conditioning, Pictures
from impasto.core.nested import count_rows, take_rows, to_device
from impasto.core.settings import Settings, default, validate
from impasto.core.specs import DataSpec, TextSpec
from impasto.data.pixels.ragged import bucket_of
from impasto.data.pixels.settings import DataSettings
from impasto.inference.codec import Codec
from impasto.inference.denoising_model import DenoisingModel, Sampling
from impasto.inference.steering import USUAL_COUNT
from impasto.models.lora import LoraFamily
from impasto.models.lora.adapter import Layers, adapt
from impasto.models.lora.base import Base, located
from impasto.models.lora.encoders import BasePrompts, VaeCodec
from impasto.models.lora.pipeline_files import library
from impasto.nn.conditioners import Guided, guidance_scale

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Adapter(Settings):
    rank: Annotated[int, Field(ge=1, le=512)] = 16
    """Of each update. More can learn more, and makes a larger file."""
    layers: Layers = "attention"
    """attention, its four projections; or all, every linear layer and convolution in the blocks."""
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    """What the frozen U-Net is held in. 16 bits halve its memory."""
    prediction: Literal["eps", "v"] | None = None
    """What the base's U-Net predicts, for a single file that does not say."""
    guidance: NonNegativeFloat = 1.0
    """Default classifier-free guidance, if the base reads text. 1 is none."""
    sampling: Sampling = default({})


class Lora(DenoisingModel):
    """A diffusers pipeline with an adapter.

    Its methods take the options of `DenoisingModel`'s. They add `lora_scale`, at 0 of which the
    base draws alone; and `size`, such as 768 or "512x768".
    """

    class Config(Adapter):
        base: str
        revision: str | None = None
        fingerprint: str | None = None
        prompt: str | None = None
        """The text of all its training pictures, if they had no captions: its trigger."""

    family = LoraFamily()
    holds_all_weights = False
    config: Config
    prompts: BasePrompts | None

    def __init__(self, config: Config, spec: DataSpec) -> None:
        base = Base(located(config.base, config.fingerprint), config.revision, config.prediction)
        _require_fit(base, config, spec)
        base.require(config.fingerprint, config.revision)
        pinned = {"base": base.name, "revision": base.revision, "fingerprint": base.fingerprint}
        super().__init__(config.model_copy(update=pinned), spec)
        self.base = base
        self.process = base.process
        self.unet = base.load("unet", _DTYPES[config.precision])
        adapt(self.unet, config.rank, config.layers)
        if base.reads_text:
            text = spec.text or TextSpec(
                width=1, encoder=base.name, captions=(config.prompt or "",)
            )
            self.prompts = BasePrompts(text, base)
        self.codec = self._codec()
        self.levels()  # these two refuse settings that cannot be sampled with
        self.guidance_scale(None)

    def asks_for(self) -> Literal["prompt"] | None:
        return "prompt" if self.prompts else None

    def sample(
        self,
        n: int = USUAL_COUNT,
        *,
        size: int | str | None = None,
        lora_scale: float | None = None,
        **options: Any,
    ) -> Tensor:
        with self._scaled(lora_scale):
            return DenoisingModel.sample(self._sized(size, options.get("image")), n, **options)

    def walk(
        self,
        frames: int = 16,
        *,
        size: int | str | None = None,
        lora_scale: float | None = None,
        **options: Any,
    ) -> Tensor:
        with self._scaled(lora_scale):
            return DenoisingModel.walk(self._sized(size, options.get("image")), frames, **options)

    def inpaint(
        self, images: Pictures, mask: Pictures, *, lora_scale: float | None = None, **options: Any
    ) -> Tensor:
        with self._scaled(lora_scale):
            return super().inpaint(images, mask, **options)

    def predict(
        self, noisy: Tensor, time: Tensor, condition: Condition, origins: Tensor | None = None
    ) -> Tensor:
        """The U-Net's output for noisy latents (B, D, h, w).

        Stable Diffusion XL also reads `origins` (B, 4): each picture's height and width in its
        file, and the top and left of its crop. By default they are whole pictures of this size.
        """
        dtype = self.unet.conv_in.weight.dtype
        inputs: dict[str, Any] = {}
        if condition.sequence is not None:
            inputs["encoder_hidden_states"] = condition.sequence.to(dtype)
        if condition.mask is not None:
            inputs["encoder_attention_mask"] = condition.mask
        if self.base.is_xl and condition.vector is not None:
            sides = [torch.full_like(time, side * self.base.stride) for side in noisy.shape[2:]]
            size = torch.stack(sides, 1)
            if origins is None:
                origins = torch.cat([size, torch.zeros_like(size)], 1)
            inputs["added_cond_kwargs"] = {
                "text_embeds": condition.vector.to(dtype),
                "time_ids": torch.cat([origins.to(size.dtype), size], 1),
            }
        return self.unet(noisy.to(dtype), time, **inputs, return_dict=False)[0].to(noisy.dtype)

    def shareable(self, *, with_data: bool) -> Self:
        """A view to export, which names neither its data's folder nor those around its base."""
        view = super().shareable(with_data=with_data)
        view.spec = view.spec.model_copy(update={"details": {}})
        view.config = self.config.model_copy(update={"base": self.base.public_name()})
        if view.spec.text is not None:
            view.prompts = BasePrompts(view.spec.text, self.base)
        return view

    def working_size(self, height: int, width: int) -> tuple[int, int]:
        """The size at which it varies a picture of this size: that shape, at its own area."""
        if not self.base.reads_text:
            return super().working_size(height, width)
        return bucket_of((height, width), self.spec.height * self.spec.width, self.base.step)

    def blank_request(self) -> Conditioning:
        return None if self.prompts is None else self.prompts.nothing()

    def condition(self, conditioning: Any) -> Condition:
        if conditioning is None:
            return Condition()
        return Condition(conditioning["sentence"], conditioning["words"], conditioning.get("mask"))

    def no_condition(self, conditioning: Conditioning) -> Condition:
        if self.prompts is None:
            return Condition()
        nothing = take_rows(self.prompts.nothing(), range(count_rows(conditioning)))
        return self.condition(to_device(nothing, self.device))

    def guidance_scale(self, guidance: float | None) -> float:
        guidance = self.config.guidance if guidance is None else guidance
        return guidance_scale(Guided() if self.prompts else None, guidance)

    @property
    def draws_unconditionally(self) -> bool:
        return True

    def _codec(self) -> Codec:
        return VaeCodec(self.spec, self.base) if self.base.reads_text else Codec(self.spec)

    def _scaled(self, scale: float | None) -> Any:
        if scale is None:
            return nullcontext()
        if not math.isfinite(scale):
            raise UserError(f"A scale of {scale} is not possible. Try 0 to 1.5.")
        return library("peft.helpers").rescale_adapter_scale(self.unet, scale)

    def _sized(self, size: Any, image: Any) -> Self:
        """A view of this model that draws at another size; by default in the shape of `image`."""
        if size is None and image is not None and self.base.reads_text:
            first = image[0] if isinstance(image, list | tuple) and image else image
            size = self.working_size(*self.pictures(first).shape[2:])
        if size in (None, "auto"):
            return self
        height, width = map(int, validate(DataSettings, {"size": size}).size)
        view = copy.copy(self)
        view.spec = self.spec.model_copy(update={"height": height, "width": width})
        _require_fit(self.base, self.config, view.spec)
        view.codec = view._codec()
        return view


def _require_fit(base: Base, config: Lora.Config, spec: DataSpec) -> None:
    unit = base.stride if base.reads_text else base.step
    if spec.height % unit or spec.width % unit:
        raise UserError(
            f"A size of {spec.height}x{spec.width} is not possible with {base.name}. "
            f"Give multiples of {unit}."
        )
    if spec.channels != base.channels:
        raise UserError(f"{base.name} draws {base.channels} channels. Leave data.channels out.")
    if not base.reads_text and (spec.text or config.prompt):
        raise UserError(f"{base.name} reads no text. Leave out condition and prompt.")
