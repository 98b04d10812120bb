"""What a denoiser is shown of the notes around those that it draws, and training's choice of it.

One model does every job because each example sets it another: all from nothing, the second half
from the first, some bars from those around them, some parts from the others.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from impasto.core.phases import Batch
from impasto.core.seeds import Noise

# Shares of the examples. Bars, parts and registers are drawn apart, so they also come together.
_CONTINUED, _WITH_GAP, _WITH_PARTS, _WITH_REGISTER = 0.4, 0.25, 0.35, 0.08
_RECALLING = 0.75
"""Of those that are continued."""


@dataclass(frozen=True)
class Context:
    known: Tensor
    """Rolls (B, 2, T, K * P). They count where `is_known`."""
    is_known: Tensor
    """(B, T, K * P)."""
    plays: Tensor
    """(B, T, K): 1 in a bar where the part must play, -1 where it rests, and 0 if it is free."""
    recalled: Tensor
    """Rolls of an earlier place, which the music may repeat; or silence."""
    has_recalled: Tensor
    metre: Tensor
    """Its number among the model's."""
    shift: Tensor
    """The semitones by which training has moved the example. Told so, a model does not take the
    range of the moved notes for that of the real ones (Karras et al. 2022)."""


def unprompted(like: Tensor, metre: Tensor, bars: Tensor, parts: int) -> Context:
    """Nothing is known but the silence after the last whole bar. `bars`: each metre's steps."""
    count, _, steps, width = like.shape
    bar, zeros = bars[metre][:, None], torch.zeros_like(like)
    is_over = (torch.arange(steps, device=like.device) // bar + 1) * bar > steps
    is_known, none = is_over[:, :, None].expand(-1, -1, width), like.new_zeros(count)
    return Context(zeros, is_known, like.new_zeros(count, steps, parts), zeros, none, metre, none)


def for_training(batch: Batch, noise: Noise, bars: Tensor, parts: int) -> Context:
    roll, metre = batch["roll"], batch["metre"].long()
    (_, _, steps, width), bar = roll.shape, bars[metre][:, None]
    index, size = torch.arange(steps, device=roll.device) // bar, steps // bar
    job, one, other, recalls, with_parts, side, edge = noise.uniform(7, 1).unbind(1)
    for_knowing, for_telling = noise.uniform(2, parts).unbind(1)

    is_continued, has_gap = job < _CONTINUED, job > 1 - _WITH_GAP
    gap = (one * size).floor()
    first = torch.where(is_continued, size // 2, gap * has_gap)
    stop = torch.where(has_gap, gap + 1 + (other * (size - gap)).floor(), size)
    by_bar = (index < first) | (index >= stop)
    by_part = for_knowing < for_knowing.amax(1, keepdim=True).clamp(max=0.5)
    by_part &= with_parts < _WITH_PARTS
    is_above = torch.linspace(-0.3, 1.3, width // parts, device=roll.device) > edge
    by_pitch = (side < _WITH_REGISTER) & (is_above == (side < _WITH_REGISTER / 2))
    is_known = by_bar[:, :, None, None] | by_part[:, None, :, None] | by_pitch[:, None, None]

    same_bar = (index[:, :, None] == index[:, None]).to(roll.dtype)
    is_played = same_bar @ roll[:, 0].unflatten(2, (parts, -1)).sum(3) > 0
    # A part is told of none of its bars, of some, or of all.
    chances = noise.uniform(steps, parts).gather(1, index[:, :, None].expand(-1, -1, parts))
    is_told = (chances < 3 * for_telling[:, None] - 1.2) & (index < size)[:, :, None]
    has_recalled = batch["has_recalled"] * (is_continued & (recalls < _RECALLING))[:, 0]
    return Context(
        known=roll,
        is_known=is_known.flatten(2),
        plays=(2 * is_played.to(roll.dtype) - 1) * is_told,
        recalled=batch["recalled"] * has_recalled.view(-1, 1, 1, 1),
        has_recalled=has_recalled,
        metre=metre,
        shift=batch["shift"],
    )
