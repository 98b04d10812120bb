"""What a denoiser is shown of the notes around those that it draws, and training's choice of it.

One model does every job because each example sets it another: all from nothing, the second half
from the first, some bars from those around them, some parts from the others.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from impasto.core.phases import Batch
from impasto.core.seeds import Noise
from impasto.models.music.ensemble import Ensemble

# Shares of the examples. Bars, parts and registers are drawn apart, so they also come together.
_CONTINUED = 0.4
_WITH_GAP = 0.25
_WITH_PARTS = 0.35
_WITH_REGISTER = 0.08
_WITH_LEAD = 0.7
_RECALLING = 0.75
"""The share of the continued examples that are shown an earlier place."""


@dataclass(frozen=True)
class Context:
    """All that a denoiser is shown of a batch of windows, beside their noisy rolls."""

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
    """The metre's number among the model's."""
    shift: Tensor
    """The semitones by which training has moved the example. Told so, a model does not take the
    range of the moved notes for that of the real ones (Karras et al. 2022)."""


def unprompted(like: Tensor, metre: Tensor, bars: Tensor, parts: int) -> Context:
    """Nothing is known but the silence after the last whole bar. `bars`: each metre's steps."""
    count, _, steps, width = like.shape
    bar = bars[metre][:, None]
    is_over = (torch.arange(steps, device=like.device) // bar + 1) * bar > steps
    silence = torch.zeros_like(like)
    return Context(
        known=silence,
        is_known=is_over[:, :, None].expand(-1, -1, width),
        plays=like.new_zeros(count, steps, parts),
        recalled=silence,
        has_recalled=like.new_zeros(count),
        metre=metre,
        shift=like.new_zeros(count),
    )


def for_training(batch: Batch, noise: Noise, bars: Tensor, parts: int) -> Context:
    """Show each example a random share of its own notes. `bars`: each metre's steps."""
    roll, metre = batch["roll"], batch["metre"].long()
    _, _, steps, width = roll.shape
    bar = bars[metre][:, None]
    bar_number = torch.arange(steps, device=roll.device) // bar
    whole_bars = steps // bar
    job, gap_place, gap_length, recalls, with_parts, side, edge = noise.uniform(7, 1).unbind(1)
    for_knowing, for_hinting = noise.uniform(2, parts).unbind(1)

    is_continued = job < _CONTINUED
    has_gap = job > 1 - _WITH_GAP
    gap = (gap_place * whole_bars).floor()
    first = torch.where(is_continued, whole_bars // 2, gap * has_gap)
    stop = torch.where(has_gap, gap + 1 + (gap_length * (whole_bars - gap)).floor(), whole_bars)
    by_bar = (bar_number < first) | (bar_number >= stop)
    by_part = for_knowing < for_knowing.amax(1, keepdim=True).clamp(max=0.5)
    by_part &= with_parts < _WITH_PARTS
    is_above = torch.linspace(-0.3, 1.3, width // parts, device=roll.device) > edge
    by_pitch = (side < _WITH_REGISTER) & (is_above == (side < _WITH_REGISTER / 2))
    is_known = by_bar[:, :, None, None] | by_part[:, None, :, None] | by_pitch[:, None, None]

    same_bar = (bar_number[:, :, None] == bar_number[:, None]).to(roll.dtype)
    is_played = same_bar @ roll[:, 0].unflatten(2, (parts, -1)).sum(3) > 0
    # Whether a part plays is shown for none of its bars, for some, or for all.
    chances = noise.uniform(steps, parts).gather(1, bar_number[:, :, None].expand(-1, -1, parts))
    is_hinted = (chances < 3 * for_hinting[:, None] - 1.2) & (bar_number < whole_bars)[:, :, None]
    has_recalled = batch["has_recalled"] * (is_continued & (recalls < _RECALLING))[:, 0]
    return Context(
        known=roll,
        is_known=is_known.flatten(2),
        plays=(2 * is_played.to(roll.dtype) - 1) * is_hinted,
        recalled=batch["recalled"] * has_recalled.view(-1, 1, 1, 1),
        has_recalled=has_recalled,
        metre=metre,
        shift=batch["shift"],
    )


def with_lead_shown(context: Context, noise: Noise, ensemble: Ensemble) -> Context:
    """Show many more examples their tune, as a composer's is known when the rest is drawn."""
    if len(ensemble.parts) == 1:
        return context
    parts = torch.arange(ensemble.width, device=noise.device) // len(ensemble.pitches)
    is_shown = (noise.uniform(1, 1) < _WITH_LEAD) & (parts == ensemble.lead)
    return replace(context, is_known=context.is_known | is_shown)
