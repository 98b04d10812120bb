"""Means of logged numbers, kept on the device until a row is written."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.engine.parallel import World

Totals = dict[str, tuple[float, int]]
"""For each name, a weighted sum and the sum of its weights."""


class Meter:
    def __init__(self, totals: Totals | None = None) -> None:
        self._totals = dict(totals or {})
        self._pending: list[tuple[str, Tensor, int]] = []

    def add(self, section: str, numbers: Mapping[str, Tensor], weight: int) -> None:
        for name, number in numbers.items():
            self._pending.append((f"{section}/{name}", torch.as_tensor(number).detach(), weight))
        if len(self._pending) > 4096:
            self._fetch()

    def _fetch(self) -> None:
        """One transfer for all. Sums are taken in order, so when it happens changes no bit."""
        if self._pending:
            device = self._pending[0][1].device
            tensors = (n.to(device, torch.float32) for _, n, _ in self._pending)
            numbers = torch.stack([n.mean() if n.ndim else n for n in tensors])
            for (name, _, weight), number in zip(self._pending, numbers.tolist(), strict=True):
                total, count = self._totals.get(name, (0.0, 0))
                self._totals[name] = total + number * weight, count + weight
            self._pending.clear()

    def totals(self, world: World) -> Totals:
        """Over all processes, each of which must call it."""
        self._fetch()
        return _merged(world.gather(self._totals))

    def take_means(self, world: World) -> dict[str, float]:
        """The means since the last call, over all processes."""
        means = {name: total / count for name, (total, count) in self.totals(world).items()}
        self._totals = {}
        return means


class Means:
    """Weighted means of tensors of any shape, summed in float64 on the CPU."""

    def __init__(self) -> None:
        self._totals: dict[str, tuple[Any, int]] = {}

    def add(self, tensors: Mapping[str, Tensor], weight: int) -> None:
        for name, tensor in tensors.items():
            values = torch.as_tensor(tensor).detach().float().cpu().numpy().astype(np.float64)
            total, count = self._totals.get(name, (0.0, 0))
            self._totals[name] = total + values * weight, count + weight

    def over(self, world: World) -> dict[str, Any]:
        """The means over all processes, each of which must call it."""
        merged = _merged(world.gather(self._totals))
        return {name: total / count for name, (total, count) in merged.items()}


def _merged(parts: Sequence[Totals]) -> Totals:
    merged: Totals = {}
    for totals in parts:
        for name, (total, count) in totals.items():
            total_so_far, count_so_far = merged.get(name, (0.0, 0))
            merged[name] = total_so_far + total, count_so_far + count
    return merged
