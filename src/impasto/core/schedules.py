"""Values that are pure functions of the step: learning rates, temperatures and the like."""

import math
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from impasto.core.settings import Settings


class Schedule(Settings):
    """A linear warm-up to a peak, then whatever `after_warmup` does."""

    warmup_steps: NonNegativeInt = 0
    """Steps over which the value rises to its peak."""

    def __call__(self, peak: float, step: int, total: int | None) -> float:
        """The value at `step` (from 0) of `total`, which is None in a run without an end."""
        if step < self.warmup_steps:
            return peak * (step + 1) / self.warmup_steps
        left = None if total is None else total - self.warmup_steps
        return self.after_warmup(peak, step - self.warmup_steps, left)

    def after_warmup(self, peak: float, step: int, total: int | None) -> float:
        raise NotImplementedError


class Constant(Schedule):
    def after_warmup(self, peak: float, step: int, total: int | None) -> float:
        return peak


class Linear(Schedule):
    """Flat, then a straight line to `final`. A run without an end stays flat."""

    hold: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Share of the run, after the warm-up, that stays at the peak."""
    final: NonNegativeFloat = 0.0
    """The value at the end of the run."""

    def after_warmup(self, peak: float, step: int, total: int | None) -> float:
        progress = min(1.0, step / total) if total else 0.0
        fallen = max(0.0, progress - self.hold) / (1 - self.hold)
        return peak + (self.final - peak) * fallen


class Cosine(Schedule):
    """Half a cosine down to `final`. A run without an end stays flat."""

    final: NonNegativeFloat = 0.0
    """The value at the end of the run."""

    def after_warmup(self, peak: float, step: int, total: int | None) -> float:
        progress = min(1.0, step / total) if total else 0.0
        return self.final + (peak - self.final) * (1 + math.cos(math.pi * progress)) / 2


class Exponential(Schedule):
    """peak * exp(-rate * step), down to a floor."""

    rate: NonNegativeFloat = 1e-4
    """Decay per step: the value falls by a factor of e every 1 / rate steps."""
    floor: NonNegativeFloat = 0.0
    """The value never falls below this."""

    def after_warmup(self, peak: float, step: int, total: int | None) -> float:
        return max(self.floor, peak * math.exp(-self.rate * step))


class Stepped(Schedule):
    """Multiplied by `factor` at regular intervals."""

    every: PositiveInt = 10_000
    """Steps between two drops."""
    factor: Annotated[float, Field(gt=0, le=1)] = 0.5
    """What each drop multiplies the value by."""

    def after_warmup(self, peak: float, step: int, total: int | None) -> float:
        return peak * self.factor ** (step // self.every)
