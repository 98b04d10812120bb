"""The default settings of `lora`, which follow from its base and the number of pictures."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt

from impasto.core.choices import Choices, Switch, setting
from impasto.core.errors import UserError
from impasto.core.settings import Tree
from impasto.core.specs import Budget, DataSpec
from impasto.core.text import tidy
from impasto.data.pixels.settings import format_size
from impasto.models.lora.base import Base
from impasto.nn.optimizer_defaults import linear_schedule

# diffusers' DreamBooth example takes 500 steps at 1e-4, with one of its five pictures in each.
_RATE_WITH_TEXT, _PASSES, _STEPS_IN_A_PASS = 1e-4, 100, 5
_LARGEST_BATCH, _MOST_STEPS = 4, 2000
_RATE_OF_DDPM = 5e-4

Commit = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]


class LoraChoices(Choices):
    base: str | None = None
    revision: Commit | None = None
    prediction: Literal["eps", "v"] | None = setting("model.prediction")
    batch_size: PositiveInt | None = setting("train.batch_size")
    prompt: Switch = "auto"


def defaults(spec: DataSpec, budget: Budget, choices: LoraChoices) -> Tree:
    optimizer: Tree = {
        "type": "adamw",
        "lr": _RATE_OF_DDPM,
        "weight_decay": 0.01,
        "clip_norm": 1.0,
        "schedule": linear_schedule(short_warmup=True),
    }
    tree: Tree = {
        "train": {"batch_size": _LARGEST_BATCH, "compile": False},
        "optimizers": {"main": optimizer},
        "ema": {"decay": 0.99},
        "validation": {"max_items": 32},
    }
    if choices.base is None:
        return tree
    base = Base(choices.base, choices.revision, choices.prediction)
    if choices.revision is not None and base.revision is None:
        raise UserError(f"{base.name} is not on the hub, so it has no revisions. Leave that out.")
    tree["train"]["recompute"] = min(base.size) >= 256
    tree["data"] = {"size": format_size(base.size), "channels": base.channels}
    tree["model"] = {
        "precision": _precision_on(budget.device),
        "sampling": {"sampler": "dpm_solver", "steps": 25, "clip": base.clips},
    }
    if not base.reads_text:  # it has little attention, and no prompt to do part of the work
        tree["model"]["layers"] = "all"
        return tree | {"condition": "none"}

    batch = min(_LARGEST_BATCH, max(1, budget.items // _STEPS_IN_A_PASS))
    steps = math.ceil(_PASSES * budget.items / (choices.batch_size or batch))
    tree["train"] |= {"batch_size": batch, "steps": min(_MOST_STEPS, steps)}
    optimizer["lr"] = _RATE_WITH_TEXT
    tree["data"]["step"] = base.step
    tree["model"]["guidance"] = 5.0 if base.is_xl else 7.5
    if spec.text is None:
        tree["prompt"] = _prompt_for(spec)
    return tree


def _prompt_for(spec: DataSpec) -> str:
    words = tidy(str(spec.details.get("folder", "")).replace("_", " ").replace("-", " "))
    return f"a picture of {words}" if words else "a picture"


def _precision_on(device: str) -> str:
    if device != "cuda":
        return "fp32"
    if torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "fp16"
    return "bf16"
