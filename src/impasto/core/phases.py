"""A step of training: its phases, what each is told, and the loss that each gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from impasto.core.seeds import Noise

Batch = Any
"""Tensors in any nesting of dictionaries, lists, tuples and dataclasses."""


class Loss:
    """Named scalar terms, already weighted, which the engine sums and logs one by one.

    Each is a mean over the micro-batch. `metrics` are only logged.
    """

    def __init__(
        self, terms: Mapping[str, Tensor], metrics: Mapping[str, Tensor] | None = None
    ) -> None:
        self.terms = terms
        self.metrics = metrics or {}


@dataclass
class Step:
    """What a loss may know besides its micro-batch."""

    index: int
    """Steps completed before this one."""
    noise: Noise
    """Random numbers with one row per example."""
    values: Mapping[str, float] = field(default_factory=dict)
    """What `Recipe.scheduled` gave for this step."""
    _kept: dict[str, Tensor] = field(default_factory=dict)

    def keep(self, name: str, tensor: Tensor) -> None:
        """Hand a value, without its graph, to later phases of this step and micro-batch."""
        self._kept[name] = tensor.detach()

    def kept(self, name: str) -> Tensor:
        """What an earlier phase kept."""
        return self._kept[name]

    @property
    def all_kept(self) -> Mapping[str, Tensor]:
        return self._kept

    def reuse(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """What an earlier phase kept; or, if none did, `compute()` without gradients."""
        if name not in self._kept:
            with torch.no_grad():
                self.keep(name, compute())
        return self._kept[name]


@dataclass(frozen=True)
class Phase:
    """A loss, the group of networks that it updates, and when."""

    name: str
    loss: Callable[[Batch, Step], Loss]
    updates: str
    """A key of `Recipe.groups()`, and of the `optimizers` settings."""
    every: int = 1
    start: int = 0
    stop: int | None = None

    def running(self, step: int) -> bool:
        return self.start <= step and (self.stop is None or step < self.stop)

    def due(self, step: int) -> bool:
        return self.running(step) and (step + 1) % self.every == 0
