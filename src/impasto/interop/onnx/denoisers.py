"""What the ONNX exports of all denoisers share: the noise level as an input, and its schedule."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from impasto.interop.onnx.graphs import port
from impasto.nn.processes import Level


def _uniform(low: float, high: float) -> Callable[[list[int]], Tensor]:
    return lambda shape: torch.empty(shape).uniform_(low, high)


LEVEL_PORTS = {
    "time": port("of the level, from levels of onnx.json", _uniform(0, 1000)),
    "alpha": port("of the level: noisy = alpha * clean + sigma * noise", _uniform(0.3, 0.9)),
    "sigma": port("of the level", _uniform(0.3, 0.9)),
}


def batched_level(time: Any, alpha: Any, sigma: Any) -> Level:
    """A noise level for each row. A level's arithmetic is the same for tensors as for numbers."""
    return Level(time, alpha.view(-1, 1, 1, 1), sigma.view(-1, 1, 1, 1))


def schedule(process: Any, sampling: Any) -> dict[str, Any]:
    """The entry of onnx.json that lists the noise levels at which the model samples."""
    times = getattr(sampling, "times", ())
    levels = process.levels_at(times) if times else process.levels(sampling.steps)
    return {"levels": [level._asdict() for level in levels]}
