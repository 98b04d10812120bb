"""Making parts sparser or busier, by tilting the odds of their onsets while they are drawn."""

from collections.abc import Callable

import torch
from torch import Tensor

_MOST_TILT = 4.0
_ROUNDS = 2


class Tilt:
    """Adds log-odds to each part's onsets, so that a window is expected to have as many as wanted.

    The chain of notes is an exponential family, in which this is the least change that does so.
    It is carried from one step of sampling to the next, and corrected at each.
    """

    def __init__(self, wanted: Tensor, free: Tensor) -> None:
        """`wanted` (T, K) are onsets a step, and 0 for any number. `free` is (B, T, K * P)."""
        self.free = free.unflatten(2, (wanted.shape[1], -1))
        self.wanted = (wanted * self.free.any(3)).sum(1)
        self.odds = torch.zeros_like(self.wanted)

    def clean(self, scores: Tensor, expected: Callable[[Tensor], Tensor]) -> Tensor:
        """The `expected` roll of the chain's scores (B, 3, T, K * P), once they are tilted."""
        for _ in range(_ROUNDS):
            by_column = self.odds.repeat_interleave(self.free.shape[3], 1)[:, None]
            onsets = torch.stack([by_column, by_column, 0 * by_column], 1)
            roll = expected(scores + onsets)
            count = (roll[:, 0].view_as(self.free) * self.free).sum((1, 3))
            error = ((self.wanted + 1) / (count + 1)).log() * (self.wanted > 0)
            self.odds = (self.odds + error).clamp(-_MOST_TILT, _MOST_TILT)
        return roll
