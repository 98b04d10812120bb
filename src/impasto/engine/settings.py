"""The settings that every recipe shares."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from impasto.core import catalog
from impasto.core.settings import Choice, Settings, check_signature, default, one_of

LENGTHS = ("steps", "epochs", "minutes")

_EPOCHS = re.compile(r"(\d*\.?\d+)(?:/([1-9]\d*))?\s*epochs?")


def _check_interval(value: Any) -> Any:
    is_steps = type(value) is int and value > 0
    epochs = _EPOCHS.fullmatch(value) if isinstance(value, str) else None
    if not (is_steps or (epochs and float(epochs[1]) > 0) or value in ("auto", None)):
        raise ValueError("give steps (500), epochs (2epochs, 0.25epoch or 1/4epoch), auto or null")
    return value


Interval = Annotated[int | str | None, BeforeValidator(_check_interval)]


def in_steps(interval: Interval, *, auto: int, steps_per_epoch: float) -> int | None:
    if interval == "auto":
        return max(1, auto)
    if isinstance(interval, str):
        match = _EPOCHS.fullmatch(interval)
        assert match
        return max(1, round(float(match[1]) / int(match[2] or 1) * steps_per_epoch))
    return interval


_BatchSize = Annotated[int, Field(gt=0, le=10**6)]


class TrainSettings(Settings):
    steps: Annotated[int, Field(gt=0, le=10**9)] | None = None
    """Length of the run in steps. Give one of steps, epochs and minutes; none means no end."""
    epochs: Annotated[float, Field(gt=0, le=10**8)] | None = None
    """Length of the run in passes over the training data."""
    minutes: Annotated[float, Field(gt=0, le=10**6)] | None = None
    """Length of the run in minutes. A short calibration turns it into steps, which are stored."""
    batch_size: _BatchSize = 32
    """Examples per step, over all processes."""
    micro_batch_size: _BatchSize | None = None
    """The most examples that one process holds at a time. Gradients accumulate over them."""
    seed: NonNegativeInt = 0
    """Decides the initial weights, the data order and all noise."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """auto, cpu, mps, cuda or cuda:N."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto is bf16 or fp16 on CUDA, else fp32; a timed run takes bf16 if its CPU gains by it."""
    compile: bool | Literal["auto", "inductor", "cuda_graphs", "aot_eager"] = "auto"
    """Use torch.compile. auto does if the run is long enough, and uses CUDA graphs in any case."""
    recompute: bool = False
    """Keep only each block's input, and compute the rest again for the gradient: less memory."""
    shard: bool = False
    """Share out the model's weights, gradients and optimizer state among the processes (FSDP2)."""
    init: str | None = None
    """A model to fine-tune from."""
    workers: Annotated[int, Field(ge=0, le=256)] | Literal["auto"] = "auto"
    """Processes that prefetch batches. auto is 4 on CUDA, where that is safe, and else 0."""
    deterministic: bool = False
    """Use only deterministic GPU kernels, for identical bits there too. It costs speed."""
    detect_anomaly: bool = False
    """Stop at the first operation whose gradient is NaN, and name it. Slow."""
    max_skipped: PositiveInt = 25
    """Stop after this many updates in a row were skipped for numbers that are not finite."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        lengths = [f"train.{key}" for key in LENGTHS if getattr(self, key) is not None]
        if len(lengths) > 1:
            raise ValueError(f"{' and '.join(lengths)} each give the length of the run. Keep one")
        batch, micro = self.batch_size, self.micro_batch_size
        if micro and batch % micro:
            near = [str(n * micro) for n in (batch // micro, math.ceil(batch / micro)) if n]
            raise ValueError(
                f"train.batch_size={batch} is not a multiple of train.micro_batch_size={micro}. "
                f"Try {' or '.join(near)}"
            )
        return self


class OptimizerSettings(Settings):
    """Any further key, such as `betas` or `weight_decay`, goes to the optimizer's constructor."""

    model_config = ConfigDict(extra="allow")

    type: str = "adamw"
    """adam, adamw, muon, or an import path such as torch.optim:SGD."""
    lr: PositiveFloat = 1e-3
    """The peak learning rate."""
    schedule: Annotated[Choice, one_of("schedule")] = default("constant")
    """constant, cosine, linear, exponential or step."""
    clip_norm: PositiveFloat | None = None
    """Scale the gradient down to at most this norm."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        cls = catalog.find("optimizer", self.type)
        check_signature(cls, self.model_extra or {}, also=type(self).model_fields)
        return self


class EmaSettings(Settings):
    decay: Annotated[float, Field(ge=0, lt=1)] = 0.999
    """Decay per update of the averaged weights, which are the ones exported. 0 keeps no average."""
    warmup: bool = True
    """Average over about the last tenth of the updates so far, until that reaches `decay`."""


class LogSettings(Settings):
    every: Interval = "auto"
    """Interval of the rows of metrics.jsonl. auto is 10 steps, or 100 in runs of over 20,000."""
    tensorboard: bool = False
    """Also write to RUN/tensorboard."""
    wandb: bool | Annotated[str, Field(min_length=1)] = False
    """Also send to Weights & Biases: true, or the name of a project."""


class ValidationSettings(Settings):
    every: Interval = "auto"
    """auto is five times in a run, and at least every 5,000 steps. null switches it off."""
    max_items: PositiveInt = 256
    """The most held-out examples to validate on."""


class PreviewSettings(Settings):
    every: Interval = "auto"
    """auto is four times in a run, and at least every 5,000 steps. null switches them off."""
    keep: Annotated[int, Field(ge=2)] | None = 100
    """At most so many steps keep their previews, spread over the run. null keeps all."""


class CheckpointSettings(Settings):
    every: Interval = "auto"
    """auto is ten times in a run, and at least every ten minutes. null saves only at the end."""
    keep: PositiveInt = 3
    """How many of the newest checkpoints stay on disk."""


class TrainerSettings(Settings):
    train: TrainSettings = default({})
    optimizers: dict[str, OptimizerSettings] = default({})
    """One table for each of the recipe's groups of networks."""
    ema: EmaSettings = default({})
    log: LogSettings = default({})
    validation: ValidationSettings = default({})
    preview: PreviewSettings = default({})
    checkpoint: CheckpointSettings = default({})
