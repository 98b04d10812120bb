"""Holding a roll to a scale and a rhythm, and a single line to one note at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


@dataclass(frozen=True)
class Control:
    """Holds a roll to a scale and a rhythm, by editing each estimate of it (Zhu et al. 2025)."""

    allowed: Tensor | None = None
    """(T, K * P), true where a note may sound. In a batch, each take has its own."""
    counts: Tensor | None = None
    """(T,), likewise: the notes that must begin at each step; -1 where any number may."""
    columns: Tensor | None = None
    """(K * P,), true for the columns that the scale and the rhythm act on."""
    parts: int = 1
    must_play: Tensor | None = None
    """(T, K), true in each bar in which a part must begin a new note."""
    bar: int = 16
    density: Tensor | None = None
    """(T, K): the onsets that a part should have in a step, on average; 0 for any number."""

    @classmethod
    def of_takes(cls, controls: Sequence["Control"]) -> "Control":
        """One for a batch, from those of its takes. They differ only in `allowed` and `counts`."""

        def stacked(lines: list[Any]) -> Tensor | None:
            return None if lines[0] is None else torch.stack(lines)

        allowed, counts = (
            [getattr(own, name) for own in controls] for name in ("allowed", "counts")
        )
        return replace(controls[0], allowed=stacked(allowed), counts=stacked(counts))

    def beside(self, onsets: Tensor) -> "Control":
        """A take's control, once a tune has struck its share of the rhythm: `onsets` (T, P)."""
        if self.counts is None:
            return self
        is_set = self.counts >= 0
        is_spare = ~(onsets & is_set[:, None]).repeat(1, self.parts)
        allowed = is_spare if self.allowed is None else self.allowed & is_spare
        return replace(self, allowed=allowed, counts=self.counts - is_set * onsets.sum(1))

    def window(self, here: slice, steps: int, device: torch.device) -> "Control":
        """The control of the steps `here`, padded to a window of `steps`."""

        def cut(line: Tensor | None) -> Tensor | None:
            if line is None:
                return None
            return pad(line[..., here, :], (0, 0, 0, steps - here.stop + here.start)).to(device)

        columns = None if self.columns is None else self.columns.to(device)
        allowed, must_play, density = map(cut, (self.allowed, self.must_play, self.density))
        counts = cut(None if self.counts is None else self.counts[..., None])
        counts = None if counts is None else counts[..., 0]
        return Control(allowed, counts, columns, self.parts, must_play, self.bar, density)

    def edit(self, clean: Tensor, margin: float, free: Tensor) -> Tensor:
        """The least change to rolls (B, 2, T, P) that puts each cell `margin` on its side of 0.5.

        New onsets go only where `free` (B, T, P). Without a rhythm, each step keeps its number of
        onsets, so that a scale moves notes, and does not merely remove them.
        """
        return self._with_notes(self._in_scale_and_rhythm(clean, margin, free), margin, free)

    def _with_notes(self, clean: Tensor, margin: float, free: Tensor) -> Tensor:
        """Strike the likeliest cell of each bar in which a part must play, and does not."""
        if self.must_play is None:
            return clean
        onsets, sustains = clean.unbind(1)
        is_open = torch.ones_like(free)
        if self.allowed is not None:
            is_open = is_open & self.allowed
        if self.counts is not None:
            is_open = is_open & (self.counts[..., None] < 0)
        if self.columns is not None:
            is_open = is_open | ~self.columns
        is_open = is_open & free & self.must_play.repeat_interleave(free.shape[2] // self.parts, 1)
        steps = free.shape[1]
        chances = onsets.masked_fill(~is_open, -torch.inf)
        chances = pad(chances, (0, 0, 0, -steps % self.bar), value=-torch.inf)
        by_bar = chances.unflatten(2, (self.parts, -1)).unflatten(1, (-1, self.bar)).transpose(2, 3)
        best, cell = by_bar.flatten(3).max(3, keepdim=True)
        none = torch.zeros_like(by_bar.flatten(3), dtype=torch.bool)
        is_best = none.scatter(3, cell, best <= 0.5).view_as(by_bar)
        is_struck = is_best.transpose(2, 3).reshape(chances.shape)[:, :steps] & is_open
        return torch.stack([onsets.masked_fill(is_struck, 0.5 + margin), sustains], 1)

    def _in_scale_and_rhythm(self, clean: Tensor, margin: float, free: Tensor) -> Tensor:
        if self.allowed is None and self.counts is None:
            return clean
        on, off = 0.5 + margin, 0.5 - margin
        onsets, sustains = clean.unbind(1)
        free = free if self.columns is None else free & self.columns
        is_open = free if self.allowed is None else free & self.allowed
        wanted = ((onsets > 0.5) & free).sum(2, keepdim=True)
        is_set = torch.zeros_like(wanted, dtype=torch.bool)
        is_able = is_open
        if self.counts is not None:
            is_set = self.counts[..., None] >= 0
            wanted = torch.where(is_set, self.counts[..., None], wanted)
            # Two parts on one pitch would be heard as one note.
            by_part = onsets.masked_fill(~is_open, -torch.inf).unflatten(2, (self.parts, -1))
            numbers = torch.arange(self.parts, device=clean.device)[:, None]
            is_able = is_open & (~is_set | (by_part.argmax(2, keepdim=True) == numbers).flatten(2))
        ranks = onsets.masked_fill(~is_able, -torch.inf).argsort(2, descending=True).argsort(2)
        chosen = (ranks < wanted) & is_able
        # What is on its side already, and is not prescribed, stays as it is.
        is_moved = is_set | ~is_open | (chosen != (onsets > 0.5))
        edited = torch.where(chosen, onsets.clamp(min=on), onsets.clamp(max=off))
        is_silenced = ~is_open | (chosen & is_moved)
        sustains = torch.where(is_silenced, sustains.clamp(max=off), sustains)
        result = torch.stack([torch.where(is_moved, edited, onsets), sustains], 1)
        return result if self.columns is None else torch.where(self.columns, result, clean)


def as_line(rolls: Tensor, is_known: Tensor) -> Tensor:
    """One part's rolls (B, 2, T, P), with each note ended by the next.

    Of notes that begin together, one that `is_known` (B, T, P) stays; or else that nearest to the
    middle of the line. A longer run needs this ever less.
    """
    onsets, sustains = rolls.unbind(1)
    steps, keys = (torch.arange(size, device=rolls.device) for size in onsets.shape[1:])
    middle = (onsets * keys).sum((1, 2)) / onsets.sum((1, 2)).clamp(min=1)
    nearness = 1 / (1 + (keys - middle[:, None, None]).abs()) + is_known
    best, chosen = (onsets * nearness).max(2)
    is_struck = best > 0
    latest = (steps * is_struck).cummax(1).values
    is_chosen = chosen.gather(1, latest)[..., None] == keys
    breaks = (~is_struck & ((sustains * is_chosen).sum(2) == 0)).cumsum(1)
    is_held = ~is_struck & is_struck.gather(1, latest) & (breaks == breaks.gather(1, latest))
    return (is_chosen[:, None] & torch.stack([is_struck, is_held], 1)[..., None]).to(rolls.dtype)
