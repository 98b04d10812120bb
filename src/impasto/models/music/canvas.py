"""Music that is still to be drawn, and one take of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from impasto.data.midi.chords import Chords
from impasto.data.midi.keys import Key
from impasto.models.music.form import Section

ROOM = 2
"""The semitones beside a singer's note that are left to it."""


@dataclass(frozen=True)
class Canvas:
    """Music in one metre, of which some is still to be drawn."""

    planes: Tensor
    """(4, T, K * P) of int8: the notes that stay."""
    redo: Tensor
    """(T, K * P): the cells to draw."""
    plays: Tensor
    """(T, K): 1 in a bar where a part must play, -1 where it rests, and 0 if it is free."""
    sections: Sequence[Section] = ()
    insists: bool = False
    """Whether a part that must play is made to, and not merely told so."""
    wants_tune: bool = False
    """Whether what is drawn of the lead part is a tune, which a composer may write."""
    ending: Literal["open", "close", "loop"] = "open"
    heard: Chords | None = None
    """The chords of the first bars, if the music goes on from those."""


@dataclass(frozen=True)
class Take:
    planes: Tensor
    """(4, T, K * P) of int8."""
    chords: Chords | None
    """Those that it follows, (T, 3), whether they were given or chosen."""
    key: Key | None
    """The one that was asked for, or that the composer wrote in."""


def in_singers_way(tune: Tensor) -> Tensor:
    """(T, P): wherever a tune's roll (2, T, P) sounds, the cells from just below it upwards."""
    from_above = (tune > 0).any(0).flip(1).numpy()
    heights = np.arange(from_above.shape[1])[::-1]
    top = np.where(from_above.any(1), heights[from_above.argmax(1)], 2 * len(heights))
    return torch.arange(len(heights)) >= torch.from_numpy(top)[:, None] - ROOM
