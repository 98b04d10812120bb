"""Holding a sample to a scale and a rhythm, by editing each estimate of it (Zhu et al. 2025)."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Control:
    """Constraints on a piano roll: where notes may sound, and how many begin at each step."""

    allowed: Tensor | None = None
    """(T, P), true where a note may sound."""
    counts: Tensor | None = None
    """(T,): the notes that must begin at each step; -1 where any number may."""

    def window(self, steps: slice, device: torch.device) -> "Control":
        parts = (self.allowed, self.counts)
        return Control(*(None if part is None else part[steps].to(device) for part in parts))

    def edit(self, clean: Tensor, margin: float, free: Tensor) -> Tensor:
        """The least change to rolls (B, 2, T, P) that puts each cell `margin` on its side of 0.5.

        New onsets go only where `free` (B, T, P). Without a rhythm, each step keeps its number of
        onsets, so that a scale moves notes, and does not merely remove them.
        """
        if self.allowed is None and self.counts is None:
            return clean
        on, off = 0.5 + margin, 0.5 - margin
        onsets, sustains = clean.unbind(1)
        is_open = free if self.allowed is None else free & self.allowed
        own = ((onsets > 0.5) & free).sum(2, keepdim=True)
        ranks = onsets.masked_fill(~is_open, -torch.inf).argsort(2, descending=True).argsort(2)
        is_set = torch.zeros_like(own, dtype=torch.bool)
        if self.counts is not None:
            is_set = self.counts[:, None] >= 0
            own = torch.where(is_set, self.counts[:, None], own)
        chosen = (ranks < own) & is_open
        # What is on its side already, and is not prescribed, stays as it is.
        is_moved = is_set | ~is_open | (chosen != (onsets > 0.5))
        edited = torch.where(chosen, onsets.clamp(min=on), onsets.clamp(max=off))
        is_silenced = ~is_open | (chosen & is_moved)
        sustains = torch.where(is_silenced, sustains.clamp(max=off), sustains)
        return torch.stack([torch.where(is_moved, edited, onsets), sustains], 1)
