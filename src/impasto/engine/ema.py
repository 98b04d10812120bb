"""The exponential moving average of a model's weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from impasto.core.nested import copy_all
from impasto.engine.settings import EmaSettings


class Ema:
    """The average of `weights`: those of the model that one optimizer moves."""

    def __init__(self, weights: Mapping[str, Tensor], settings: EmaSettings) -> None:
        self.settings = settings
        self.weights = weights if settings.decay else {}
        self._live = [p.detach() for p in self.weights.values()]
        self._average = [p.clone() for p in self._live]

    def __bool__(self) -> bool:
        return bool(self.weights)

    def update(self, updates: int) -> None:
        """Follow the weights after their update number `updates`, counted from 1."""
        decay = self.settings.decay
        if self.settings.warmup:
            decay = min(decay, updates / (updates + 9))
        if self._average:
            torch._foreach_lerp_(self._average, self._live, 1 - decay)

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        kept = [p.clone() for p in self._live]
        copy_all(self._live, self._average)
        try:
            yield
        finally:
            copy_all(self._live, kept)

    def state_dict(self) -> dict[str, Tensor]:
        return dict(zip(self.weights, self._average, strict=True))

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """An average that is switched on at a resume starts from the weights as they are."""
        pairs = zip(self.weights, self._live, strict=True)
        copy_all(self._average, [state.get(name, live) for name, live in pairs])
