"""Keeping a part that is a single line, such as a sung melody, to one note at a time."""

import torch
from torch import Tensor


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
    is_own = chosen.gather(1, latest)[..., None] == keys
    breaks = (~is_struck & ((sustains * is_own).sum(2) == 0)).cumsum(1)
    is_held = ~is_struck & is_struck.gather(1, latest) & (breaks == breaks.gather(1, latest))
    return (is_own[:, None] & torch.stack([is_struck, is_held], 1)[..., None]).to(rolls.dtype)
