"""Holding a roll to a scale and a rhythm."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad


@dataclass(frozen=True)
class Control:
    """Holds a roll to a scale and a rhythm, by editing each estimate of it (Zhu et al. 2025)."""

    allowed: Tensor | None = None
    """(T, K * P), true where a note may sound."""
    counts: Tensor | None = None
    """(T,): the notes that must begin at each step; -1 where any number may."""
    columns: Tensor | None = None
    """(K * P,): the only ones that it acts on."""
    parts: int = 1

    def window(self, here: slice, steps: int, device: torch.device) -> "Control":
        """For the steps `here`, filled up to so many."""

        def cut(line: Tensor | None) -> Tensor | None:
            if line is None:
                return None
            return pad(line[here], (0, 0) * (line.ndim - 1) + (0, steps - len(line[here]))).to(
                device
            )

        columns = None if self.columns is None else self.columns.to(device)
        return replace(self, allowed=cut(self.allowed), counts=cut(self.counts), columns=columns)

    def edit(self, clean: Tensor, margin: float, free: Tensor) -> Tensor:
        """The least change to rolls (B, 2, T, P) that puts each cell `margin` on its side of 0.5.

        New onsets go only where `free` (B, T, P). Without a rhythm, each step keeps its number of
        onsets, so that a scale moves notes, and does not merely remove them.
        """
        if self.allowed is None and self.counts is None:
            return clean
        on, off = 0.5 + margin, 0.5 - margin
        onsets, sustains = clean.unbind(1)
        free = free if self.columns is None else free & self.columns
        is_open = free if self.allowed is None else free & self.allowed
        own = ((onsets > 0.5) & free).sum(2, keepdim=True)
        is_set, is_able = torch.zeros_like(own, dtype=torch.bool), is_open
        if self.counts is not None:
            is_set = self.counts[:, None] >= 0
            own = torch.where(is_set, self.counts[:, None], own)
            # Two parts on one pitch would be heard as one note.
            by_part = onsets.masked_fill(~is_open, -torch.inf).unflatten(2, (self.parts, -1))
            numbers = torch.arange(self.parts, device=clean.device)[:, None]
            is_able = is_open & (~is_set | (by_part.argmax(2, keepdim=True) == numbers).flatten(2))
        ranks = onsets.masked_fill(~is_able, -torch.inf).argsort(2, descending=True).argsort(2)
        chosen = (ranks < own) & is_able
        # What is on its side already, and is not prescribed, stays as it is.
        is_moved = is_set | ~is_open | (chosen != (onsets > 0.5))
        edited = torch.where(chosen, onsets.clamp(min=on), onsets.clamp(max=off))
        is_silenced = ~is_open | (chosen & is_moved)
        sustains = torch.where(is_silenced, sustains.clamp(max=off), sustains)
        result = torch.stack([torch.where(is_moved, edited, onsets), sustains], 1)
        return result if self.columns is None else torch.where(self.columns, result, clean)
