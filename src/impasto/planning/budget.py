"""The operations that a run's length buys, and the length that would buy larger pictures."""

from collections.abc import Callable

import torch

from impasto.core.specs import Budget, DataSpec
from impasto.engine.settings import LENGTHS, TrainSettings
from impasto.planning.hardware import NOMINAL_FLOPS, Hardware

_NOMINAL_SECONDS_PER_STEP = 0.1


_NOMINAL_SECONDS_WITHOUT_END = {"cpu": 3 * 3600, "mps": 8 * 3600, "cuda": 24 * 3600}


# A CPU's first minutes count at the nominal speed: short runs get their tuned sizes on any CPU.
_TUNED_MINUTES = 10


_LONGEST_ADVISED = 100
"""Nobody is helped by hearing what a run of more times their own length would buy."""


def budget_of(
    train: TrainSettings,
    device: torch.device,
    items: int,
    *,
    processes: int,
    hardware: Hardware | None = None,
) -> Budget:
    """The budget of a run's length. The machine counts only towards minutes, not towards steps."""
    if train.minutes is not None:
        hardware = hardware or Hardware.nominal(device.type)
        tuned = min(train.minutes, _TUNED_MINUTES) if hardware.kind == "cpu" else 0
        per_worker = NOMINAL_FLOPS["cpu"] * tuned + hardware.rounded_flops * (train.minutes - tuned)
        flops = 60 * per_worker * hardware.speedup(processes)
        return Budget(flops, hardware.kind, items, hardware.memory_each(processes))
    rate = NOMINAL_FLOPS[device.type]
    steps = train.steps if train.epochs is None else train.epochs * items / train.batch_size
    if steps is None:
        return Budget(rate * _NOMINAL_SECONDS_WITHOUT_END[device.type], device.type, items)
    return Budget(rate * _NOMINAL_SECONDS_PER_STEP * steps, device.type, items)


def steps_for(flops: float, device: torch.device) -> int:
    """The length of the run that `budget_of` gives these operations."""
    return max(1, round(flops / (NOMINAL_FLOPS[device.type] * _NOMINAL_SECONDS_PER_STEP)))


def next_size(
    train: TrainSettings, spec: DataSpec, side_for: Callable[[TrainSettings], int]
) -> list[str]:
    """A line on how to get larger pictures. There is none if the files are the limit."""
    key = next((key for key in LENGTHS if getattr(train, key) is not None), None)
    if key is None or spec.side < 0.8 * (side := side_for(train)):
        return []
    has_time = f"This run has time for {spec.height}x{spec.width} pixels."
    now = getattr(train, key)
    # 1, 1.5, 2, ... 9.5, 10, 15, 20 and so on, which people would type.
    lengths = (int(half * 10**power / 2) for power in range(7) for half in range(2, 20))
    for length in (length for length in lengths if now < length <= _LONGEST_ADVISED * now):
        if (larger := side_for(train.model_copy(update={key: length}))) > side:
            height, width = (round(pixels * larger / side / 8) * 8 for pixels in spec.shape[1:])
            needed = f"train.{key}={length}"
            return [f"{has_time} The next size, about {height}x{width}, would need {needed}."]
    return [f"{has_time} data.size sets a larger size, whose steps are slower."]
