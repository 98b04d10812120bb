"""Means of logged numbers, kept on the device until a row is written."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.engine.distributed.parallel import World

Totals = dict[str, tuple[Any, int]]
"""For each name, a weighted sum and the sum of its weights."""


class Meter:
    """Weighted means by name, summed in float64."""

    def __init__(self, totals: Totals | None = None) -> None:
        self._totals = dict(totals or {})
        self._pending: list[tuple[str, Tensor, int]] = []

    def add(self, section: str, numbers: Mapping[str, Tensor], weight: int) -> None:
        for name, number in numbers.items():
            self._pending.append((f"{section}/{name}", torch.as_tensor(number).detach(), weight))
        if len(self._pending) > 4096:
            self._fetch()

    def add_arrays(self, tensors: Mapping[str, Tensor], weight: int) -> None:
        """Add tensors whose means keep their shapes. This waits for the device."""
        for name, tensor in tensors.items():
            values = torch.as_tensor(tensor).detach().float().cpu().numpy().astype(np.float64)
            _add(self._totals, name, values * weight, weight)

    def _fetch(self) -> None:
        """One transfer for all. Sums are taken in order, so when it happens changes no bit."""
        if self._pending:
            device = self._pending[0][1].device
            tensors = (n.to(device, torch.float32) for _, n, _ in self._pending)
            numbers = torch.stack([n.mean() if n.ndim else n for n in tensors])
            for (name, _, weight), number in zip(self._pending, numbers.tolist(), strict=True):
                _add(self._totals, name, number * weight, weight)
            self._pending.clear()

    def totals(self, world: World) -> Totals:
        """The sums over all processes, each of which must call it."""
        self._fetch()
        merged: Totals = {}
        for totals in world.gather(self._totals):
            for name, (total, count) in totals.items():
                _add(merged, name, total, count)
        return merged

    def take_means(self, world: World) -> dict[str, Any]:
        """The means since the last call, over all processes."""
        means = {name: total / count for name, (total, count) in self.totals(world).items()}
        self._totals = {}
        return means


def _add(totals: Totals, name: str, total: Any, count: int) -> None:
    total_so_far, count_so_far = totals.get(name, (0.0, 0))
    totals[name] = total_so_far + total, count_so_far + count
