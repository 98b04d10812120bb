"""The default settings of `lora`, which follow from its base and the number of pictures."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt

from impasto.core.choices import Choices, Switch, setting
from impasto.core.errors import UserError
from impasto.core.specs import Budget, ConditionKind, DataSpec
from impasto.core.text import tidy
from impasto.data.pixels.settings import format_size
from impasto.inference.denoising_model import Sampling
from impasto.models.lora.adapter import Layers
from impasto.models.lora.base import Base
from impasto.models.lora.model import Adapter
from impasto.sizing.defaults import Defaults, Key
from impasto.sizing.optimizers import SHORT_WARMUP, Optimizer

LARGEST_BATCH = 4
RATE_OF_DDPM = 5e-4
# diffusers' DreamBooth example takes 500 steps at 1e-4, with one of its five pictures in each.
RATE_WITH_TEXT = 1e-4
PASSES = 100
STEPS_IN_A_PASS = 5
MOST_STEPS = 2000

Commit = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]


class LoraChoices(Choices):
    base: str | None = None
    revision: Commit | None = None
    prediction: Literal["eps", "v"] | None = setting("model.prediction")
    batch_size: PositiveInt | None = setting("train.batch_size")
    prompt: Switch = "auto"


@dataclass(frozen=True, kw_only=True)
class LoraDefaults(Defaults):
    size: Annotated[int | str | None, Key("data.size")] = None
    channels: Annotated[int | None, Key("data.channels")] = None
    bucket_step: Annotated[int | None, Key("data.step")] = None
    steps: Annotated[int | None, Key("train.steps")] = None
    compile: Annotated[bool, Key("train.compile")]
    recompute: Annotated[bool | None, Key("train.recompute")] = None
    layers: Annotated[Layers | None, Key("model.layers")] = None
    guidance: Annotated[float | None, Key("model.guidance")] = None
    condition: ConditionKind | None = None
    prompt: str | None = None


def lora(spec: DataSpec, budget: Budget, choices: LoraChoices) -> LoraDefaults:
    adamw = Optimizer("adamw", RATE_OF_DDPM, SHORT_WARMUP, weight_decay=0.01, clip_norm=1.0)
    defaults = LoraDefaults(
        optimizers={"main": adamw},
        batch_size=LARGEST_BATCH,
        compile=False,
        ema_decay=0.99,
        validation_items=32,
    )
    if choices.base is None:
        return defaults
    base = Base(choices.base, choices.revision, choices.prediction)
    if choices.revision is not None and base.revision is None:
        raise UserError(f"{base.name} is not on the hub, so it has no revisions. Leave that out.")
    sampling = Sampling(sampler="dpm_solver", steps=25, clip=base.clips)
    defaults = replace(
        defaults,
        model=Adapter(precision=_precision_on(budget.device), sampling=sampling),
        size=format_size(base.size),
        channels=base.channels,
        recompute=min(base.size) >= 256,
    )
    if not base.reads_text:  # it has little attention, and no prompt to do part of the work
        return replace(defaults, layers="all", condition="none")

    batch_size = min(LARGEST_BATCH, max(1, budget.items // STEPS_IN_A_PASS))
    steps = math.ceil(PASSES * budget.items / (choices.batch_size or batch_size))
    return replace(
        defaults,
        optimizers={"main": replace(adamw, lr=RATE_WITH_TEXT)},
        batch_size=batch_size,
        steps=min(MOST_STEPS, steps),
        bucket_step=base.step,
        guidance=5.0 if base.is_xl else 7.5,
        prompt=None if spec.text else _prompt_for(spec),
    )


def _prompt_for(spec: DataSpec) -> str:
    words = tidy(str(spec.details.get("folder", "")).replace("_", " ").replace("-", " "))
    return f"a picture of {words}" if words else "a picture"


def _precision_on(device: str) -> Literal["fp32", "bf16", "fp16"]:
    if device != "cuda":
        return "fp32"
    if torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "fp16"
    return "bf16"
