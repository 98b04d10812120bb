"""The optimizer settings that several families start from."""

from dataclasses import dataclass
from typing import Literal

from impasto.core.schedules import Linear
from impasto.core.settings import Choice

SHORT_WARMUP = Choice("linear", Linear, Linear(warmup_steps=40, hold=0.4))
LONG_WARMUP = Choice("linear", Linear, Linear(warmup_steps=500, hold=0.4))


@dataclass(frozen=True)
class Optimizer:
    """A table under `optimizers`. What is None keeps the optimizer's own default."""

    type: Literal["adam", "adamw", "muon"]
    lr: float
    schedule: Choice | None = None
    momentum: float | None = None
    betas: tuple[float, float] | None = None
    weight_decay: float | None = None
    clip_norm: float | None = None


def muon(
    lr: float, *, is_small: bool, momentum: float | None = None, weight_decay: float = 0.01
) -> Optimizer:
    """Muon with clipping. A small network takes less momentum, and a shorter warm-up."""
    if momentum is None:
        momentum = 0.9 if is_small else 0.95
    schedule = SHORT_WARMUP if is_small else LONG_WARMUP
    return Optimizer("muon", lr, schedule, momentum, weight_decay=weight_decay, clip_norm=1.0)


def adversarial_muon(lr: float, *, beta1: float) -> Optimizer:
    """Muon for a network with an opponent: little momentum, as its target moves."""
    return Optimizer("muon", lr, SHORT_WARMUP, momentum=0.5, betas=(beta1, 0.99), weight_decay=0.01)
