"""Piano rolls as pictures."""

import numpy as np
import torch
from torch import Tensor

from impasto.core.recipe import Sheet
from impasto.data.midi.rolls import Roll

_STEP, _PITCH = 4, 3
_NEW, _GIVEN = (0.13, 0.36, 0.75), (0.9, 0.45, 0.1)


def draw_roll(roll: Roll, lowest: int, bar: int, given: Roll | None = None) -> Tensor:
    """(3, H, W) in [0, 1]: time runs to the right. Onsets are darker; what is `given` is orange."""
    is_black_key = np.isin((lowest + np.arange(roll.shape[2])) % 12, (1, 3, 6, 8, 10))
    paper = np.tile(np.where(is_black_key, 0.94, 1.0)[None, :, None], (roll.shape[1], 1, 3))
    picture = paper.repeat(_STEP, 0)
    picture[:: _STEP * bar] = 0.75
    for notes, colour in ((given, _GIVEN), (roll, _NEW)):
        if notes is not None:
            onsets, sustains = notes.repeat(_STEP, 1)
            picture[sustains], picture[onsets] = 0.45 + 0.55 * np.array(colour), colour
    return torch.from_numpy(picture.astype(np.float32).repeat(_PITCH, 1)).permute(2, 1, 0).flip(1)


def sheet_of(rolls: Tensor, lowest: int, bar: int) -> Sheet:
    """Rolls (N, 2, T, P) as pictures, one below the other."""
    return Sheet(torch.stack([draw_roll(roll, lowest, bar) for roll in rolls.numpy() > 0.5]), 1)
